"""A program's streams: what orders their operations and the host, and when each would run.

Order and time are kept apart. A race is a matter of order alone, however long things take. The
executor does an operation's work as soon as it is enqueued, unless a callback holds it up.
"""

import bisect
import itertools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from warplens.causes import Lines
from warplens.gpu.results import Span, Timeline
from warplens.programs.device import CallAgain, CallFailed, Device, Error
from warplens.programs.host_process import HostCall
from warplens.report import Extent

_LEGACY, _PER_THREAD = 1, 2  # cudaStreamLegacy and cudaStreamPerThread
_CALL_MS = 0.0015  # for the host to enqueue an operation, or to ask about one
_WAKE_MS = 0.003  # for the host to notice the end of what it waits for
_POLL_GROWTH = 1 / 16  # of the time spent polling, so that a long wait takes few polls
# A callback takes real time, and beside the slow executor it would seem to take none. So unless the
# host asks for it, it really starts this much later than it counts as starting.
_CALLBACK_DELAY_MS = 2.0


class Stage(StrEnum):
    KERNEL = "kernel"
    COPY_IN = "copy in"
    COPY_OUT = "copy out"
    COPY_WITHIN = "copy within"  # or a fill
    CALLBACK = "callback"
    MARK = "mark"  # such as an event: it has a place in the order, and uses no part of the card


class Work(NamedTuple):
    """What an operation did."""

    ms: float = 0.0
    extents: Sequence[Extent] = ()
    share: float = 1.0  # of the SMs; other streams' kernels run on the rest
    signals_host: bool = False  # through a flag, so the host may use its memory without a wait


def reads(address: int, width: int, rows: int = 1, pitch: int = 0) -> Extent:
    return _rows("load", address, width, rows, pitch)


def writes(address: int, width: int, rows: int = 1, pitch: int = 0) -> Extent:
    return _rows("store", address, width, rows, pitch)


def _rows(action: str, address: int, width: int, rows: int, pitch: int) -> Extent:
    if rows <= 1 or pitch <= width:
        return Extent(action, address, address + width * rows)
    eight_rows = np.packbits(np.tile(np.arange(pitch) < width, 8), bitorder="little").tobytes()
    end = address + pitch * (rows - 1) + width
    return Extent(action, address, end, eight_rows * math.ceil(rows / 8))


@dataclass(eq=False)
class Stream:
    number: int  # in the order of creation; 0 is the default stream
    is_blocking: bool = True  # it and the default stream wait for each other
    pending: deque["Operation"] = field(default_factory=deque)  # not yet waited for by the host

    def __str__(self) -> str:
        return f"stream {self.number}" if self.number else "the default stream"


@dataclass(eq=False)
class Operation:
    name: str
    line: int
    stage: Stage
    stream: Stream
    number: int
    follows: dict[Stream, int]  # the last operation of each stream that is ordered before this
    start: float  # ms; until it has run, when it was enqueued
    thread: int
    worked_before: float  # the streams' `worked_ms` when it was enqueued
    worked_until: float = 0.0  # and when the host had waited for it
    end: float = math.inf  # until it has run
    awaited_in: HostCall | None = None  # from then on, the host knows that it has ended
    signals_host: bool = False

    @property
    def is_awaited(self) -> bool:
        return self.awaited_in is not None

    @property
    def has_run(self) -> bool:
        return self.end < math.inf

    def named(self, names: Lines) -> str:
        return f"{self.name} on {names.name(self.line)}" if self.line else self.name


class _Job(NamedTuple):
    """An operation that has not run yet."""

    operation: Operation
    after: list[Operation]
    run: Callable[[], Work]
    call: HostCall

    @property
    def earliest(self) -> float:
        return max([self.operation.start, *(one.end for one in self.after)])


class _Engine:
    """A part of the card that does one thing at a time."""

    def __init__(self) -> None:
        self._busy: list[tuple[float, float]] = []

    def reserve(self, start: float, ms: float) -> float:
        """The first gap from `start` on that is long enough."""
        busy = self._busy
        at = bisect.bisect_right(busy, start, key=lambda span: span[1])
        while at < len(busy) and busy[at][0] < start + ms:
            start, at = busy[at][1], at + 1
        if at and busy[at - 1][1] == start:
            busy[at - 1] = busy[at - 1][0], start + ms
        else:
            busy.insert(at, (start, start + ms))
        return start


class Streams:
    """The host's threads count as one host, since what orders them cannot be seen from here."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.now = 0.0  # ms, on the host
        self.worked_ms = 0.0  # the part of that in the host's own code
        self.log: list[Operation] = []  # all but the marks, in the order of their calls
        self.events: dict[int, Operation | None] = {}  # by handle; None until it is recorded
        self.untimed: set[int] = set()  # events
        self.has_polled = False  # since the last operation was enqueued
        self.timed_from: dict[int, int] = {}  # by thread, the length of `log` when it read a clock
        self.has_callback_thread = False
        self._numbers, self._serials = itertools.count(1), itertools.count(1)
        self._default = Stream(0)
        self._streams: dict[int, Stream] = {}  # by handle
        self._per_thread: dict[int, Stream] = defaultdict(lambda: Stream(next(self._numbers)))
        self._busy: dict[Stream, None] = {}  # those with pending operations
        self._held: dict[Stream, deque[_Job]] = {}
        self._wanted: Sequence[Operation] = ()  # held up, with the host waiting for them
        self._callback: tuple[Operation, int, float] | None = None  # its thread; when it began
        self._executor_seconds = self._poll_start = self._callbacks_end = 0.0
        self._engines: dict[Stage, _Engine] = defaultdict(_Engine)
        self._handles = itertools.count(0x1000, 16)

    @property
    def is_timed(self) -> bool:
        """Whether the program has shown any interest in time."""
        return bool(self.events or self._device.ranges.summaries or self.timed_from)

    @property
    def calling_back(self) -> Operation | None:
        """The callback that the current call comes from."""
        if self._callback and self._callback[1] == self._device.current.thread:
            return self._callback[0]
        return None

    def new_stream(self, is_blocking: bool) -> int:
        self._streams[handle := next(self._handles)] = Stream(next(self._numbers), is_blocking)
        return handle

    def new_event(self) -> int:
        self.events[handle := next(self._handles)] = None
        return handle

    def find(self, handle: int) -> Stream:
        current = self._device.current
        if handle == _PER_THREAD or (not handle and current.is_per_thread):
            return self._per_thread[current.thread]
        if handle in (0, _LEGACY):
            return self._default
        if handle not in self._streams:
            raise CallFailed(
                Error.InvalidResourceHandle, "its stream was never created, or was destroyed"
            )
        return self._streams[handle]

    def destroy(self, handle: int) -> None:
        """Its work goes on."""
        self.find(handle)
        if not self._streams.pop(handle, None):
            raise CallFailed(Error.InvalidResourceHandle, "the default stream cannot be destroyed")

    def reset(self) -> None:
        self._streams.clear()
        self.events.clear()

    def ahead_of(self, handle: int | None = None) -> list[Operation]:
        """What a new operation on a stream would wait for; with None, the end of every stream."""
        if handle is None:
            return [stream.pending[-1] for stream in self._busy]
        own = self.find(handle)
        if own is self._default:
            streams = [stream for stream in self._busy if stream.is_blocking]
        else:
            streams = [own, self._default] if own.is_blocking else [own]
        return [stream.pending[-1] for stream in streams if stream.pending]

    def enqueue(
        self,
        handle: int,
        name: str,
        run: Callable[[], Work] = Work,
        stage: Stage = Stage.KERNEL,
        after: Sequence[Operation] = (),
    ) -> Operation:
        """`run` does the work, now or later. So it must not read the call's arguments."""
        began = time.monotonic()
        stream, after = self.find(handle), [*self.ahead_of(handle), *after]
        follows: dict[Stream, int] = {}
        for earlier in after:
            for other, number in earlier.follows.items():
                if other.pending and number >= other.pending[0].number:
                    follows[other] = max(number, follows.get(other, 0))
        follows[stream] = number = next(self._serials)
        line = self._device.line if stage != Stage.MARK else 0
        thread = self._device.current.thread
        operation = Operation(
            name, line, stage, stream, number, follows, self.now, thread, self.worked_ms
        )
        stream.pending.append(operation)
        self._busy[stream], self.has_polled = None, False
        self.now += _CALL_MS
        if stage != Stage.MARK:
            self.log.append(operation)
        job = _Job(operation, after, run, self._device.current)
        if stage == Stage.CALLBACK or job.earliest == math.inf:
            self._held.setdefault(stream, deque()).append(job)
        else:
            self._run(job)
        self._executor_seconds += time.monotonic() - began
        return operation

    def _run(self, job: _Job) -> None:
        device, operation = self._device, job.operation
        operation.start = operation.end = job.earliest
        if device.fault:  # nothing runs after a fault, though the host does not know yet
            return
        current, device.current = device.current, job.call
        work = job.run()
        if operation.stage != Stage.MARK and work.ms:
            engine = Stage.KERNEL if operation.stage == Stage.COPY_WITHIN else operation.stage
            operation.start = self._engines[engine].reserve(operation.start, work.ms * work.share)
        operation.end, operation.signals_host = operation.start + work.ms, work.signals_host
        if work.extents:
            operation.line = device.line
            device.races.add(operation, work.extents)
        device.current = current

    def timeline(self) -> Timeline:
        spans = tuple(
            Span(one.stream.number, index, one.stage, one.start, one.end)
            for index, one in enumerate(self.log)
            if one.has_run
        )
        end = max([self.now, *(span.end_ms for span in spans)])
        return Timeline(
            len({span.stream for span in spans}), len(spans), end, spans, self._device.card.name
        )

    # The host's side

    def spend(self, ms: float) -> None:
        """Host code ran for so long. To wait for the callbacks' thread to wake up is no work."""
        if self._callback or not self._wanted:
            self.now += ms
            self.worked_ms += ms

    def admit_wait(self, handle: int) -> None:
        """For a call that will enqueue an operation and wait for it, before it has any effect."""
        self._admit(self.ahead_of(handle))

    def _admit(self, operations: Sequence[Operation]) -> None:
        self._wanted = [one for one in operations if not one.has_run]
        if self._wanted and self.calling_back:
            raise CallFailed(Error.NotPermitted, "a callback must not call CUDA")
        if self._wanted:
            raise CallAgain

    def hold_host(self, operation: Operation) -> None:
        """The call takes as long as the operation does, although CUDA promises no such wait."""
        if operation.has_run:
            self.now = max(self.now, operation.end)

    def wait_for(self, *operations: Operation) -> None:
        self._admit(operations)
        if (end := max((one.end for one in operations), default=0)) > self.now:
            self.now = end + _WAKE_MS
        self.learn(*operations)
        self._device.hear_from_kernels()

    def poll(self, *operations: Operation, longer_ms: float = 0.0) -> bool:
        """Whether they have ended. If they have not, time passes, so that polling ends."""
        end = max((one.end for one in operations), default=0) + longer_ms
        if end <= self.now:
            self.wait_for(*operations)
            return True
        if not self.has_polled:
            self.has_polled, self._poll_start = True, self.now
        if end == math.inf:  # behind a callback, which takes real time
            end = self._callback_time()
        step = _CALL_MS + (self.now - self._poll_start) * _POLL_GROWTH
        self.now = max(self.now, min(self.now + step, end))
        return False

    def learn(self, *operations: Operation) -> None:
        """The host knows that these have ended, and so has all that is ordered before them."""
        for stream, number in [pair for one in operations for pair in one.follows.items()]:
            while stream.pending and stream.pending[0].number <= number:
                ended = stream.pending.popleft()
                ended.awaited_in, ended.worked_until = self._device.current, self.worked_ms
                ended.follows = {}
                self._device.races.forget(ended)
            if not stream.pending:
                self._busy.pop(stream, None)

    # Callbacks, which one thread of the program runs in turn

    def end_callback(self) -> None:
        """Then what it held up can run."""
        if self._callback:
            self._callback[0].end = self._callbacks_end = self._callback_time()
            self._callback = None
        while jobs := [job for job in self._ready() if job.operation.stage != Stage.CALLBACK]:
            self._run(self._take(min(jobs, key=lambda job: job.operation.number)))

    def begin_callback(self) -> bool:
        """Its `run` hands it to the program. Returns False if none is left."""
        if not self._held:
            return False
        job = min(self._ready(), key=lambda job: job.earliest)
        due = job.earliest + (0 if self.has_polled else _CALLBACK_DELAY_MS)
        if due > self.now and all(one.has_run for one in self._wanted):
            raise CallAgain
        start = max(job.earliest, self._callbacks_end)
        self._take(job).operation.start, self.now = start, max(self.now, start)
        self.learn(*job.after)  # it is host code, and can tell the other threads
        self._callback = job.operation, self._device.current.thread, self._host_seconds()
        job.run()
        return True

    def _ready(self) -> list[_Job]:
        return [jobs[0] for jobs in self._held.values() if jobs[0].earliest < math.inf]

    def _take(self, job: _Job) -> _Job:
        jobs = self._held[job.operation.stream]
        jobs.popleft()
        if not jobs:
            del self._held[job.operation.stream]
        return job

    def _callback_time(self) -> float:
        """How far the running callback has come, or else when the next begins."""
        if not self._callback:
            return min(job.earliest for job in self._ready())
        operation, _, began = self._callback
        return operation.start + 1000 * (self._host_seconds() - began)

    def _host_seconds(self) -> float:
        return time.monotonic() - self._executor_seconds
