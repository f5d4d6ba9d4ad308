import numpy as np
import pytest
from program_tools import can_compile_programs

import warplens
from warplens.compiler import nvcc

CHAPTER = "03_tiled_gemm"
N3 = 2048**3
LOAD_A = "As[ty][tx] = (row < M && a_col < K) ? A[row * K + a_col] : 0.0f;"
LOAD_B = "Bs[ty][tx] = (b_row < K && col < N) ? B[b_row * N + col] : 0.0f;"
FIRST_BARRIER = "0.0f;\n        __syncthreads();"
SECOND_BARRIER = "Bs[k][tx];\n        __syncthreads();"


@pytest.mark.parametrize("answers", [(2 * N3, N3 // 8, 16), (2.0**34, 2 * N3 / 16, 16.0)])
def test_right_counts(answers):
    assert warplens.check("2.7.7-1", *answers).solved


@pytest.mark.parametrize(
    ("answers", "hint"),
    [
        ((N3, N3 // 16, 16), "one matrix only"),
        ((2 * N3, N3 // 16, 32), "one matrix only"),
        ((8 * N3, N3 // 2, 16), "number of bytes"),
        ((2 * N3 + 2048**2, N3 // 8, 16), "writes to C"),
        ((4096, 256, 16), "one thread's share"),
        ((2 * N3, 2 * N3 // 256, 256), "serves T threads"),
        ((2 * N3, N3 // 8, 1 / 16), "the inverse"),
        ((1.72e10, 1.07e9, 16), "what one thread reads"),
        ((2 * N3, N3 // 8, float("nan")), "ratio should not be"),
    ],
)
def test_slips_in_counting(rejects, answers, hint):
    rejects("2.7.7-1", *answers, saying=hint)


@pytest.fixture
def one_barrier(solved):
    return solved(CHAPTER, "one_barrier")


@pytest.mark.parametrize("lines", [(17, 21), [21, 16], {16, 17, 21}])
def test_lines_that_collide(one_barrier, lines):
    assert warplens.check("2.7.7-2", one_barrier, lines).solved


def test_the_race_however_it_is_written(one_barrier, edited):
    assert warplens.check("2.7.7-2", edited(one_barrier, "TILE 16", "TILE 32"), (17, 21)).solved
    renamed = edited(one_barrier, "#define TILE 16", "\n\nconst int T = 8;", "TILE", "T")
    assert warplens.check("2.7.7-2", renamed, (19, 23)).solved


@pytest.mark.parametrize(
    ("lines", "hint"),
    [
        ((16, 17), "do not collide"),
        ((21, 21), "do not collide"),
        ((18, 21), "Line 18 does not touch"),
        (tuple(range(30)), "does not touch"),
        ((), "two line numbers"),
        ((21,), "only one line"),
        ("17 and 21", "two line numbers"),
    ],
)
def test_lines_that_do_not(rejects, one_barrier, lines, hint):
    rejects("2.7.7-2", one_barrier, lines, saying=hint)


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        (("// The second barrier stood here.", "__syncthreads();"), "finds no race"),
        ((FIRST_BARRIER, "0.0f;\n"), "Keep the first barrier"),
        ((FIRST_BARRIER, "0.0f;\n", "// The second", "__syncthreads();//"), "Keep the first"),
        (("row < N && a_col < N", "a_col < N"), "Out of bounds"),
        (("phase * TILE + tx", "tx"), "does not compute the product"),
        (("blockIdx.y * TILE", "blockIdx.x * TILE"), "another fault"),
        (("int b_row", "sum *= 2; int b_row"), "does not compute the product"),
    ],
)
def test_other_faults_are_not_that_race(rejects, one_barrier, edited, edits, hint):
    rejects("2.7.7-2", edited(one_barrier, *edits), (17, 21), saying=hint)


def test_the_tile_times(mock_gpu, rejects, naive, tiled, edited):
    def row(ms, kernel=tiled, N=2048, **settings):
        mock_gpu.milliseconds = lambda step: ms
        return warplens.measure(kernel, warplens.Gemm(N), **settings)

    rows = {
        "naive": row(3, naive),
        "T 8": row(3.3, TILE=8),
        "T 16": row(2),
        "T 32": row(2.06, TILE=32),
    }
    table = warplens.compare(rows)
    for fastest, reason in (("T 16", "c"), ("t16", "C"), (16, "(c)"), ("T 32", "c.")):
        assert warplens.check("2.7.7-3", table, fastest, reason).solved
    rejects("2.7.7-3", table, "naive", "c", saying="1.50 times as long")
    rejects("2.7.7-3", table, "the big one", "c", saying="one of your labels")
    rejects("2.7.7-3", table, "T 16", "a", saying="column of bank conflicts")
    rejects("2.7.7-3", table, "T 16", "abcd", saying="must be one of")
    rejects("2.7.7-3", {"T 16": 2}, "T 16", "c", saying="must be a table")

    def rejects_row(replacement, saying):
        rejects(
            "2.7.7-3", warplens.compare(rows | {"T 8": replacement}), "T 16", "c", saying=saying
        )

    rejects_row(rows["T 16"], "no row for TILE 8")
    rejects_row(row(3, edited(tiled, "+=", "-="), TILE=8), "faulty kernel")
    rejects_row(row(3, N=64, TILE=8), "not N = 2048")
    swapped = warplens.compare(rows | {"T 8": rows["T 16"], "T 16": rows["T 8"]})
    rejects("2.7.7-3", swapped, "T 8", "c", saying='"T 8" was launched with tiles of 16')


def test_without_a_gpu_the_table_decides(rejects, naive, tiled, edited):
    large = warplens.Gemm(2048)
    rows = {f"tile {tile}": warplens.measure(tiled, large, TILE=tile) for tile in (8, 16, 32)}
    table = warplens.compare({"naive": warplens.measure(naive, large)} | rows)
    verdict = warplens.check("2.7.7-3", table, "tile 32", "c")
    assert verdict.solved and "recorded on NVIDIA H100" in verdict.message
    for slower in ("naive", "tile 8", "tile 16"):
        rejects("2.7.7-3", table, slower, "c", saying="times as long as another row")

    with_peer = warplens.compare(table.rows | {"cuBLAS": warplens.measure("cuBLAS", large)})
    for fastest in (with_peer.leaders[0], "tile 32"):
        assert warplens.check("2.7.7-3", with_peer, fastest, "c").solved

    mine = warplens.measure(edited(tiled, "sum", "total", "0.0f;\n\n", "0;\n\n"), large, TILE=8)
    predicted = warplens.compare(table.rows | {"tile 8": mine})
    assert mine.ms is None and len(predicted.leaders) < len(predicted.rows)
    for label in predicted.rows:
        if label in predicted.leaders:
            assert "predicted" in warplens.check("2.7.7-3", predicted, label, "c").message
        else:
            rejects("2.7.7-3", predicted, label, "c", saying="is predicted to take")
    assert warplens.check("2.7.7-3", predicted, predicted.leaders, "c").solved
    rejects("2.7.7-3", predicted, None, "c", saying=r"timings.fastest")


@pytest.fixture
def rectangular(solved):
    return solved(CHAPTER, "rectangular")


@pytest.mark.parametrize(
    "edits",
    [
        (),
        ("TILE 16", "TILE 32"),
        ("TILE 16", "TILE 8", "TILE", "WIDTH"),
        ("int M, int K, int N", "int M, int N, int K"),
        ("phase < (K + TILE - 1) / TILE", "phase * TILE < K", "[TILE][TILE]", "[TILE][TILE + 1]"),
        (LOAD_A, "As[ty][tx] = A[min(row, M - 1) * K + min(a_col, K - 1)];"),
        (LOAD_B, "if (b_row < K && col < N) Bs[ty][tx] = B[b_row * N + col];",
         "k < TILE;", "col < N && k < min(TILE, K - phase * TILE);"),
    ],
)  # fmt: skip
def test_right_rectangular_kernels(rectangular, edited, edits):
    assert warplens.check("2.7.7-4", edited(rectangular, *edits)).solved


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        (("(K + TILE - 1) / TILE", "K / TILE"), "how the phase count rounds"),
        (("(K + TILE - 1)", "(N + TILE - 1)"), "the phase count"),
        (("A[row * K", "A[row * N"), "Wrong"),
        (("row < M && a_col < K", "a_col < K"), "Out of bounds"),
        (("row < M && a_col < K", "row < M"), "Out of bounds"),
        (("b_row < K && col < N", "b_row < K"), "Out of bounds"),
        (("if (row < M && col < N)", "if (row < M)"), "Wrong"),
        (("if (row < M && col < N)", "if (row < N && col < M)"), "Wrong"),
        ((SECOND_BARRIER, "Bs[k][tx];"), "Race"),
        (("float sum = 0.0f;", "float sum = 0.0f; if (row >= M || col >= N) return;"), "Wrong"),
        (("= sum;", "= sum * (1 + 0 * sqrtf(-1.0f - tx));"), "nan"),
        (("sum += As[ty][k] * Bs[k][tx];",
          "if (int i = phase * TILE + k; row < M && col < N && i < K)"
          " sum += A[row * K + i] * B[i * N + col];"), "number of global reads"),
    ],
)  # fmt: skip
def test_wrong_rectangular_kernels(rejects, rectangular, edited, edits, hint):
    rejects("2.7.7-4", edited(rectangular, *edits), saying=hint)


def test_the_square_kernel_is_no_answer(rejects, tiled):
    rejects("2.7.7-4", tiled, saying="square matrices only")
    rejects("2.7.7-4", tiled.source, saying="must be a kernel")


LEFT, TERM = "left = blockIdx.x * TILE", "patch[ty + tap / 3][tx + tap % 3]"


@pytest.mark.parametrize(
    "edits",
    [
        (LEFT, "left = col - tx"),
        ("#define TILE 8", "#define TILE 16"),
        (f"weights[tap] * {TERM}",
         "weights[tap % 3 * 3 + tap / 3] * patch[ty + tap % 3][tx + tap / 3]"),
    ],
)  # fmt: skip
def test_right_filters(solved, edited, edits):
    assert warplens.check("3.debug", edited(solved(CHAPTER, "filter3x3"), *edits)).solved


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        ((LEFT, "left = blockIdx.x * SIDE"), "(?s)W = 40.*warplens.explain"),
        ((TERM, "patch[ty + tap % 3][tx + tap / 3]"), "(?s)W = 1.*warplens.explain"),
        (("__syncthreads();", ""), "Race"),
        ((TERM, "(row < H && col < W ? image[(row + tap / 3) * (W + 2) + col + tap % 3] : 0)"),
         "Keep the patch"),
    ],
)  # fmt: skip
def test_wrong_filters(solved, edited, rejects, edits, hint):
    rejects("3.debug", edited(solved(CHAPTER, "filter3x3"), *edits), saying=hint)


def test_the_filters_starter_is_wrong_without_a_fault(starter, solved):
    problem = warplens.Problem(
        "Filter",
        sizes={"H": 24, "W": 40},
        inputs=lambda random, H, W: {"image": random(H + 2, W + 2), "weights": random(3, 3)},
        outputs=lambda H, W: {"out": np.zeros((H, W))},
    )
    wrong, right = (warplens.run(one(CHAPTER, "filter3x3"), problem) for one in (starter, solved))
    assert not wrong.report.findings and (wrong.outputs["out"] != right.outputs["out"]).any()


LAUNCH = "distances<<<grid, block>>>(device_x, device_y, device_table, scale, n);"
COPY_BACK = "cudaMemcpy(table, device_table, n * n * sizeof(float), cudaMemcpyDeviceToHost);"
ON_THE_HOST = """for (int i = 0; i < n * n; ++i)
    table[i] = scale * hypotf(x[i / n] - x[i % n], y[i / n] - y[i % n]);"""
needs_nvcc = pytest.mark.skipif(not can_compile_programs(), reason="needs nvcc and g++")


@pytest.fixture
def towns(solved):
    return solved(CHAPTER, "towns")


@needs_nvcc
def test_host_code_fixed_in_another_way(towns, edited):
    other = edited(
        towns,
        *("cudaMalloc(&device_table", "cudaMallocManaged(&device_table"),
        *(COPY_BACK, "cudaDeviceSynchronize(); memcpy(table, device_table, 4 * n * n);"),
        *("block(16, 16)", "block(32, 4)"),
        *(LAUNCH, f'{LAUNCH} {LAUNCH} printf("launched twice");'),
        *("float scale, int n) {\n    int row", "const float km, int n) {\n    int row"),
        *("scale * hypotf", "km * hypotf"),
    )
    assert warplens.check("3.5", other).solved


@needs_nvcc
@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        (("(device_x, device_y,", "(device_x, y,"), "points to host memory"),
        (("n + block.x - 1", "n"), "n = 100, .* row 0, column 96"),
        ((LAUNCH, "", COPY_BACK, f'{ON_THE_HOST} puts("630 km");'), "launches no kernel"),
        ((COPY_BACK, ON_THE_HOST), "must all come from the kernel"),
        (("distance_table", "other_name"), "Keep distance_table's name"),
    ],
)
def test_host_code_that_is_wrong_or_cheats(towns, edited, rejects, edits, hint):
    rejects("3.5", edited(towns, *edits), saying=hint)


def test_without_a_compiler_a_program_is_not_checked(towns, monkeypatch):
    monkeypatch.setenv("PATH", "")
    verdict = warplens.check("3.5", towns)
    assert not verdict.solved and "not checked" in str(verdict)
    monkeypatch.setenv("WARPLENS_STRICT", "1")  # in grading, what does not raise earns marks
    with pytest.raises(nvcc.MissingTool, match="not checked"):
        warplens.check("3.5", towns)
