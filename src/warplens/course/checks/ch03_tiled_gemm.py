"""The checks of chapter 03."""

import numbers
from typing import Any

import numpy as np

from warplens.course.checks._distance_program import expect_right_program
from warplens.course.checks._launch_fit import expect_launch_fits, right_as_launched
from warplens.course.checks._technique import events, expect_shared_work, in_order
from warplens.course.checks._tile_times import expect_fastest, tile_of_row
from warplens.exercises import expect
from warplens.exercises.registry import exercise
from warplens.measuring.compare import Comparison
from warplens.problems.matrices import Gemm
from warplens.problems.problem import Problem
from warplens.report import Kind
from warplens.runtime.kernel import Kernel, compiled
from warplens.verify.launch_fit import tile_sides
from warplens.verify.run import Run

_N, _T = 2048, 16
_SMALLEST_USEFUL_TILE, _LARGEST_TILE = 4, 32


@exercise(
    "2.7.7-1",
    "Count the reads",
    hints=[
        "Count for one thread first, then multiply by the number of threads.",
        "The naive kernel's loop has N iterations. How many elements of global memory does one "
        "iteration read?",
        "A thread of the tiled kernel reads global memory only when it fills its cells of the "
        "tiles. How many cells does it fill in a phase, and how many phases are there?",
    ],
)
def count_the_reads(naive_reads: object, tiled_reads: object, ratio: object) -> str:
    for given, name, tile in ((naive_reads, "naive_reads", 1), (tiled_reads, "tiled_reads", _T)):
        reads = 2 * _N**3 // tile
        slips: dict[float, str] = {
            reads // _T: "An element in a tile serves T threads, not all T² of the block.",
            2 * _N**2: "That reads each element once. Every block that needs it reads it again.",
            reads // _N**2: "That is one thread's share. How many threads are there?",
            reads // 2: "That counts one matrix only. Both A and B are read.",
            reads * 4: "That is the number of bytes. Count elements.",
            reads * 2: "That is the bytes of one matrix. Count the elements of both.",
            reads + _N**2: "That includes the writes to C. Count only reads.",
        }
        if tile > 1:
            slips[reads * tile] = "That is the naive count. Reads of the tiles are not global."
        else:
            slips[reads // _T] = "The naive kernel has no tiles: each thread reads for itself."
        expect.number(given, reads, name, slips=slips, hint="Start from what one thread reads.")
    expect.number(
        ratio,
        _T,
        "ratio",
        slips={1 / _T: "That is the inverse: divide the naive count by the tiled one."},
        hint="Divide your first answer by your second.",
    )
    return "The ratio is T, whenever N is a multiple of T."


@exercise(
    "2.7.7-2",
    "Delete the second barrier",
    hints=[
        "The second barrier is the one after the loop over k. Delete that line and nothing else.",
        "Picture a fast warp that has finished its multiply-adds and has nothing to wait for. "
        "What is the first thing that it does to shared memory in the next phase?",
        "A race needs a write and another thread's access to the same cell. If you are stuck, "
        "the race checker below the check names both lines.",
    ],
)
def delete_the_second_barrier(one_barrier: object, lines: object) -> str:
    tile = _tile(one_barrier)
    gemm = Gemm(block=(tile, tile))
    expect_launch_fits(one_barrier, gemm, {"N": _SMALLEST_USEFUL_TILE})  # one phase at any tile
    # With one phase there is no next phase to race with, so what goes wrong is something else.
    for size in (tile, max(tile - 3, 1)):
        run = expect.xray(one_barrier, gemm, N=size)
        is_race = any(finding.kind == Kind.RACE for finding in run.report.findings)
        expect.that(
            run.ok,
            f"At N = {size} there is one phase, which needs no second barrier, yet the kernel "
            f"fails. {'Keep the first barrier' if is_race else 'Change only the second barrier'}, "
            "and leave all the rest as it was.\n"
            f"{run.report.findings[0].in_words if run.report.findings else run.verdict}",
        )
    ragged = expect.xray(one_barrier, gemm, N=2 * tile + 3)
    if not ragged.report.findings:
        raise expect.WrongAnswer(f"The X-ray finds no race in this kernel. {_barriers(ragged)}")
    for finding in ragged.report.findings:
        spaces = {ragged.report.arrays[a.array].space for a in finding.accesses if a.array}
        expect.that(
            finding.kind == Kind.RACE and spaces == {"shared"},
            f"The kernel has another fault besides the race on its tiles.\n{finding.in_words}",
        )
    _expect_right_but_for_the_race(one_barrier, tile)
    _expect_colliding(lines, ragged)
    return "A fast warp refills a tile that a slow one is still reading."


def _barriers(run: Run) -> str:
    lines = sorted({event.line for event in events(run) if event.action == "wait"})
    if len(lines) < 2:
        return "Start again from the tiled kernel, and delete only its second barrier."
    return (
        f"It waits on lines {' and '.join(map(str, lines))}. Keep only the barrier between the "
        "loads and the multiply-adds, and run the kernel's cell again."
    )


def _tile(kernel: object) -> int:
    """The side of the kernel's tiles, whatever it calls it."""
    if not isinstance(kernel, Kernel):
        return _T
    if tile := kernel.constants.get("TILE"):
        return tile
    shapes = [v.type.extents for v in compiled(kernel).variables if len(v.type.extents) == 2]
    likeliest = min(shapes[0]) if shapes else _T
    for side in dict.fromkeys([likeliest, *tile_sides(kernel)]):
        # One phase, so that a missing second barrier does not matter.
        if 0 < side <= _LARGEST_TILE and _suits(kernel, side):
            return side
    return likeliest


def _suits(kernel: Kernel, side: int) -> bool:
    run = expect.xray(kernel, Gemm(side, block=(side, side)))
    return run.ok and run.report.totals["global_load_elements"] <= 2 * side**2


def _expect_right_but_for_the_race(kernel: object, tile: int) -> None:
    def alike_in_every_phase(random: Any, N: int) -> dict[str, Any]:
        return {"A": np.tile(random(N, tile), 3), "B": np.tile(random(tile, N), (3, 1))}

    # Refilling a tile with the values that it holds does no harm, so the numbers must be right.
    gemm = Gemm(3 * tile, block=(tile, tile))
    gemm.inputs = alike_in_every_phase
    run = expect.xray(kernel, gemm)
    trace = run.trace().trace
    loaded = {
        (event.array, int(offset))
        for event in (trace.events if trace else [])
        if event.action == "load" and event.array in run.inputs
        for offset in event.offsets
    }
    expect.that(
        run.matches and len(loaded) >= 6 * tile * tile,
        "Even where the race does no harm, this kernel does not compute the product. "
        "Delete the second barrier and change nothing else.",
    )


def _expect_colliding(lines: Any, run: Run) -> None:
    given = list(lines) if isinstance(lines, set) else in_order(lines)
    expect.that(
        given and all(isinstance(line, numbers.Integral) for line in given),
        f"lines must be two line numbers, such as (3, 7), not {lines!r}.",
    )
    named, sites = set(given), [site for site in run.report.sites if site.space == "shared"]
    stores = {site.line for site in sites if site.action == "store"}
    loads = {site.line for site in sites if site.action == "load"}
    if others := named - stores - loads:
        raise expect.WrongAnswer(
            f"Line {min(others)} does not touch shared memory. %%cuda counts as line 1."
        )
    written = {site.array for site in sites if site.action == "store" and site.line in named}
    read = {site.array for site in sites if site.action == "load" and site.line in named}
    expect.that(
        written & read,
        ("These lines do not collide. " if len(given) > 1 else "That is only one line. ")
        + "Name one that writes to a tile, and one that reads that tile.",
    )


@exercise(
    "2.7.7-3",
    "Time the tile sizes",
    hints=[
        "warplens.compare takes a dict from labels to measurements, and warplens.measure takes "
        'settings: {"tile 8": warplens.measure(worked_tiled, large, TILE=8), …}.',
        "The fastest row has the fewest milliseconds. Give its label, as you spelled it.",
        "Test each reason against evidence: your table's columns for reads and conflicts, the "
        "occupancy at each tile size. To see what limits a kernel, try "
        'draw.prediction(timings["tile 16"]), with your own label.',
    ],
)
def time_the_tile_sizes(timings: object, fastest: object, reason: object) -> str:
    if not isinstance(timings, Comparison):
        raise expect.WrongAnswer(
            f"timings must be a table, not {type(timings).__name__}. warplens.compare makes one "
            "from a dict of measurements."
        )
    tiles = {label: tile_of_row(label, row, _N) for label, row in timings.rows.items()}
    for tile, name in ((0, "the naive kernel"), (8, "TILE 8"), (16, "TILE 16"), (32, "TILE 32")):
        expect.that(tile in tiles.values(), f"The table has no row for {name}.")

    verdict = expect_fastest(timings, fastest, tiles)
    expect.choice(
        reason,
        "c",
        "reason",
        others={
            "a": "What does your table's column of bank conflicts show?",
            "b": "How full is an SM at tiles 8, 16 and 32? See the section on choosing T.",
            "d": "Compare your table's column of global reads with 2N³/T.",
        },
    )
    return f"Counts suggest what to try; only a measurement shows the gain.\n{verdict}"


@exercise(
    "2.7.7-4",
    "Any M, K and N",
    hints=[
        "Sketch A, B and C with their sides labelled. Each N in the square kernel stands for one "
        "of M, K and N: decide which, one at a time.",
        "The phases move along the side that A and B share. In an index, the row is multiplied by "
        "the width of that matrix.",
        "Each bounds check compares an element's row and column with the height and width of its "
        "own matrix. Beyond the edge a thread still stores a zero, and reaches both barriers.",
    ],
)
def any_shape(rectangular: object) -> str:
    tile = _tile(rectangular)
    gemm = Gemm(block=(tile, tile))

    def shapes(*listed: tuple[int, int, int]) -> list[dict[str, int]]:
        return [dict(zip("MKN", shape, strict=True)) for shape in listed]

    whole = right_as_launched(
        rectangular,
        gemm,
        shapes((4 * tile, 2 * tile, 3 * tile), (2 * tile, 4 * tile, 3 * tile)),
        hint="These sides are multiples of the tile, so look at the indices and the phase count.",
    )
    expect.right(
        rectangular,
        gemm,
        shapes((37, 70, 21), (70, 21, 37), (21, 37, 70), (1, 50, 35), (35, 1, 50), (50, 35, 1))
        + shapes((1, 1, 1), (67, 5, 3), (3, 131, 5)),
        hint="It works on whole tiles. Look at the bounds checks, and how the phase count rounds. "
        "What does a tile hold beyond the edge?",
    )
    naive_reads = whole.plan.flops
    reads = whole.report.totals["global_load_elements"]
    expect.at_most(
        reads,
        naive_reads / max(tile, _SMALLEST_USEFUL_TILE),
        f"The product is right, but on {whole.plan.problem} the number of global reads",
        "Read each tile once, into shared memory, and multiply from there."
        if tile >= _SMALLEST_USEFUL_TILE
        else f"Tiles of {tile} save too little: make TILE larger.",
    )
    expect_shared_work(whole, tile, "Give each thread one element of C.")
    return f"Right on every shape. Whole tiles take {naive_reads / reads:.3g} times fewer reads."


def _filtered(image: Any, weights: Any) -> dict[str, Any]:
    windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape)
    return {"out": (windows * weights).sum(axis=(2, 3))}


@exercise(
    "3.debug",
    "Every access is legal",
    hints=[
        "Run warplens.explain(filtered), and compare each term with the formula. Which weight "
        "should go with image[0][1]?",
        "When the blocks on the left are right, explain an element that is still wrong. By how "
        "many columns are its pixels off? Is that the same one block further to the right?",
        "Run warplens.debug(filtered, block=1), and step until `col` and `left` have values. "
        "Which column of the image should this block's patch start at?",
    ],
)
def every_access_is_legal(filter3x3: object) -> str:
    problem = Problem(
        "3 × 3 filter",
        sizes={"H": 1, "W": 1},
        inputs=lambda rng, H, W: {
            "image": rng.integers(100, size=(H + 2, W + 2)),
            "weights": rng.permutation(9).reshape(3, 3) + 1,
        },
        outputs=_filtered,
    )
    shapes = (1, 1), (5, 7), (24, 40), (37, 3), (21, 50), (64, 96)
    run = expect.right(
        filter3x3,
        problem,
        [{"H": height, "W": width} for height, width in shapes],
        hint="Give your own run to warplens.explain, and compare the terms with the formula.",
    )
    name, image = next(iter(run.inputs.items()))
    expect.at_most(
        run.report.by_array[name].get("global_load_elements", 0),
        3 * image.size,
        f"The result is right, but on {run.plan.problem} the number of reads of `{name}`",
        "Keep the patch in shared memory, and fix the indices.",
    )
    return "Neither mistake was a fault: only the reference could tell."


@exercise(
    "3.5",
    "Fix the host code",
    hints=[
        "Fix the first fault that is reported, and run again: one mistake can hide the next. "
        "On a GPU, add --xray to %cuda_run to see the faults.",
        "Read each call with two questions. Is every size in bytes? Does each pointer lead to "
        "the host's memory or to the device's?",
        "A launch can fail too: how many threads may a block have? And a launch that succeeds can "
        "still be too small. How many threads does each side of the grid have when n is 100?",
    ],
)
def fix_the_host_code(program: object) -> str:
    expect_right_program(program)
    return "Every call succeeds, and every distance comes from the kernel."
