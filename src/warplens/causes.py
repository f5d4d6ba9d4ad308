"""Every cause of a fault that the executor finds, in a kernel or in a program, and what to try.

A message is worded once, where the fault is found, with its lines named by `Lines`. Other code
asks for a finding's cause and locations, and never reads its words.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from enum import StrEnum, auto

from warplens.report import Access, Finding, Kind
from warplens.source import Source

_EVERY_THREAD = "Every thread of a block must reach the same `__syncthreads()`"
_SECOND_LAUNCH = "split the work into two launches"
_WAIT_FOR_WGMMA = "Commit the wgmma, and wait for its group (`wgmma.wait_group`)"
_DYNAMIC_SIZE = "it counts bytes, not elements. Or check the index."
_IN_BYTES = "Sizes are in bytes, not elements: multiply by sizeof."
_RETURNS_EARLY = "A launch or an Async call returns before its work is done."
_LINK_STREAMS = (
    "record an event after the first, and make the other stream wait with cudaStreamWaitEvent."
)
_WAIT_FOR_EVENT = "Call cudaEventSynchronize on the later event first."
_BOTH_SIZES = "Sizes are in bytes: check this one, and the allocation's."


class Cause(StrEnum):
    """Each equals its name in lower case, and has a kind and a suggestion, with blanks to fill."""

    kind: Kind
    suggestion: str

    def __new__(cls, name: str, kind: Kind, suggestion: str = "") -> "Cause":
        cause = str.__new__(cls, name)
        cause._value_, cause.kind, cause.suggestion = name, kind, suggestion
        return cause

    def __repr__(self) -> str:
        return repr(self.value)

    # fmt: off
    # Accesses outside an array, or across a boundary
    INDEX_OUT_OF_BOUNDS = auto(), Kind.OUT_OF_BOUNDS, (
        "Add a bounds check, and check the index and the array's size."
    )
    INDEX_PAST_ARRAY = auto(), Kind.OUT_OF_BOUNDS, (
        "Check the loop's bound and the index against the array's size."
    )
    INDEX_PAST_ROW = auto(), Kind.OUT_OF_BOUNDS, (
        "It lands in another row. Check the index, and the order of the array's dimensions."
    )
    ADDRESS_IN_NO_ARRAY = auto(), Kind.OUT_OF_BOUNDS, (
        "Look for a null pointer, or an index that has overflowed or was never set."
    )
    FREED_ARRAY = auto(), Kind.OUT_OF_BOUNDS, (
        "A NumPy array is on the device for one launch only. Pass it to this launch too."
    )
    WRITE_TO_CONST = auto(), Kind.OUT_OF_BOUNDS, "Write to an output instead."
    PAST_DYNAMIC_SHARED = auto(), Kind.OUT_OF_BOUNDS, (
        f"Raise the third value in `<<< >>>`, or `shared_mem`: {_DYNAMIC_SIZE}"
    )
    BAD_DESCRIPTOR = auto(), Kind.OUT_OF_BOUNDS, (
        "Check the descriptor's start and its two offsets, which all count in 16 bytes."
    )
    BAD_FUNCTION_POINTER = auto(), Kind.OUT_OF_BOUNDS, "Check the function pointer."
    MISALIGNED_ACCESS = auto(), Kind.MISALIGNED, (
        "A {width}-byte access must start on a multiple of {width} bytes. Check that the array "
        "and each of its rows do, or go element by element where they do not."
    )
    MISALIGNED_BULK_COPY = auto(), Kind.MISALIGNED, (
        "A bulk copy's two addresses and its size must all be multiples of {width} bytes."
    )

    # Values that nothing wrote
    UNSET_VARIABLE = auto(), Kind.UNINITIALIZED_READ, (
        "A variable starts as garbage, even if the output looks right this time. Give it a value "
        "where it is declared: `= 0` for a sum, or `= {{}}` for an array."
    )
    UNWRITTEN_CELL = auto(), Kind.UNINITIALIZED_READ, (
        "It starts as garbage. Write every cell first, with 0 where there is no data."
    )
    UNWRITTEN_DEVICE_MEMORY = auto(), Kind.UNINITIALIZED_READ, (
        "New device memory holds garbage. Copy data to it, or clear it with cudaMemset."
    )
    UNSET_MBARRIER = auto(), Kind.UNINITIALIZED_READ, (
        "Let one thread initialise it, and call `__syncthreads()` before any thread uses it."
    )
    SHUFFLE_FROM_ABSENT_LANE = auto(), Kind.UNINITIALIZED_READ, (
        "Keep all 32 lanes alive and in the mask, and give the idle ones a neutral value."
    )

    # Races within a block
    NO_BARRIER = auto(), Kind.RACE, "Put a `__syncthreads()` between the two."
    NO_BARRIER_BETWEEN_ITERATIONS = auto(), Kind.RACE, (
        "Put another `__syncthreads()` after {last}, where no iteration of the loop on {loop} can "
        "skip it."
    )
    NO_BARRIER_WITHIN_STATEMENT = auto(), Kind.RACE, (
        "In a loop, end each iteration with {barrier}, outside any `if`. If the race stays, read "
        "into a variable, call {barrier}, and only then write."
    )
    THREADS_SHARE_ELEMENT = auto(), Kind.RACE, (
        "Give each element to one thread, use an atomic, or separate the two with {barrier}."
    )

    # A race between any two threads, which no barrier or atomic would fix
    PAST_END_OF_ROW = auto(), Kind.RACE, (
        "Give the column a bounds check of its own, and check that the index multiplies the row "
        "by the length of a row."
    )

    # Races between blocks, and hand-overs through flags
    BLOCKS_SHARE_ELEMENT = auto(), Kind.RACE, (
        f"Give each element to one thread, use an atomic, or {_SECOND_LAUNCH}."
    )
    BLOCKS_IN_ANY_ORDER = auto(), Kind.RACE, (
        f"Blocks run in any order, so {_SECOND_LAUNCH}. Or let the first block call "
        "`__threadfence()` and then set an atomic flag, which the second must see."
    )
    INCOMPLETE_HAND_OVER = auto(), Kind.RACE, (
        "The first access must come before a `__threadfence()` and then an atomic write to a flag "
        "or lock, with a `__syncthreads()` first if another thread sets it. The second must come "
        f"after a test of that same flag, and a `__threadfence()`. Or {_SECOND_LAUNCH}."
    )
    NARROW_ATOMIC = auto(), Kind.RACE, (
        "Use the atomic without `_block`, or give it the scope `.gpu`."
    )
    NARROW_SCOPE = auto(), Kind.RACE, (
        "Use `__threadfence()`, or the scope `.gpu`. `__threadfence_block()` and `.cta` order "
        "nothing for other blocks, and nor does `.cluster` in a launch without clusters."
    )
    WRONG_DIRECTION = auto(), Kind.RACE, (
        "The first thread must release before or as it sets the flag, and the second must acquire "
        "as or after it reads the flag. `.acq_rel` and `__threadfence()` do both."
    )
    RESTRICTED_FENCE = auto(), Kind.RACE, (
        "Ordinary data needs an ordinary fence: `__threadfence()`, or `fence.acq_rel.gpu`."
    )
    STALE_READ_ONLY_CACHE = auto(), Kind.RACE, (
        "Use `__ldg` and `const __restrict__` only for data that the kernel never writes."
    )

    # Races with what goes on beside the threads
    UNFINISHED_COPY = auto(), Kind.RACE, (
        "Wait for the copy's group, and then call `__syncthreads()`, before {use}."
    )
    UNFINISHED_BULK_COPY = auto(), Kind.RACE, (
        "Wait at the copy's mbarrier first; `__syncthreads()` does not wait for a copy. Check the "
        "wait's parity, and that the mbarrier expects the bytes of all its copies."
    )
    UNFINISHED_WGMMA = auto(), Kind.RACE, (
        f"{_WAIT_FOR_WGMMA} first. A writer in another warpgroup must then wait for it at a "
        "barrier."
    )
    BUSY_REGISTER = auto(), Kind.RACE, f"{_WAIT_FOR_WGMMA} before this line."
    UNFINISHED_COPY_BEFORE_ASYNC = auto(), Kind.RACE, (
        "Wait for the copy's group, and then put a `__syncthreads()` or an mbarrier between the "
        "two."
    )
    NO_BARRIER_BEFORE_ASYNC = auto(), Kind.RACE, (
        "Put a `__syncthreads()` or an mbarrier between the two."
    )
    NO_PROXY_FENCE = auto(), Kind.RACE, (
        "{reader} reads {space} memory through the async proxy. Call `fence.proxy.async` after "
        "the stores, and before the barrier."
    )

    # Barriers and warp-wide operations
    DIVERGENT_BARRIER = auto(), Kind.BARRIER_DIVERGENCE, (
        f"{_EVERY_THREAD}, the same number of times. Put the `if` around the work only."
    )
    RETURN_BEFORE_BARRIER = auto(), Kind.BARRIER_DIVERGENCE, (
        f"{_EVERY_THREAD}. Keep them all alive, and bounds-check the loads and the final store."
    )
    TOO_FEW_ARRIVE = auto(), Kind.BARRIER_DIVERGENCE, (
        "Check the barrier's number and its count of threads, in every warp that uses it."
    )
    BAD_BARRIER_NUMBER = auto(), Kind.BARRIER_DIVERGENCE, (
        "Use a number from 1 to 15; `__syncthreads()` is barrier 0."
    )
    BAD_BARRIER_COUNT = auto(), Kind.BARRIER_DIVERGENCE, (
        "Count the threads of the warps that take part, 32 for each warp, even if some lanes are "
        "idle."
    )
    BARRIER_OPERANDS_DIFFER = auto(), Kind.BARRIER_DIVERGENCE, (
        "A warp arrives as one, so compute the number and the count from the warp's index."
    )
    BARRIER_COUNTS_DIFFER = auto(), Kind.BARRIER_DIVERGENCE, (
        "All who meet at a barrier must give the same count. Give each group its own number, from "
        "1 to 15; `__syncthreads()` is barrier 0, for the whole block."
    )
    VOTE_AT_COUNTED_BARRIER = auto(), Kind.BARRIER_DIVERGENCE, (
        "Let every thread of the block make the same call, and give the other barrier a number "
        "from 1 to 15."
    )
    BAD_MBARRIER_COUNT = auto(), Kind.BARRIER_DIVERGENCE, (
        "Initialise the mbarrier with the number of arrivals that complete one phase."
    )
    TOO_MANY_ARRIVALS = auto(), Kind.BARRIER_DIVERGENCE, (
        "The arrivals of one phase must add up to the count that the mbarrier starts with."
    )
    INVALID_MBARRIER = auto(), Kind.BARRIER_DIVERGENCE, (
        "Let one thread invalidate an mbarrier, after a barrier that follows its last use. To use "
        "it again, initialise it again."
    )
    WRONG_MASK = auto(), Kind.BARRIER_DIVERGENCE, (
        "Every lane in the mask must make the same call, and no other lane may."
    )
    MASKS_DIFFER = auto(), Kind.BARRIER_DIVERGENCE, (
        "Every lane that a mask names must pass the same mask, or the warp may hang."
    )
    PART_OF_WARPGROUP = auto(), Kind.BARRIER_DIVERGENCE, (
        "All 128 threads from a multiple of 128 on must reach the same wgmma."
    )

    # Kernels that do not end, or end early
    ENDLESS_LOOP = auto(), Kind.HANG, (
        "Check that the counter moves towards the bound by a step that is not 0, and that an "
        "unsigned one is not expected to go below 0."
    )
    COUNTER_NOT_ASSIGNED = auto(), Kind.HANG, (
        "The step must assign to it, as `{counter} += …` does."
    )
    VERY_LONG_LOOP = auto(), Kind.HANG, (
        "Check that its condition can become false, and that whatever it waits for is written. If "
        "it is only long, try less data."
    )
    FLAG_NEVER_SET = auto(), Kind.HANG, (
        "Check that the flag is set, or the lock released, on every path."
    )
    MBARRIER_NEVER_COMPLETES = auto(), Kind.HANG, (
        "Check the count that the mbarrier starts with, that the bytes which it expects are those "
        "that its copies bring, and the wait's parity."
    )
    FAILED_ASSERTION = auto(), Kind.ASSERTION
    TRAP = auto(), Kind.ASSERTION
    NOT_COOPERATIVE = auto(), Kind.ASSERTION, (
        "`grid.sync()` does that unless the launch is by `cudaLaunchCooperativeKernel`."
    )

    # A kernel's faults that a program's host code explains
    SMALL_THIRD_ARGUMENT = auto(), Kind.OUT_OF_BOUNDS, (
        f"Launch with a larger third argument in `<<< >>>`: {_DYNAMIC_SIZE}"
    )
    ALLOCATED_IN_ELEMENTS = auto(), Kind.OUT_OF_BOUNDS, _IN_BYTES
    NOT_ALLOCATED = auto(), Kind.OUT_OF_BOUNDS, (
        "Allocate it with cudaMalloc(&pointer, bytes) first."
    )
    FILLED_IN_ELEMENTS = auto(), Kind.UNINITIALIZED_READ, _IN_BYTES
    NOT_FILLED = auto(), Kind.UNINITIALIZED_READ, (
        "cudaMalloc does not clear memory. Fill it with cudaMemcpy or cudaMemset first."
    )
    NOT_SEEDED = auto(), Kind.UNINITIALIZED_READ, (
        "Call curand_init on each state in a kernel first. A state of zeros is not random."
    )
    USE_AFTER_FREE = auto(), Kind.INVALID_POINTER, "Free memory after its last use."
    HOST_POINTER_IN_KERNEL = auto(), Kind.INVALID_POINTER, (
        "A kernel can reach only device, managed and pinned memory. Pass the pointer from "
        "cudaMalloc; the same holds for pointers inside structs. For a __device__ variable, use "
        "cudaGetSymbolAddress."
    )
    FAULT_IN_PLAIN_RUN = auto(), Kind.ERROR, "X-ray it to learn more."

    # What cuBLAS and cuRAND are given
    HOST_POINTER_IN_LIBRARY = auto(), Kind.INVALID_POINTER, (
        "Copy the data to the device, and pass the pointer from cudaMalloc. A batch's table of "
        "pointers must be there too, and with CUBLAS_POINTER_MODE_DEVICE so must single numbers."
    )
    SCALAR_ON_DEVICE = auto(), Kind.INVALID_POINTER, (
        "Pass the address of a host variable, or set CUBLAS_POINTER_MODE_DEVICE."
    )
    MATRIX_PAST_ALLOCATION = auto(), Kind.OUT_OF_BOUNDS, (
        "Check the sizes, which count elements, against the allocation's, which counts bytes."
    )
    MISALIGNED_MATRIX = auto(), Kind.MISALIGNED, "Check the pointer's offset, and the type."
    OUTPUT_OVER_INPUT = auto(), Kind.RACE, "Give the result an array of its own."
    SHORT_LEADING_DIMENSION = auto(), Kind.FAILED_CALL, (
        "cuBLAS stores a matrix column by column, so its leading dimension is at least its number "
        "of rows. To multiply matrices that are stored by rows, swap A with B, and m with n."
    )

    # The host code's own faults
    DEVICE_POINTER_ON_HOST = auto(), Kind.INVALID_POINTER, (
        "Only kernels can. Copy it with cudaMemcpy, or allocate it with cudaMallocManaged."
    )
    FREED_AS_HOST_MEMORY = auto(), Kind.INVALID_POINTER, "Free it with {call}."
    NOT_HOST_MEMORY = auto(), Kind.INVALID_POINTER, "Check its pointers, and its size in bytes."
    HOST_PAST_ALLOCATION = auto(), Kind.OUT_OF_BOUNDS, "Sizes are in bytes: multiply by sizeof."
    COPY_PAST_HOST_BUFFER = auto(), Kind.OUT_OF_BOUNDS, _BOTH_SIZES
    COPY_AT_VARIABLE = auto(), Kind.OUT_OF_BOUNDS, "Pass `{elements}`, which points to the data."
    FETCH_OF_UNWRITTEN = auto(), Kind.UNINITIALIZED_READ, (
        "Check that a kernel stores its results there, and the order of the copy's pointers."
    )
    HOST_BAD_ACCESS = auto(), Kind.ERROR, (
        "Look for a null pointer, an index out of bounds, or a huge array on the stack."
    )
    DAMAGED_STACK = auto(), Kind.ERROR, "Look for a copy or a loop that overruns a local array."
    HOST_SIGNAL = auto(), Kind.ERROR

    # Missing waits
    HOST_TOO_EARLY = auto(), Kind.RACE, (
        f"{_RETURNS_EARLY} Call cudaDeviceSynchronize() or cudaStreamSynchronize first."
    )
    REFILLED_TOO_EARLY = auto(), Kind.RACE, (
        f"{_RETURNS_EARLY} Wait for the stream, or for an event recorded after it, before you "
        "change the buffer. Or give each batch its own buffer."
    )
    RELEASED_TOO_EARLY = auto(), Kind.RACE, (
        f"{_RETURNS_EARLY} Wait for the stream, then call cudaHostUnregister, and free the memory "
        "last."
    )
    CALLBACK_TOO_EARLY = auto(), Kind.RACE, (
        f"A callback waits only for its own stream. Put both on one stream. Or {_LINK_STREAMS}"
    )
    STREAMS_SHARE_MEMORY = auto(), Kind.RACE, (
        f"Put both on one stream, or give each stream its own part. Or {_LINK_STREAMS}"
    )
    NON_BLOCKING_STREAM = auto(), Kind.RACE, (
        "The default stream and a cudaStreamNonBlocking stream do not wait for each other. Put "
        f"both on one stream. Or {_LINK_STREAMS}"
    )
    EVENT_NOT_REACHED = auto(), Kind.FAILED_CALL, _WAIT_FOR_EVENT
    EVENT_NOT_AWAITED = auto(), Kind.MISSING_WAIT, _WAIT_FOR_EVENT
    EVENTS_ON_OTHER_STREAM = auto(), Kind.MISSING_WAIT, (
        "Record both events on the stream that does the work: cudaEventRecord(event, stream)."
    )
    TIMER_TOO_EARLY = auto(), Kind.MISSING_WAIT, (
        "Call cudaDeviceSynchronize() before you read the clock."
    )

    # Runtime calls that return an error
    BAD_ARGUMENT = auto(), Kind.FAILED_CALL
    NULL_ARGUMENT = auto(), Kind.FAILED_CALL, "Check its pointers, and its size in bytes."
    HUGE_SIZE = auto(), Kind.FAILED_CALL, (
        "A negative count, or one that overflowed, becomes a huge size."
    )
    DOUBLE_FREE = auto(), Kind.FAILED_CALL, "Free each allocation once."
    WRONG_FREE = auto(), Kind.FAILED_CALL, (
        "cudaFree goes with cudaMalloc, cudaFreeHost with cudaMallocHost, and free with malloc."
    )
    FREE_INSIDE_ALLOCATION = auto(), Kind.FAILED_CALL, "Free the pointer that the allocation gave."
    NOT_PINNED = auto(), Kind.FAILED_CALL, (
        "Allocate it with cudaHostAlloc, or pass it to cudaHostRegister."
    )
    REGISTERED_TWICE = auto(), Kind.FAILED_CALL, (
        "Call cudaHostUnregister first. Freeing the memory does not unregister it."
    )
    COPY_WITH_NULL = auto(), Kind.FAILED_CALL, "Allocate it first."
    COPY_PAST_ALLOCATION = auto(), Kind.FAILED_CALL, _BOTH_SIZES
    COPY_WIDER_THAN_PITCH = auto(), Kind.FAILED_CALL, "Widths and pitches are in bytes."
    WRONG_COPY_DIRECTION = auto(), Kind.FAILED_CALL, (
        "The destination comes first, then the source. Pass the pointers, not their addresses. "
        "For a __device__ variable, use cudaMemcpyToSymbol or FromSymbol."
    )
    MEMSET_ON_HOST = auto(), Kind.FAILED_CALL, "Use memset for that."
    NOT_A_SYMBOL = auto(), Kind.FAILED_CALL, (
        "Pass the variable itself: no quotes, no & and no index."
    )
    EVENT_NOT_CREATED = auto(), Kind.FAILED_CALL, "Call cudaEventCreate first."
    EVENT_NOT_RECORDED = auto(), Kind.FAILED_CALL, "Call cudaEventRecord on both."
    TOO_MANY_REGISTERS = auto(), Kind.FAILED_CALL, (
        "Use a smaller block, or keep fewer values in each thread."
    )
    TOO_MUCH_SHARED = auto(), Kind.FAILED_CALL, (
        "Ask for more with cudaFuncSetAttribute, or use less."
    )
    COOPERATIVE_GRID_TOO_LARGE = auto(), Kind.FAILED_CALL, "Size the grid by an occupancy query."

    # Oddities, which are advice and no faults
    HARMLESS_RETURN = auto(), Kind.EARLY_RETURN, (
        "Check that they had no work left to do after the barrier."
    )
    SAME_VALUE_WRITTEN = auto(), Kind.REPEATED_WRITE, (
        "That is harmless only if the values are always equal; one of the writes would do."
    )
    COMPILER_WARNING = auto(), Kind.COMPILER_WARNING
    FILLED_BY_BYTE = auto(), Kind.WRONG_FILL, (
        "It repeats one byte, which suits 0. For another value, use a kernel or copy from the host."
    )
    LEAK_IN_LOOP = auto(), Kind.LEAK, (
        "A long run would use up the memory. Free it in each iteration, or allocate it only once."
    )
    SIZE_OF_POINTER = auto(), Kind.SHORT_COPY, (
        "Multiply the number of elements by the size of one, as in `n * sizeof(float)`."
    )
    UNWRITTEN_TAIL = auto(), Kind.SHORT_COPY, (
        "If they are not spare, check the upload's size, and that the grid rounds up."
    )
    FETCHED_IN_ELEMENTS = auto(), Kind.SHORT_COPY, "Sizes are in bytes: multiply by sizeof."
    # fmt: on


class Lines:
    """Names a source's lines for messages, each as counted in its own file, and makes findings."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def name(self, line: int) -> str:
        """Such as "line 14", or "line 3 of helper.cuh". Line 0 is a library's."""
        return f"line {self._source.location(line)}" if line else "a line outside your source"

    def subject(self, line: int) -> str:
        """The same, to start a sentence."""
        name = self.name(line)
        return name[0].upper() + name[1:]

    def listed(self, lines: Sequence[int]) -> str:
        if len(lines) > 1 and not any(self._source.location(one).is_in_header for one in lines):
            return f"lines {' and '.join(map(str, lines))}"
        return " and ".join(map(self.name, lines))

    def finding(
        self,
        cause: Cause,
        lines: Iterable[int],
        message: str,
        accesses: Sequence[Access] = (),
        remarks: Sequence[str] = (),
        **blanks: object,
    ) -> Finding:
        """`blanks` complete the cause's suggestion, and `remarks` follow it."""
        suggestion = " ".join(filter(None, [cause.suggestion.format(**blanks), *remarks]))
        finding = Finding(cause.kind, (), message, suggestion, tuple(accesses), cause)
        return self.placed(finding, lines)

    def placed(self, finding: Finding, lines: Iterable[int]) -> Finding:
        """The finding, on those of these lines that are known."""
        numbers = tuple(sorted(set(lines) - {0}))
        locations = tuple(map(self._source.location, numbers))
        return dataclasses.replace(finding, lines=numbers, locations=locations)
