"""Advice fits its cause, and the X-ray, the checklist and a prediction give the same."""

import numpy as np
import pytest

import warplens
from warplens import Kernel, Problem
from warplens.analysis.causes import Cause
from warplens.analysis.checklist import checklist
from warplens.measuring.before_after import BeforeAfter
from warplens.runtime.kernel import compiled

HEAD = """__global__ void k(const float* in, float* out, int n) {
    int x = threadIdx.x, y = threadIdx.y, t = y * blockDim.x + x, i = blockIdx.x * 256 + t;
"""
TILE = "__shared__ float s{}; {}; __syncthreads(); out[i] = {};"
BLOCK_SUM = """float v = in[blockIdx.x * blockDim.x + x];
    for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
    if ({}) {{
        {}
    }}"""
LONG_JOB = "for (int j = 0; j < n; ++j) v = v * v + 1; out[blockIdx.x] = v;"


def examined(body, block=256):
    kernel, data = Kernel(HEAD + body + "}"), np.zeros((256, 256), np.float32)
    report = kernel.xray(2, block, (data, data.copy(), 256))
    assert not report.findings
    return report, checklist(report, compiled(kernel))


@pytest.mark.parametrize(
    ("body", "block", "cause"),
    [
        ("out[i] = in[t * n];", 256, Cause.COLUMN_WALK),
        ("out[x * n + y] = in[x * n + y];", (16, 16), Cause.COLUMN_WALK),
        ("out[x * n + y] = in[x * n + y];", (4, 4), Cause.NARROW_COLUMN_WALK),
        ("out[i] = in[x * n + y];", (16, 16), Cause.CORNER),
        ("out[x * n + y] = in[i];", (4, 4), Cause.CORNER),
        ("out[i] = in[i * (n / 2)];", 256, Cause.UNUSED_BETWEEN),
        ("out[i] = in[6 * i];", 256, Cause.STRIDE),
        ("out[i] = in[y * n + x];", (2, 128), Cause.NARROW_BLOCK),
        ("out[i] = in[t / 3 * n + t % 3];", 256, Cause.SHORT_ROWS),
        ("if (x < 2) out[i] = in[y * n + x + 7];", (4, 64), Cause.SHORT_ROWS),
        (
            TILE.format("[16][512]", "s[0][2 * t] = in[i]", "s[0][2 * t]"),
            256,
            Cause.STRIDE_IN_BANKS,
        ),
        (
            TILE.format("[8][128]", "s[y][4 * x] = in[i]", "s[y][4 * x]"),
            (32, 8),
            Cause.STRIDE_IN_BANKS,
        ),
        (TILE.format("[8192]", "s[32 * t] = in[i]", "s[32 * t]"), 256, Cause.STRIDE_IN_BANKS),
        (TILE.format("[32][32]", "s[x][y] = in[i]", "s[x][y]"), (32, 8), Cause.ROWS_SHARE_BANKS),
        (TILE.format("[16][16]", "s[x][y] = in[i]", "s[x][y]"), (16, 16), Cause.ROWS_SHARE_BANKS),
        (BLOCK_SUM.format("x % 2", LONG_JOB.replace("blockIdx.x", "i")), 32, Cause.BRANCH),
        (
            "for (int d = 2; d < 32; d *= 2) if (t % d == 0) out[i] = 1 / (out[i] + in[d]);",
            256,
            Cause.BRANCH,
        ),
        ("if (t & 1) out[i] = sinf(in[i]); else out[i] = expf(in[i]);", 256, Cause.BRANCH),
        ("if (!(t & 1)) out[i] = 2 * in[i];", 256, Cause.SKIPPED_ELEMENTS),
        (BLOCK_SUM.format("x == 0", LONG_JOB), 32, Cause.ONE_LANE),
    ],
)
def test_the_xray_and_the_checklist_name_one_cause(body, block, cause):
    report, review = examined(body, block)
    assert cause.suggestion in [remark.suggestion for remark in report.advice]
    assert review[cause.topic].cause is cause


@pytest.mark.parametrize("test", ["x == 0", "!x", "x % 32 == 0", "x == 31", "x == 0 && y == 0"])
def test_a_brief_job_for_one_lane_is_no_divergence(test):
    report, review = examined(BLOCK_SUM.format(test, "out[blockIdx.x] = v / n + in[n];"), 32)
    assert not report.advice and review["divergence"].status == "ok"


@pytest.mark.parametrize(
    ("name", "problem", "settings"),
    [
        ("01_1_direct_transpose", warplens.Transpose(N=2048), {"block": (32, 32)}),
        ("01_3_tiled_transpose", warplens.Transpose(N=2048), {"TILE": 32}),
        ("02_1_naive_gemm", warplens.Gemm(N=1024), {"block": (1, 256)}),
    ],
)
def test_a_prediction_names_the_cause_that_the_xray_does(name, problem, settings):
    kernel = warplens.worked(name)
    cause = warplens.predict(kernel, problem, **settings).limit.cause
    advice = warplens.run(kernel, problem, sample=4, **settings).report.advice
    assert cause.suggestion in [remark.suggestion for remark in advice]


@pytest.mark.parametrize("name", ["02_1_naive_gemm", "03_1_tiled_gemm", "06_1_coarsened_gemm"])
@pytest.mark.parametrize("N", [128, 1024])
def test_the_star_and_its_advice_are_one(name, N):
    kernel, gemm = warplens.worked(name), warplens.Gemm(N=N)
    (starred,) = (item for item in warplens.checklist(kernel, gemm).items if item.gains_most)
    assert starred.cause is warplens.predict(kernel, gemm).limit.cause


def test_exchanged_axes_are_to_be_changed_back_and_not_padded(tiled, edited):
    turned = edited(tiled, "threadIdx.x, ty = threadIdx.y", "threadIdx.y, ty = threadIdx.x")
    review = warplens.checklist(turned, warplens.Gemm(N=512))
    assert review.prediction.limit.cause is Cause.EXCHANGED_AXES
    assert review["coalescing"].gains_most and "padding" not in str(review)
    assert len(review["coalescing"].lines) > 1  # the loads, beside the line that conflicts


def reasons(old, new, gemm):
    runs = tuple(warplens.run(kernel, gemm, N=64) for kernel in (old, new))
    timed = tuple(warplens.measure(kernel, gemm, N=1024) for kernel in (old, new))
    change = BeforeAfter(runs, tuple(time.with_prediction() for time in timed))
    return f"{change.reasons} {change.limit}"


def test_loads_that_a_rolled_loop_narrowed_are_not_blamed_on_alignment(tiled, edited):
    rolled = edited(tiled, "for (int k", '_Pragma("unroll 1") for (int k')
    said = reasons(tiled, rolled, warplens.Gemm())
    assert "unrolled" in said and "multiple of" not in said
    assert "multiple of" in reasons(tiled, tiled.with_defines(PAD=1), warplens.Gemm())


def test_an_edit_that_lost_its_wide_loads_is_told_so_and_not_to_coarsen(tiled):
    wide = tiled.with_defines(TILE=32)
    said = reasons(wide, wide.with_defines(PAD=1), warplens.Gemm())
    assert said.endswith("multiple of that size.") and Cause.ONE_OUTPUT.cure not in said


def test_more_outputs_are_not_asked_of_an_edit_that_just_gave_them():
    kernel = warplens.worked("06_1_coarsened_gemm")
    one, four = (kernel.with_defines(COARSE_FACTOR=factor) for factor in (1, 4))
    assert Cause.ONE_OUTPUT.cure in warplens.predict(one, warplens.Gemm(N=1024)).advice
    assert Cause.ONE_OUTPUT.cure not in warplens.predict(four, warplens.Gemm(N=1024)).advice
    assert "give each thread" not in reasons(one, four, warplens.Gemm())


def test_a_local_array_is_advice_in_both():
    kernel = Kernel(
        "__global__ void k(const float* x, float* y, int N) { float a[64];"
        " for (int j = 0; j < 64; ++j) a[(j + N) % 64] = x[j]; y[threadIdx.x] = a[threadIdx.x]; }"
    )
    job = Problem(
        "Rotate",
        sizes={"N": 64},
        inputs=lambda random: {"x": random(64)},
        outputs=lambda x: {"y": x},
        grid=1,
        block=64,
    )
    report = warplens.run(kernel, job).report
    assert checklist(report, compiled(kernel))["occupancy"].suggestion in str(report.advice[0])


STENCIL = """#define WIDTH 16
#define ROWS 1
__global__ void smooth(const float* in, float* out, int N) {
    int col = blockIdx.x * WIDTH + threadIdx.x;
    for (int j = 0; j < ROWS; ++j) {
        int row = (blockIdx.y * blockDim.y + threadIdx.y) * ROWS + j, i = row * N + col;
        if (row >= N || col >= N) return;
        if (row == 0 || col == 0 || row == N - 1 || col == N - 1) {
            out[i] = in[i];
            continue;
        }
        out[i] = in[i] + in[i - N] + in[i + N] + in[i - 1] + in[i + 1];
    }
}
void launch(const float* in, float* out, int N) {
    int high = 256 / WIDTH * ROWS;
    dim3 grid((N + WIDTH - 1) / WIDTH, (N + high - 1) / high);
    smooth<<<grid, dim3(WIDTH, 256 / WIDTH)>>>(in, out, N);
}"""


def smoothed(x):
    out = x.copy()
    out[1:-1, 1:-1] += x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
    return {"out": out}


def test_the_star_leads_a_stencil_to_the_end_of_the_list():
    problem = Problem(
        "Stencil", sizes={"N": 2048}, inputs=lambda random, N: {"x": random(N, N)}, outputs=smoothed
    )
    steps = [
        warplens.checklist(Kernel(STENCIL), problem, **settings)
        for settings in ({}, {"WIDTH": 32}, {"WIDTH": 32, "ROWS": 4})
    ]
    stars = [[item.cause for item in step.items if item.gains_most] for step in steps]
    assert stars == [[Cause.NARROW_BLOCK], [Cause.ONE_OUTPUT], []]
    assert steps[0].prediction.ms > steps[1].prediction.ms > steps[2].prediction.ms
    assert ["each byte about once" in step.gain for step in steps] == [False, False, True]
    assert f"busy for {steps[2].prediction.shares['dram']:.0%} of the time" in steps[2].gain
    for step in steps:  # neither the border's few stores nor the cached neighbours cost time
        assert step["reuse"].cause is Cause.CACHED_REREADS
        assert "fix" not in [item.status for item in step.items]


FILTER = """__global__ void k(const float* x, float* y) {
    __shared__ float s[1024 + 32];
    int t = threadIdx.x, first = blockIdx.x * 1024;
    for (int i = t; i < 1024 + 32; i += 256) s[i] = x[first + i];
    __syncthreads();
    __align__(16) float sums[4] = {};
    for (int j = 0; j <= 32; ++j)
        for (int c = 0; c < 4; ++c) sums[c] += (j + 1) * s[t + 256 * c + j];
    STORE;
}"""


def test_a_filter_in_one_dimension_is_given_neighbours_and_no_square():
    apart = FILTER.replace("STORE", "for (int c = 0; c < 4; ++c) y[first + t + 256 * c] = sums[c]")
    advised = FILTER.replace("t + 256 * c", "4 * t + c")
    advised = advised.replace("STORE", "*(float4*)&y[first + 4 * t] = *(float4*)sums")
    x = np.ones(2**21 + 32, np.float32)
    before, after = (Kernel(one).predict(2048, 256, (x, x.copy())) for one in (apart, advised))
    assert before.limit.cause is Cause.LITTLE_SHARING_IN_1D
    assert after.ms < 0.8 * before.ms


def test_rereads_that_keep_l1_busy_stay_a_fix_beside_another_star(naive):
    review = warplens.checklist(naive, warplens.Gemm(N=512), block=(1, 256))
    assert review["coalescing"].gains_most and review["reuse"].status == "fix"


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("cosf(v + j)", Cause.MATHS),
        ("__cosf(v + j)", Cause.FAST_MATHS),
        ("__cosf(v / (j + 1))", Cause.MATHS),
        ("__cosf(expf(v + j))", Cause.MATHS),
    ],
)
def test_a_fast_form_is_not_advised_where_it_is_used(term, cause):
    kernel = Kernel(
        f"{HEAD} float v = in[i], sum = 0;\n for (int j = 0; j < n; ++j) sum += {term};\n"
        "out[i] = sum; }"
    )
    data = np.ones(2**18, np.float32)
    assert kernel.predict(1024, 256, (data, data.copy(), 64)).limit.cause is cause


def test_a_block_of_half_a_warp_is_not_blamed_on_a_branch():
    report, review = examined("if (x + y < n / 64) out[i] = sqrtf(in[i]);", (4, 4))
    assert review["divergence"].cause is Cause.PART_OF_A_WARP
    assert review["divergence"].lines == (1,)
