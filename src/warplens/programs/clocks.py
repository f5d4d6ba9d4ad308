"""The host's clocks, which clocks.cpp shows, and advice on a timer that is stopped too early.

A program may also mean to time its own work beside the card. Which readings it subtracts cannot be
seen from here, so they are taken to come in pairs: a start, and a stop.
"""

import functools
from typing import NamedTuple

from warplens.causes import Cause
from warplens.programs.device import Device, add_once, call
from warplens.programs.host_process import HostCall
from warplens.programs.streams import Operation, Stage
from warplens.source import Source

_OWN_WORK_MS = 0.5  # of host code; less may be no more than a printf
_LIBRARY_LOOPS = {
    "accumulate", "copy", "fill", "for_each", "generate", "inner_product", "iota", "memcpy",
    "memset", "partial_sum", "qsort", "reduce", "sort", "transform",
}  # fmt: skip


@call("read_clock", survives=True)
def read_clock(device: Device, is_timer: int) -> int:
    """In nanoseconds. Only the first reading after another call comes here."""
    if is_timer:
        device.timers.read()
    return round(device.streams.now * 1e6)


class _EarlyReading(NamedTuple):
    running: Operation
    line: int
    earlier: int  # readings of its thread


class Timers:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._early: list[_EarlyReading] = []
        self._judged = 0  # so many of them are not excused

    def read(self) -> None:
        device, streams, thread = self._device, self._device.streams, self._device.current.thread
        self._excuse()
        earlier = device.current.clock_readings
        # To clear an array just before a timer starts is common, and adds little.
        spared = (Stage.CALLBACK, Stage.COPY_WITHIN) if earlier % 2 == 0 else (Stage.CALLBACK,)
        running = (
            one
            for one in reversed(streams.log[streams.timed_from.get(thread, len(streams.log)) :])
            if one.stage not in spared and not one.is_awaited and one.end > streams.now
            if one.thread == thread or one.thread not in streams.timed_from  # it has its own timer
        )
        if not streams.has_polled and (last := next(running, None)) and device.line:
            self._early.append(_EarlyReading(last, device.line, earlier))
        streams.timed_from[thread] = len(streams.log)

    def _excuse(self) -> None:
        """To work beside the card, wait for it and read the clock again is to time an overlap."""
        while self._judged < len(self._early):
            operation, _, earlier = self._early[self._judged]
            if not (wait := operation.awaited_in):
                return
            since = self._device.streams.worked_ms - operation.worked_until
            # One marks the end of the host's part. Three are a stop, and then another timer.
            readings = wait.clock_readings - earlier
            is_overlap = since < _OWN_WORK_MS and (readings == 1 or readings % 2 == 0)
            if is_overlap and self._worked_beside(operation, wait):
                del self._early[self._judged]
            else:
                self._judged += 1

    def _worked_beside(self, operation: Operation, wait: HostCall) -> bool:
        """Work that is too short to tell by its time still shows in the source."""
        if operation.worked_until - operation.worked_before > _OWN_WORK_MS:
            return True
        lines = self._device.lines
        return _loops_between(lines.source, operation.line, lines.line(wait.frames))

    def conclude(self) -> None:
        names = self._device.names
        for operation, line, earlier in self._early:
            wait = operation.awaited_in
            starts_and_stops = wait and earlier % 2 == wait.clock_readings % 2 == 0
            if wait and starts_and_stops and self._worked_beside(operation, wait):
                continue
            message = (
                f"{names.subject(line)} reads a host clock while {operation.named(names)} is still "
                "running. A timer that stops here misses that work, and one that starts here "
                "includes it."
            )
            finding = names.finding(Cause.TIMER_TOO_EARLY, [operation.line, line], message)
            add_once(self._device.advice, finding)


@functools.lru_cache(maxsize=256)
def _loops_between(source: Source, first: int, last: int) -> bool:
    """Whether a loop, or a call of a function with one, lies between two lines of a function."""
    loops = [one.line for one in source.loops]
    own = [one for one in source.functions if not one.is_kernel]
    looping = _LIBRARY_LOOPS | {one.bare_name for one in own if any(map(one.encloses, loops))}
    lines = [*loops, *(one.line for one in source.calls if one.name in looping)]
    in_one_function = any(one.encloses(first) and one.encloses(last) for one in own)
    return in_one_function and any(first < line < last for line in lines)
