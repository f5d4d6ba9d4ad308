"""Infinities and NaNs in a reference, data that has changed, and what whole numbers hide."""

import numpy as np
import pytest

import warplens
from warplens import Kernel, Problem
from warplens.executor.machine import Machine

SCALE = 2


def each(value, x="float", y="float"):
    return Kernel(
        f"__global__ void k(const {x}* x, {y}* y, int N) {{\n"
        "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
        f"    if (i < N) y[i] = {value};\n}}"
    )


def problem(reference, inputs=lambda random, N: {"x": random(N)}, **more):
    return Problem(
        "Each",
        sizes={"N": 1000},
        inputs=inputs,
        outputs=lambda x: {"y": reference(x)},
        extent=lambda N: N,
        bytes=lambda N: 8 * N,
        **more,
    )


@pytest.mark.parametrize("size", [{}, {"N": 2**20, "sample": 4}])
@pytest.mark.parametrize("tolerance", [0, 1e-5])
@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (lambda x: 1 / x, "1 / x[i]", "42"),
        (lambda x: 1 / x, "1 / x[i]", "x[i] ? 1 / x[i] : -1 / x[i]"),
        (lambda x: 1 / x, "1 / x[i]", "x[i] ? 1 / x[i] : 3e38f"),
        (np.sqrt, "sqrtf(x[i])", "sqrtf(fabsf(x[i]))"),
        (np.sqrt, "sqrtf(x[i])", "sqrtf(-1 - x[i] * x[i])"),
    ],
)
def test_a_reference_that_is_not_finite(reference, right, wrong, tolerance, size):
    job = problem(reference, tolerance=tolerance)
    good = warplens.run(each(right), job, **size)
    assert good.ok and good.largest_error == 0
    assert not warplens.run(each(wrong), job, **size).ok
    assert warplens.repeat(each(right), job, 1).wrong_counts == [0]
    assert warplens.repeat(each(wrong), job, 1).wrong_counts != [0]


def test_a_right_byte_that_equals_the_garbage_is_not_missing():
    every_byte = warplens.Problem(
        "Bytes", sizes={}, inputs=lambda: {}, outputs=lambda: {"y": np.arange(256)}, grid=1
    )
    source = "__global__ void k(unsigned char* y) { int i = threadIdx.x; if (i < END) y[i] = i; }"
    assert warplens.run(warplens.Kernel(source.replace("END", "256")), every_byte).ok
    assert not warplens.run(warplens.Kernel(source.replace("END", "255")), every_byte).ok


def test_an_element_that_nothing_wrote_is_no_nan():
    lazy = Kernel(each("sqrtf(x[i])").source.replace("i < N", "i < N && x[i] >= 0"))
    assert "never written" in warplens.run(lazy, problem(np.sqrt)).verdict
    assert warplens.repeat(lazy, problem(np.sqrt), 1).wrong_counts != [0]


@pytest.mark.parametrize("size", [{}, {"N": 2**20, "sample": 4}])
def test_a_global_that_has_changed_is_seen(monkeypatch, size):
    job, twice, thrice = problem(lambda x: SCALE * x), each("2 * x[i]"), each("3 * x[i]")
    filled = problem(lambda x: x, lambda N: {"x": np.full(N, SCALE, np.float32)})
    assert warplens.run(twice, job, **size).ok and warplens.run(each("2"), filled, **size).ok
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert not warplens.run(twice, job, **size).ok and warplens.run(thrice, job, **size).ok
    assert not warplens.run(each("2"), filled, **size).ok


@pytest.mark.parametrize("settings", [{"N": 40}, {"N": 1024, "sample": 4}])
@pytest.mark.parametrize(
    "edits", [("__shared__ float", "__shared__ int"), ("float sum", "int sum")]
)
def test_a_product_through_an_int_is_wrong(tiled, edited, edits, settings):
    run = warplens.run(edited(tiled, *edits), warplens.Gemm(), **settings)
    assert not run.ok and not run.matches and run.is_decided
    assert "with fractions C[" in run.verdict and "rounds a value" in run.verdict
    assert run.wrong["C"].any() and (run.inputs["A"] % 1).any()


def test_a_right_kernel_shows_its_whole_numbers(tiled):
    run = warplens.run(tiled, warplens.Gemm(N=40))
    assert run.ok and set(np.unique(run.inputs["A"])) == set(range(-3, 4))


@pytest.mark.parametrize(("pointers", "is_right"), [("float", False), ("int", True)])
def test_a_transpose_through_an_int(pointers, is_right):
    kernel = Kernel(
        f"__global__ void k(const {pointers}* in, {pointers}* out, int N) {{"
        " int c = blockIdx.x * 16 + threadIdx.x, r = blockIdx.y * 16 + threadIdx.y;"
        " if (r < N && c < N) { int value = in[r * N + c]; out[c * N + r] = value; } }"
    )
    assert warplens.run(kernel, warplens.Transpose(N=40)).ok == is_right


@pytest.mark.parametrize(
    ("reference", "value"),
    [
        (lambda x: x * x + 1, "(int)(x[i] * x[i]) + 1"),
        (lambda x: np.maximum(x, 0), "x[i] >= 1 ? x[i] : 0"),
        (lambda x: 2 * x, "2 * (int)x[i]"),
        (lambda x: np.exp2(x / 4) * 4, "exp2f((int)x[i] / 4.0f) * 4"),
        (lambda x: x + 4e6, "(int)x[i] + 4e6f"),
    ],
)
def test_other_kernels_that_suit_only_whole_numbers(reference, value):
    assert (
        "with fractions"
        in warplens.run(
            each(value), problem(reference, tolerance=1e-8 if "4e6" in value else 1e-5)
        ).verdict
    )


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (lambda x: 2 * x, ("2 * x[i]", "int", "int")),
        (lambda x: x / 2, ("x[i] / 2.0f", "int", "float")),
        (lambda x: 3 * x, ("3 * x[i]", "float", "int")),
        (lambda x: x % 2, ("(int)x[i] & 1",)),
        (lambda x: (x == 1).astype(np.float32), ("(int)x[i] == 1",)),
        (lambda x: x.astype(int) % 2 + 0.25, ("((int)x[i] & 1) + 0.25f",)),
        (lambda x: np.array([{v: v for v in range(-3, 4)}[v] for v in x]), ("(int)x[i]",)),
    ],
)
def test_a_problem_that_is_about_whole_numbers_is_not_given_fractions(reference, kernel):
    assert warplens.run(each(*kernel), problem(reference)).ok


@pytest.mark.parametrize(
    ("second", "reference", "value"),
    [
        (lambda q: np.abs(q) % 2, lambda x, q: x * q, "q[i] != 0 ? X : 0"),
        (lambda q: q, lambda x, q: np.where(q == 1, x, 0), "(int)q[i] == 1 ? X : 0"),
        (np.abs, lambda x, q: x * 2**q, "X * (1 << (int)q[i])"),
        (lambda q: q, lambda x, q: x + np.arange(7)[(q + 3).astype(int)], "X + (int)q[i] + 3"),
    ],
)
def test_masks_labels_and_indices_stay_whole_beside_quantities(second, reference, value):
    job = problem(None, lambda random, N: {"x": random(N), "q": second(random(N))})
    job.outputs = lambda x, q: {"y": reference(x, q)}
    source = each("0").source.replace("float* y", "const float* q, float* y")
    source = source.replace("= 0;", f"= {value};")
    assert warplens.run(Kernel(source, defines={"X": "x[i]"}), job).ok
    assert not warplens.run(Kernel(source, defines={"X": "(int)x[i]"}), job).ok


def test_reading_and_printing_a_result_runs_no_kernel(tiled, edited, monkeypatch):
    gemm, respelled = warplens.Gemm(N=40), edited(tiled, "++k", "k++")
    runs = [
        warplens.run(tiled, gemm, N=1000, sample=4),
        warplens.run(edited(tiled, "] = sum", "] += sum"), gemm),
        warplens.run(tiled, gemm, N=64, covers=(32, 16)),
    ]
    times = [warplens.measure(kernel, gemm, N=1024) for kernel in (tiled, respelled)]
    table = warplens.compare({"recorded": times[0], "edited": times[1]})
    others = [warplens.checklist(tiled, gemm), warplens.predict(tiled, gemm), *times, table]

    monkeypatch.setattr(Machine, "__init__", lambda *_, **__: pytest.fail("a kernel ran"))
    assert all(map(str, [*runs, *others]))
    assert [run.ok for run in runs] == [True, False, False] and "covers" in runs[2].notes[0]
    for run in runs:
        assert run.wrong.keys() == run.unwritten.keys() == run.outputs.keys() == run.expected.keys()
    assert times[1].run.ok and times[1].prediction.ms and table.fastest == "recorded"


def test_a_nan_that_is_missing_is_not_laid_on_the_kernels_numbers():
    assert "(some should be NaN)" in warplens.run(each("x[i]"), problem(np.sqrt)).verdict


def test_the_rounding_of_halves_asks_for_a_wider_tolerance():
    kernel = warplens.Kernel("""#include <cuda_fp16.h>
        __global__ void seventh(const half* x, half* y, int N) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < N) y[i] = __hmul(x[i], __float2half(0.1f)); }""")
    assert "tolerance=0.004" in warplens.run(kernel, problem(lambda x: x * 0.1)).verdict
    assert warplens.run(kernel, problem(lambda x: x * 0.1, tolerance=0.004)).ok


@pytest.mark.parametrize(
    ("value", "reference", "is_rounding"),
    [
        ("x[i] * 0.1f * 3", lambda x: np.nextafter(x * 0.1 * 3, 9, dtype=np.float32), True),
        ("x[i] * 0.301f", lambda x: x * 0.3, False),
        ("x[i] + 8000001", lambda x: x + 8_000_000, False),
        ("x[i] * 1e36f / 7", lambda x: x.astype(float) * 1e36 / 7, True),
        ("x[i] * 1.001e36f", lambda x: x.astype(float) * 1e36, False),
    ],
)
def test_an_error_as_small_as_rounding_asks_for_a_tolerance(value, reference, is_rounding):
    run = warplens.run(each(value), problem(reference))
    assert not run.ok and ("tolerance=1e-05" in run.verdict) == is_rounding
    if is_rounding:
        assert warplens.run(each(value), problem(reference, tolerance=1e-5)).ok
