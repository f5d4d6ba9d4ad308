"""A host function with `<<< >>>` states the launches of its source."""

import json
import math

import numpy as np
import pytest

import warplens
from warplens import Gemm, Kernel, Problem, Transpose, WarplensError, draw
from warplens.cli import main
from warplens.compiler.symbols import variable_name
from warplens.measuring import recordings
from warplens.measuring.measure import untimed
from warplens.measuring.outcome import ragged_sizes
from warplens.measuring.recordings import Question
from warplens.problems.plan import make_plan
from warplens.source import Source
from warplens.verify import verdict
from warplens.verify.effort import Effort, shrunk
from warplens.verify.run import without_gists

TRANSPOSE = """\
#define TILE 32
constexpr int ROWS = 8;
__global__ void transpose(const float* from, float* to, int N) {
    int col = blockIdx.x * TILE + threadIdx.x;
    for (int row = blockIdx.y * TILE + threadIdx.y; row < (blockIdx.y + 1) * TILE; row += ROWS)
        if (row < N && col < N) to[col * N + row] = from[row * N + col];
}
"""
LAUNCH = """\
static int parts(int whole, int part) { return (whole + part - 1) / part; }
void launch(const float* in, float* out, int N) {
    dim3 block(TILE, ROWS), grid(parts(N, TILE), parts(N, TILE));
    transpose<<<grid, block>>>(in, out, N);
}
"""
TWICE = """\
__global__ void twice(const float* x, float* y, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) y[i] = 2 * x[i];
}
"""


def scaling(factor=2, **launch):
    return Problem(
        "Scaling",
        sizes={"N": 1000},
        inputs=lambda random, N: {"x": random(N)},
        outputs=lambda x: {"y": factor * x},
        **launch,
    )


def solving(body, before=""):
    """The body starts on line 6, after as many more as `before` has."""
    head = 'extern "C" void solve(const float* x, float* y, int N) {\n'
    return Kernel(f"{TWICE}{before}{head}{body}\n}}\n")


def test_one_plain_launch_is_the_plan_that_settings_would_give():
    kernel = Kernel(TRANSPOSE + LAUNCH)
    plan = make_plan(kernel, Transpose(100), {})
    stated = make_plan(Kernel(TRANSPOSE), Transpose(100, block=(32, 8), covers=(32, 32)), {})
    assert kernel.has_launch and not kernel.notices and not Kernel(TRANSPOSE).has_launch
    assert plan.identity == stated.identity and plan.stage.args == stated.stage.args
    assert plan.launch_location.line == 11 and stated.launch_location is None
    assert plan.stage.covers[:2] == (32, 32)
    run = warplens.run(kernel, Transpose(100))
    assert run.ok and not run.notes and [*run.inputs, *run.outputs] == ["from", "to"]


def test_settings_reach_the_function():
    plan = make_plan(Kernel(TRANSPOSE + LAUNCH), Transpose(), {"N": 100, "TILE": 16, "ROWS": 4})
    assert (plan.grid, plan.block) == ((7, 7, 1), (16, 4, 1))
    kernel = solving("const int threads = 64; twice<<<N / threads + 1, threads>>>(x, y, N);")
    assert kernel.constants["threads"] == 64
    assert make_plan(kernel, scaling(), {"threads": 128}).block == (128, 1, 1)


def test_other_arguments_give_another_key():
    plans = [
        make_plan(solving(f"twice<<<4, 256>>>({args});"), scaling(), {})
        for args in ("x, y, N", "x, y, N / 2", "x + 1, y, N", "y, y, N")
    ]
    assert len({repr(plan.identity) for plan in plans}) == 4


def test_a_stated_launch_wins_and_the_problems_own_does_not():
    kernel = solving("twice<<<10, 100>>>(x, y, N);")
    own = scaling(extent=lambda N: N, block=64)
    assert make_plan(kernel, own, {}).block[0] == 100
    assert make_plan(kernel, own, {}).overrides_source == ()
    for plan in (
        make_plan(kernel, own, {"block": 32}),
        make_plan(kernel, own.with_settings(block=32), {"N": 1000}),
    ):
        assert (plan.grid[0], plan.block[0], plan.overrides_source) == (32, 32, ("block",))
    staged = scaling(extent=lambda N: N, stages=[warplens.Stage()])
    assert make_plan(kernel, staged, {}).overrides_source == ("stages",)
    fixed = make_plan(kernel, own.with_fixed_launch(), {})
    assert fixed.block[0] == 64 and "fixes the launch" in fixed.notices[0]


CHECKS = r"""#include <algorithm>
#include <cstdio>
#include <iostream>
#include <cuda_runtime.h>
#define CUDA_CHECK(call) do { cudaError_t e = (call); if (e != cudaSuccess) { \
    fprintf(stderr, "%s:%d %s\n", __FILE__, __LINE__, cudaGetErrorString(e)); \
    exit(EXIT_FAILURE); } } while (0)
inline void check(cudaError_t e);
inline void check(cudaError_t e) {
    if (e) { std::cerr << cudaGetErrorName(e) << std::endl; throw std::runtime_error("no"); }
    if (e) throw std::runtime_error("CUDA error " + std::to_string(e));
    if (e) { std::cerr << "Failed in " << __FILE__ << ':' << __LINE__; puts("no"); }
}
"""
TEMPLATE = """\
template <class T, int STEP, bool ADD> __global__ void __launch_bounds__(256)
times(const T* x, T* y, size_t N, T factor) {
    for (int k = 0; k < STEP; ++k) {
        size_t i = (blockIdx.x * blockDim.x + threadIdx.x) * STEP + k;
        if (i < N) y[i] = factor * x[i] + (ADD ? y[i] : 0);
    }
}
template <int STEP> void start(const float* x, float* y, int N) {
    times<float, STEP, true><<<N / (64 * STEP) + 1, 64>>>(x, y, N, 1.0f);
}
"""
SHARED = """\
__global__ void staged(const float* x, float* y, int N) {
    extern __shared__ float held[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    held[15000 + threadIdx.x] = i < N ? x[i] : 0;
    if (i < N) y[i] = 2 * held[15000 + threadIdx.x];
}
"""
WEIGHTED = """\
__constant__ float weights[4] = {0, 0, 0, 1};
__global__ void weighted(const float* x, float* y, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) y[i] = (weights[0] + weights[1] + weights[3]) * x[i];
}
"""
FUNCTIONS = {
    "checks": (
        "twice<<<std::min(1024, (N + 255) / 256), 256, 0, 0>>>(x, y, N);"
        "CUDA_CHECK(cudaGetLastError()); check(cudaDeviceSynchronize());",
        CHECKS,
    ),
    "offsets": (
        "for (int at = 0; at < N; at += 300) twice<<<3, 128>>>(x + at, &y[at], min(300, N - at));",
        "",
    ),
    "allocation": (
        "float* held; cudaMalloc((void**)&held, N * sizeof(float));"
        "twice<<<4, 256>>>(x, held, N);"
        "cudaMemcpy(y, held, N * sizeof(float), cudaMemcpyDeviceToDevice); cudaFree(held);",
        "",
    ),
    "templates": (
        "cudaMemset(y, 0, 4 * N); constexpr int WIDE = 4; start<WIDE>(x, y, N);"
        "if (N > 5) start<1>(x, y, N); else start<2>(x, y, N);",
        TEMPLATE,
    ),
    "shared": (
        "cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);"
        "staged<<<4, 256, 65536>>>(x, y, N);",
        SHARED,
    ),
    "symbol": (
        "float halves[2] = {0.25f, 0.75f}; cudaMemcpyToSymbol(weights, halves, sizeof(halves));"
        "weighted<<<4, 256>>>(x, y, N);",
        WEIGHTED,
    ),
    "upload": (
        "float own[3] = {9, 0.5f, 1.5f}, *w; cudaMalloc(&w, 8);"
        "cudaMemcpy(w, own + 1, 8, cudaMemcpyHostToDevice); by<<<4, 256>>>(x, w, y, N);",
        "__global__ void by(const float* x, const float* w, float* y, int N) {\n"
        "    int i = blockIdx.x * 256 + threadIdx.x; if (i < N) y[i] = (w[0] + w[1]) * x[i]; }\n",
    ),
    "limits": (
        "cudaDeviceProp card; cudaGetDeviceProperties(&card, 0); int threads;"
        "cudaDeviceGetAttribute(&threads, cudaDevAttrMaxThreadsPerMultiProcessor, 0);"
        "twice<<<card.maxThreadsPerMultiProcessor / 256, threads / 16>>>(x, y, N);",
        "",
    ),
    "macro": (
        "GO(twice, x, y, N);",
        "const dim3 BLOCK(128);\nconstexpr int up(int n) { return n / 128 + 1; }\n"
        "#define GO(k, ...) \\\n k<<<up(N), BLOCK>>>(__VA_ARGS__)\n",
    ),
    "occupancy": (
        """int grid, threads;
        cudaOccupancyMaxPotentialBlockSize(&grid, &threads, twice);
        twice<<<(N + threads - 1) / threads, threads>>>(x, y, N);""",
        "",
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_a_function_may_do(name):
    kernel = solving(*FUNCTIONS[name])
    run = warplens.run(kernel, scaling())
    assert run.ok and not kernel.notices, run
    assert warplens.predict(kernel, scaling()).launches == len(run.reports)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_both_back_ends_agree(name, backend, monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", backend)
    kernel = solving(*FUNCTIONS[name])
    x, y = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
    kernel.launch(x, y, 1000)
    np.testing.assert_array_equal(y, 2 * x)
    assert warplens.repeat(kernel, scaling(), times=2).wrong_counts == [0, 0]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("twice<<<4, 256>>>(x, y, N);\ny[0] = x[0];", "line 7 reads or writes"),
        (
            "cudaMemcpy(y, x, 4, cudaMemcpyHostToDevice); twice<<<4, 256>>>(x, y, N);",
            "line 6 copies",
        ),
        ("float* own = (float*)malloc(4 * N); twice<<<4, 256>>>(x, y, N);", "line 6 allocates"),
        ("float own[4];\ntwice<<<4, 256>>>(own, y, N);", "line 7 passes memory of the host's"),
        ("twice<<<4, 256>>>(x, y, N);\ncublasHandle_t h;", "line 7: error"),
        (
            "twice<<<4, 256>>>(x, y, N); float* p; cudaMallocHost(&p, 4);",
            "line 6 uses cudaMallocHost, which is not available",
        ),
        ("std::vector<int> v(N); twice<<<4, 256>>>(x, y, N);", "vector of more than 64"),
        (
            "cudaDeviceProp p; twice<<<p.major, 256>>>(x, y, N);",
            "line 6 uses cudaDeviceProp::major",
        ),
    ],
)
def test_what_it_cannot_do_is_named_by_line(body, said):
    kernel = solving(body)
    with pytest.raises(WarplensError, match=f"(?s){said}.*%%cuda_run"):
        warplens.run(kernel, scaling())
    run = warplens.run(kernel, scaling(extent=lambda N: N))
    assert run.ok and run.plan.launch_location is None and said in run.notes[0]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("for (;;) twice<<<4, 256>>>(x, y, N);", "2,000 launches.*line 6"),
        ("int b = N % 2; while (b < N) b *= 2;\ntwice<<<b, 256>>>(x, y, N);", "loops end"),
        ("twice<<<N / 2048, 256>>>(x, y, N);", "Line 6: The grid .* is empty"),
        ("twice<<<1, dim3(64, 64)>>>(x, y, N);", "Line 6: A block of 64 × 64"),
        ("twice<<<4, 256, 60000>>>(x, y, N);", "Line 6.*cudaFuncSetAttribute"),
        ("cudaMemset(y, 0, 8 * N); twice<<<4, 256>>>(x, y, N);", "Line 6.*8,000 of y"),
        ("float* p; cudaMalloc(&p, 4); cudaFree(p);\ntwice<<<1, 1>>>(p, y, 1);", "line 6 freed"),
        ('if (N % 32) { printf("N is odd"); exit(1); } twice<<<4, 256>>>(x, y, N);', "6.*N is odd"),
        ("assert(N < 5); twice<<<4, 256>>>(x, y, N);", "assert fails on line 6"),
        ("if (N < 5) twice<<<4, 256>>>(x, y, N);", "launches nothing at N = 1000"),
        ("twice(x, y, N); twice<<<4, 256>>>(x, y, N);", "without `<<<"),
    ],
)
def test_a_mistake_is_refused(body, said):
    with pytest.raises(WarplensError, match=said):
        warplens.run(solving(body), scaling(extent=lambda N: N))


SUM_ROWS = """\
#include <vector>
__global__ void sum(const float* input, float* output, const size_t* sides) {
    size_t row = blockIdx.x;
    output[row] = 0;
    for (size_t k = 0; k < sides[1]; ++k) output[row] += input[row * sides[1] + k];
}
extern "C" void solution(const float* input, float* output, const size_t* shape, size_t ndim) {
    BODY
}"""
DOWNLOAD = "cudaMemcpy(own, shape, 8 * ndim, cudaMemcpyDeviceToHost);"
START = "sum<<<own[0], 1>>>(input, output, shape);"
READINGS = [
    f"const size_t* own = shape; {START}",
    f"size_t own[8]; {DOWNLOAD} {START}",
    f"size_t* own = new size_t[ndim]; {DOWNLOAD} {START} delete[] own;",
    f"size_t* own = (size_t*)malloc(8 * ndim); {DOWNLOAD} {START} free(own);",
    f"std::vector<size_t> own(ndim); {DOWNLOAD.replace('own', 'own.data()')} {START}",
    "std::vector<size_t> own{shape[0], shape[1]}; size_t* held; cudaMalloc(&held, 16);"
    "cudaMemcpy(held, shape, 16, cudaMemcpyHostToDevice); sum<<<own[0], 1>>>(input, output, held);",
]


def summing(shape=lambda rng, *sides: sides):
    return Problem(
        "Row sums",
        sizes={"M": 7, "N": 5, "ndim": 2},
        inputs=lambda random, rng, M, N: {"x": random(M, N), "shape": shape(rng, M, N)},
        outputs=lambda x: {"y": x.sum(1)},
    )


@pytest.mark.parametrize("body", READINGS)
@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_function_may_read_its_shape(body, backend, monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", backend)
    kernel = Kernel(SUM_ROWS.replace("BODY", body))
    for rows in (7, 9):
        run = warplens.run(kernel, summing(), M=rows)
        assert run.ok and run.plan.grid[0] == rows and not kernel.notices
    sums = np.zeros(3, np.float32)
    kernel.launch(np.ones((3, 4), np.float32), sums, np.uint64([3, 4]), 2)
    assert sums.tolist() == [4, 4, 4]


def test_xray_takes_the_shape_from_a_file(tmp_path, capsys):
    (file := tmp_path / "sum.cu").write_text(SUM_ROWS.replace("BODY", READINGS[1]))
    np.save(sides := tmp_path / "sides.npy", np.uint64([3, 4]))
    given = [f"-a{one}" for one in (f"shape={sides}", "ndim=2", "input=3x4", "output=3")]
    assert main(["xray", str(file), *given, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["grid"] == [3, 1, 1]


def test_a_shape_is_not_read_where_its_value_is_unknown():
    with pytest.raises(WarplensError, match="writes to `shape`"):
        source = SUM_ROWS.replace("BODY", f"size_t* own = shape; own[1] = 1; {START}")
        warplens.run(Kernel(source.replace("const size_t* shape", "size_t* shape")), summing())
    with pytest.raises(WarplensError, match="line 8 reads shape after a launch may have written"):
        body = f"cudaMemset((void*)shape, 0, 4); {READINGS[1]}"
        warplens.run(Kernel(SUM_ROWS.replace("BODY", body)), summing())
    with pytest.raises(WarplensError, match="must follow from the sizes"):
        drawn = summing(lambda rng, M, N: [M, rng.integers(1 << 30)])
        warplens.run(Kernel(SUM_ROWS.replace("BODY", READINGS[0])), drawn)


def test_a_function_may_ask_for_occupancy():
    body = """int blocks, grid, threads;
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, twice, 128, 40000);
        twice<<<blocks, 128>>>(x, y, N);
        cudaOccupancyMaxPotentialBlockSize(&grid, &threads, twice);
        twice<<<grid, threads>>>(x, y, N);
        cudaOccupancyMaxPotentialBlockSize(&grid, &threads, times<float, 1, false>, 0, 0);
        twice<<<grid, threads>>>(x, y, N);"""
    plan = make_plan(solving(body, TEMPLATE).sibling("twice"), scaling(), {})
    fitting = warplens.occupancy(registers=16, threads=128, shared_bytes=40000).blocks_per_sm
    shapes = [(stage.grid[0], stage.block[0]) for stage in plan.stages]
    assert shapes == [(fitting, 128), (2 * 132, 1024), (8 * 132, 256)]


@pytest.mark.parametrize("block", ["TILE, 4", "TILE / 2, TILE / 2"])
def test_a_block_that_does_not_fill_its_tile_is_named_at_a_sampled_size(block):
    function = f"""void launch(const float* in, float* out, int N) {{
        tiled_transpose<<<dim3(N / TILE, N / TILE), dim3({block})>>>(in, out, N); }}"""
    source = Source.of(warplens.worked("01_3_tiled_transpose").source).main_text
    if "4" not in block:  # a square of threads reads only what it wrote, unless it looks further
        source = source.replace("tile[tx][ty];", "tile[tx][ty] + 0 * tile[TILE - 1][ty];")
    run = warplens.run(Kernel(source + function), Transpose(1024), sample=4)
    assert run.report.findings and run.better_launch.block == (32, 32, 1)


def test_a_sum_on_garbage_is_not_taken_for_blocks_that_overlap():
    run = warplens.run(Kernel(TWICE.replace("] = 2", "] += 2")), scaling(extent=lambda N: N))
    assert "builds on garbage" in run.verdict and not run.notes


def test_a_grid_that_lies_the_wrong_way_fails_at_the_ragged_size():
    source = Source.of(warplens.worked("01_1_direct_transpose").source).main_text
    function = """void launch(const float* in, float* out, int rows, int cols) {
        dim3 grid((rows + 31) / 32, (cols + 31) / 32);
        direct_transpose<<<grid, dim3(32, 32)>>>(in, out, rows, cols); }"""
    tuned = warplens.tune(
        Kernel("#define UNUSED 1\n" + source + function), Transpose(64), UNUSED=[1]
    )
    assert [one.failure for one in tuned.dropped] == ["wrong at a ragged size"]


def test_ragged_sizes_differ_although_two_sizes_are_equal():
    plan = make_plan(warplens.worked("09_thin"), warplens.StagedGemm(M=32, K=100, N=100), {})
    assert len(set(ragged_sizes(plan)[0].values())) == 3


def test_host_code_that_cannot_be_a_launch_function_says_what_it_lacks():
    with pytest.raises(WarplensError, match="has no kernel"):
        Kernel('extern "C" void solve(const float* x, float* y, int N) { cudaMemset(y, 0, N); }')
    misnamed = Kernel(TRANSPOSE + LAUNCH.replace("launch", "start"))
    assert "call that function launch" in misnamed.notices[0]
    with pytest.raises(WarplensError, match="declare it as `const int threads`"):
        kernel = solving("int threads = 256; twice<<<4, threads>>>(x, y, N);")
        warplens.run(kernel, scaling(), threads=512)


def test_a_problems_scratch_is_there_for_a_function_that_names_it():
    problem = scaling(4, scratch={"scratch": 1000, "unused": 5})
    function = """void launch(float* y, float* scratch, const float* x, int N) {
        twice<<<4, 256>>>(x, scratch, N); twice<<<4, 256>>>(scratch, y, N); }"""
    assert warplens.run(Kernel(TWICE + function), problem).ok


def test_a_whole_program_keeps_its_key_and_serves():
    kernel = warplens.worked("03_2_tiled_gemm_program")
    plan = make_plan(kernel, Gemm(40), {})
    assert plan.launch_location and warplens.run(kernel, Gemm(40)).ok
    assert plan.identity == make_plan(kernel, Gemm(40, block=(16, 16)), {}).identity
    assert "cudaGetLastError" in plan.identity["code"]


@pytest.mark.parametrize(
    ("old", "new", "grid", "block"),
    [
        ("(whole + part - 1)", "whole", (4, 4, 1), (32, 8, 1)),
        ("parts(N, TILE));", "parts(N, 2 * TILE));", (4, 4, 1), (32, 8, 1)),
        ("block(TILE, ROWS)", "block(TILE, ROWS / 2)", (4, 4, 1), (32, 8, 1)),
    ],
)
def test_a_launch_that_misses_part_of_the_output_is_explained_on_its_line(old, new, grid, block):
    run = warplens.run(Kernel(TRANSPOSE + LAUNCH.replace(old, new)), Transpose(112))
    better = run.better_launch
    assert not run.ok and (better.location.line, better.grid, better.block) == (11, grid, block)
    assert "line 11 misses part of the output" in run.notes[0] and "covers" not in str(run)


def test_a_gap_that_the_kernel_leaves_is_not_laid_on_the_launch():
    source = TRANSPOSE.replace("col < N)", "col < N && threadIdx.x != 3)")
    run = warplens.run(Kernel(source + LAUNCH), Transpose(64))
    assert not run.ok and run.better_launch is None


def test_a_short_launch_is_found_among_several_and_behind_a_memset():
    kernel = solving("cudaMemset(y, 0, 4 * N);\ntwice<<<N / 256, 256>>>(x, y, N);")
    better = warplens.run(kernel, scaling()).better_launch
    assert (better.location.line, better.grid) == (7, (4, 1, 1))


def test_idle_blocks_and_a_grid_that_does_not_grow_are_named_by_line():
    idle = Kernel(TRANSPOSE + LAUNCH.replace("parts(N, TILE));", "parts(N, ROWS));"))
    run = warplens.run(idle, Transpose(64))
    assert run.ok and run.better_launch.location.line == 11 and run.better_launch.grid == (2, 2, 1)
    fixed = Kernel(TRANSPOSE + LAUNCH.replace("parts(N, TILE));", "min(32, parts(N, TILE)));"))
    run = warplens.run(fixed, Transpose(2048), sample=8)
    assert not run.ok and run.judged.location.line == 11 and "line 11" in run.verdict


def test_a_large_run_is_sampled_as_without_a_function():
    own = warplens.run(Kernel(TRANSPOSE + LAUNCH), Transpose(2000), sample=8)
    stated = Transpose(2000, block=(32, 8), covers=(32, 32))
    plain = warplens.run(Kernel(TRANSPOSE), stated, sample=8)
    assert own.ok and (own.verdict, own.totals) == (plain.verdict, plain.totals)


def test_a_template_needs_no_name_when_the_function_picks_its_arguments():
    function = """void solution(const float* x, float* y, size_t N) {
        const int WIDE = 4;
        times<float, WIDE, false><<<N / (64 * WIDE) + 1, 64>>>(x, y, N, 2); }"""
    kernel = Kernel(TEMPLATE + function)
    assert kernel.name == "times<float, 4, false>"
    run = warplens.run(kernel, scaling(), WIDE=2)
    assert run.ok and run.plan.kernel.name == "times<float, 2, false>" and run.plan.grid[0] == 8


def test_an_input_can_be_copied_to_a_symbol():
    function = """void solve(const float* x, const float* w, float* y, int N) {
        cudaMemcpyToSymbol(weights, w, 16); weighted<<<4, 256>>>(x, y, N); }"""
    problem = Problem(
        "Weighting",
        sizes={"N": 1000},
        inputs=lambda random, N: {"x": random(N), "w": np.float32([1, 2, 3, 4])},
        outputs=lambda x: {"y": 7 * x},
    )
    assert warplens.run(Kernel(WEIGHTED + function), problem).ok


def test_a_recording_of_the_last_release_is_still_found():
    plan = make_plan(Kernel(TRANSPOSE + LAUNCH), Transpose(64, block=(32, 8), covers=(32, 32)), {})
    assert Question("time", plan.identity, "", plan).keys == [
        "888bb15f8a5f947aef4a",
        "f214eb91e4abb4d96b54",
    ]


def test_xray_calls_the_function(tmp_path, capsys):
    file = tmp_path / "solve.cu"
    file.write_text(TRANSPOSE + LAUNCH)
    assert main(["xray", str(file), "-a", "N=100", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["grid"], report["block"]) == ([4, 4, 1], [32, 8, 1])
    assert "--grid" not in str(report["notices"]) and "line 11" in str(report["notices"])
    for name in FUNCTIONS:
        file.write_text(solving(*FUNCTIONS[name]).source)
        assert main(["xray", str(file), "-a", "N=1000"]) == 0, capsys.readouterr()
    file.write_text(solving("twice<<<4, 256>>>(x, y, N);\ntwice<<<4, 256>>>(x, y + 1, N);").source)
    assert main(["xray", str(file), "-a", "N=1000", "-a", "y=1000"]) == 1
    assert "launch 2 of 2 in `solve`, on line 7" in capsys.readouterr().out


def test_an_if_may_choose_between_functions():
    either = "#define WIDE 1\n#if WIDE\n{}\n#else\n{}\n#endif\n".format(
        *(
            f"void launch(float* x, float* y, int N) {{ twice<<<8, {n}>>>(x, y, N); }}"
            for n in (256, 128)
        )
    )
    blocks = [make_plan(Kernel(TWICE + either), scaling(), {"WIDE": n}).block[0] for n in (1, 0)]
    assert blocks == [256, 128]


def test_a_define_that_only_kernels_use_does_not_compile_the_function_again():
    kernel = Kernel("#define PAD 0\n" + TRANSPOSE.replace("int col =", "int col = PAD +") + LAUNCH)
    first, padded, other = (
        make_plan(kernel, Transpose(64), settings) for settings in ({}, {"PAD": 1}, {"TILE": 16})
    )
    assert first.call.function is padded.call.function is not other.call.function
    assert padded.kernel.constants["PAD"] == 1


def test_a_kernel_that_the_function_does_not_start_keeps_the_problems_launch():
    kernel = Kernel(TWICE + TRANSPOSE + LAUNCH)
    other = kernel.sibling("twice")
    assert kernel.name == "transpose" and not other.has_launch
    assert warplens.run(other, scaling(extent=lambda N: N)).ok
    with pytest.raises(WarplensError, match="needs an extent or a grid"):
        warplens.run(other, scaling())
    with pytest.raises(WarplensError, match="No launch function starts twice"):
        other.launch()
    with pytest.raises(WarplensError, match=r"launch takes 3 arguments \(in, out, N\)"):
        kernel.launch()


def test_a_worked_kernel_with_a_function_keeps_its_recordings_and_pictures():
    worked = warplens.worked("03_1_tiled_gemm")
    function = """void launch(const float* a, const float* b, float* c, int n) {
        dim3 grid((n + TILE - 1) / TILE, (n + TILE - 1) / TILE);
        tiled_gemm<<<grid, dim3(TILE, TILE)>>>(a, b, c, n); }"""
    kernel = Kernel(Source.of(worked.source).keyed_text + function)
    assert recordings.find(untimed(make_plan(kernel, Gemm(1024), {"TILE": 32})).question).data
    own, stated = (
        warplens.run(kernel, Gemm(4), TILE=2),
        warplens.run(kernel, Gemm(4, block=(2, 2)), TILE=2),
    )
    assert own.plan.call and not stated.plan.call
    for picture in (draw.tiles, draw.threads):
        assert picture(own).png == picture(stated).png
    assert warplens.profile(kernel, Gemm(32)).run.ok and warplens.checklist(kernel, Gemm(32)).items


def test_new_memory_is_garbage():
    body = "float* held; cudaMalloc(&held, 4 * N);\n{};\ntwice<<<4, 256>>>(held, y, N);"
    copied = (
        "float* more; cudaMalloc(&more, 4 * N); cudaMemcpy(held, more, 4 * N, cudaMemcpyDefault)"
    )
    for step, said in (("", "line 3 reads `x`"), (copied, "line 7 reads `more`")):
        verdict = warplens.run(solving(body.format(step)), scaling()).verdict
        assert said in verdict and "cudaMemset" in verdict


@pytest.mark.parametrize(
    "body",
    [
        "double_it<<<4, 256>>>(x, y, N);",
        "twice<<4, 256>>(x, y, N);",
        "int blocks = 4 twice<<<blocks, 256>>>(x, y, N);",
        "int blocks = 4; twice<<<blokcs, 256>>>(x, y, N);",
    ],
)
def test_a_slip_is_a_compilers_error_on_its_line(body):
    with pytest.raises(WarplensError, match="(?is)does not compile.*line 6") as raised:
        warplens.run(solving(body), scaling(extent=lambda N: N))
    assert "%%cuda_run" not in str(raised.value)


def test_a_kernel_that_is_called_plainly_gets_no_verdict():
    with pytest.raises(WarplensError, match="calls the kernel twice without"):
        warplens.run(solving("twice(x, y, N);"), scaling(extent=lambda N: N))


def test_a_template_is_no_launch_function_and_says_so():
    launch = "template <int B = 4> void launch(const float* x, float* y, int N) {\n"
    kernel = Kernel(f"{TWICE}{launch}twice<<<B, 256>>>(x, y, N); }}")
    assert "is a template (line 5)" in warplens.run(kernel, scaling(extent=lambda N: N)).notes[0]


@pytest.mark.parametrize(
    ("rows", "said"),
    [(32, "too many threads"), (2, "Or keep the block, and let each thread do the work of 4")],
)
def test_a_block_that_does_not_fit_its_tile_is_named(rows, said):
    kernel = Kernel(f"""
__global__ void flip(const float* in, float* out, int N) {{
    __shared__ float tile[32][33];
    int x = threadIdx.x, left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int i = 0, y = threadIdx.y; i < 32; i += 8)
        tile[y + i][x] = in[(top + y) * N + i * N + left + x];
    __syncthreads();
    for (int i = 0, y = threadIdx.y; i < 32; i += 8)
        out[(left + y + i) * N + top + x] = tile[x][y + i];
}}
void launch(const float* in, float* out, int N) {{
    flip<<<dim3(N / 32, N / 32), dim3(32, {rows})>>>(in, out, N);
}}""")
    better = warplens.run(kernel, Transpose(64)).better_launch
    assert better.block == (32, 8, 1) and said in str(better)


def test_blocks_that_overlap_are_not_laid_on_the_launch():
    source = TRANSPOSE.replace("blockIdx.x * TILE", "blockIdx.x * 16")
    run = warplens.run(Kernel(source + LAUNCH), Transpose(256))
    assert run.better_launch is None and "some elements twice" in run.notes[-1]


def test_a_templates_number_is_not_taken_for_the_length_of_a_name():
    assert variable_name("_ZZ2trILi12EEvPKfPfiE1t") == "t"


@pytest.mark.parametrize(
    ("blocks", "count"),
    [
        ("(int)sqrt(N)", 31),
        ("(int)std::log2(N + 24)", 10),
        ("pow(2, 3)", 8),
        ("ceil(N / 256)", 3),
        ("ceil(N / 256.0f)", 4),
        ("32 - __builtin_clz(N)", 10),
        ("[] { int round = 5; return round; }()", 5),
    ],
)
def test_the_hosts_mathematics_takes_whole_numbers(blocks, count):
    kernel = solving(f"int blocks = {blocks}; twice<<<blocks, 256>>>(x, y, N);")
    assert make_plan(kernel, scaling(), {}).blocks == count


def test_a_division_by_zero_is_named_as_a_cause_of_a_huge_grid():
    with pytest.raises(WarplensError, match="Line 6.*division by zero"):
        warplens.run(solving("twice<<<N / (256 / N), 256>>>(x, y, N);"), scaling())


@pytest.mark.parametrize(("rows", "cols", "blocks"), [(40, 100, "7 × 3"), (16, 64, "4 × 1")])
def test_exchanged_sides_of_a_grid_are_named(rows, cols, blocks):
    kernel = Kernel("""
__global__ void flip(const float* in, float* out, int rows, int cols) {
    int c = blockIdx.x * 16 + threadIdx.x, r = blockIdx.y * 16 + threadIdx.y;
    if (r < rows && c < cols) out[c * rows + r] = in[r * cols + c];
}
void solve(const float* in, float* out, int rows, int cols) {
    flip<<<dim3((rows + 15) / 16, (cols + 15) / 16), dim3(16, 16)>>>(in, out, rows, cols);
}""")
    [note] = warplens.run(kernel, Transpose(rows=rows, cols=cols)).notes
    assert f"{blocks} blocks would give the right result. Its x and y are exchanged" in note


@pytest.mark.parametrize(("made", "copied", "line"), [("N", "N", 6), ("4 * N", "N", 8)])
def test_a_size_that_lacks_its_sizeof_is_named(made, copied, line):
    kernel = solving(
        f"float* t; cudaMalloc(&t, {made});\ntwice<<<4, 256>>>(x, t, N);\n"
        f"cudaMemcpy(y, t, {copied}, cudaMemcpyDeviceToDevice);"
    )
    run = warplens.run(kernel, scaling())
    assert any(f"Line {line} takes 1,000 bytes" in note and "sizeof" in note for note in run.notes)
    assert run.report.findings or "the cudaMemcpy on line 8 covers only 1,000 bytes" in run.verdict


def test_sizes_that_are_right_are_not_blamed_for_another_slip():
    kernel = solving(
        "float* t; cudaMalloc(&t, N * sizeof(float)); twice<<<3, 256>>>(x, t, N);"
        "cudaMemcpy(y, t, N * sizeof(float), cudaMemcpyDeviceToDevice);"
    )
    run = warplens.run(kernel, scaling())
    assert not run.ok and not any("sizeof" in note or "twice and" in note for note in run.notes)


def test_blocks_that_overlap_are_told_from_a_launch_that_is_too_small():
    source = solving("twice<<<4, 256>>>(x, y, N);").source.replace("blockDim.x", "0")
    assert any("some elements twice" in n for n in warplens.run(Kernel(source), scaling()).notes)


def test_the_small_run_of_a_wide_tile_is_ragged_and_short():
    plan = make_plan(warplens.worked("06_1_coarsened_gemm"), Gemm(N=1000), {"COARSE_FACTOR": 16})
    sides = set(shrunk(plan).problem.sizes.values())
    assert sides == {max(plan.stages[0].covers) + 1000 % 32}


def test_a_fixed_grid_is_wrong_at_a_size_that_it_does_not_cover():
    run = warplens.run(solving("twice<<<1024, 256>>>(x, y, N);"), scaling(), N=1 << 20, sample=16)
    assert run.is_decided and not run.ok and "grid on line 6 grows" in run.verdict


SUM = """\
__global__ void sum(const float* x, float* y, int N) {
    float mine = 0;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < N; i += STEP) mine += x[i];
    for (int d = 16; d; d /= 2) mine += __shfl_down_sync(~0u, mine, d);
    if (threadIdx.x == 0) STORE;
}
void solve(const float* x, float* y, int N) { BODY }
"""
TOTAL = Problem(
    "Sum",
    sizes={"N": 1 << 19},
    inputs=lambda random, N: {"x": random(N)},
    outputs=lambda x: {"y": x.sum(keepdims=True)},
)


@pytest.mark.parametrize(("step", "is_right"), [("gridDim.x * 32", True), ("N", False)])
def test_a_fixed_grid_of_atomics_must_read_all_of_its_input(step, is_right):
    source = SUM.replace("STEP", step).replace("STORE", "atomicAdd(y, mine)")
    body = "cudaMemset(y, 0, 4); sum<<<4096, 32>>>(x, y, N);"
    with without_gists():
        run = warplens.run(Kernel(source.replace("BODY", body)), TOTAL, sample=16)
    assert run.ok == is_right and (is_right or "Wrong in a full run at N = 262144" in run.verdict)


def test_a_kernel_that_may_skip_input_is_not_ranked(monkeypatch):
    source = SUM.replace("STORE", "atomicAdd(y, mine)")
    source = source.replace("BODY", "cudaMemset(y, 0, 4); sum<<<4096, 32>>>(x, y, N);")
    steps = {"all": "gridDim.x * 32", "some": "N"}
    rows = {
        name: warplens.predict(Kernel(source.replace("STEP", step)), TOTAL)
        for name, step in steps.items()
    }
    monkeypatch.setattr(Effort, "sample", lambda self, plan: 16 if self.whole < math.inf else None)
    for larger in ("_where_skipping_starts", "_where_threads_loop"):  # as if too costly to run
        monkeypatch.setattr(verdict, larger, lambda *given: None)
    table = warplens.compare(rows)
    assert table.times["some"].ms < table.times["all"].ms and table.leaders == ["all"]
    assert "not sure" in str(table) and "cover only 25% of `x`" in str(table)
    assert "GB/s" not in str(table)  # the problem states no bytes


TREE = """\
__global__ void tree(const float* x, float* y, int N) {
    __shared__ float part[256];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    part[threadIdx.x] = i < N ? x[i] : 0;
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
    }
    if (threadIdx.x == 0) y[blockIdx.x] = part[0];
}
void solve(const float* x, float* y, int N) {
    float* sums; int blocks = N / 256; cudaMalloc(&sums, 4 << 12);
    tree<<<blocks, 256>>>(x, sums, N);
    tree<<<1, LAST>>>(sums, y, blocks);
}
"""


@pytest.mark.parametrize(
    ("last", "said"),
    [("256", "Wrong in a full run at N = 131072"), ("blocks", "Wrong: the X-ray found a fault")],
)
def test_a_last_block_that_suits_only_small_sizes_is_wrong(last, said):
    kernel = Kernel(TREE.replace("LAST", last))
    assert warplens.run(kernel, TOTAL, N=1 << 16, sample=16).ok
    assert warplens.run(kernel, TOTAL, N=1 << 18, sample=16).verdict.startswith(said)


def test_a_capped_grid_is_tried_at_a_size_where_its_threads_loop():
    source = SUM.replace("i < N; i += STEP", "i < END; i += gridDim.x * 32")
    source = source.replace("STORE", "atomicAdd(y, mine)")
    source = source.replace("BODY", "cudaMemset(y, 0, 4); sum<<<min(N / 32, 4100), 32>>>(x, y, N);")
    with without_gists():
        whole_rounds = Kernel(source.replace("END", "N - N % (gridDim.x * 32)"))
        said = warplens.run(whole_rounds, TOTAL, N=1 << 22, sample=16).verdict
    assert said.startswith("Wrong in a full run at N = 262144")
    assert warplens.run(Kernel(source.replace("END", "N")), TOTAL, N=1 << 22, sample=16).ok


def test_a_later_launch_must_fill_its_output_too():
    kernel = solving(
        "float* t; cudaMalloc(&t, 4 * N); twice<<<N / 256, 256>>>(x, t, N);"
        "twice<<<600, 256>>>(t, y, N);"
    )
    run = warplens.run(kernel, scaling(4), N=1 << 20, sample=16)
    assert run.is_decided and not run.ok


def test_a_memset_that_clears_too_little_is_named():
    source = SUM.replace("STEP", "32").replace("STORE", "atomicAdd(y, mine)")
    kernel = Kernel(source.replace("BODY", "cudaMemset(y, 0, 1); sum<<<1, 32>>>(x, y, N);"))
    assert "line 7 clears only 1 of the array's 4" in warplens.run(kernel, TOTAL, N=64).verdict


def test_a_verdict_says_that_streams_were_not_followed():
    kernel = solving(
        "cudaStream_t s; cudaStreamCreate(&s); cudaMemset(y, 0, 4);"
        "twice<<<4, 256, 0, s>>>(x, y, N);"
    )
    assert "whatever their streams" in warplens.run(kernel, scaling()).notes[0]


def test_a_function_that_launches_nothing_yet_is_named():
    with pytest.raises(WarplensError, match="`solve` does not launch twice"):
        warplens.run(solving(""), scaling())


def test_a_setting_reaches_the_template_that_launches_the_kernel():
    kernel = solving("cudaMemset(y, 0, 4 * N); start<4>(x, y, N); start<2>(x, y, N);", TEMPLATE)
    run = warplens.run(kernel.sibling("times<float, 4, true>"), scaling(), STEP=1)
    assert run.ok and [stage.blocks for stage in run.plan.stages[1:]] == [16, 16]


def test_a_kernels_launches_count_together_in_a_prediction():
    kernel = solving(
        "cudaMemset(y, 0, 4 * N); for (int k = 0; k < 9; ++k) twice<<<4, 256>>>(x, y, N);"
    )
    guess = warplens.predict(kernel, scaling())
    assert guess.own_share > 0.8 and "Of 10 launches, the 9 of twice take" in guess.advice
    assert "make fewer launches" in guess.advice
    assert "make fewer launches" in warplens.checklist(kernel, scaling()).gain


def test_times_at_other_sizes_are_not_ranked_where_no_work_is_stated():
    kernel = solving("twice<<<(N + 255) / 256, 256>>>(x, y, N);")
    rows = {N: warplens.predict(kernel, scaling(), N=N) for N in (1 << 10, 1 << 20)}
    assert "fastest" not in str(warplens.compare(rows))
    assert "in ms" in draw.times({"twice": rows}).alt


def test_sizes_that_stand_for_each_other_are_named():
    kernel = Kernel("""
__global__ void product(const float* A, const float* B, float* C, int N, int K) {
    float sum = 0;
    for (int i = 0; i < N; ++i) sum += A[blockIdx.x * N + i] * B[i * K + threadIdx.x];
    C[blockIdx.x * K + threadIdx.x] = sum;
}
void solve(const float* A, const float* B, float* C, int M, int N, int K) {
    product<<<M, K>>>(A, B, C, N, K);
}""")
    run = warplens.run(kernel, Gemm(M=3, K=5, N=7))
    assert not run.ok and "With K and N exchanged" in run.notes[0] and "A is 3 × 5" in run.notes[0]


def test_offsets_that_must_ascend_do_not_stop_an_explanation():
    kernel = Kernel("""
__global__ void sums(const int* starts, const float* x, float* y) {
    float sum = 0;
    for (int j = starts[threadIdx.x] + 1; j < starts[threadIdx.x + 1]; ++j) sum += x[j];
    y[threadIdx.x] = sum;
}
void solve(const int* starts, const float* x, float* y) { sums<<<1, 2>>>(starts, x, y); }""")
    problem = Problem(
        "Sums of rows",
        sizes={},
        inputs=lambda: {"starts": np.int32([0, 3, 8]), "x": np.arange(1, 9, dtype=np.float32)},
        outputs=lambda starts, x: {"y": np.add.reduceat(x, starts[:-1])},
    )
    assert str(warplens.explain(warplens.run(kernel, problem)).missing) == "[x[0] = 1]"


def test_an_input_is_followed_through_the_symbol_that_it_was_copied_to():
    function = """void solve(const float* x, const float* w, float* y, int N) {
        cudaMemcpyToSymbol(weights, w, 16); weighted<<<4, 256>>>(x, y, N); }"""
    problem = Problem(
        "Weighting",
        sizes={"N": 1000},
        inputs=lambda random, N: {"x": random(N) + 4, "w": np.float32([1, 2, 3, 4])},
        outputs=lambda x, w: {"y": w[:3].sum() * x},
    )
    why = warplens.explain(warplens.run(Kernel(WEIGHTED + function), problem))
    assert [str(one) for one in (*why.missing, *why.mistaken)] == ["w[2] = 3", "w[3] = 4"]


def test_a_launch_that_no_small_run_can_make_leaves_the_verdict_open(monkeypatch):
    source = SUM.replace("STEP", "gridDim.x * 32").replace("STORE", "atomicAdd(y, mine)")
    body = """cudaMemset(y, 0, 4);
        if (N > 1 << 18) sum<<<64, 32>>>(x, y, N);
        else sum<<<8, 32>>>(x, y, N);"""
    monkeypatch.setattr(verdict, "_MOST_INSTRUCTIONS", 60_000)
    run = warplens.run(Kernel(source.replace("BODY", body)), TOTAL, N=1 << 22, sample=4)
    assert not run.is_decided and "makes other launches" in run.verdict


@pytest.mark.parametrize(("again", "is_right"), [("while", True), ("if", False)])
def test_a_small_run_vouches_only_for_the_launches_that_it_makes(again, is_right):
    source = SUM.replace("STEP", "gridDim.x * 32").replace("STORE", "y[blockIdx.x] = mine")
    body = f"""
        float *a, *b; int n = (N + 511) / 512;
        cudaMalloc(&a, 4 * n); cudaMalloc(&b, 4 * n);
        sum<<<n, 32>>>(x, a, N);
        {again} (n > 1) {{
            int m = (n + 511) / 512; sum<<<m, 32>>>(a, b, n); std::swap(a, b); n = m;
        }}
        cudaMemcpy(y, a, 4, cudaMemcpyDeviceToDevice);"""
    run = warplens.run(Kernel(source.replace("BODY", body)), TOTAL, N=1 << 21, sample=16)
    assert run.is_decided and run.ok == is_right
