"""Slips of the host code, what only looks like one, and what a large launch will cost."""

import itertools
import re
import subprocess
from pathlib import Path

import pytest

from warplens.compiler import Parameter
from warplens.compiler.reflection import CType
from warplens.errors import LimitError
from warplens.launch import Argument, Launch
from warplens.programs import forecast
from warplens.programs.command_line import Command
from warplens.programs.runner import run_program

SOURCES = Path(__file__).parent / "sources"


@pytest.fixture
def run(toolchain):
    return lambda name: run_program(Command([SOURCES / name]))


def test_padding_and_handled_errors_are_no_faults_and_a_reset_restores_variables(run):
    report = run("handled.cu")
    assert (report.findings, report.advice) == ([], []), str(report)
    assert report.stdout.split() == ["7", "9", "5", "0"]


def test_each_slip_is_named_on_its_line(run):
    report = run("slips.cu")
    found = [one for one in (*report.findings, *report.advice) if one.kind != "compiler_warning"]
    lines = enumerate((SOURCES / "slips.cu").read_text().splitlines(), 1)
    wanted = [
        (number, *match.groups())
        for number, line in lines
        if (match := re.search(r"// (\w+): (.*)", line))
    ]
    for number, cause, words in wanted:
        assert any(
            one.cause == cause and number in one.lines and words in str(one) for one in found
        ), f"line {number}\n{report}"
    assert len(found) == len(wanted), str(report)


def test_each_slip_that_overwrites_the_stack_is_a_fault(run):
    cell = """int main() {
        char *on_card, small[8];
        cudaMalloc(&on_card, 256), cudaMemset(on_card, 0x3f, 256);
        cudaMemcpy(small, on_card, 256, cudaMemcpyDeviceToHost);
    }"""
    report = run_program(Command([]), stdin=subprocess.DEVNULL, cell=cell)
    assert report.exit_status and [one.kind for one in report.findings] == ["error"]


def test_a_list_in_host_memory_is_blamed_on_its_first_pointer(run):
    cell = """struct Node { int key; Node* next; };
    __global__ void walk(Node* list, int steps, int* out) {
        while (steps--) list = list->next;
        *out = list->key;
    }
    int main() {
        Node last = {2}, first = {1, &last};
        int* out; cudaMalloc(&out, 4);
        walk<<<1, 1>>>(&first, 1, out);
    }"""
    report = run_program(Command([]), stdin=subprocess.DEVNULL, cell=cell)
    assert {one.cause for one in report.findings} == {"host_pointer_in_kernel"}


def test_rows_that_a_plain_copy_left_unwritten_get_advice_once(run):
    cell = """int main() {
        char *rows, host[512] = {};
        size_t pitch;
        for (int twice = 0; twice < 2; twice++) {
            cudaMallocPitch((void**)&rows, &pitch, 128, 4);
            cudaMemcpy(rows, host, 512, cudaMemcpyHostToDevice);
            cudaMemcpy2D(host, 128, rows, pitch, 128, 4, cudaMemcpyDeviceToHost);
            cudaFree(rows);
        }
    }"""
    (advice,) = run_program(Command([]), stdin=subprocess.DEVNULL, cell=cell).advice
    assert advice.lines == (7,) and "384 bytes that nothing wrote" in advice.message


def launch(grid, block, **sizes):
    whole = CType("i", 4, 4, ())
    given = (
        Argument(Parameter(name, whole), value=size.to_bytes(4, "little"))
        for name, size in sizes.items()
    )
    return Launch((*grid, 1, 1)[:3], (*block, 1, 1)[:3], tuple(given), 0)


@pytest.mark.parametrize(
    ("large", "minutes", "smaller"),
    [
        (launch((256, 256), (16, 16), N=4096), 35, "N = 1,280"),
        (launch((32, 32), (256,), M=4096, K=4096), 8, "M = 2,048, K = 2,048"),
        (launch((65536,), (256,), N=4096, seed=987654321), 64, "N = 1,024"),
        (launch((256, 256), (16, 16)), 35, "a size of 1,280 in place of 4,096"),
        (launch((1 << 21,), (256,), n=1 << 29), 4, "n = 134,217,728"),
        (launch((256,), (256,), bodies=65536), 16, "bodies = 16,384"),
        (launch((132,), (128,), rounds=1 << 20), 16, "rounds = 65,536"),
    ],
)
def test_the_size_for_a_minute_follows_the_power_of_the_work(large, minutes, smaller):
    assert forecast.for_a_minute(large, 60 * minutes).endswith(f"a minute with {smaller}.")


@pytest.mark.parametrize(("blocks", "is_told"), [(2100, True), (60, False)])
def test_a_long_launch_says_so_once_after_a_few_blocks(blocks, is_told, monkeypatch, capsys):
    monkeypatch.setattr(forecast.time, "monotonic", itertools.count().__next__)  # 1 s per block
    watching = forecast.Forecast("Launch 1", launch((256, 256), (16, 16), N=4096), lambda _: None)
    for done in range(10):
        watching(done / blocks)
    said = "warplens: Launch 1 will take about 35 minutes on the executor. "
    said += "It would take about a minute with N = 1,280.\n"
    assert capsys.readouterr().err == (said if is_told else "")


def test_a_refusal_says_what_the_launch_would_have_taken(monkeypatch):
    monkeypatch.setattr(forecast.time, "monotonic", itertools.count().__next__)
    watching = forecast.Forecast("Launch 1", launch((512, 512), (16, 16), N=8192), lambda _: None)
    watching(1 / 30720), watching(2 / 30720)
    refusal = watching.refusal(LimitError("Too much.", limit="EXECUTOR_WORK"))
    assert "about 8.5 hours" in refusal.fix and "N = 1,024" in refusal.fix
