import pytest

import warplens

CHAPTER = "02_naive_gemm"
READS = 2 * 4096 * 1024
SECTORS = {"A": 32, "x": 1}
DEALT = "for (int k = lane; k < N; k += 32)"


@pytest.fixture
def matvec(solved):
    return solved(CHAPTER, "matvec")


@pytest.mark.parametrize(
    "edits",
    [
        ("if (row < M) {", "if (row >= M) return; {"),
        ("int k = 0; k < N; ++k", "int k = N - 1; k >= 0; --k"),
        ("if (row < M)", "for (; row < M; row += gridDim.x * blockDim.x)"),
    ],
)
def test_right_products(matvec, edited, edits):
    assert warplens.check("2.1", edited(matvec, *edits)).solved


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        (("row * N", "row * M"), "M = 37, N = 70"),
        (("row < M", "row < N"), "M = 37, N = 70"),
        (("if (row < M)", ""), "Out of bounds"),
        (("blockDim.x", "64"), "M = 192"),
        (("y[row] = sum", "y[row] += sum"), "Wrong"),
        (("float sum = 0.0f", "float& sum = y[row] = 0.0f"), "Sum in a register"),
        (("if (row < M)", "if (row == 0) for (; row < M; ++row)"), "a thread of its own"),
    ],
)
def test_wrong_products(matvec, edited, rejects, edits, hint):
    rejects("2.1", edited(matvec, *edits), saying=hint)


@pytest.mark.parametrize("intensity", [0.5, 0.49988])
def test_right_counts(intensity):
    assert warplens.check("2.2", READS, SECTORS, intensity).solved


@pytest.mark.parametrize(
    ("answers", "hint"),
    [
        ((READS // 2, SECTORS, 0.5), "A only"),
        ((READS // 2 + 1024, SECTORS, 0.5), "x once"),
        ((4 * READS, SECTORS, 0.5), "bytes"),
        ((READS, {"A": 4, "x": 1}, 0.5), "32 lanes at one moment"),
        ((READS, {"A": 32, "x": 4}, 0.5), "different elements of x"),
        ((READS, 33, 0.5), "must be a dict"),
        ((READS, SECTORS, 0.25), "simple kernel"),
        ((READS, SECTORS, 2), "4 bytes"),
    ],
)
def test_slips_in_counting(rejects, answers, hint):
    rejects("2.2", *answers, saying=hint)


@pytest.mark.parametrize(
    "loop",
    [
        DEALT,
        "for (int turn = 0, k; (k = 32 * turn + lane) < N; ++turn)",
        "for (int k = N - 1 - lane; k >= 0; k -= 32)",
    ],
)
def test_right_repairs(solved, edited, loop):
    assert warplens.check("2.3", edited(solved(CHAPTER, "warp_per_row"), DEALT, loop)).solved


@pytest.mark.parametrize(
    ("loop", "hint"),
    [
        ("for (int k = lane; k < N; ++k)", "exactly one lane"),
        ("for (int k = lane; k < N / 32 * 32; k += 32)", "exactly one lane"),
        ("for (int k = 0; lane == 0 && k < N; ++k)", "all 32 lanes"),
        ("for (int k = 2 * lane; k < N; k += k % 2 ? 63 : 1)", "number of sectors"),
    ],
)
def test_wrong_repairs(solved, edited, rejects, loop, hint):
    rejects("2.3", edited(solved(CHAPTER, "warp_per_row"), DEALT, loop), saying=hint)


@pytest.mark.parametrize("shape", [(8, 32), [4, 64]])
def test_right_shapes(shape):
    assert warplens.check("2.4", shape, 12).solved


@pytest.mark.parametrize(
    ("answers", "hint"),
    [
        (((16, 16), 18), "counts 18 sectors"),
        (((32, 8), 12), "counts 33 sectors"),
        (((1, 256), 12), "counts 33 sectors"),
        (((8, 32), 5), "shape is right"),
        (((8, 4), 12), "product is 256"),
        (((-8, -32), 12), "product is 256"),
        (("8 × 32", 12), "two whole numbers"),
    ],
)
def test_wrong_shapes(rejects, answers, hint):
    rejects("2.4", *answers, saying=hint)


def test_only_restrict_lets_the_compiler_keep_the_sum(edited):
    in_memory, gemm = warplens.worked("02_2_sum_in_memory"), warplens.Gemm(N=32)
    promised = edited(in_memory, "float* ", "float* __restrict__ ")
    writes = [
        warplens.run(kernel, gemm).report.totals["global_store_elements"]
        for kernel in (in_memory, promised)
    ]
    assert writes[0] == 33 * 32**2 and writes[1] <= 2 * 32**2


@pytest.fixture(scope="module")
def reading():
    """The figures as the picture rounds them."""
    shown = warplens.predict(warplens.worked("02_5_sum_in_double"), warplens.Gemm(N=2048))
    ms, l1, l2 = (float(f"{x:.2g}") for x in (shown.ms, shown.traffic["l1"], shown.traffic["l2"]))
    best = ms * round(shown.shares["l1"], 2)
    return {"bottleneck": "instructions", "best_ms": best, "l2_percent": 100 * l2 / l1}, ms


@pytest.mark.parametrize("label", ["Instructions", "instruction", "instructions on doubles"])
def test_right_readings(reading, label):
    assert warplens.check("2.5", *(reading[0] | {"bottleneck": label}).values()).solved


def test_wrong_readings(reading, rejects):
    right, ms = reading
    for slip, hint in (
        ({"bottleneck": "L1 and shared memory"}, "Another part is busier"),
        ({"bottleneck": "the L2 cache"}, "Another part is busier"),
        ({"bottleneck": "doubles"}, "must be one of"),
        ({"best_ms": ms}, "the time now"),
        ({"best_ms": 0}, "still have their work"),
        ({"l2_percent": right["l2_percent"] / 100}, "in percent"),
    ):
        rejects("2.5", *(right | slip).values(), saying=hint)
