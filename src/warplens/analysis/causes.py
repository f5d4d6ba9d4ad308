"""The one catalogue of what makes a right kernel slow, and of what to try against each cause.

`counters` finds causes in an X-ray, and `limits` in the time model. The X-ray's remarks, the
checklist, predictions and whole programs all take their words from here. A cure changes the
kernel or its launch, and never the problem, whose size is often not the reader's to choose.
"""

from dataclasses import dataclass
from enum import Enum

from warplens.report import SECTOR_BYTES

TOPICS = ("coalescing", "divergence", "occupancy", "reuse", "coarsening", "algorithm")
COALESCING, DIVERGENCE, OCCUPANCY, REUSE, COARSENING, ALGORITHM = TOPICS
OK, LOOK, FIX = "ok", "look", "fix"

_FROM_DATA = "the addresses come from the data, and follow no regular stride"


class Cause(Enum):
    """Each has the checklist's topic that it belongs to, if any, and its cure as a clause."""

    def __init__(self, topic: str, cure: str) -> None:
        self.topic, self.cure = topic, cure

    COLUMN_WALK = (
        COALESCING,
        "let threadIdx.x walk along a row, so that neighbouring threads touch neighbouring "
        "addresses, or turn the corner in shared memory",
    )
    NARROW_COLUMN_WALK = (
        COALESCING,
        "make the block 32 threads wide, and let threadIdx.x walk along a row: either alone leaves "
        "a warp spread over several rows",
    )
    CORNER = (
        COALESCING,
        "the loads and the stores go in different directions, and no block shape suits both, so "
        "turn the corner in shared memory: fill a tile by rows, and read it by columns",
    )
    EXCHANGED_AXES = (
        COALESCING,
        "a warp lies down a column, in global memory as in the tile, so let threadIdx.x pick the "
        "column and threadIdx.y the row",
    )
    STRIDE = (
        COALESCING,
        "let neighbouring threads touch neighbouring addresses, with a thread's own elements a "
        "block apart, and each field of a struct in an array of its own",
    )
    NARROW_BLOCK = (
        COALESCING,
        "the block is so narrow that a warp covers several rows, so make it 32 threads wide",
    )
    SHORT_ROWS = (
        COALESCING,
        "a warp touches only a few adjacent elements in each of several rows, so give it more of "
        "each row, as a wider tile does, or pack short rows so that one begins where another ends",
    )
    SHORT_ROW_REREADS = (
        COALESCING,
        "a warp takes only a few adjacent elements from each of several rows, and they are read "
        "many times, so first copy a longer piece of each row into a shared tile, and read that",
    )
    MISALIGNED = (
        COALESCING,
        "the threads touch adjacent elements, but start in the middle of a sector, so start each "
        f"warp, and each row, at a multiple of {SECTOR_BYTES} bytes",
    )
    MISALIGNED_REREADS = (
        COALESCING,
        "the threads touch adjacent elements, but start in the middle of a sector, so load them "
        "once into a shared tile, from an aligned start",
    )
    SKIPPED_ELEMENTS = (
        COALESCING,
        "only some lanes take part, and the elements between theirs are moved for nothing, so "
        "store the wanted elements side by side",
    )
    UNUSED_BETWEEN = (
        COALESCING,
        "no thread uses the elements between those of neighbouring threads, so store the wanted "
        "elements side by side",
    )
    OUT_OF_STEP = (
        COALESCING,
        "the lanes run different numbers of iterations, and unrolling has taken them out of step, "
        "so time it with and without `#pragma unroll 1`: the unrolled loop is often still faster",
    )
    GATHER = (
        COALESCING,
        f"{_FROM_DATA}, so reorder the data or the work, until a warp's addresses lie close "
        "together",
    )
    SCATTERED_ATOMICS = (
        COALESCING,
        f"{_FROM_DATA}; if many updates go to the same elements, combine them in shared memory",
    )
    SEVERAL_LINES = COALESCING, "let a warp touch one longer run of adjacent addresses"
    PARTLY_WRITTEN = (
        COALESCING,
        f"let each warp write whole sectors, from a multiple of {SECTOR_BYTES} bytes, or longer "
        "runs",
    )
    FAR_PIECES = COALESCING, "let each block cover longer runs of adjacent addresses"
    REPEATED_STORES = COALESCING, "write each result once, in whole lines"

    BRANCH = DIVERGENCE, "arrange the work so that all 32 lanes of a warp take the same side"
    UNEVEN_LOOP = DIVERGENCE, "give the lanes of a warp about the same number of iterations"
    ONE_LANE = DIVERGENCE, "one lane does much work while the others wait, so share it among them"
    EDGE = (
        DIVERGENCE,
        "these lanes lie outside the problem, so choose a block that fits its shape",
    )
    PART_OF_A_WARP = DIVERGENCE, "make the block a multiple of 32 threads"
    UNEVEN_BLOCKS = DIVERGENCE, "share the work out more evenly among the blocks"

    IDLE_SMS = OCCUPANCY, "split the work into more blocks, with less in each"
    FEW_BLOCKS = OCCUPANCY, "the SMs have room for more threads, so give each thread less work"
    FEW_COMBINING_THREADS = (
        OCCUPANCY,
        "the SMs have room for more threads, but every further block would add atomic updates, so "
        "keep the number of blocks, and give each more threads",
    )
    BLOCK_SIZE = OCCUPANCY, "choose a block size that fills the SM, such as 128 or 256 threads"
    SHARED_BYTES = OCCUPANCY, "use less shared memory per thread"
    REGISTERS = OCCUPANCY, "keep fewer values per thread, or set `__launch_bounds__`"
    BUSY_THREADS = (
        OCCUPANCY,
        "each thread has enough work to hide latency by itself, so measure before you tune",
    )
    SPILLS = OCCUPANCY, "spilled registers live in memory, so keep fewer values per thread"
    LOCAL_ARRAY = (
        OCCUPANCY,
        "index the array with numbers that are known at compile time, so that it stays in "
        "registers",
    )

    REREADS = REUSE, "load each value once, and reuse it from a shared tile or a register"
    CACHED_REREADS = (
        REUSE,
        "L1 serves these repeats, and has time to spare, so a tile may gain nothing or even lose: "
        "try it last, and measure",
    )
    SMALL_TILES = REUSE, "reuse more of what a block loads, with larger tiles"
    ROWS_SHARE_BANKS = (
        REUSE,
        "the bank conflicts are between the tile's rows, so change its padding, and measure",
    )
    STRIDE_IN_BANKS = (
        REUSE,
        "the bank conflicts come from the stride between threads, so let neighbouring threads use "
        "neighbouring words, or make the stride an odd number of words (for `float4`s, use "
        "neighbouring `float4`s, or an odd number of those)",
    )
    BANKS_BY_CHANCE = "", f"{_FROM_DATA}, so no layout is likely to help"

    ONE_OUTPUT = (
        COARSENING,
        "give each thread several outputs, which share their loads and their indices",
    )
    LITTLE_SHARING = (
        COARSENING,
        "each thread has several outputs already, so let each loaded value serve more of them: "
        "extend its patch of outputs in each direction in which neighbours share inputs, which for "
        "a matrix product means a square, or a larger square",
    )
    LITTLE_SHARING_IN_1D = (
        COARSENING,
        "each thread has several outputs already, so let each loaded value serve more of them: "
        "make them neighbours, or more neighbours, and store four at a time as one vector",
    )
    NO_THREADS_TO_SPARE = (
        COARSENING,
        "more outputs per thread would leave the SMs too few threads, so move a matrix product to "
        "the tensor cores, or let neighbouring lanes read the same shared values",
    )
    STEPS_IN_SHARED = (
        COARSENING,
        "each value passes through shared memory many times, so combine several elements in a "
        "thread's registers first, and use shuffles within a warp",
    )
    ONE_LOAD = COARSENING, "give each thread several elements, to keep more loads in flight"
    LOADS_IN_TURN = (
        COARSENING,
        "keep more loads in flight, by issuing several of a thread's loads before it uses any",
    )
    CHAINED_WORK = COARSENING, "interleave work whose results do not depend on each other"
    TINY_BLOCKS = COARSENING, "use fewer blocks, with several elements for each thread"
    BARRIERS = COARSENING, "do more work between barriers, or use smaller blocks"
    MANY_BARRIERS = (
        COARSENING,
        "give each thread several elements, so that it does more work between barriers",
    )
    SHORT_LOOP = (
        COARSENING,
        "unroll it, with a constant number of iterations and `#pragma unroll`",
    )

    ATOMICS = ALGORITHM, "combine the updates within a warp or a block first"
    COMBINED_ATOMICS = (
        ALGORITHM,
        "each block already combines its updates, so use fewer blocks, with more elements per "
        "thread",
    )
    DOUBLES = (
        ALGORITHM,
        "if `float` is precise enough, use it: write `1.0f` for `1.0`, and `sinf` for `sin`",
    )
    MATHS = (
        ALGORITHM,
        "its division, remainder or maths function takes many instructions, so work it out less "
        "often, or use a fast form, as `__expf` is of `expf`",
    )
    FAST_MATHS = (
        ALGORITHM,
        "its maths function is a fast form already, so work it out less often, such as once for "
        "several outputs",
    )
    ARITHMETIC = (
        ALGORITHM,
        "to go much faster it must do less arithmetic, or move it to the tensor cores",
    )
    TENSOR_CORES = ALGORITHM, "to go much faster it needs fewer products, or a faster kind"
    WARPGROUPS_IN_STEP = (
        ALGORITHM,
        "take the block's barrier out of the loop, so that one warpgroup multiplies while the "
        "others copy or add up",
    )
    IDLE_TENSOR_CORES = (
        ALGORITHM,
        "keep more work ready for them, with more buffers or larger tiles",
    )
    NARROW_WGMMA = ALGORITHM, "make each `wgmma` wider, or give it A in registers"
    CONSTANTS_BY_LANE = ALGORITHM, "let a warp read one constant address at a time"

    TINY_PROBLEM = "", "the problem is too small to show the kernel's own speed"
    MANY_LAUNCHES = "", "make fewer launches, by doing several steps in each"
    BYTES = "", "to go much faster it must move fewer bytes"

    @property
    def suggestion(self) -> str:
        """The cure, as a sentence."""
        return f"{self.cure[0].upper()}{self.cure[1:]}."


@dataclass(frozen=True)
class Advice:
    """A cause, where it shows, and how surely it costs time."""

    cause: Cause
    lines: tuple[int, ...] = ()
    status: str = LOOK  # FIX nearly always costs time; only a measurement can settle LOOK


def grade(value: float, look: float, fix: float) -> str:
    return FIX if value >= fix else LOOK if value >= look else OK
