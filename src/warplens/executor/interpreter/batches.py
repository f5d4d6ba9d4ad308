"""Running batches of blocks, in order on one machine or side by side on its twins.

Twins share global memory and the X-ray's records of it. Before each access a twin claims the cells,
and whoever first claims a line of them saves the line. A round of batches counts only if no twin
changed a cell that another used: then each saw what it would have seen in order. If not, or if
anything else happens that depends on order, the round fails and the saved lines are put back.

Claims are exact to the cell, so the length of a round's lines decides only its speed.
"""

from warplens.executor.interpreter import access, state
from warplens.executor.interpreter.intrinsics import (
    RUN,
    address_of,
    atomic_add,
    atomic_load,
    atomic_or,
    call,
    compare_and_swap,
    copy_bytes,
    counts_at,
    field,
    first_lane,
    full_fence,
    i32,
    i64,
    machine_at,
    pattern_at,
    prefetch,
    region_at,
    stay_scalar,
    table_of,
    u8,
    u32,
    zero_bytes,
)
from warplens.executor.interpreter.jit import Pointer, Record, inlined, inner

SET_SHIFT = 6  # a set of 64 cells is one word, and is the shortest line
LONGEST_LINE_SHIFT = 12
_TAG_SHIFT = 40  # in the head of a line's claims: the round, above the offset of the latest claim
_SLICE_STEPS = 20_000  # after which a twin looks whether the round has failed
SPARE_BYTES = 16 << 20  # of a log: a step adds at most 64 lines, of 48 bytes for each cell
_PAGE_BYTES, _AHEAD = 4096, 2048
_MARK_BYTES, _WHOLE_SECTOR = 24, 0xFFFFFFFF
_CLAIM_BYTES, _BLOCK_BYTES = state.CLAIM.itemsize, state.BLOCK.itemsize

_batches_at, _round_at = table_of(state.BATCHES), table_of(state.ROUND)
_claims_at, _claim_at = table_of(state.CLAIMS), table_of(state.CLAIM)
_gaps = field(state.PATTERN, "gaps")


def begin(address: int) -> None:
    """Start a batch from a state that does not depend on the blocks before it."""
    machine = machine_at(address, 0)
    batches, observer = _batches_at(machine.launch.batches, 0), machine.observer
    for number in range(batches.reset_count):
        reset = i64(batches.resets + 24 * number)
        if reset[1]:
            copy_bytes(reset[0], reset[1], reset[2])
        else:
            zero_bytes(reset[0], reset[2])
    zero_bytes(address_of(machine.block), _BLOCK_BYTES)
    observer.acquired = observer.copies_used = observer.free_copy = 0
    observer.global_proxy_fenced = 0
    observer.now = max(observer.now, batches.ends_at)
    batches.ends_at = observer.now + batches.duration
    batches.end = machine.launch.started + batches.size
    mixed = (batches.seed + machine.launch.started) * 0x2545F4914F6CDD1D
    machine.launch.random = mixed >> 32 & 0x7FFFFFFF


_begin = inner(begin)


def work(address: int) -> None:
    """A twin's share of a round: the batch of its own number, and then whichever is next."""
    machine = machine_at(address, 0)
    own, launch = _batches_at(machine.launch.batches, 0), machine.launch
    shared, number = _round_at(own.round, 0), own.twin
    own.claims_used, own.marks_used = own.claims, own.marks
    launch.work = own.lines = own.stretches = 0
    while number < shared.count:
        before = launch.work
        own.batch, own.grown = shared.first + number * own.size, 0
        own.ends_at, machine.observer.now = shared.now + number * own.duration, 0
        launch.started, launch.status = own.batch, state.RUNNING
        _begin(address)
        launch.block_count, launch.budget = own.end, _SLICE_STEPS
        while launch.status == state.RUNNING and not atomic_load(i64(address_of(shared))):
            call(shared.advance, (address,))
            if launch.work - machine.block.work_before > shared.most_block_work:
                launch.status = state.STOPPED
        observer = machine.observer
        is_news = launch.has_faults | observer.trace_count | observer.is_saturated
        if launch.status != state.FINISHED or is_news or observer.now > own.ends_at:
            shared.has_failed = 1
        if _clashes(own, shared):
            shared.has_failed = 1
        i64(shared.works)[number] = launch.work - before
        for place in range(observer.sites * observer.columns):
            worst, waste = i64(own.worst + 16 * place), counts_at(observer.counts, place).waste
            if waste > worst[0]:
                worst[0], worst[1] = waste, own.batch
        logged = own.claims_used - own.claims + own.marks_used - own.marks
        if launch.work > shared.budget or logged > shared.usual_log_bytes:
            shared.is_closing = 1
        if shared.has_failed | shared.is_closing:
            return
        number = atomic_add(i64(shared.taken), 1)


@inlined
def _sets(claim: Record, number: int) -> Pointer:
    """The cells that it has used, and those that it has changed, in that part of its line."""
    return i64(address_of(claim) + _CLAIM_BYTES + 16 * number)


@inlined
def _after_sets(claim: Record, shift: int) -> int:
    return address_of(_sets(claim, 1 << shift - SET_SHIFT))


@inner
def _clashes(own: Record, shared: Record) -> bool:
    """Of two twins that clash, the fence lets at least the later see the other's claim."""
    full_fence()
    address = own.grown
    while address:
        mine = _claim_at(address, 0)
        offset = atomic_load(i64(mine.head)) & (1 << _TAG_SHIFT) - 1
        while offset:
            other = _claim_at(shared.arena + offset, 0)
            for part in range(1 << shared.line_shift - SET_SHIFT if other.twin != own.twin else 0):
                ours, theirs = _sets(mine, part), _sets(other, part)
                if ours[0] & theirs[1] | ours[1] & theirs[0]:
                    return True
            offset = other.next
        address = mine.next_grown
    return False


@inlined
def _save(table: int, size: int, saved: int) -> int:
    """Fresh memory repeats one word, and then that is enough. Returns the end of the copy."""
    if table + size - 1 & _PAGE_BYTES - 1 < size:
        # Reading a fresh page and then writing it would interrupt every other core.
        for at in range(0, size + _PAGE_BYTES - 1, _PAGE_BYTES):
            compare_and_swap(u8(table + min(at, size - 1)), 0, 0)
    words, differences = i64(table), size & 7
    for word in range(size >> 3):
        differences |= words[word] ^ words[0]
    if differences:
        i64(saved)[0] = size
        copy_bytes(saved + 8, table, size)
    else:
        i64(saved)[0], i64(saved)[1] = 8, words[0]
    return saved + 8 + (i64(saved)[0] + 7 & -8)


@inlined
def _restore(table: int, size: int, saved: int) -> int:
    piece = i64(saved)[0]
    for start in range(0, size, piece):
        copy_bytes(table + start, saved + 8, piece)
    return saved + 8 + (piece + 7 & -8)


@inlined
def _move(table: int, size: int, saved: int, is_undoing: bool) -> int:
    return _restore(table, size, saved) if is_undoing else _save(table, size, saved)


@inlined
def _move_line(claim: Record, shift: int, is_undoing: bool) -> int:
    """All that is kept of a line's cells, to or from the room after its claim. Returns its end."""
    region, saved = region_at(claim.region, 0), _after_sets(claim, shift)
    start = claim.line << shift + region.shift
    size = min(1 << shift + region.shift, region.size - start)
    saved = _move(region.host + start, size, saved, is_undoing)
    if region.written:
        saved = _move(region.written + start, size, saved, is_undoing)
    if region.shadow:
        cells, width = (size - 1 >> region.shift) + 1, 8 * region.stamps
        stamps = region.shadow + width * (claim.line << shift)
        saved = _move(stamps, width * cells, saved, is_undoing)
    return saved


@inner
def _add_claim(own: Record, region: Record, line: int, seen: int, latest: int) -> None:
    """Unless another twin has added one since the head was seen.

    No twin changes a line before it is in the line's list, so the first one's copy is good.
    """
    shared, head = _round_at(own.round, 0), _claims_at(region.claims, 0).heads + 8 * line
    claim, shift = _claim_at(own.claims_used, 0), shared.line_shift
    claim.head, claim.region, claim.line = head, address_of(region), line
    claim.twin, claim.next, claim.grew_in = own.twin, latest, -1
    for part in range(1 << shift - SET_SHIFT):
        stay_scalar()
        _sets(claim, part)[0] = _sets(claim, part)[1] = 0
    end = _after_sets(claim, shift) if latest else _move_line(claim, shift, False)
    first = shared.tag << _TAG_SHIFT | own.claims - shared.arena
    mine = first + own.claims_used - own.claims
    if compare_and_swap(i64(head), seen, mine) == seen:
        for at in range(max(end, own.claims_used + _AHEAD), end + _AHEAD, 64):
            prefetch(at)  # or the next swap would wait for these stores
        own.claims_used, own.lines = end, own.lines + 1
        own.stretches += 1 - (first <= i64(head)[-1] < mine) - (first <= i64(head)[1] < mine)


@inlined
def _own_claim(own: Record, region: Record, line: int) -> Record:
    shared, head = _round_at(own.round, 0), _claims_at(region.claims, 0).heads + 8 * line
    while True:
        seen = atomic_load(i64(head))
        offset = latest = seen & (1 << _TAG_SHIFT) - 1 if seen >> _TAG_SHIFT == shared.tag else 0
        while offset:
            claim = _claim_at(shared.arena + offset, 0)
            if claim.twin == own.twin:
                return claim
            offset = claim.next
        _add_claim(own, region, line, seen, latest)


@inlined
def _add_cells(own: Record, step: Record, region: Record, start: int, end: int) -> None:
    """To the region's latest claim. The bytes are counted from the start of its line."""
    mine = _claim_at(_claims_at(region.claims, 0).latest, 0)
    is_change = step.action != state.LOAD or region.shadow != 0  # a load leaves a stamp
    cell, last = start >> region.shift, end - 1 >> region.shift
    while cell <= last:
        until = min(last, cell | (1 << SET_SHIFT) - 1)
        cells = (2 << until - cell) - 1 << (cell & (1 << SET_SHIFT) - 1)
        sets = _sets(mine, cell >> SET_SHIFT)
        if cells & ~(sets[1] if is_change else sets[0]):
            sets[0] |= cells
            sets[1] |= cells if is_change else 0
            if mine.grew_in != own.batch:
                mine.grew_in, mine.next_grown, own.grown = own.batch, own.grown, address_of(mine)
        cell = until + 1


@inlined
def _claim_bytes(own: Record, step: Record, region: Record, start: int, end: int) -> None:
    if region.padding > 0 and region.written and step.action == state.LOAD:
        start -= start % region.padding  # the bytes that tell whether these may be padding
    claims, shift = _claims_at(region.claims, 0), _round_at(own.round, 0).line_shift + region.shift
    while start < end:
        claims.latest = address_of(_own_claim(own, region, start >> shift))
        claims.start, claims.size = start >> shift << shift, 1 << shift
        _add_cells(own, step, region, start - claims.start, min(end - claims.start, claims.size))
        start = claims.start + claims.size
    claims.open_in = -1 if claims.touched or region.written else own.batch


@inner
def _mark_bytes(own: Record, step: Record, region: Record, start: int, end: int) -> None:
    """As an X-ray marks what is touched, but in a table that twins share, and with a log."""
    table = _claims_at(region.claims, 0).touched + 4 * step.action
    region.lowest = min(region.lowest, start >> 5)
    region.highest = max(region.highest, end - 1 >> 5)
    while start < end:
        until = min(end, (start | 31) + 1)
        word, bits = table + 12 * (start >> 5), (1 << until - start) - 1 << (start & 31)
        start, new = until, bits & ~(u32(word)[0] + 0)
        if not new:
            continue
        if bits == _WHOLE_SECTOR:  # no other twin's bits can be lost
            u32(word)[0] = bits
        else:
            atomic_or(u32(word), bits)
        last = i64(own.marks_used - _MARK_BYTES)
        if own.marks_used > own.marks and last[1] == word and last[2] == new:
            last[1] += 12
        else:
            mark = i64(own.marks_used)
            mark[0], mark[1], mark[2] = word, word + 12, new
            own.marks_used += _MARK_BYTES


def claim(machine: Record, step: Record, registers: int, lanes: int) -> None:
    """Before the access in progress reads or changes anything."""
    region, offsets = (
        region_at(machine.launch.regions, machine.access.region),
        i32(machine.access.offsets),
    )
    own, claims = _batches_at(machine.launch.batches, 0), _claims_at(region.claims, 0)
    lanes, width = access.pieces(machine, step, lanes)
    while lanes:
        start = end = offsets[first_lane(lanes)] + 0
        while lanes and start <= offsets[first_lane(lanes)] <= end:
            end = max(end, offsets[first_lane(lanes)] + width)
            lanes &= lanes - 1
        if claims.heads:
            _claim_bytes(own, step, region, start, end)
        if claims.touched:
            _mark_bytes(own, step, region, start, end)
    logged = max(own.claims_used - own.claims, own.marks_used - own.marks)
    if logged > own.log_bytes - SPARE_BYTES:
        machine.launch.status = state.STOPPED


def claim_pattern(machine: Record, step: Record, registers: int, address: int) -> None:
    """The same for a whole warp. Mostly its lanes lie side by side, in the latest line."""
    own, pattern = _batches_at(machine.launch.batches, 0), pattern_at(address, 0)
    region = region_at(machine.launch.regions, pattern.region)
    claims = _claims_at(region.claims, 0)
    start, size = pattern.origin + step.offset - claims.start, state.LANES * step.width
    news = claims.open_in - own.batch | pattern.spacing - step.width
    for lane in range(RUN, state.LANES, RUN):
        news |= _gaps(pattern)[lane] - lane * step.width
    if not news and 0 <= start <= claims.size - size:
        _add_cells(own, step, region, start, start + size)
    else:
        access.lay_out(machine, step, pattern)
        call(machine.services.claim, (machine, step, registers, state.ALL_LANES))
    if machine.launch.is_xray:
        call(machine.services.observe_pattern, (machine, step, registers, address))


def undo(address: int) -> None:
    """Once every twin has stopped: put back the lines that this one saved, and its marks."""
    own = _batches_at(machine_at(address, 0).launch.batches, 0)
    at, shift = own.claims, _round_at(own.round, 0).line_shift
    while at < own.claims_used:
        saved = _claim_at(at, 0)
        at = _after_sets(saved, shift) if saved.next else _move_line(saved, shift, True)
    for at in range(own.marks, own.marks_used, _MARK_BYTES):
        for word in range(i64(at)[0], i64(at)[1], 12):
            u32(word)[0] &= ~i64(at)[2]
