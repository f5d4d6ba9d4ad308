"""The GPU layer against a stand-in for CUDA that keeps "device" memory on the host."""

import ctypes
import dataclasses
import itertools
import json
import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from warplens import gpu, limits
from warplens.cards import CARDS
from warplens.errors import KernelFault, LaunchError, LimitError, WarplensError
from warplens.gpu import cuda_calls, driver, job, launcher, stopwatch
from warplens.runtime import on_gpu
from warplens.runtime.kernel import kernel_launch
from warplens.times import Basis, Origin, Time

T4 = driver.Device(dataclasses.replace(CARDS["T4"], name="Tesla T4"), (13, 0), 16 << 30)


class CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class FakeCuda:
    """Every launch does what `scale` does, takes `launch_ms`, and ends with `status`."""

    CUDARuntimeError = CUDADriverError = CudaError
    memcpyDefault = 4

    def __init__(self):
        self.memory, self.marks, self.log, self.asked = {}, {}, [], set()
        self.handles = itertools.count(1)
        self.clock, self.launch_ms, self.status, self.prints, self.stops = 0, 2, 0, b"", 0
        self.scales = True

    def malloc(self, nbytes, flags=0):
        if nbytes > 1 << 30:
            raise CudaError(2)
        block = np.full(nbytes, 0xAB, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address):
        del self.memory[address]

    hostAlloc, freeHost = malloc, free

    def memcpy(self, target, source, nbytes, kind):
        ctypes.memmove(target, source, nbytes)

    def memcpyAsync(self, target, source, nbytes, kind, stream):
        self.clock += 1

    def memset(self, address, value, nbytes):
        ctypes.memset(address, value, nbytes)

    def memsetAsync(self, *_):
        self.log.append("flush")
        self.clock += 7

    def eventCreate(self):
        return next(self.handles)

    streamCreate = eventCreate

    def eventRecord(self, event, stream):
        self.marks[event] = self.clock

    def eventElapsedTime(self, start, end):
        return self.marks[end] - self.marks[start]

    def eventQuery(self, event):
        """The card is behind the host: an event is never ready when first asked about."""
        is_new, self.asked = event not in self.asked, self.asked | {event}
        return driver.Status.NOT_READY if is_new else self.status

    def eventSynchronize(self, event):
        if self.status:
            raise CudaError(self.status)

    def launchKernel(self, *args):
        self.log.append("launch")
        self.clock += self.launch_ms
        os.write(2, self.prints)
        if self.scales:
            table = (ctypes.c_void_p * 4).from_address(args[-2])
            kinds = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_float, ctypes.c_int)
            a, b, factor, n = (k.from_address(p).value for k, p in zip(kinds, table, strict=True))
            self.memory[b].view("f")[:n] = factor * self.memory[a].view("f")[:n]

    def deviceGetAttribute(self, *_):
        return 1

    eventDestroy = streamDestroy = streamSynchronize = funcSetAttribute = deviceGetAttribute
    occupancyMaxActiveBlocksPerMultiprocessor = deviceGetAttribute

    def call(self, function, *args):
        """As the worker does, with everything going through pickle."""
        try:
            return function(*pickle.loads(pickle.dumps(args)))
        except cuda_calls.Failure as failure:
            raise pickle.loads(pickle.dumps(failure)) from None

    def stop(self):
        self.stops += 1


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda()
    monkeypatch.setattr(driver, "find_gpu", lambda: (T4, ""))
    monkeypatch.delenv("WARPLENS_BACKEND", raising=False)
    monkeypatch.setattr(cuda_calls, "runtime", lambda: fake)
    monkeypatch.setattr(cuda_calls, "driver", lambda: fake)
    monkeypatch.setattr(cuda_calls, "function_of", lambda call: SimpleNamespace(ptr=1))
    monkeypatch.setattr(stopwatch, "_scratch", lambda: (0, 0))
    monkeypatch.setattr(launcher, "_worker", fake)
    return fake


def ramp(n):
    return np.arange(n, dtype=np.float32)


@pytest.fixture
def scaling(kernel):
    return lambda a, out, factor=2: kernel_launch(
        kernel("scale"), 1, 32, (a, out, factor, out.size)
    )


def test_only_outputs_come_back_and_all_is_freed(cuda, kernel):
    a, out = ramp(8), np.zeros((2, 4), np.float32)
    a.flags.writeable = False
    kernel("scale")(1, 8, (a, out, 3, 7))
    assert out.ravel().tolist() == [0, 3, 6, 9, 12, 15, 18, 0]
    assert not cuda.memory


def test_one_array_is_one_buffer_across_steps(cuda, scaling):
    a, out = ramp(8), np.zeros(8, np.float32)
    steps = [scaling(a, a), scaling(a[:], out, 5)]
    assert len(job.pack(steps).buffers) == 2
    gpu.run(steps)
    assert np.array_equal(out, 10 * ramp(8))


def test_generated_arrays_are_filled_to_the_end_and_never_sent(cuda, scaling):
    n = 1_000_000
    out = np.zeros(n, np.float32)
    gpu.run([scaling(gpu.generated((1000, 1000)).reshape(-1), out)])
    assert out[-50_000:].std() == pytest.approx(2, rel=0.02)
    gpu.run([scaling(gpu.generated(n, fill="zeros"), out)])
    assert not out.any()
    assert len(pickle.dumps(job.pack([scaling(gpu.generated(n), gpu.generated(n))]))) < n


def test_random_structs_have_random_fields():
    values = job.random_values(1000, np.dtype([("position", "f4", 3), ("id", "i4")]), 0)
    assert values["position"].std() == pytest.approx(1, rel=0.1)
    assert set(values["id"]) == set(range(-3, 4))


def test_the_cards_own_limit_is_named(cuda, kernel):
    with pytest.raises(LaunchError, match="100,000 bytes.*Tesla T4 is 65,536"):
        kernel("reverse")(1, 32, (ramp(8), 8), shared_mem=100_000)


def test_printed_text_reaches_stdout(cuda, scaling, capsys):
    cuda.prints = b"hello\n"
    gpu.time_launches([scaling(ramp(8), ramp(8))])
    gpu.run([scaling(ramp(8), ramp(8))])
    assert capsys.readouterr() == ("hello\n", "")


@pytest.mark.parametrize(("ms", "repeats"), [(0.01, 100), (2, 25), (400, 3), (3000, 1)])
def test_repeats_suit_the_duration_and_each_follows_a_flush(cuda, scaling, ms, repeats):
    cuda.launch_ms, out = ms, np.zeros(8, np.float32)
    measured = gpu.time_launches([scaling(ramp(8), out)])
    assert measured == Time(Origin(Basis.MEASURED, "Tesla T4"), ms, ms, ms, repeats)
    assert cuda.log == ["flush", "launch"] * (repeats + (repeats > 1))
    assert not out.any()


def test_a_slow_host_is_not_timed(cuda, monkeypatch):
    """Here the card idles until the host has issued its next work."""
    host = SimpleNamespace(clock=0)

    def issue(card_ms, host_ms=0):
        host.clock += host_ms
        cuda.clock = max(cuda.clock, host.clock) + card_ms

    def query(event):
        return driver.Status.NOT_READY if cuda.marks[event] > host.clock else 0

    monkeypatch.setattr(cuda, "eventQuery", query)
    monkeypatch.setattr(cuda_calls, "wait", lambda event, limit_seconds: None)
    with cuda_calls.Session() as session:
        times = stopwatch.time_each(session, [lambda: issue(2, 30)] * 9, lambda: issue(7), 10)
    assert times[0] > 20 and times[2:] == pytest.approx([2] * 7)


def test_a_sequence_is_timed_as_one(cuda, scaling):
    assert gpu.time_launches([scaling(ramp(8), ramp(8))] * 3).ms == 6


def test_a_timeline_survives_json(cuda, scaling):
    timeline = gpu.time_streams(scaling(ramp(8), ramp(8)), 3, 2)
    assert timeline.total_ms == 12
    assert timeline.spans[4] == gpu.Span(1, 1, "kernel", 5, 7)
    assert gpu.Timeline.from_dict(json.loads(json.dumps(dataclasses.asdict(timeline)))) == timeline
    with pytest.raises(LaunchError, match="streams must be"):
        gpu.time_streams(scaling(ramp(8), ramp(8)), 3, 0)


def test_waiting_for_the_bus_is_no_part_of_a_copy():
    marked = [gpu.Span(i, i, stage, 0, i + 1) for i in (0, 1) for stage in ("copy in", "kernel")]
    assert [span.start_ms for span in stopwatch.without_queueing(marked, ["copy in"])] == [
        0,
        0,
        1,
        0,
    ]


def test_a_fault_replaces_the_worker_and_shows_the_line(cuda, kernel, line_of):
    cuda.status, cuda.scales, out = 700, False, np.zeros(32, np.float32)
    with pytest.raises(KernelFault, match=rf"(?s)illegal address.* {line_of('shifted read')} \|"):
        kernel("shifted")(1, 32, (ramp(32), out, 1 << 30))
    assert cuda.stops == 1
    assert not out.any()


def test_a_fault_at_the_edge_of_a_large_timed_launch_is_found(cuda, kernel):
    cuda.status, cuda.scales, n = 700, False, 1 << 24
    overrun = kernel_launch(
        kernel("scale"), n // 256, 256, (gpu.generated(n - 1), gpu.generated(n), 2, n)
    )
    with pytest.raises(KernelFault, match=r"out\[i\] = factor"), on_gpu._locating_faults():
        gpu.time_launches([overrun])


def test_a_fault_that_the_replay_misses_is_not_pinned_on_a_line(cuda, kernel):
    cuda.status = 700
    with pytest.raises(KernelFault, match="did not meet the fault"):
        kernel("scale")(1, 8, (ramp(8), ramp(8), 2, 8))


def test_an_assert_is_read_from_the_drivers_words(cuda, kernel, line_of, capsys):
    cuda.status, cuda.scales, line = 710, False, line_of("the assert")
    cuda.prints = (
        f"before\nkernel.cu:{line}: void checked(const float *): block: [0,0,0], "
        "thread: [2,0,0] Assertion `in[threadIdx.x] >= 0` failed.\n"
    ).encode()
    with pytest.raises(KernelFault, match=rf"(?s)false in thread \(2, 0, 0\).* {line} \|"):
        kernel("checked")(1, 3, (ramp(3),))
    assert capsys.readouterr().out == "before\n"


def test_the_time_limit_shows_the_loop(cuda, kernel, line_of, monkeypatch):
    monkeypatch.setattr(limits, "GPU_LAUNCH_SECONDS", 0.01)
    monkeypatch.setattr(on_gpu, "_REPLAY_SECONDS", 1)
    cuda.status, cuda.scales = 600, False
    with pytest.raises(KernelFault, match=rf"(?s)limit of 0.01 s.* {line_of('the loop')} \|"):
        kernel("slow")(1, 1, (ramp(1), 1_000_000_000))
    assert cuda.stops == 1


def test_too_little_memory_is_said(cuda):
    with pytest.raises(LimitError, match="Tesla T4 has too little free memory"):
        gpu.time_copy(1 << 31)


def test_measuring_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", "cpu")
    with pytest.raises(WarplensError, match="needs a GPU"):
        gpu.time_copy(1024)
