"""One SM's requests on their way through L1, L2 and DRAM. Times are in cycles.

L1 is a real cache here. L2 and DRAM are queues, of which the SM has its share.
"""

import math

import numpy as np

from warplens.executor.interpreter import request_log, state
from warplens.executor.interpreter.intrinsics import count_ones
from warplens.executor.interpreter.jit import Record, inner
from warplens.timing import instruction_table as kinds
from warplens.timing.card_timings import Sm
from warplens.timing.footprints import ARRAY_SHIFT
from warplens.timing.native_code import Table

WAYS = 8
HISTORY = 1 << 17  # lines that the SM's blocks are remembered to have touched
_BURST = 300  # cycles of an idle share that an SM can catch up on
_LOAD_WINDOW = 2000
_MOST_LOAD = 0.8  # beyond this, the queue itself gives the delay
_BACKLOG = 1500  # cycles of stores that may wait at L2
_LONGEST_TAIL = 3.5  # times the mean: an idle DRAM is late only while it refreshes
_SET_ASIDE = 0.4  # of the rest of a line, that a part of it keeps from others in L2; fitted
_MOST_WARPS = 64
_LOAD_QUEUES = 32  # for the warps' loads, which return in order within each
_MERGE_LINES = 16  # Nsight Compute shows no merging between stores of 32 lines
_BENCHMARK_WARPS = 32  # in the microbenchmark of `contended_retry`

QUEUES = ("read_port", "write_port", "l2", "dram", "atomics")
READ_PORT, WRITE_PORT, L2, DRAM, ATOMICS = range(len(QUEUES))
L1_LINE = np.dtype([("line", "i8"), ("sectors", "i8"), ("arrives", "f8"), ("used", "f8")])
TOUCHED = np.dtype(
    [("key", "i8"), ("read", "i2"), ("fetched", "i2"), ("written", "i4"), ("volume", "f8")]
)
# What each instruction kept busy, in cycles, and what it moved, in bytes.
USAGE = np.dtype(
    [
        (name, "f8")
        for name in ("runs", "pipe", "retries", "l1", "l1_bytes", "l2_bytes", "dram_bytes", "waits")
    ]
    + [("reread_bytes", "f8")]  # from L2, that the block had touched before
    + [("queues", "f8", len(QUEUES))]
)
SYSTEM = np.dtype(
    [
        (name, "f8")
        for name in (
            *Sm._fields,
            *"""
            share l2_latency l2_spread l2_request l2_read l2_write l2_room l2_most l2_size
            dram_latency dram_tail dram_queue dram_byte
            atomic_sector atomic_repeat atomic_pass dispatch
            dram_fill l1_free load load_at merged pairs same_pairs volume local_bytes
            """.split(),  # noqa: SIM905
        )
    ]
    + [
        ("random", "i8"),
        ("is_ragged", "i8"),
        ("free", "f8", len(QUEUES)),
        ("load_ends", "f8", _LOAD_QUEUES),
        # For each warp's latest store: its first line, and when L2 has taken it.
        ("store_lines", "i8", _MOST_WARPS),
        ("store_ends", "f8", _MOST_WARPS),
        # For each warp's latest compare-and-swap loop.
        ("retry_blocks", "i8", _MOST_WARPS),
        ("retry_cells", "i8", _MOST_WARPS),
        ("retry_starts", "f8", _MOST_WARPS),
        ("retry_ends", "f8", _MOST_WARPS),
    ]
)


@inner
def later(one: float, other: float) -> float:
    return one if one > other else other


@inner
def _uniform(system: Record) -> float:
    system.random = system.random * 6364136223846793005 + 1442695040888963407
    return ((system.random >> 33 & (1 << 30) - 1) + 0.5) / (1 << 30)


@inner
def _hash(key: int) -> int:
    return key * -7046029254386353131 >> 34 & (1 << 30) - 1


@inner
def _queue(system: Record, usage: Record, queue: int, now: float, cost: float) -> float:
    """When a piece of work that arrives now is done."""
    system.free[queue] = later(system.free[queue], now - _BURST * (queue >= L2)) + cost
    usage.queues[queue] += cost
    return later(now, system.free[queue])


@inner
def _dram(system: Record, usage: Record, now: float, cost: float) -> float:
    if now > system.load_at:
        system.load /= 1 + (now - system.load_at) / _LOAD_WINDOW
        system.load_at = now
    system.load += cost / _LOAD_WINDOW
    return _queue(system, usage, DRAM, now, cost)


@inner
def _halves(sectors: int) -> int:
    return (sectors & 3 != 0) * 3 | (sectors & 12 != 0) * 12


@inner
def _in_l2(
    tables: Table, usage: Record, line: int, owner: int, read: int, written: int, now: float
) -> float:
    """When sectors that are read are back at the SM, or those that are written have left it."""
    system, key = tables[0][0], line * 1021 + owner
    past, first = tables[2][_hash(key) % HISTORY], tables[3][line >> ARRAY_SHIFT]
    read_cost, read_bytes, slow = first.read_ns * system.share, first.read_bytes, first.slow
    write_cost, write_bytes = first.write_ns * system.share, first.write_bytes
    is_local, passed = line >> ARRAY_SHIFT == 0, system.volume - past.volume
    survival = (system.l2_most - passed) / (system.l2_most - system.l2_room)
    if is_local:  # all of that is in use all the time, and needs no copy in the other half of L2
        survival = (system.l2_size / (passed + system.local_bytes)) ** 2
        read_cost, write_cost = read_bytes * system.dram_byte, write_bytes * system.dram_byte
    usage.reread_bytes += 32 * count_ones(read & past.fetched) * (past.key == key and not written)
    past.fetched = past.fetched * (past.key == key) | read | written
    if past.key != key:
        past.key, past.read, past.written, passed = key, 0, 0, 0.0
        system.local_bytes += 128 * is_local
    elif _uniform(system) > survival:
        past.read = past.written = 0
    is_absent = not (past.read or past.written)
    is_new = is_absent and not read
    fill = system.dram_fill * first.new_lines * is_new * system.is_ragged
    fresh = count_ones(_halves(read & ~past.written) & ~past.read) / 2
    dirtied = count_ones(written & ~past.written)
    past.read, past.written = past.read | _halves(read), past.written | written
    moved = fresh * read_bytes + dirtied * write_bytes
    # A hit pushes other lines towards eviction too, if it had itself gone far that way.
    aged = min(passed / system.l2_room, 1.0)
    taken = later(moved, 32 * count_ones(read | written) * aged)
    whole = (2 * read_bytes if read else 4 * write_bytes) if is_absent else 128 * aged
    system.volume += (taken + _SET_ASIDE * (whole - taken)) * (not is_local)
    usage.dram_bytes += moved
    past.volume = system.volume
    first.slow *= 1 - fresh * first.warming
    served = now
    if moved:
        served = _dram(system, usage, now, fresh * read_cost + dirtied * write_cost + fill)
    if not fresh or _uniform(system) > slow:
        far = system.l2_far * (fresh > 0) * (1 - first.warm)
        return now + system.l2_latency + far + system.l2_spread * (2 * _uniform(system) - 1)
    load = system.load if system.load < _MOST_LOAD else _MOST_LOAD
    luck = -math.log(_uniform(system))
    wait = system.dram_tail * min(luck, _LONGEST_TAIL)
    wait += system.dram_queue * load / (1 - load) * luck
    return later(served, now + wait) + system.dram_latency


@inner
def _in_l1(cache: Table, line: int, now: float) -> Record:
    """The line's place, which it takes from the least recently used if it has none."""
    start = _hash(line) * (len(cache) // WAYS) >> 30
    oldest = start * WAYS
    for way in range(oldest, oldest + WAYS):
        if cache[way].line == line:
            cache[way].used = now
            return cache[way]
        oldest = way if cache[way].used < cache[oldest].used else oldest
    found = cache[oldest]
    found.line, found.sectors, found.arrives, found.used = line, 0, 0, now
    return found


@inner
def _read(tables: Table, usage: Record, line: int, owner: int, sectors: int, now: float) -> float:
    system, count = tables[0][0], count_ones(sectors)
    usage.l2_bytes += 32 * count
    now = _queue(system, usage, READ_PORT, now, system.read_port * later(count / 2, 1))
    now = _queue(system, usage, L2, now, later(system.l2_request, count * system.l2_read))
    return _in_l2(tables, usage, line, owner, sectors, 0, now)


@inner
def _update(
    tables: Table, usage: Record, line: int, owner: int, sectors: int, passes: int, now: float
) -> float:
    """A store, or with `passes` an atomic."""
    system, count = tables[0][0], count_ones(sectors)
    usage.l2_bytes += 32 * count
    packets = later(count, passes) + (count < 4 or passes > 0 or system.is_ragged)
    packets *= 1 - system.merged
    now = _queue(system, usage, WRITE_PORT, now, packets * system.write_port)
    cost = packets * system.l2_write
    if passes:
        cost = count * system.atomic_sector + (passes - count) * system.atomic_repeat
    now = _queue(system, usage, L2, now, cost)
    if passes:
        now = _queue(system, usage, ATOMICS, now, passes * system.atomic_pass)
    return _in_l2(tables, usage, line, owner, sectors if passes else 0, sectors, now)


@inner
def _retry(
    system: Record, usage: Record, entry: Record, cell: int, owner: int, now: float
) -> float:
    """The cycles that a compare-and-swap loop goes on for, after its first try.

    In each try one lane in each bank wins, unless another warp has changed the cell meanwhile.
    `cell` is the first lane's, and stands for those of the others.
    """
    looping, neighbours, overlap = 1, 0, 0.0
    for warp in range(_MOST_WARPS):
        start, end = system.retry_starts[warp], system.retry_ends[warp]
        if end > now and warp != entry.warp:
            looping += 1
            if system.retry_blocks[warp] == owner:
                neighbours += 1
                overlap += 2 * (end - now) / (end - start)  # each spoils the other's tries
                system.same_pairs += system.retry_cells[warp] == cell
    system.pairs += neighbours
    clash = system.same_pairs / later(system.pairs, 1) * entry.lanes / entry.rivals
    clash = clash if clash < 1 else 1.0
    # Warps that fail together try again together, so each further one spoils fewer tries.
    power = math.log(system.contended_retry / system.retry_cycles) / math.log(_BENCHMARK_WARPS)
    depth = later(entry.cycles, entry.rivals)
    retries = depth * (1 + clash * overlap) ** power - 1
    each = later(system.retry_latency, looping * system.retry_cycles)  # they take turns at the unit
    lasts = depth * (1 + clash * neighbours) ** power * each
    system.retry_blocks[entry.warp], system.retry_cells[entry.warp] = owner, cell
    system.retry_starts[entry.warp], system.retry_ends[entry.warp] = now, now + lasts
    usage.retries += retries * system.retry_cycles
    usage.l1 += retries * system.retry_cycles
    return lasts - each


@inner
def _in_shared(
    tables: Table, usage: Record, instruction: Record, entry: Record, owner: int, start: float
) -> Table:
    """The cycles that it takes of the unit, and when it is done."""
    system, cycles = tables[0][0], float(entry.cycles * instruction.parts)
    if instruction.kind == kinds.ATOMIC and not system.counts_lanes:
        cycles = later(cycles, entry.rivals)
    cycles = system.data_cycles * (1.0 if instruction.combines else cycles)
    looping = 0.0
    if instruction.kind == kinds.RETRIED:  # the load of its first try is an instruction of its own
        cycles = system.retry_cycles - 1
        looping = _retry(system, usage, entry, tables[4][entry.first], owner, start)
    return cycles, start + cycles - 1 + system.shared_latency + looping


@inner
def _through_l1(
    tables: Table,
    usage: Record,
    instruction: Record,
    entry: Record,
    owner: int,
    salt: int,
    start: float,
) -> Table:
    """Likewise, for global and local memory."""
    system, lines = tables[0][0], tables[4]
    is_local, is_load = entry.space == state.LOCAL, instruction.kind == kinds.LOAD
    # Each word of a thread's local memory is in a line of its own, and the log has the first.
    words = (instruction.width + 3) // 4 if is_local else 1
    cycles = float(entry.cycles * words)
    # A narrow data path slows wide accesses, but not the search for many lines.
    cycles = later(cycles, min(cycles, later(instruction.width / 4, 2)) * system.data_cycles)
    done, sector_count = start + cycles - 1 + system.l1_latency, 0
    for place in range(entry.first, entry.first + entry.lines * (not is_load)):
        sector_count += words * count_ones(lines[place] & request_log.SECTORS)
    system.is_ragged = entry.lanes * instruction.width < 32 * sector_count
    # A store may join its warp's last one, if that is to the same sectors and still waits.
    may_merge = instruction.kind == kinds.STORE and system.is_ragged
    may_merge &= (
        entry.lines <= _MERGE_LINES and system.store_lines[entry.warp] == lines[entry.first]
    )
    system.merged = system.store_merging * (may_merge and system.store_ends[entry.warp] > start)
    for piece in range(entry.lines * words):
        place = entry.first + piece // words
        line, sectors = lines[place] >> request_log.LINE_SHIFT, lines[place] & request_log.SECTORS
        if is_local:  # each of the SM's warps has its own, which are no array's and no block's
            line, owner = _hash((line + piece % words) * 31 + entry.warp * 8191), 0
        elif not tables[3][line >> ARRAY_SHIFT].is_common:
            line ^= salt << 24
        if not is_load:  # a local store goes on to L2 too
            passes = lines[place] >> request_log.PASSES_SHIFT & 255
            passes = 1 if instruction.combines and passes else passes
            done = later(done, _update(tables, usage, line, owner, sectors, passes, start))
            if not passes:  # L1 keeps a copy, which takes the room of another line
                _in_l1(tables[1], line, start).sectors |= 0 if system.is_ragged else sectors
        elif instruction.skips_l1 and not is_local:
            done = later(done, _read(tables, usage, line, owner, sectors, start))
        else:
            held = _in_l1(tables[1], line, start)
            missing = sectors & ~held.sectors
            held.sectors |= sectors
            if missing:
                held.arrives = later(
                    held.arrives, _read(tables, usage, line, owner, missing, start)
                )
                cycles += system.l1_fill
            done = later(done, held.arrives)
            if instruction.is_last_use:  # the reload of a spill frees its line
                held.line, held.used = -1, 0
    if is_load:  # a hit waits behind an earlier miss, and only then takes its cycles
        done = later(done, system.load_ends[entry.warp % _LOAD_QUEUES] + cycles)
        system.load_ends[entry.warp % _LOAD_QUEUES] = done
    else:  # the unit is held until the data has left it
        behind = later(later(system.free[L2], system.free[DRAM]), system.free[ATOMICS]) - _BACKLOG
        system.l1_free = later(system.free[WRITE_PORT], behind)
        system.store_lines[entry.warp] = lines[entry.first]
        system.store_ends[entry.warp] = system.free[L2]
    return cycles, done


@inner
def bulk_copy(
    tables: Table, usage: Record, entry: Record, owner: int, salt: int, now: float
) -> float:
    """When the last line is in shared memory. L2 serves two SMs at once that want the same line."""
    system, done = tables[0][0], now
    for place in range(entry.first, entry.first + entry.lines):
        line, sectors = (
            tables[4][place] >> request_log.LINE_SHIFT,
            tables[4][place] & request_log.SECTORS,
        )
        first, count = tables[3][line >> ARRAY_SHIFT], count_ones(sectors)
        line ^= (salt << 24) * (not first.is_common)
        cost = later(system.l2_request, count * system.l2_read * (1 - min(first.merged, 0.5)))
        sent = _queue(
            system, usage, L2, _queue(system, usage, READ_PORT, now, system.read_port), cost
        )
        done = later(done, _in_l2(tables, usage, line, owner, sectors, 0, sent))
        usage.l2_bytes += 32 * count
    # The lines come one by one: they take the unit's time, but hold up no other access for long.
    usage.l1 += entry.cycles
    usage.l1_bytes += entry.lanes * state.CHUNK_BYTES
    return done + system.copy_latency


@inner
def request(
    tables: Table,
    usage: Record,
    instruction: Record,
    entry: Record,
    owner: int,
    salt: int,
    now: float,
) -> float:
    """When the result is there. `owner` numbers the block; `salt` parts copies of a trace."""
    system = tables[0][0]
    start = later(now, system.l1_free)
    if entry.space == state.SHARED:
        cycles, done = _in_shared(tables, usage, instruction, entry, owner, start)
    else:
        cycles, done = _through_l1(tables, usage, instruction, entry, owner, salt, start)
    cycles = later(cycles, system.access_cycles)
    system.l1_free = later(system.l1_free, start + cycles)
    usage.l1 += cycles
    usage.l1_bytes += entry.lanes * instruction.width
    return done
