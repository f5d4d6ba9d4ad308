"""One warp's request: its lanes on the sectors of global memory, and on the banks of shared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from warplens.cards import WARP
from warplens.errors import WarplensError, whole
from warplens.notebook.draw import palette
from warplens.notebook.draw.canvas import (
    INNER,
    LEFT,
    RIGHT,
    Canvas,
    drawing,
    needs,
    shorten,
    text_width,
)
from warplens.notebook.draw.palette import EMPTY, FAULT, INK, MUTED, PAPER, RULE, WASTED, tint
from warplens.notebook.draw.picture import Picture
from warplens.notebook.draw.traces import Block, Result, by_name, subscript
from warplens.report import SECTOR_BYTES, VERBS, Event
from warplens.wording import counted

_BANKS, _WORD = 32, 4
_CACHE_LINE = 128
_WIDEST_LOAD = 16  # bytes
_STRIP, _MOST_STRIPS = 9 * _WIDEST_LOAD, 8  # bytes in a row of the picture, and rows
_START = LEFT + 62  # the rows' names stand to the left of this
_SPAN = RIGHT - _START
_COLUMN = _SPAN / WARP
_CODE_CHARACTERS = int(INNER / 6.65)
_DROP, _SHORT_DROP = 58, 40  # from the lanes to their sectors; several accesses must fit a screen
_TALLEST_STACK, _LEGIBLE_ROW = 224, 12  # of wavefronts

Wavefront = dict[int, list[int]]  # bank: the lanes that it serves


@needs(slider="warp", space="global")
@drawing
def sectors(
    result: Result,
    *,
    array: str | None = None,
    line: int | str | None = None,
    warp: int = 0,
    step: int = 0,
    block: int | Sequence[int] | None = None,
) -> Picture:
    """A warp's lanes, and the 32-byte sectors that each of its global accesses moves.

    `array` and `line` pick accesses. `step` is the iteration of the loop around an access.
    """
    traced = Block(result, block)
    requests = _at_step(traced.sites("global", warp, array, line), step, False)
    canvas = Canvas(
        f"Which sectors does warp {warp} touch?",
        "Global memory moves whole sectors of 32 bytes, however few of their bytes are wanted. "
        "A cache line is 4 sectors.",
    )
    # One scale for all the panels, so that a longer strip is more traffic.
    scale = _SPAN / max([4, *(_places(_used_bytes(event))[-1] + 1 for event, _ in requests)])
    drop = _DROP if len(requests) < 3 else _SHORT_DROP
    told = [
        _draw_sectors(canvas, traced, event, turn, scale, drop, is_quoted)
        for (event, turn), is_quoted in zip(requests, _new_lines(requests), strict=True)
    ]
    actions = {event.action == "load" for event, _ in requests}
    canvas.legend(
        [(palette.READ, "bytes read")] * (True in actions)
        + [(palette.WRITTEN, "bytes written")] * (False in actions)
        + [(WASTED, "bytes moved but not used")]
        + [(EMPTY, "idle lane")] * any(len(event.lanes) < WARP for event, _ in requests)
    )
    return canvas.finish(traced.origin, f"Sectors of warp {warp}. {' '.join(told) or _IDLE}")


@needs(slider="warp", space="shared")
@drawing
def banks(
    result: Result,
    *,
    array: str | None = None,
    line: int | str | None = None,
    warp: int = 0,
    step: int = 0,
    block: int | Sequence[int] | None = None,
) -> Picture:
    """A warp's lanes, stacked on the 32 banks that each of its shared accesses uses.

    `array` and `line` pick accesses. `step` is the iteration of the loop around an access.
    """
    traced = Block(result, block)
    requests = _at_step(traced.sites("shared", warp, array, line), step, traced.complete)
    canvas = Canvas(
        f"Which banks does warp {warp} use?",
        "A bank serves one 4-byte word at a time. Each pass is one wavefront.",
    )
    told = [
        _draw_banks(canvas, traced, event, turn, is_quoted)
        for (event, turn), is_quoted in zip(requests, _new_lines(requests), strict=True)
    ]
    canvas.legend(_bank_legend(traced, [event for event, _ in requests]))
    return canvas.finish(traced.origin, f"Banks of warp {warp}. {' '.join(told) or _IDLE}")


@drawing
def wide_loads(results: Result | Mapping[str, Result], *, array: str, warp: int = 0) -> Picture:
    """The loads that one warp makes of a shared array between two barriers, laid out by address."""
    named = by_name(results)
    if not named:
        raise WarplensError("There is no run to draw.")
    canvas = Canvas(
        f"How many loads does warp {warp} need for {array}?",
        "A box is one load, with its number. The lines mark multiples of 16 bytes, "
        "where a 16-byte load must start.",
    )
    blocks = {str(label): Block(result) for label, result in named.items()}
    told = [_draw_loads(canvas, label, block, array, warp) for label, block in blocks.items()]
    canvas.legend(
        [(palette.BLUE, "a wide load"), (palette.ORANGE, "a single element"), (EMPTY, "not read")]
    )
    first, *others = blocks.values()
    origin = "From the X-ray of each run: its first block." if others else first.origin
    return canvas.finish(origin, f"Loads of {array} by warp {warp}. {' '.join(told)}")


_IDLE = "It makes no such access."


def _at_step(sites: list[list[Event]], step: int, with_count: bool) -> list[tuple[Event, str]]:
    """Each access at that iteration of its loop, or at its last, and which that is in words."""
    step = whole("step", step, 0)
    found = []
    for events in sites:
        turn = min(step, len(events) - 1)
        words = f", step {turn} of {len(events)}" if with_count else f", step {turn}"
        found.append((events[turn], words if len(events) > 1 else ""))
    return found


def _new_lines(requests: list[tuple[Event, str]]) -> list[bool]:
    """Whether each is on another line than the one before, and so needs its code quoted."""
    return [one != other for one, other in pairwise([None, *(e.line for e, _ in requests)])]


def _heading(
    canvas: Canvas, block: Block, event: Event, turn: str, cost: str, bad: bool, is_quoted: bool
) -> str:
    what = f"Line {block.files.name(event.line)} {VERBS[event.action]} {event.array}"
    canvas.lines([[(LEFT, canvas.y), (RIGHT, canvas.y)]], EMPTY)
    canvas.text(LEFT, canvas.y + 15, what, bold=True)
    after = LEFT + text_width(what, 12, True)
    room = RIGHT - text_width(cost, 12, True) - 8 - after
    canvas.text(after, canvas.y + 15, turn and shorten(turn, room, 12), colour=MUTED)
    canvas.text(RIGHT, canvas.y + 15, cost, colour=FAULT if bad else INK, align="right", bold=True)
    canvas.y += 29
    if is_quoted:
        code = block.source_line(event.line)
        code = code if len(code) <= _CODE_CHARACTERS else code[: _CODE_CHARACTERS - 1] + "…"
        canvas.text(LEFT, canvas.y + 4, code, 11, MUTED, mono=True)
        canvas.y += 19
    return f"{what}{turn}: {cost}."


def _used_bytes(event: Event) -> dict[int, list[int]]:
    """For each sector in order, the bytes of it that some lane wants."""
    used = defaultdict(list)
    for byte in np.unique(event.offsets[:, None] + np.arange(event.width)).tolist():
        used[byte // SECTOR_BYTES].append(byte % SECTOR_BYTES)
    return used


def _places(used: dict[int, list[int]]) -> list[float]:
    """Where each sector starts, in sector widths; a gap stands for any that are skipped."""
    steps = np.where(np.diff(list(used)) == 1, 1, 1.3)
    return [0.0, *np.cumsum(steps).tolist()]


def _draw_sectors(
    canvas: Canvas, block: Block, event: Event, turn: str, scale: float, drop: int, is_quoted: bool
) -> str:
    used = _used_bytes(event)
    wanted, moved = sum(map(len, used.values())), len(used) * SECTOR_BYTES
    lines = counted(len({sector * SECTOR_BYTES // _CACHE_LINE for sector in used}), "cache line")
    cost = f"{counted(len(used), 'sector')} in {lines}, {wanted:,} of {moved:,} bytes used"
    if (sharing := len(event.lanes) // len(np.unique(event.offsets))) > 1:
        turn += f", a broadcast to {sharing} lanes"
    is_wasteful = len(used) > 2 and moved >= 2 * event.width * len(event.lanes)
    told = _heading(canvas, block, event, turn, cost, is_wasteful, is_quoted)
    colour = palette.READ if event.action == "load" else palette.WRITTEN
    top, strip, byte = canvas.y, canvas.y + drop, scale / SECTOR_BYTES
    places = _places(used)
    indent = _START + (_SPAN - (places[-1] + 1) * scale) / 2
    starts = {sector: indent + place * scale for sector, place in zip(used, places, strict=True)}

    active = dict(zip(event.lanes.tolist(), event.offsets.tolist(), strict=True))
    middles = [_START + (lane + 0.5) * _COLUMN for lane in range(WARP)]
    targets = {
        lane: starts[offset // SECTOR_BYTES] + (offset % SECTOR_BYTES + event.width / 2) * byte
        for lane, offset in active.items()
    }
    canvas.lines(
        [[(middles[n], top + 18), (x, strip - 3)] for n, x in targets.items()], tint(colour, 0.6)
    )
    fills = [tint(colour, 0.2) if lane in active else EMPTY for lane in range(WARP)]
    canvas.boxes([(x - _COLUMN / 2 + 1, top, _COLUMN - 2, 18) for x in middles], fills)
    canvas.labels((x, top + 9, str(n), INK if n in active else RULE) for n, x in enumerate(middles))

    whole = [(x, strip, scale, 22) for x in starts.values()]
    canvas.boxes(whole, WASTED)
    pieces = [
        (
            starts[offset // SECTOR_BYTES] + offset % SECTOR_BYTES * byte,
            strip,
            event.width * byte,
            22,
        )
        for offset in set(active.values())
    ]
    canvas.boxes(pieces, colour, PAPER if event.width * byte > 5 else "none", 0.6)
    # Used bytes would run together from one narrow sector into the next, and hide their number.
    joints = [x for s, x in starts.items() if SECTOR_BYTES - 1 in used.get(s - 1, ())]
    canvas.lines([[(x, strip), (x, strip + 22)] for x in joints], PAPER, 2)
    frames = [(x, y - 3, width, height + 6) for x, y, width, height in whole]
    canvas.boxes(frames, "none", INK if scale > 40 else MUTED, 1.6 if scale > 40 else 0.5)
    canvas.text(LEFT, top + 9, "lanes", 11, MUTED)
    canvas.text(LEFT, strip + 11, "sectors", 11, MUTED)

    array, free, names = block.report.arrays[event.array], 0.0, []
    for sector, x in starts.items():
        first = (sector * SECTOR_BYTES + used[sector][0]) // array.dtype.itemsize
        name = subscript(array, first)
        half = text_width(name, 10) / 2
        middle = x + used[sector][0] * byte + (half if scale > 2 * half else event.width * byte / 2)
        if middle - half > free and middle + half < RIGHT + 12:
            names.append((middle, strip + 35, name, MUTED))
            free = middle + half + 12
    canvas.labels(names)
    canvas.y = strip + 46
    return told


def _wavefronts(event: Event, start: int) -> list[list[Wavefront]]:
    """The groups of lanes that are served apart, each with the wavefronts that it takes."""
    width = max(event.issued_width, _WORD)

    def served(lanes_a_group: int) -> list[list[Wavefront]]:
        groups: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for lane, offset in zip(event.lanes.tolist(), event.offsets.tolist(), strict=True):
            first = (start + offset) // width * width // _WORD
            for word in range(first, first + width // _WORD):
                groups[lane // lanes_a_group][word].append(lane)
        return [_stacked(words) for words in groups.values()]

    # Wide accesses go by halves or quarters of a warp, and at times two of those go together.
    apart = WARP * _WORD // width
    return min(map(served, (apart, 2 * apart)), key=lambda g: abs(sum(map(len, g)) - event.cost))


def _stacked(words: dict[int, list[int]]) -> list[Wavefront]:
    turns: list[Wavefront] = []
    for word, lanes in words.items():
        if all(word % _BANKS in turn for turn in turns):
            turns.append({})
        next(turn for turn in turns if word % _BANKS not in turn)[word % _BANKS] = lanes
    return turns


def _draw_loads(canvas: Canvas, label: str, block: Block, name: str, warp: int) -> str:
    block.sites("shared", warp, name, None)  # it names an array or a warp that is not there
    own = [event for event in block.events if event.array == name and event.warp == warp]
    loads = [event for event in own if event.action == "load" and event.issued_width]
    if not loads:
        raise WarplensError(f"Warp {warp} never reads {name}.")
    loads = [event for event in loads if event.interval == loads[0].interval]
    array, scale = block.report.arrays[name], _SPAN / _STRIP
    size = array.dtype.itemsize
    widths = " or ".join(map(str, sorted({event.issued_width for event in loads})))
    cost = counted(sum(event.cost for event in loads), "wavefront")
    told = f"{label}: " if label else ""
    told += f"{counted(len(loads), 'load')} of {widths} bytes per lane, {cost}"
    canvas.text(LEFT, canvas.y + 12, shorten(told, INNER, 12, True), bold=True)
    canvas.y += 24

    strips: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
    for number, event in enumerate(loads, 1):
        width = event.issued_width
        for address in np.unique((array.start + event.offsets) // width * width).tolist():
            strips[address // _STRIP].setdefault(address, (number, width))
    for strip in sorted(strips)[:_MOST_STRIPS]:
        top, boxes = canvas.y + 18, strips[strip]
        left = {address: _START + address % _STRIP * scale for address in boxes}
        cells = [(_START + byte * scale, top, size * scale, 22) for byte in range(0, _STRIP, size)]
        canvas.boxes(cells, EMPTY, PAPER)
        canvas.boxes(
            [(left[at], top, width * scale, 22) for at, (_, width) in boxes.items()],
            [palette.BLUE if width > size else palette.ORANGE for _, width in boxes.values()],
            PAPER,
        )
        canvas.labels(
            (left[at] + width * scale / 2, top + 11, str(number), PAPER if width > size else INK)
            for at, (number, width) in boxes.items()
        )
        marks = range(0, _STRIP + 1, _WIDEST_LOAD)
        canvas.lines(
            [[(_START + b * scale, top), (_START + b * scale, top + 28)] for b in marks], INK
        )
        canvas.labels((_START + b * scale, top + 36, str(strip * _STRIP + b), MUTED) for b in marks)
        canvas.text(LEFT, top + 36, "byte", 11, MUTED)
        free = 0.0
        for at in sorted(at for at, (number, _) in boxes.items() if number == 1):
            element = subscript(array, (at - array.start) // size)
            if free <= left[at] <= RIGHT - text_width(element, 11):
                canvas.text(left[at], top - 9, element, 11, MUTED)
                free = left[at] + text_width(element, 11) + 8
        canvas.y = top + 52
    if (hidden := len(strips) - _MOST_STRIPS) > 0:
        canvas.text(_START, canvas.y, f"{counted(hidden, 'more row')} left out", 11, MUTED)
        canvas.y += 16
    return f"{told}."


def _bank_legend(block: Block, events: list[Event]) -> list[tuple[str, str]]:
    """Only what the picture holds."""
    groups = [g for e in events for g in _wavefronts(e, block.report.arrays[e.array].start)]
    sharing = {len(lanes) for group in groups for row in group for lanes in row.values()}
    entries = [(palette.BLUE, "a word, and the lane that wants it")] * (1 in sharing)
    if (most := max(sharing, default=1)) > 1:
        entries.append((palette.PURPLE, f"×{most}: a word that {most} lanes share"))
    return entries + [(FAULT, "a conflict: it has to wait")] * any(len(g) > 1 for g in groups)


def _name_lanes_beside(canvas: Canvas, rows: list[Wavefront], floor: float, height: float) -> None:
    """Thin cells have no room for a number, so every fourth row names one, on its emptier side."""
    for row in (*range(0, len(rows) - 2, 4), len(rows) - 1):
        first, last, y = min(rows[row]), max(rows[row]), floor - (row + 0.5) * height
        is_right = first + last < _BANKS
        lane = rows[row][last if is_right else first][0]
        if is_right and last < _BANKS - 3:
            canvas.text(_START + (last + 1) * _COLUMN + 2, y, f"← lane {lane}", 10)
        elif first >= 3:
            canvas.text(_START + first * _COLUMN - 2, y, f"lane {lane} →", 10, align="right")


def _draw_banks(canvas: Canvas, block: Block, event: Event, turn: str, is_quoted: bool) -> str:
    groups = _wavefronts(event, block.report.arrays[event.array].start)
    worst = max(map(len, groups))
    verdict = f"{worst}-way conflict" if worst > 1 else "no conflict"
    turn += f", {counted(event.issued_width, 'byte')} per lane"
    if event.issued_width > event.width:
        turn += f" ({event.issued_width // event.width} merged into one)"
    cost = f"{counted(event.cost, 'wavefront')}, {verdict}"
    told = _heading(canvas, block, event, turn, cost, worst > 1, is_quoted)
    if len(groups) > 1:
        parts = (
            f"With {event.issued_width} bytes per lane, the warp is served in {len(groups)} parts."
        )
        canvas.text(_START, canvas.y + 2, parts, 11, MUTED)
        canvas.y += 16
        told += f" {parts}"

    rows = [(served, late > 0) for group in groups for late, served in enumerate(group)]
    height = 19 if len(rows) <= 8 else min(13, _TALLEST_STACK / len(rows))
    floor = canvas.y + height * len(rows)
    canvas.boxes(
        [(_START + b * _COLUMN, canvas.y, _COLUMN, floor - canvas.y) for b in range(_BANKS)],
        EMPTY,
        PAPER,
        1.5,
    )
    cells = [
        (_START + bank * _COLUMN, floor - (row + 1) * height, lanes, late)
        for row, (served, late) in enumerate(rows)
        for bank, lanes in served.items()
    ]
    fills = [
        FAULT if late else palette.PURPLE if len(lanes) > 1 else palette.BLUE
        for *_, lanes, late in cells
    ]
    canvas.boxes([(x, y, _COLUMN, height) for x, y, *_ in cells], fills, PAPER)
    canvas.labels(
        [
            (x + _COLUMN / 2, y + height / 2, f"×{len(n)}" if len(n) > 1 else str(n[0]), PAPER)
            for x, y, n, _ in cells
            if height >= _LEGIBLE_ROW
        ],
        10 if all(len(lanes) < 10 for _, _, lanes, _ in cells) else 8,
    )
    if height < _LEGIBLE_ROW:
        _name_lanes_beside(canvas, [served for served, _ in rows], floor, height)
    canvas.labels((_START + (b + 0.5) * _COLUMN, floor + 9, str(b), MUTED) for b in range(_BANKS))
    canvas.text(LEFT, floor + 9, "banks", 11, MUTED)
    for row in {0, len(rows) - 1}:
        canvas.text(LEFT, floor - (row + 0.5) * height, f"pass {row + 1}", 11, MUTED)
    canvas.y = floor + 26
    return told
