"""The six speed challenges of the practice notebook.

A level's limit lies between the predicted times of the solutions for it and for the level before,
which are in solutions/challenges/.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from warplens import Problem, speed_challenge
from warplens.problems.problem import Arrays

Generator = np.random.Generator

_SOFTMAX_ERROR = 3e-4  # allows any order of the sums, `__expf`, and scores that are scaled first
_OVERFLOW = 120  # in FP32, exp of this is infinite, and exp of its negative is 0
_BOX = 5
_SHORT_ROW, _EMPTY_ROWS = 24, 1 / 4
_HEAD = 32


def _whole(rng: Generator, *shape: int) -> Any:
    """Sums of these are exact in any order, and none is 0, so a lost term always shows."""
    return rng.integers(1, 4, shape, np.int8).astype(np.float32)


def _reals(rng: Generator, *shape: int) -> Any:
    return rng.random(shape, np.float32) * 4 - 2


def _shifts(rows: int, length: int) -> Any:
    """For scores, so that only a row's own maximum keeps its exponentials in range.

    Rows are far above 0 and far below it in turn, and every third begins far below its own rest.
    """
    shifts = np.full((rows, length), _OVERFLOW, np.float32)
    shifts[1::2] *= -1
    shifts[2::3, : length // 3] -= _OVERFLOW
    return shifts


def _softmax(scores: Any) -> Any:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


speed_challenge(
    "P.1",
    "Sum",
    Problem(
        "Sum",
        sizes={"N": 1 << 22},  # the total stays below 2²⁴, where FP32 is exact
        inputs=lambda rng, N: {"x": _whole(rng, N), "total": np.zeros(1, np.float32)},
        outputs=lambda x: {"total": np.asarray(x).sum(keepdims=True)},
        flops=lambda N: N,
        bytes=lambda N: 4 * N,
    ),
    shapes=[(1,), (31,), (1030,), (20483,)],
    levels_us=(1200, 90, 17),
    hints=[
        "Atomics on one address take turns. How many are there, and who could add up a few values "
        "first?",
        "Level 1: one atomic per warp. For step = 16, 8, 4, 2, 1, do `value += "
        "__shfl_xor_sync(0xffffffff, value, step)`. Every lane then has the warp's sum, and lane 0 "
        "adds it to `total`. Threads past the end take part with a 0.",
        "Level 2: one atomic per block. Each warp stores its sum in shared memory. After a "
        "barrier, the first warp adds up those sums.",
        "Level 3: an addition in a thread's own register is cheaper than any shuffle. Launch 264 "
        "blocks of 1,024 threads, two per SM, and let each thread stride through `x` before the "
        "block combines its sums. Loading a `float4` at a time helps too.",
    ],
)


speed_challenge(
    "P.2",
    "Prefix sum",
    Problem(
        "Prefix sum",
        sizes={"N": 1 << 21},
        inputs=lambda rng, N: {"x": rng.integers(1, 100, N, np.int32)},
        outputs=lambda x: {"sums": np.cumsum(x, dtype=np.int32)},
        bytes=lambda N: 8 * N,
    ),
    shapes=[(1,), (31,), (1030,), (20483,)],
    levels_us=(12000, 200, 26),
    hints=[
        "Let every element add the one that is 1 before it, then the one 2 before it, then 4, all "
        "at the same time. What does each hold after three steps?",
        "Level 1: launch one block of 1,024 threads. It scans 1,024 elements in shared memory, in "
        "ten such steps, and carries their total on to the next 1,024. Each step needs a barrier "
        "after its reads, and another after its writes.",
        "Level 2: give each block a chunk of 8,192 elements. A first kernel stores each chunk's "
        "total in `scratch`. In a second, the threads of a block together add up the totals before "
        "its chunk, and then scan the chunk from there.",
        "Level 3: spend fewer steps on each element. With chunks of 4,096, a thread loads and "
        "stores four neighbours as one `int4`, and only their total enters the block's scan. Make "
        "that scan of shuffles: each warp scans its own values with `__shfl_up_sync`, and then the "
        "32 warps' totals.",
    ],
)


speed_challenge(
    "P.3",
    "Softmax",
    Problem(
        "Softmax",
        sizes={"R": 8, "C": 128000},
        inputs=lambda rng, R, C: {"x": _reals(rng, R, C) + _shifts(R, C)},
        outputs=lambda x: {"y": _softmax(np.asarray(x))},
        bytes=lambda R, C: 8 * R * C,
        tolerance=_SOFTMAX_ERROR,
    ),
    shapes=[(3, 7), (1, 1), (37, 5), (4, 1030), (3, 13001)],
    levels_us=(4000, 180, 22),
    hints=[
        "How many threads are at work? Both the maximum and the sum can be combined as in P.1.",
        "Level 1: give each row a warp. Lane l takes columns l, l + 32, and so on. Combine the "
        "lanes' maxima with `__shfl_xor_sync` after the first loop, and their sums after the "
        "second.",
        "Level 2: give each row a block of 1,024 threads. Combine the warps' results through "
        "shared memory, so that every thread gets the row's maximum, and later its sum.",
        "Level 3: eight blocks leave most SMs idle. Give a block 4,096 columns of a row. A first "
        "kernel stores that piece's maximum m, and its sum s of exp(x − m), in `scratch`. In a "
        "second, each warp merges the row's pairs, one per lane at a time: the maximum M is the "
        "largest m, and the sum is that of s · exp(m − M). Then the block writes its piece.",
    ],
)


def _box_sums(volume: Any) -> Arrays:
    out: Any = np.pad(np.asarray(volume), _BOX // 2)
    for axis in range(3):
        out = sum(np.moveaxis(sliding_window_view(out, _BOX, axis), -1, 0))
    return {"out": out}


speed_challenge(
    "P.4",
    "3-D stencil",
    Problem(
        "Box stencil",
        sizes={"D": 128, "H": 128, "W": 128},
        inputs=lambda rng, D, H, W: {"volume": _whole(rng, D, H, W)},
        outputs=_box_sums,
        bytes=lambda D, H, W: 8 * D * H * W,
    ),
    shapes=[(1, 1, 1), (2, 3, 70), (3, 37, 2), (37, 2, 3), (11, 19, 36)],
    levels_us=(250, 50, 19),
    hints=[
        "Take the warp's view. How far apart are the cells that lanes 0 and 1 read?",
        "Level 1: let `threadIdx.x` run along x, and `blockIdx.z` pick z, in the kernel and in the "
        "launch.",
        "Level 2: two outputs that are neighbours along z share four of their five planes. Give "
        "each thread 4 outputs along z. Compute the 5 × 5 sums of their 8 planes once, into "
        "registers, with `#pragma unroll` before the loop over the planes.",
        "Level 3: the sum of a box is three sums of five, one along each axis. Give a block 32 × 8 "
        "× 8 outputs. For each of the 36 × 12 positions of that tile and its halo, a thread loads "
        "12 cells along z, and stores their 8 sums in shared memory. Add those along y into a "
        "second shared array, and then along x into `out`.",
    ],
)


def _links(rng: Generator, N: int) -> Arrays:
    """Lengths follow a power law. The long rows are the same for every seed, and so is the time."""
    rows = np.arange(N)
    lengths = np.minimum(N // (rows + 1) + rng.integers(1, _SHORT_ROW, N), N)
    lengths[(rng.random(N) < _EMPTY_ROWS) & (rows > N // _SHORT_ROW)] = 0
    starts = np.concatenate([[0], np.cumsum(lengths)])
    # Each nonzero is drawn from its own stretch of the row, so the columns rise.
    place, length = np.arange(starts[-1]) - starts[:-1].repeat(lengths), lengths.repeat(lengths)
    columns = rng.integers(place * N // length, (place + 1) * N // length)
    return {
        "starts": starts.astype(np.int32),
        "columns": columns.astype(np.int32),
        "values": _whole(rng, len(columns)),
        "x": rng.integers(1, 32, N).astype(np.float32),
        "y": np.zeros(N, np.float32),
    }


def _sparse_product(starts: Any, columns: Any, values: Any, x: Any) -> Arrays:
    products = np.asarray(values) * np.asarray(x)[np.asarray(columns)]
    before = np.concatenate([[0], np.cumsum(products, dtype=np.float64)])
    return {"y": np.diff(before[np.asarray(starts)]).astype(np.float32)}


speed_challenge(
    "P.5",
    "Sparse matrix times vector",
    Problem(
        "Sparse product",
        sizes={"N": 65536},
        inputs=_links,
        outputs=_sparse_product,
    ),
    shapes=[(1,), (7,), (70,), (1031,)],
    levels_us=(1000, 120, 30),
    hints=[
        "Which thread finishes last, and what do all the others do meanwhile?",
        "Level 1: give each row a warp. Lane l takes the row's nonzeros l, l + 32, and so on, and "
        "shuffles add up the lanes' sums, as in P.1.",
        "Level 2: row 0 still takes one warp 2,048 iterations. Give each of the first 128 rows a "
        "block of 1,024 threads, whose warps add their sums to `y` with `atomicAdd`. A second "
        "launch gives the other rows a warp each, if there are any.",
        "Level 3: share out the `starts[N]` nonzeros, and not the rows. Launch 1,056 blocks of 256 "
        "threads, which stride through them. A thread takes 8 neighbouring nonzeros. First it "
        "puts their products in an array, in a loop of its own, so that all the loads start "
        "together: use `min` to keep the index inside, and not a branch. Then it finds the first "
        "one's row by binary search in `starts`. It adds its sum to `y` atomically when the row "
        "changes, and at the end. If a whole warp ends in one row, add up with shuffles first.",
    ],
)


def _tokens(rng: Generator, H: int, N: int) -> Arrays:
    q, k, v = (_reals(rng, H, N, _HEAD) for _ in range(3))
    q[..., 0] = 2 + q[..., 0] / 8
    k[..., 0] += _shifts(H, N) * np.float32(_HEAD**0.5 / 2)
    return {"q": q, "k": k, "v": v}


def _attention(q: Any, k: Any, v: Any) -> Arrays:
    scores = np.asarray(q, np.float64) @ np.asarray(k, np.float64).swapaxes(1, 2) / _HEAD**0.5
    return {"out": (_softmax(scores) @ np.asarray(v)).astype(np.float32)}


speed_challenge(
    "P.6",
    "Attention",
    Problem(
        "Attention",
        sizes={"H": 32, "N": 256},
        inputs=_tokens,
        outputs=_attention,
        flops=lambda H, N: 4 * H * N * N * _HEAD,
        bytes=lambda H, N: 16 * H * N * _HEAD,
        tolerance=_SOFTMAX_ERROR,
    ),
    shapes=[(2, 3), (1, 1), (2, 70), (5, 37)],  # a slip is plainest where no weight is 0
    levels_us=(850, 150, 46),
    hints=[
        "Which of a thread's accesses to global memory go to the same place for every key? Do they "
        "coalesce?",
        "Level 1: copy the query into a local array, and add up the output in another. Write to "
        "`out` once, at the end.",
        "Level 2: the block's threads all wait for the same keys and values. Copy them to shared "
        "memory as `float4`s, 128 tokens at a time, and make only one pass. When a score exceeds "
        "the maximum so far, multiply the total and the 32 sums by exp(old maximum − score).",
        "Level 3: there are only two warps per SM. Give each query 4 neighbouring lanes, in blocks "
        "of 256 threads, and each lane every fourth key. At the end, merge their maxima, totals "
        "and sums with shuffles, rescaled as in P.3. Pad the tiles' rows to 36, or the four keys "
        "will be in the same banks.",
    ],
)
