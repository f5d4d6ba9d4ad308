"""The machine's state, as records that Python and compiled code both read.

Every field is an int64. A field that is said to be a table holds the table's address.
A set of lanes is a bit mask, lane 0 in the lowest bit.
"""

from typing import Any

import numpy as np

LANES = 32
ALL_LANES = 0xFFFFFFFF
CACHE_LINE = 64  # the CPU's; a vector that lies across two is slow to move
NOWHERE = 1 << 40  # an address in the program after every step

# What a step does to the flow of control.
COMPUTE, BRANCH, CONTROL = range(3)
LOAD, STORE, ATOMIC = range(3)
ACTIONS = ("load", "store", "atomic", "wait", "exit")
WAIT, EXIT = 3, 4
# How a value that was never written spreads through a step.
(
    SPREAD_BY_LANE,  # to all of the result
    SPREAD_SELECT,
    SPREAD_AND,
    SPREAD_OR,
    SPREAD_BITS,  # only to the bits that it is moved to
    SPREAD_CARRY,  # to its own bits and those above
    SPREAD_WARP,  # to the lanes whose results it changes
    SPREAD_WARP_BITS,
    SPREAD_NONE,
    SPREAD_USE,
) = range(10)
# What reading a flag gives: knowledge that a fence must still complete, or all of it at once.
OBSERVES, ACQUIRES = 1, 2

# An address names its region, so a stray index still tells which array it strayed from. A shared
# address fits 32 bits, as PTX requires. Generic addresses are the same numbers.
UNMAPPED, SHARED, LOCAL, CONSTANT, GLOBAL = range(5)
SPACES = ("unmapped", "shared", "local", "constant", "global")
REGION_NUMBERS = {
    SHARED: range(1, 128),
    LOCAL: range(256, 512),
    CONSTANT: range(512, 768),
    GLOBAL: range(768, 2048),
}
# Memory that outlives a launch has addresses low enough for a host process to map.
HEAP_REGIONS, HEAP_SHIFT = range(2048 + 32, 4096), 35
REGIONS = 4096
SHARED_SHIFT, REGION_SHIFT = 24, 40

# Why compiled code returned to Python.
RUNNING, FINISHED, STOPPED, HOST_CALL, YIELDED = range(5)

# Kinds of fault record.
(
    GARBAGE,  # stored, with the heap's region that it came from; or used, with its mark instead
    OUT_OF_BOUNDS,
    MISALIGNED,
    RACE,
    SAME_VALUE,
    STALE_READ,
    UNWRITTEN,
    UNFENCED,
    BUSY_REGISTER,
    DIFFERENT_BARRIERS,
    EXITED_EARLY,
    WARP_DEADLOCK,
    NOT_IN_MASK,
    MASKS_DIFFER,
    BARRIER_DEADLOCK,
    PART_OF_WARPGROUP,
    BAD_JUMP,
    BAD_BARRIER_NUMBER,
    BAD_BARRIER_COUNT,
    BARRIER_OPERANDS_DIFFER,
    BARRIER_COUNTS_DIFFER,
    VOTE_AT_COUNTED_BARRIER,
    BAD_MBARRIER_COUNT,
    TOO_MANY_ARRIVALS,
    INVALID_MBARRIER,
) = range(25)
FAULT_KINDS, FAULT_SLOTS = 25, 2048

# A stamp says who last touched a cell: time, thread, step.
STEP_BITS, THREAD_BITS = 18, 10
TIME_SHIFT = STEP_BITS + THREAD_BITS
STEP_MASK, THREAD_MASK = (1 << STEP_BITS) - 1, (1 << THREAD_BITS) - 1
TIMELESS = (1 << TIME_SHIFT) - 1
IN_FLIGHT = (1 << 35) - 1  # the time of a cp.async that has not been waited for
# An origin says where an unwritten value was read: mark, may it be padding, region, thread, step.
MAY_BE_PADDING, MARK_SHIFT = REGIONS << TIME_SHIFT, TIME_SHIFT + REGIONS.bit_length()
# A byte of global memory that is followed has 0 until it is WRITTEN. If its value was computed from
# unwritten bytes it has a mark instead, which tells their region: FIRST_MARK + number % MARKS.
WRITTEN, FIRST_MARK, MARKS = 1, 2, 254
ALL_PADDING = -1  # as a region's `padding`

MOST_OUTPUTS, MOST_INPUTS = 4, 12
UNWRITTEN_BYTE = 0xFF  # NaN in every float format, so that using it shows in a plain run too
DEFERRED_READS = 1 << 15
PENDING_COPIES = 1 << 20
CLOCK_NODES, CLOCK_FAN_BITS, CLOCK_WHO_BITS = 1 << 24, 3, 11
NAMED_BARRIERS = 16
# An mbarrier's word holds, from the top: the bytes to come, which may be negative; its phase's
# parity; the arrivals that a phase takes; and those to come.
EXPECTED_SHIFT, PHASE_SHIFT, BYTES_SHIFT = 20, 40, 41
GROUP_WARPS, WGMMA_GROUPS = 4, 8  # in a warpgroup; that a wait can leave in flight, and one more
CHUNK_BYTES = 16  # what wgmma and bulk copies move at once


def _record(names: str, is_hot: bool = False, /, **arrays: tuple[str, int]) -> np.dtype[Any]:
    """An array comes last, unless `names` gives it a place.

    A hot record fills an odd number of cache lines, so that a table of them uses the whole cache.
    """
    words = [word for line in names.split("\n") for word in line.partition("#")[0].split()]
    fields = [(name, *arrays.get(name, ("i8",))) for name in dict.fromkeys([*words, *arrays])]
    spare = (CACHE_LINE - np.dtype(fields).itemsize) % (2 * CACHE_LINE) // 8 if is_hot else 0
    return np.dtype(fields + [(f"_{number}", "i8") for number in range(spare)], align=True)


# What every step needs comes first, and then what every access needs, to share cache lines.
STEP = _record(
    """
    handler executions active_lanes
    straight                         # how many steps from here on only compute, with no guard
    operands
    offset address_mask
    leader                           # the first site of those that share its PATTERN
    site                             # numbers the accesses
    action spaces width address_size
    issued_width                     # after the assembler's merging
    period widths                    # or a cycle of them, as bit lengths of 3 bits each
    may_defer element_size outputs inputs
    helper                           # moves an access's data; finishes a warp-wide operation
    kind guard flip                  # the guard register's offset or -1; flip inverts it
    number divergent
    target is_latch spins            # of a branch; spins: its loop waits for another thread
    cycles                           # that it adds to its warp's clock
    waits                            # its loop only polls, perhaps for another block
    wanted wanted_flip               # like the guard, for the lanes whose load can race
    serialises                       # lanes that share an address take turns
    is_strong is_block_scoped        # an atomic, or a flag's access; for its own block only
    acquires releases                # of an access or a fence
    is_phased                        # an operation on an mbarrier
    ends_copy                        # it tells an mbarrier that a bulk copy has ended
    is_volatile is_uncached          # is_uncached: a load that goes past L1
    is_read_only                     # a load through the read-only cache
    has_effect                       # beyond the thread's own registers
    sizes                            # of the operands, as logarithms of 2 bits each
    sums output_table                # of a wgmma, whose outputs are too many for this record
    is_async is_matrix mode line spread
    """,
    True,
    operands=("i4", MOST_OUTPUTS + MOST_INPUTS),  # offsets in the warp's registers
)

WARP = _record(
    """
    number registers
    pc active meet                   # meet: the lowest address at which other ready lanes stand
    present alive ready resting at_barrier at_sync newly_exited
    waiting_lanes                    # those that last went round a loop that only polls
    spins latch                      # latch: the outermost loop that it has gone round
    cycles                           # its clock, from the start of its block
    spin_start read_at read_gap      # of a spin on the clock: when it began, and its last turn
    synced                           # when all its lanes last met in __syncwarp
    taint                            # a table of TAINT, one for each 32 bytes of registers
    at_wgmma multiplied              # lanes; the time before which its wgmmas have ended
    """,
    committed=("i8", WGMMA_GROUPS),  # the times of its last groups of wgmmas, the latest first
    lane_pc=("i4", LANES),
    wanted=("i8", LANES),  # whom each lane at a warp-wide operation waits for
)

REGION = _record(
    """
    space base size host writable
    stride                           # from one thread's copy to the next, for local memory
    column                           # in the table of counts
    shift                            # a cell is 1 << shift bytes
    shadow stamps                    # a table with so many stamps for each cell
    page                             # of the shadow: the last that was written to
    written_in deferred_in           # the last interval with a store; with a deferred read
    origins starts_unwritten         # a table: -block if written, an origin if tainted
    details                          # a table: a tainted cell's first offset, and its bits
    padding                          # if it may hold structs, their alignment
    written                          # a table, for global memory: 0, WRITTEN or a mark
    touched                          # a table: for each sector and action, a bit for each byte
    lowest highest                   # the sectors between which those bits lie
    flags                            # a table of FLAG, one for each cell
    chunks                           # a table of CHUNK
    claims                           # in a twin, its CLAIMS, if an access must go through those
    """
)

# What lasts for a whole launch.
LAUNCH = _record(
    """
    status budget work random is_xray has_faults
    named_barriers                   # a table of NAMED_BARRIER
    patterns                         # a table of PATTERN, one for each access
    steps step_count entry warps warp_count regions faults
    grid_x grid_y block_list block_count started
    block_registers left_at          # offsets of %ctaid, and of the line where a thread left
    first_cycle                      # what the clock shows as a block starts
    host_step host_lanes             # what Python is asked to do, at a HOST_CALL
    may_yield switches_left          # to another block: when waiting; at random
    batches                          # its BATCHES, once it has run for a while
    """
)

# The block that is running.
BLOCK = _record(
    """
    number serial is_open work_before  # serial: how many blocks had started, with this one
    warp runnable                    # the address of the warp that is running; a set of warps
    barrier votes arrivals last_votes last_arrivals
    interval                         # how many barriers it has passed
    strays exit_line exit_barrier
    spun_until                       # the latest cycle at which a warp spun on the clock
    idle idle_turns                  # the warps that only poll, and for how long
    named_waiters                    # the numbered barriers at which lanes wait
    wgmma_waiters                    # the first warp of each warpgroup in which lanes wait
    proxy_fenced                     # the time of its last proxy fence for shared memory
    """
)

# The load, store or atomic in progress.
ACCESS = _record(
    """
    region offsets lanes spaces_seen cost
    pattern start                    # the address of its PATTERN, or 0; then lane 0's offset
    """
)

# How a whole warp's addresses lay, the last time that a step ran. No result depends on it.
PATTERN = _record(
    """
    holder origin                    # the registers that hold it, or 0; their lane 0's offset
    before last                      # the least and the greatest offset that lane 0 may have
    region host watcher              # watcher: what is called before the data moves, or 0
    spacing                          # between neighbours in each run of lanes, or -1 if uneven
    gaps offsets
    serial after                     # how many patterns it has been; its bytes from lane 0's on
    phase cost                       # sectors, and bytes << 8, if it starts so far into a sector
    """,
    True,
    gaps=("i4", LANES),  # from lane 0's address to each lane's
    offsets=("i4", LANES),  # of the access in progress, if they are needed
)

# What only an X-ray keeps.
OBSERVER = _record(
    """
    by_space                         # a table of the function that observes each space
    counts columns sites memos deferred deferred_count scratch scratch_stamp
    now block_start interval_start block_times pair_synced
    copies copy_pool copies_used free_copy
    clocks acquired                  # a table of CLOCK; whether one grew since the last barrier
    nodes nodes_used levels nodes_owner first_fresh
    has_published is_saturated has_block_scope
    is_strict                        # only what PTX's memory model promises orders accesses
    global_proxy_fenced              # the time of the last proxy fence for global memory
    switches switch_count            # a table of (time, serial), for each block that is resumed
    tainted taint_slots
    tracing trace_block trace trace_count trace_limit
    """
)

# Addresses of functions that are compiled only when a kernel needs them.
SERVICES = _record(
    """
    settle_block inspect_barrier release_warp access hold_pattern claim_pattern observe_pattern
    mark_touched note_stray note_fault
    check_races judge_race check_read_only start_copy refresh_memo replay_reads tracer
    hand_over share_clocks settle_named release_to_barrier acquire_from_barrier check_reuse
    follow_taint follow_global propagate propagate_in_warp guess check_stored forget_taint
    trace_bits observe_shared observe_wgmma claim_registers note_part_of_warpgroup claim
    """
)

MACHINE = np.dtype(
    [
        ("launch", LAUNCH),
        ("block", BLOCK),
        ("access", ACCESS),
        ("observer", OBSERVER),
        ("services", SERVICES),
    ],
    align=True,
)

FAULT = _record(
    """
    key kind count time block interval
    step thread region offset other_step other_thread other_time
    exit_line exit_barrier           # if threads of the block had exited before a barrier
    """
)

TAINT = _record("lanes", origin=("i8", LANES), offset=("i8", LANES), bits=("i8", LANES))
COUNTS = _record(
    """
    requests cost ideal bytes bytes_used
    waste warp lanes                 # of the request that wasted most, as are the offsets
    """,
    offsets=("i4", LANES),
)

# From one turn of a loop to the next, a warp's shared addresses mostly just shift, if that.
MEMO = _record(
    """
    pattern start                    # the serial of a PATTERN that its offsets have; the first
    lanes cost ideal clean_in shift deferred_in region step turn
    """,
    True,
    offsets=("i4", LANES),
)

# A thread's pending asynchronous copies, as a list.
COPIES = _record("first last group")
COPY = _record("next group region offset width is_source")

# The stamp of the last bulk copy to 16 shared bytes, its agent, and each warpgroup's last read.
CHUNK = _record("copy copier", reads=("i8", LANES // GROUP_WARPS))

# What a thread knows of others' accesses. Each of known, near and far is the root of a clock.
CLOCK = _record(
    """
    serial known
    near far                         # seen in flags of this block and of any, awaiting a fence
    flag flag_stamp                  # the last flag that it read
    """,
    fences=("i8", 8),  # the last, and the last for the device: time, interval, synced, root
)
# What a flag's writes have released. An mbarrier keeps a root for each parity instead.
FLAG = _record("time writer", roots=("u4", 2))  # to the writer's block, and to the device
NAMED_BARRIER = _record(
    """
    serial root repeats
    expected awaits_all              # threads, or 0 between phases; whether one gave no count
    latest waiter                    # stamps: of the last arrival, and of the last that waits
    expected_before                  # in the previous phase
    """,
    # For each warp: two sets of lanes, and its arrival's stamp in this phase and in the previous.
    arrived=("i8", LANES),
    waiting=("i8", LANES),
    stamps=("i8", LANES),
    stamps_before=("i8", LANES),
)

BATCHES = _record(
    """
    size end seed                    # blocks in a batch; how many have started when this one ends
    duration ends_at                 # the time that is set aside for each, and this one's last
    resets reset_count               # a table of (target, source or 0 for zeros, bytes)
    twin round                       # the rest is a twin's: its number, and the ROUND
    batch grown                      # the blocks before this batch; a list of the claims it grew
    claims claims_used               # a log of CLAIM; the first on a line is followed by a copy
    lines stretches                  # that it claimed in this round; unbroken rows of those
    marks marks_used log_bytes       # a log of (start, end, bits) that it set in `touched`
    worst                            # for each COUNTS: (waste, the batch that first reached it)
    """
)
# What twins share while they run batches side by side.
ROUND = _record(
    """
    has_failed is_closing tag        # has_failed comes first, to be read at the record's address
    first now count                  # the blocks and the time before it; the most batches
    taken works                      # the address of how many have begun; a table of their steps
    arena advance                    # where the logs lie; the interpreter's address
    line_shift                       # a line is 1 << line_shift cells
    budget usual_log_bytes most_block_work
    """
)
# A twin's way into a region.
CLAIMS = _record(
    """
    heads touched                    # a table with the head of each line's list; the region's
    latest start size                # the CLAIM that it used last, and the bytes of that line
    open_in                          # the batch in which an access there need only join that
    """
)
CLAIM = _record(
    """
    head region line twin next       # next: an offset in the arena, or 0 for the line's first
    grew_in next_grown               # its sets of cells follow
    """
)

EVENT = _record(
    "step warp interval lanes region cost", offsets=("i8", LANES), data=("u1", LANES * 16)
)
