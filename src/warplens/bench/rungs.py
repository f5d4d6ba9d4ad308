"""What the ladder times: its rungs, and products of many shapes by the kernel that suits each."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, log2
from typing import Any

from warplens.problems.matrices import Gemm, StagedGemm, Transpose
from warplens.problems.plan import Plan, make_plan
from warplens.problems.problem import Problem
from warplens.problems.worked import worked
from warplens.source import fingerprint

_FLOATS_A_LINE = 32  # of the cache

# The kernels of chapter 08 state their launches in their own constants.
TUNED_GEMM = Gemm(
    block=lambda THREADS: THREADS,
    covers=lambda TILE_M, TILE_N: (TILE_N, TILE_M),
    shared_mem=lambda SHARED_BYTES=0: SHARED_BYTES,
)
TUNED_TRANSPOSE = Transpose(
    block=lambda THREADS: THREADS,
    grid=lambda rows, cols, TILE_ROWS, TILE_COLS: (-(-rows // TILE_ROWS), -(-cols // TILE_COLS)),
)


@dataclass(frozen=True)
class Rung:
    name: str
    file: str
    problem: Problem
    settings: Mapping[str, Any] = field(default_factory=dict)
    if_aligned: Mapping[str, Any] = field(default_factory=dict)  # for sides that fill whole lines
    note: str = ""

    def plan(self, sms: int = 132, **sizes: int) -> Plan:
        aligned = all(side % _FLOATS_A_LINE == 0 for side in sizes.values())
        settings = {**self.settings, **(self.if_aligned if aligned else {}), **sizes}
        kernel = worked(self.file)
        persistent = {"BLOCKS": sms} if "BLOCKS" in kernel.constants else {}
        return make_plan(kernel, self.problem, persistent | settings)

    @property
    def digest(self) -> str:
        """Changes with the code, the defines and the launch, but not with comments."""
        return _digest(self.plan(N=1024).identity)


# The earlier chapters' kernels run with settings that suit a large N.
GEMMS = (
    Rung("naive", "02_1_naive_gemm", Gemm(), {"block": (32, 32)}),
    Rung("tiled", "03_1_tiled_gemm", Gemm(), {"TILE": 32}),
    Rung("coarsened", "06_1_coarsened_gemm", Gemm(), {"TILE": 32, "COARSE_FACTOR": 8}),
    Rung("register tiles", "08_1_register_tiles", TUNED_GEMM),
    Rung("vector loads", "08_2_vector_loads", TUNED_GEMM),
    Rung("warp tiles", "08_3_warp_tiles", TUNED_GEMM),
    Rung("double buffering", "08_4_double_buffering", TUNED_GEMM),
    Rung("async copies", "08_5_async_copies", TUNED_GEMM),
    Rung("tensor cores", "08_6_tensor_cores", TUNED_GEMM),
    Rung("wgmma", "09_5_bulk_copies", StagedGemm()),
    Rung("producer warp", "09_6_producer_warp", StagedGemm()),
    Rung(
        "persistent blocks",
        "09_7_persistent_blocks",
        StagedGemm(),
        note="its time, and that of the two rungs before it, includes the launch that splits A "
        "and B. It has a block for each of the card's SMs.",
    ),
    Rung(
        "FP16 parts",
        "09_10_half_split",
        StagedGemm(),
        note="its time includes the launches that find the scales and split A and B. It has less "
        "range than TF32, so the rule never picks it.",
    ),
)
TRANSPOSES = (
    Rung("direct", "01_1_direct_transpose", Transpose(), {"block": (8, 32)}),
    Rung("shared tile", "01_3_tiled_transpose", Transpose(), {"TILE": 16, "PAD": 1}),
    Rung("tall tile", "08_7_transpose", TUNED_TRANSPOSE),
    Rung(
        "tile to suit N",
        "08_7_transpose",
        TUNED_TRANSPOSE,
        if_aligned={"TILE_ROWS": 64, "TILE_COLS": 64, "THREADS": 512},
        note="the same kernel with tiles of 64 × 64 and 512 threads where N is a multiple of 32, "
        "so that rows start on 128-byte lines; otherwise the tall tile, 128 × 64.",
    ),
)

Shape = tuple[int, int, int]  # M, K, N

JUDGED_SHAPES: tuple[Shape, ...] = (
    (512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (3000, 3000, 3000),
    (4096, 4096, 4096), (8192, 512, 1024), (256, 8192, 256),
)  # fmt: skip
# The rule was tuned on none of these, except for its bound on a short K.
OTHER_SHAPES: tuple[Shape, ...] = (
    (97, 101, 103), (200, 300, 500), (777, 777, 777), (1023, 1025, 1027), (1800, 1800, 1800),
    (2500, 7001, 900), (5000, 300, 7000), (3072, 16, 3072), (32, 8192, 8192), (96, 100_003, 80),
)  # fmt: skip
THIN_SHAPES: tuple[Shape, ...] = (
    (1, 4096, 4096), (8, 4096, 14336), (4096, 4096, 1), (8192, 8, 8192),
)  # fmt: skip


# Chapter 09 shows this rule in a cell, word for word.
def choose(M: int, K: int, N: int, sms: int = 132) -> tuple[str, dict[str, int]]:
    """The kernel's file, and its defines."""
    if 2 * M * N / (M + N) > 2800 and K > 16:  # the values are used enough to repay splitting first
        return "09_7_persistent_blocks", {"TILE_M": 128, "TILE_N": 128, "BLOCKS": sms}
    if M <= 8 or (N <= 8 and K >= 32 * N):  # thin, so memory is the limit
        m, n = min(M, 8), min(2 ** ceil(log2(N)), 128 if 128 * sms < N else 32)
        tiles = ceil(M / m) * ceil(N / n)
        warps = max(16 // ceil(tiles / sms), min(ceil(K / 256), 4))  # about 16 per SM
        slices = max(min(sms // tiles, K // 2048), 1)
        return "09_thin", {"TILE_M": m, "TILE_N": n, "SLICES": slices, "THREADS": 32 * warps}

    def microseconds(design: tuple[int, int, int]) -> float:
        tile_m, tile_n, slices = design
        waves = ceil(ceil(M / tile_m) * ceil(N / tile_n) * slices / sms)
        phases = ceil(K / 32 / slices)
        one_phase = 0.25 + tile_m * tile_n / 20_000
        adding_up = 2 + slices * M * N / 1e6 if slices > 1 else 0
        return waves * phases * one_phase + adding_up

    designs = [(m, n, s) for m in (128, 64) for n in (128, 64, 32) for s in range(1, sms + 1)]
    m, n, slices = min(designs, key=microseconds)
    return "09_8_split_in_kernel", {"TILE_M": m, "TILE_N": n, "SLICES": slices, "BLOCKS": sms}


def plan_for(shape: Shape, sms: int = 132) -> Plan:
    M, K, N = shape
    file, defines = choose(M, K, N, sms)
    return make_plan(worked(file), StagedGemm(N, M=M, K=K), defines)


def shape_groups() -> dict[str, tuple[Shape, ...]]:
    """By the name under which a ladder keeps each group's digest."""
    return {"shapes": JUDGED_SHAPES + OTHER_SHAPES, "thin shapes": THIN_SHAPES}


def digest_of_shapes(shapes: Sequence[Shape]) -> str:
    """Changes with the rule's choices, and with the code of the kernels that it picks."""
    choices = [choose(*shape) for shape in shapes]
    files = sorted({file for file, _ in choices} | {"09_2_add_slices"})
    return _digest(
        [choices, [fingerprint.tokens(worked(file).source) for file in files]], sort_keys=False
    )


def _digest(facts: object, sort_keys: bool = True) -> str:
    spelled = json.dumps(facts, sort_keys=sort_keys, default=str)
    return hashlib.sha256(spelled.encode()).hexdigest()[:12]
