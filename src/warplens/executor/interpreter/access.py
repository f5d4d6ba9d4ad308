"""Loads, stores and atomics: finding each lane's array, checking its bounds, moving the data.

Input 0 is the address; the values to store follow.

A whole warp's addresses mostly lie as they did the last time that any warp took the step, only
shifted. So the step keeps that pattern, and a test of the first lane then serves for all 32. Later
steps that differ only in their offset share it, and do not look at the addresses at all.
"""

import functools
from typing import Any

import numba

from warplens.executor.interpreter import fault_table, state
from warplens.executor.interpreter.intrinsics import (
    RUN,
    address_of,
    call,
    field,
    fill_longs,
    fill_words,
    first_lane,
    gather,
    greatest_word,
    i32,
    i64,
    least_word,
    load_repeated,
    load_runs,
    locate,
    locate_short,
    locate_wrapped,
    longs_lie,
    output,
    pattern_at,
    pointer_to,
    prefetch,
    region_at,
    runs_are_spaced,
    scatter,
    scratch,
    shift_words,
    source,
    space_out,
    stay_scalar,
    store_runs,
    table_of,
    u8,
    u32,
    warp_at,
    words_lie,
)
from warplens.executor.interpreter.jit import Handler, Record, inlined, inner, specialise
from warplens.executor.interpreter.operations import ATOMICS

_MOST_STRAYS = 1 << 20  # in one block; past this it is a loop running off its array
_AHEAD = 1024  # elements: one for each thread of the largest block
_FIRST_OF_EACH_RUN = sum(1 << lane for lane in range(0, state.LANES, RUN))
_lane_words, _claims_at = scratch("s32"), table_of(state.CLAIMS)
_gaps, _offsets = field(state.PATTERN, "gaps"), field(state.PATTERN, "offsets")

# Set for each mover by `specialise`.
ELEMENTS: Any = None
SIZE = COUNT = IS_LOAD = 0
COMBINE: Any = None
COMBINE_GLOBALLY: Any = None


@inner
def address_in(step: Record, registers: int, lane: int) -> int:
    given = registers + source(step, 0)
    base = u32(given)[lane] if step.address_size == 4 else i64(given)[lane]
    return base + step.offset & step.address_mask


@inner
def region_number(address: int) -> int:
    number = address >> state.REGION_SHIFT
    if number == 0:
        number = address >> state.SHARED_SHIFT
        return number if number < 128 else 0
    if 0 < number < 64:
        return 2048 + (address >> state.HEAP_SHIFT)
    return number if 256 <= number < 2048 else 0


def load_parameter(machine: Record, step: Record, registers: int, lanes: int) -> None:
    """The step's mode is the parameter's region, and its address is known to lie in that."""
    machine.access.region, region = step.mode, region_at(machine.launch.regions, step.mode)
    place = region.host + i64(registers + source(step, 0))[0] + step.offset - region.base
    if step.width == 4:
        fill_words(registers + output(step, 0), u32(place)[0], lanes)
    else:
        fill_longs(registers + output(step, 0), i64(place)[0], lanes)


@inner
def _locate(machine: Record, step: Record, registers: int, first: int) -> int:
    """Find this lane's region, and every lane's offset. Returns the lanes that may go there."""
    machine.access.region = region_number(address_in(step, registers, first))
    region, given = region_at(machine.launch.regions, machine.access.region), source(step, 0)
    shift, last = step.offset - region.base, region.size - step.width
    allowed = step.spaces >> region.space & 1 and (region.writable or step.action == state.LOAD)
    if not allowed or last < 0:
        return 0
    aligned = (-region.base & step.width - 1) << 32 | step.width - 1
    if step.address_size == 4:
        return locate_short(registers + given, shift, last, aligned, machine.access.offsets)
    if step.address_mask != -1:
        return locate_wrapped(registers + given, shift, last, aligned, machine.access.offsets)
    return locate(registers + given, shift, last, aligned, machine.access.offsets)


def access(machine: Record, step: Record, registers: int, lanes: int) -> None:
    """For any lanes, at any addresses."""
    offsets = _lane_words()
    machine.access.offsets = address_of(offsets)
    machine.access.spaces_seen = machine.access.pattern = 0
    while lanes:  # once for each array; nearly always there is one
        served = _locate(machine, step, registers, first_lane(lanes)) & lanes
        if not served & -lanes:
            call(machine.services.note_stray, (machine, step, registers, lanes))
            lanes &= lanes - 1
            continue
        region = region_at(machine.launch.regions, machine.access.region)
        machine.access.lanes = lanes
        lanes &= ~served
        if region.stride:
            first = warp_at(machine.block.warp, 0).number * state.LANES * region.stride
            space_out(address_of(offsets), first, region.stride)
        if region.claims:
            call(machine.services.claim, (machine, step, registers, served))
        if machine.launch.is_xray:
            call(i64(machine.observer.by_space)[region.space], (machine, step, registers, served))
            machine.access.spaces_seen |= 1 << region.space
        call(step.helper, (machine, step, region.host, served))
        if machine.observer.tracing:
            call(machine.services.tracer, (machine, step, registers, served))


@inlined
def _learn(machine: Record, step: Record, registers: int, pattern: Record) -> None:
    """The pattern's region is left at 0 unless one array serves every lane."""
    offsets, gaps = _offsets(pattern), address_of(_gaps(pattern))
    machine.access.offsets, pattern.region = address_of(offsets), 0
    if _locate(machine, step, registers, 0) != state.ALL_LANES:
        return
    if region_at(machine.launch.regions, machine.access.region).stride:
        return
    shift_words(gaps, address_of(offsets), -offsets[0])
    pattern.region, pattern.serial, pattern.phase = machine.access.region, pattern.serial + 1, -1
    pattern.before, pattern.after = -least_word(gaps), greatest_word(gaps) + step.width
    pattern.spacing = _gaps(pattern)[1] if runs_are_spaced(gaps, _gaps(pattern)[1]) else -1


@inlined
def _fits(machine: Record, step: Record, registers: int, pattern: Record) -> bool:
    region, given = region_at(machine.launch.regions, pattern.region), registers + source(step, 0)
    address, gaps = address_in(step, registers, 0), _gaps(pattern)
    if not pattern.region or address & step.width - 1:
        return False
    if not pattern.before <= address - region.base <= region.size - pattern.after:
        return False
    return bool(words_lie(given, gaps) if step.address_size == 4 else longs_lie(given, gaps))


def hold_pattern(machine: Record, step: Record, registers: int, lanes: int) -> None:
    """Make the step's pattern that of this warp's addresses; or if they have none, the access."""
    pattern, is_whole = pattern_at(machine.launch.patterns, step.leader), lanes == state.ALL_LANES
    if is_whole and not _fits(machine, step, registers, pattern):
        _learn(machine, step, registers, pattern)
    if not (is_whole and pattern.region):
        pattern.holder = 0
        call(machine.services.access, (machine, step, registers, lanes))
        return
    region = region_at(machine.launch.regions, pattern.region)
    start = address_in(step, registers, 0) - region.base
    pattern.holder, pattern.origin, pattern.host = registers, start - step.offset, region.host
    pattern.last = region.size - pattern.after
    pattern.watcher = machine.services.observe_pattern if machine.launch.is_xray else 0
    if region.claims:
        pattern.watcher = machine.services.claim_pattern
    if region.space == state.GLOBAL and pattern.after == state.LANES * step.width:
        # Warps come in any order, so the CPU sees no stream of its own accord.
        ahead = region.host + start + _AHEAD * step.width
        if region.claims:  # a twin saves a whole line at once
            ahead += _claims_at(region.claims, 0).size
        for line in range(0, state.LANES * step.width, state.CACHE_LINE):
            prefetch(ahead + line)


def _access_by_pattern(machine: Record, step: Record, registers: int, lanes: int) -> None:
    pattern = pattern_at(machine.launch.patterns, step.leader)
    is_held = step.leader != step.site and pattern.holder == registers and lanes == state.ALL_LANES
    if not (is_held and pattern.before <= pattern.origin + step.offset <= pattern.last):
        call(machine.services.hold_pattern, (machine, step, registers, lanes))
        if not pattern.holder:
            return
    machine.access.region = pattern.region
    if pattern.watcher:
        call(pattern.watcher, (machine, step, registers, address_of(pattern)))
    start, gaps = pattern.host + pattern.origin + step.offset, _gaps(pattern)
    for element in range(COUNT):
        host = start + element * SIZE
        if IS_LOAD:
            values = ELEMENTS(registers + output(step, element))
            if pattern.spacing == 0:
                load_repeated(values, host, gaps)
            elif pattern.spacing == SIZE:
                load_runs(values, host, gaps)
            else:
                gather(values, host, gaps)
        elif pattern.spacing == SIZE:
            store_runs(ELEMENTS(registers + source(step, 1 + element)), host, gaps)
        else:
            scatter(ELEMENTS(registers + source(step, 1 + element)), host, gaps)
    if machine.observer.tracing:
        call(machine.services.tracer, (machine, step, registers, state.ALL_LANES))


@inlined
def lay_out(machine: Record, step: Record, pattern: Record) -> None:
    """Describe the access in progress lane by lane, as `access` does."""
    start, machine.access.offsets = pattern.origin + step.offset, address_of(_offsets(pattern))
    shift_words(machine.access.offsets, address_of(_gaps(pattern)), start)
    machine.access.lanes, machine.access.spaces_seen = state.ALL_LANES, 0
    machine.access.pattern, machine.access.start = address_of(pattern), start


@inner
def pieces(machine: Record, step: Record, lanes: int) -> tuple[int, int]:
    """Fewer lanes, and a width, that cover the same bytes of the access in progress."""
    if lanes == state.ALL_LANES and machine.access.pattern:
        spacing = pattern_at(machine.access.pattern, 0).spacing
        if spacing == 0 or spacing == step.width:
            return _FIRST_OF_EACH_RUN, step.width + (RUN - 1) * spacing
    return lanes, step.width


def note_stray(machine: Record, step: Record, registers: int, lanes: int) -> None:
    """For the first lane. A stray store is dropped and a stray load gives 0: the X-ray goes on."""
    lane, region = first_lane(lanes), region_at(machine.launch.regions, machine.access.region)
    address = address_in(step, registers, lane)
    offset = address - region.base  # the address itself, if it lies in no region
    inside = step.spaces >> region.space & 1 and 0 <= offset < region.size
    kind = state.MISALIGNED if inside and address % step.width else state.OUT_OF_BOUNDS
    who = fault_table.stamp(
        machine, step, warp_at(machine.block.warp, 0).number * state.LANES + lane
    )
    fault_table.note(machine, kind, who, 0, machine.access.region, offset)
    for byte in range(step.outputs * step.element_size):
        register = u8(registers + output(step, byte // step.element_size))
        register[lane * step.element_size + byte % step.element_size] = 0
    machine.block.strays += 1
    if machine.block.strays > _MOST_STRAYS or not machine.launch.is_xray:
        machine.launch.status = state.STOPPED


def _load(machine: Record, step: Record, host: int, lanes: int) -> None:
    offsets, registers = i32(machine.access.offsets), warp_at(machine.block.warp, 0).registers
    for element in range(step.outputs):
        stay_scalar()
        values = ELEMENTS(registers + output(step, element))
        start, rest = host + element * step.element_size, lanes
        if lanes == state.ALL_LANES:
            gather(values, start, offsets)
            continue
        while rest:
            values[first_lane(rest)] = ELEMENTS(start + offsets[first_lane(rest)])[0]
            rest &= rest - 1


def _store(machine: Record, step: Record, host: int, lanes: int) -> None:
    offsets, registers = i32(machine.access.offsets), warp_at(machine.block.warp, 0).registers
    for element in range(step.inputs - 1):
        values = ELEMENTS(registers + source(step, 1 + element))
        start, rest = host + element * step.element_size, lanes
        while rest:
            ELEMENTS(start + offsets[first_lane(rest)])[0] = values[first_lane(rest)]
            rest &= rest - 1


def _atomic(machine: Record, step: Record, host: int, lanes: int) -> None:
    offsets, registers = i32(machine.access.offsets), warp_at(machine.block.warp, 0).registers
    first = ELEMENTS(registers + source(step, 1))
    second = ELEMENTS(registers + source(step, step.inputs - 1))
    is_global = region_at(machine.launch.regions, machine.access.region).space == state.GLOBAL
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        cell = ELEMENTS(host + offsets[lane])
        old = cell[0]
        if is_global:
            cell[0] = COMBINE_GLOBALLY(old, first[lane], second[lane])
        else:
            cell[0] = COMBINE(old, first[lane], second[lane])
        if step.outputs:
            ELEMENTS(registers + output(step, 0))[lane] = old


@inner
def _flush(value: float) -> float:
    return value * 0 if abs(value) < 2.0**-126 else value


@inner
def _add_flushing(old: float, value: float, _: float) -> float:
    """In global memory, but not in shared, a float atomicAdd takes subnormals for zero."""
    return _flush(numba.float32(_flush(old) + _flush(value)))


@functools.cache
def mover(action: int, size: int) -> Handler:
    template, bits = _load if action == state.LOAD else _store, f"u{8 * size}"
    return specialise(template, f"{state.ACTIONS[action]}_{bits}", ELEMENTS=pointer_to(bits))


@functools.cache
def by_pattern(action: int, size: int, count: int) -> Handler:
    """The handler of a load or store of so many elements. It leaves the rest to `access`."""
    return specialise(
        _access_by_pattern,
        f"{state.ACTIONS[action]}_{count}_u{8 * size}_by_pattern",
        ELEMENTS=pointer_to(f"u{8 * size}"),
        SIZE=size,
        COUNT=count,
        IS_LOAD=action == state.LOAD,
    )


@functools.cache
def atomic_mover(operation: str, type_name: str) -> Handler:
    name = f"atomic_{operation}_{type_name}"
    combine = inner(specialise(ATOMICS[operation], f"lane_{name}"))
    globally = _add_flushing if (operation, type_name) == ("add", "f32") else combine
    return specialise(
        _atomic, name, ELEMENTS=pointer_to(type_name), COMBINE=combine, COMBINE_GLOBALLY=globally
    )
