"""The simulated GPU of one launch: its state, its warps and their registers."""

import ctypes
import functools
import math
import mmap
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens import limits
from warplens.errors import LimitError
from warplens.executor.interpreter import (
    access,
    async_copies,
    barriers,
    batches,
    collectives,
    core,
    fault_table,
    flags,
    jit,
    observers,
    races,
    state,
    taint,
    warpgroups,
)
from warplens.executor.lowering.steps import BLOCK_INDEX, LEFT_AT, CodeAddress, Constant, Value
from warplens.executor.program import GRID_WORKSPACE, Program
from warplens.executor.regions import Region
from warplens.launch import Launch, index_in
from warplens.report import Index3

_HUGE_PAGE = 2 << 20
_SERVICES: dict[str, Callable[..., None]] = {
    "settle_block": core.settle_block,
    "inspect_barrier": core.inspect_barrier,
    "release_warp": collectives.release_warp,
    "access": access.access,
    "hold_pattern": access.hold_pattern,
    "mark_touched": observers.mark_touched,
    "observe_pattern": observers.observe_pattern,
    "note_stray": access.note_stray,
    "note_fault": fault_table.note_fault,
    "check_races": races.check,
    "judge_race": races.judge,
    "check_read_only": races.check_read_only,
    "hand_over": flags.hand_over,
    "share_clocks": flags.share,
    "release_to_barrier": flags.release_to_barrier,
    "acquire_from_barrier": flags.acquire_from_barrier,
    "settle_named": barriers.settle,
    "check_reuse": barriers.check_reuse,
    "start_copy": async_copies.start,
    "refresh_memo": observers.refresh_memo,
    "replay_reads": observers.replay_reads,
    "tracer": observers.trace,
    "follow_taint": taint.follow,
    "follow_global": taint.follow_global,
    "propagate": taint.propagate,
    "propagate_in_warp": taint.propagate_in_warp,
    "trace_bits": taint.trace_bits,
    "guess": taint.guess,
    "check_stored": taint.check_stored,
    "forget_taint": taint.forget,
    "observe_shared": observers.observe_shared,
    "observe_wgmma": warpgroups.observe,
    "claim_registers": warpgroups.claim,
    "note_part_of_warpgroup": warpgroups.note_incomplete,
    "claim": batches.claim,
    "claim_pattern": batches.claim_pattern,
}
_WITH_FLAGS = {"check_races": flags.check, "judge_race": flags.judge}
_BY_ADDRESS: "weakref.WeakValueDictionary[int, Machine]" = weakref.WeakValueDictionary()


class Machine:
    """Owns every buffer that compiled code has the address of."""

    warps: NDArray[Any]
    registers: NDArray[Any]
    # Of an X-ray only.
    counts: NDArray[Any]
    block_times: NDArray[np.int64]

    def __init__(
        self, program: Program, launch: Launch, seed: int, is_xray: bool, blocks: int
    ) -> None:
        """`blocks` is how many of the launch's blocks will run."""
        self.program, self.launch, self.blocks = program, launch, blocks
        self._chosen: NDArray[np.int64] | None = None
        self.warp_count = math.ceil(launch.threads_per_block / state.LANES)
        self.regions: dict[int, Region] = {}
        self.memory: dict[int, NDArray[np.uint8]] = {}  # by region; a row for each thread if local
        # By region, where it is followed: each byte's state, as in `Allocation.written`.
        self.written: dict[int, NDArray[np.uint8]] = {}
        self.touched: dict[int, NDArray[np.uint32]] = {}  # by region of the heap, in an X-ray
        self._buffers: list[NDArray[Any]] = []
        self._sparse_buffers: list[NDArray[Any]] = []
        self.held_bytes = 0
        self.copies: list[tuple[Any, NDArray[Any]]] = []  # CuPy outputs, and their stand-ins

        self._record = self.zeros(1, state.MACHINE)
        self.state, self.words = self._record[0], self._record.view(np.int64)
        self.address: int = self._record.ctypes.data
        self.batches: Any = None  # a BATCHES record, once it has run for a while
        self.steps = self.zeros(len(program.table), state.STEP)
        self.steps.view(np.uint8)[:] = program.table.view(np.uint8)
        self.faults = self.table("launch", "faults", state.FAULT_SLOTS, state.FAULT, is_sparse=True)
        self.region_table = self.table(
            "launch", "regions", state.REGIONS, state.REGION, is_sparse=True
        )
        self.region_rows = self.region_table.view(np.int64).reshape(state.REGIONS, -1)
        self.table("launch", "patterns", len(program.sites), state.PATTERN)
        self.make_warps()
        self.set(
            "launch",
            steps=self.steps.ctypes.data,
            step_count=len(self.steps),
            entry=program.labels[program.entry.name],
            grid_x=launch.grid[0],
            grid_y=launch.grid[1],
            block_count=blocks,
            is_xray=is_xray,
            block_registers=program.offsets[BLOCK_INDEX[0]],
            left_at=program.offsets[LEFT_AT],
        )
        self.set("observer", trace_block=-1)
        self.begin(launch, seed)
        self.state["services"], self._stubs = _services(program.signals.has_flags)
        self.failures: list[BaseException] = []  # of the stubs
        _BY_ADDRESS[self.address] = self
        self._advance = jit.native(core.advance, core.SIGNATURE).ctypes
        self.furnish_block: Callable[[Machine], None] = lambda _: None  # for one more resident
        self.switches: NDArray[np.int64] = np.zeros((0, 2), np.int64)  # (time, serial) at each

    def begin(self, launch: Launch, seed: int) -> None:
        """The launch that it was made for, or after a rewind another of that shape."""
        self.launch = launch
        self.set("launch", first_cycle=launch.heap.cycles if launch.heap else 0)
        self.set("launch", random=_first_random(seed))

    def checkpoint(self) -> Callable[[], None]:
        """Returns what rewinds it to here. The heap is no part of it, and stays as it is."""
        saved = [(buffer, buffer.copy()) for buffer in self._buffers]
        numbers = np.array([number for number in self.regions if number not in state.HEAP_REGIONS])
        rows, held = self.region_rows[numbers], self.held_bytes
        services, sparse = self._record["services"].view(np.int64), len(self._sparse_buffers)
        block = self.warps, self.registers
        memory = {number: self.memory[number] for number in numbers.tolist()}

        def rewind() -> None:
            installed = services.copy()
            if self.has_faults:
                self.faults[:] = 0
            for buffer, start in saved:
                buffer[:] = start
            del self._buffers[len(saved) :], self._sparse_buffers[sparse:]
            (self.warps, self.registers), self.batches = block, None
            self.memory |= memory
            services[:], self.region_rows[numbers], self.held_bytes = installed, rows, held

        return rewind

    def unmap(self, number: int) -> None:
        self.region_rows[number] = 0
        for table in (self.regions, self.memory, self.written, self.touched):
            table.pop(number, None)

    @property
    def has_faults(self) -> bool:
        """Harmless oddities count too."""
        return bool(self.state["launch"]["has_faults"])

    def advance(self, steps: int) -> int:
        """Run for about so many steps. Returns the status."""
        self.state["launch"]["budget"] = steps
        self._advance(self.address)
        if self.failures:
            raise self.failures[0]
        return int(self.state["launch"]["status"])

    def note_fault(self, kind: int, one: int, other: int, region: int, offset: int) -> None:
        """As `fault_table.note` does in compiled code."""
        note = int(self.state["services"]["note_fault"])
        jit.call(note, self.address, kind, one, other, region, offset)

    def choose_blocks(self, blocks: NDArray[np.int64]) -> None:
        self._chosen = self.table("launch", "block_list", len(blocks), np.int64)
        self._chosen[:] = blocks

    @property
    def block_numbers(self) -> NDArray[np.int64]:
        """Those that it runs, in order."""
        return np.arange(self.blocks) if self._chosen is None else self._chosen

    def block_at(self, time: int) -> int:
        """The block that was running when a stamp was made."""
        starts = self.block_times[: self.state["launch"]["started"]]
        place = int(np.searchsorted(starts, time, "right")) - 1
        switches = self.switches[: self.state["observer"]["switch_count"]]
        switch = np.searchsorted(switches[:, 0], time, "right") - 1
        if switch >= 0 and switches[switch, 0] > starts[place]:
            place = int(switches[switch, 1]) - 1
        return place if self._chosen is None else int(self._chosen[place])

    def record_block(self, block: int) -> None:
        self.events = self.table("observer", "trace", limits.TRACE_EVENTS, state.EVENT)
        self.set("observer", trace_block=block, trace_limit=limits.TRACE_EVENTS)

    def lanes(self, value: Value, kind: str = "u") -> NDArray[Any]:
        """A value in every lane of every warp, as a view."""
        start = self.program.offsets[value]
        return self.registers[:, start : start + value.size * state.LANES].view(
            f"{kind}{value.size}"
        )

    def block_index(self, number: int) -> Index3:
        return index_in(self.launch.grid, number)

    def thread_index(self, number: int) -> Index3:
        return index_in(self.launch.block, number)

    @property
    def running_block(self) -> Index3:
        return self.block_index(int(self.state["block"]["number"]))

    def copy_back(self) -> None:
        for on_device, on_host in self.copies:
            on_device.set(on_host)

    def set(self, part: str, **fields: int) -> None:
        record = self.state[part]
        for name, value in fields.items():
            record[name] = value

    def zeros(
        self, count: int, dtype: Any, is_sparse: bool = False, is_dense: bool = False
    ) -> NDArray[Any]:
        """A sparse table is mostly untouched, so it is neither counted nor rewound."""
        size = count * np.dtype(dtype).itemsize
        self.held_bytes += 0 if is_sparse else size
        if self.held_bytes > limits.EXECUTOR_STATE_BYTES:
            raise LimitError(
                "This launch needs more than the executor's limit of "
                f"{limits.EXECUTOR_STATE_BYTES >> 30} GiB of working memory.",
                "Use a smaller size.",
                limit="EXECUTOR_STATE_BYTES",
            )
        raw = zeroed(size, np.uint8, is_dense)
        (self._sparse_buffers if is_sparse else self._buffers).append(raw)
        return raw.view(dtype)

    def table(
        self, part: str, name: str, count: int, dtype: Any, is_sparse: bool = False
    ) -> NDArray[Any]:
        table = self.zeros(count, dtype, is_sparse)
        self.state[part][name] = table.ctypes.data
        return table

    def renew_block(self) -> list[NDArray[np.uint8]]:
        """Make anew all that a block has of its own, and return those buffers."""
        known = len(self._buffers)
        self.make_warps()
        for number, region in self.regions.items():
            if region.is_private:
                like = self.memory[number]
                memory = self.memory[number] = self.zeros(like.size, np.uint8).reshape(like.shape)
                memory[:] = 0 if region.is_internal else state.UNWRITTEN_BYTE
                self.region_table[number]["host"] = memory.ctypes.data
        self.furnish_block(self)
        return self._buffers[known:]

    def make_warps(self) -> None:
        program, launch, count = self.program, self.launch, self.warp_count
        self.warps = self.table("launch", "warps", count, state.WARP)
        self.registers = self.zeros(count * program.register_bytes, np.uint8).reshape(count, -1)
        numbers = np.arange(count)
        present = np.minimum(launch.threads_per_block - numbers * state.LANES, state.LANES)
        self.warps["number"], self.warps["present"] = numbers, (1 << present) - 1
        self.warps["registers"] = self.registers.ctypes.data + numbers * program.register_bytes
        self.set("launch", warp_count=count)
        self.table("launch", "named_barriers", state.NAMED_BARRIERS, state.NAMED_BARRIER)

        special = _special_registers(launch, count)
        workspace = program.storage.by_symbol.get(GRID_WORKSPACE)
        if workspace and launch.is_cooperative:  # else grid.sync() traps, as on a GPU
            special["%envreg1"], special["%envreg2"] = divmod(workspace.base, 1 << 32)
        for value in program.offsets:
            if isinstance(value, Constant):
                self.lanes(value)[:] = value.bits
            elif isinstance(value, CodeAddress):
                self.lanes(value)[:] = program.labels[value.label]
            elif value.name in special:
                self.lanes(value)[:] = special[value.name]


def zeroed(count: int, dtype: Any, is_dense: bool = False) -> NDArray[Any]:
    """On cache lines of its own. Pages that are never touched cost no memory.

    NumPy asks for huge pages. They spare a dense table its faults, but a stray touch fills one.
    """
    size = count * np.dtype(dtype).itemsize
    if size > _HUGE_PAGE and not is_dense:
        raw = np.frombuffer(mmap.mmap(-1, size + 128, access=mmap.ACCESS_COPY), np.uint8)
    else:
        raw = np.zeros(size + 128, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype)


@functools.lru_cache(maxsize=256)
def _first_random(seed: int) -> int:
    return int(np.random.default_rng(seed).integers(1 << 31))


def _special_registers(launch: Launch, warp_count: int) -> dict[str, Any]:
    threads: Any = np.arange(warp_count * state.LANES).reshape(warp_count, state.LANES)
    own = 1 << threads % state.LANES
    values = {
        "%laneid": threads % state.LANES,
        "%warpid": threads // state.LANES,
        "%dynamic_smem_size": launch.shared_mem,
        "%lanemask_eq": own,
        "%lanemask_lt": own - 1,
        "%lanemask_le": 2 * own - 1,
        "%lanemask_gt": state.ALL_LANES ^ (2 * own - 1),
        "%lanemask_ge": state.ALL_LANES ^ (own - 1),
    }
    shapes = {"tid": index_in(launch.block, threads), "ntid": launch.block, "nctaid": launch.grid}
    for name, shape in shapes.items():
        values |= {f"%{name}.{axis}": side for axis, side in zip("xyz", shape, strict=True)}
    return values


@functools.cache
def _services(has_flags: bool) -> tuple[NDArray[Any], list[Any]]:
    """Those that a new machine starts with, and what keeps their stubs alive.

    Most kernels never need most of them, so each starts as a stub that compiles it when called.
    """
    services, stubs = np.zeros((), state.SERVICES), []
    for name, function in (_SERVICES | (_WITH_FLAGS if has_flags else {})).items():
        install = functools.partial(_install, services, name, function)
        stubs.append(jit.callback(install, function.__code__.co_argcount))
        services[name] = ctypes.cast(stubs[-1], ctypes.c_void_p).value
    return services, stubs


def _install(services: Any, name: str, function: Callable[..., None], *arguments: int) -> None:
    machine = _BY_ADDRESS[arguments[0]]
    try:
        signature = jit.HANDLER if len(arguments) == 4 else fault_table.SIGNATURE
        address = jit.address(function, signature)
        services[name] = machine.state["services"][name] = address
        jit.call(address, *arguments)
    except BaseException as failure:  # such as Interrupt, which cannot unwind compiled code
        machine.failures.append(failure)
        machine.state["launch"]["status"] = state.STOPPED
