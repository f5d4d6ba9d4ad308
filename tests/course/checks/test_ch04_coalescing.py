import numpy as np
import pytest

import warplens

CHAPTER = "04_coalescing"
SECTORS = {"a": 4, "b": 20, "c": 1, "d": 5, "e": 8, "f": 6}
SIX_LOADS = """
__global__ void six_loads(const float* a, const float* b, const float* c,
                          const float* d, const double* e, const float* f, float* out) {
    int i = threadIdx.x;
    out[i] = a[31 - i] + b[5 * i] + c[i / 4] + d[i + 14] + e[i] + f[(i % 4) * 100 + i / 4];
}"""


def test_the_sectors_that_the_xray_counts_are_the_answer():
    arrays = [np.ones(400, np.float64 if name == "e" else np.float32) for name in "abcdef_"]
    counts = warplens.Kernel(SIX_LOADS).xray(1, 32, arrays).by_array
    sectors = {name: counts[name]["global_load_sectors"] for name in "fedcba"}
    assert sectors == SECTORS
    assert warplens.check("4.1", sectors).solved


@pytest.mark.parametrize(
    ("slip", "hint"),
    [
        ({"a": 32}, "order of the lanes"),
        ({"b": 32}, "sometimes share"),
        ({"c": 4}, "different elements"),
        ({"d": 4}, "begin a sector"),
        ({"e": 4}, "8 bytes"),
        ({"f": 4}, "four runs"),
        ({"f": 7}, "List the bytes"),
        ({"f": "6"}, "must be a number"),
        ({"g": 1}, "with the keys"),
    ],
)
def test_slips_in_counting_sectors(rejects, slip, hint):
    rejects("4.1", SECTORS | slip, saying=hint)


@pytest.fixture
def box_areas(solved):
    return solved(CHAPTER, "box_areas")


def test_soa_however_it_is_written(box_areas):
    indexed = warplens.Kernel("""
    __global__ void area(const float* b, float* out, int n) {
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
            out[i] = (b[i] - b[2 * n + i]) * (b[n + i] - b[3 * n + i]);
    }""")
    for kernel in (box_areas, indexed):
        assert warplens.check("4.2", 20, kernel).solved


@pytest.mark.parametrize(
    ("edit", "hint"),
    [
        (("boxes + N;", "boxes + 1;"), "left come first"),
        (("if (i < N)", ""), "Out of bounds"),
        (("blockIdx.x * blockDim.x + threadIdx.x", "threadIdx.x * gridDim.x + blockIdx.x"), "25%"),
        (("if (i < N)", "if (i < N && boxes[4 * N + i] >= 0)"), "only the fields"),
    ],
)
def test_wrong_soa(rejects, box_areas, edited, edit, hint):
    rejects("4.2", 20, edited(box_areas, *edit), saying=hint)


def test_aos_and_its_count(rejects, box_areas, starter):
    rejects("4.2", 20, starter(CHAPTER, "box_areas"), saying="still takes an array of structures")
    rejects("4.2", 16, box_areas, saying="score takes up room")
    rejects("4.2", 20, None, saying="must be a kernel")


@pytest.fixture
def brighten(solved):
    return solved(CHAPTER, "brighten")


@pytest.mark.parametrize("edit", [(), ("PITCH 208", "PITCH ((WIDTH + 7) / 8 * 8)")])
def test_the_smallest_pitch(brighten, edited, edit):
    assert warplens.check("4.3", edited(brighten, *edit)).solved


@pytest.mark.parametrize(
    ("edit", "hint"),
    [
        (("PITCH 208", "PITCH 203"), "every row begin"),
        (("PITCH 208", "PITCH 204"), "every row begin"),
        (("PITCH 208", "PITCH 224"), "less memory"),
        (("PITCH 208", "PITCH 200"), "at least the width"),
        (("row * PITCH + col", "col * PITCH + row"), "neighbouring lanes"),
        (("col < WIDTH", "col < PITCH"), "must not change"),
        (("PITCH", "STEP"), "#define PITCH"),
    ],
)
def test_wrong_pitches(rejects, brighten, edited, edit, hint):
    rejects("4.3", edited(brighten, *edit), saying=hint)


@pytest.fixture
def transposed_a(solved):
    return solved(CHAPTER, "transposed_a")


@pytest.mark.parametrize(
    "edit",
    [
        (),
        ("TILE + 1", "TILE", "As[tx][ty]", "As[ty][tx]", "As[ty][k]", "As[k][ty]"),
        ("TILE + 1", "TILE", "As[tx][ty]", "As[tx][ty ^ tx]", "As[ty][k]", "As[ty][k ^ ty]"),
    ],
    ids=["padded", "turned on the way out", "swizzled"],
)
def test_ways_to_turn_the_corner(transposed_a, edited, edit):
    assert warplens.check("4.4", edited(transposed_a, *edit)).solved


@pytest.mark.parametrize(
    ("edit", "hint"),
    [
        (("TILE + 1", "TILE"), "bank conflicts"),
        (("As[tx][ty]", "As[ty][tx]"), "look at the indices"),
        (("a_row < M &&", "row < M &&"), "bounds check test the element"),
        (("a_col * M", "a_col * K"), "look at the indices"),
        (("TILE 32", "TILE 4"), "global reads"),
    ],
)
def test_wrong_turns(rejects, transposed_a, edited, edit, hint):
    rejects("4.4", edited(transposed_a, *edit), saying=hint)


def test_padding_alone_turns_no_corner(rejects, starter, edited):
    padded = edited(starter(CHAPTER, "transposed_a"), "As[TILE][TILE]", "As[TILE][TILE + 1]")
    rejects("4.4", padded, saying="loads of `At` is 32")


@pytest.fixture
def to_soa(solved):
    return solved(CHAPTER, "to_soa")


def test_converters(to_soa):
    by_warps = warplens.Kernel("""
    __global__ void convert(const float* aos, float* soa, int n) {
        __shared__ float staged[8][96];
        int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first = blockIdx.x * 256 + warp * 32;
        for (int j = lane; j < 96; j += 32)
            staged[warp][j] = 3 * first + j < 3 * n ? aos[3 * first + j] : 0;
        __syncwarp();
        for (int f = 0; f < 3 && first + lane < n; ++f)
            soa[f * n + first + lane] = staged[warp][3 * lane + f];
    }""")
    for kernel in (to_soa, by_warps):
        assert warplens.check("4.5", kernel).solved


@pytest.mark.parametrize(
    ("edit", "hint"),
    [
        (("__syncthreads();", ""), "Race"),
        (("3 * first + j < 3 * N", "first + threadIdx.x < N"), "N = 300"),
        (("if (3 * first + j < 3 * N)", ""), "Out of bounds"),
        (("staged[3 * threadIdx.x + field]", "points[3 * i + field]"), "uses 33%"),
        (
            ("[3 * BLOCK]", "[4 * BLOCK]", "[j]", "[j / 3 * 4 + j % 3]", "[3 * thr", "[4 * thr"),
            "bank conflicts",
        ),
    ],
)
def test_wrong_converters(rejects, to_soa, edited, edit, hint):
    rejects("4.5", edited(to_soa, *edit), saying=hint)


@pytest.mark.parametrize(("turn", "sectors"), [(0, 32), (1, 4)])
def test_the_worked_corner_is_right_at_a_ragged_size(turn, sectors):
    problem = warplens.Problem(
        "Product",
        sizes={"N": 64},
        inputs=lambda random, N: {"A": random(N, N), "Bt": random(N, N)},
        outputs=lambda A, Bt: {"C": A @ Bt.T},
        extent=lambda N: (N, N),
        block=(32, 32),
    )
    kernel = warplens.worked("04_6_corner_turning").with_defines(TURN=turn, PAD=turn)
    assert warplens.run(kernel, problem, N=45).ok
    report = warplens.run(kernel, problem).report
    loads = report.by_array["Bt"]
    assert loads["global_load_sectors"] == sectors * loads["global_load_requests"]
    assert report.totals["shared_conflicts"] == 0
