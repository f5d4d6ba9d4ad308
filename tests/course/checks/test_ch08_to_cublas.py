import pytest

import warplens
from warplens.bench.rungs import TUNED_GEMM

CHAPTER = "08_to_cublas"


def accepts(exercise, *answers):
    assert warplens.check(exercise, *answers).solved


@pytest.mark.parametrize("answers", [(256, 5 / 16, 25.6), (256.0, 0.31, 128 / 5)])
def test_a_design_sized_up(answers):
    accepts("8.1", *answers)


@pytest.mark.parametrize(
    ("answers", "saying"),
    [
        ((16384, 5 / 16, 25.6), "per element"),
        ((256, 0.25, 25.6), "8 × 8"),
        ((256, 3.2, 25.6), "the inverse"),
        ((256, 5 / 16, 32), "128 × 128"),
        ((256, 5 / 16, 102.4), "4 bytes"),
        ((256, "5/16", 25.6), "must be a number"),
    ],
)
def test_a_design_misjudged(rejects, answers, saying):
    rejects("8.1", *answers, saying=saying)


TERM = "(p[i] - q[j]) * (p[i] - q[j])"
SPREAD = (
    "/ 16 * 6", "/ 16", "% 16 * 4", "% 16",
    "patch_row + i", "patch_row + 8 * i", "patch_col + j", "patch_col + 16 * j",
)  # fmt: skip
WIDE_READ = (
    "__shared__ float", "__shared__ __align__(16) float",
    "float p[6], q[4];", "float p[6]; float4 v = *(float4*)&Qs[k][patch_col];",
    "for (int j = 0; j < 4; j++) q[j] = Qs[k][patch_col + j];", "float q[] = {v.x, v.y, v.z, v.w};",
)  # fmt: skip
NO_OPERAND_ARRAYS = ("p[i] - q[j]", "Ps[k][patch_row + i] - Qs[k][patch_col + j]")


@pytest.mark.parametrize("edits", [(), SPREAD, WIDE_READ, NO_OPERAND_ARRAYS])
def test_register_tiles(solved, edited, edits):
    accepts("8.2", edited(solved(CHAPTER, "distances"), *edits))


@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        ((TERM, "p[i] * q[j]"), "indices"),
        (("/ 16 * 6", "/ 8 * 6", "% 16 * 4", "% 8 * 4"), "Out of bounds|Uninitialized"),
        (("row < M && col < N", "row < M"), "M = 53"),
        (("q[j])", "((volatile float*)Qs[k])[patch_col + j])"), "shared reads"),
        (("sum[i][j] +=", "sum[(i + K / 999) % 6][j] +="), "local memory"),
        (
            ("= Qs[k][patch_col + j]", "= k0 + k < K && left + patch_col + j < N ? "
             "Q[(left + patch_col + j) * K + k0 + k] : 0"),
            "global reads",
        ),
    ],
)  # fmt: skip
def test_register_tiles_gone_wrong(solved, edited, rejects, edits, saying):
    rejects("8.2", edited(solved(CHAPTER, "distances"), *edits), saying=saying)


WIDTH_TEST = "cols % 4 != 0"


@pytest.mark.parametrize(
    "test", [WIDTH_TEST, "cols & 3", "col + 4 > cols || (size_t)&x[row * cols + col] % 16"]
)
def test_vector_loads_repaired(solved, edited, test):
    accepts("8.3", edited(solved(CHAPTER, "add_bias"), WIDTH_TEST, test))


@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        ((WIDTH_TEST, "col + 4 > cols"), "Misaligned"),
        ((WIDTH_TEST, "(row * cols) % 4"), "Out of bounds|Race"),
        ((WIDTH_TEST, "cols % 2"), "cols = 130"),
        ((WIDTH_TEST, "true"), "keep the 16-byte"),
        ((WIDTH_TEST, "cols % 128"), "132 columns"),
        (("min(col + 4, cols)", "min(col + 4, cols / 4 * 4)"), "never written"),
        (("min(col + 4, cols)", "cols"), "its own four columns"),
    ],
)
def test_vector_loads_half_repaired(solved, edited, rejects, edits, saying):
    rejects("8.3", edited(solved(CHAPTER, "add_bias"), *edits), saying=saying)


BARRIER, LOOP, END = "__syncthreads();", "    for (int first", "* cols + col];"


def test_double_buffers_repaired(solved, starter, edited):
    faulty = starter(CHAPTER, "mix_rows")
    accepts("8.4", solved(CHAPTER, "mix_rows"))
    accepts("8.4", edited(faulty, BARRIER, "", LOOP, BARRIER + LOOP, END, END + BARRIER))
    three = ("[2]", "[3]", "buffer ^= 1", "buffer = (buffer + 1) % 3")
    accepts("8.4", edited(faulty, *three, "buffer ^ 1", "(buffer + 1) % 3"))


@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        (("float sum", "float unused, sum"), "Race"),
        ((BARRIER, "", END, END + BARRIER), "Race|Uninitialized"),
        ((BARRIER, "__syncwarp();"), "Race|Uninitialized"),
        ((END, END + BARRIER), "one barrier per phase"),
        (("chunk[buffer][i]", "weights[first + i]"), "each weight once"),
        (("[2]", "[9]", "buffer ^= 1", "buffer++", "buffer ^ 1", "buffer + 1"), "in turn"),
    ],
)
def test_double_buffers_not_repaired(starter, edited, rejects, edits, saying):
    rejects("8.4", edited(starter(CHAPTER, "mix_rows"), *edits), saying=saying)


MBARRIER = """__shared__ cuda::barrier<cuda::thread_scope_block> gate;
    if (t == 0) init(&gate, CHUNK);
    __syncthreads();
    float sum"""


@pytest.mark.parametrize(
    ("barrier", "header", "start"),
    [
        ("__barrier_sync(1);", "", "float sum"),
        ('asm volatile("bar.sync 2, 64;" ::: "memory");', "", "float sum"),
        ("__syncthreads_or(t);", "", "float sum"),
        ("cooperative_groups::this_thread_block().sync();", "cooperative_groups.h", "float sum"),
        ("gate.arrive_and_wait();", "cuda/barrier", MBARRIER),
    ],
    ids=["numbered", "counted", "vote", "group", "mbarrier"],
)
def test_every_kind_of_barrier_counts(solved, starter, edited, rejects, barrier, header, start):
    include = f"#include <{header}>\n" if header else ""
    setup = ("#define", f"{include}#define", "float sum", start)
    accepts("8.4", edited(solved(CHAPTER, "mix_rows"), BARRIER, barrier, *setup))
    for first in (BARRIER, barrier):
        two = edited(starter(CHAPTER, "mix_rows"), BARRIER, first, END, END + barrier, *setup)
        rejects("8.4", two, saying="one barrier per phase")


ROUNDED = ("(x[i]) &", "(x[i]) + 0x8000 &", "(rest) &", "(rest) + 0x8000 &")


@pytest.mark.parametrize("edits", [(), ROUNDED, ("& 0xffff0000", ">> 16 << 16")])
def test_three_parts(solved, edited, edits):
    accepts("8.5", edited(solved(CHAPTER, "split"), *edits))


@pytest.mark.parametrize(
    ("edits", "saying"),
    [
        (("0xffff0000", "0xffffe000"), "low 16 bits of big"),
        (("rest - second", "0.0f"), "add up"),
        (("small[i] = rest - second;", ""), "never written"),
        (("big[i] = first", "big[i] = second", "middle[i] = second", "middle[i] = first"), "more"),
        (("i >= n", "i > n"), "Out of bounds"),
    ],
)
def test_three_wrong_parts(solved, edited, rejects, edits, saying):
    rejects("8.5", edited(solved(CHAPTER, "split"), *edits), saying=saying)


def test_a_missing_wait_is_a_race_with_a_line_of_the_header(edited):
    hasty = edited(warplens.worked("08_5_async_copies"), "wait_group<BUFFERS - 2>();", "")
    finding = warplens.run(hasty, TUNED_GEMM, N=128, K=32).report.findings[0]
    assert finding.kind == "race" and "of 08_copy_async.cuh writes it" in finding.message
