"""Judging a speed challenge, mostly on the histogram's."""

import dataclasses
import json
import os
import pickle
import re
from pathlib import Path

import pytest

import warplens
from warplens.errors import MachineError
from warplens.exercises import claims, referee, registry
from warplens.exercises.challenge import microseconds
from warplens.exercises.check import TooSlow
from warplens.exercises.expect import WrongAnswer

MERGE = "atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);"


@pytest.fixture
def starter(answers):
    return answers[7][0]


@pytest.fixture
def fastest(answers):
    return answers[7][3]


def check(answer):
    return warplens.check(answer.exercise, answer.compiled())


def test_a_student_climbs_the_levels(starter, fastest):
    with pytest.raises(TooSlow, match="too slow.*Level 1 needs 450 µs.*\n.*by atomics") as slow:
        check(starter.edited("", "row < H", "H > row"))
    assert type(pickle.loads(pickle.dumps(slow.value))) is WrongAnswer
    for _ in range(2):  # the same code is no new try
        verdict = check(fastest)
        assert verdict.standing.earlier_ms == (slow.value.standing.prediction.ms,)
    assert verdict.solved and verdict.level == 3
    assert str(verdict).split("\n")[1].startswith("Time: ")  # which nbval does not compare
    assert dict(warplens.progress().chapters["07_checklist"])[verdict.exercise] == "solved"


def test_the_starter_is_timed_and_earns_nothing(starter, monkeypatch):
    verdict = check(starter)
    assert (verdict.solved, verdict.level) == (False, 0) and "not attempted" in str(verdict)
    monkeypatch.setenv("WARPLENS_STRICT", "1")
    with pytest.raises(WrongAnswer, match="not attempted"):
        check(starter)


def test_another_launch_of_the_starters_kernel_is_an_attempt(starter):
    with pytest.raises(TooSlow, match="too slow"):
        check(starter.edited("", "(H + 31) / 32", "(H + 31) / 32 + 1"))


def test_a_better_launch_of_the_starters_kernel_counts(answers):
    tall = answers[1][0].edited("", "(W + 31) / 32", "(W + 7) / 8", "(32, 32)", "(8, 32)")
    assert check(tall).level == 1


def test_the_clusters_last_level_needs_coalesced_loads(answers):
    staged = answers[4][3]
    own = "first + threadIdx.x < N && d < D ? points[(first + threadIdx.x) * D + d] : 0.0f"
    direct = check(staged.edited("", "i < 32;", "i < 0;", "tile[threadIdx.x][d]", own))
    assert staged.challenge.level(direct.standing.prediction.ms) == 3
    assert direct.solved and direct.level == 2
    assert re.search("access coalesced. Line 21 reads `points` with 32 sectors", direct.message)
    solved = check(staged)
    assert solved.level == 3 and "coalesced" not in solved.message


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("16 * vectors + thread < H * W", "false"), "H = 1, W = 1"),
        (("i < vectors;", "i < min(vectors, 100000);"), "Wrong at the timed size"),
        ((MERGE, f"if (H < 2000) {MERGE} else counts[threadIdx.x] += own[threadIdx.x];"), "Race"),
        (("int* counts", "float* counts"), "counts is an array of `int`"),
        (("__global__", "__constant__ char image[9];\n__global__"), "of `unsigned char`"),
        (("__global__", "__device__ unsigned char image[9];\n__global__"), "not `__device__`"),
        (
            ("counts,", "extra,", "&counts", "&extra"),
            "pointer called extra.*image, counts, scratch",
        ),
        (("264, 1024", "264, 64"), r"gave: grid \(264, 1, 1\), block \(64, 1, 1\)"),
        (("264, 1024", "H / 8, 1024"), "At H = 1, W = 1, your launch.*empty"),
        (("264, 1024", "264, 2048"), "1,?024"),
        (("void launch", "void start"), r"No launch function.*arrays \(image, counts\)"),
    ],
)
def test_a_wrong_answer_gets_no_time(fastest, edit, message):
    with pytest.raises(WrongAnswer, match=f"(?si)not right yet.*{message}"):
        check(fastest.edited("", *edit))
    assert json.loads(Path(os.environ["WARPLENS_PROGRESS"]).read_text())["tries"] == {}


@pytest.mark.parametrize(
    ("chapter", "size", "fixed"),
    [
        *((1, "H", "(H + 31) / 32"), (1, "W", "(W + 31) / 32"), (2, "H", "(H + 7) / 8")),
        *((2, "W", "(W + 31) / 32"), (3, "N", "(N + 15) / 16"), (4, "N", "(N + 127) / 128")),
        *((6, "N", "(N + COARSE_FACTOR - 1)"), (8, "M", "(M + 63) / 64")),
        (8, "N", "(N + 63) / 64"),
    ],
)
def test_a_grid_that_stops_at_the_timed_size_is_wrong(answers, chapter, size, fixed):
    solution = answers[chapter][1]
    timed = solution.challenge.timed[size]
    capped = fixed.replace(size, f"({size} < {timed} ? {size} : {timed})", 1)
    with pytest.raises(WrongAnswer, match="not right yet") as wrong:
        check(solution.edited("", fixed, capped))
    assert int(re.search(rf"\b{size} = (\d+)", str(wrong.value))[1]) > timed


def test_a_grid_for_the_timed_count_of_pixels_is_wrong(answers):
    capped = answers[7][1].edited("", "(H * W + 1023) / 1024", "2160 * 3840 / 1024")
    with pytest.raises(WrongAnswer, match="H = 2432, W = 4352.*sizes that are not timed"):
        check(capped)


def test_a_fault_of_the_machine_is_no_wrong_answer(fastest, monkeypatch):
    def fail(*_, **__):
        raise MachineError("The disk is full.")

    monkeypatch.setattr(referee, "verify", fail)
    monkeypatch.setattr(claims, "verify", fail)
    kernel = warplens.worked("01_3_tiled_transpose")
    for verdict in (check(fastest), warplens.check("1.2", kernel)):
        assert not verdict.solved and str(verdict).endswith("not checked. The disk is full.")
    assert not Path(os.environ["WARPLENS_PROGRESS"]).exists()
    monkeypatch.setenv("WARPLENS_STRICT", "1")
    with pytest.raises(MachineError, match="not checked"):
        check(fastest)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda H, W: 264, "returned 264. It must return `grid, block`"),
        (lambda H, W: (264, 64), r"gave: grid \(264, 1, 1\), block \(64, 1, 1\)"),
        (lambda H, W: (H // 8, 1024), "At H = 1, W = 1, your launch.*empty"),
        (lambda H, W: (264, 2048), "1,?024"),
        (lambda H, W: (H // (H - 1), 1024), "at H = 1, W = 1. ZeroDivisionError"),
        (lambda H, rows: (264, 1024), "takes rows"),
    ],
)
def test_a_wrong_launch_in_python_wins_over_the_sources(fastest, launch, message):
    with pytest.raises(WrongAnswer, match=f"(?si)not right yet.*{message}"):
        warplens.check("7.speed", fastest.compiled(), launch)


def test_an_older_answer_is_checked_with_its_launch_in_python(starter, fastest):
    def verdict(answer, launch):
        kernel = warplens.Kernel(answer.source.partition("void launch")[0])
        names = {"warplens": warplens, "histogram": kernel, "histogram_launch": launch}
        return eval('warplens.check("7.speed", histogram)', names)

    assert verdict(fastest, lambda H, W: (264, 1024)).level == 3
    untouched = verdict(starter, lambda H, W: (((H + 31) // 32, (W + 7) // 8), (32, 8)))
    assert untouched.state == "not attempted"


def test_an_edit_of_the_launch_function_alone_is_another_try(fastest):
    other = fastest.edited("", "264, 1024", "2 * 132, 1024")
    one, two = (answer.challenge.plan(answer.compiled()) for answer in (fastest, other))
    assert referee.answer_key(one) != referee.answer_key(two)
    assert referee.code_key(one) == referee.code_key(two)


def test_answers_of_the_wrong_kind_are_named(fastest):
    kernel, launch = fastest.compiled(), lambda H, W: (264, 1024)
    with pytest.raises(WrongAnswer, match="must be a kernel"):
        warplens.check("7.speed", launch, kernel)
    with pytest.raises(WrongAnswer, match="must be a function"):
        warplens.check("7.speed", kernel, (264, 1024))
    with pytest.raises(warplens.WarplensError, match="not a speed challenge"):
        warplens.challenge("7.1", kernel, launch)
    with pytest.raises(warplens.WarplensError, match="already has"):
        warplens.exercise("7.speed", "Mine")(lambda: None)


@pytest.mark.parametrize(
    "scratch",
    [
        "int* scratch, int H, int W) {",
        "int H, int W) { int* scratch; cudaMalloc(&scratch, 66 * 1024);",
    ],
)
def test_launches_share_scratch_memory_and_their_times_add_up(fastest, scratch):
    add = """
        __global__ void add(const int* scratch, int* counts) {
            atomicAdd(&counts[threadIdx.x], scratch[blockIdx.x * 256 + threadIdx.x]);
        }"""
    two = fastest.edited(
        "",
        *("int* counts, int H, int W) {\n    __", "int* scratch, int H, int W) {\n    __"),
        *("int H, int W) {\n    histogram", f"{scratch} histogram", MERGE + "\n}"),
        "scratch[blockIdx.x * 256 + threadIdx.x] = own[threadIdx.x];\n}" + add,
        "264, 1024>>>(image, counts, H, W);",
        "66, 1024>>>(image, scratch, H, W); add<<<66, 256>>>(scratch, counts);",
    )
    guess = check(two).standing.prediction
    assert guess.launches == 2 and "histogram takes the longest" in guess.advice
    stages = [warplens.Stage(grid=66, block=1024), warplens.Stage("add", grid=66, block=256)]
    in_python = warplens.check("7.speed", two.compiled(), lambda: stages).standing.prediction
    assert in_python.ms == pytest.approx(guess.ms, rel=0.05)


@pytest.mark.parametrize("launch", [None, lambda N, COARSE_FACTOR: (-(-N // COARSE_FACTOR), 128)])
def test_the_problem_follows_a_setting_into_the_launch(answers, launch):
    kernel = answers[6][1].compiled()
    problem = warplens.challenge("6.speed", kernel, launch)
    run = warplens.run(kernel, problem, N=9, T=5, COARSE_FACTOR=2)
    assert run.ok and run.plan.blocks == 5


def test_a_time_that_misses_a_level_does_not_look_as_if_it_met_it():
    challenge = dataclasses.replace(registry.find("7.speed").challenge, levels_us=(450, 40, 14))
    times = (0.014, 0.01401, 0.45, 0.4501, 1.5437)
    assert [challenge.level(ms) for ms in times] == [3, 2, 1, 0, 0]
    assert [microseconds(ms)[:-3] for ms in times] == ["14.0", "14.1", "450", "451", "1,550"]


@pytest.mark.gpu
def test_a_gpus_own_time_stands_beside_the_prediction(fastest, monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", "gpu")
    verdict = check(fastest)
    assert verdict.level == 3 and verdict.standing.measurement.ms > 0
    assert "On a GPU: " in str(verdict) and "measured here" in str(verdict)
