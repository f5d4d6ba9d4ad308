"""Missing waits in whole programs, and their clocks."""

import json
import platform
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from warplens.compiler import compiler_choice
from warplens.gpu.results import Span, Timeline
from warplens.notebook.draw.stream_chart import program_streams
from warplens.notebook.program_cell import summary_html
from warplens.programs.command_line import Command
from warplens.programs.runner import run_program
from warplens.programs.streams import reads, writes

SOURCES = Path(__file__).parent / "sources"


def test_each_missing_wait_is_found_with_both_its_lines(toolchain):
    source, lines = SOURCES / "missing_waits.cu", defaultdict(list)
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if comment := line.partition(";  // ")[2]:
            lines[comment].append(number)
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):  # it takes single steps
        del lines["host_too_early: other stream"]
    if platform.libc_ver()[0] != "glibc":  # only its `free` is watched
        del lines["released_too_early: deleted"]
    wanted = [(comment.partition(":")[0], tuple(both)) for comment, both in lines.items()]
    report = run_program(Command([source]))
    assert [(one.cause, one.lines) for one in (*report.findings, *report.advice)] == wanted
    assert report.stdout.split()[1:] == ["8192", "cudaErrorNotReady"]
    assert "reads byte 20 of the 128 bytes" in report.findings[0].message


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_program_that_waits_enough_has_no_fault(toolchain, backend, monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", backend)
    report = run_program(Command([SOURCES / "good_waits.cu"]))
    assert (report.stdout, report.findings, report.advice) == ("done\n", [], [])


OVERLAP = """#include <cstdio>
#include <omp.h>
__global__ void slow(int* x) { for (int i = 0; i < 300000; i++) *x = *x * *x + i; }
int main() {
    static char own[1 << 22];
    int* x; cudaMalloc(&x, sizeof own); cudaHostRegister(own, sizeof own, 0);
    cudaStream_t other; cudaStreamCreate(&other);
    cudaMemcpy(x, own, sizeof own, cudaMemcpyHostToDevice);
    double start = omp_get_wtime();
    slow<<<1, 1>>>(x);
    slow<<<1, 1, 0, other>>>(x + 1);
    cudaDeviceSynchronize();
    printf("%f", 1000 * (omp_get_wtime() - start));
}"""


@pytest.mark.parametrize(
    ("define", "in_turn"), [([], 2), (["CUDA_API_PER_THREAD_DEFAULT_STREAM"], 1)]
)
def test_the_default_stream_decides_what_overlaps(toolchain, define, in_turn):
    if compiler_choice.is_clang():
        pytest.skip("needs OpenMP")
    report = run_program(Command([], define=define), stdin=subprocess.DEVNULL, cell=OVERLAP)
    totals = json.loads(report.to_json())["predicted_ms"]
    assert float(report.stdout) == pytest.approx(totals["kernels"] / 2 * in_turn, rel=0.3)
    assert totals["kernels"] == pytest.approx(report.kernels[0].predicted_ms)
    assert totals["copies"] == pytest.approx(0.091, abs=0.001)  # registered memory is pinned
    assert totals["program"] > float(report.stdout) + totals["copies"]
    assert "ms in all" in str(report) and report.total in str(report)
    assert 'alt="Streams. 2 streams' in summary_html(report)


def test_rows_share_a_byte_only_where_both_have_it():
    rows = writes(1000, 3, rows=20, pitch=7)
    assert rows.first_shared(reads(1003, 4, rows=20, pitch=7)) is None
    assert rows.first_shared(reads(1000 + 7 * 19 - 2, 100)) == 1000 + 7 * 19
    assert rows.first_shared(reads(1000 + 7 * 19 + 3, 100)) is None
    assert reads(1000, 8).first_shared(reads(1007, 1)) == 1007


def test_a_timeline_of_many_launches_and_streams_is_drawn():
    spans = tuple(Span(n % 40, n, "kernel", 5 + n / 100, 5 + (n + 1) / 100) for n in range(4000))
    picture = program_streams(Timeline(40, len(spans), 99, spans, "H100"))
    assert picture.alt.startswith("Streams. 40 streams, ≈40 ms predicted")
