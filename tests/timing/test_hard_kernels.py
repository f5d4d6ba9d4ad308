"""One launch for each effect that a simpler model misses, against the H100's time."""

import json
from pathlib import Path

import numpy as np
import pytest

import warplens

FOLDER = Path(__file__).parents[2] / "benchmarks/timing/warm"
ROWS = json.loads((FOLDER / "times.json").read_text())
CASES = {
    "one long row": ("uneven_rows.cu", {"SHAPE": 2}, [128], ""),
    "spills go to L2": ("spills.cu", {"LIVE": 96, "BLOCKS": 4}, [1056], "spilled"),
    "spills outgrow L2": ("spills.cu", {"LIVE": 96, "BLOCKS": 8}, [1056], "spilled"),
    "reads, then writes": ("layer_norm.cu", {"LANES": 32}, [2048], "may have left L1"),
    "rows outgrow L2": ("layer_norm.cu", {"LANES": 32}, [256], "may have left L1"),
    "warps take turns": ("layer_norm.cu", {"LANES": 1}, [1024], "several sectors"),
    "wmma from global": ("half_product.cu", {"STAGED": 0, "PAD": 0}, [16, 16], ""),
    "wmma, unpadded": ("half_product.cu", {"STAGED": 1, "PAD": 0}, [64, 64], ""),
    "two shared floats": ("class_sums.cu", {"CLASSES": 2, "PRIVATE": 1}, [528], "retry"),
    "a loop that runs once": ("row_filter.cu", {"WIDE": 32, "LOOP": 1}, [64, 512], ""),
    "stores merge": ("sliced_product.cu", {}, [4, 4, 512], "several sectors"),
    "lines fill up in L2": ("scatter.cu", {"RUN": 4}, [4096], ""),
}


def predicted(*launch):
    (row,) = [row for row in ROWS if (row["file"], row["defines"], row["grid"]) == launch]
    args = [np.zeros(a["size"], a["dtype"]) if isinstance(a, dict) else a for a in row["args"]]
    if row["file"] == "class_sums.cu":
        args[1] = np.random.default_rng(1).integers(0, 1 << 30, len(args[1]), np.int32)
    kernel = warplens.Kernel((FOLDER / "kernels" / row["file"]).read_text(), "k", row["defines"])
    return kernel.predict(row["grid"], row["block"], args), row["ms"]["H100"]


@pytest.mark.parametrize("case", CASES)
def test_the_time_is_the_cards(case):
    *launch, doubt = CASES[case]
    guess, ms = predicted(*launch)
    assert guess.ms == pytest.approx(ms, rel=0.18)
    assert [doubt in one for one in guess.doubts] == [True] * bool(doubt)
    assert ("within 10%" in guess.origin) == (not doubt)


def test_a_float_atomic_retries_for_each_lane_in_its_bank():
    kernel = warplens.Kernel("""
        __global__ void k(float* y, int stride) {
            __shared__ float sums[1024];
            for (int i = 0; i < 1000; ++i) atomicAdd(&sums[threadIdx.x * stride], 1.0f);
            y[threadIdx.x] = sums[threadIdx.x];
        }""")
    one_bank, one_cell = (kernel.predict(1, 32, (np.zeros(32, np.float32), s)).ms for s in (32, 0))
    assert one_bank == pytest.approx(one_cell, rel=0.05)
    assert one_cell == pytest.approx(1000 * 3041 / 1.98e6, rel=0.1)  # the microbenchmark's cycles


def test_the_stated_error_covers_atomics_whose_place_in_l2_matters():
    guess, ms = predicted("class_sums.cu", {"CLASSES": 1000, "PRIVATE": 0}, [528])
    assert "where those lie in L2" in guess.timing
    assert guess.time.low_ms < ms < guess.time.high_ms
