"""What the blocks share: bytes that need not come from DRAM again, and addresses for atomics.

One block is compared with its neighbours in the grid. What it touches for the first time may have
been brought into L2 by another block, if not too much else has passed through since. Global
atomics queue where many blocks want the same few addresses.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.executor.interpreter import request_log, state
from warplens.executor.logged_run import BlockTrace
from warplens.report import SECTOR_BYTES, Index3
from warplens.timing.card_timings import CardTimings
from warplens.timing.code_map import CodeMap
from warplens.timing.traces import Tracer, glimpses

FETCH_BYTES = 64  # what a read takes from DRAM at the least
ARRAY_SHIFT = state.REGION_SHIFT - 7  # from a line's number to its array's
_TURN_BITS = 15
_IN_STEP = 2  # requests by which two warps may differ, and still wait for one fetch
_IN_FLIGHT = 16  # loads of a warp, at most
_NEAR_LINES = 8  # lines this close share a page of DRAM
_NARROW = 0.4  # of a piece's bytes that a block leaves to others
_MOST_GLIMPSES = 144
_ROW_OF_BLOCKS = 8
_FILLED = 0.9  # of the bytes in written sectors; with less, the rest must be read first

# For a block's first touch of a piece: 64 bytes of a read, or a sector of a write.
FIRST_TOUCH = np.dtype(
    [(name, "f8") for name in ("read_ns", "read_bytes", "write_ns", "write_bytes")]
    # The chance that a read waits for DRAM, and the part of it that each read takes away.
    + [("slow", "f8"), ("warming", "f8"), ("is_common", "f8"), ("new_lines", "f8")]
    + [("merged", "f8")]  # the share that another block wants at the same time
    + [("warm", "f8")]  # the share that was in L2 before the launch
)


@dataclass(frozen=True)
class Touches:
    """The global lines of one block, one for each line of each request."""

    lines: NDArray[np.int64]
    entries: NDArray[Any]  # the request that each belongs to
    actions: NDArray[np.int64]
    turns: NDArray[np.int64]  # how many requests its warp had made


def touches(tracer: Tracer, trace: BlockTrace) -> Touches:
    entries = trace.entries[trace.entries["space"] == state.GLOBAL]
    order = np.argsort(entries["warp"], kind="stable")
    warps, turns = entries["warp"][order], np.empty(len(order), np.int64)
    turns[order] = np.arange(len(order)) - np.searchsorted(warps, warps)
    counts = entries["lines"].astype(np.int64)
    owners = np.repeat(np.arange(len(entries)), counts)
    places = np.arange(len(owners)) + (entries["first"] - np.cumsum(counts) + counts)[owners]
    actions = tracer.machine.steps["action"][entries["step"]]
    return Touches(tracer.lines[places], entries[owners], actions[owners], turns[owners])


@dataclass(eq=False)
class _Use:
    """One array, read or written, in pieces."""

    piece_bytes: int
    own: float  # distinct in a block
    size: float
    span: float  # from the first piece of a block to its last
    shared: list[float]  # with the next block along each axis
    in_step: list[float]  # the part of that which both want at the same moment
    piece_ns: float  # the least that DRAM takes for one
    filled: float
    lines: float  # for each piece
    reread: float  # of what is written: the share of its lines that the block reads too
    turns: tuple[int, int]  # of its first touches: the earliest and the latest
    distinct: float = 1.0  # the share of a wave's first reads that are not another block's too

    def among(self, blocks: float, grid: Index3, overlaps: Sequence[float]) -> float:
        """The distinct pieces of so many consecutive blocks, if only neighbours share any."""
        total = self.own
        for side, overlap in zip(grid, overlaps, strict=True):
            total *= 1 + (max(min(blocks, side), 1) - 1) * (1 - overlap)
            blocks /= side
        return total


Uses = dict[tuple[int, bool], _Use]  # by array, and by whether it is written


def first_touches(
    tracer: Tracer,
    uses: Uses,
    concurrent: int,
    timings: CardTimings,
    in_l2: Mapping[int, float] | None,
) -> NDArray[Any]:
    """A FIRST_TOUCH for each region. `concurrent` is how many blocks the card holds.

    `in_l2` has the share of each array that is there already, and is None after a flush.
    """
    grid, blocks = tracer.machine.launch.grid, tracer.machine.launch.blocks
    room = timings.l2_share * timings.card.l2_bytes
    wave = min(concurrent, blocks)

    def survival(passing_bytes: float) -> float:
        return min(1.0, room / max(passing_bytes, 1))

    def passing(count: float) -> float:
        return sum(
            min(u.among(count, grid, u.shared), u.size) * u.piece_bytes for u in uses.values()
        )

    kept = [
        1.0,
        survival(passing(max(grid[0], wave))) ** 2,
        survival(passing(grid[0] * grid[1])) ** 2,
    ]
    repeated = [u for u in uses.values() if u.among(blocks, grid, u.shared) > 1.2 * u.size]
    scattered = survival(sum(min(u.span, u.size) * u.piece_bytes for u in repeated))

    table = np.zeros(state.REGIONS, FIRST_TOUCH)
    table[:] = FETCH_BYTES / timings.dram_read_gbs, FETCH_BYTES, 0, SECTOR_BYTES, 1, 0, 0, 0, 0, 0
    table["write_ns"] = SECTOR_BYTES / timings.dram_write_gbs
    read = written = 0.0
    for (array, is_write), use in uses.items():
        fetched = use.among(blocks, grid, use.shared)
        evicted = use.among(wave, grid, use.shared) * blocks / wave - fetched
        if fetched > use.size:
            fetched = use.size + (fetched - use.size) * (1 - scattered)
        if use.size * use.piece_bytes > room / 2:  # a small array is used too often to be evicted
            fetched += max(evicted, 0) * (1 - kept[2 if use.shared[2] > use.shared[1] else 1])
        if use.distinct < 1:
            fetched = min(fetched, max(use.size, blocks * use.own * use.distinct))
        missing = 1 - (in_l2 or {}).get(array, 0)
        share = missing * min(1.0, fetched / (blocks * use.own))
        row, moved = table[array], missing * fetched * use.piece_bytes
        row["is_common"], row["warm"] = use.own > use.size / 2, 1 - missing
        if is_write:
            must_fill = (
                use.filled * blocks < _FILLED * min(fetched, use.size)
                and (array, False) not in uses
            )
            fill = 1 + must_fill
            # Far blocks may complete a line while it waits in L2. It then goes to DRAM just once.
            visits = max(use.among(blocks, grid, use.shared) * use.lines / (use.size / 4), 1)
            whole = survival(use.span * SECTOR_BYTES) ** 2 if use.span > use.size / 2 else 0
            trips = 1 - whole * (1 - 1 / visits)
            piece_ns = max(use.piece_ns * trips, SECTOR_BYTES / timings.dram_write_gbs)
            if in_l2 is not None:  # updated lines go back as they are evicted, in no order
                piece_ns = max(piece_ns, use.reread * use.lines * timings.dram_random_ns)
            row["write_ns"] = share * fill * piece_ns
            row["new_lines"] = share * trips * (not must_fill)
            row["write_bytes"] = share * fill * SECTOR_BYTES
            read, written = read + must_fill * moved, written + moved
        else:
            row["read_ns"] = share * max(use.piece_ns, FETCH_BYTES / timings.dram_read_gbs)
            row["read_bytes"] = share * FETCH_BYTES
            row["merged"] = 1 - min(use.distinct, fetched / (blocks * use.own))
            # Blocks that run in step all wait for the one fetch. Over the waves they drift apart.
            together = min(1.0, fetched * wave / (blocks * use.among(wave, grid, use.in_step)))
            together = 1.0 if use.distinct < 1 else together
            if use in repeated and blocks == wave and any(use.shared):
                # What a neighbour does not want, farther blocks do, and as much in step.
                apart = 1 - sum(use.in_step) / sum(use.shared)
                together = max(together, 1 / (1 + (wave - 1) * apart))
            row["slow"] = share + (missing * together - share) * math.sqrt(wave / blocks)
            is_table = use in repeated and use.span > use.size / 2 and together < 0.5
            if is_table and scattered == 1 and blocks == wave:  # it gets warmer with each read
                row["slow"] = missing
                row["warming"] = min(min(blocks, timings.card.sms) / use.size, 0.4)
            read += moved
    last_read = max((u.turns[1] for (_, writes), u in uses.items() if not writes), default=0)
    first_write = min((u.turns[0] for (_, writes), u in uses.items() if writes), default=0)
    # One wave of blocks that all read for long, and only then write, does so in step.
    is_mixed = blocks > wave or not _IN_FLIGHT <= last_read <= first_write
    table["read_ns"] *= _slowdown(read, written * is_mixed, timings, is_flushed=in_l2 is None)
    table["write_ns"] *= _slowdown(read * is_mixed, written, timings, is_flushed=in_l2 is None)
    return table


def plain_byte_ns(table: NDArray[Any]) -> float:
    """DRAM's time for a byte, with no penalty. Region 0 is no array, so it keeps those costs."""
    return float(table["read_ns"][0] / FETCH_BYTES)


def _slowdown(read: float, written: float, timings: CardTimings, is_flushed: bool) -> float:
    """DRAM also writes what the flush left in L2, and loses time as it turns from read to write."""
    plain = read / timings.dram_read_gbs + written / timings.dram_write_gbs
    turn = 2 / timings.dram_copy_gbs - 1 / timings.dram_read_gbs - 1 / timings.dram_write_gbs
    evicted = max(0, min(timings.evicted_share * (read + written), timings.evicted_bytes) - written)
    evicted = evicted if is_flushed else 0
    return 1 + (evicted / timings.dram_write_gbs + turn * min(read, written)) / (plain or 1)


def find_uses(
    tracer: Tracer,
    mean_work: float,
    sample: Sequence[BlockTrace],
    base: BlockTrace,
    neighbours: Sequence[BlockTrace | None],
    concurrent: int,
    timings: CardTimings,
) -> Uses:
    mine, uses = touches(tracer, base), {}
    others = [touches(tracer, trace) if trace else None for trace in neighbours]
    # DRAM serves a neighbour's lines along with a block's own only if the two run together.
    near = sum(math.prod(tracer.machine.launch.grid[:axis]) < concurrent for axis in range(3))
    # Other blocks may be idle or short, and a long one is traced only in part.
    scale = mean_work / base.work / base.logged
    unused = _shares_without(tracer, sample)
    read_lines = mine.lines[mine.actions != state.STORE] >> request_log.LINE_SHIFT
    for is_write in (False, True):
        pieces, turns = _pieces(mine, is_write)
        theirs = [
            _pieces(other, is_write) if other else (pieces[:0], turns[:0]) for other in others
        ]
        per_line = 4 if is_write else 2
        arrays = pieces // per_line >> ARRAY_SHIFT
        for array in _distinct(arrays).tolist():
            own, own_turns = pieces[arrays == array], turns[arrays == array]
            shared, in_step = [], []
            for other, other_turns in theirs:
                _, here, there = np.intersect1d(own, other, True, True)
                shared.append(len(here) / len(own))
                in_step.append(
                    np.sum(abs(own_turns[here] - other_turns[there]) <= _IN_STEP) / len(own)
                )
            around = _distinct(np.concatenate([own, *(other for other, _ in theirs[:near])]))
            piece_bytes = 128 // per_line
            action = state.STORE if is_write else state.LOAD
            used = _bytes_asked(tracer, mine, array, action) / (len(own) * piece_bytes)
            for axis, overlap in enumerate(shared):
                # A few narrow blocks share each piece. That does not go on along the whole axis.
                is_narrow = used and overlap > 1 - used > _NARROW
                if is_narrow and not _far_shares(tracer, base, axis, own, is_write):
                    shared[axis], in_step[axis] = 1 - used, min(in_step[axis], 1 - used)
            # A row of narrow blocks runs at once, and fills lines that a pair of them does not.
            is_filled = (
                tracer.machine.launch.grid[0] >= _ROW_OF_BLOCKS
                and shared[0] < 1
                and np.isin(own // per_line, theirs[0][0] // per_line).mean() >= 0.5
            )
            if is_filled:
                around = np.unique(around // per_line)[:, None] * per_line + np.arange(per_line)
                around = around.ravel()
            size = math.ceil(tracer.machine.regions[array].size / piece_bytes)
            uses[array, is_write] = _Use(
                piece_bytes,
                min(len(own) * scale * (1 - unused[array]), size),
                size,
                own[-1] - own[0] + 1,
                shared,
                in_step,
                _piece_ns(own, around, is_write, timings),
                _bytes_asked(tracer, mine, array, state.STORE) * scale / SECTOR_BYTES,
                len(_distinct(around // per_line)) / len(around),
                float(np.isin(own // per_line, read_lines).mean()) if is_write else 0,
                (own_turns.min(), own_turns.max()),
            )
    return uses


def _shares_without(tracer: Tracer, sample: Sequence[BlockTrace]) -> NDArray[np.float64]:
    """For each array, the share of the work in blocks that leave it alone, for another job."""
    shares, total = np.zeros(state.REGIONS), sum(trace.work for trace in sample)
    for trace in sample:
        if trace.logged == 1:
            arrays = touches(tracer, trace).lines >> request_log.LINE_SHIFT + ARRAY_SHIFT
            shares += (np.bincount(arrays, minlength=state.REGIONS) == 0) * trace.work / total
    return shares


def compare_wave(tracer: Tracer, uses: Uses, concurrent: int, timings: CardTimings) -> None:
    """Blocks need not be neighbours to share, as where a product numbers its tiles in bands.

    That matters where tensor cores outrun DRAM, and bulk copies keep the blocks in step.
    """
    read = {array: use for (array, is_write), use in uses.items() if not is_write}
    blocks, room = tracer.machine.launch.blocks, timings.l2_share * timings.card.l2_bytes
    wave = min(concurrent, blocks)
    if all(blocks * use.own <= 1.2 * use.size for use in read.values()):
        return
    if sum(use.size * use.piece_bytes for use in read.values()) <= room:  # each is fetched once
        for use in read.values():
            use.distinct = min(use.size / (wave * use.own), 1)
        return
    begun = glimpses(tracer, min(wave, _MOST_GLIMPSES))
    pieces = np.concatenate([_pieces(touches(*one), False)[0] for one in begun])
    for array, use in read.items():
        if len(own := pieces[pieces // 2 >> ARRAY_SHIFT == array]):
            use.distinct = len(_distinct(own)) / len(own)


def bytes_in_l2(uses: Uses, array: int, grid: Index3) -> float:
    """L2 sets a whole line aside for any part of it."""
    return sum(
        min(use.among(math.prod(grid), grid, use.shared), use.size)
        * (128 * use.lines * (1 - use.reread))
        for (number, _), use in uses.items()
        if number == array
    )


def outline(tracer: Tracer, arrays: Sequence[int]) -> tuple[list[range], bytes]:
    """The bytes between which a launch stays in each array, and a digest of all that was traced.

    The digest counts addresses from the starts of those spans.
    """
    traces, lines, spans = tracer.traces, tracer.logged_lines.copy(), []
    has_ends = {0, tracer.machine.launch.blocks - 1} <= traces.keys()
    is_bounded = has_ends and all(trace.logged == 1 for trace in traces.values())
    owners = lines >> request_log.LINE_SHIFT + ARRAY_SHIFT
    for place, array in enumerate(arrays, 1):
        region, is_own = tracer.machine.regions[array], owners == array
        # Such an array starts in the middle of its range of addresses.
        first = (array << state.REGION_SHIFT | 1 << state.HEAP_SHIFT - 1) // 128
        own = (lines[is_own] >> request_log.LINE_SHIFT) - first
        span = range(region.size if len(own) else 0)
        if span and is_bounded:
            span = range(128 * int(own.min()), min(128 * int(own.max() + 1), region.size))
        spans.append(span)
        lines[is_own] -= (
            first + span.start // 128 + (place << ARRAY_SHIFT) << request_log.LINE_SHIFT
        )
    digest = hashlib.sha1(lines.data, usedforsecurity=False)
    for trace in traces.values():
        digest.update(repr((trace.number, trace.work, trace.spun_until)).encode())
        digest.update(trace.entries.tobytes())
    return spans, digest.digest()


def _far_shares(
    tracer: Tracer, base: BlockTrace, axis: int, own: NDArray[np.int64], is_write: bool
) -> bool:
    """Whether the block half the grid away, along that axis, touches the same pieces."""
    grid = tracer.machine.launch.grid
    stride, side = math.prod(grid[:axis]), grid[axis]
    index = base.number // stride % side
    if not tracer.has_room:
        return True
    far = tracer.trace(base.number + ((index + side // 2) % side - index) * stride)
    return bool(np.isin(own, _pieces(touches(tracer, far), is_write)[0]).mean() > 0.5)


def _pieces(touched: Touches, is_write: bool) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The distinct pieces in order, and the turn at which each was first touched."""
    chosen = touched.actions != (state.LOAD if is_write else state.STORE)
    lines, turns = touched.lines[chosen], touched.turns[chosen] % (1 << _TURN_BITS)
    masks = (1, 2, 4, 8) if is_write else (3, 12)
    keys = (lines >> request_log.LINE_SHIFT) * len(masks) << _TURN_BITS | turns
    found = [keys[lines & mask != 0] + (part << _TURN_BITS) for part, mask in enumerate(masks)]
    keys = np.sort(np.concatenate(found))
    keys = keys[np.diff(keys >> _TURN_BITS, prepend=-1) != 0]
    return keys >> _TURN_BITS, keys % (1 << _TURN_BITS)


def _distinct(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """As `np.unique`, whose hashing is many times slower on addresses."""
    ordered = np.sort(values)
    return ordered[np.diff(ordered, prepend=-1) != 0]


def _piece_ns(
    own: NDArray[np.int64], around: NDArray[np.int64], is_write: bool, timings: CardTimings
) -> float:
    """DRAM is slower for lines that it serves in part, and slower still for lonely ones."""
    per_line = 4 if is_write else 2
    lonely_ns = timings.dram_random_write_ns if is_write else timings.dram_random_ns
    lines, counts = np.unique(around // per_line, return_counts=True)
    gaps = np.diff(lines, prepend=0, append=2 * lines[-1])
    is_lonely = np.minimum(gaps[:-1], gaps[1:]) > _NEAR_LINES
    cost = np.where(is_lonely, lonely_ns, timings.dram_half_line_ns) / counts
    return float(cost[np.searchsorted(lines, own // per_line)].mean())


def _bytes_asked(tracer: Tracer, touched: Touches, array: int, action: int) -> float:
    is_here = touched.lines >> request_log.LINE_SHIFT + ARRAY_SHIFT == array
    entries = touched.entries[is_here & (touched.actions == action)]
    widths = tracer.machine.steps["width"][entries["step"]]
    return float(np.sum(widths * entries["lanes"] / entries["lines"]))


_MOST_BLOCKS = 24


def nanoseconds_per_pass(
    tracer: Tracer,
    code: CodeMap,
    concurrent: int,
    timings: CardTimings,
) -> float:
    """The time that the whole card needs for each pass: one update of each address in a sector."""
    steps = tracer.machine.program.steps
    if not (tracer.machine.steps["action"] == state.ATOMIC).any():
        return 0.0
    is_combined = np.isin(tracer.requests, list(code.combined))
    is_float = np.array(
        [bool(s.origin and s.origin.modifiers[-1:] in (("f32",), ("f64",))) for s in steps]
    )
    sample = list(tracer.traces.values())[:_MOST_BLOCKS]  # every fourth would fall into line
    lines, passes, floats, owners = [], [], 0, []
    for owner, trace in enumerate(sample):
        touched = touches(tracer, trace)
        chosen = touched.actions == state.ATOMIC
        found, origins = touched.lines[chosen], touched.entries["step"][chosen]
        lines.append(found)
        passes.append(np.where(is_combined[origins], 1, found >> request_log.PASSES_SHIFT & 255))
        floats += passes[-1][is_float[origins]].sum()
        owners.append(np.full(len(found), owner))
    line, weights, owner_of = (np.concatenate(parts) for parts in (lines, passes, owners))
    if not len(line):
        return 0.0
    number = line >> request_log.LINE_SHIFT
    slices = _busiest_share(
        number // (timings.atomic_slice_bytes // 128), weights, owner_of, concurrent
    )
    spread = 1 / (slices + (1 - slices) / timings.atomic_slices)  # others meet there by chance

    # A float must wait for the last sum in its sector.
    masks = line & request_log.SECTORS
    parts = [masks >> sector & 1 == 1 for sector in range(4)]
    each = weights / np.bitwise_count(masks)
    sectors = _busiest_share(
        np.concatenate([4 * number[part] + sector for sector, part in enumerate(parts)]),
        np.concatenate([each[part] for part in parts]),
        np.concatenate([owner_of[part] for part in parts]),
        concurrent,
    )
    return float(
        max(
            timings.atomic_pass_ns / spread,
            timings.atomic_float_ns * sectors * floats / weights.sum(),
        )
    )


def _busiest_share(
    keys: NDArray[Any], weights: NDArray[Any], owners: NDArray[Any], concurrent: int
) -> float:
    """The chance that two passes meet at one key, or the share of a key that most blocks use."""
    _, keys = np.unique(keys, return_inverse=True)
    blocks = len(np.unique(owners))
    pairs, pair_of = np.unique(keys * (owners.max() + 1) + owners, return_inverse=True)
    by_key, by_pair, by_block = (np.bincount(of, weights) for of in (keys, pair_of, owners))
    within = (by_pair**2).sum() / (by_block**2).sum()
    if blocks == 1:  # with nothing to compare, the other blocks may be anywhere
        return float(within / concurrent)
    between = ((by_key**2).sum() - (by_pair**2).sum()) / (weights.sum() ** 2 - (by_block**2).sum())
    users = np.bincount(pairs // (owners.max() + 1))
    common = by_key[users > blocks / 2].max(initial=0) / weights.sum()
    return float(max(between + within / concurrent, common))
