"""Timing with CUDA events: warm launches with L2 flushed before each, and chunks on streams."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from warplens.errors import LaunchError
from warplens.gpu import cuda_calls
from warplens.gpu.driver import Attribute, Status
from warplens.gpu.job import Job, current_gpu, pack
from warplens.gpu.launcher import in_worker
from warplens.gpu.results import Span, Timeline
from warplens.launch import KernelLaunch
from warplens.times import Basis, Origin, Time

SECONDS = 0.05  # of launches, for one timing
_FEWEST, _MOST = 3, 100
_LONG_MS = 1000  # beside this, warming up makes no difference
_MOST_FLUSHES = 16


def time_launches(launches: Sequence[KernelLaunch], seconds: float = SECONDS) -> Time:
    """The time of the launches together. The caller's arrays are left as they are."""
    return summarise(in_worker(launches, _time_job, pack(launches), seconds))


def summarise(times: list[float]) -> Time:
    low, median, high = (float(f"{ms:.5g}") for ms in np.percentile(times, (25, 50, 75)))
    return Time(Origin(Basis.MEASURED, current_gpu().name), median, low, high, len(times))


def _time_job(job: Job, seconds: float) -> list[float]:
    with cuda_calls.Session() as session:
        addresses = session.upload(job.buffers)
        launchers = [cuda_calls.launcher(call, addresses) for call in job.calls]
        if len(launchers) > 1:
            session.run_once(job, addresses)

        def enqueue() -> None:
            for launcher in launchers:
                launcher(0)

        # A counter that hands out work would leave none for the second repeat.
        resets = []
        for call in job.calls:
            for address, value in cuda_calls.start_values(call).values():
                resets.append((address, session.allocate(len(value)), len(value)))
                cuda_calls.upload(resets[-1][1], value)
        return measure(session, enqueue, seconds, job.limit_seconds * len(launchers), resets)


def measure(
    session: cuda_calls.Session,
    enqueue: Callable[[], None],
    seconds: float,
    limit_seconds: float,
    resets: Sequence[tuple[int, int, int]] = (),
) -> list[float]:
    """The milliseconds that `enqueue`'s work takes on the default stream, once for each repeat.

    `resets` are copies (target, source, bytes) to make before each, outside the time.
    """

    def flush() -> None:
        for reset in resets:
            cuda_calls.enqueue_copy(*reset, 0)
        flush_cache()

    def repeat(count: int) -> list[float]:
        return time_each(session, [enqueue] * count, flush, limit_seconds)

    times = repeat(1)
    if times[0] > _LONG_MS:
        return times
    times = repeat(_FEWEST)
    wanted = min(_MOST, int(seconds * 1000 / max(statistics.median(times), 1e-3)))
    return times + repeat(wanted - _FEWEST)


def time_each(
    session: cuda_calls.Session,
    enqueues: Sequence[Callable[[], None]],
    flush: Callable[[], None],
    limit_seconds: float,
) -> list[float]:
    """The milliseconds of each piece of work, with a `flush` of the L2 cache before it.

    The flush also keeps the GPU behind us, so that Python's delays are not timed. Whenever the GPU
    has caught up all the same, as on a busy host, later pieces get more flushes.
    """
    runtime, flushes = cuda_calls.runtime(), 1
    events = [(session.event(), session.event()) for _ in enqueues]
    for enqueue, (start, end) in zip(enqueues, events, strict=True):
        for _ in range(flushes):
            flush()
        runtime.eventRecord(start, 0)
        enqueue()
        runtime.eventRecord(end, 0)
        if runtime.eventQuery(start) != Status.NOT_READY:
            flushes = min(4 * flushes, _MOST_FLUSHES)
    for _, end in events:
        cuda_calls.wait(end, limit_seconds)
    return [runtime.eventElapsedTime(start, end) for start, end in events]


def flush_cache() -> None:
    scratch, nbytes = _scratch()
    cuda_calls.runtime().memsetAsync(scratch, 0, nbytes, 0)


@functools.cache
def _scratch() -> tuple[int, int]:
    nbytes = max(4 * cuda_calls.runtime().deviceGetAttribute(Attribute.L2_CACHE_SIZE, 0), 32 << 20)
    return cuda_calls.runtime().malloc(nbytes), nbytes


STAGES = ("copy in", "kernel", "copy out")
_MOST_CHUNKS, _MOST_STREAMS = 128, 32
_REPEATS = 3


def check_counts(chunks: int, streams: int) -> None:
    for name, count, most in (
        ("chunks", chunks, _MOST_CHUNKS),
        ("streams", streams, _MOST_STREAMS),
    ):
        if count not in range(1, most + 1):
            raise LaunchError(f"{name} must be a whole number from 1 to {most}, not {count!r}.")


def time_streams(bound: KernelLaunch, chunks: int, streams: int) -> Timeline:
    """Run the launch once per chunk, chunk i on stream i % streams; the median of three rounds.

    Its const arrays are copied in from pinned memory, and the others are copied out.
    """
    check_counts(chunks, streams)
    chunks, streams = int(chunks), int(streams)
    marked, blocks_per_sm = in_worker([bound], _experiment, pack([bound]), chunks, streams)
    fills_card = bound.launch.blocks >= blocks_per_sm * current_gpu().card.sms
    spans = without_queueing(marked, [s for s in STAGES if fills_card or s != "kernel"])
    return Timeline(streams, chunks, max(span.end_ms for span in spans), spans, current_gpu().name)


def without_queueing(spans: list[Span], one_at_a_time: list[str]) -> tuple[Span, ...]:
    """An event marks when a stream was ready for a stage, not when the stage got the hardware.

    So where only one can run at a time, a span starts no earlier than the one before it ends.
    """
    free_at = dict.fromkeys(one_at_a_time, 0.0)
    trimmed = []
    for span in sorted(spans, key=lambda span: span.end_ms):
        trimmed.append(replace(span, start_ms=max(span.start_ms, free_at.get(span.stage, 0.0))))
        if span.stage in free_at:
            free_at[span.stage] = span.end_ms
    return tuple(sorted(trimmed, key=lambda span: (span.chunk, STAGES.index(span.stage))))


def _experiment(job: Job, chunks: int, streams: int) -> tuple[list[Span], int]:
    runtime, (call,) = cuda_calls.runtime(), job.calls
    with cuda_calls.Session() as session:
        lanes = [_Lane(session, job) for _ in range(min(streams, chunks))]
        session.run_once(job, lanes[0].addresses)
        origin = session.event()
        marks = [[session.event() for _ in range(len(STAGES) + 1)] for _ in range(chunks)]

        def one_round() -> list[Span]:
            runtime.eventRecord(origin, 0)  # every stream waits for the default one
            for chunk, events in enumerate(marks):
                lanes[chunk % streams].enqueue(events)
            spans = []
            for chunk, events in enumerate(marks):
                cuda_calls.wait(events[-1], job.limit_seconds)
                at = [round(runtime.eventElapsedTime(origin, event), 4) for event in events]
                for stage, start, end in zip(STAGES, at, at[1:], strict=False):
                    spans.append(Span(chunk % streams, chunk, stage, start, end))
            return spans

        one_round()
        rounds = [one_round() for _ in range(_REPEATS)]
        rounds.sort(key=lambda spans: max(span.end_ms for span in spans))
        blocks_per_sm = cuda_calls.driver().occupancyMaxActiveBlocksPerMultiprocessor(
            cuda_calls.function_of(call).ptr, math.prod(call.block), call.shared_mem
        )
        return rounds[_REPEATS // 2], blocks_per_sm


class _Lane:
    """A stream, with room for one chunk on the device and in pinned memory."""

    def __init__(self, session: cuda_calls.Session, job: Job) -> None:
        runtime = cuda_calls.runtime()
        self.stream = session.own(runtime.streamCreate(), runtime.streamDestroy)
        self.addresses = session.upload(job.buffers)
        self._launch = cuda_calls.launcher(job.calls[0], self.addresses)
        self._in, self._out = [], []
        for buffer, address in zip(job.buffers, self.addresses, strict=True):
            pinned = session.own(runtime.hostAlloc(max(buffer.nbytes, 1), 0), runtime.freeHost)
            if buffer.is_output:
                self._out.append((pinned, address, buffer.nbytes))
            else:
                cuda_calls.copy(pinned, address, buffer.nbytes)
                self._in.append((address, pinned, buffer.nbytes))

    def enqueue(self, events: list[int]) -> None:
        record = cuda_calls.runtime().eventRecord
        record(events[0], self.stream)
        for transfer in self._in:
            cuda_calls.enqueue_copy(*transfer, self.stream)
        record(events[1], self.stream)
        self._launch(self.stream)
        record(events[2], self.stream)
        for transfer in self._out:
            cuda_calls.enqueue_copy(*transfer, self.stream)
        record(events[3], self.stream)
