"""The checks of chapter 08."""

import itertools
from typing import Any

import numpy as np

from warplens.course.checks._launch_fit import line, right_as_launched
from warplens.course.checks._technique import (
    events,
    expect_shared_work,
    local_use,
    unrolled,
)
from warplens.exercises import expect
from warplens.exercises.registry import exercise
from warplens.problems.problem import Problem
from warplens.verify.run import Run

_TILE_M, _TILE_N, _PATCH_M, _PATCH_N = 48, 64, 6, 4
_CHUNK = 64

_DISTANCES = Problem(
    "Squared distances",
    sizes={"M": 2 * _TILE_M, "K": 32, "N": 2 * _TILE_N},
    inputs=lambda random, M, K, N: {"P": random(M, K), "Q": random(N, K)},
    outputs=lambda P, Q: {"D": ((P[:, None] - Q) ** 2).sum(axis=2)},
    extent=lambda M, N: (N, M),
    block=128,
    covers=(_TILE_N, _TILE_M),
)
_BIAS = Problem(
    "Adding a bias",
    sizes={"rows": 8, "cols": 256},
    inputs=lambda random, rows, cols: {"x": random(rows, cols), "bias": random(cols)},
    outputs=lambda x, bias: {"y": x + bias},
    extent=lambda rows, cols: (cols, rows),
    block=(32, 4),
    covers=(128, 4),
)
_MIX = Problem(
    "A weighted sum of rows",
    sizes={"rows": 8 * _CHUNK, "cols": 2 * _CHUNK},
    inputs=lambda random, rows, cols: {"A": random(rows, cols), "weights": random(rows)},
    outputs=lambda A, weights: {"y": weights @ A},
    extent=lambda cols: cols,
    block=_CHUNK,
)


def _cases(names: str, *listed: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(names.split(), sizes, strict=True)) for sizes in listed]


@exercise(
    "8.1",
    "Size up a design",
    hints=[
        "Each thread has one patch, and the patches fill the tile.",
        "For one k, a thread needs a value of A for each row of its patch, and a value of B for "
        "each column. It does a multiply-add for each element of the patch.",
        "The block is to global memory what the thread is to shared memory: count the same way "
        "with the tile. Then a multiply-add is 2 FLOPs, and a float is 4 bytes.",
    ],
)
def size_up_a_design(threads: object, shared_reads: object, intensity: object) -> str:
    expect.number(
        threads,
        256,
        "threads",
        slips={16384: "That is one thread per element.", 32: "The patches form a grid."},
        hint="How many patches fit down the tile, and how many across?",
    )
    expect.number(
        shared_reads,
        20 / 64,
        "shared_reads",
        tolerance=0.01,
        slips={
            20: "That is all the reads for one k. Divide by the multiply-adds that they feed.",
            64 / 20: "That is the inverse: multiply-adds per read.",
            20 / 128: "That is per FLOP. A multiply-add is two of them.",
            16 / 64: "That is right for 8 × 8. This patch has the same area, but other sides.",
        },
        hint="Count one thread's reads and its multiply-adds for one k.",
    )
    expect.number(
        intensity,
        25.6,
        "intensity",
        tolerance=0.01,
        slips={
            51.2: "That is multiply-adds per float. Convert it to FLOPs and bytes.",
            12.8: "A multiply-add is 2 FLOPs.",
            102.4: "That is FLOPs per float, which has 4 bytes.",
            32: "That is right for 128 × 128. This tile has the same area, but other sides.",
            1.6: "That is for shared memory. Global memory is read once for the whole tile.",
        },
        hint="Count one block's global reads and its FLOPs for one k.",
    )
    return "Work grows with the area, and reads with the sides, so a square wins at both levels."


@exercise(
    "8.2",
    "A register tile of another shape",
    hints=[
        "The patches lie 16 across and 8 down. Turn threadIdx.x into the row and the column at "
        "which this thread's patch starts.",
        "For each k, first copy the values that the patch needs into two small arrays. Then "
        "every pair of one value from each gives one difference.",
        "Keep every loop over the patch of constant length, so that the compiler unrolls it and "
        "the sums stay in registers. Give each element's store its own bounds check.",
    ],
)
def register_tile(distances: object) -> str:
    whole = right_as_launched(
        distances,
        _DISTANCES,
        [{}],
        hint="These sides fill whole tiles, so look at the patch's indices, at the term "
        "(p - q)², and at whether each sum starts from 0.",
        launch=line,
        rule="Keep THREADS at 128.",
    )
    expect.right(
        distances,
        _DISTANCES,
        _cases("M K N", (53, 19, 70), (101, 3, 37), (1, 9, 65), (5, 1, 1)),
        hint="It works on whole tiles, so look at the bounds checks of the stores.",
    )
    remark = ""
    if spilled := local_use(whole):
        whole = expect.right(unrolled(whole.plan.kernel), _DISTANCES)
        expect.that(
            not local_use(whole),
            f"The result is right, but the kernel {spilled}. An array stays in registers only if "
            "its loops are unrolled, and every index is then a constant.",
        )
        remark = (
            " That is with your loops unrolled. The compiler chose not to unroll them, as it may "
            f"when a body is long (a call of powf is), so as it stands the kernel {spilled}. "
            "Put `#pragma unroll` before each loop over the patch."
        )
    M, K, N = whole.plan.problem.sizes.values()
    totals, terms = whole.report.totals, M * K * N
    expect.at_most(
        totals["global_load_elements"],
        terms * (_TILE_M + _TILE_N) // (_TILE_M * _TILE_N),
        f"The result is right, but on {whole.plan.problem} the number of global reads",
        "Take the points from the tiles in shared memory.",
    )
    expect.at_most(
        totals["global_store_elements"]
        + totals["global_atomic_elements"]
        + totals["shared_atomic_elements"],
        2 * M * N,  # clearing D first is unnecessary, but allowed
        f"The result is right, but on {whole.plan.problem} the number of global writes and atomics",
        "Keep the patch's sums in registers, and store each of them once, at the end.",
    )
    expect.at_most(
        totals["shared_load_elements"] / terms,
        (_PATCH_M + _PATCH_N) / (_PATCH_M * _PATCH_N),
        "The result is right, but the number of shared reads per term of a sum",
        "Let each value that a thread reads serve a whole row or column of its patch.",
    )
    expect_shared_work(whole, _PATCH_M * _PATCH_N, "Give each of the 128 threads one patch.")
    reads = totals["shared_load_elements"] / terms
    return f"Right on every shape, with {reads:.3g} reads per term.{remark}"


@exercise(
    "8.3",
    "Vector loads at any width",
    hints=[
        "With 5 columns, at which byte does row 1 start? And which elements does the second "
        "thread of a row touch?",
        "There are two faults: rows that are not aligned to 16 bytes, and a last group of "
        "fewer than four columns. One test of cols tells you whether either can happen.",
        "Keep the present code for the widths that suit it. For the others, go through the "
        "thread's four columns one by one, each with a bounds check.",
    ],
)
def vector_loads(add_bias: object) -> str:
    expect.right(
        add_bias,
        _BIAS,
        _cases("rows cols", (5, 132), (7, 131), (3, 130), (9, 5), (1, 7), (6, 1)),
        hint="Every element needs its bias, the last ones of a row too.",
    )
    rows, cols = 7, 131
    expect.at_most(
        expect.right(add_bias, _BIAS, rows=rows, cols=cols).report.totals["global_store_elements"],
        2 * rows * cols,
        f"The result is right, but for {rows} × {cols} elements the number of writes",
        "Let each thread stop after its own four columns.",
    )
    for run in (expect.right(add_bias, _BIAS, cols=cols) for cols in (256, 132, 12)):
        rows, cols = run.plan.problem.sizes.values()
        warps = rows * -(-cols // 128)
        for verb, arrays in (("load", 2), ("store", 1)):
            busy = [
                f"`{name}`"
                for name, counts in run.report.by_array.items()
                if counts.get(f"global_{verb}_requests", 0) > warps
            ]
            expect.at_most(
                run.report.totals[f"global_{verb}_requests"],
                arrays * warps,
                f"The result is right, but with {cols} columns the number of {verb} requests",
                "Where the width is a multiple of 4, keep the 16-byte accesses to every array, "
                f"and make each once. Look at {' and '.join(busy) or 'the extra ones'}.",
            )
    return "Right at every width, and still 16 bytes at a time where the width allows."


@exercise(
    "8.4",
    "The race in a double buffer",
    hints=[
        "Follow a fast warp from the end of one phase into the next, while a slow warp is still "
        "in the loop over i. Which buffer does each of them touch?",
        "A buffer may be refilled only after a barrier that every reader of it has reached. "
        "Between a phase's reads and the next phase's store, where is that barrier?",
        "No statement is missing. Two are in the wrong order.",
    ],
)
def double_buffer(mix_rows: object) -> str:
    right_as_launched(
        mix_rows,
        _MIX,
        _cases("rows cols", (3 * _CHUNK + 5, 70), (_CHUNK + 1, 3), (1, 130)),
        hint="Each phase must use the chunk of weights that belongs to its rows.",
        launch=line,
        rule=f"Keep CHUNK at {_CHUNK}.",
    )
    run = expect.right(mix_rows, _MIX)
    rows, cols = run.plan.problem.sizes.values()
    expect.at_most(
        run.report.totals["global_load_elements"] - rows * cols,
        (rows + _CHUNK) * run.plan.blocks,
        "The race is gone, but the number of global reads of the weights",
        "A block should read each weight once, and share it.",
    )
    expect.at_most(
        run.plan.kernel.resources.shared_bytes,
        5 * 4 * _CHUNK,
        "The number of bytes of shared memory",
        "Use the buffers in turn, so that any number of rows fits.",
    )
    _expect_one_barrier_per_phase(expect.right(mix_rows, _MIX, rows=16 * _CHUNK, cols=_CHUNK))
    expect_shared_work(run, 1, "Keep one thread per column.")
    return "No race, and still one barrier per phase."


def _expect_one_barrier_per_phase(run: Run) -> None:
    """Whatever a chunk's size, a phase fills a buffer and then reads one. The run has one block."""
    doings = _doings_by_warp(run)
    phases = max(_stretches(own, "fill", among=("fill", "read")) for own in doings)
    barriers = run.report.totals["barriers"] // len(doings)
    barriers += max(_stretches(own, "wait", among=("fill", "read", "wait")) for own in doings)
    spare = 3  # the first phase and the last may be special
    expect.that(
        barriers <= phases + spare,
        f"The race is gone, but a block passes {barriers} barriers in {phases} phases. "
        "Fill one buffer while the other is read, so that one barrier per phase is enough.",
    )


def _doings_by_warp(run: Run) -> list[list[str]]:
    """Each warp's fills and reads of shared memory, and its waits at barriers made by hand.

    Such a barrier is a word that atomics change. The counter `barriers` has all the other kinds.
    """
    traced = [event for event in events(run) if event.array]
    words = {(one.array, one.offsets[0]) for one in traced if one.action == "atomic"}
    doings: dict[int, list[str]] = {event.warp: [] for event in traced}
    for event in traced:
        if (event.array, event.offsets[0]) in words:
            doings[event.warp].append("wait")
        elif run.report.arrays[event.array].space == "shared":
            doings[event.warp].append("read" if event.action == "load" else "fill")
    return list(doings.values())


def _stretches(doings: list[str], doing: str, among: tuple[str, ...]) -> int:
    kept = (one for one in doings if one in among)
    return sum(one == doing for one, _ in itertools.groupby(kept))


def _of_all_sizes(rng: np.random.Generator, n: int) -> dict[str, Any]:
    x = rng.standard_normal(n) * 2.0 ** rng.integers(-40, 40, n)
    x[::7] = rng.integers(-3, 4, x[::7].size)
    return {"x": x.astype(np.float32)}


_PARTS = ("big", "middle", "small")
_SPLIT = Problem(
    "Splitting floats",
    sizes={"n": 1003},
    inputs=_of_all_sizes,
    outputs=lambda x: dict.fromkeys(_PARTS, x),  # for their shapes: many splits are right
    extent=lambda n: n,
)


@exercise(
    "8.5",
    "Three parts of BF16",
    hints=[
        "__float_as_uint gives a float's bits, and __uint_as_float turns bits back. Which mask "
        "leaves only what BF16 can hold?",
        "Subtract the first part from x. The difference is exact, and has at most 16 bits.",
        "Treat the difference just as you treated x. How many bits are left after that?",
    ],
)
def three_parts(split: object) -> str:
    run = expect.xray(split, _SPLIT, seed=1)
    for finding in run.report.findings[:1]:
        raise expect.WrongAnswer(finding.in_words)
    (x,), parts = run.inputs.values(), list(run.outputs.items())

    def everywhere(holds: Any, complaint: str) -> None:
        first = int(np.argmin(holds))
        given = ", ".join(f"{name} = {part[first]:.9g}" for name, part in parts)
        expect.that(holds[first], f"For x = {x[first]:.9g}, {complaint} ({given}).")

    for name, part in parts:
        expect.that(not run.unwritten[name].any(), f"Some elements of {name} were never written.")
        everywhere(part.view(np.uint32) & 0xFFFF == 0, f"the low 16 bits of {name} are not zero")
    total = sum(part.astype(np.float64) for _, part in parts)
    everywhere(total == x, "the parts do not add up to x exactly")
    for (name, part), bits in zip(parts[1:], (7, 14), strict=True):
        everywhere(np.abs(part) <= np.abs(x) / 2**bits, f"{name} is more than x / 2^{bits}")
    return "Three parts of 8 bits hold all 24."
