"""Several cores must give exactly what one gives."""

import dataclasses
import io
import random
import threading

import numpy as np
import pytest

from warplens import executor, limits
from warplens.compiler import compile_kernel
from warplens.errors import WarplensError
from warplens.executor import batches, cores, twins
from warplens.executor.diagnosis import watchdog
from warplens.executor.heap import Heap
from warplens.executor.interpreter import state
from warplens.executor.interpreter.batches import LONGEST_LINE_SHIFT, SET_SHIFT, SPARE_BYTES
from warplens.launch import Argument, Launch

# Each statement runs in the blocks that `when` picks for it. All but the first few depend on order.
STATEMENTS = [
    "v += a[i];",
    "v += a[i * 7 % n] + a[b];",
    "out[i] += v; v += out[i];",
    "out[t * blocks + b] = v;",
    "s[t] = v; __syncthreads(); v += s[(t + 1) % blockDim.x]; __syncthreads();",
    "for (int j = 0; j < b % 5 * 4; ++j) v = v * 3 + a[t * b % 64];",
    "s[t] = 0; __syncthreads(); v += atomicAdd(s + t % 4, t); __syncthreads();",
    "v += (int)clock64();",
    "v += s[(t + 33) % 96]; s[t] = v + b;",
    "v += out[(i + n - 70) % n];",
    "v += out[(i + 300) % n];",
    "out[5] = i;",
    "out[6] = 1;",
    "out[a[i] % n] = v;",
    "out[2 * n - i] = v;",
    "v += a[i + n / 2];",
    'if (t == 3) printf("%d %d\\n", b, v);',
    "if (t > 40) return; __syncthreads();",
    "if (t > 40 && b > 20) __trap();",
    "((char*)out)[i] = v;",
]
INDEPENDENT = 8
SOURCE = """__global__ void k(int* a, int* out, const int2* when, int n) {
    __shared__ int s[96];
    int t = threadIdx.x, b = blockIdx.x, blocks = gridDim.x, i = b * blockDim.x + t, v = i;
    BODY
    out[n + i] = v;
}"""


@pytest.fixture
def rounds(monkeypatch):
    """Makes small launches run as large ones do. Notes whether each round was committed."""
    small = {"FIRST_WORK": 300, "LEAST_WORK": 0, "BATCH_WORK": 400, "TWIN_WORK": 1}
    for name, value in (small | {"_FIRST_PAUSE": 1, "_PAUSE_GROWTH": 1}).items():
        monkeypatch.setattr(batches, name, value)
    monkeypatch.setattr(batches, "_RESET_BYTES_PER_STEP", 1 << 20)
    monkeypatch.setattr(batches, "_TRIAL_ROUNDS", 1 << 20)
    monkeypatch.setattr(twins, "ROUND_WORK", 1000)
    monkeypatch.setattr(twins, "ROUND_BATCHES", 2)
    monkeypatch.setattr(cores, "available", lambda: 4)
    commit, committed = twins.Twins.commit, []

    def noting(self, check):
        committed.append(commit(self, check))
        return committed[-1]

    monkeypatch.setattr(twins.Twins, "commit", noting)
    return committed


@pytest.fixture
def lines_of_any_length(monkeypatch):
    choose = random.Random(0)
    monkeypatch.setattr(
        twins.Twins, "_next_line_shift", lambda _: choose.randint(SET_SHIFT, LONGEST_LINE_SHIFT)
    )


def compiled(statements):
    body = (f"if (when[{k}].x <= b && b < when[{k}].y) {{ {s} }}" for k, s in enumerate(statements))
    return compile_kernel(SOURCE.replace("BODY", "\n".join(body)), "k", {})


def outcome(kernel, when, blocks, threads, how, seed=0, is_aliased=False, **options):
    """All that a launch leaves: its report or its error, what it prints, and memory."""
    n, heap, printed = blocks * threads, Heap(), io.StringIO()
    values = np.random.default_rng(seed).integers(1 << 20, size=3 * n, dtype=np.int32)
    values[n : 2 * n : 1 + seed % 2] = 7  # a line that repeats one word is saved in short
    arrays = [values[:n], values[n:], np.array(when, np.int32)]
    arrays[0] = arrays[1] if is_aliased else arrays[0]
    arguments = [*map(Argument, kernel.parameters, arrays)]
    arguments.append(Argument(kernel.parameters[3], value=n.to_bytes(4, "little")))
    launch = Launch((blocks, 1, 1), (threads, 1, 1), tuple(arguments), 0)
    if how == "program":
        launch = dataclasses.replace(heap.lend(launch, {}), heap=heap)
        for allocation in heap.allocations.values():
            allocation.written = np.full(len(allocation.data), state.WRITTEN, np.uint8)
            allocation.written[3 * n :] = 0
    try:
        if how == "plain":
            result = executor.run(kernel, launch, seed, printed.write, **options)
        else:
            result = executor.xray(kernel, launch, seed, **options)
            events = [repr(event) for event in result.trace.events] if result.trace else None
            result = dataclasses.replace(result, trace=None), events
    except WarplensError as error:
        result = str(error)
    written = [allocation.written.tobytes() for allocation in heap.allocations.values()]
    return result, printed.getvalue(), values.tobytes(), written


def on_one_and_on_many(monkeypatch, count, *args, **options):
    outcomes = []
    for setting in (1, count):
        monkeypatch.setenv(cores.VARIABLE, str(setting))
        outcomes.append(outcome(*args, **options))
    assert outcomes[0] == outcomes[1], (count, args[1:], options)
    return outcomes[0]


@pytest.mark.usefixtures("lines_of_any_length")
@pytest.mark.parametrize("seed", range(4))
def test_several_cores_equal_one_on_clean_racy_and_faulty_kernels(seed, rounds, monkeypatch):
    choose = random.Random(seed)
    kernel = compiled(chosen := choose.sample(STATEMENTS, len(STATEMENTS)))
    for trial in range(15):
        blocks, threads = choose.randrange(40, 70), choose.choice((50, 64, 96))
        running = choose.sample(STATEMENTS[:INDEPENDENT], 3)
        running += choose.sample(STATEMENTS[INDEPENDENT:], choose.randrange(3))
        starts = [choose.choice((0, choose.randrange(blocks))) for _ in chosen]
        when = [
            (start, start + choose.choice((2, blocks, blocks)) * (statement in running))
            for start, statement in zip(starts, chosen, strict=True)
        ]
        how, options = ("plain", "xray", "program")[trial % 3], {}
        if how == "xray":
            options = choose.choice(({}, {"sample": 35}, {"trace": choose.randrange(blocks)}))
        given = kernel, when, blocks, threads, how, trial, choose.random() < 0.2
        on_one_and_on_many(monkeypatch, choose.randrange(2, 5), *given, **options)
    assert True in rounds and False in rounds


@pytest.mark.usefixtures("lines_of_any_length")
@pytest.mark.parametrize("how", ["plain", "xray", "program"])
def test_blocks_that_share_lines_but_no_element_are_never_run_again(how, rounds, monkeypatch):
    kernel = compiled(["out[t * blocks + b] = a[i % 100];", "((char*)out)[4 * n + 4 * i] = 1;"])
    on_one_and_on_many(monkeypatch, 4, kernel, [(0, 99), (0, 99)], 61, 50, how)
    assert rounds and all(rounds)


@pytest.mark.parametrize(("place", "is_streaming"), [("i", True), ("t * blocks + b", False)])
def test_lines_grow_only_where_stores_stream(place, is_streaming, rounds, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_WORK", 4000)
    next_shift, shifts = twins.Twins._next_line_shift, []

    def noting(self):
        shifts.append(next_shift(self))
        return shifts[-1]

    monkeypatch.setattr(twins.Twins, "_next_line_shift", noting)
    kernel = compiled([f"out[{place}] = a[i]; return;"])
    on_one_and_on_many(monkeypatch, 2, kernel, [(0, 999)], 999, 64, "xray")
    assert all(rounds) and (shifts[0] > SET_SHIFT) == is_streaming


@pytest.mark.usefixtures("lines_of_any_length")
def test_a_race_between_two_late_blocks_is_found(rounds, monkeypatch):
    kernel = compiled(["if (t == 0) out[0] = b;", "if (t == 0) v += out[0];"])
    when = [(350, 351), (358, 359)]
    (report, _), *_ = on_one_and_on_many(monkeypatch, 4, kernel, when, 400, 64, "xray")
    assert [access.block[0] for access in report.findings[0].accesses] == [350, 358]
    assert True in rounds and False in rounds


def test_whole_warps_clash_in_a_line_that_they_have_already_claimed(rounds, monkeypatch):
    kernel = compiled(["v += out[0];", "out[32 + t] = v;"])
    on_one_and_on_many(monkeypatch, 4, kernel, [(0, 999), (0, 999)], 200, 32, "plain")
    assert rounds and not any(rounds)


def test_global_atomics_stay_in_order(rounds, monkeypatch):
    kernel = compiled(["atomicAdd((float*)out, 1.0f / (i + 1));"])
    on_one_and_on_many(monkeypatch, 4, kernel, [(0, 99)], 60, 64, "plain")
    assert not rounds


def test_a_hang_and_the_limits_on_work_end_the_launch_at_the_same_place(rounds, monkeypatch):
    monkeypatch.setattr(watchdog, "_LOOK_EVERY", 100_000)
    monkeypatch.setattr(watchdog, "_PATIENCE", 200_000)
    kernel = compiled(["while (n) ((volatile int*)out)[i] = 1;"])
    said, *_ = on_one_and_on_many(monkeypatch, 3, kernel, [(40, 42)], 60, 64, "plain")
    assert "does not end" in said and "block 40" in said
    said, *_ = on_one_and_on_many(
        monkeypatch, 3, kernel, [(0, 0)], 999, 64, "plain", most_work=9000
    )
    assert "did not end within" in said
    monkeypatch.setattr(limits, "EXECUTOR_WORK", 90_000)
    kernel = compiled(["for (int j = 0; j < b; ++j) v = v * 3 + a[j];"])
    said, *_ = on_one_and_on_many(monkeypatch, 3, kernel, [(60, 999)], 500, 64, "plain")
    assert "executor's limit" in said


def test_a_full_log_or_no_threads_only_cost_time(rounds, monkeypatch):
    given = compiled(["out[i] += a[i];"]), [(0, 99)], 60, 64, "program"
    with monkeypatch.context() as patch:
        patch.setattr(twins, "LOG_BYTES", SPARE_BYTES + 2000)
        on_one_and_on_many(monkeypatch, 4, *given)
    assert rounds and not any(rounds)
    start, started = threading.Thread.start, []

    def start_only_one(thread):
        if started:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    monkeypatch.setattr(threading.Thread, "start", start_only_one)
    on_one_and_on_many(monkeypatch, 4, *given)


def test_an_interrupt_leaves_no_thread_running(rounds, monkeypatch):
    def interrupt(fraction):
        if threading.active_count() > before:
            raise KeyboardInterrupt

    monkeypatch.setenv(cores.VARIABLE, "4")
    kernel, before = compiled(["while (n) ((volatile int*)out)[i] = 1;"]), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        outcome(kernel, [(20, 99)], 99, 64, "plain", progress=interrupt)
    assert threading.active_count() == before


def test_the_setting_only_limits(monkeypatch):
    monkeypatch.setattr(cores, "available", lambda: 4)
    for setting, count in (("", 4), ("2", 2), ("9", 4)):
        monkeypatch.setenv(cores.VARIABLE, setting)
        assert cores.usable() == count
    seen = []
    background = threading.Thread(target=lambda: seen.append(cores.usable()), daemon=True)
    background.start()
    background.join()
    assert seen == [1]
    for setting in ("0", "-1", "all", "1.5"):
        monkeypatch.setenv(cores.VARIABLE, setting)
        with pytest.raises(WarplensError, match="WARPLENS_CORES must be a whole number"):
            cores.usable()


def test_the_least_quota_of_the_cgroups_counts(tmp_path):
    files = {"proc/self/cgroup": "0::/class/me\n", "sys/fs/cgroup/class/cpu.max": "250000 100000\n"}
    for name, text in (files | {"sys/fs/cgroup/class/me/cpu.max": "max 100000\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores._quota(tmp_path) == 2.5
    assert cores._quota(tmp_path / "none") == float("inf")
