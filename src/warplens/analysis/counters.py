"""The causes that an X-ray's counters show, each by one rule."""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator

from warplens.analysis.causes import FIX, LOOK, OK, Advice, Cause, grade
from warplens.analysis.occupancy import Occupancy
from warplens.cards import WARP
from warplens.causes import Lines
from warplens.limits import THREADS_PER_BLOCK
from warplens.report import SECTOR_BYTES, VERBS, Array, Finding, Kind, Report, Request, Site
from warplens.source import Source

MINOR_SHARE = 0.1  # of the traffic: an access that wastes less cannot decide the time
REREAD = 1.5  # times that the data is loaded, from which a tile may pay
FEW_BYTES = 8  # that a thread loads
_SECTORS = {"look": 1.2, "fix": 1.9}  # times those needed; a stride of 2, less ragged edges
_WAVEFRONTS = {"look": 1.25, "fix": 2.5}  # likewise
_IDLE_LANES = {"look": 0.1, "fix": 0.25}
_MOSTLY = 0.5
_STRUCT_BYTES = 64  # a stride beyond this is taken for a row
_VECTOR_BYTES = 16  # a last axis within this is the parts of a float4, and no row
_BANK_BYTES, _WORD = 128, 4
_PASSES = 3  # through shared memory
_BRIEF_WORK = 64  # instructions, for a lane that a branch singles out
# The maths library has no lines of its own, so its branches are charged to the line of the call.
MATHS_FUNCTION = re.compile(
    r"(?:a?(?:sin|cos|tan)(?:h|pi)?|sincos(?:pi)?|atan2|exp(?:2|10|m1)?|log(?:2|10|1p|b)?|pow"
    r"|r?cbrt|r?hypot|erfc?(?:inv|x)?|[lt]gamma|fmod|remainder|remquo|normcdf(?:inv)?|[jy][01n]"
    r"|l{0,2}round|ldexp|frexp|scalbn|modf)f?"
)


def remarks(report: Report) -> Iterator[Finding]:
    """What an X-ray says of speed, beside the lines."""
    names = Lines(Source.of(report.source))

    def remark(kind: Kind, line: int, does: str, cause: Cause) -> Finding:
        message = f"{names.subject(line)} {does}."
        finding = Finding(kind, (), message, cause.suggestion, cause=cause.name.lower())
        return names.placed(finding, [line])

    for site in report.sites:
        verb, requests = VERBS[site.action], site.count("requests")
        if site.space == "global" and _status(site) == FIX:
            used = site.count("bytes_used") / site.count("bytes_moved")
            does = (
                f"{verb} `{site.array}` with {site.count('sectors') / requests:.3g} sectors per "
                f"request, and uses {used:.0%} of the bytes it moves"
            )
            yield remark(Kind.UNCOALESCED, site.line, does, _why_sectors(report, site))
        elif site.space == "shared" and (advice := on_access(report, site)):
            does = f"{verb} `{site.array}` with {_ways(site):.3g}-way bank conflicts"
            yield remark(Kind.BANK_CONFLICT, site.line, does, advice.cause)
        elif site.space == "local" and site.action == "load" and requests:
            does = "reads a per-thread array from local memory, as far away as global memory"
            yield remark(Kind.LOCAL_MEMORY, site.line, does, Cause.LOCAL_ARRAY)
    if split := on_divergence(report):
        for line, cause in _splits(report).items():
            share = report.by_line[line]["divergent_branches"] / report.by_line[line]["branches"]
            is_notable = share > _MOSTLY or split.status == FIX and line in split.lines
            if is_notable and cause not in (Cause.EDGE, Cause.MATHS):
                does = (
                    f"splits a warp in {share:.0%} of its branches, and the two sides then run "
                    "one after the other"
                )
                yield remark(Kind.DIVERGENCE, line, does, cause)


# Memory accesses


def on_access(report: Report, site: Site) -> Advice | None:
    """For wasted sectors or bank conflicts. It is one grade milder if the waste is minor."""
    status = _status(site)
    if status == OK:
        return None
    alike = [other for other in report.sites if other.space == site.space]
    as_bad = {status, FIX}  # a mild waste elsewhere does not make this one grave
    waste = sum(wasted(other) for other in alike if _status(other) in as_bad)
    if waste < MINOR_SHARE * sum(map(cost, alike)):
        if status == LOOK:
            return None
        status = LOOK
    if site.space == "global":
        return Advice(_why_sectors(report, site), (site.line,), status)
    cause = _why_conflicts(report, site)
    return Advice(cause, (site.line,), LOOK if cause is Cause.BANKS_BY_CHANCE else status)


def worst_access(report: Report, space: str) -> tuple[Site, Advice] | None:
    found = [(s, on_access(report, s)) for s in report.sites if s.space == space]
    open_ones = [(site, advice) for site, advice in found if advice]
    return max(open_ones, key=lambda one: (one[1].status == FIX, wasted(one[0])), default=None)


def cost(site: Site) -> int:
    """Its sectors or wavefronts."""
    return site.counts.get("shared_wavefronts", 0) + site.count("sectors")


def sectors_needed(site: Site) -> float:
    """What adjacent elements would take. Lanes that share an address could do no better."""
    return max(site.count("requests"), site.count("bytes") / SECTOR_BYTES)


def wasted(site: Site) -> float:
    if site.space == "shared":
        return site.counts.get("shared_conflicts", 0)
    return max(site.count("sectors") - sectors_needed(site), 0)


def _status(site: Site) -> str:
    if not site.count("requests"):  # a request over two arrays counts for the first
        return OK
    if site.space == "shared":
        return grade(_ways(site), **_WAVEFRONTS)
    # One extra sector per request is what a misaligned start costs, and is no more than LOOK.
    status = grade(site.count("sectors") / (sectors_needed(site) or 1), **_SECTORS)
    return LOOK if status == FIX and wasted(site) <= site.count("requests") else status


def _ways(site: Site) -> float:
    return cost(site) / (cost(site) - wasted(site) or 1)


def _why_sectors(report: Report, site: Site) -> Cause:
    walks = Cause.COLUMN_WALK, Cause.NARROW_COLUMN_WALK
    cause, is_load = _pattern(report, site), site.action == "load"
    is_direct = not report.totals["shared_wavefronts"] and repeats(report, "load") < REREAD
    if not (cause in walks and is_direct and report.block[1] > 1):
        return cause
    # If as many bytes go the other way along rows, exchanging x and y only moves the waste.
    by_rows = sum(
        other.count("bytes")
        for other in report.sites
        if other.space == "global" and (other.action == "load") != is_load
        if _status(other) == OK or _pattern(report, other) not in walks
    )
    by_columns = report.totals[f"global_{site.action}_bytes"]
    return Cause.CORNER if by_rows > _MOSTLY * by_columns else cause


def _pattern(report: Report, site: Site) -> Cause:
    if site.is_data_addressed:
        return Cause.SCATTERED_ATOMICS if site.action == "atomic" else Cause.GATHER
    request, (width, height, depth) = site.worst, report.block
    if request is None:
        return Cause.STRIDE
    # From each thread to the next, the bytes if adjacent and the bytes in fact.
    along: list[tuple[int, int]] = []  # within a row of the block
    across: list[tuple[int, int]] = []
    for (one, here), (other, there) in itertools.pairwise(_lanes(request)):
        jump = (other - one) * request.width, there - here
        (along if one // width == other // width else across).append(jump)
    breaks = [(step, gap) for step, gap in along if abs(gap) > step]
    if len(breaks) > _MOSTLY * len(along):
        is_far = statistics.median(abs(gap) / (step // request.width) for step, gap in breaks)
        if is_far <= _STRUCT_BYTES:
            return Cause.STRIDE
        if not across and _uses_one_column(report, site, is_far / request.width):
            return Cause.UNUSED_BETWEEN
        is_thin = across and width * request.width < SECTOR_BYTES
        return Cause.NARROW_COLUMN_WALK if is_thin else Cause.COLUMN_WALK
    if not breaks and sum(step > request.width for step, _ in along) > _MOSTLY * len(along):
        return Cause.SKIPPED_ELEMENTS
    # A lane with one more iteration than its neighbours gets ahead by the loop's stride.
    stride = width * request.width
    if len(breaks) == 1 and Source.of(report.source).loops_around(site.line):
        ((step, gap),) = breaks
        if gap < 0 and (step - gap) % stride == 0:
            return Cause.OUT_OF_STEP
    is_reread = site.action == "load" and repeats(report, "load") >= REREAD
    if breaks or any(abs(gap) > step for step, gap in across):
        is_block_full = all(step == request.width for step, _ in across)
        is_narrow = not breaks and height * depth > 1 and is_block_full
        # With one block across, or rows no longer than it, a wider block would only idle.
        is_longer = (_row_bytes(report, site) or math.inf) > width * request.width
        has_room = report.grid[0] > 1 and is_longer
        if is_narrow and has_room:
            return Cause.NARROW_BLOCK
        has_tile = report.totals["shared_store_requests"] > 0
        return Cause.SHORT_ROW_REREADS if is_reread and not has_tile else Cause.SHORT_ROWS
    return Cause.MISALIGNED_REREADS if is_reread else Cause.MISALIGNED


def _uses_one_column(report: Report, site: Site, stride: float) -> bool:
    """Whether the whole launch takes only one element in each stride: no row to walk along."""
    if not (array := report.arrays.get(site.array)):
        return False
    counts = report.by_array.get(site.array, {})
    asked = counts.get(f"global_{site.action}_bytes", math.inf)
    return asked * stride < 2 * math.prod(array.shape) * array.dtype.itemsize


def _why_conflicts(report: Report, site: Site) -> Cause:
    """Padding moves whole rows, and so parts only the lanes that are in different rows."""
    if site.is_data_addressed:
        return Cause.BANKS_BY_CHANCE
    row_bytes, request = _row_bytes(report, site), site.worst
    if not (row_bytes and request):
        return Cause.STRIDE_IN_BANKS
    piece = max(request.width, _WORD)
    rivals: dict[tuple[int, int], set[int]] = defaultdict(set)
    for thread, offset in _lanes(request):
        turn = thread // (_BANK_BYTES // piece)  # wide requests go in several parts
        rivals[turn, offset % _BANK_BYTES // piece].add(offset // piece * piece)
    deepest = max(rivals.values(), key=len)
    rows = {offset // row_bytes for offset in deepest}
    if len(rows) ** 2 <= len(deepest):
        return Cause.STRIDE_IN_BANKS
    return Cause.EXCHANGED_AXES if _has_exchanged_axes(report) else Cause.ROWS_SHARE_BANKS


def _has_exchanged_axes(report: Report) -> bool:
    """Whether nearly every global request goes down a column. No padding would mend those."""
    sites = [site for site in report.sites if site.space == "global"]
    walks = [
        site.count("requests")
        for site in sites
        if _status(site) == FIX and _why_sectors(report, site) is Cause.COLUMN_WALK
    ]
    requests = sum(site.count("requests") for site in sites)
    return report.block[1] > 1 and sum(walks) > (1 - MINOR_SHARE) * requests


def _lanes(request: Request) -> Iterator[tuple[int, int]]:
    return zip(request.threads, request.offsets, strict=True)


def _row_bytes(report: Report, site: Site) -> int:
    """0 if the array is not known to have rows."""
    if array := report.arrays.get(site.array):
        for axis in range(len(array.shape) - 1, 0, -1):
            size = math.prod(array.shape[axis:]) * array.dtype.itemsize
            if size > _VECTOR_BYTES or site.space == "global":
                return size
    return 0


def footprint(report: Report, action: str, without: tuple[str, ...] = ()) -> tuple[int, int]:
    """The global bytes that threads asked for, and the most of them that can be distinct."""
    asked = distinct = 0
    for name, array in report.arrays.items():
        if name not in without:
            count = report.by_array.get(name, {}).get(f"global_{action}_bytes", 0)
            asked += count
            distinct += min(count, math.prod(array.shape) * array.dtype.itemsize)
    return asked, distinct


def repeats(report: Report, action: str, without: tuple[str, ...] = ()) -> float:
    asked, distinct = footprint(report, action, without)
    return asked / distinct if distinct else 0.0


def stores_half_lines(report: Report, line: int) -> bool:
    """Whether a line writes each result once, and only the block's width keeps its runs short."""
    width = report.block[0]
    stores = [s for s in report.sites if (s.line, s.space, s.action) == (line, "global", "store")]
    return (
        width < WARP <= math.prod(report.block)
        and report.grid[0] > 1
        and repeats(report, "store") < REREAD
        and outputs_per_thread(report) <= 1
        and any(_row_bytes(report, site) > width * _WORD for site in stores)
    )


# Divergence


def idle_lanes(report: Report) -> float:
    """Their share. A brief job for one lane, such as storing a block's sum, is left out."""
    instructions, active = report.totals["instructions"], report.totals["active_lanes"]
    if _is_lone_work_brief(report) and instructions > report.lone_instructions:
        instructions -= report.lone_instructions
        active -= report.lone_instructions
    return 1 - active / (WARP * instructions) if instructions else 0.0


def on_divergence(report: Report) -> Advice | None:
    status, splits = grade(idle_lanes(report), **_IDLE_LANES), _splits(report)
    counts = {line: report.by_line[line]["divergent_branches"] for line in splits}
    most = max(counts.values(), default=0)
    lines = tuple(line for line, count in counts.items() if count >= most / 2)
    threads = math.prod(report.block)
    unfilled = 1 - threads / (WARP * math.ceil(threads / WARP))
    if status == OK:
        return None
    if unfilled >= idle_lanes(report) / 2:
        return Advice(Cause.PART_OF_A_WARP, (), status)  # the launch does it, and no branch
    causes = [splits[line] for line in sorted(lines, key=counts.__getitem__, reverse=True)]
    own = [cause for cause in causes if cause not in (Cause.EDGE, Cause.MATHS)]
    if not own and Cause.MATHS in causes:
        return Advice(Cause.BRANCH, lines, LOOK)
    # Short branches become predicates, which leave lanes idle with no split to count.
    return Advice(next(iter(own + causes), Cause.BRANCH), lines, status)


def _splits(report: Report) -> dict[int, Cause]:
    """Why each line splits warps."""
    found: dict[int, Cause] = {}
    for line, counts in report.by_line.items():
        if not (divergent := counts.get("divergent_branches")):
            continue
        source = Source.of(report.source)
        branches = [branch for branch in source.branches if branch.line == line]
        tests = [branch for branch in branches if not branch.is_loop]
        calls_maths = any(map(MATHS_FUNCTION.fullmatch, source.calls_at(line)))
        if tests and all(test.is_bounds_check(report.parameters) for test in tests):
            found[line] = Cause.MATHS if calls_maths else Cause.EDGE
        elif line not in source.branching_lines or calls_maths and branches and not tests:
            found[line] = Cause.MATHS
        elif branches and not tests:
            found[line] = Cause.UNEVEN_LOOP
        elif report.lone_branches.get(line, 0) <= _MOSTLY * divergent:
            found[line] = Cause.BRANCH
        elif not _is_lone_work_brief(report):
            found[line] = Cause.ONE_LANE
    return found


def _is_lone_work_brief(report: Report) -> bool:
    return report.lone_instructions <= _BRIEF_WORK * sum(report.lone_branches.values())


# Occupancy and coarsening


def why_few_warps(resident: Occupancy, blocks: int | None) -> Cause:
    """`blocks` is the grid's number, if the grid is to be judged too."""
    card = resident.card
    if blocks is not None and blocks < 0.9 * card.sms:
        return Cause.IDLE_SMS
    if blocks is not None and blocks <= card.sms * (resident.blocks_per_sm - 1):
        return Cause.FEW_BLOCKS  # room for more blocks would stay empty
    if "shared memory" in resident.limited_by:
        return Cause.SHARED_BYTES
    return Cause.REGISTERS if "registers" in resident.limited_by else Cause.BLOCK_SIZE


def combines_atomics(report: Report) -> bool:
    """Whether the blocks gather their updates in shared memory, and each adds its own once."""
    writes = report.totals["shared_store_requests"] + report.totals["shared_atomic_requests"]
    return writes > 0 and WARP <= round(repeats(report, "atomic")) <= math.prod(report.grid)


def why_few_threads(report: Report) -> Cause:
    """For a grid that leaves the SMs room."""
    can_grow = 2 * math.prod(report.block) <= THREADS_PER_BLOCK
    is_better = can_grow and combines_atomics(report)
    return Cause.FEW_COMBINING_THREADS if is_better else Cause.FEW_BLOCKS


def _written(report: Report) -> list[Array]:
    stores = [s for s in report.sites if s.space == "global" and s.action == "store"]
    return [report.arrays[s.array] for s in stores if s.array in report.arrays]


def outputs_per_thread(report: Report) -> float:
    width = max((array.dtype.itemsize for array in _written(report)), default=_WORD)
    return footprint(report, "store")[1] / width / math.prod(report.grid + report.block)


def loaded_per_thread(report: Report) -> float:
    """In bytes, from global memory."""
    return report.totals["global_load_bytes"] / math.prod(report.grid + report.block)


def why_few_loads_in_flight(report: Report) -> Cause:
    if outputs_per_thread(report) > 1:
        return Cause.LOADS_IN_TURN
    if loaded_per_thread(report) <= FEW_BYTES:
        return Cause.ONE_LOAD
    could_share = repeats(report, "load") >= REREAD and outputs_per_thread(report) >= _MOSTLY
    return Cause.ONE_OUTPUT if could_share else Cause.LOADS_IN_TURN


def why_little_sharing(report: Report, if_coarsened: Cause) -> Cause:
    outputs = outputs_per_thread(report)
    if outputs < _MOSTLY:  # as in a sum, where a thread has no output of its own
        return Cause.TINY_BLOCKS
    if outputs <= 1:
        return Cause.ONE_OUTPUT
    if _works_in_shared(report):
        return Cause.STEPS_IN_SHARED
    is_flat = if_coarsened is Cause.LITTLE_SHARING and _is_one_dimensional(report)
    return Cause.LITTLE_SHARING_IN_1D if is_flat else if_coarsened


def _is_one_dimensional(report: Report) -> bool:
    """The launch must be so too, as a matrix may be passed as a flat array."""
    shapes = [report.grid, report.block, *(array.shape for array in _written(report))]
    return all(sum(side > 1 for side in shape) <= 1 for shape in shapes)


def _works_in_shared(report: Report) -> bool:
    """A tile is written once and read often. The steps of a scan or a sort write it again."""
    stored, loaded = (report.totals[f"shared_{action}_elements"] for action in ("store", "load"))
    return stored > _PASSES * report.totals["global_load_elements"] and loaded < _PASSES * stored
