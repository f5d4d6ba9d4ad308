"""Times for cards other than the H100: their files, the setting, and all that follows it."""

import contextvars
import dataclasses
import json
import os
from types import SimpleNamespace

import numpy as np
import pytest

import warplens
from warplens import cards, course_folder, draw
from warplens.cards import CARDS, H100, Figure
from warplens.cli import shell
from warplens.errors import MachineError
from warplens.exercises import registry
from warplens.gpu import driver
from warplens.gpu.card_choice import chosen_card, find_card, marking
from warplens.grading.sandbox import interpreters
from warplens.launch import on_card
from warplens.measuring import recordings
from warplens.programs.command_line import Command, Flags
from warplens.programs.runner import run_program
from warplens.runtime.kernel import kernel_launch
from warplens.timing.card_timings import figure, timings_of

SCALE = """
#define ROUNDS 1
__global__ void scale(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    REAL sum = x[i];
    for (int round = 0; round < ROUNDS; ++round) sum = sum * REAL(0.999) + REAL(0.001);
    y[i] = sum < 1e9f ? 2 * x[i] : 0;
}
void launch(const float* x, float* y, int n) { scale<<<(n + 255) / 256, 256>>>(x, y, n); }
"""
DOUBLING = warplens.Problem(
    "Doubling",
    sizes={"n": 1 << 22},
    inputs=lambda random, n: {"x": random(n)},
    outputs=lambda x: {"y": 2 * x},
    bytes=lambda n: 8 * n,
)
WAITS = '__global__ void k() { asm volatile("cp.async.wait_all;"); }'


def scale(real="float"):
    return warplens.Kernel(SCALE, defines={"REAL": real})


@pytest.fixture(autouse=True)
def no_setting(monkeypatch):
    monkeypatch.setenv("WARPLENS_CARD", "")  # so that `use_card` is undone too


def put_in(monkeypatch, like, **changes):
    card = dataclasses.replace(CARDS[like], figures={}, aliases=(), **changes)
    monkeypatch.delenv("WARPLENS_BACKEND", raising=False)
    monkeypatch.setattr(driver, "find_gpu", lambda: (driver.Device(card, (13, 0), 1 << 34), ""))


@pytest.mark.parametrize(
    "card", [card for card in CARDS.values() if card.has_time_model], ids=lambda card: card.name
)
def test_a_stream_of_bytes_takes_what_the_cards_bandwidth_allows(card):
    guess = warplens.predict(scale(), DOUBLING, gpu=card.name, n=1 << 24)
    assert 0.4 < 8 * 2**24 / guess.ms / 1e6 / card.bandwidth_gbs < 1
    assert guess.card == card.name and guess.sms == card.sms
    assert ("no measurement has checked" in guess.origin) == ("usual_error" not in card.figures)


def test_few_fp64_units_show_on_the_cards_that_have_few():
    def cost_of_doubles(gpu):
        double, single = (
            warplens.predict(scale(real), DOUBLING, gpu=gpu, ROUNDS=256).ms
            for real in ("double", "float")
        )
        return double / single

    assert cost_of_doubles("T4") > 15 and cost_of_doubles("A100") < 2.5


def test_a_card_gets_its_own_build():
    source = "__global__ void k(int* n) { *n = __CUDA_ARCH__; }"
    bound = kernel_launch(warplens.Kernel(source), 1, 1, (np.zeros(1, "i4"),))
    built = on_card(bound, CARDS["RTX 3080"]).kernel
    assert built.arch == "sm_86" and "860" in built.ptx and built.cubin != bound.kernel.cubin


def test_a_card_says_what_it_cannot_run():
    with pytest.raises(warplens.WarplensError, match="The T4 .* cannot run k. Feature .cp.async"):
        warplens.Kernel(WAITS).predict(1, 32, (), gpu="T4")
    assert warplens.Kernel(WAITS).predict(1, 32, (), 90_000, gpu="L4").ms
    with pytest.raises(warplens.WarplensError, match="the limit on the L4 is 101,376"):
        warplens.Kernel(WAITS).predict(1, 32, (), 120_000, gpu="L4")


def test_the_setting_reaches_what_shows_a_time_and_no_other_cards_recording(tiled):
    gemm = warplens.Gemm(N=1024)
    assert warplens.measure(tiled, gemm).recorded
    warplens.use_card("t4")
    timed = warplens.measure(tiled, gemm)
    assert timed.ms is None and "predicted for the T4" in str(timed)
    peer = warplens.measure("cuBLAS", gemm)
    assert peer.ms is None and "no recording of this on the T4" in peer.origin
    assert "predicted for the T4" in str(warplens.compare(timed, peer))
    assert warplens.checklist(scale(), DOUBLING, n=4096).card.name == "T4"
    streamed = warplens.pipeline(scale(), DOUBLING, chunks=1)
    assert "predicted for the T4" in str(streamed)
    assert streamed.prediction.total_ms > 8 * 2**22 / 16e6  # PCIe 3
    warplens.use_card(None)
    assert warplens.measure(tiled, gemm).recorded


def test_a_kernel_that_the_card_cannot_run_is_not_ranked_by_the_h100s_time():
    warplens.use_card("T4")
    newer = SCALE.replace("if (i >= n)", 'asm volatile("cp.async.wait_all;"); if (i >= n)')
    kernels = {"newer": warplens.Kernel(newer, defines={"REAL": "float"}), "plain": scale()}
    rows = {name: warplens.measure(kernel, DOUBLING, n=1 << 20) for name, kernel in kernels.items()}
    assert "predicted for the H100" in str(rows["newer"]) and "T4" in rows["newer"].origin
    table = warplens.compare(rows)
    assert table.leaders == ["plain"] and "H100" not in str(table)
    assert "cannot run scale" in str(table)
    assert str(warplens.pipeline(kernels["newer"], DOUBLING, n=4096)).count("cannot run") == 1


@pytest.mark.parametrize(
    ("typed", "name"),
    [("3060", "RTX 3060"), (4090, "RTX 4090"), ("T4 GPU", "T4"), ("H100 SXM", "H100")],
)
def test_a_card_is_found_as_people_name_it(typed, name):
    assert find_card(typed).name == name


def test_the_models_follow_the_setting_but_not_the_gpu(monkeypatch):
    def cards_of_models():
        models = warplens.occupancy(registers=32, threads=256), warplens.roofline(1)
        return {model.card.name for model in (*models, warplens.littles_law())}

    put_in(monkeypatch, "L4")
    assert cards_of_models() == {"H100"}
    warplens.use_card("T4")
    assert cards_of_models() == {"T4"}
    with marking():
        assert cards_of_models() == {"H100"}


@pytest.mark.parametrize(
    "changes",
    [
        {"figures": {"l2_share": Figure(1, "all of it, as calibrating may find")}},
        {"capability": (8, 7), "shared_per_sm": 164 << 10, "shared_per_block": 163 << 10},
    ],
)
def test_a_card_that_outgrows_its_architectures_table_gets_a_time(changes):
    card = dataclasses.replace(CARDS["RTX 3060"], **{"name": "Mine", "figures": {}} | changes)
    update = "__global__ void k(float* y) { y[blockIdx.x * 256 + threadIdx.x] += 1; }"
    launch = 4096, 256, (np.zeros(1 << 20, "f4"),), 80_000
    assert 0.02 < warplens.Kernel(update).predict(*launch, gpu=card).ms < 0.5


def test_a_wrong_setting_is_named(monkeypatch):
    with pytest.raises(warplens.WarplensError, match="no time model for the GTX 1080"):
        warplens.use_card("GTX 1080")
    monkeypatch.setenv("WARPLENS_CARD", "Voodoo")
    with pytest.raises(MachineError, match="WARPLENS_CARD is 'Voodoo'.*RTX 4090"):
        chosen_card()


@pytest.mark.parametrize(
    ("like", "changes", "name", "is_ours"),
    [
        ("T4", {"name": "Tesla T4"}, "T4", True),
        ("A100 80GB", {"name": "NVIDIA A100-SXM4-80GB"}, "A100 80GB", True),
        ("RTX 3080", {"name": "NVIDIA GeForce RTX 3080", "sms": 70}, None, False),
        ("RTX 4090", {"name": "NVIDIA GeForce RTX 5090", "capability": (12, 0)}, None, False),
        ("GTX 1080", {}, "H100", True),
    ],
)
def test_a_gpu_is_the_card_unless_it_is_marking(monkeypatch, like, changes, name, is_ours):
    put_in(monkeypatch, like, **changes)
    card = chosen_card()
    assert card.name == (name or changes["name"]) and (card in CARDS.values()) == is_ours
    assert timings_of(card).dram_read_gbs < card.bandwidth_gbs
    assert is_ours or not timings_of(card).is_checked
    if like != "GTX 1080":
        assert chosen_card("current") == card
        warplens.use_card("current")
        assert chosen_card() == card
    with marking():
        assert chosen_card() is H100


@pytest.mark.gpu
def test_a_prediction_for_this_gpu_is_near_its_measurement(monkeypatch):
    monkeypatch.setenv("WARPLENS_BACKEND", "gpu")
    timed = warplens.measure(scale(), DOUBLING, n=1 << 25)
    assert timed.prediction.gpu == chosen_card() and 0.5 < timed.prediction.ms / timed.ms < 2


def test_a_profile_is_found_by_its_path_its_name_or_its_gpu(monkeypatch, tmp_path):
    mine = dataclasses.replace(CARDS["RTX 4060"], name="NVIDIA GeForce RTX 4060 Ti", sms=34)
    path = tmp_path / "handed" / f"lab{cards.SUFFIX}"
    cards.write_card(path, mine, {"dram_copy_gbs": Figure(111, "a test")})
    warplens.use_card(path)
    assert timings_of(chosen_card()).dram_copy_gbs == 111
    assert "RTX 4090" in figure(chosen_card(), "l2_latency_ns").source
    warplens.use_card(None)
    monkeypatch.setenv(course_folder.RECORDINGS_VARIABLE, str(path.parent))
    assert find_card("RTX 4060 Ti").sms == 34 and recordings.files_in(path.parent) == []
    put_in(monkeypatch, "RTX 4060", name=mine.name, sms=34)
    assert timings_of(chosen_card()).dram_copy_gbs == 111
    put_in(monkeypatch, "RTX 4060", name=mine.name, sms=30)  # another board of that name
    assert chosen_card().sms == 30
    cards.write_card(path.with_name(f"h{cards.SUFFIX}"), dataclasses.replace(H100, sms=1), {})
    assert find_card("H100") is H100


@pytest.fixture
def hand_out(monkeypatch, tmp_path):
    """Puts a profile in a course, whose top is the working folder."""
    monkeypatch.delenv(course_folder.RECORDINGS_VARIABLE, raising=False)
    monkeypatch.chdir(tmp_path)

    def write(stem, **changes):
        path = tmp_path.resolve() / "chapters/recorded" / f"{stem}{cards.SUFFIX}"
        cards.write_card(path, dataclasses.replace(CARDS["T4"], **changes), {})
        return path

    return write


@pytest.mark.parametrize("folder", [".", "chapters"])
@pytest.mark.parametrize("name", ["T4", "Tesla T4", "lab", "lab.card.json"])
def test_a_handed_out_profile_stays_chosen_in_any_folder(hand_out, monkeypatch, folder, name):
    path = hand_out("lab", name="Tesla T4", sms=39)
    monkeypatch.chdir(folder)
    warplens.use_card(name)
    monkeypatch.chdir(path.parent)
    assert (chosen_card().sms, chosen_card().profile) == (39, path)
    with marking():
        assert find_card("T4") is CARDS["T4"]


def test_a_time_says_that_it_is_from_a_profile(hand_out):
    assert "profile" not in warplens.predict(scale(), DOUBLING, gpu="T4", n=4096).origin
    hand_out("lab")
    assert "(from its profile," in warplens.predict(scale(), DOUBLING, gpu="T4", n=4096).origin


def test_a_build_in_another_folder_keeps_the_profile(hand_out, monkeypatch):
    path, environments = hand_out("lab", name="Lab card"), []
    monkeypatch.setenv("WARPLENS_CARD", "Lab card")
    monkeypatch.setattr(shell.toolkit, "variables", lambda *_: {})
    monkeypatch.setattr(shell, "become", lambda _, environment: environments.append(environment))
    shell.main(SimpleNamespace(xray=True, command=["make", "-C", "build"]))
    assert environments[0]["WARPLENS_CARD"] == str(path)


def test_profiles_of_one_name_are_told_apart_by_their_files(hand_out):
    hand_out("first", name="Lab card", sms=30)
    hand_out("copy", name="Lab card", sms=30)
    assert find_card("Lab card").sms == 30
    hand_out("second", name="Lab card", sms=31)
    with pytest.raises(MachineError, match="first.card.json and .*second.card.json differ"):
        warplens.use_card("Lab card")
    warplens.use_card("second")
    assert chosen_card().sms == find_card("Lab card").sms == 31


@pytest.mark.parametrize("said", ["an H100", "a T4", "an RTX 3060", "a Lab card", "an Orin"])
def test_a_cards_article(said):
    assert cards.with_article(said.partition(" ")[2]) == said


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 2}, "later release"),
        ({"capability": "8.6"}, "no card's profile"),
        ({"figures": {}}, "lacks 'sms'"),
        ({"figures": {"sms": 40}}, "sms must be a number, not negative, and its source"),
        ({"figures": {"sms": [0, "a test"]}}, "profile"),
        ({"figures": {"running_ghz": [1590, "MHz"]}}, "running_ghz is 1590, and must be from"),
        ({"figures": {"usual_error": [0.15, "no factor"]}}, "usual_error is 0.15"),
        ({"figures": {"threads_per_sm": [4096, "a test"]}}, "threads_per_sm"),
        ({"figures": {"dram_raed_gbs": [99, "a test"]}}, "the nearest is dram_read_gbs"),
    ],
)
def test_a_damaged_profile_is_refused(tmp_path, change, said):
    cards.write_card(path := tmp_path / "mine.json", CARDS["T4"], {})
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(warplens.WarplensError, match=said):
        warplens.use_card(path)
    assert not os.environ["WARPLENS_CARD"]


def test_a_challenge_is_marked_on_the_h100_with_the_chosen_card_beside_it(monkeypatch):
    registry.all_exercises()
    monkeypatch.setattr(registry, "_known", dict(registry._known))
    warplens.speed_challenge(
        "99.speed", "Double", DOUBLING, shapes=[(300,)], timed=(1 << 19,), levels_us=(12,)
    )
    warplens.use_card("T4")
    verdict = warplens.check("99.speed", scale())
    assert verdict.level == 1 and verdict.standing.prediction.card == "H100"
    assert "On your card: " in str(verdict) and "predicted for the T4" in str(verdict)


def test_the_graders_interpreters_ignore_the_setting(monkeypatch):
    monkeypatch.setattr(interpreters.HeadlessShell, "start", lambda: SimpleNamespace(user_ns={}))

    def card_of_an_answer():
        interpreters.Answers(None)
        warplens.use_card("T4")
        return chosen_card()

    assert contextvars.copy_context().run(card_of_an_answer) is H100


def test_the_picture_has_each_card_and_value():
    told = draw.cards(scale(), DOUBLING, gpus=["T4", "H100"], n=1 << 16, ROUNDS=[1, 64]).alt
    assert told.count("ms at ROUNDS = 1,") == told.count("ms at ROUNDS = 64.") == 2
    with pytest.raises(warplens.WarplensError, match="n is a size"):
        draw.cards(scale(), DOUBLING, n=[256, 512])


PROGRAM = """
#include <cstdio>
__global__ void fill(float* y) { y[blockIdx.x * 256 + threadIdx.x] = 1; }
__global__ void waits() { asm volatile("cp.async.wait_all;"); }
int main() {
    cudaDeviceProp card;
    cudaGetDeviceProperties(&card, 0);
    printf("%s %d %d.%d\\n", card.name, card.multiProcessorCount, card.major, card.minor);
    float* y;
    cudaMalloc(&y, 8 << 20);
    fill<<<8192, 256>>>(y);
    waits<<<1, 32>>>();
    cudaDeviceSynchronize();
}"""


GUARDED = """
#include <cstdio>
__global__ void k(float* y) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;");
#endif
    float v[40];
    for (int i = 0; i < 40; ++i) v[i] = y[i];
    __syncthreads();
    for (int i = 0; i < 40; ++i) y[i] = v[39 - i];
}
int main() {
    cudaFuncAttributes has;
    cudaFuncGetAttributes(&has, k);
    printf("%d", has.numRegs);
    float* y;
    cudaMalloc(&y, 160);
    cudaMemset(y, 0, 160);
    k<<<1, 1>>>(y);
    cudaDeviceSynchronize();
}"""


def test_a_program_is_built_for_the_chosen_card(tmp_path, monkeypatch):
    (path := tmp_path / "main.cu").write_text(GUARDED)
    warplens.use_card("T4")
    monkeypatch.setattr(Command, "flags", lambda self: Flags(others=["-maxrregcount=32"]))
    report = run_program(Command([path]))
    assert report.kernels[0].predicted_ms and int(report.stdout) <= 32


def test_a_program_sees_the_chosen_card_and_gets_its_times(tmp_path):
    (path := tmp_path / "main.cu").write_text(PROGRAM)
    warplens.use_card("T4")
    report = run_program(Command([path]))
    fill, waits = report.kernels
    assert report.stdout == "Tesla T4 40 7.5\n" and "predicted for a T4" in str(report)
    assert fill.predicted_ms > 8 * 2**20 / 320e6 and waits.predicted_ms is None
    assert any("The T4 (compute capability 7.5) cannot run waits" in n for n in report.notices)
