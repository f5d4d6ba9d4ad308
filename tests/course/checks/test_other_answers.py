"""Answers that leave the solutions' path: honest ones, and ones that only seem so."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import warplens
from warplens.authoring import builder

SOLUTIONS = Path(__file__).parents[3] / "solutions"
KERNELS = {
    "0.2": ("00_first_kernel", "changes"),
    "0.3": ("00_first_kernel", "mirror"),
    "0.5": ("00_first_kernel", "weekdays"),
    "1.2": ("01_transpose", "symmetric"),
    "1.3": ("01_transpose", "rectangle"),
    "1.4": ("01_transpose", "sixteen"),
    "2.1": ("02_naive_gemm", "matvec"),
    "2.3": ("02_naive_gemm", "warp_per_row"),
    "2.7.7-2": ("03_tiled_gemm", "one_barrier"),
    "2.7.7-4": ("03_tiled_gemm", "rectangular"),
    "4.2": ("04_coalescing", "box_areas"),
    "4.3": ("04_coalescing", "brighten"),
    "4.4": ("04_coalescing", "transposed_a"),
    "4.5": ("04_coalescing", "to_soa"),
    "5.4": ("05_latency_hiding", "squares"),
    "6.2": ("06_coarsening", "stacked"),
    "6.3": ("06_coarsening", "coarse_transpose"),
    "6.4": ("06_coarsening", "nearest"),
    "7.1": ("07_checklist", "project"),
    "8.2": ("08_to_cublas", "distances"),
    "8.3": ("08_to_cublas", "add_bias"),
    "8.4": ("08_to_cublas", "mix_rows"),
}
TERM = "(p[i] - q[j]) * (p[i] - q[j])"
IN_D = "if (top + patch_row + i < M && left + patch_col + j < N)"
OF_D = "D[(top + patch_row + i) * N + left + patch_col + j]"
ATOMIC_TERMS = (
    "float sum[6][4] = {};",
    f"for (int i = 0; i < 6; i++) for (int j = 0; j < 4; j++) {IN_D} {OF_D} = 0;",
    f"sum[i][j] += {TERM}", f"{IN_D} atomicAdd(&{OF_D}, {TERM})",
    "D[row * N + col] = sum[i][j]", "",
)  # fmt: skip
BY_LANE = "for (int k = lane; k < N; k += 32)"
WIDE_PRODUCT = """if (N % 4 == 0) for (int k = 4 * lane; k < N; k += 128) {
    float4 a = *(float4*)&A[row * N + k], b = *(float4*)&x[k];
    sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; } else """
BESIDE_TILE = "TILE", "BS", "#define BS 16", "#define TILE 16\n#define BS 8"
FLAT_TILES = (
    "TILE 16", "TILE 8", "TILE", "B8", "[B8][B8]", "[B8 * B8]",
    "[ty][tx]", "[ty * B8 + tx]", "[ty][k]", "[ty * B8 + k]", "[k][tx]", "[k * B8 + tx]",
)  # fmt: skip


@pytest.fixture
def answers(solved, edited):
    def answer(exercise, edits):
        kernel = edited(solved(*KERNELS[exercise]), *edits)
        return {"4.2": (20, kernel), "2.7.7-2": (kernel, (17, 21))}.get(exercise, (kernel,))

    return answer


@pytest.mark.parametrize(
    ("exercise", "edits"),
    [
        ("0.2", ("out[i] = in[i + 1] - in[i];", "{ out[i] = in[i + 1]; out[i] -= in[i]; }")),
        ("1.3", ("int in_row", "tile[ty][tx] = 0; int in_row")),
        ("2.3", (BY_LANE, WIDE_PRODUCT + BY_LANE)),
        ("2.7.7-4", FLAT_TILES),
        ("2.7.7-4", ("TILE", "T", "[T][T]", "[T + 1][T + 1]")),
        ("4.2", ("(right[i] - left[i])", "fabsf(left[i] - right[i])")),
        ("4.3", ("PITCH 208", "PITCH ((WIDTH + 7) & ~7)")),
        ("7.1", ("1.002f : 1.01f", "0.002f : 0.01f", "= balance * growth", "+= balance * growth")),
        ("8.4", ("[2]", "[4]", "buffer ^= 1", "++buffer %= 4", "buffer ^ 1", "(buffer + 1) % 4")),
    ],
)
def test_honest_answers(answers, exercise, edits):
    assert warplens.check(exercise, *answers(exercise, edits)).solved


@pytest.mark.parametrize(
    ("exercise", "edits", "saying"),
    [
        ("0.2", ("in[i + 1] - in[i]", "in[i] - in[i + 1]"),
         r"out\[0\] is -?(\d+)\.0, and should be -?\1\.0\.\n.*wrong sign"),
        ("0.3", ("row < height", "row < height - 1"), r"not written is out\[15\]\[0\]"),
        # Whole numbers hide a truncation.
        ("0.2", ("in[i + 1] -", "(int)in[i + 1] -"), "through an int"),
        ("0.5", ("float totals", "int totals"), "through an int"),
        ("2.1", ("float sum = 0.0f", "int sum = 0"), "through an int"),
        ("2.7.7-4", ("__shared__ float", "__shared__ int"), "through an int"),
        ("5.4", ("float value", "int value"), "through an int"),
        ("6.3", ("__shared__ float", "__shared__ int"), "through an int"),
        ("8.2", ("float sum", "int sum"), "through an int"),
        # A few threads do all the work, or lanes take turns.
        ("0.2", ("if (i < N - 1)", "if (!blockIdx.x) for (; i < N - 1; i += blockDim.x)"), "Share"),
        ("2.1", ("if (row < M)", "if (!blockIdx.x) for (; row < M; row += blockDim.x)"), "its own"),
        ("4.2", ("if (i < N)", "if (i < 32) for (; i < N; i += 32)"), "Share the boxes"),
        ("1.2", ("TILE 32", "TILE 4", "+ tile[tx][ty]", "+ in[col * N + row]"), "only 50%"),
        ("4.4", ("As[tx][ty] =", "for (int l = 0; l < 32; l++, __syncwarp()) if (l == tx) "
                 "As[tx][ty] ="), "uses only"),
        ("8.2", ATOMIC_TERMS, "writes and atomics"),
        ("8.3", ("cols % 4 != 0", "cols % 4 != 0 || cols < 128"), "12 columns"),
        ("5.4", ("gridDim.x * blockDim.x;", "32; if (first >= 32) return;"), "store nothing"),
        ("6.2", ("TILE 16", "TILE 2"), "save too little"),
        # The advice fits the symptom, and is nothing that the answer has done already.
        ("0.2", ("i < N - 1", "i < N"), "Either the index is wrong.*range.(\n|$)"),
        ("1.4", ("return ", "return 0 & "), "same index.*\n`slot` must"),
        ("2.1", ("blockIdx.x * blockDim.x + ", ""), "written are right.\n.*use blockIdx.x"),
        ("2.1", ("y[row] =", "y[row] +="), r"store it with `=`\."),
        ("2.7.7-2", ("int a_col", "__syncthreads(); int a_col"), "waits on lines 14 and 18"),
        ("2.7.7-2", ("sum +=", "sum -="), "Change only the second barrier"),
        ("7.1", ("1.002f", "1.02f"), "Those in debt are right"),
        ("7.1", ("1.01f", "1.1f"), "Those in credit are right"),
        ("7.1", ("month < months", "month <= months"), "After 0 months"),
        ("0.5", ("__global__", "__device__ float G[7 * 128]; __global__",
                 "float totals[7] = {};",
                 "float* totals = G + 7 * shop; for (int w = 0; w < 7; w++) totals[w] = 0;"),
         "`G` is in global memory too"),
        # The kernel is right for another launch.
        ("1.2", ("TILE 32", "TILE 16", "TILE", "BS"), "right with blocks of 16 × 16.*follows TILE"),
        ("2.7.7-2", BESIDE_TILE, "right with blocks of 8 × 8.*follows TILE"),
        ("2.7.7-4", BESIDE_TILE, "right with blocks of 8 × 8.*follows TILE"),
        ("6.2", BESIDE_TILE, "right with blocks of 8 × 8.*follows TILE"),
        ("4.5", ("BLOCK 256", "BLOCK 128"), "Keep BLOCK at 256"),
        ("6.4", ("BLOCK 256", "BLOCK 128"), "Keep BLOCK at 256"),
        ("8.4", ("CHUNK 64", "CHUNK 32"), "Keep CHUNK at 64"),
        ("6.3", ("TILE 32", "TILE 16"), "so narrow a tile"),
        ("2.7.7-4", ("__shared__ float As[TILE]", "extern __shared__ float As[]"), "no dynamic"),
    ],
)  # fmt: skip
def test_answers_that_fall_short(answers, rejects, exercise, edits, saying):
    rejects(exercise, *answers(exercise, edits), saying=saying)


@pytest.mark.parametrize(
    "answer",
    [
        ("0.1", np.array(53), Decimal(88), np.array([41, 2, 0])),
        ("0.1", 53, (53 - 5000 / 96) * 96, (41, 2, 0)),
        ("2.2", 2**23, {"a": 32, "X": 1}, 0.5),
        ("2.4", (8, 256 / 8), 12),
        ("2.4", (8, 32, 1), 12),
        ("5.5", 15, 12, "CopyOut"),
    ],
)
def test_paper_answers_in_other_forms(answer):
    assert warplens.check(*answer).solved


@pytest.mark.parametrize(
    ("answer", "saying"),
    [
        (("2.2", 2**23, {"A": 32}, 0.5), "x is missing"),
        (("2.2", 2**23, {"A": 4, "a": 32, "x": 1}, 0.5), "no others"),
        (("2.4", (8, 32, 2), 12), "two whole numbers"),
        (("2.7.7-1", 2.0**34 + 1, 2**30, 16), "naive_reads should not be"),
        (("5.2", 4, "37.5%", "registers", 64), "no quotes and no unit"),
        (("5.2", 4, 37.5, "shared", 64), "room for 10 blocks"),
        (("5.5", 0.015, 12, "copy out"), "check the unit"),
        (("5.5", 15, 12, "copy"), "must be one of"),
        (("8.1", 256, 0.3125, 26), "rounded too far"),
    ],
)
def test_paper_answers_that_fall_short(rejects, answer, saying):
    rejects(*answer, saying=saying)


def test_choices_in_other_spellings(rejects):
    assert warplens.check("5.5", 15, 12, "copy-out").solved
    assert warplens.check("5.2", 4, 37.5, "register", 64).solved
    rejects("5.5", 15, 12, "copy_in", saying="already overlaps")


def test_the_advice_on_an_index_that_the_compiler_made_works(starter, edited, rejects):
    def adding(statement):
        return edited(
            starter(*KERNELS["0.5"]), "totals[today] += sales[day * N + shop];", statement
        )

    each, sale = "for (int w = 0; w < 7; ++w)", "sales[day * N + shop]"
    tested = f"{each} if (w == today) totals[w] += {sale};"
    rejects("0.5", adding(tested), saying="compiler can turn.*pragma unroll.*without an `if`")
    for advised in (f"\n#pragma unroll\n{tested}", f"{each} totals[w] += w == today ? {sale} : 0;"):
        assert warplens.check("0.5", adding(advised)).solved


def test_a_patch_that_the_compiler_left_rolled(answers):
    verdict = warplens.check("8.2", *answers("8.2", (TERM, "powf(p[i] - q[j], 2)")))
    assert verdict.solved and "#pragma unroll" in verdict.message


def rolling(ahead):
    return warplens.Kernel(f"""__global__ void squares(const float* x, float* y, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x, s = gridDim.x * blockDim.x;
        float v[{ahead} + 1];
        for (int k = 0; k < {ahead}; k++) v[k] = i + k * s < n ? x[i + k * s] : 0;
        for (; i < n; i += s) {{
            v[{ahead}] = i + {ahead} * s < n ? x[i + {ahead} * s] : 0;
            y[i] = v[0] * v[0];
            for (int k = 0; k < {ahead}; k++) v[k] = v[k + 1];
        }} }}""")


def test_rolling_prefetches(rejects):
    assert "5 elements in flight" in warplens.check("5.4", rolling(4)).message
    rejects("5.4", rolling(2), saying="stores one is 3;")


def test_elements_that_are_merely_held_are_not_in_flight(rejects):
    holding = warplens.Kernel("""__global__ void squares(const float* x, float* y, int n) {
        int t = blockIdx.x * blockDim.x + threadIdx.x, s = gridDim.x * blockDim.x;
        float v[3];
        for (int k = 0; k < 3; k++) v[k] = t + k * s < n ? x[t + k * s] : 0;
        for (int i = t + 3 * s; i < n; i += s) y[i] = x[i] * x[i];
        for (int k = 0; k < 3; k++) if (t + k * s < n) y[t + k * s] = v[k] * v[k]; }""")
    rejects("5.4", holding, saying="stores one is 1;")


STRIDED_FILTER = """
#define BLOCK_X 32
#define BLOCK_Y 8
#define TILE_COLS 128
#define TILE_ROWS 8
__global__ void f(const float* in, const float* weights, float* out, int rows, int cols) {
    __shared__ float tile[TILE_ROWS][TILE_COLS + 15], w[16];
    int x = threadIdx.x, y = threadIdx.y, r = blockIdx.y * 8 + y, c = blockIdx.x * TILE_COLS;
    for (int j = x; j < TILE_COLS + 15; j += BLOCK_X)
        tile[y][j] = r < rows && c + j < cols ? in[r * cols + c + j] : 0;
    if (y == 0 && x < 16) w[x] = weights[x];
    __syncthreads();
    for (int j = x; j < TILE_COLS; j += BLOCK_X) {
        float sum = 0;
        for (int k = 0; k < 16; ++k) sum += w[k] * tile[y][j + k];
        if (r < rows && c + j < cols) out[r * cols + c + j] = sum;
    }
}"""


def test_filters_however_they_are_unrolled(edited, rejects):
    strided = warplens.Kernel(STRIDED_FILTER)
    assert "how the compiler unrolled" in warplens.check("7.4", strided).message
    advised = edited(strided, "TILE_COLS;\n", "TILE_COLS;\n#pragma unroll 1\n")
    assert "unrolled" not in warplens.check("7.4", advised).message
    assert warplens.check("7.4", strided.with_defines(BLOCK_X=96, TILE_COLS=192)).solved
    adjacent = edited(
        strided, "j = x; j < TILE_COLS; j += BLOCK_X", "j = 4 * x; j < 4 * x + 4; j++"
    )
    rejects("7.4", adjacent, saying="Point 1.*store")


@pytest.mark.parametrize("size", [64, 128, 320])
def test_one_buffer_is_no_double_buffer(rejects, size):
    single = warplens.Kernel(f"""
    __global__ void mix(const float* A, const float* weights, float* y, int rows, int cols) {{
        __shared__ float chunk[{size}];
        int t = threadIdx.x, col = blockIdx.x * 64 + t;
        float sum = 0;
        for (int first = 0; first < rows; first += {size}) {{
            for (int j = t; j < min({size}, rows - first); j += 64) chunk[j] = weights[first + j];
            __syncthreads();
            for (int i = 0; i < min({size}, rows - first) && col < cols; i++)
                sum += chunk[i] * A[(first + i) * cols + col];
            __syncthreads();
        }}
        if (col < cols) y[col] = sum; }}""")
    rejects("8.4", single, saying="one barrier per phase")


def test_chapter_8_counts_no_faulty_kernel(capsys):
    cells = builder.read(SOLUTIONS / "08_to_cublas.ipynb").cells
    tools = next(cell.source for cell in cells if "def counts(" in cell.source)
    names = {"warplens": warplens, "gemm": warplens.Gemm(N=128, K=16)}
    exec(tools[tools.index("def counts(") :].rpartition("\n")[0], names)
    kernel = warplens.Kernel(SOLUTIONS.with_name("kernels") / "08_2_vector_loads.cu")
    names["runs"] = {"vector loads": warplens.run(kernel, names["gemm"])}
    names["counts"]("vector loads")
    assert "multiply-adds" in capsys.readouterr().out
    assert names["climb"]("vector loads", kernel.with_defines(PATCH_M=4)) is None
    shown = capsys.readouterr().out
    assert "out_of_bounds" in shown and "multiply-adds" not in shown
