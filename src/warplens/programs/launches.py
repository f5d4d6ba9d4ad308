"""A program's launches: checking them as CUDA does, running them, and adding up each kernel's.

A kernel's findings are told with what the host did: where memory came from, and what filled it.
"""

import dataclasses
import functools
import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

from warplens import limits
from warplens.causes import Cause
from warplens.compiler import Compiled
from warplens.errors import KernelFault, LaunchError, LimitError, OlderCard, UnsupportedError
from warplens.executor.heap import Allocation
from warplens.executor.memory_map import reachable
from warplens.launch import Argument, KernelLaunch, Launch, check_fits, check_shape
from warplens.programs.allocations import Block
from warplens.programs.device import CallFailed, Device, Error, ProgramStopped, Word, add_once, call
from warplens.programs.forecast import Forecast
from warplens.programs.kernels import Function, is_library, parameter_bytes
from warplens.programs.launch_times import LaunchTime, LaunchTimes
from warplens.programs.streams import Work
from warplens.programs.summary import KernelSummary
from warplens.report import Finding, Kind, Report
from warplens.runtime import backend

_LEAST_WORK = 100_000  # what starting a launch costs the executor, in warp instructions
_HASHED_PER_INSTRUCTION = 64  # bytes; hashing more than this would cost as much as running again
_EARLY_LAUNCHES = 16  # after these, a kernel that keeps changing memory is seldom hashed
_SEEDS = 64  # orders of the warps, which launches take in turn
_NEAR_BYTES = 4096  # arguments that lie so close together are read at once
_PAGE = 2 << 20  # a GPU lets an overrun pass while it stays in mapped pages
# Thrust and CUB read padding and poll flags by design.
_IN_LIBRARIES = (Kind.OUT_OF_BOUNDS, Kind.MISALIGNED, Kind.ASSERTION, Kind.HANG)

_check_shape = functools.lru_cache(check_shape)

Progress = Callable[[str], Callable[[float], object]]


@dataclass
class Launcher:
    device: Device
    progress: Progress
    summaries: dict[Function, KernelSummary] = field(default_factory=dict)
    configured: dict[int, list[tuple[int, ...]]] = field(default_factory=dict)  # by thread
    count: int = 0
    work: int = 0
    _last: dict[Function, tuple[Launch, bytes, Report]] = field(default_factory=dict)

    @functools.cached_property
    def times(self) -> LaunchTimes:
        return LaunchTimes(self.device.timings)

    def _prediction(
        self, function: Function, linked: KernelLaunch
    ) -> Callable[[Report | None], LaunchTime | None] | None:
        """As `LaunchTimes.prepare`, with the card's own machine code."""
        try:
            built = function.on_card
            check_fits(built, linked.launch, self.device.card)
        except (OlderCard, LaunchError) as error:
            self.device.notice(str(error))
            return None
        own = linked.kernel if built is function.kernel else built.placed(linked.kernel.homes)
        return self.times.prepare(own, linked.launch)

    def run(self, function: Function, launch: Launch) -> Work:
        device, kernel = self.device, function.kernel
        self.count += 1
        which = f"Launch {self.count:,} ({kernel.name}{device.on_line()})"
        summary = self.summaries.setdefault(function, KernelSummary(kernel.name, device.card.name))
        registered = _registered(device, launch)
        for block in registered:
            block.allocation.write(device.host.read(block.host_address, block.size))
        advance = Forecast(which, launch, self.progress(which))
        try:
            linked = function.unit.module.link(kernel, launch)
            is_timed = device.is_xray or device.streams.is_timed
            predict = self._prediction(function, linked) if is_timed else None
            report = None
            if device.is_xray:
                report = self._xray(function, linked.kernel, linked.launch, summary, advance)
            else:
                self._run_plainly(function, launch, advance)
        except LimitError as error:
            raise advance.refusal(error) from None
        except UnsupportedError as error:
            raise UnsupportedError(f"{which}: {error}") from None
        for block in registered:
            device.host.write(block.host_address, block.allocation.data)
        predicted = predict(report) if predict and not device.fault else None
        summary.add(launch, predicted)
        if any(finding.kind == Kind.HANG for finding in device.findings):
            raise ProgramStopped
        if self.work > limits.PROGRAM_WORK:
            raise LimitError(
                f"{which} took the program past the executor's limit of {limits.PROGRAM_WORK:.0e} "
                "warp instructions in all. Launch fewer times, or use a smaller size."
            )
        share = min(launch.blocks / device.card.sms, 1)
        extents = report.extents if report else ()
        return Work(predicted.ms if predicted else 0.0, extents, share, kernel.entry.signals_host)

    def _run_plainly(
        self, function: Function, launch: Launch, advance: Callable[[float], object]
    ) -> None:
        self.work += _LEAST_WORK
        try:
            function.unit.module.launch(
                function.kernel, launch, self.device.printed.append, advance
            )
        except KernelFault as fault:
            lines = (line for finding in fault.findings for line in finding.lines)
            finding = self.device.names.finding(Cause.FAULT_IN_PLAIN_RUN, lines, str(fault))
            self.device.findings.append(finding)
            raise ProgramStopped from None

    def _xray(
        self,
        function: Function,
        kernel: Compiled,
        launch: Launch,
        summary: KernelSummary,
        advance: Callable[[float], object],
    ) -> Report:
        device = self.device
        # Benchmarks repeat one launch. Once it leaves memory as it was, it has nothing new to show.
        last, settled, report = self._last.get(function, (None, b"", None))
        before = b""
        is_due = summary.launches < _EARLY_LAUNCHES or summary.launches % _EARLY_LAUNCHES == 0
        if report and last == launch and (settled or is_due):
            worth = max(report.totals["instructions"], _LEAST_WORK) * _HASHED_PER_INSTRUCTION
            arrays = reachable(kernel, launch)
            before = _digest(arrays) if sum(one.data.size for one in arrays) < worth else b""
        if report and before and before == settled:
            summary.repeats += 1
            self.work += _LEAST_WORK
        else:
            report = backend.executor().xray(
                KernelLaunch(kernel, launch), self.count % _SEEDS, progress=advance, earlier=report
            )
            is_settled = before and before == _digest(arrays)
            self._last[function] = launch, before if is_settled else b"", report
            self.work += max(report.totals["instructions"], _LEAST_WORK)
            _record(device, kernel, launch, report)
        if report.output:
            device.printed.append(report.output)
        summary.totals = {n: summary.totals.get(n, 0) + count for n, count in report.totals.items()}
        for remark in report.advice if not is_library(kernel) else ():
            add_once(summary.advice, remark)
        return report


def _digest(arrays: list[Allocation]) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for allocation in arrays:
        digest.update(struct.pack("<2Q", allocation.region.number, allocation.data.size))
        digest.update(allocation.data.data)
    return digest.digest()


def _registered(device: Device, launch: Launch) -> set[Block]:
    """The host's own memory among the arguments, of which the executor works on a copy."""
    values = [one.value for one in launch.arguments] if device.memory.registered else []
    blocks = (device.memory.find(word) for value in values for word in _words(value))
    return {block for block in blocks if block and block.host_address}


def _words(value: bytes) -> tuple[int, ...]:
    """What may be pointers in an argument, which may be a struct or a lambda."""
    return struct.unpack_from(f"<{len(value) // 8}Q", value)


@call("configure", survives=True)
def configure(device: Device) -> None:
    device.launcher.configured.setdefault(device.current.thread, []).append(device.current.frames)


@call("launch", survives=True)
def launch(
    device: Device, address: Word, x: int, y: int, z: int, width: int, height: int, depth: int,
    args: Word, shared: Word, stream: Word, is_cooperative: int,
) -> None:  # fmt: skip
    if configured := device.launcher.configured.get(device.current.thread):
        device.current = device.current._replace(frames=configured.pop())
    if device.sticky:
        raise CallFailed(Error(device.sticky), "")
    if device.fault:  # nothing runs after a fault, though the host does not know yet
        return
    function = device.kernels.function(address)
    checked = Launch(
        (x, y, z), (width, height, depth), (), shared, is_cooperative=bool(is_cooperative)
    )
    _check(function, checked)
    whole = dataclasses.replace(checked, arguments=read_arguments(device, function.kernel, args))
    name = f"`{function.kernel.name}`"
    device.streams.enqueue(stream, name, lambda: device.launcher.run(function, whole))


def _check(function: Function, launch: Launch) -> None:
    kernel = function.kernel
    try:
        _check_shape(kernel, launch.grid, launch.block)
    except LaunchError as error:
        code, cause = Error.InvalidValue, Cause.BAD_ARGUMENT
        if error.limit == "registers":
            code, cause = Error.LaunchOutOfResources, Cause.TOO_MANY_REGISTERS
        raise CallFailed(code, error, cause) from None
    if launch.shared_mem > function.most_shared:
        raise CallFailed(
            Error.InvalidValue,
            f"it asks for {launch.shared_mem:,} bytes of dynamic shared memory, and {kernel.name} "
            f"may have {function.most_shared:,}",
            Cause.TOO_MUCH_SHARED,
        )
    if not launch.is_cooperative:
        return
    card = function.unit.card
    room = card.sms * function.blocks_per_sm(launch.threads_per_block, launch.shared_mem)
    if launch.blocks > room:
        holds = f"{card.with_article} holds {room:,}"
        why = f"its {launch.blocks:,} blocks must all be resident, and {holds}"
        raise CallFailed(Error.CooperativeLaunchTooLarge, why, Cause.COOPERATIVE_GRID_TOO_LARGE)


def read_arguments(device: Device, kernel: Compiled, table: int) -> tuple[Argument, ...]:
    count = len(kernel.parameters)
    addresses = struct.unpack(f"<{count}Q", device.host.read(table, 8 * count))
    arguments = []
    values = _read_all(device, addresses, [*map(parameter_bytes, kernel.parameters)])
    for parameter, value in zip(kernel.parameters, values, strict=True):
        if device.memory.registered and (words := [*map(device.memory.mirror_of, _words(value))]):
            value = struct.pack(f"<{len(words)}Q", *words) + value[8 * len(words) :]
        if parameter.is_pointer and (block := device.memory.find(*_words(value))):
            block.element_size = parameter.type.size
        arguments.append(Argument(parameter, value=value))
    return tuple(arguments)


def _read_all(device: Device, addresses: tuple[int, ...], sizes: list[int]) -> list[bytes]:
    spans = [(address, address + size) for address, size in zip(addresses, sizes, strict=True)]
    first, last = min(addresses, default=0), max((end for _, end in spans), default=0)
    if not 0 < last - first < _NEAR_BYTES:
        return [bytes(device.host.read(start, end - start)) for start, end in spans]
    whole = bytes(device.host.read(first, last - first))
    return [whole[start - first : end - first] for start, end in spans]


def _record(device: Device, kernel: Compiled, launch: Launch, report: Report) -> None:
    """Add the findings, and leave the error that a GPU would give."""
    for mark, finding in report.garbage.stored if not is_library(kernel) else ():
        if block := _block_named(device, launch, finding.accesses[0].array):
            device.unwritten.stored(mark, finding, block)
    for mark, line in report.garbage.used.items():
        device.unwritten.used(mark, line or device.line)
    on_chip = {name for name, array in report.arrays.items() if array.space == "shared"}
    for finding in report.findings:
        if is_library(kernel) and finding.kind not in _IN_LIBRARIES:
            continue
        lines, error = finding.lines, 0
        if not lines:
            message = f"In {kernel.name}{device.on_line()}: {finding.message}"
            finding, lines = dataclasses.replace(finding, message=message), (device.line,)
        finding = device.names.placed(finding, lines)
        if finding.kind == Kind.MISALIGNED:
            error = Error.MisalignedAddress
        elif finding.cause == Cause.PAST_DYNAMIC_SHARED:
            finding = _retold(device, finding, Cause.SMALL_THIRD_ARGUMENT, finding.message)
        elif not (finding.accesses and finding.accesses[0].array in on_chip):
            finding, error = _explained(device, launch, finding)
        add_once(device.findings, finding)
        device.fault = device.fault or error
    if not report.finished:
        device.fault = device.fault or Error.LaunchFailure
    for notice in report.notices:
        device.notice(notice)


def _explained(device: Device, launch: Launch, finding: Finding) -> tuple[Finding, int]:
    if finding.kind == Kind.ASSERTION:
        return (
            finding,
            Error.Assert if finding.cause == Cause.FAILED_ASSERTION else Error.LaunchFailure,
        )
    if finding.kind not in (Kind.OUT_OF_BOUNDS, Kind.UNINITIALIZED_READ) or not finding.accesses:
        return finding, 0
    access = finding.accesses[0]
    if not access.array and finding.kind == Kind.OUT_OF_BOUNDS:
        return _in_no_array(device, launch, finding), Error.IllegalAddress
    block = _block_named(device, launch, access.array)
    if block is None:
        return finding, 0
    if block.allocation.is_freed:
        message = (
            f"{device.names.subject(access.line)} uses `{access.array}`, which is {block.origin}, "
            f"after {block.freed_by} freed them."
        )
        return _retold(device, finding, Cause.USE_AFTER_FREE, message, block.freed_on), 0
    if finding.kind == Kind.UNINITIALIZED_READ:
        return device.unwritten.explained(finding, block), 0
    message, element = f"{finding.message} `{access.array}` is {block.origin}.", block.element_size
    numbers = {
        int.from_bytes(a.value, "little") for a in launch.arguments if not a.parameter.is_pointer
    }
    counts = {
        *numbers,
        *(a * b for a in numbers for b in numbers),
        launch.blocks * launch.threads_per_block,
    }
    is_far = not -_PAGE < access.index[0] * max(element, 1) < block.size + _PAGE
    if element > 1 and block.size in counts:
        finding = _retold(device, finding, Cause.ALLOCATED_IN_ELEMENTS, message, block.line)
    return dataclasses.replace(finding, message=message), Error.IllegalAddress if is_far else 0


def _block_named(device: Device, launch: Launch, name: str) -> Block | None:
    for pointer in launch.pointers:
        if pointer.parameter.name == name:
            return device.memory.find(pointer.address)
    blocks = reversed(device.memory.blocks.values())
    return next((block for block in blocks if block.name == name and block.kind != "symbol"), None)


def _in_no_array(device: Device, launch: Launch, finding: Finding) -> Finding:
    access = finding.accesses[0]
    address = access.index[0] % 2**64 if access.index else 0
    pointers = {one.address: one.parameter.name or "a pointer" for one in launch.pointers}
    near = [start for start in pointers if 0 <= address - start < 2**32]
    if not near and not device.host.is_readable(address):
        # A load through a host pointer gave nothing, and the kernel has followed that.
        foreign = (start for start in pointers if not device.memory.find(start))
        near = [*filter(device.host.is_readable, foreign)]
    name = f"`{pointers[max(near)]}`" if near else "a pointer"
    if device.host.is_readable(max(near, default=address)):
        message = (
            f"{device.names.subject(access.line)} uses {name}, which points to host memory, in "
            f"the launch{device.on_line()}."
        )
        return _retold(device, finding, Cause.HOST_POINTER_IN_KERNEL, message, device.line)
    if near:
        what = "was not given by any allocation" if max(near) else "is null"
        message = f"{finding.message} In the launch{device.on_line()}, {name} {what}."
        return _retold(device, finding, Cause.NOT_ALLOCATED, message, device.line)
    return finding


def _retold(device: Device, finding: Finding, cause: Cause, message: str, *lines: int) -> Finding:
    """With the cause that the host code shows, and the lines of that."""
    return device.names.finding(cause, [*finding.lines, *lines], message, finding.accesses)
