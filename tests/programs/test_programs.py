"""Whole programs. sources/on_h100.json has what each did on an H100."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from warplens import cli, limits
from warplens.compiler import compiler_choice, nvcc
from warplens.errors import CompileError, LimitError, UnsupportedError
from warplens.programs.command_line import Command
from warplens.programs.runner import run_program

SOURCES = Path(__file__).parent / "sources"
KNOWN = json.loads((SOURCES / "on_h100.json").read_text())
SLOW_TO_COMPILE = ("with_thrust", "whole_grid", "two_passes")


pytestmark = pytest.mark.usefixtures("toolchain")


def run(cell, **options):
    return run_program(Command([], **options), stdin=subprocess.DEVNULL, cell=cell)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.system] * (n in SLOW_TO_COMPILE)) for n in KNOWN]
)
def test_a_program_prints_what_it_did_on_an_h100(name, backend, monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", backend)
    report = run_program(Command([SOURCES / f"{name}.cu"], arguments=["100000"]))
    if name == "tour" and report.ran_on not in ("executor", "NVIDIA H100 80GB HBM3"):
        pytest.skip("it prints the card's properties")
    assert report.stdout.splitlines() == KNOWN[name]["stdout"]
    assert report.exit_status == KNOWN[name]["exit_status"]
    assert bool(report.findings) == (name == "tour" and backend == "cpu")


def test_host_mistakes_are_found_on_their_lines():
    source = SOURCES / "mistakes.cu"
    wanted = [
        (number, line.partition("// ")[2].split(": "))
        for number, line in enumerate(source.read_text().splitlines(), 1)
        if "; // " in line
    ]
    report = run_program(Command([source]))
    assert report.exit_status == 128 + signal.SIGSEGV
    found = [*report.findings[:-2], *report.advice, *report.findings[-2:]]
    assert len(found) == len(wanted), str(report)
    for finding, (number, (kind, words)) in zip(found, wanted, strict=True):
        assert (finding.kind, number in finding.lines) == (kind, True), str(finding)
        assert words in str(finding)


def test_a_kernel_in_a_second_file_is_checked_as_fully(tmp_path):
    (tmp_path / "main.cpp").write_text("void go();\nint main() { go(); }\n")
    (tmp_path / "kernels.cu").write_text("""__global__ void k(int* a) { int sum; *a += sum; }
        __global__ void wide(int* a) { extern __shared__ int s[]; s[*a + 9] = 1; }
        void go() { int* s; cudaMalloc(&s, 4); cudaMemset(s, 0, 4);
            wide<<<1, 1, 4>>>(s); k<<<1, 1>>>(s); }""")
    report = run_program(Command([tmp_path / "main.cpp", tmp_path / "kernels.cu"]))
    overrun, unset = map(str, report.findings)
    assert "declares `sum` without a value" in unset
    assert "third argument" in overrun and "allocated" not in overrun


def test_fetching_an_unwritten_tail_draws_advice():
    report = run("""int main() { int *a, h[32] = {}; cudaMalloc(&a, sizeof h);
        cudaMemcpy(a, h, 32, cudaMemcpyHostToDevice);
        cudaMemcpy(h, a, sizeof h, cudaMemcpyDeviceToHost); }""")
    assert not report.findings and "96 bytes that nothing wrote" in report.advice[0].message


def test_files_options_input_and_status(tmp_path, capfd, monkeypatch):
    home = tmp_path / "my cödé; $HOME"
    (home / "inc").mkdir(parents=True)
    (home / "inc/k.cuh").write_text("\n__global__ void k(int* x) { x[twice(STEP)] = 1; }\n")
    (home / "twice.cu").write_text("__device__ int twice(int n) { return 2 * n; }\n")
    (home / "ask.cpp").write_text(
        "#include <iostream>\nint ask() { int n; std::cin >> n; return n; }"
    )
    (home / "in.txt").write_text("41")
    (home / "main.cu").write_bytes(
        """#include <cstdio>
        #include <ctime>
        __device__ int twice(int); int ask(); // 配列の表
        #include <k.cuh>
        int main(int, char** argv) {
            int* x; cudaMalloc(&x, 8); k<<<1, 1>>>(x); cudaThreadSynchronize(); clock();
            printf("%d %s", ask(), argv[1]); return 3;
        }""".encode("cp932")
    )
    monkeypatch.chdir(home)
    words = "run --json main.cu -I inc twice.cu -DSTEP=1 ask.cpp --stdin in.txt -- --json"
    assert cli.main(words.split()) == 3
    result = json.loads(capfd.readouterr().out)
    assert (result["stdout"], result["exit_status"]) == ("41 --json", 3)
    (finding,) = result["findings"]
    assert (finding["files"], finding["lines"]) == (["inc/k.cuh"], [2])
    assert finding["message"].startswith("Line 2 of inc/k.cuh writes `x[2]`")
    assert any("host clock" in notice for notice in result["notices"])


LOOP = """#include <cstdio>
__global__ void fill(float* x, int n) { for (int i = threadIdx.x; i < n; i += 32) x[i] = i; }
int main() {
    float *x, ms;
    cudaEvent_t start, stop;
    cudaMalloc(&x, 4 * N); cudaEventCreate(&start); cudaEventCreate(&stop); cudaEventRecord(start);
    for (int i = 0; i < 10; i++) fill<<<1, 32>>>(x, N);
    cudaEventRecord(stop); cudaEventSynchronize(stop); cudaEventElapsedTime(&ms, start, stop);
    printf("%f", ms);
}"""


def test_repeats_are_counted_and_events_give_predicted_times():
    report = run(LOOP, define=["N=3200"])
    (kernel,) = report.kernels
    assert (kernel.launches, kernel.totals["global_store_requests"]) == (10, 1000)
    assert kernel.repeats == 8
    assert 0 < float(report.stdout) - kernel.predicted_ms < 0.002  # the events take some time too
    assert 0.02 < kernel.predicted_ms < 0.04
    assert "predicted for an H100, not measured" in str(report)


def test_too_much_work_names_the_launch_and_the_size(monkeypatch):
    monkeypatch.setattr(limits, "EXECUTOR_WORK", 100_000)
    with pytest.raises(LimitError, match=r"Launch 1 \(fill on line 7\) is too.*n = 3,200,000"):
        run(LOOP, define=["N=3200000"], xray=False)


@pytest.mark.parametrize(
    ("cell", "error", "saying"),
    [
        (
            "int main() {\n cudaGraph_t g; cudaGraphCreate(&g, 0); }",
            UnsupportedError,
            "Line 2 calls cudaGraphCreate",
        ),
        (
            "#include <cusolverDn.h>\nint main() { cusolverDnCreate(0); }",
            UnsupportedError,
            "cuSOLVER",
        ),
        ("int main() {\n puts(“a”); }", CompileError, r"cell.cu, line 2: .*U\+201C"),
        (
            "__global__ void k(int* x) {\n x[2 * threadIdx] = 0; }\nint main() {}",
            CompileError,
            r"cell.cu, line 2: .*Name one, as in `threadIdx.x`.\n    2 \|  x",
        ),
    ],
)
def test_what_cannot_run_is_named(cell, error, saying):
    with pytest.raises(error, match=saying):
        run(cell)


def test_interrupt_leaves_no_process_or_file(tmp_path):
    (tmp_path / "temp").mkdir()
    (tmp_path / "spin.cu").write_text(
        "#include <cstdio>\n#include <unistd.h>\n"
        'int main() { if (!fork()) printf("%d\\n", getpid()); for (;;) pause(); }'
    )
    command = [sys.executable, "-m", "warplens", "run", tmp_path / "spin.cu"]
    environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        grandchild = Path(f"/proc/{int(process.stdout.readline())}/cmdline")
        process.terminate()
    assert process.returncode == 130
    assert not list((tmp_path / "temp").iterdir())
    assert not grandchild.exists() or not grandchild.read_bytes()


def test_a_programs_wgmma_runs_and_follows_unwritten_memory_through_a_bulk_copy():
    kernels = (SOURCES.parents[1] / "executor" / "hopper_kernels.cu").read_text()
    report = run(
        kernels
        + """#include <cstdio>
        int main() {
            static float values[8 * ROWS], sums[1024];
            for (float& value : values) value = 3;
            float4 *in, *out;
            cudaMalloc(&in, sizeof values), cudaMalloc(&out, sizeof sums);
            cudaMemcpy(in, values, sizeof values - 4, cudaMemcpyHostToDevice);
            copied<<<1, 288>>>(in, out, 1);
            cudaMemcpy(sums, out, sizeof sums, cudaMemcpyDeviceToHost);
            printf("%g", sums[0]);
        }"""
    )
    assert report.stdout == "72"
    (finding,) = report.findings
    assert finding.kind == "uninitialized_read" and "`in[271]`" in finding.message


def test_with_clang_the_tour_is_the_same_but_for_its_managed_variable():
    if not compiler_choice.is_clang():
        pytest.skip("needs clang as the compiler")
    source = (SOURCES / "tour.cu").read_text()
    with pytest.raises(UnsupportedError, match="__managed__ variable, which needs NVIDIA's nvcc"):
        run(source)
    report = run(source.replace("__managed__", "__device__"))
    pairs = zip(report.stdout.splitlines(), KNOWN["tour"]["stdout"], strict=True)
    differing = [got for got, wanted in pairs if got != wanted]
    assert [line for line in differing if not re.search("^visits| registers", line)] == []
    assert any("registers are estimated" in notice for notice in report.notices)


@pytest.mark.skipif(sys.platform != "linux", reason="breaks a header of glibc")
def test_a_broken_compiler_is_no_mistake_of_the_program(tmp_path, monkeypatch):
    (tmp_path / "features.h").write_text("#error damaged\n")
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", str(tmp_path))
    with pytest.raises(nvcc.MissingTool, match=r"(?s)even an empty program.*damaged"):
        run("int main() {}")
