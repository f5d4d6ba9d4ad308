"""The simulated device as a program's runtime calls see it: the table of those calls,
and the calls that only ask about it, which are answered as the chosen card does.
"""

import contextlib
import functools
import inspect
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NewType, TypeVar

from warplens.cards import H100, Card
from warplens.causes import Cause, Lines
from warplens.errors import LaunchError, UnsupportedError
from warplens.executor.heap import Heap
from warplens.gpu.card_choice import chosen_card
from warplens.gpu.driver import Attribute
from warplens.programs.host_process import BadHostMemory, HostCall, HostLines, HostProcess
from warplens.report import Finding
from warplens.source import Source
from warplens.source.statements import Call
from warplens.timing.card_timings import CardTimings, figure, timings_of

if TYPE_CHECKING:
    from warplens.programs.allocations import Memory
    from warplens.programs.clocks import Timers
    from warplens.programs.failed_calls import FailedCalls
    from warplens.programs.guard import Guard
    from warplens.programs.host_advice import HostAdvice
    from warplens.programs.kernels import Kernels
    from warplens.programs.launches import Launcher
    from warplens.programs.libraries.nvtx import Ranges
    from warplens.programs.races import Races
    from warplens.programs.streams import Streams
    from warplens.programs.unwritten import UnwrittenReads

_AGAIN = 2**63  # as a result; channel.cpp then repeats the call
_VERSION = 13000
# cudaLimit: the stack, printf's buffer, the heap, pending launches, and two of the L2 cache.
_LIMITS = {0: 1024, 1: 8650752, 2: 8388608, 4: 2048, 5: 64, 6: 9830400}
Word = NewType("Word", int)  # a pointer or a size; a plain `int` is C's
Handler = Callable[..., int | None]
H = TypeVar("H", bound=Handler)


class Error(IntEnum):
    """cudaError_t, under its names less their prefix."""

    InvalidValue = 1
    MemoryAllocation = 2
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidMemcpyDirection = 21
    InvalidDevice = 101
    InvalidResourceHandle = 400
    NotReady = 600
    IllegalAddress = 700
    LaunchOutOfResources = 701
    Assert = 710
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    MisalignedAddress = 716
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    NotPermitted = 800


class CallFailed(Exception):
    """A runtime call returns an error. `why` completes "The call failed: ", or is a refusal."""

    def __init__(
        self, error: Error, why: str | LaunchError, cause: Cause = Cause.BAD_ARGUMENT
    ) -> None:
        self.error, self.why, self.cause = error, why, cause


class CallAgain(Exception):
    """The call has had no effect, and cannot end until another thread has done something."""


class ProgramStopped(Exception):
    """A finding makes it pointless to go on."""


@dataclass(frozen=True)
class _Entry:
    handler: Handler
    widths: tuple[bool, ...]  # for each argument, whether it has 64 bits
    survives: bool


_CALLS: dict[str, _Entry] = {}


def call(*names: str, survives: bool = False) -> Callable[[H], H]:
    """Serve these runtime calls. One that `survives` still works after a kernel's fault."""

    def register(handler: H) -> H:
        _, *parameters = inspect.signature(handler).parameters.values()
        widths = tuple(parameter.annotation is Word for parameter in parameters)
        _CALLS.update(dict.fromkeys(names, _Entry(handler, widths, survives)))
        return handler

    return register


@dataclass
class Device:
    host: HostProcess
    lines: HostLines
    is_xray: bool
    # Its parts, which `runner.py` adds, as each of them needs the device.
    memory: "Memory" = field(init=False)
    kernels: "Kernels" = field(init=False)
    launcher: "Launcher" = field(init=False)
    streams: "Streams" = field(init=False)
    races: "Races" = field(init=False)
    guard: "Guard" = field(init=False)
    failed_calls: "FailedCalls" = field(init=False)
    host_advice: "HostAdvice" = field(init=False)
    timers: "Timers" = field(init=False)
    unwritten: "UnwrittenReads" = field(init=False)
    ranges: "Ranges" = field(init=False)

    heap: Heap = field(default_factory=Heap)
    findings: list[Finding] = field(default_factory=list)
    advice: list[Finding] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)  # by kernels, and not yet delivered
    last_errors: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # by thread
    fault: int = 0  # of a kernel; the host learns of it when it next waits
    sticky: int = 0
    gave_times: bool = False
    handles: dict[int, Any] = field(default_factory=dict)  # of cuBLAS and cuRAND
    settings: dict[tuple[str, int], int] = field(default_factory=dict)  # limits and preferences
    current: HostCall = HostCall("", 0, (), ())
    _lines: dict[tuple[int, ...], int] = field(default_factory=dict)  # by call stack

    @property
    def line(self) -> int:
        if (frames := self.current.frames) not in self._lines:
            self._lines[frames] = self.lines.line(frames)
        return self._lines[frames]

    @functools.cached_property
    def card(self) -> Card:
        return chosen_card()

    @functools.cached_property
    def timings(self) -> CardTimings:
        return timings_of(self.card)

    @functools.cached_property
    def memory_bytes(self) -> int:
        return int(figure(self.card, "memory_bytes").value)

    @property
    def names(self) -> Lines:
        return Lines(self.lines.source)

    def calls_here(self) -> list[Call]:
        """Those that are written on the current line."""
        return _calls_on(self.lines.source, self.line)

    def serve(self, asked: HostCall) -> int:
        self.current = asked
        self.streams.spend(asked.host_ms)
        try:
            result = self._answer(asked)
        except CallAgain:
            result = _AGAIN
        self.guard.refresh()
        return result

    def _answer(self, asked: HostCall) -> int:
        name = asked.name
        if name not in _CALLS:
            where = self.names.subject(self.line) if self.line else "The program"
            raise UnsupportedError(
                f"{where} calls {name}, which the executor does not support. "
                "The program can still run on a GPU."
            )
        entry = _CALLS[name]
        arguments = [
            word if is_wide else (word + 2**31) % 2**32 - 2**31
            for word, is_wide in zip(asked.words, entry.widths, strict=False)
        ]
        if self.sticky and not entry.survives:
            self.last_errors[asked.thread] = self.sticky
            return self.sticky
        try:
            result = entry.handler(self, *arguments) or 0
            self.failed_calls.after(name)
            return result
        except BadHostMemory as bad:
            address, size = bad.args
            what = "a null pointer" if address == 0 else f"{size:,} bytes that are not the host's"
            cause = Cause.NOT_HOST_MEMORY if address else Cause.NULL_ARGUMENT
            if (block := self.memory.find(address)) and block.kind == "device":
                what = f"a place in device memory, which the host cannot reach: {block.origin}"
                cause = Cause.DEVICE_POINTER_ON_HOST
            failure = CallFailed(Error.InvalidValue, f"it was given {what}", cause)
        except CallFailed as error:
            failure = error
        self.last_errors[asked.thread] = failure.error
        if failure.why:
            self.failed_calls.add(name, failure)
        return failure.error

    def on_line(self) -> str:
        return f" on {self.names.name(self.line)}" if self.line else ""

    @property
    def caller(self) -> str:
        """Such as "cudaMemcpy on line 14"."""
        return self.current.name + self.on_line()

    @property
    def subject(self) -> str:
        """The current line, to start a sentence."""
        return self.names.subject(self.line) if self.line else "The host code"

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def finding(self, cause: Cause, message: str, *lines: int, **blanks: object) -> Finding:
        """On the line of the current call, and any others."""
        return self.names.finding(cause, [self.line, *lines], message, (), (), **blanks)

    def find(self, cause: Cause, message: str, *lines: int, **blanks: object) -> None:
        add_once(self.findings, self.finding(cause, message, *lines, **blanks))

    def wait(self) -> None:
        """The host waits for every stream."""
        self.streams.wait_for(*self.streams.ahead_of())

    def hear_from_kernels(self) -> None:
        """At each wait, printf's output arrives, and so does a kernel's fault."""
        if self.printed:
            self.host.print("".join(self.printed))
            self.printed.clear()
        if self.fault:
            self.sticky = self.fault
            raise CallFailed(Error(self.fault), "")  # the kernel's finding has said why


@functools.lru_cache(maxsize=256)
def _calls_on(source: Source, line: int) -> list[Call]:
    return [one for one in source.calls if one.line == line]


def add_once(findings: list[Finding], new: Finding) -> None:
    """A mistake in a loop is reported once."""
    if not any((old.kind, old.lines) == (new.kind, new.lines) for old in findings):
        findings.append(new)


@functools.cache
def _attributes(card: Card) -> dict[str, int]:
    """By the number of each cudaDeviceAttr: what an H100 SXM answered, or the card's own figure."""
    answers = dict(json.loads(Path(__file__).with_name("h100_attributes.json").read_text()))
    if card == H100:
        return answers
    bus_bits = figure(card, "bus_bits").value
    own = {
        Attribute.CLOCK_RATE: card.clock_ghz * 1e6,
        Attribute.MULTIPROCESSOR_COUNT: card.sms,
        Attribute.MEMORY_CLOCK_RATE: card.bandwidth_gbs * 4e6 / bus_bits,
        Attribute.GLOBAL_MEMORY_BUS_WIDTH: bus_bits,
        Attribute.L2_CACHE_SIZE: card.l2_bytes,
        Attribute.MAX_THREADS_PER_MULTIPROCESSOR: card.threads_per_sm,
        Attribute.COMPUTE_CAPABILITY_MAJOR: card.capability[0],
        Attribute.COMPUTE_CAPABILITY_MINOR: card.capability[1],
        Attribute.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: card.shared_per_sm,
        Attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: card.shared_per_block,
        Attribute.MAX_BLOCKS_PER_MULTIPROCESSOR: card.blocks_per_sm,
        Attribute.RESERVED_SHARED_MEMORY_PER_BLOCK: card.shared_reserved,
    }
    return answers | {str(name.value): round(value) for name, value in own.items()}


def _check_device(number: int) -> None:
    if number != 0:
        raise CallFailed(Error.InvalidDevice, f"there is no device {number}, only device 0")


@call("attribute", survives=True)
def attribute(device: Device, number: int) -> int:
    if str(number) not in _attributes(device.card):
        raise UnsupportedError(
            f"The executor does not know the device attribute {number}{device.on_line()}."
        )
    return _attributes(device.card)[str(number)]


@call("cudaDeviceGetAttribute", survives=True)
def get_attribute(device: Device, out: Word, number: int, which: int) -> None:
    _check_device(which)
    device.host.put(out, "i", attribute(device, number))


@call("properties", survives=True)
def properties(device: Device, out: Word, which: int) -> None:
    _check_device(which)
    device.host.read(out, 1)


@call("device_name", survives=True)
def device_name(device: Device) -> int:
    return device.host.keep(device.card.drivers_name)


@call("memory_bytes", survives=True)
def memory_bytes(device: Device) -> int:
    return device.memory_bytes


@call("cudaGetDeviceCount", survives=True)
def device_count(device: Device, out: Word) -> None:
    device.host.put(out, "i", 1)


@call("cudaGetDevice", survives=True)
def current_device(device: Device, out: Word) -> None:
    device.host.put(out, "i", 0)


@call("cudaSetDevice", "cudaInitDevice", survives=True)
def set_device(device: Device, which: int) -> None:
    _check_device(which)


@call("cudaDeviceCanAccessPeer")
def can_access_peer(device: Device, out: Word, which: int, peer: int) -> None:
    _check_device(which or peer)
    device.host.put(out, "i", 0)


@call("cudaDriverGetVersion", "cudaRuntimeGetVersion", survives=True)
def version(device: Device, out: Word) -> None:
    device.host.put(out, "i", _VERSION)


@call("cudaDeviceGetStreamPriorityRange")
def priority_range(device: Device, least: Word, greatest: Word) -> None:
    for out, value in ((least, 0), (greatest, -5)):
        if out:
            device.host.put(out, "i", value)


@call("cudaDeviceSetLimit")
def set_limit(device: Device, limit: int, value: Word) -> None:
    device.settings["limit", limit] = value


@call("cudaDeviceGetLimit")
def get_limit(device: Device, out: Word, limit: int) -> None:
    device.host.put(out, "Q", device.settings.get(("limit", limit), _LIMITS.get(limit, 0)))


@call("cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig", "cudaSetDeviceFlags")
def set_preference(device: Device, value: int) -> None:
    """These change no result."""
    device.settings[device.current.name.replace("Set", "Get"), 0] = value


@call("cudaDeviceGetCacheConfig", "cudaGetDeviceFlags")
def get_preference(device: Device, out: Word) -> None:
    device.host.put(out, "i", device.settings.get((device.current.name, 0), 0))


@call("cudaDeviceGetSharedMemConfig")
def bank_size(device: Device, out: Word) -> None:
    device.host.put(out, "i", 1)  # four bytes, whatever was asked for


@call(
    "cudaProfilerStart", "cudaProfilerStop", "cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig"
)
def hint(device: Device) -> None:
    """These change no result."""


@call("cudaDeviceReset", "cudaThreadExit", survives=True)
def reset(device: Device) -> None:
    with contextlib.suppress(CallFailed):
        device.wait()
    device.guard.refresh()  # registered memory stays the program's
    device.streams.reset()
    device.memory.reset()
    device.kernels.reset()
    device.settings.clear()
    device.last_errors.clear()
    device.fault = device.sticky = 0
