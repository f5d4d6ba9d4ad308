import numpy as np
import pytest

import warplens

CHAPTER = "07_checklist"
RIGHT = {"7.2": (50, 75, "b"), "7.3": (20, 2400, 90.9, "c")}


def project(body):
    return warplens.Kernel(
        "__global__ void project(const float* now, float* later, int n, int months) {"
        "int i = blockIdx.x * blockDim.x + threadIdx.x;"
        f"if (i < n) {{ float b = now[i]; bool debt = b < 0; {body} later[i] = b; }} }}"
    )


MONTHLY = "for (int m = 0; m < months; ++m)"


def test_ways_to_remove_the_branch(solved):
    for kernel in (
        solved(CHAPTER, "project"),
        project(f"float g = 1.002f, f = 0; if (debt) {{ g = 1.01f; f = 5; }} {MONTHLY} b = b*g-f;"),
        project(f"{MONTHLY} b = fmaf(b, debt ? 1.01f : 1.002f, -5.0f * debt);"),
        project("float r = debt * 500; b = (b - r) * powf(debt ? 1.01f : 1.002f, months) + r;"),
    ):
        assert warplens.check("7.1", kernel).solved


def test_branches_that_remain_or_go_wrongly(solved, starter, edited, rejects):
    mine = solved(CHAPTER, "project")
    rejects(
        "7.1",
        edited(starter(CHAPTER, "project"), "month ", "m ", "++month", "++m"),
        saying="still diverge",
    )
    both = f"float c = b; {MONTHLY} {{ c *= 1.002f; b = b * 1.01f - 5; }} b = debt ? b : c;"
    rejects("7.1", project(both), saying="FLOPs per account")
    rejects("7.1", edited(mine, ">= 0.0f", "> 0.0f"), saying="exactly 0")
    rejects("7.1", edited(mine, "0.0f : 5.0f", "5.0f : 5.0f"), saying="differ")


@pytest.mark.parametrize(
    ("exercise", "answers"),
    [*RIGHT.items(), ("7.2", (50.0, 75.0, "B.")), ("7.3", (20.0, 2.4e3, 91, "(c)"))],
)
def test_right_figures(exercise, answers):
    assert warplens.check(exercise, *answers).solved


@pytest.mark.parametrize(
    ("exercise", "place", "wrong", "saying"),
    [
        ("7.2", 0, 62.5, "system's 1 KB"),
        ("7.2", 0, 75, "shared memory does not"),
        ("7.2", 1, 100, "enough registers"),
        ("7.2", 1, 80, "Only whole"),
        ("7.2", 2, "a", "spills"),
        ("7.3", 0, 0.05, "its inverse"),
        ("7.3", 0, 3, "card alone"),
        ("7.3", 1, 16000, "compute roof"),
        ("7.3", 1, 2182, "speed that it reaches"),
        ("7.3", 2, 13.6, "its own roof"),
        ("7.3", 3, "b", "same bytes"),
    ],
)
def test_slips_are_recognised(rejects, exercise, place, wrong, saying):
    answers = list(RIGHT[exercise])
    answers[place] = wrong
    rejects(exercise, *answers, saying=saying)


ROWS_IN_A_TILE = """
#define BLOCK_X 32
#define BLOCK_Y 4
#define TILE_COLS 64
#define TILE_ROWS 4
__global__ void f(const float* in, const float* weights, float* out, int rows, int cols) {
    __shared__ float tile[4][96], w[16];
    int x = threadIdx.x, y = threadIdx.y, r = blockIdx.y * 4 + y, c = blockIdx.x * 64;
    for (int j = x; j < 96; j += 32)
        tile[y][j] = r < rows && c + j < cols ? in[r * cols + c + j] : 0;
    if (y == 0 && x < 16) w[x] = weights[x];
    __syncthreads();
    for (int j = x; j < 64; j += 32) {
        float sum = 0;
        for (int k = 0; k < 16; ++k) sum += w[k] * tile[y][j + k];
        if (r < rows && c + j < cols) out[r * cols + c + j] = sum;
    }
}
"""


def test_ways_through_the_list(solved, edited):
    mine = solved(CHAPTER, "filter_rows")
    two_each = edited(mine, "BLOCK_X 128", "BLOCK_X 256")
    for kernel in (mine, two_each, warplens.Kernel(ROWS_IN_A_TILE)):
        assert warplens.check("7.4", kernel).solved


def test_the_check_leads_down_the_list(solved, starter, edited, rejects):
    slow, mine = starter(CHAPTER, "filter_rows"), solved(CHAPTER, "filter_rows")
    rejects("7.4", edited(slow, "w[4096]", "w[4095]"), saying="Point 1")
    rejects(
        "7.4", edited(mine, "BLOCK_X 128", "BLOCK_X 16", "COLS 512", "COLS 64"), saying="Point 2"
    )
    rejects("7.4", edited(mine, "w[TAPS]", "w[11000]"), saying="Point 3")
    direct = (
        "(start + t + c * BLOCK_X + k < cols ? in[row * cols + start + t + c * BLOCK_X + k] : 0)"
    )
    rejects("7.4", edited(mine, "pixels[t + c * BLOCK_X + k]", direct), saying="Point [14]")
    rejects("7.4", edited(mine, "COLS 512", "COLS 128"), saying="Point 5")


def test_faulty_filters(solved, edited, rejects):
    mine = solved(CHAPTER, "filter_rows")
    rejects("7.4", edited(mine, "i < TILE_COLS + TAPS", "i < TILE_COLS"), saying="Uninitialized")
    rejects("7.4", edited(mine, "__syncthreads();", ""), saying="Race")
    rejects(
        "7.4",
        edited(mine, "start + i < cols", "row * cols + start + i < rows * cols"),
        saying="differ",
    )


@pytest.fixture
def x():
    return np.random.default_rng(0).integers(-3, 4, 900).astype(np.float32)


def output_of(name, grid, block, inputs, size, sizes, **defines):
    out = np.zeros(size, np.float32)
    kernel = warplens.worked(name).with_defines(**defines)
    assert not kernel.xray(grid, block, (*inputs, out, *sizes)).findings
    return out


@pytest.mark.parametrize("after", [0, 1])
def test_before_and_after_compute_the_same(x, after):
    added = output_of("07_1_add", (1, 4), (32, 8), (x, x + 1), 900, (30,), X_PICKS_ROW=1 - after)
    assert (added == 2 * x + 1).all()
    jobs = output_of("07_2_two_jobs", 4, 256, (x,), 900, (900, 50), REGROUP=after)
    np.testing.assert_allclose(jobs, x * np.tile([2, 50], 450), rtol=1e-6)
    mirrored = output_of("07_3_mirror", 9, 100, (x,), 900, (), ROOM=(12288, 128)[after])
    assert (mirrored.reshape(9, 100) == x.reshape(9, 100)[:, ::-1]).all()
    name = ("07_4_atomic_sum", "07_5_block_sum")[after]
    assert output_of(name, 4, 256, (x,), 1, (900,)) == x.sum()


def test_the_naive_kernels_reads_are_written_in_full():
    verdicts = warplens.checklist(warplens.worked("02_1_naive_gemm"), warplens.Gemm(N=1024))
    assert "reads 1,024 times" in verdicts["reuse"].figure
