"""The runtime calls that copy and fill memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.causes import Cause
from warplens.programs.allocations import Block
from warplens.programs.device import CallFailed, Device, Error, Word, call
from warplens.programs.streams import Stage, Work, reads, writes
from warplens.report import Extent, Finding
from warplens.timing.streams import copy_ms

_DIRECTIONS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_SHORTEST_TAIL = 16  # bytes; fewer may be a struct's padding
_STAGED_BYTES = 64 << 10  # the host hands over a pageable copy up to this size at once


@dataclass
class _Side:
    """The rows at one end of a copy."""

    role: str  # "source" or "destination"
    address: int
    pitch: int
    width: int
    height: int
    block: Block | None = None  # None for ordinary host memory
    mirror: int = 0  # the device's address for it, if it is registered

    @property
    def span(self) -> int:
        return self.pitch * (self.height - 1) + self.width

    @property
    def on_device(self) -> bool:
        return self.block is not None and self.block.kind != "pinned"

    @property
    def is_pageable(self) -> bool:
        return not (self.block or self.mirror)

    @property
    def host_can_reach(self) -> bool:
        return not self.block or bool(self.block.shared)

    def extents(self, use: Callable[[int, int, int, int], Extent]) -> list[Extent]:
        address = self.mirror or self.address
        return [] if self.is_pageable else [use(address, self.width, self.height, self.pitch)]

    @property
    def end(self) -> int:
        assert self.block
        return self.address - self.block.address + self.span

    def rows(self, data: Any, offset: int | None = None) -> NDArray[np.uint8]:
        start = self.end - self.span if offset is None else offset
        return np.ndarray((self.height, self.width), np.uint8, data, start, (self.pitch, 1))


def _locate(device: Device, side: _Side) -> _Side:
    if side.width > side.pitch:
        why = (
            f"its width of {side.width:,} bytes is more than the "
            f"{side.role}'s pitch of {side.pitch:,}"
        )
        raise CallFailed(Error.InvalidPitchValue, why, Cause.COPY_WIDER_THAN_PITCH)
    if not side.address:
        raise CallFailed(
            Error.InvalidValue, f"its {side.role} is a null pointer", Cause.COPY_WITH_NULL
        )
    if (address := device.memory.mirror_of(side.address)) != side.address:
        side.mirror = address
    block = device.memory.find(address)
    side.block = None if side.mirror else block
    if block and block.allocation.is_freed:
        why = f"its {side.role} is {block.origin}, which {block.freed_by} freed"
        raise CallFailed(Error.InvalidValue, why, Cause.USE_AFTER_FREE)
    if block and not 0 <= (offset := address - block.address) <= block.size - side.span:
        start = f" from byte {offset:,}" if offset else ""
        why = f"it covers {side.span:,} bytes{start}, and its {side.role} has only {block.origin}"
        raise CallFailed(Error.InvalidValue, why, Cause.COPY_PAST_ALLOCATION)
    if side.block:
        device.host_advice.on_size(side.block, side.span)
    else:
        device.host_advice.on_host_side(side.role, side.span)
    return side


def _check_direction(target: _Side, source: _Side, direction: int) -> None:
    if not 0 <= direction < len(_DIRECTIONS):
        raise CallFailed(Error.InvalidMemcpyDirection, f"{direction} is no cudaMemcpyKind")
    name = _DIRECTIONS[direction]
    for side, wanted in ((target, name.endswith("Device")), (source, name.startswith("Device"))):
        if wanted and side.block is None:
            raise CallFailed(
                Error.InvalidValue,
                f"it says cudaMemcpy{name}, but its {side.role} is host memory",
                Cause.WRONG_COPY_DIRECTION,
            )


def _host_room(device: Device, side: _Side) -> int:
    """How much of the range lies in its buffer. CUDA would run past the end without a word."""
    size = device.host.size_of(side.address)
    if size is None or size >= side.span:
        return side.span
    device.find(
        Cause.COPY_PAST_HOST_BUFFER,
        f"{device.caller} covers {side.span:,} bytes, and its "
        f"{side.role} is a host buffer of only {size:,}.",
    )
    return size


def _fetch(device: Device, source: _Side) -> NDArray[np.uint8]:
    if source.block:
        return source.rows(source.block.allocation.data)
    data = device.host.read(source.address, _host_room(device, source))
    return source.rows(data.ljust(source.span, b"\0") if len(data) < source.span else data, 0)


def _store(device: Device, target: _Side, data: Any, written: Any = 1) -> None:
    if block := target.block:
        target.rows(block.allocation.data)[:] = data
        block.allocation.is_set = True
        block.note_filled(target.end - target.span, target.width, device.line)
        if block.allocation.written is not None:
            target.rows(block.allocation.written)[:] = written
        return
    room = _host_room(device, target)
    if target.pitch != target.width:  # what lies between the rows stays
        whole = device.host.read(target.address, room).ljust(target.span, b"\0")
        target.rows(whole, 0)[:] = data
        data = np.frombuffer(whole, np.uint8)
    device.host.write(target.address, np.ascontiguousarray(data).reshape(-1)[:room])


def _copy(device: Device, target: _Side, source: _Side, direction: int, stream: int | None) -> None:
    """`stream` is None for a call without Async."""
    streams, size = device.streams, target.width * target.height
    streams.find(stream or 0)
    if not size:
        return
    _check_direction(_locate(device, target), _locate(device, source), direction)
    is_pageable = target.is_pageable or source.is_pageable
    memory = "pageable" if is_pageable else "pinned"
    stage = Stage.COPY_IN if target.on_device else Stage.COPY_OUT
    if target.on_device == source.on_device:
        stage, memory = (Stage.COPY_WITHIN, "device") if target.on_device else (stage, "pageable")
    if is_blocking := _blocks_host(target, source, stream is not None):
        streams.admit_wait(stream or 0)
    staged = _fetch(device, source) if source.is_pageable else None

    def run() -> Work:
        written: Any = 1
        if source.block and source.block.allocation.written is not None:
            written = source.rows(source.block.allocation.written)
            if not target.block or target.block.allocation.written is None:
                device.unwritten.fetched(written)
            if not target.on_device:
                source.block.fetched = max(source.block.fetched, (source.end, device.line))
                _check_written(device, source.block, written)
        _store(device, target, _fetch(device, source) if staged is None else staged, written)
        _pass_through_l2(device, source, target)
        return Work(
            copy_ms(device.timings, size, memory), [*source.extents(reads), *target.extents(writes)]
        )

    copy = streams.enqueue(stream or 0, device.current.name, run, stage)
    if is_blocking:
        streams.wait_for(copy)
    elif is_pageable and size > _STAGED_BYTES:
        streams.hold_host(copy)


def _pass_through_l2(device: Device, *sides: _Side) -> None:
    extents = [one for side in sides if side.on_device for one in side.extents(reads)]
    device.launcher.times.touch(device.heap, extents)


def _blocks_host(target: _Side, source: _Side, is_async: bool) -> bool:
    """By "API synchronization behavior" in the manual of CUDA's runtime."""
    if not is_async:
        return target.host_can_reach or source.host_can_reach
    if not (target.on_device or source.on_device):
        return True
    return target.is_pageable or (source.is_pageable and target.host_can_reach)


def _check_written(device: Device, block: Block, written: NDArray[np.uint8]) -> None:
    """Part of an array is often spare. A fault that was found already may be the cause."""
    if not device.findings and not written.any():
        device.find(
            Cause.FETCH_OF_UNWRITTEN,
            f"{device.caller} fetches device memory that nothing has written, from {block.origin}.",
        )
    elif not written[-1, -_SHORTEST_TAIL:].any():
        block.unwritten_tail = int(written.ravel()[::-1].argmax()), device.line


def short_copies(device: Device) -> Iterator[Finding]:
    """Advice on arrays that the host fetched one byte per element of, or an unwritten end of."""
    names = device.names
    for block in device.memory.blocks.values():
        tail, line = block.unwritten_tail
        if tail and not device.findings:
            what = f"{tail:,} bytes that nothing wrote, from {block.origin}"
            yield names.finding(
                Cause.UNWRITTEN_TAIL, [line], f"{names.subject(line)} fetches {what}."
            )
        end, line = block.fetched
        if block.element_size < end and device.host_advice.counts_elements(block, end, line):
            what = f"{end:,} of {block.origin}: one byte per element"
            message = f"{names.subject(line)} fetches {what}."
            yield names.finding(Cause.FETCHED_IN_ELEMENTS, [line], message)


def _linear(
    device: Device, to: int, source: int, size: int, direction: int, stream: int | None
) -> None:
    ends = _Side("destination", to, size, size, 1), _Side("source", source, size, size, 1)
    _copy(device, *ends, direction, stream)


@call("cudaMemcpy")
def memcpy(device: Device, to: Word, source: Word, size: Word, direction: int) -> None:
    _linear(device, to, source, size, direction, None)


@call("cudaMemcpyAsync")
def memcpy_async(
    device: Device, to: Word, source: Word, size: Word, direction: int, stream: Word
) -> None:
    _linear(device, to, source, size, direction, stream)


@call("cudaMemcpy2D", "cudaMemcpy2DAsync")
def memcpy_2d(
    device: Device,
    to: Word,
    to_pitch: Word,
    source: Word,
    pitch: Word,
    width: Word,
    height: Word,
    direction: int,
    stream: Word,
) -> None:
    target = _Side("destination", to, to_pitch, width, height)
    _copy(
        device,
        target,
        _Side("source", source, pitch, width, height),
        direction,
        _if_async(device, stream),
    )


def _if_async(device: Device, stream: int) -> int | None:
    """The last argument is a stream only in the Async twin of a call."""
    return stream if device.current.name.endswith("Async") else None


@call("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def to_symbol(
    device: Device,
    symbol: Word,
    source: Word,
    size: Word,
    offset: Word,
    direction: int,
    stream: Word,
) -> None:
    if direction in (0, 2):
        raise CallFailed(Error.InvalidMemcpyDirection, "a symbol lies on the device")
    address = device.kernels.symbol(symbol).address + offset
    _linear(device, address, source, size, direction, _if_async(device, stream))


@call("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def from_symbol(
    device: Device, to: Word, symbol: Word, size: Word, offset: Word, direction: int, stream: Word
) -> None:
    if direction in (0, 1):
        raise CallFailed(Error.InvalidMemcpyDirection, "a symbol lies on the device")
    address = device.kernels.symbol(symbol).address + offset
    _linear(device, to, address, size, direction, _if_async(device, stream))


@call("cudaGetSymbolAddress")
def symbol_address(device: Device, out: Word, symbol: Word) -> None:
    device.host.put(out, "Q", device.kernels.symbol(symbol).address)


@call("cudaGetSymbolSize")
def symbol_size(device: Device, out: Word, symbol: Word) -> None:
    device.host.put(out, "Q", device.kernels.symbol(symbol).size)


@call("cudaMemset2D", "cudaMemset2DAsync")
def memset_2d(
    device: Device, to: Word, pitch: Word, value: int, width: Word, height: Word, stream: Word
) -> None:
    streams, queue = device.streams, _if_async(device, stream)
    streams.find(queue or 0)
    if not (width and height):
        return
    target = _locate(device, _Side("destination", to, pitch, width, height))
    if target.is_pageable:
        raise CallFailed(Error.InvalidValue, "its pointer is to host memory", Cause.MEMSET_ON_HOST)
    if target.block:
        device.host_advice.on_fill(target.block, value)
    if is_blocking := queue is None and target.host_can_reach:
        streams.admit_wait(0)

    def run() -> Work:
        _store(device, target, np.broadcast_to(np.uint8(value & 0xFF), (height, width)))
        _pass_through_l2(device, target)
        return Work(copy_ms(device.timings, width * height // 2, "device"), target.extents(writes))

    fill = streams.enqueue(queue or 0, device.current.name, run, Stage.COPY_WITHIN)
    if is_blocking:
        streams.wait_for(fill)


@call("cudaMemset", "cudaMemsetAsync")
def memset(device: Device, to: Word, value: int, size: Word, stream: Word) -> None:
    memset_2d(device, to, size, value, size, Word(1), stream)
