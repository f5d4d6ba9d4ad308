"""One SM, instruction by instruction: its schedulers, pipes, scoreboards and barriers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.executor.interpreter import state
from warplens.executor.interpreter.intrinsics import first_lane
from warplens.executor.interpreter.jit import Record, inner
from warplens.isa.cubin import NO_SCOREBOARD
from warplens.timing import instruction_table as kinds
from warplens.timing import memory_system, phases
from warplens.timing.card_timings import CardTimings
from warplens.timing.instruction_table import MEMORY
from warplens.timing.memory_system import later
from warplens.timing.native_code import Table, entry_point
from warplens.timing.warp_paths import BlockPaths

SCHEDULERS = 4
_NEVER = 1e18
_AGE = 1e6  # cycles of waiting that count as much as being a block older
_QUEUED = 64  # cycles of work that may wait for the load and store unit
_OPERANDS_READ = 8
_READ_WINDOW = 3  # cycles in which the register banks must give an instruction its operands
_ANY_PHASE = -1
_REMEMBERED = 8  # results of each scoreboard, for waits that leave some pending

STALLS = GLOBAL, SHARED, ARITHMETIC, BARRIER, BUSY = range(5)  # what a warp can wait for
WARP = np.dtype(
    [(name, "f8") for name in ("issued", "copied")]
    + [(name, "i8") for name in ("at", "end", "slot", "blamed", "reason", "is_parked", "age")]
    + [("awaits", "i8")]  # the phase, while it is parked for one
    + [("boards", "f8", 8), ("setters", "i8", 8), ("reasons", "i8", 8), ("counts", "i8", 8)]
    + [("recent", "f8", 8 * _REMEMBERED)]
)
SLOT = np.dtype([(name, "i8") for name in ("block", "alive", "arrived")] + [("release", "f8")])
BLOCK = np.dtype(
    [(name, "i8") for name in ("paths", "entries", "salt", "phases", "turned")]
    + [("start", "f8"), ("end", "f8")]
)
ISSUE = np.dtype(
    [(name, "i8") for name in ("warp", "instruction", "entry")] + [("at", "f8"), ("done", "f8")]
)


@inner
def _prepare(sm: Table, number: int, earliest: float) -> None:
    """Work out when the warp's next instruction may issue."""
    table, steps, warps, ready, wants, clocks = sm[0], sm[1], sm[2], sm[3], sm[4], sm[5]
    warp, instruction = warps[number], table[steps[warps[number].at, 0]]
    waits_for = np.int64(instruction.waits_for)
    while waits_for:
        board = first_lane(waits_for)
        waits_for &= waits_for - 1
        if warp.boards[board] > earliest:
            earliest, warp.blamed, warp.reason = (
                warp.boards[board],
                warp.setters[board],
                warp.reasons[board],
            )
    ready[number], wants[number] = earliest, instruction.pipe
    scheduler = number % SCHEDULERS
    if earliest < clocks[scheduler]:
        clocks[scheduler] = later(earliest, sm[8][scheduler])


@inner
def _set_board(warp: Record, board: int, done: float, setter: int, reason: int) -> None:
    warp.recent[board * _REMEMBERED + warp.counts[board] % _REMEMBERED] = later(
        done, warp.boards[board]
    )
    warp.counts[board] += 1
    if done > warp.boards[board]:
        warp.boards[board], warp.setters[board], warp.reasons[board] = done, setter, reason


@inner
def _wake(sm: Table, first: int, end: int, phase: int, when: float) -> None:
    """Those of these warps that wait for the phase, or with _ANY_PHASE for any."""
    for number in range(first, end):
        warp = sm[2][number]
        if warp.awaits != phases.NO_PHASE and (warp.awaits == phase or phase == _ANY_PHASE):  # noqa: PLR1714
            warp.awaits = phases.NO_PHASE
            _prepare(sm, number, later(when, warp.issued + 1))


@entry_point
def replay(
    sm: Table,
    memory: Table,
    entries: Table,
    signals: Table,
    paths: Table,
    blocks: Table,
    slots: Table,
    results: Table,
) -> float:
    """Run the blocks, as many at a time as there are slots. Returns when the last is done."""
    table, steps, warps, ready, wants, clocks, pipes, turns, issued, banks = sm
    (usages, stalls, schedule), (phase_of, phase_table) = results, signals
    system, size = memory[0][0], len(warps) // len(slots)
    started = finished = 0
    dispatched, end, vacant, now = -system.dispatch, 0.0, -1, 0.0
    while finished < len(blocks):
        if started < len(blocks) and (started < len(slots) or vacant >= 0):
            number = started if started < len(slots) else vacant
            block, slot, vacant = blocks[started], slots[number], -1
            block.start = now
            dispatched = later(dispatched + system.dispatch, now)
            slot.block, slot.alive, slot.arrived, slot.release = started, size, 0, 0.0
            begins = dispatched + system.block_turnaround * (started >= len(slots))
            for index in range(size):
                warp = warps[number * size + index]
                own = block.paths + (index + block.turned) % size
                warp.at, warp.end = paths[own], paths[own + 1]
                warp.age = started
                warp.slot, warp.issued, warp.reason, warp.blamed = number, begins, BUSY, 0
                _prepare(sm, number * size + index, begins + index * system.warp_start)
            started += 1
            continue

        scheduler = 0
        for other in range(1, SCHEDULERS):
            if (clocks[other], issued[other]) < (clocks[scheduler], issued[scheduler]):
                scheduler = other
        if clocks[scheduler] >= _NEVER:  # a path through the machine code has lost an arrival
            _wake(sm, 0, len(warps), _ANY_PHASE, now)
            continue
        now, soonest, number = clocks[scheduler], _NEVER, turns[scheduler]
        pipes[scheduler, kinds.MEMORY] = system.l1_free - _QUEUED
        pipes[scheduler, kinds.ADDRESS] = later(
            pipes[scheduler, kinds.ADDRESS], system.l1_free - _QUEUED
        )
        if now == issued[scheduler]:  # a scheduler stays with its warp for as long as it can
            soonest = later(ready[number], pipes[scheduler, wants[number]])
        if soonest > now:  # then it takes the oldest block, and the warp that has waited longest
            best, is_queueing = _NEVER, system.l1_free >= now + _QUEUED / 2
            for other in range(scheduler, len(warps), SCHEDULERS):
                possible = later(ready[other], pipes[scheduler, wants[other]])
                soonest = possible if possible < soonest else soonest
                # In the queue for the load and store unit, age does not count.
                age = started if is_queueing and wants[other] >= kinds.ADDRESS else warps[other].age
                if possible <= now and age * _AGE + ready[other] < best:
                    number, best = other, age * _AGE + ready[other]
        if soonest > now:
            clocks[scheduler] = soonest
            continue

        warp = warps[number]
        at, place, slot = steps[warp.at, 0], steps[warp.at, 1], slots[warp.slot]
        instruction, usage, block = table[at], usages[at], blocks[slot.block]
        free = now + instruction.slots
        for bank in range(2):  # the operand cache is of use only if no other warp came between
            reads = instruction.fresh_reads if turns[scheduler] == number else instruction.reads
            banks[scheduler, bank] = later(banks[scheduler, bank], now) + reads[bank]
            free = later(free, banks[scheduler, bank] - _READ_WINDOW)
        turns[scheduler] = number
        usage.runs += 1
        usages[warp.blamed].waits += ready[number] - warp.issued
        usage.waits += now - ready[number]
        stalls[warp.reason] += ready[number] - warp.issued
        stalls[BUSY] += now - ready[number]
        warp.issued, warp.blamed, warp.reason = now, at, ARITHMETIC
        warp.at += 1

        kind, cycles, reason = instruction.kind, instruction.cycles, ARITHMETIC
        following, done, read = (
            now + instruction.stall,
            now + instruction.latency,
            now + _OPERANDS_READ,
        )
        if instruction.pipe >= kinds.ADDRESS:
            read, reason = later(now, system.l1_free) + _OPERANDS_READ, SHARED
            if place >= 0 and not instruction.role or instruction.spill:
                entry = entries[block.entries + place if place >= 0 else -instruction.spill]
                entry.warp = number
                salt = block.salt
                done = memory_system.request(
                    memory, usage, instruction, entry, slot.block, salt, now
                )
                reason = SHARED if entry.space == state.SHARED else GLOBAL
                warp.copied = later(warp.copied, done * instruction.is_async)
                end = later(end, done)
            else:  # a shuffle, or an access that no lane makes
                system.l1_free = later(now, system.l1_free) + 1
                usage.l1 += 1
                done = system.l1_free - 1 + system.shared_latency
        elif kind == kinds.LOAD and place >= 0:  # constant memory serves one address at a time
            addresses = entries[block.entries + place].cycles
            cycles, done = cycles * addresses, done + (addresses - 1) * system.constant_replay
        elif kind == kinds.JUMP and warp.at < warp.end and steps[warp.at, 0] != at + 1:
            following, free = following + system.taken_branch, free + system.branch_slots
        elif kind == kinds.COMMIT:
            done, reason = later(done, warp.copied), GLOBAL
        elif kind == kinds.FENCE:
            following, warp.reason = now + system.fence_latency, GLOBAL
        elif kind == kinds.BLOCK_FENCE:
            done, reason = later(now, system.l1_free) + system.shared_latency, SHARED
            following, warp.reason = done, SHARED
        elif kind in (kinds.BARRIER, kinds.NUMBERED_BARRIER):  # through the load and store unit too
            system.l1_free = later(now, system.l1_free) + 1
            usage.l1 += 1
            done = later(following + system.barrier, system.l1_free)
        elif kind == kinds.WGMMA:  # the warp goes on, and the tensor core takes it in its turn
            system.l1_free = later(now, system.l1_free) + instruction.operand_cycles
            usage.l1 += instruction.operand_cycles
            usage.l1_bytes += 128 * instruction.operand_cycles
            start = later(now, pipes[scheduler, kinds.TENSOR] + system.wgmma_queue)
            done = later(start + cycles, system.l1_free)
            pipes[scheduler, kinds.TENSOR] = done - system.wgmma_queue
            done += system.wgmma_latency
        elif kind == kinds.BULK_COPY and place >= 0:
            entry = entries[block.entries + place]
            done = memory_system.bulk_copy(memory, usage, entry, slot.block, block.salt, now)
            following += (entry.rivals - 1) * system.copy_issue
        clocks[scheduler] = issued[scheduler] = free
        if len(schedule):
            issue = schedule[warp.at - 1]
            issue.warp, issue.instruction, issue.entry = number, at, place
            issue.at, issue.done = now, done
        if cycles and kind != kinds.WGMMA:
            pipe = instruction.pipe
            pipes[scheduler, pipe] = later(pipes[scheduler, pipe], now - instruction.queue) + cycles
        usage.pipe += cycles / SCHEDULERS
        if kind == kinds.AWAIT:
            board, back = instruction.sets, instruction.pending + 1
            if back <= _REMEMBERED and back <= warp.counts[board]:
                due = warp.recent[board * _REMEMBERED + (warp.counts[board] - back) % _REMEMBERED]
                following, warp.reason = later(following, due), warp.reasons[board]
        elif instruction.sets != NO_SCOREBOARD:
            _set_board(warp, instruction.sets, done, at, reason)
        if instruction.holds != NO_SCOREBOARD:
            _set_board(warp, instruction.holds, read, at, BUSY)

        if instruction.role and place >= 0:
            which = block.phases + phase_of[block.entries + place]
            phase = phase_table[which]
            if instruction.role & phases.ARRIVES:
                phase.pending -= 1
                phase.ends = later(phase.ends, later(done, warp.copied * instruction.is_async))
                if not phase.pending:
                    _wake(sm, warp.slot * size, warp.slot * size + size, which, phase.ends)
            if instruction.role & phases.WAITS:
                following = later(following, phase.ends)
                warp.reason = BARRIER if kind == kinds.NUMBERED_BARRIER else GLOBAL
                warp.awaits = which if phase.pending and warp.at < warp.end else phases.NO_PHASE

        if warp.at == warp.end:
            ready[number], slot.alive = _NEVER, slot.alive - 1
        elif warp.awaits != phases.NO_PHASE:
            ready[number] = _NEVER
            continue
        elif kind == kinds.BARRIER:
            ready[number], warp.is_parked, warp.reason = _NEVER, 1, BARRIER
            slot.arrived += 1
            slot.release = later(slot.release, done)  # after the shared accesses before it
        else:
            _prepare(sm, number, following)
            continue
        if not slot.alive:
            block.end, vacant, finished = now, warp.slot, finished + 1
            end = later(end, now)
        elif slot.arrived == slot.alive:
            slot.arrived = 0
            for other in range(warp.slot * size, warp.slot * size + size):
                if warps[other].is_parked:
                    warps[other].is_parked = 0
                    _prepare(sm, other, later(slot.release, now + 1))
    return later(end, system.l1_free)


_WINDOWS = 3  # of a block that is too long to replay whole: its start, its middle and its end
_LEAST_CACHE_BYTES = 28 << 10  # every architecture leaves L1 this much beside shared memory
_CARVE_OUTS_KB = (0, 8, 16, 32, 64, 100, 132, 164, 196, 228)


@dataclass(frozen=True)
class Surroundings:
    """What an SM's blocks find around them."""

    timings: CardTimings
    slots: int  # blocks that it holds at a time
    shared_bytes: int  # that they could take
    peers: float  # SMs as busy as this one, which share L2 and DRAM
    first_touches: NDArray[Any]
    atomic_pass_ns: float


@dataclass(frozen=True)
class Replay:
    cycles: float
    blocks: NDArray[Any]  # of sm_replay.BLOCK
    usages: NDArray[Any]  # of memory_system.USAGE, for each instruction
    stalls: NDArray[np.float64]  # warp cycles, for each of sm_replay.STALLS
    schedule: NDArray[Any]  # of ISSUE, warp after warp; empty unless it was asked for


def run_sm(
    table: NDArray[Any],
    lines: NDArray[np.int64],
    spills: NDArray[Any],
    chosen: Sequence[BlockPaths],
    kept: float,
    around: Surroundings,
    keeps_schedule: bool = False,
) -> Replay:
    """`kept` is the part of each warp's path that is replayed."""
    distinct = {one.trace.number: one for one in chosen}
    paths = [
        _shortened(one.steps[start:end], kept / one.trace.logged, one.phases)
        for one in distinct.values()
        for start, end in zip(one.warps, one.warps[1:], strict=False)
    ]
    size, slots = len(paths) // len(distinct), min(around.slots, len(chosen))
    entry_starts = np.cumsum([0, *(len(one.trace.entries) for one in distinct.values())])
    places, copies = {number: place for place, number in enumerate(distinct)}, Counter[int]()
    blocks = np.zeros(len(chosen), BLOCK)
    own_phases = [
        phases.table(np.concatenate(paths[place * size :][:size]), table["role"], one.phases)
        for place, one in enumerate(distinct.values())
    ]
    all_phases = [own_phases[places[one.trace.number]] for one in chosen]
    for row, one in enumerate(chosen):
        place = places[one.trace.number]
        blocks[row] = place * size, entry_starts[place], copies[place], 0, 0, 0, 0
        copies[place] += 1
    blocks["phases"] = np.cumsum([0, *map(len, all_phases[:-1])])
    # Each block starts one scheduler on, unless a warpgroup needs all four.
    blocks["turned"] = np.arange(len(chosen)) * (kinds.WGMMA not in table["kind"])

    warps, schedulers = slots * size, SCHEDULERS
    sm = (
        table,
        np.concatenate(paths),
        np.zeros(warps, WARP),
        np.full(warps + schedulers, np.inf),
        np.zeros(warps + schedulers, np.int64),
        np.zeros(schedulers),
        np.zeros((schedulers, MEMORY + 1)),
        np.arange(schedulers),
        np.zeros(schedulers),
        np.zeros((schedulers, 2)),
    )
    wanted = max(around.shared_bytes, around.timings.least_shared_bytes)
    carved = next((kb << 10 for kb in _CARVE_OUTS_KB if kb << 10 >= wanted), wanted)
    cache_bytes = max(around.timings.l1_bytes - carved, _LEAST_CACHE_BYTES)
    memory = (
        _system(around),
        np.zeros(cache_bytes // 128, memory_system.L1_LINE),
        np.zeros(memory_system.HISTORY, memory_system.TOUCHED),
        around.first_touches,
        lines,
    )
    schedule = np.zeros(len(sm[1]) if keeps_schedule else 0, ISSUE)
    results = np.zeros(len(table), memory_system.USAGE), np.zeros(len(STALLS)), schedule
    cycles = replay(
        sm,
        memory,
        np.concatenate([*(one.trace.entries for one in distinct.values()), spills]),
        (np.concatenate([one.phases for one in distinct.values()]), np.concatenate(all_phases)),
        np.cumsum([0, *map(len, paths)]),
        blocks,
        np.zeros(slots, SLOT),
        results,
    )
    return Replay(max(cycles, memory[0]["free"].max()), blocks, *results)


def _shortened(
    path: NDArray[np.int32], kept: float, phase_of: NDArray[np.int32]
) -> NDArray[np.int32]:
    if kept >= 1:
        return path
    if phase_of.any():  # warps that wait for each other must all stop at one moment of the run
        return path[
            : max(np.searchsorted(np.maximum.accumulate(path[:, 1]), kept * len(phase_of)), 1)
        ]
    length = max(round(len(path) * kept / _WINDOWS), 1)
    starts = np.linspace(0, len(path) - length, _WINDOWS).astype(int)
    return np.concatenate([path[start : start + length] for start in starts])


def _system(around: Surroundings) -> NDArray[Any]:
    timings = around.timings
    clock = timings.running_ghz
    share = clock * around.peers  # from the whole card's nanoseconds to one SM's cycles
    system = np.zeros(1, memory_system.SYSTEM)
    values = timings.sm._asdict() | {"share": share, "atomic_pass": share * around.atomic_pass_ns}
    for name in ("l2_latency", "l2_spread", "dram_latency", "dram_tail", "dram_queue"):
        values[name] = clock * getattr(timings, f"{name}_ns")
    for name in (
        "l2_request",
        "l2_read",
        "l2_write",
        "dram_fill",
        "atomic_sector",
        "atomic_repeat",
        "dispatch",
    ):
        values[name] = share * getattr(timings, f"{name}_ns")
    values["l2_room"] = timings.l2_share * timings.card.l2_bytes / around.peers
    values["l2_most"] = timings.l2_most_share * timings.card.l2_bytes / around.peers
    values["dram_byte"] = share / timings.dram_copy_gbs
    values["l2_size"] = timings.card.l2_bytes / around.peers
    for name, value in values.items():
        system[name] = value
    return system
