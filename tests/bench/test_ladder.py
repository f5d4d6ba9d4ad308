import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from course_fixtures import measured

import warplens
from warplens import cli
from warplens.bench import contest, ladder, ladder_report, rungs
from warplens.gpu import cuda_calls
from warplens.gpu.driver import Status
from warplens.problems.plan import make_plan

SIZE = 37
JUDGED, OTHER = ((15, 9, 7), (9, 700, 10)), (12, 3, 4)  # the second is sliced
THIN = (2, 9, 40), (1, 4100, 2)  # likewise
EVERY = rungs.GEMMS + rungs.TRANSPOSES


@pytest.fixture
def small(cuda, monkeypatch):
    """The mock GPU, with the ladder and its targets at one small size."""
    monkeypatch.setattr(ladder, "SIZES", (SIZE,))
    monkeypatch.setattr(rungs, "JUDGED_SHAPES", JUDGED)
    monkeypatch.setattr(rungs, "OTHER_SHAPES", (OTHER,))
    monkeypatch.setattr(rungs, "THIN_SHAPES", THIN)
    for name, target in ladder.SHAPE_TARGETS.items():
        shapes = THIN if name == "gemm_thin" else JUDGED
        monkeypatch.setitem(ladder.SHAPE_TARGETS, name, replace(target, shapes=shapes))
    for name, target in ladder.TARGETS.items():
        monkeypatch.setitem(ladder.TARGETS, name, replace(target, size=SIZE))
    return cuda


def bench(capsys, *options, status=0):
    capsys.readouterr()
    assert cli.main(["bench", *options]) == status
    printed = capsys.readouterr()
    return printed.out + printed.err


def test_json_has_the_ratios(small, capsys):
    small.milliseconds = {"gemm_async_copies": 25, "gemm_tensor_cores": 10}
    small.milliseconds |= {"split_operands": 1, "gemm_persistent_blocks": 7}
    small.milliseconds |= {"gemm_split_in_kernel": 10, "add_slices": 30, "gemm_thin": 2}
    small.milliseconds |= {"split_halves": 1, "gemm_half_split": 3}
    data = json.loads(bench(capsys, "--ladder", "--json"))
    assert data["ratios"] == {"gemm_fp32": 0.8, "gemm_tensor": 2.0, "transpose": 0.5} | {
        "gemm_hopper": 2.5,  # every launch counts
        "gemm_half_split": 4.0,
        "gemm_shapes": 1.0,
        "gemm_worst_shape": 0.5,
        "gemm_thin": 0.625,
    }
    assert [row["judged"] for row in data["ladder"]["shapes"]] == [True] * 2 + [False] * 3
    assert data["ladder"]["targets"]["gemm_fp32"]["met"] is False
    assert data["ladder"]["targets"]["gemm_thin"]["met"] is False
    assert data["ladder"]["made_with"]["cublas"] == "13.1.2"
    rows = {row["name"]: row for row in data["ladder"]["rows"]}
    assert rows.keys() == {rung.name for rung in EVERY} | {"cuBLAS", "copy"}
    assert all(0 < rows[rung.name]["error"] < 1e-6 for rung in rungs.GEMMS)
    assert all(rows[rung.name]["error"] == 0 for rung in rungs.TRANSPOSES)
    assert rows["naive"]["rate"] == pytest.approx(2 * SIZE**3 / 0.040 / 1e9)
    assert rows["copy"]["rate"] == pytest.approx(8 * SIZE**2 / 0.020 / 1e9)
    assert not small.memory


def test_each_side_is_timed_in_a_burst_of_its_own_after_a_rest(cuda, monkeypatch):
    monkeypatch.setattr(contest, "time", SimpleNamespace(sleep=lambda _: cuda.log.append("rest")))
    cuda.milliseconds = {"naive_gemm": 500}
    held = contest.hold([rungs.GEMMS[0].plan(N=SIZE)])
    assert (held.outcomes[0].times, held.peer_times) == ([500] * 5, [20] * 5)
    peer, kernel = (["rest", *["flush", name] * 7] for name in ("cuBLAS", "naive_gemm"))
    check = ["flush", "naive_gemm", "flush", "distance"]
    assert cuda.log[cuda.log.index("rest") :] == peer + check + kernel


@pytest.mark.parametrize("name", ["split_halves", "gemm_half_split"])
def test_a_fault_is_laid_at_the_launch_that_made_it(cuda, monkeypatch, name):
    def wait(event):
        if name in cuda.log:
            raise cuda_calls.Failure(Status.MISALIGNED_ADDRESS, "misaligned address")

    monkeypatch.setattr(cuda, "eventSynchronize", wait)
    monkeypatch.setattr(cuda, "stop", lambda: None, raising=False)
    plan = next(rung for rung in EVERY if rung.name == "FP16 parts").plan(N=SIZE)
    with pytest.raises(warplens.WarplensError, match=f"^{name} used a misaligned address"):
        contest.hold([plan])


def test_a_kernel_cannot_pass_on_the_result_before_it(small, capsys):
    small.idle = {"gemm_async_copies"}
    text = bench(capsys, "--ladder", status=1)
    assert "WRONG, so not timed" in text and "'async copies' is wrong at N = 37" in text
    assert small.log.count("gemm_async_copies") == 1
    assert cli.main(["record", "--ladder", "--to", "own"]) == 2


def test_plain_tf32_is_too_inexact(cuda):
    plan = next(rung for rung in EVERY if rung.name == "tensor cores").plan(N=SIZE)
    source = plan.kernel.source.replace("__float_as_uint(x - __uint_as_float(big))", "0")
    (outcome,) = contest.hold([make_plan(warplens.Kernel(source), plan.problem, {})]).outcomes
    assert 1e-4 < outcome.error < 1e-3 and not outcome.times


@pytest.mark.parametrize(("error", "met"), [(3e-7, True), (2e-6, False)])
def test_the_tensor_target_needs_the_accuracy_too(error, met):
    time = measured(2, 2, 2)
    rows = [
        ladder.Row("gemm", "tensor cores", 4096, "timed", error, time, 1.3),
        ladder.Row("gemm", "cuBLAS", 4096, "timed", 1e-6, time, 1.0),
    ]
    found = ladder.Ladder("Mock card", {}, {}, rows)
    assert found.met == dict.fromkeys(found.ratios) | {"gemm_tensor": met}
    assert ("MISSED" in ladder_report.as_text(found)) != met


@pytest.mark.parametrize(("error", "met"), [(2.9e-7, True), (3.1e-7, False)])
def test_the_shapes_targets_need_the_accuracy_at_every_shape(error, met):
    ours, theirs = (measured(ms, ms, ms) for ms in (1, 2))
    rows = [
        ladder.ShapeRow(*one, "", {}, "timed", 1e-7, ours, 2e-7, theirs)
        for one in rungs.JUDGED_SHAPES
    ]
    rows[-1] = replace(rows[-1], error=error)
    found = ladder.Ladder("Mock card", {}, {}, [], shapes=rows)
    assert found.met == dict.fromkeys(found.ratios) | {"gemm_shapes": met, "gemm_worst_shape": met}
    assert replace(found, shapes=rows[1:]).ratios == dict.fromkeys(found.met)


def test_a_wrong_shape_fails_the_run(small, capsys):
    small.idle = {"add_slices"}
    assert "09_8_split_in_kernel is wrong at 9 × 700 × 10" in bench(capsys, "--ladder", status=1)


@pytest.mark.parametrize("sms", [114, 132])
@pytest.mark.parametrize(
    "shape", [(9, 1, 9), (500, 500, 500), (9, 10**6, 9), (10**6, 33, 2), (1, 10**6, 3)]
)
def test_the_rule_fills_the_card_and_leaves_no_slice_empty(shape, sms):
    (M, K, N), (_, defines) = shape, rungs.choose(*shape, sms)
    tasks = -(-M // defines["TILE_M"]) * -(-N // defines["TILE_N"]) * defines["SLICES"]
    assert defines["SLICES"] <= -(-K // 32)
    assert tasks > sms / 2 or shape == (9, 1, 9)


@pytest.mark.parametrize("shape", rungs.THIN_SHAPES[:3])
def test_few_rows_or_columns_take_one_launch_that_fills_the_card(shape):
    (stage,) = rungs.plan_for(shape).stages
    assert stage.kernel.name == "gemm_thin" and stage.blocks >= 128


def test_without_cublas_the_kernels_are_still_checked_and_timed(small):
    small.has_cublas = False
    found = ladder.measure([SIZE])
    assert found.ratios == dict.fromkeys(found.ratios) | {"transpose": 0.5}
    assert found.row("tensor cores", SIZE).time.ms == 40
    assert "needs cuBLAS" in ladder_report.as_text(found)


def test_an_older_card_says_what_it_cannot_run(small):
    small.make_turing()
    found = ladder.measure([SIZE], products=[OTHER, THIN[0]])
    assert "only a Hopper card" in found.shapes[0].reason and found.shapes[1].status == "timed"
    skipped = [row for row in found.rows if row.status != "timed"]
    assert [row.name for row in skipped] == [rung.name for rung in rungs.GEMMS[-6:]]
    time = warplens.measure(warplens.worked("08_6_tensor_cores"), rungs.TUNED_GEMM, N=SIZE)
    assert time.ms is None
    for said in (skipped[1].reason, time.origin):
        assert "7.5) cannot run gemm_tensor_cores. This kernel needs compute capability 8.0" in said


def test_a_recording_shows_what_was_measured(small, capsys, tmp_path):
    assert "No ladder is recorded" in bench(capsys, "--recorded", status=2)
    live = bench(capsys, "--ladder")
    assert cli.main(["record", "--ladder", "--to", "recorded"]) == 0
    shown = bench(capsys, "--recorded", "--picture", "ladder.png")
    assert shown == live.replace("measured here, on", "recorded on") != live
    assert (tmp_path / "ladder.png").read_bytes().startswith(b"\x89PNG")
    assert "N = 64 is not recorded" in bench(capsys, "--recorded", "--sizes", "64", status=2)


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        (["--ladder"], "needs a GPU"),
        (["--sizes", "0"], "at least 1"),
        (["--picture", "absent/ladder.png"], "no such folder"),
    ],
)
def test_what_cannot_be_done_is_refused(monkeypatch, nothing_recorded, capsys, options, saying):
    monkeypatch.setenv("WARPLENS_BACKEND", "cpu")
    assert saying in bench(capsys, *options, status=2)


@pytest.fixture
def shipped(monkeypatch, tmp_path):
    monkeypatch.delenv("WARPLENS_RECORDINGS", raising=False)
    monkeypatch.chdir(tmp_path)
    return ladder.recorded()


def test_the_shipped_ladder_is_of_the_kernels_as_they_are(shipped):
    groups = rungs.shape_groups()
    digests = {name: rungs.digest_of_shapes(shapes) for name, shapes in groups.items()}
    assert shipped.kernels == digests | {r.name: r.digest for r in EVERY}, "record it again"
    assert [row.shape for row in shipped.shapes] == [one for of in groups.values() for one in of]
    timed = {(row.name, row.size) for row in shipped.rows if row.status == "timed"}
    assert timed >= {(rung.name, size) for rung in EVERY for size in ladder.SIZES}
    assert not shipped.not_recorded and all(shipped.met.values())


def test_a_recording_says_which_ratios_it_lacks_and_how_it_was_timed(shipped):
    older = replace(
        shipped,
        kernels={name: one for name, one in shipped.kernels.items() if name != "thin shapes"},
        shapes=[row for row in shipped.shapes if row.shape not in rungs.THIN_SHAPES],
        timed_in="turns",
    )
    text = " ".join(ladder_report.as_text(older).split())
    assert older.ratios["gemm_thin"] is None is older.met["gemm_thin"]
    assert "gemm_thin –, at least 1.0: not recorded" in text and "took turns" in text
    assert "not measured" not in text and "burst" not in text


@pytest.mark.gpu
def test_the_ladder_is_right_on_this_card():
    found = ladder.measure([515], products=[(70, 3001, 90), (3, 3001, 90), (900, 3000, 1)])
    assert not found.wrong
    for row in found.rows:
        assert (
            row.reason if row.status == "not run" else row.time.repeats >= contest.FEWEST_LAUNCHES
        )
    assert 0 < found.row("naive", 515).error < 1e-6
