"""What an X-ray found, as plain data."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from warplens.source import Location, Source
from warplens.wording import counted, figure

if TYPE_CHECKING:
    from warplens.executor.lineage.block import BlockLineage

JSON_VERSION = 1
SECTOR_BYTES = 32
ACTIONS = ("load", "store", "atomic")
VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}
_SHORT_SOURCE, _CONTEXT = 45, 2  # lines; a longer source is shown only around what matters

Index3 = tuple[int, int, int]
Counts = dict[str, int]

_GLOBAL_FIGURES = ("requests", "sectors", "elements", "bytes", "bytes_used", "bytes_moved")
COUNTERS = (
    *(f"global_{verb}_{name}" for verb in ACTIONS for name in _GLOBAL_FIGURES),
    *(f"shared_{verb}_requests" for verb in ACTIONS),
    *(f"shared_{verb}_elements" for verb in ACTIONS),
    "shared_wavefronts",
    "shared_conflicts",
    "local_load_requests",
    "local_store_requests",
    "constant_load_requests",
    "instructions",
    "active_lanes",
    "branches",
    "divergent_branches",
    "barriers",
    "flops",
)


class Kind(StrEnum):
    """What a finding is about. Each equals its name in lower case, which is what users see."""

    RACE = auto()
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    UNINITIALIZED_READ = auto()
    BARRIER_DIVERGENCE = auto()
    HANG = auto()
    ASSERTION = auto()
    ERROR = auto()  # a failure on the GPU that fits no other kind
    INVALID_POINTER = auto()  # in a program: memory used on the wrong side, or after it is freed
    FAILED_CALL = auto()  # in a program: a runtime call or a launch returned an error

    # Advice, which is no fault.
    UNCOALESCED = auto()
    BANK_CONFLICT = auto()
    DIVERGENCE = auto()
    LOCAL_MEMORY = auto()
    EARLY_RETURN = auto()
    REPEATED_WRITE = auto()
    WRONG_FILL = auto()
    LEAK = auto()
    SHORT_COPY = auto()
    MISSING_WAIT = auto()  # in a program: it spoils a time, and no data
    COMPILER_WARNING = auto()

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Access:
    """One thread's part in a fault."""

    line: int
    action: str  # "load", "store", "atomic", or "wait" and "exit" at a barrier
    block: Index3
    thread: Index3
    array: str = ""
    index: tuple[int, ...] = ()
    interval: int = 0  # how many barriers the block had passed


@dataclass(frozen=True)
class Finding:
    """A fault, or in `Report.advice` a remark: what happened, where, and what to try."""

    kind: Kind
    lines: tuple[int, ...]
    message: str
    suggestion: str = ""
    accesses: tuple[Access, ...] = ()  # for a race, pairs: the earlier access, then the later
    cause: str = ""  # finer than `kind`; code asks for this, and never reads the words
    locations: tuple[Location, ...] = ()  # `lines`, each with its file and its number there

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ").capitalize()

    @property
    def in_words(self) -> str:
        """For a check's message. `str` begins with the kind as scripts and the manual spell it."""
        return f"{self.title}: {self.message} {self.suggestion}".rstrip()

    def __str__(self) -> str:
        return f"{self.kind}: {self.message} {self.suggestion}".rstrip()


@dataclass(frozen=True)
class Request:
    """One warp's access to an array."""

    threads: tuple[int, ...]  # those that took part, as numbered in their block
    offsets: tuple[int, ...]  # each one's, in bytes from the start of the array
    width: int
    waste: int  # the sectors or wavefronts beyond the fewest possible


@dataclass(frozen=True)
class Site:
    """The counts of one kind of access, by one line, to one array."""

    line: int
    array: str
    space: str  # "global", "shared", "local" or "constant"
    action: str  # "load", "store" or "atomic"
    counts: Counts
    worst: Request | None = None  # the request that wasted most, if any did
    is_data_addressed: bool = False  # each lane's address comes from the data: `counts[x[i]]`

    def count(self, figure: str) -> int:
        """One of its counters, such as "sectors"."""
        return self.counts.get(f"{self.space}_{self.action}_{figure}", 0)


@dataclass(frozen=True)
class Extent:
    """The bytes of one device allocation that a launch or a copy reads, or writes."""

    action: str  # "load", "store" or "atomic"; or "allocate" or "free"
    start: int  # addresses
    end: int
    bits: bytes = b""  # one for each byte from `start`, the lowest first; none if it has them all

    def first_shared(self, other: "Extent") -> int | None:
        """The lowest address that both have."""
        start, end = max(self.start, other.start), min(self.end, other.end)
        both = start < end and self._between(start, end) & other._between(start, end)
        return start + (both & -both).bit_length() - 1 if both else None

    def _between(self, start: int, end: int) -> int:
        if not self.bits:
            return -1
        first, stop = start - self.start, end - self.start
        bits = int.from_bytes(self.bits[first // 8 : (stop + 7) // 8], "little")
        return bits >> first % 8 & (1 << end - start) - 1


@dataclass(frozen=True)
class Array:
    """An array that the kernel can reach."""

    name: str
    space: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    start: int = 0  # bytes from the start of shared memory, which decides its banks


@dataclass(frozen=True)
class Event:
    """One step of one warp in a trace: a global or shared request, a barrier or an exit."""

    action: str  # "load", "store", "atomic", "wait" or "exit"
    line: int
    warp: int
    interval: int  # how many barriers the block had passed
    lanes: NDArray[np.int64]  # the active lanes; the next two have a row for each
    offsets: NDArray[np.int64]  # bytes from the start of the array
    data: NDArray[np.uint8]  # the `width` bytes that each lane loaded or stored
    array: str = ""
    width: int = 0
    # After the assembler's merging: wider for a merged shared access, 0 for one merged away.
    issued_width: int = 0
    cost: int = 0  # sectors, or wavefronts


@dataclass(frozen=True)
class Trace:
    """One block's events, in the order in which they ran."""

    block: Index3
    events: list[Event]
    complete: bool  # False if it was cut off at the limit
    lineage: "BlockLineage" = field(compare=False)  # where its values came from
    omits_async: bool = False  # the kernel has wgmmas or bulk copies, which make no events


@dataclass(frozen=True)
class Garbage:
    """In a program: values computed from unwritten device memory, by the mark that they carry."""

    stored: list[tuple[int, Finding]] = field(default_factory=list)  # faults once they are used
    used: dict[int, int] = field(default_factory=dict)  # on which line


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `Kernel.xray`."""

    kernel: str
    source: str
    grid: Index3
    block: Index3
    findings: list[Finding]  # faults, root cause first
    advice: list[Finding]  # no faults: slow accesses, harmless oddities
    totals: Counts  # every name in COUNTERS
    by_line: dict[int, Counts]  # here and below, a counter that is zero is left out
    by_array: dict[str, Counts]
    sites: list[Site]
    arrays: dict[str, Array]
    estimated: bool = False  # the counts were scaled up from a sample of the blocks
    finished: bool = True  # False if a fault cut the run, and so the counts, short
    blocks_run: int = 0
    output: str = ""  # what printf wrote
    notices: list[str] = field(default_factory=list)
    trace: Trace | None = None
    caveat: str = ""  # what the verdict rests on, if the launch was guessed
    parameters: tuple[str, ...] = ()  # the kernel's, by name
    # For each line whose branch singles out one lane, as `if (threadIdx.x == 0)` does: how often.
    lone_branches: dict[int, int] = field(default_factory=dict)
    lone_instructions: int = 0  # those that one lane of its warp ran alone
    extents: tuple[Extent, ...] = ()  # what it touched of the memory that outlives a launch
    garbage: Garbage = field(default_factory=Garbage)

    @property
    def intensity(self) -> float:
        """FLOPs for each byte that threads load from or store to global memory."""
        asked = sum(self.totals[f"global_{verb}_bytes"] for verb in ACTIONS)
        return self.totals["flops"] / asked if asked else 0.0

    def to_json(self) -> str:
        """Everything but the trace."""
        plain = ("kernel", "source", "grid", "block", "totals", "intensity", "by_line", "by_array")
        status = ("estimated", "finished", "blocks_run", "output", "notices")
        listed = ("findings", "advice")
        of_site = ("line", "array", "space", "action", "counts")
        return json.dumps(
            {
                "version": JSON_VERSION,
                **{name: [asdict(item) for item in getattr(self, name)] for name in listed},
                "sites": [{name: getattr(site, name) for name in of_site} for site in self.sites],
                **{name: getattr(self, name) for name in plain + status},
            },
            indent=2,
        )

    def __str__(self) -> str:
        return "\n".join(_text_lines(self))

    def __repr__(self) -> str:
        return f"<Report of {self.kernel}: {len(self.findings)} findings>"


def local_requests(counts: Counts) -> int:
    return counts.get("local_load_requests", 0) + counts.get("local_store_requests", 0)


def describe_counts(counts: Counts) -> list[str]:
    """The figures that a reader wants beside a line or an array, as short phrases."""
    phrases = []
    for verb in ACTIONS:
        if requests := counts.get(f"global_{verb}_requests"):
            sectors = counts[f"global_{verb}_sectors"]
            used = counts[f"global_{verb}_bytes_used"] / (sectors * SECTOR_BYTES)
            phrases.append(
                f"global {verb}: {counted(requests, 'request')}, "
                f"{counted(figure(sectors / requests), 'sector')} each, {used:.0%} used"
            )
    if wavefronts := counts.get("shared_wavefronts"):
        conflicts = counts.get("shared_conflicts", 0)
        phrases.append(f"shared: {wavefronts:,} wavefronts, {conflicts:,} conflicts")
    if local := local_requests(counts):
        phrases.append(f"local: {local:,} requests")
    if divergent := counts.get("divergent_branches"):
        phrases.append(f"{divergent:,} of {counts['branches']:,} branches diverge")
    if flops := counts.get("flops"):
        phrases.append(f"{flops:,} FLOP")
    return phrases


def shown_lines(count: int, notable: set[int], files: Source) -> Iterator[int | None]:
    """The numbers of the lines to list, with None for a gap. A short source is listed whole."""
    near = {line + step for line in notable for step in range(-_CONTEXT, _CONTEXT + 1)}
    near |= {files.starts[files.location(line).file] for line in near}
    for number in range(1, count + 1):
        if count <= _SHORT_SOURCE or number in near:
            yield number
        elif number == 1 or number - 1 in near:
            yield None


def _text_lines(report: Report) -> Iterator[str]:
    yield f"X-ray of {report.kernel}, grid {report.grid}, block {report.block}"
    yield from report.notices
    if report.estimated:
        yield f"Counts are estimated from {report.blocks_run:,} blocks; only those were checked."
    if not report.finished:
        yield "The run was cut short, so the counts are partial."
    yield from map(str, report.findings) if report.findings else ["No faults found."]
    yield from filter(None, [report.caveat])
    yield from (f"advice, {remark}" for remark in report.advice)
    yield ""
    blamed = {line for finding in report.findings for line in finding.lines}
    texts, files = report.source.rstrip("\n").split("\n"), Source.of(report.source)
    notable = {line for finding in report.advice for line in finding.lines} | blamed
    notable |= {line for line, counts in report.by_line.items() if describe_counts(counts)}
    for number in shown_lines(len(texts), notable, files):
        if number is None:
            yield "    ⋮ |"
            continue
        own = files.location(number + 1).line - 1  # 0 for the marker that names a header
        yield f"{'!' if number in blamed else ' '}{own or '':4} | {texts[number - 1]}".rstrip()
        for phrase in describe_counts(report.by_line.get(number, {})):
            yield f"      |     ^ {phrase}"
    yield ""
    for name, counts in report.by_array.items():
        if phrases := describe_counts(counts):
            yield f"{name}: {'; '.join(phrases)}"
    yield f"Total: {'; '.join([*describe_counts(report.totals), f'{report.intensity:.3g} FLOP/B'])}"
    if report.output:
        yield f"\nPrinted:\n{report.output.rstrip()}"
