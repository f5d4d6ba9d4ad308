"""The runtime calls that allocate and free, and what is known of each allocation."""

import mmap
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from warplens.causes import Cause, Lines
from warplens.errors import LimitError
from warplens.executor.heap import Allocation
from warplens.executor.regions import align
from warplens.programs.device import CallFailed, Device, Error, Word, add_once, call
from warplens.programs.streams import Stage, Work
from warplens.report import Extent, Finding

_PITCH = 512
_NEAR = 1 << 32  # an address so close to an allocation has strayed from it
_HEADER_BYTES = 8  # before a pointer, which free and delete read first
_MEMORY_TYPES = {"pinned": 1, "registered": 1, "device": 2, "symbol": 2, "managed": 3}


@dataclass(eq=False)
class Block:
    names: Lines
    allocation: Allocation
    kind: str  # a key of _MEMORY_TYPES
    size: int  # which it keeps when it is freed
    line: int = 0
    freed_on: int = 0
    shared: mmap.mmap | None = None  # if the host can reach it
    host_address: int = 0  # of registered memory, which this is a copy of
    element_size: int = 0  # as a kernel took it
    filled: tuple[int, int] = (0, 0)  # how far the host wrote it without a gap, and on which line
    fetched: tuple[int, int] = (0, 0)  # the furthest that it read, and on which line
    unwritten_tail: tuple[int, int] = (0, 0)  # bytes at the end of a fetch, and its line
    is_overrun: bool = False  # so far that the host crashed

    @property
    def address(self) -> int:
        return self.allocation.region.base

    @property
    def name(self) -> str:
        return self.allocation.region.name

    @property
    def origin(self) -> str:
        if self.kind == "symbol":
            return f"the {self.size:,} bytes of `{self.name}`"
        where = f" on {self.names.name(self.line)}" if self.line else ""
        return (
            f"the {self.size:,} bytes {'registered' if self.host_address else 'allocated'}{where}"
        )

    @property
    def freed_by(self) -> str:
        return self.names.name(self.freed_on)

    def note_filled(self, start: int, size: int, line: int) -> None:
        if start <= self.filled[0] < start + size:
            self.filled = start + size, line


class Memory:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.blocks: dict[Allocation, Block] = {}
        self.registered: dict[int, Block] = {}  # by host address
        self._live_names: set[str] = set()
        # Until the program frees them: the call stack and the variable that each was made for.
        self.unfreed: dict[Block, object] = {}

    def find(self, address: int) -> Block | None:
        allocation = self._device.heap.find(address)
        block = self.blocks.get(allocation) if allocation else None
        return block if block and -_NEAR < address - block.address < block.size + _NEAR else None

    def block_of(self, allocation: Allocation) -> Block:
        """A variable gets one when it is first used."""
        if allocation not in self.blocks:
            size = allocation.region.size
            self.blocks[allocation] = Block(self._device.names, allocation, "symbol", size)
        return self.blocks[allocation]

    def registered_in(self, address: int, size: int) -> Block | None:
        """A registered block that has any of these bytes of the host."""
        for start, block in self.registered.items():
            if start < address + size and address < start + block.size:
                return block
        return None

    def mirror_of(self, address: int) -> int:
        """The device's address for registered host memory; any other address stays."""
        block = self.registered_in(address, 1)
        return block.address + address - block.host_address if block else address

    def watch_registered(self) -> None:
        self._device.host.watch([(at, at + one.size) for at, one in self.registered.items()])

    def allocate(self, size: int, kind: str) -> Block:
        device = self._device
        if size > device.memory_bytes - device.heap.held_bytes:
            cause = Cause.HUGE_SIZE if size >= 2**62 else Cause.BAD_ARGUMENT
            raise CallFailed(
                Error.MemoryAllocation,
                f"{device.card.with_article} has no room for {size:,} bytes",
                cause,
            )
        try:
            allocation = device.heap.allocate(size, self._new_name())
        except LimitError as error:
            fix = " ".join([*(leak.message for leak in self.leaks()), error.fix])
            raise LimitError(f"{device.caller}: {error.problem}", fix) from None
        block = self.blocks[allocation] = Block(device.names, allocation, kind, size, device.line)
        self._live_names.add(block.name)
        if kind in ("pinned", "managed"):
            self.share(block)
        elif kind == "device" and device.is_xray:
            allocation.written = np.zeros(size, np.uint8)
        return block

    def share(self, block: Block) -> None:
        """Give the host the same bytes at the same address."""
        block.shared, offset = self._device.host.new_shared(block.size)
        data = np.frombuffer(block.shared, np.uint8)[: block.size]
        if block.kind == "symbol":
            data[:] = block.allocation.data
        block.allocation.data = data
        if not self._device.host.map(block.address, len(block.shared), offset):
            raise LimitError(
                "This system has no room at the addresses that managed and pinned memory need."
            )

    def check_end(self, block: Block) -> None:
        """An overrun by the host does not crash on the last page, but it leaves its bytes there."""
        beyond = block.shared[block.size :] if block.shared else b""
        if (count := len(beyond.rstrip(b"\0"))) and not block.is_overrun:
            last = block.size + count - 1
            message = f"The host code wrote past the end of {block.origin}, up to byte {last:,}."
            finding = block.names.finding(Cause.HOST_PAST_ALLOCATION, [block.line], message)
            add_once(self._device.findings, finding)

    def conclude(self) -> None:
        for block in self.blocks.values():
            self.check_end(block)

    def free(self, block: Block) -> None:
        self.check_end(block)
        if block.shared:
            self._device.host.unmap(block.address, len(block.shared))
            if sys.platform == "linux":
                block.shared.madvise(mmap.MADV_REMOVE)
        block.freed_on, block.shared = self._device.line, None
        self._live_names.discard(block.name)
        self._device.heap.free(block.allocation)

    def reset(self) -> None:
        for allocation in list(self._device.heap.allocations.values()):
            if (block := self.blocks.get(allocation)) and block.kind != "symbol":
                self.free(block)
        self.registered.clear()
        self.watch_registered()

    def leaks(self) -> Iterator[Finding]:
        """One allocation that lasts until the end does no harm, but one in each iteration does."""
        names, alike = self._device.names, defaultdict(list)
        for block, origin in self.unfreed.items():
            alike[origin].append(block)
        for line, blocks in {some[0].line: some for some in alike.values() if some[1:]}.items():
            message = (
                f"{names.subject(line)} allocates in a loop, and no call frees {len(blocks):,} of "
                f"those allocations, with {sum(block.size for block in blocks):,} bytes in all."
            )
            yield names.finding(Cause.LEAK_IN_LOOP, [line], message)

    def _new_name(self) -> str:
        """That of the pointer which the line allocates, if it shows one."""
        found = (
            name
            for one in self._device.calls_here()
            if one.name.startswith(("cudaMalloc", "cudaHostAlloc"))
            for name in one.addressed[:1]
            if name not in self._live_names
        )
        return next(found, f"allocation{len(self.blocks) + 1}")


def _allocate(device: Device, out: int, size: int, kind: str) -> Block | None:
    block = device.memory.allocate(size, kind) if size else None
    device.host.put(out, "Q", block.address if block else 0)
    if block:
        device.memory.unfreed[block] = device.current.frames, out
    return block


@call("cudaMalloc")
def malloc(device: Device, out: Word, size: Word) -> None:
    _allocate(device, out, size, "device")


@call("cudaMallocAsync")
def malloc_async(device: Device, out: Word, size: Word, stream: Word) -> None:
    """The memory is there only for what is ordered after this call."""
    device.streams.find(stream)
    if block := _allocate(device, out, size, "device"):
        work = Work(0, [Extent("allocate", block.address, block.address + size)])
        device.streams.enqueue(stream, "cudaMallocAsync", lambda: work, Stage.MARK)


@call("cudaMallocManaged")
def malloc_managed(device: Device, out: Word, size: Word) -> None:
    _allocate(device, out, size, "managed")


@call("cudaMallocHost", "cudaHostAlloc")
def malloc_pinned(device: Device, out: Word, size: Word) -> None:
    _allocate(device, out, size, "pinned")


@call("cudaMallocPitch")
def malloc_pitch(device: Device, out: Word, pitch: Word, width: Word, height: Word) -> None:
    _allocate(device, out, align(width, _PITCH) * height, "device")
    device.host.put(pitch, "Q", align(width, _PITCH))


def _to_free(device: Device, address: int, kinds: tuple[str, ...]) -> Block:
    block = device.memory.find(address)
    if block and block.allocation.is_freed:
        why = f"{block.freed_by} has already freed {block.origin}"
        raise CallFailed(Error.InvalidValue, why, Cause.DOUBLE_FREE)
    if block is None or block.kind not in kinds:
        raise CallFailed(
            Error.InvalidValue,
            f"its pointer is not to {kinds[0]} memory that CUDA allocated",
            Cause.WRONG_FREE,
        )
    if address != block.address:
        why = f"its pointer is {address - block.address:,} bytes from the start of {block.origin}"
        raise CallFailed(Error.InvalidValue, why, Cause.FREE_INSIDE_ALLOCATION)
    device.memory.unfreed.pop(block, None)
    return block


@call("cudaFree")
def free(device: Device, address: Word) -> None:
    if address:
        device.wait()
        device.memory.free(_to_free(device, address, ("device", "managed")))


@call("cudaFreeAsync")
def free_async(device: Device, address: Word, stream: Word) -> None:
    def run() -> Work:
        device.memory.free(block)
        return Work(0, [Extent("free", address, address + block.size)])

    if address:
        block = _to_free(device, address, ("device",))
        device.streams.enqueue(stream, "cudaFreeAsync", run, Stage.MARK)


@call("cudaFreeHost")
def free_pinned(device: Device, address: Word) -> None:
    device.wait()
    if address:
        device.memory.free(_to_free(device, address, ("pinned",)))


@call("cudaHostRegister")
def register(device: Device, address: Word, size: Word) -> None:
    if other := device.memory.registered_in(address, size):
        why = f"its memory overlaps {other.origin}"
        raise CallFailed(Error.HostMemoryAlreadyRegistered, why, Cause.REGISTERED_TWICE)
    device.host.read(address, size)
    block = device.memory.registered[address] = device.memory.allocate(size, "registered")
    block.host_address = address
    device.memory.watch_registered()


@call("cudaHostUnregister")
def unregister(device: Device, address: Word) -> None:
    if address not in device.memory.registered:
        raise CallFailed(Error.HostMemoryNotRegistered, "that memory is not registered")
    device.wait()  # as an H100 does, even for work on other memory
    device.guard.refresh()  # the memory stays the program's
    device.memory.free(device.memory.registered.pop(address))
    device.memory.watch_registered()


@call("host_free", survives=True)
def free_registered(device: Device, registered: Word, address: Word, size: Word) -> None:
    """By free, delete or munmap. As on a card, it stays registered."""
    if block := device.memory.registered.get(registered):  # unless another thread was quicker
        start = block.address + address - registered
        device.races.host_uses(block, Extent("free", start, start + size))


@call("cudaHostGetDevicePointer")
def device_pointer(device: Device, out: Word, address: Word) -> None:
    if memory_type(device, address) not in (1, 3):
        raise CallFailed(
            Error.InvalidValue, "its pointer is not to pinned memory", Cause.NOT_PINNED
        )
    device.host.put(out, "Q", address)


@call("memory_type", survives=True)
def memory_type(device: Device, address: Word) -> int:
    block = device.memory.find(device.memory.mirror_of(address))
    return _MEMORY_TYPES[block.kind] if block and not block.allocation.is_freed else 0


@call("cudaMemGetInfo")
def memory_info(device: Device, spare: Word, total: Word) -> None:
    device.host.put(spare, "Q", device.memory_bytes - device.heap.held_bytes)
    device.host.put(total, "Q", device.memory_bytes)


@call("cudaMemPrefetchAsync", "cudaMemAdvise", "cudaStreamAttachMemAsync")
def advise(device: Device) -> None:
    """Where managed pages lie is not modelled."""


def _host_free(device: Device) -> str:
    """What the current line frees with; "" if it may only be an index of -1."""
    source = device.lines.source
    if calls := [one.name for one in device.calls_here() if one.name in ("free", "realloc")]:
        return f"`{calls[0]}`"
    if written := re.search(r"\bdelete\b(\s*\[)?", source.lines[device.line - 1]):
        return "`delete[]`" if written[1] else "`delete`"
    has_index = any(one.line == device.line for one in source.subscripts)
    return "" if has_index else "`delete` or `free`, as a smart pointer does at its end"


@call("crashed", survives=True)
def crashed(device: Device, number: int, address: Word) -> None:
    is_access = number in (signal.SIGSEGV, signal.SIGBUS)
    block = device.memory.find(address) if is_access else None
    if block and address == block.address - _HEADER_BYTES and (how := _host_free(device)):
        message = f"{device.subject} gives {block.kind} memory to {how}: {block.origin}."
        proper = "cudaFreeHost" if block.kind == "pinned" else "cudaFree"
        device.find(Cause.FREED_AS_HOST_MEMORY, message, call=proper)
    elif block and block.allocation.is_freed:
        message = f"{device.subject} uses {block.origin}, after {block.freed_by} freed them."
        device.find(Cause.USE_AFTER_FREE, message)
    elif block and block.shared:
        message = f"{device.subject} touches byte {address - block.address:,} of {block.origin}."
        device.find(Cause.HOST_PAST_ALLOCATION, message)
        block.is_overrun = True
    elif block:
        message = f"{device.subject} touches device memory on the host: {block.origin}."
        device.find(Cause.DEVICE_POINTER_ON_HOST, message)
    else:
        message = (
            f"{device.subject} ended the program with {signal.Signals(number).name} "
            f"({signal.strsignal(number)})."
        )
        device.find(Cause.HOST_BAD_ACCESS if is_access else Cause.HOST_SIGNAL, message)
