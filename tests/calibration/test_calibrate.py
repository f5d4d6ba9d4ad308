"""`warplens calibrate`: its launches, the profile that it derives, and the command."""

import ctypes
import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest

from warplens import cards, cli
from warplens.calibration import microbenchmarks, profile, runner
from warplens.calibration.microbenchmarks import CLOCK, HOST_COPIES, Kind, Sizes
from warplens.compiler import compile_kernel
from warplens.gpu import card_choice, cuda_calls, driver, launcher, stopwatch
from warplens.timing.card_timings import figure, timings_of

GB = 1 << 30
RESULTS = Path(__file__).parents[2] / "benchmarks" / "timing"


def stored(name):
    return json.loads((RESULTS / f"{name.lower()}.json").read_text())["figures"]


def as_reported(name, **changes):
    """A card of which only the driver's figures are known."""
    card = cards.CARDS[name]
    reported = {key: getattr(card, key) for key in cards.SPECIFICATIONS} | changes
    return cards.Card(f"NVIDIA {name}", card.capability, **reported)


@pytest.mark.parametrize("name", ["H100", "H200"])
def test_stored_results_give_the_figures_of_the_card(name):
    derived = profile.derive(stored(name), as_reported(name), 80 * GB)
    assert len(derived) >= 48
    for key, (value, source) in derived.items():
        assert value == pytest.approx(figure(cards.CARDS[name], key).value, rel=0.17), key
        assert source.startswith("microbenchmark '")


def test_a_figure_that_noise_makes_negative_is_left_to_the_tables():
    noisy = stored("H200") | {"blocks of 1024, one per SM at a time: ns per block": 140}
    derived = profile.derive(noisy, as_reported("H200"), 80 * GB)
    assert "warp_start" not in derived and "block_turnaround" in derived


@pytest.mark.parametrize(
    ("name", "memory", "l2_mb"),
    [
        ("T4", 15, 4),
        ("T4", 1.9, 0.5),
        ("RTX 3060", 5.8, 3),
        ("RTX 4090", 1, 96),
        ("H200", 140, 126),
    ],
)
def test_the_launches_fit_the_card_and_give_all_that_the_profile_needs(name, memory, l2_mb):
    card = as_reported(name, l2_bytes=int(l2_mb * 2**20))
    sizes = Sizes.of(card, int(memory * GB))
    assert sizes.data <= memory * GB / 3 and 2 * sizes.in_l2 <= card.l2_bytes / 2
    suite = microbenchmarks.suite(card, sizes)
    for launch in (one.launch for one in suite.values()):
        assert launch.grid > 0 and launch.shared_bytes <= card.shared_per_block
        if launch.code.kernel in ("chase", "sweep"):
            count, words = (int.from_bytes(word, "little") for word in launch.arguments[2:])
            assert words & words - 1 == 0 and 4 * words <= sizes.data  # the mask of every index
            assert count + 4 * launch.grid * launch.block < 2**32  # or the loop would never end
    growing = {name: 10.0 + place for place, name in enumerate(suite)}
    assert "dram_read_gbs" in profile.derive(growing, card, int(memory * GB))


@pytest.mark.parametrize("name", ["T4", "RTX 4060"])
def test_each_kernel_compiles_for_the_card_and_takes_its_arguments(name):
    card = as_reported(name)
    suite = microbenchmarks.suite(card, Sizes.of(card, 8 * GB))
    launches = {one.launch.code.kernel: one.launch for one in suite.values()}
    launches["steps"] = suite["tensor fp16: cycles per warp"].launch
    assert runner.cubin(launches["nothing"].code, card.arch).startswith(b"\x7fELF")
    for kernel, launch in launches.items():
        built = compile_kernel(launch.code.source, kernel, {}, arch=card.arch)
        pointers = [isinstance(argument, int) for argument in launch.arguments]
        assert [parameter.is_pointer for parameter in built.parameters] == pointers


class RecordedH200:
    """Stands in for CUDA. Each launch takes the time that gives the H200's stored result."""

    memcpyDefault = 4

    def __init__(self, device):
        suite = microbenchmarks.suite(device.card, Sizes.of(device.card, device.memory_bytes))
        results, self.clock, self.marks, self.cycles = stored("H200"), 0.0, [], 0
        self.readings = {}
        for name, (kind, launch, pieces, less) in suite.items():
            result = results.get(name, 1.9)
            self.readings[self.key(launch)] = {
                Kind.CYCLES: (1, round(result * pieces)),
                Kind.TIME: (result * pieces + 3 * bool(less), 0),
                Kind.RATE: (pieces / result, 0),
                Kind.CLOCK: (1000, round(result * pieces * 1000)),
            }[kind]

    @staticmethod
    def key(launch):
        return launch.code, launch.grid, launch.block, launch.arguments

    def launcher(self, call, addresses):
        key = call.cubin, call.grid[0], call.block[0], call.arguments

        def enqueue(stream):
            microseconds, self.cycles = self.readings.get(key, (3, 0))
            self.clock += microseconds / 1000

        return enqueue

    def eventCreate(self):
        self.marks.append(None)
        return len(self.marks) - 1

    def eventRecord(self, event, stream):
        self.marks[event] = self.clock

    def eventElapsedTime(self, start, end):
        return self.marks[end] - self.marks[start]

    def memcpy(self, target, source, nbytes, kind):
        ctypes.c_int64.from_address(target).value = self.cycles

    def memcpyAsync(self, target, source, nbytes, kind, stream):
        self.clock += nbytes / 50e6

    def call(self, *request):
        """As the worker does, with everything going through pickle."""
        function, *arguments = pickle.loads(pickle.dumps(request))
        return pickle.loads(pickle.dumps(function(*arguments)))

    def __getattr__(self, name):
        return lambda *arguments: 0


@pytest.fixture
def h200(monkeypatch, tmp_path):
    device = driver.Device(as_reported("H200"), (13, 0), 140 * GB)
    cuda = RecordedH200(device)
    monkeypatch.setattr(driver, "find_gpu", lambda: (device, ""))
    monkeypatch.setattr(cuda_calls, "runtime", lambda: cuda)
    monkeypatch.setattr(cuda_calls, "launcher", cuda.launcher)
    monkeypatch.setattr(stopwatch, "_scratch", lambda: (0, 0))
    monkeypatch.setattr(runner, "cubin", lambda code, arch: code)
    monkeypatch.setattr(launcher, "_worker", cuda)
    monkeypatch.delenv("WARPLENS_RECORDINGS", raising=False)
    monkeypatch.chdir(tmp_path)
    return SimpleNamespace(profile=Path("recorded/nvidia-h200.card.json"))


def test_the_command_writes_a_profile_that_the_model_finds(h200, capsys):
    assert cli.main(["calibrate", "--results", "raw.json"]) == 0
    results = json.loads(Path("raw.json").read_text())["figures"]
    known = {name: value for name, value in stored("H200").items() if name in results}
    assert len(known) > 70 and results == pytest.approx(results | known, rel=1e-3)
    assert [results[name] for name in (CLOCK, *HOST_COPIES)] == [1.9, 50, 50]
    assert timings_of(card_choice.find_card("NVIDIA H200")).dram_read_gbs == 4489
    printed = capsys.readouterr().out
    assert "4,489 GB/s" in printed and str(h200.profile) in printed and "again" not in printed


def test_in_the_course_it_goes_beside_the_chapters(h200):
    Path("chapters").mkdir()
    assert cli.main(["calibrate"]) == 0 and Path("chapters", h200.profile).is_file()


@pytest.mark.parametrize("name", ["recorded/nvidia-h200.card.json", "raw.json"])
def test_it_overwrites_only_when_asked(h200, capsys, name):
    Path("recorded").mkdir()
    Path(name).write_text("mine")
    assert cli.main(["calibrate", "--results", "raw.json"]) == 2
    printed = capsys.readouterr()
    assert "--replace" in printed.err and not printed.out and Path(name).read_text() == "mine"
    assert cli.main(["calibrate", "--results", "raw.json", "--replace"]) == 0
    assert "NVIDIA H200" in Path(name).read_text()


@pytest.mark.parametrize(("card", "said"), [(None, "needs a GPU"), ("GTX 1080", "starts at sm_75")])
def test_it_says_why_it_cannot_run(h200, monkeypatch, capsys, card, said):
    device = card and driver.Device(as_reported(card), (12, 0), 8 * GB)
    monkeypatch.setattr(driver, "find_gpu", lambda: (device, ""))
    assert cli.main(["calibrate"]) == 2
    assert said in capsys.readouterr().err and not any(Path().iterdir())


@pytest.mark.gpu
def test_on_this_card(tmp_path):
    assert cli.main(["calibrate", "--to", str(tmp_path)]) == 0
    card = cards.read_card(next(tmp_path.glob(f"*{cards.SUFFIX}")))
    timings = timings_of(card)
    assert 0.6 < timings.dram_read_gbs / card.bandwidth_gbs < 1.05
    assert 15 <= timings.sm.shared_latency <= 40 and timings.l2_latency_ns < timings.dram_latency_ns
    if (name := cards.table_name(card.name)) in ("H100", "H200"):
        for key, (value, _) in profile.derive(stored(name), as_reported(name), 80 * GB).items():
            # This one is a difference of two launches, so half a microsecond of noise shows.
            noise = 0.25 if key == "fetch_ns" else 0
            assert card.figures[key].value == pytest.approx(value, rel=0.35, abs=noise), key
