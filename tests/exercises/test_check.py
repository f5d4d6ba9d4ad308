import json
import os
from pathlib import Path

import numpy as np
import pytest

import warplens
from warplens.exercises import claims, registry
from warplens.exercises.check import _hints_shown
from warplens.exercises.expect import WrongAnswer, number


@pytest.fixture(autouse=True)
def own_exercise(monkeypatch):
    """An instructor's exercise, added without touching the package."""
    registry.all_exercises()
    monkeypatch.setattr(registry, "_known", dict(registry._known))
    _hints_shown.clear()

    @warplens.exercise("own", "Warps", hints=["first", "second"])
    def warps(count, pair):
        warplens.expect.number(count, 8, "count", slips={256: "That counts threads."})
        assert pair == (1, 2), "Not that pair."
        return "Well done."


def state():
    return dict(warplens.progress().chapters["Other exercises"])[registry.find("own")]


@pytest.mark.parametrize("count", [8, 8.0, np.int32(8), np.float32(8)])
def test_a_right_answer_passes_however_it_is_written(count):
    assert str(warplens.check("own", count, (1, 2))) == "Exercise own (Warps): solved. Well done."


@pytest.mark.parametrize(
    ("count", "pair", "message"),
    [
        (256, (1, 2), "That counts threads"),
        (float("nan"), (1, 2), "count should not be nan"),
        (float("inf"), (1, 2), "count should not be inf"),
        ("8", (1, 2), "must be a number"),
        (None, (1, 2), "must be a number"),
        (8, (2, 1), "Not that pair"),
        (8, (1, ...), "pair still has"),
        (..., (1, 2), "count still has"),
    ],
)
def test_a_wrong_answer_raises_with_a_hint(count, pair, message):
    with pytest.raises(WrongAnswer, match=message):
        warplens.check("own", count, pair)
    assert state() == "tried"


def test_an_untouched_answer_goes_on_but_is_not_solved():
    verdict = warplens.check("own", ..., (..., ...))
    assert not verdict and "not attempted" in str(verdict)
    assert state() == "not attempted"


@pytest.mark.parametrize("variable", ["WARPLENS_STRICT", "NBGRADER_EXECUTION"])
def test_an_untouched_answer_fails_when_strict(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    with pytest.raises(WrongAnswer, match="not attempted"):
        warplens.check("own", ..., ...)


def test_in_solutions_untouched_fails_and_solving_is_no_progress(monkeypatch):
    Path("solutions").mkdir()
    monkeypatch.chdir("solutions")
    with pytest.raises(WrongAnswer, match="not attempted"):
        warplens.check("own", ..., ...)
    assert warplens.check("own", 8, (1, 2)).solved
    assert state() == "not attempted"


def test_misuse_is_explained():
    with pytest.raises(warplens.WarplensError, match="There is no exercise '9'"):
        warplens.check("9", 1)
    with pytest.raises(warplens.WarplensError, match=r'check\("own", count, pair\)'):
        warplens.check("own", 8)
    with pytest.raises(warplens.WarplensError, match="already has"):
        warplens.exercise("2.7.7-1", "Mine")(lambda *answers: None)
    warplens.exercise("lax", "Lax")(lambda answer: answer == 1)
    with pytest.raises(TypeError, match="must raise"):
        warplens.check("lax", 2)


def test_hints_come_in_steps():
    assert [warplens.hint("own").shown for _ in range(3)] == [
        ("first",),
        *[("first", "second")] * 2,
    ]
    assert "second" not in str(warplens.hint("own", step=1))


def test_solved_stays_solved():
    warplens.check("own", 8, (1, 2))
    with pytest.raises(WrongAnswer):
        warplens.check("own", 7, (1, 2))
    stored = json.loads(Path(os.environ["WARPLENS_PROGRESS"]).read_text())
    assert stored == {"version": 2, "exercises": {"own": "solved"}, "tries": {}}
    assert "✓ own" in str(warplens.progress())


def test_each_claim_goes_to_the_current_recorder_however_expect_was_imported():
    heard = []

    class Listener(claims.Recorder):
        condition = value = heard.append

    with claims.reported_to(Listener()):
        number(7, 8, "count")
        warplens.expect.choice("b", "b", "unit", others={"a": "No."})
        warplens.expect.at_most(5, 4, "It")
    assert heard[0].given == 7 and [claim.holds for claim in heard] == [False, True, False]
    with pytest.raises(WrongAnswer, match=heard[0].complaint):
        number(7, 8, "count")


def test_technique_limits_name_the_line(naive, tiled, edited):
    gemm, expect = warplens.Gemm(N=32), warplens.expect
    plain = expect.right(tiled, gemm)
    expect.coalesced(plain)
    expect.no_conflicts(plain)
    with pytest.raises(WrongAnswer, match=r"Line 1[78] has .* bank conflicts"):
        expect.no_conflicts(expect.right(tiled, gemm, PAD=1))
    swapped = edited(naive, "int row", "int other", "int col", "int row", "int other", "int col")
    with pytest.raises(WrongAnswer, match="line 8's load of A is 16; it must be at most 4"):
        expect.coalesced(expect.right(swapped, gemm))
    with pytest.raises(WrongAnswer):
        expect.at_most(float("nan"), 4, "It")


def test_a_whole_number_is_repeated_without_a_decimal_point():
    with pytest.raises(warplens.expect.WrongAnswer, match=r"should not be 2,048\.$"):
        warplens.expect.number(4096 / 2, 8, "count")


def test_a_fraction_is_cut_to_six_digits_unless_that_would_make_it_right():
    with pytest.raises(WrongAnswer, match=r"should not be 0\.333333\.$"):
        warplens.expect.number(1 / 3, 8, "share")
    with pytest.raises(WrongAnswer, match=r"should not be 8\.000001\.$"):
        warplens.expect.number(8.000001, 8, "share")


def test_a_check_names_a_fault_in_words():
    source = warplens.worked("03_1_tiled_gemm").source.replace("b_row < N && ", "")
    with pytest.raises(warplens.WarplensError, match=r"\nOut of bounds: Line \d+ reads `B"):
        warplens.expect.right(warplens.Kernel(source), warplens.Gemm(N=20))
