"""The answer sheets against the levels, the H100's times and the chapters."""

import itertools
import json
from pathlib import Path

import pytest

from warplens.authoring import builder, cell_marks
from warplens.cards import H100
from warplens.exercises import referee, registry
from warplens.grading import chapters
from warplens.measuring.measure import predict_plan

ROOT = Path(__file__).parents[2]
ROWS = json.loads((ROOT / "benchmarks/challenges/h100.json").read_text())["times"]
MEASURED_US = {row["code"]: row["us"] for row in ROWS if "wrong" not in row}
APART = 1.4  # nine predictions in ten are off by less
every_chapter = pytest.mark.parametrize("chapter", [*range(1, 9), *(f"P.{n}" for n in range(1, 7))])


@every_chapter
def test_model_and_card_give_each_solution_its_level_with_room_to_spare(answers, chapter):
    challenge, times = answers[chapter][0].challenge, []
    for level, answer in enumerate(answers[chapter]):
        kernel = answer.compiled()
        referee.check_shapes(challenge, kernel, None, level)
        referee.check_thin_shapes(challenge, kernel, None, level)
        plan = challenge.plan(kernel)
        times.append((predict_plan(plan).ms, MEASURED_US[referee.code_key(plan)] / 1000))
        usual = H100.figures["usual_error"].value
        near = [ms * error for ms in times[-1] for error in (usual, 1 / usual)]
        assert [challenge.level(ms) for ms in near] == [level] * 4, answer
    for series in (*zip(*times, strict=True), challenge.levels_us):
        assert all(slow >= APART * fast for slow, fast in itertools.pairwise(series))


@every_chapter
def test_the_chapter_has_the_sheets_starter_and_first_solution(answers, chapter):
    starter, solution = answers[chapter][:2]
    path = ROOT / "solutions" / f"{registry.find(starter.exercise).chapter}.ipynb"
    kernel, _ = dict(cell_marks.answers_by_exercise(builder.read(path)))[starter.exercise]
    assert all(part in kernel.source for part in solution.source.rstrip().split("\nvoid launch"))
    assert cell_marks.starter(kernel.source).partition("\n")[2] == starter.source.rstrip()


def test_the_last_hint_for_the_correlation_leads_to_level_3(answers):
    hinted = answers[3][2].edited(
        "tiles of 64 × 32",
        *("rows[TILE][TILE], cols[TILE][TILE + 1]", "rows[64][TILE + 4], cols[64][TILE + 4]"),
        *("blockIdx.y * TILE, left = blockIdx.x * TILE", "blockIdx.y * 64, left = blockIdx.x * 64"),
        *("i < 4", "i < 8", "i < 2", "i < 4", "j < 2", "j < 4", "[2][2]", "[4][4]"),
        *("(N + 31) / 32", "(N + 63) / 64"),
    )
    challenge, kernel = hinted.challenge, hinted.compiled()
    referee.check_shapes(challenge, kernel, None, 3)
    assert challenge.level(predict_plan(challenge.plan(kernel)).ms) == 3


@pytest.mark.parametrize(("rows", "level"), [(16, 2), (4, 3)])
def test_the_loop_in_the_rotations_hints_leads_to_its_level(answers, rows, level):
    hinted = answers[1][2].edited(
        f"blocks of 32 × {rows}",
        *("i < TILE / ROWS; ++i", f"i < 32; i += {rows}", "i * ROWS", "i"),
        *("(32, 16)", f"(32, {rows})"),
    )
    challenge, kernel = hinted.challenge, hinted.compiled()
    referee.check_shapes(challenge, kernel, None, level)
    assert challenge.level(predict_plan(challenge.plan(kernel)).ms) == level


def test_no_answer_sheet_lies_beside_a_submission_that_is_graded():
    files = chapters.find(ROOT, ROOT / "nowhere")[0].handout_files
    assert files and not [path for path in files if "challenges" in path.parts]
