import inspect
from pathlib import Path

import pytest

import warplens
from warplens.authoring import builder
from warplens.bench import rungs

CHAPTER = "09_past_cublas"


def test_the_chapter_shows_the_rule_that_the_benchmark_uses():
    notebook = builder.read(Path(__file__).parents[3] / "solutions" / f"{CHAPTER}.ipynb")
    rule = inspect.getsource(rungs.choose)
    assert any(cell.source.startswith(f"{rule}\n\n") for cell in notebook.cells)


@pytest.mark.parametrize("useful", [0.51, 135 / 264])
def test_a_tile_picked(useful):
    assert warplens.check("9.1", 2, useful, 144).solved


@pytest.mark.parametrize(
    ("answers", "saying"),
    [
        ((140, 0.511, 144), "number of tiles"),
        ((2, 140 / 264, 144), "beyond C's edge"),
        ((2, 51.1, 144), "fraction"),
        ((2, 0.511, 64), "3 × 64"),
    ],
)
def test_a_tile_mispicked(rejects, answers, saying):
    rejects("9.1", *answers, saying=saying)


LOOP = "int k = first; k < last; k++"
EVEN = "int n = K / gridDim.z, k = n * blockIdx.z; k < n * (blockIdx.z + 1); k++"
REST_TO_THE_LAST = (
    "int n = K / gridDim.z, k = n * blockIdx.z;"
    "k < (blockIdx.z == gridDim.z - 1 ? K : n * (blockIdx.z + 1)); k++"
)
ROUNDED_UP = (
    "int n = (K + gridDim.z - 1) / gridDim.z, k = n * blockIdx.z;"
    "k < K && k < n * (blockIdx.z + 1); k++"
)


@pytest.mark.parametrize("loop", [LOOP, "int k = blockIdx.z; k < K; k += gridDim.z", ROUNDED_UP])
def test_split_k(solved, edited, loop):
    answer = edited(solved(CHAPTER, "sum_slice"), LOOP, loop)
    assert warplens.check("9.2", answer, solved(CHAPTER, "add_up")).solved


@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        ((LOOP, EVEN), "every k used once"),
        ((LOOP, "int k = 0; k < K && blockIdx.z == 0; k++"), "equal share"),
        ((LOOP, REST_TO_THE_LAST), "Spread the remainder"),
        (("float sum", "if (first == last) return; float sum"), "empty|Uninitialized"),
        (("X[k * M + row]", "X[k * N + row]"), "not square|Out of bounds"),
    ],
)
def test_split_k_gone_wrong(solved, edited, rejects, edits, saying):
    answer = edited(solved(CHAPTER, "sum_slice"), *edits)
    rejects("9.2", answer, solved(CHAPTER, "add_up"), saying=saying)


def test_the_second_launch_must_be_a_kernel(solved, rejects):
    rejects("9.2", solved(CHAPTER, "sum_slice"), 3, saying="must be a kernel")


SECOND = "wgmma(d, describe(As[0][2], 128, 512), describe(Bs[0][2], 128, 512), true);"
BY_HAND = """for (int i = 0; i < 8; i++) for (int k = 8; k < 16; k++) {
    int r = sum_row(i), c = sum_col(i);
    d[i] += As[r / 8][k / 4][r % 8][k % 4] * Bs[c / 8][k / 4][c % 8][k % 4]; }"""


@pytest.mark.parametrize(
    "edits",
    [
        ("false", "true"),
        ("describe(As[0][2], 128, 512)", "describe(As, sizeof As[0][0], sizeof As[0]) + 16"),
        (SECOND, f"wgmma_commit(); wgmma_wait(d); wgmma_fence(); {SECOND}"),
    ],
)
def test_another_layout(solved, edited, edits):
    assert warplens.check("9.3", edited(solved(CHAPTER, "one_tile"), *edits)).solved


@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        (("128, 512", "128, 256"), "strides"),
        (("true)", "false)"), "which step adds"),
        (("wgmma_wait(d);", ""), "accumulator"),
        (("fence_async_proxy();", ""), r"(?s)proxy fence.*fence_async_proxy\(\)"),
        (("wgmma_commit();", ""), r"wgmma_commit\(\)"),
        (("wgmma_fence();", ""), "requires wgmma_fence"),
        (("__syncthreads();", ""), "Race|Uninitialized"),
        ((SECOND, "", "wgmma_wait(d);", f"wgmma_wait(d); {BY_HAND}"), "all the multiplying"),
    ],
)
def test_another_layout_gone_wrong(solved, edited, rejects, edits, saying):
    rejects("9.3", edited(solved(CHAPTER, "one_tile"), *edits), saying=saying)


ALONG_K = "int k = lane; k < K; k += 32"
HEAD = """__global__ void layer(const float* X, const float* W, float* Y, int K, int N) {
    int row = blockIdx.x, lane = threadIdx.x;"""
WIDE_LOADS_AND_SHARED_MEMORY = """
    __shared__ float parts[4][33];
    float sum[4] = {};
    int wide = K % 4 ? 0 : K;
    for (int k = 4 * lane; k < wide; k += 128) {
        float4 w = *(const float4*)&W[row * K + k];
        for (int t = 0; t < 4; t++) {
            float4 x = *(const float4*)&X[t * K + k];
            sum[t] += x.x * w.x + x.y * w.y + x.z * w.z + x.w * w.w;
        }
    }
    for (int k = wide + lane; k < K; k += 32)
        for (int t = 0; t < 4; t++) sum[t] += X[t * K + k] * W[row * K + k];
    for (int t = 0; t < 4; t++) parts[t][lane] = sum[t];
    __syncthreads();
    if (lane >= 4) return;
    float total = 0;
    for (int i = 0; i < 32; i++) total += parts[lane][i];
    Y[lane * N + row] = total; }"""
A_TOKEN_AT_A_TIME = """
    for (int t = 0; t < 4; t++) {
        float sum = 0;
        for (int k = lane; k < K; k += 32) sum += X[t * K + k] * W[row * K + k];
        for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
        if (lane == 0) Y[t * N + row] = sum;
    } }"""
A_LANE_FOR_EACH_TOKEN = """
    if (lane >= 4) return;
    float sum = 0;
    for (int k = 0; k < K; k++) sum += X[lane * K + k] * W[row * K + k];
    Y[lane * N + row] = sum; }"""


@pytest.mark.parametrize("edits", [("shfl_down", "shfl_xor"), ("* weight", "* W[row * K + k]")])
def test_a_thin_product(solved, edited, edits):
    assert warplens.check("9.4", edited(solved(CHAPTER, "layer"), *edits)).solved


def test_a_thin_product_with_no_shuffle():
    assert warplens.check("9.4", warplens.Kernel(HEAD + WIDE_LOADS_AND_SHARED_MEMORY)).solved


@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        ((ALONG_K, "int k = lane; k < K / 32 * 32; k += 32"), "no multiple of 32"),
        ((ALONG_K, "int k = lane * K / 32; k < (lane + 1) * K / 32; k++"), "neighbouring weights"),
        ((ALONG_K, "int k = lane; k < K && lane < 8; k += 8"), "number of requests"),
        (("offset > 0", "offset > 1"), "all 32 lanes"),
        (("t * N + row", "row * TOKENS + t"), "a row of N elements"),
        (("if (lane == 0) ", ""), "Race"),
        (("float sum", "if (lane >= K) return; float sum"), "must still join in|shuffle"),
    ],
)
def test_a_thin_product_gone_wrong(solved, edited, rejects, edits, saying):
    rejects("9.4", edited(solved(CHAPTER, "layer"), *edits), saying=saying)


@pytest.mark.parametrize(
    ("body", "saying"),
    [(A_TOKEN_AT_A_TIME, "each weight is loaded is 4"), (A_LANE_FOR_EACH_TOKEN, "neighbouring")],
    ids=["a token at a time", "a lane for each token"],
)
def test_a_thin_product_that_wastes_memory(rejects, body, saying):
    rejects("9.4", warplens.Kernel(HEAD + body), saying=saying)
