import pytest

import warplens

CHAPTER = "06_coarsening"
TILED = 1024**3 // 16
TRAFFIC = {"a_reads": TILED // 8, "b_reads": TILED // 2, "blocks": 256, "best_height": 4}
GUARD_A = "(row < M && start + tx < K)"
ROW = "ty + c * (TILE / COARSE_FACTOR)"


@pytest.mark.parametrize(("tile", "factor"), [(8, 1), (8, 8), (16, 4), (32, 2)])
def test_the_worked_kernel_reads_what_the_chapter_derives(tile, factor):
    kernel = warplens.worked("06_1_coarsened_gemm").with_defines(TILE=tile, COARSE_FACTOR=factor)
    report = warplens.run(kernel, warplens.Gemm(N=64)).report
    assert report.by_array["A"]["global_load_elements"] == 64**3 // (tile * factor)
    assert report.by_array["B"]["global_load_elements"] == 64**3 // tile
    assert report.totals["shared_load_elements"] == 64**3 + 64**3 // factor
    assert report.totals["shared_conflicts"] == 0
    assert all(warplens.run(kernel, warplens.Gemm(N=size)).ok for size in (1, 75))


def test_unguarded_loads_give_right_numbers_and_a_finding():
    run = warplens.run(warplens.worked("06_2_unguarded_loads"), warplens.Gemm(N=80))
    assert run.matches
    assert [finding.kind for finding in run.report.findings] == ["out_of_bounds"]


@pytest.mark.parametrize("answers", [TRAFFIC.values(), (2.0**23, 32 * 1024**2, 4096 / 16, 4.0)])
def test_right_traffic(answers):
    assert warplens.check("6.1", *answers).solved


@pytest.mark.parametrize(
    ("slip", "hint"),
    [
        ({"a_reads": TILED // 2, "b_reads": TILED // 8}, "side by side share"),
        ({"a_reads": TILED // 16}, "Only one side"),
        ({"b_reads": TILED}, "without coarsening"),
        ({"b_reads": TILED * 2}, "number of bytes"),
        ({"blocks": 4096}, "number of tiles"),
        ({"best_height": 1}, "try another"),
        ({"best_height": 64}, "in tiles"),
    ],
)
def test_slips_in_traffic(rejects, slip, hint):
    rejects("6.1", *(TRAFFIC | slip).values(), saying=hint)


@pytest.fixture
def stacked(solved):
    return solved(CHAPTER, "stacked")


@pytest.mark.parametrize(
    "edit",
    [
        (),
        ("TILE 16", "TILE 8", "FACTOR 4", "FACTOR 3"),
        (GUARD_A, "(start + tx < K)", "A[row * K", "A[min(row, M - 1) * K"),
    ],
    ids=["guarded", "other sizes", "clamped"],
)
def test_ways_to_guard(stacked, edited, edit):
    assert warplens.check("6.2", edited(stacked, *edit)).solved


@pytest.mark.parametrize(
    ("edit", "hint"),
    [
        ((GUARD_A, "(first_row < M && start + tx < K)"), "Out of bounds"),
        ((GUARD_A, "(row < M)"), "Out of bounds"),
        ((GUARD_A, "(first_row + 3 * TILE < M && start + tx < K)"), "must reach its tile"),
        (("start + ty < K && col < N", "start + ty < K"), "Out of bounds"),
        (("start + ty < K && col < N", "col < N"), "Out of bounds"),
        (("float sums", "if (col >= N) return; float sums"), "N = 53"),
        (("float b = Bs[k][tx]", "float b = B[min(start + k, K - 1) * N + col % N]"), "reads"),
        (("FACTOR 4", "FACTOR 1"), "not coarsened"),
    ],
)
def test_wrong_guards(rejects, stacked, edited, edit, hint):
    rejects("6.2", edited(stacked, *edit), saying=hint)


@pytest.fixture
def coarse_transpose(solved):
    return solved(CHAPTER, "coarse_transpose")


@pytest.mark.parametrize(
    "edit",
    [
        (),
        (ROW, "ty * COARSE_FACTOR + c"),
        ("FACTOR 4", "FACTOR 8", "TILE 32", "TILE 64", ROW, "ty + c * blockDim.y"),
    ],
    ids=["interleaved rows", "adjacent rows", "other sizes"],
)
def test_ways_to_coarsen_the_transpose(coarse_transpose, edited, edit):
    assert warplens.check("6.3", edited(coarse_transpose, *edit)).solved


@pytest.mark.parametrize(
    ("edit", "hint"),
    [
        ((ROW, "ty + c * COARSE_FACTOR"), "rows = 64"),
        (("top + y < rows", "top + ty < rows"), "Out of bounds"),
        (("__syncthreads();", ""), "Race"),
        (("TILE + 1", "TILE"), "bank conflicts"),
        (("= tile[tx][y]", "= in[(top + tx) * cols + left + y]"), "of the bytes"),
        (("FACTOR 4", "FACTOR 1"), "not coarsened"),
        (("FACTOR 4", "FACTOR 3"), "must divide"),
        (("c < COARSE_FACTOR", "c < TILE * (ty == 0)", ROW, "c"), "share"),
    ],
)
def test_wrong_transposes(rejects, coarse_transpose, edited, edit, hint):
    rejects("6.3", edited(coarse_transpose, *edit), saying=f"(?i){hint}")


@pytest.fixture
def nearest(solved):
    return solved(CHAPTER, "nearest")


@pytest.mark.parametrize(
    "edit",
    [
        (),
        ("+ threadIdx.x", "+ threadIdx.x / 32 * 32 * 7 + threadIdx.x % 32", "= BLOCK;", "= 32;"),
        ("BLOCK * COARSE_FACTOR +", "BLOCK +", "= BLOCK;", "= BLOCK * gridDim.x;"),
    ],
    ids=["a block apart", "a warp apart", "a grid apart"],
)
def test_ways_to_interleave(nearest, edited, edit):
    assert warplens.check("6.4", edited(nearest, *edit)).solved


@pytest.mark.parametrize(
    ("edit", "hint"),
    [
        (("FACTOR 7", "FACTOR 8"), "245 blocks: too few"),
        (("FACTOR 7", "FACTOR 4"), "A larger one"),
        (("BLOCK * COARSE_FACTOR +", "BLOCK +"), "N = 2092"),
        (("+ threadIdx.x", "+ threadIdx.x * 7", "= BLOCK;", "= 1;"), "of the bytes"),
        (("here[c] - stop", "here[c] - stops[(s + c) % S]"), "reads each stop"),
    ],
)
def test_wrong_tunings(rejects, nearest, edited, edit, hint):
    rejects("6.4", edited(nearest, *edit), saying=hint)


def test_a_fixed_launch_is_kept_and_said(solved, edited, rejects):
    idle = edited(solved("06_coarsening", "stacked"), "<<<grid, block>>>", "<<<1, 1>>>")
    verdict = warplens.check("6.2", idle)
    assert verdict.solved and "This exercise fixes the launch" in verdict.message
    # It is right under its own launch, which is not the one that COARSE_FACTOR asks for.
    taller = ("blockIdx.y * TILE * COARSE_FACTOR", "blockIdx.y * TILE")
    flat = edited(idle, *taller, "= TILE * COARSE_FACTOR;", "= TILE;", "c < COARSE_FACTOR", "c < 1")
    flat = edited(flat, "<<<1, 1>>>", "<<<grid, block>>>")
    assert warplens.run(flat, warplens.Gemm(M=80, K=32, N=48)).ok
    rejects("6.2", flat, saying="This exercise fixes the launch")


def test_a_launch_function_that_was_handed_out_draws_no_notice(solved, edited):
    stacked = solved(CHAPTER, "stacked")
    spaced = edited(stacked, "<<<grid, block>>>", "<<<grid,block>>> /* as given */")
    assert "launch" not in warplens.check("6.2", spaced).message
    with pytest.raises(warplens.WarplensError) as wrong:
        warplens.check("6.2", edited(stacked, GUARD_A, "(row < M)"))
    assert "fixes the launch" not in str(wrong.value)
