import numpy as np
import pytest
from program_tools import can_compile_programs

import warplens

CHAPTER = "05_latency_hiding"
RIGHT = {
    "5.1": (384_000, 256, 4),
    "5.2": (4, 37.5, "registers", 64),
    "5.5": (15, 12, "copy out"),
}


@pytest.mark.parametrize(
    ("exercise", "answers"),
    [
        *RIGHT.items(),
        ("5.1", (3.84e5, 255.9, 4.0)),
        ("5.2", (np.int64(4), 38, "Registers", 64)),
        ("5.3", (512,)),
        ("5.3", (1024 / 2,)),
        ("5.5", (15.0, 12.0, " Copy out")),
    ],
)
def test_right_figures(exercise, answers):
    assert warplens.check(exercise, *answers).solved


@pytest.mark.parametrize(
    ("exercise", "place", "wrong", "saying"),
    [
        ("5.1", 0, 614_400, "needs nanoseconds"),
        ("5.1", 0, 384, "in KB"),
        ("5.1", 0, 3000, "counts requests"),
        ("5.1", 1, 960, "too little in flight"),
        ("5.1", 1, 8, "all 32 lanes"),
        ("5.1", 2, 3.75, "part of a load"),
        ("5.1", 2, 3, "round up"),
        ("5.2", 0, 10, "another does not"),
        ("5.2", 0, 5, "round down"),
        ("5.2", 1, 0.375, "in percent"),
        ("5.2", 2, "shared memory", "room for 10 blocks"),
        ("5.2", 3, 68, "round up to 72"),
        ("5.2", 3, 56, "largest number"),
        ("5.5", 0, 24, "no overlap"),
        ("5.5", 0, 18, "twice"),
        ("5.5", 1, 8, "unequal"),
        ("5.5", 2, "kernel", "already overlaps"),
    ],
)
def test_slips_are_recognised(rejects, exercise, place, wrong, saying):
    answers = list(RIGHT[exercise])
    answers[place] = wrong
    rejects(exercise, *answers, saying=saying)


@pytest.mark.parametrize(
    ("threads", "saying"),
    [
        (256, "T4.*shared memory"),
        (1024, "RTX 3080"),
        (500, "last warp"),
        (2048, "whole number"),
        ("512", "whole number"),
    ],
)
def test_block_sizes_that_leave_slots_empty(rejects, threads, saying):
    rejects("5.3", threads, saying=saying)


def squares(body):
    return warplens.Kernel(
        "__global__ void squares(const float* in, float* out, int n) {"
        "int t = blockIdx.x * blockDim.x + threadIdx.x, s = gridDim.x * blockDim.x, i = t;"
        f"{body}}}"
    )


BY_FOURS = """for (; i + 3 * s < n; i += 4 * s) {
    float a = in[i], b = in[i + s], c = in[i + 2 * s], d = in[i + 3 * s];
    out[i] = a * a; out[i + s] = b * b; out[i + 2 * s] = c * c; out[i + 3 * s] = d * d; }"""
SINGLY = "for (; i < n; i += s) out[i] = in[i] * in[i];"
VECTORS = """for (; i < n / 4; i += s) {
    float4 v = ((const float4*)in)[i];
    ((float4*)out)[i] = make_float4(v.x * v.x, v.y * v.y, v.z * v.z, v.w * v.w); }
i = n / 4 * 4 + t;"""
ADJACENT = """for (i = 4 * t; i < n; i += 4 * s) { float v[4];
    for (int k = 0; k < 4; ++k) v[k] = i + k < n ? in[i + k] : 0;
    for (int k = 0; k < 4; ++k) if (i + k < n) out[i + k] = v[k] * v[k]; }"""


def test_ways_to_add_ilp(solved, edited):
    mine = solved(CHAPTER, "squares")
    more = [edited(mine, "LOADS 4", f"LOADS {loads}") for loads in (7, 16)]
    for kernel in (mine, *more, squares(BY_FOURS + SINGLY), squares(VECTORS + SINGLY)):
        assert warplens.check("5.4", kernel).solved


def test_ilp_that_is_missing_or_faulty(solved, edited, rejects):
    mine = solved(CHAPTER, "squares")
    rejects("5.4", squares(f"\n#pragma unroll 4\n{SINGLY}"), saying="stores one is 1;")
    rejects("5.4", edited(mine, "LOADS 4", "LOADS 3"), saying="stores one is 3;")
    rejects("5.4", squares(BY_FOURS), saying="no element was written")
    rejects("5.4", squares(ADJACENT), saying="no longer coalesced")
    rejects("5.4", edited(mine, "i += LOADS * stride", "i += stride"), saying="Race|times that")
    rejects("5.4", edited(mine, "= i + k * stride < n ?", "= i < n ?"), saying="Out of bounds")


NAMED_HUNTS = """#define HUNTS 4
__global__ void hunts(const int* next, int* ends, int n, int hops) {
    int i = (blockIdx.x * blockDim.x + threadIdx.x) * HUNTS, last = n - 1;
    int a = min(i, last), b = min(i + 1, last), c = min(i + 2, last), d = min(i + 3, last);
    while (hops--) a = next[a], b = next[b], c = next[c], d = next[d];
    int at[] = {a, b, c, d};
    for (int k = 0; k < HUNTS && i + k < n; ++k) ends[i + k] = at[k];
}"""


def test_hunts_at_once(solved, starter, edited, rejects):
    mine = solved(CHAPTER, "hunts")
    assert "4 at once" in warplens.check("5.4b", warplens.Kernel(NAMED_HUNTS)).message
    assert "6 at once" in warplens.check("5.4b", edited(mine, "HUNTS 4", "HUNTS 6")).message
    rejects("5.4b", edited(mine, "HUNTS 4", "HUNTS 2"), saying="in flight is 2;")
    unrolled = edited(starter(CHAPTER, "hunts"), "    for (int k", "#pragma unroll\nfor (int k")
    rejects("5.4b", unrolled, saying="in flight is 1;")
    rejects("5.4b", warplens.Kernel(NAMED_HUNTS.replace("n - 1", "n")), saying="Out of bounds")


needs_nvcc = pytest.mark.skipif(not can_compile_programs(), reason="needs nvcc and g++")
KERNEL_WAITS, COPY_WAITS = "cudaStreamWaitEvent(work, done);", "cudaStreamWaitEvent(out, done);"
HOST_WAITS, EVERYTHING = "cudaStreamSynchronize(out);", "cudaDeviceSynchronize();"


@needs_nvcc
def test_waits_by_the_host_can_keep_an_overlap(solved, edited):
    other = edited(solved(CHAPTER, "amplifier"), KERNEL_WAITS, "cudaStreamSynchronize(in);")
    assert warplens.check("5.6", other).solved


@needs_nvcc
def test_a_kernel_that_runs_alone_is_not_said_to_overlap(solved, edited):
    other = edited(solved(CHAPTER, "amplifier"), KERNEL_WAITS, EVERYTHING, COPY_WAITS, EVERYTHING)
    assert "the kernel runs alone" in warplens.check("5.6", other).message


@needs_nvcc
@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        ((COPY_WAITS, ""), "(?s)race.*cudaMemcpyDeviceToHost"),
        ((HOST_WAITS, ""), "caller reads `host` too early"),
        (("ToHost, out);", f"ToHost, out); {EVERYTHING}"), "each copy in now runs alone"),
    ],
)
def test_too_few_waits_or_too_many(solved, edited, rejects, edits, saying):
    rejects("5.6", edited(solved(CHAPTER, "amplifier"), *edits), saying=saying)


def test_without_a_compiler_the_waits_are_not_checked(solved, monkeypatch):
    mine = solved(CHAPTER, "amplifier")
    monkeypatch.setenv("PATH", "")
    assert "not checked" in str(warplens.check("5.6", mine))


@pytest.mark.parametrize("name", ["05_1_chase", "05_2_chase_shared"])
def test_the_walks_follow_the_ring(name):
    ring, last = np.random.default_rng(0).permutation(4096).astype(np.int32), np.zeros(1, np.int32)
    assert not warplens.worked(name).xray(1, 1, (ring, last, 3)).findings
    assert last[0] == ring[ring[ring[0]]]


@pytest.mark.parametrize("loads", [1, 4, 8])
def test_column_sums_read_each_element_once(loads):
    x = np.random.default_rng(0).integers(-3, 4, (19, 70)).astype(np.float32)
    sums = np.zeros(70, np.float32)
    kernel = warplens.worked("05_3_column_sums").with_defines(LOADS=loads)
    report = kernel.xray(3, 32, (x, sums, 19, 70))
    assert not report.findings and report.totals["global_load_elements"] == x.size
    assert (sums == x.sum(axis=0)).all()
    # Or the experiment's 64 warps would not all be resident.
    assert warplens.occupancy(registers=kernel.resources.registers, threads=1024).fraction == 1


def test_settle_doubles():
    x, out = np.arange(-3, 4, dtype=np.float32), np.zeros(7, np.float32)
    assert not warplens.worked("05_4_settle").xray(1, 32, (x, out, 7)).findings
    np.testing.assert_allclose(out, 2 * x, rtol=1e-6)
