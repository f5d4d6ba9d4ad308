import pytest

import warplens

CHAPTER = "00_first_kernel"
SPACES = {
    "total": "register",
    "patch": "shared",
    "weights": "constant",
    "result": "global",
    "seen": "local",
}
INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"


@pytest.mark.parametrize("answers", [(53, 88, (41, 2, 0)), (53.0, 88.0, [41, 2, 0])])
def test_right_launch(answers):
    assert warplens.check("0.1", *answers).solved


@pytest.mark.parametrize(
    ("answers", "hint"),
    [
        ((52, 88, (41, 2, 0)), "rounds down"),
        ((5000 / 96, 88, (41, 2, 0)), "whole number"),
        ((53, 8, (41, 2, 0)), "busy threads"),
        ((53, 88, (42, 2, 0)), "Count from 0"),
        ((53, 88, (41, 125, 0)), "within the block"),
        ((53, 88, (41, 2, 64)), "0 to 31"),
        ((53, 88, (41, 64)), "three numbers"),
        ((53, 88, 41), "three numbers"),
    ],
)
def test_slips_in_a_launch(rejects, answers, hint):
    rejects("0.1", *answers, saying=hint)


def changes(body):
    return warplens.Kernel(f"__global__ void k(const float* in, float* out, int N) {{ {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        f"{INDEX} if (i + 1 >= N) return; out[i] = in[i + 1] - in[i];",
        f"{INDEX} if (i > 0 && i < N) out[i - 1] = in[i] - in[i - 1];",
        f"{INDEX} for (; i < N - 1; i += gridDim.x * blockDim.x) out[i] = in[i + 1] - in[i];",
    ],
)
def test_right_changes(body):
    assert warplens.check("0.2", changes(body)).solved


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        (f"{INDEX} if (i < N) out[i] = in[i + 1] - in[i];", "Out of bounds"),
        (f"{INDEX} if (i < N - 1) out[i] = in[i] - in[i + 1];", "differ"),
        ("int i = threadIdx.x; if (i < N - 1) out[i] = in[i + 1] - in[i];", "never written"),
        (f"{INDEX} if (!i) for (; i < N - 1; ++i) out[i] = in[i + 1] - in[i];", "Share the work"),
    ],
)
def test_wrong_changes(rejects, body, hint):
    rejects("0.2", changes(body), saying=hint)


def test_right_mirrors(solved, edited):
    mirror = solved(CHAPTER, "mirror")
    on_the_way_out = edited(
        mirror,
        "out[row * width + col] = in[row * width + (width - 1 - col)]",
        "out[(row + 1) * width - 1 - col] = in[row * width + col]",
    )
    assert warplens.check("0.3", mirror).solved
    assert warplens.check("0.3", on_the_way_out).solved


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [
        ("in[row * width", "in[row * height", "height = 16, width = 32"),
        ("row < height && col < width", "row * width + col < height * width", "width = 20"),
        ("row < height && col < width", "col < width", "Out of bounds"),
        ("row < height && col < width", "row < width && col < height", "never written"),
    ],
)
def test_mirrors_with_one_bug_left(solved, edited, rejects, old, new, hint):
    rejects("0.3", edited(solved(CHAPTER, "mirror"), old, new), saying=hint)


def test_right_spaces():
    spelled = {"total": "Registers", "patch": "__shared__", "seen": "local memory"}
    assert warplens.check("0.4", SPACES).solved
    assert warplens.check("0.4", SPACES | spelled).solved


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        ({"total": "local"}, "needs no address"),
        ({"patch": "local"}, "one thread"),
        ({"weights": "global"}, "would work"),
        ({"result": "shared"}, "block ends"),
        ({"seen": "register"}, "compiler know"),
        ({"seen": "cache"}, "must be one of"),
        ({"sum": "register"}, "with the keys"),
    ],
)
def test_wrong_spaces(rejects, change, hint):
    rejects("0.4", SPACES | change, saying=hint)


def weekdays(body):
    return warplens.Kernel(
        "__global__ void k(const float* sales, float* out, int N, int days) {"
        f"{INDEX} if (i >= N) return; {body} }}"
    )


def with_totals(loop, declaration="float t[7] = {};"):
    return f"{declaration} {loop} for (int w = 0; w < 7; ++w) out[w * N + i] = t[w];"


EACH_DAY = "for (int d = 0; d < days; ++d)"
EACH_WEEKDAY = "for (int w = 0; w < 7; ++w)"


@pytest.mark.parametrize(
    "body",
    [
        with_totals(f"{EACH_DAY} {EACH_WEEKDAY} t[w] += (d % 7 == w) * sales[d * N + i];"),
        f"{EACH_WEEKDAY} {{ float t = 0; for (int d = w; d < days; d += 7) t += sales[d * N + i];"
        "out[w * N + i] = t; }",
    ],
)
def test_right_weekdays(body):
    verdict = warplens.check("0.5", weekdays(body))
    assert verdict.solved
    assert ("FLOPs per sale" in verdict.message) == ("== w" in body)


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        (
            with_totals(
                f"int at = 0; {EACH_DAY} {{ t[at] += sales[d * N + i]; at = (at + 1) % 7; }}"
            ),
            "local memory",
        ),
        (
            with_totals(
                f"for (int d = 0; d + 7 <= days; d += 7) {EACH_WEEKDAY}"
                "t[w] += sales[(d + w) * N + i];"
            ),
            "short last week",
        ),
        (
            with_totals(
                f"{EACH_WEEKDAY} t[w] = 0; {EACH_DAY} t[d % 7] += sales[d * N + i];",
                "__shared__ float all[64][7]; float* t = all[threadIdx.x];",
            ),
            "not in shared memory",
        ),
        (
            f"{EACH_WEEKDAY} out[w * N + i] = 0;{EACH_DAY} out[d % 7 * N + i] += sales[d * N + i];",
            "Read each sale once",
        ),
    ],
)
def test_wrong_weekdays(rejects, body, hint):
    rejects("0.5", weekdays(body), saying=hint)


@pytest.mark.parametrize(
    ("name", "faces", "is_local"),
    [
        ("00_4_tally_by_index", 6, True),
        ("00_5_tally_by_comparing", 6, False),
        ("00_5_tally_by_comparing", 20, False),
    ],
)
def test_where_the_tallies_live(name, faces, is_local):
    assert bool(warplens.worked(name).with_defines(FACES=faces).resources.local_bytes) == is_local


@pytest.mark.parametrize("in_shared", [0, 1])
def test_the_chase_makes_one_load_a_step(in_shared):
    ring = warplens.Problem(
        "Ring",
        sizes={"N": 256, "steps": 101},
        inputs=lambda N: {"next": [(i + 32) % N for i in range(N)]},
        outputs=lambda N, steps: {"end": 32 * steps % N},
        grid=1,
        block=1,
    )
    run = warplens.run(warplens.worked("00_3_chase"), ring, IN_SHARED=in_shared)
    assert run.ok
    assert run.report.totals[f"{'shared' if in_shared else 'global'}_load_elements"] == 101


@pytest.fixture
def smooth(solved):
    return solved(CHAPTER, "smooth")


@pytest.mark.parametrize(
    "edits",
    [
        ("int k = 0; k < 5; ++k", "int k = 4; k >= 0; --k"),
        ("for (int k", '_Pragma("unroll 1") for (int k'),
    ],
)
def test_right_tables(smooth, edited, edits):
    assert warplens.check("0.6", edited(smooth, *edits)).solved


@pytest.mark.parametrize(
    ("edits", "hint"),
    [
        (("__constant__", "__device__"), "no table from constant memory"),
        (("__device__", "__constant__"), "`curve` is in constant memory"),
        (("curve", "table"), "Keep the table `curve`"),
        (("weights[k]", "weights[4 - k]"), "is the sum of"),
        (("float sum", "int sum"), "as a float"),
        (("if (i < N)", ""), "Out of bounds"),
    ],
)
def test_wrong_tables(smooth, edited, rejects, edits, hint):
    rejects("0.6", edited(smooth, *edits), saying=hint)
