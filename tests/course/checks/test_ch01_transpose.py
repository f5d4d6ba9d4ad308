from collections import Counter

import numpy as np
import pytest

import warplens

CHAPTER = "01_transpose"
MIRRORED = "in[mirror_row * N + mirror_col]"
MIRROR_GUARD = "mirror_row < N && mirror_col < N"
ROTATED = "row * 16 + (col + row) % 16"


def ways(run):
    """Wavefronts a request, of the store to the tile and of the load from it."""
    totals = {site.action: site.counts for site in run.report.sites if site.space == "shared"}
    return tuple(
        totals[action]["shared_wavefronts"] / totals[action][f"shared_{action}_requests"]
        for action in ("store", "load")
    )


@pytest.mark.parametrize(
    ("tile", "by_padding"),
    [
        (32, [(1, 32), (1, 1), (1, 2)]),
        (16, [(1, 8), (2, 2), (2, 1)]),
        (8, [(1, 2), (2, 2), (2, 2)]),
    ],
)
def test_the_chapters_table_of_conflicts(tile, by_padding):
    tiled, problem = warplens.worked("01_3_tiled_transpose"), warplens.Transpose(N=32)
    assert [ways(warplens.run(tiled, problem, TILE=tile, PAD=p)) for p in range(3)] == by_padding


def test_the_counts_are_those_of_the_xray(edited):
    turning = edited(warplens.worked("01_1_direct_transpose"), "out[col", "out[(cols - 1 - col)")
    totals = warplens.run(turning, warplens.Transpose(N=64), block=(4, 64)).report.totals
    sectors = [
        totals[f"global_{action}_sectors"] / totals[f"global_{action}_requests"]
        for action in ("load", "store")
    ]
    padded = warplens.run(warplens.worked("01_3_tiled_transpose"), warplens.Transpose(32), PAD=4)
    assert warplens.check("1.1", *sectors, ways(padded)[1]).solved


@pytest.mark.parametrize(
    ("answers", "hint"),
    [
        ((4, 32, 4), "several rows"),
        ((8, 32, 4), "same col"),
        ((8, 4, 1), "Not every padding"),
        ((8, 4, 8), "banks in use"),
        ((8, 4, "4-way"), "must be a number"),
    ],
)
def test_slips_in_counting(rejects, answers, hint):
    rejects("1.1", *answers, saying=hint)


@pytest.fixture
def symmetric(solved):
    return solved(CHAPTER, "symmetric")


def test_right_swaps(symmetric, edited):
    turned_on_the_way_in = edited(
        symmetric, "tile[ty][tx] =", "tile[tx][ty] =", "+ tile[tx][ty]", "+ tile[ty][tx]"
    )
    for kernel in (symmetric, turned_on_the_way_in, symmetric.with_defines(TILE=16)):
        assert warplens.check("1.2", kernel).solved


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        ((MIRROR_GUARD, "row < N && col < N"), "N = 33"),
        ((MIRRORED, "in[col * N + row]"), "differ"),
        (
            (MIRRORED, "in[col * N + row]", MIRROR_GUARD, "row < N && col < N")
            + ("+ tile[tx][ty]", "+ tile[ty][tx]"),
            "number of sectors",
        ),
        (("__syncthreads();", ""), "Race"),
    ],
)
def test_wrong_swaps(symmetric, edited, rejects, edits, hint):
    rejects("1.2", edited(symmetric, *edits), saying=hint)


@pytest.fixture
def rectangle(solved):
    return solved(CHAPTER, "rectangle")


@pytest.mark.parametrize(
    "edits",
    [
        ("TILE + 1", "TILE + 3"),
        ("tile[ty][tx] =", "tile[tx][ty] =", "= tile[tx][ty]", "= tile[ty][tx]"),
        ("TILE + 1", "TILE", "tile[ty][tx]", "tile[ty][tx ^ ty]", "[tx][ty]", "[tx][ty ^ tx]"),
    ],
)
def test_right_rectangles(rectangle, edited, edits):
    assert warplens.check("1.3", edited(rectangle, *edits)).solved


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [
        ("out_row * rows", "out_row * cols", "rows = 32, cols = 96"),
        ("out_row < cols && out_col < rows", "out_row < rows && out_col < cols", "never written"),
        ("out_row < cols && out_col < rows", "in_row < rows && in_col < cols", "rows = 37"),
        ("if (in_row < rows && in_col < cols)", "", "Out of bounds"),
        ("__syncthreads();", "", "Race"),
        ("TILE + 1", "TILE", "bank conflicts"),
        ("__shared__ int", "__shared__ float", "through a float"),
        ("= tile[tx][ty]", "= in[out_col * cols + out_row]", "number of sectors"),
    ],
)
def test_wrong_rectangles(rectangle, edited, rejects, old, new, hint):
    rejects("1.3", edited(rectangle, old, new), saying=hint)


@pytest.mark.parametrize(
    "slot", [ROTATED, "row * 16 + (col ^ row)", "row * 16 + col + 2 * (row / 2)"]
)
def test_right_layouts(solved, edited, slot):
    assert warplens.check("1.4", edited(solved(CHAPTER, "sixteen"), ROTATED, slot)).solved


@pytest.mark.parametrize(
    ("slot", "hint"),
    [
        ("row * 16 + col", "bank conflicts"),
        ("row * 18 + col", "bank conflicts"),
        ("row * 16 + col + row / 2", "bank conflicts"),
        ("row * 16 + (col + row) % 8", "Race"),
        ("row * 33 + col", "Out of bounds"),
    ],
)
def test_wrong_layouts(solved, edited, rejects, slot, hint):
    rejects("1.4", edited(solved(CHAPTER, "sixteen"), ROTATED, slot), saying=hint)


def test_a_direct_transpose_has_no_conflicts_and_is_no_answer(rejects):
    rejects("1.4", warplens.worked("01_1_direct_transpose"), saying="number of sectors")


@pytest.mark.parametrize(
    ("exercise", "count"),
    [
        ("1.0a", lambda index: np.unique(4 * index // 32).size),
        ("1.0a", lambda index: len({i >> 3 for i in index})),
        ("1.0b", lambda word: np.bincount(np.unique(word) % 32).max()),
        ("1.0b", lambda word: max(Counter(w % 32 for w in set(word)).values())),
    ],
)
def test_right_counting_functions(exercise, count):
    assert warplens.check(exercise, count).solved


@pytest.mark.parametrize(
    ("exercise", "count", "hint"),
    [
        ("1.0a", lambda index: len(set(index // 32)), "a sector holds 8"),
        ("1.0a", lambda index: np.ptp(index) // 8 + 1, "that they touch"),
        ("1.0a", lambda index: len(set((index - index[0]) // 8)), "multiples of 8"),
        ("1.0a", lambda index: 1 + np.count_nonzero(np.diff(index // 8)), "np.array"),
        ("1.0a", lambda index: np.unique(index // 8), "must be a number"),
        ("1.0a", lambda index: None, "`return` missing"),
        ("1.0a", lambda index: index[32], "raised IndexError"),
        ("1.0a", 4, "must be a function"),
        ("1.0b", lambda word: np.bincount(word % 32).max(), "count each word once"),
        ("1.0b", lambda word: len(set(word % 32)), "at the same time"),
        ("1.0b", lambda word: len(set(word // 32)), "np.array"),
    ],
)
def test_wrong_counting_functions(rejects, exercise, count, hint):
    rejects(exercise, count, saying=hint)


def test_a_function_is_a_starter_only_while_it_returns_dots():
    assert "not attempted" in str(warplens.check("1.0a", lambda index: ...))
    assert warplens.check("1.0a", lambda index: len(set(index[...] // 8))).solved


def test_each_slider_of_the_last_panel_moves_a_bar():
    def bars(**moved):
        settings = {"N": 2048, "TILE": 32, "PAD": 0} | moved
        tiled = warplens.worked("01_3_tiled_transpose")
        return np.array(
            [*warplens.predict(tiled, warplens.Transpose(), **settings).shares.values()]
        )

    start = bars()
    for moved in ({"N": 1000}, {"TILE": 16}, {"PAD": 1}):
        assert np.abs(bars(**moved) - start).max() > 0.1
