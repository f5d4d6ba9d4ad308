"""What an edit is told: below its cell, and in the panel."""

import re

import pytest

import warplens
from warplens.measuring import setups
from warplens.notebook.sliders import look_ahead

COPY = """__global__ void twice(const float* x, float* y, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) y[i] = 2 * x[i];
}"""
DOUBLING = """factor = 2
job = warplens.Problem("Twice", sizes={"N": 512}, inputs=lambda random, N: {"x": random(N)},
                       outputs=lambda x: {"y": factor * x}, extent=lambda N: N)"""
FOUR_EACH = """#define TILE 32
__global__ void tiled_transpose(const float* in, float* out, int N) {
    __shared__ float tile[TILE][TILE + 1];
    int tx = threadIdx.x, x = blockIdx.x * TILE, y = blockIdx.y * TILE;
    for (int ty = threadIdx.y; ty < TILE; ty += 8)
        if (y + ty < N && x + tx < N) tile[ty][tx] = in[(y + ty) * N + x + tx];
    __syncthreads();
    for (int ty = threadIdx.y; ty < TILE; ty += 8)
        if (x + ty < N && y + tx < N) out[(x + ty) * N + y + tx] = tile[tx][ty];
}"""
ONE_EACH = FOUR_EACH.replace("for (int ty = threadIdx.y; ty < TILE; ty += 8)", "").replace(
    "int tx = threadIdx.x,", "int tx = threadIdx.x, ty = threadIdx.y,"
)


def edit(book, source, name="mine"):
    """The answer below the cell."""
    book.run(f"%%cuda {name}\n{source}", "kernel")
    return book.answer


@pytest.fixture
def book(notebook, tiled):
    edit(notebook, tiled.source)
    notebook.run("warplens.explore(mine, warplens.Gemm(N=32), TILE=[8, 16], PAD=[0, 1])", "panel")
    return notebook


@pytest.fixture
def doubling(notebook):
    edit(notebook, COPY)
    notebook.run(DOUBLING)
    notebook.run("warplens.explore(mine, job, N=[256, 512, 1024, 2048], block=[64, 256])", "panel")
    return notebook


@pytest.mark.parametrize(
    "arguments",
    [
        "warplens.Transpose(N=64), block=(32, 8), covers=(32, 32)",
        "warplens.Transpose(N=64, block=(32, 8), covers=(32, 32))",
    ],
)
def test_the_original_does_not_run_under_a_launch_that_is_meant_for_the_edit(notebook, arguments):
    for source in (ONE_EACH, FOUR_EACH):
        edit(notebook, source.replace("tiled_transpose", "turn"))
    notebook.run(f"warplens.explore(mine, {arguments})")
    assert re.search(r"at N = 4096: ≈[\d.]+× faster than the original", notebook.text)
    assert "own launch, with blocks of 32 × 32 threads" in notebook.text
    assert "Your edit:" in notebook.picture and "The original:" in notebook.picture


def test_nor_does_it_in_a_chart_outside_a_panel(notebook):
    for source in (ONE_EACH, FOUR_EACH):
        edit(notebook, source.replace("tiled_transpose", "turn"))
    launch = {"block": (32, 8), "covers": (32, 32)}
    time = warplens.measure(notebook.names["mine"], warplens.Transpose(N=2048), **launch)
    old, new = re.findall(r"≈([\d.]+) ms", warplens.draw.times({"mine": time}).alt)
    assert float(old) > 1.3 * float(new)


def test_the_picture_of_a_prediction_does_not_repeat_the_answer(book):
    book.run("warplens.explore(mine, warplens.Gemm(N=1024), TILE=[16, 32], show=draw.prediction)")
    assert " ms" in book.text and "Limited by" in book.text
    assert " ms" not in book.picture and "Limited by" not in book.picture


def test_a_panel_shows_the_chosen_cards_times(book, monkeypatch):
    monkeypatch.setenv("WARPLENS_CARD", "RTX 3060")
    book.run("warplens.explore(mine, warplens.Gemm(N=1024), TILE=[16, 32], show=draw.times)")
    assert "predicted for the RTX 3060, usually within 20%" in book.text
    assert "H100" not in book.text + book.picture


def test_a_panel_says_when_it_overrides_the_launch_of_the_cell(notebook):
    launch = "void launch(const float* x, float* y, int N) { twice<<<N / 32 + 1, 32>>>(x, y, N); }"
    edit(notebook, f"{COPY}\n{launch}")
    notebook.run(f"{DOUBLING}\nwarplens.explore(mine, job, N=[512, 1024])")
    assert "Right" in notebook.text and "launch function" not in notebook.text
    notebook.run("warplens.explore(mine, job, block=[64, 128])")
    assert "sets `block`, so the cell's launch function is not used" in notebook.text
    edit(notebook, f"{COPY}\n{launch.replace('N / 32 + 1, 32', 'N / 64, 32')}")
    assert "is not used" not in notebook.text and "misses part of the output" in notebook.text


def test_an_edit_that_only_a_functions_panel_follows_is_answered_too(notebook):
    edit(notebook, COPY)
    notebook.run(f"{DOUBLING}\ndef look(N): return draw.output(warplens.run(mine, job, N=N))")
    notebook.run("warplens.explore(look, N=[256, 768])")
    notebook.sliders["N"].value = "768"
    said = edit(notebook, COPY.replace("2 * x[i]", "x[i] + x[i]"))["text/plain"]
    assert "Also right at the ragged size" in said and re.search("N = 768: .*the original", said)
    assert "Out of bounds" in edit(notebook, COPY.replace("if (i < N)", ""))["text/html"]
    assert [mark["line"] for mark in notebook.answer_metadata["warplens"]["marks"]] == [4]
    notebook.run("warplens.explore(mine, job)\nwarplens.explore(look, N=[256, 768])")
    assert "N = 512" in edit(notebook, COPY.replace("2 *", "2.0f *"))["text/plain"]


def test_a_launch_that_misses_the_edge_is_marked_on_its_line(notebook):
    launch = "void launch(const float* x, float* y, int N) { twice<<<N / 32 + 1, 32>>>(x, y, N); }"
    edit(notebook, f"{COPY}\n{launch}")
    notebook.run(f"{DOUBLING}\nwarplens.explore(mine, job)")
    said = edit(notebook, f"{COPY}\n{launch.replace(' + 1', '')}")["text/html"]
    assert "At N = 517: Wrong" in said and "The launch on line 6 misses" in said
    assert "For example" not in said
    (mark,) = notebook.answer_metadata["warplens"]["marks"]
    assert (mark["line"], mark["kind"]) == (6, "fault")


@pytest.mark.parametrize(("sample", "scope"), [("", "."), (", sample=2", ", in a sample of the")])
def test_right_claims_only_the_blocks_that_ran(notebook, sample, scope):
    edit(notebook, COPY)
    notebook.run(f"{DOUBLING}\nwarplens.explore(mine, job, N=8192{sample})")
    said = edit(notebook, COPY.replace("2 * x[i]", "x[i] + x[i]"))["text/html"]
    assert f"Right at N = 8192{scope}" in said


def test_nothing_is_ranked_against_an_original_that_is_wrong(notebook):
    edit(notebook, COPY.replace("2 *", "3 *"))
    notebook.run(f"{DOUBLING}\nwarplens.explore(mine, job)")
    said = edit(notebook, COPY)["text/plain"]
    assert "Right" in said and "The original is not right" in said and "than" not in said


@pytest.mark.parametrize(("block", "is_said_by_cell"), [("32 +", True), ("2048", False)])
def test_a_slip_in_the_launch_is_said_once_and_marked(doubling, block, is_said_by_cell):
    launch = f"void launch(const float* x, float* y, int N) {{ twice<<<N, {block}>>>(x, y, N); }}"
    assert bool(edit(doubling, f"{COPY}\n{launch}")) != is_said_by_cell
    (mark,) = doubling.answer_metadata["warplens"]["marks"]
    assert (mark["line"], mark["kind"]) == (6, "fault")
    assert "This setting cannot run" in doubling.text


def test_an_edit_is_checked_at_a_ragged_size(doubling):
    answer = edit(doubling, COPY.replace("if (i < N) ", ""))
    assert re.search(r"✗ At N = 517: Wrong", answer["text/html"])
    assert "Time: not ranked" in answer["text/plain"]
    marks = doubling.answer_metadata["warplens"]["marks"]
    assert {(mark["line"], mark["kind"]) for mark in marks} == {(4, "fault")}


def test_an_edit_may_need_whole_tiles_if_its_original_does(notebook):
    unguarded = COPY.replace("if (i < N) ", "")
    edit(notebook, unguarded)
    notebook.run(f"{DOUBLING}\nwarplens.explore(mine, job)")
    said = edit(notebook, unguarded.replace("2 * x[i]", "x[i] + x[i]"))["text/plain"]
    assert "but so does the original" in said and "as fast as the original" in said


def test_an_edit_must_be_right_at_the_size_that_is_timed(notebook):
    edit(notebook, COPY)
    notebook.run(f"{DOUBLING}\nwarplens.explore(mine, job, timed={{'N': 65536}})")
    said = edit(notebook, COPY.replace("i < N", "i < N && i < 1024"))
    assert "At N = 65536: Wrong" in said["text/html"] and "not ranked" in said["text/plain"]
    assert "no thread writes y[1024]" in said["text/plain"]


def test_the_cell_gets_its_time_against_the_original_and_the_last_right_try(book, tiled):
    assert book.answer is None
    slow = tiled.source.replace("Bs[k][tx];", "((volatile float*)Bs)[k * TILE + tx] + 0*As[tx][k];")
    assert "last try" not in edit(book, slow)["text/plain"]
    edit(book, slow.replace("sum +=", "sum -="))
    said = edit(book, tiled.source.replace("++k", "k++"))["text/plain"]
    (time,) = (line for line in said.split("\n") if " ms" in line)
    assert re.match(r"Time: .* as fast as the original.*× faster than your last try", time)
    line = int(re.search(r"Limited by .* line (\d+)", time)[1])
    assert "sum +=" in f"%%cuda\n{tiled.source}".split("\n")[line - 1]
    marks = book.answer_metadata["warplens"]["marks"]
    assert (marks[0]["line"], marks[0]["kind"]) == (line, "cost")


def test_one_fault_gives_one_box(book, tiled):
    html = edit(book, tiled.source.replace("__syncthreads();", ""))["text/html"]
    assert html.count("border-left") == 1 and html.count("Race") == 1


def test_a_chart_keeps_the_original_beside_each_bar(book, tiled):
    book.run("warplens.explore(mine, warplens.Gemm(N=256), TILE=[8, 16], show=draw.times)", "panel")
    edit(book, tiled.source.replace("++k", "k++"))
    bars = dict(re.findall(r"(TILE = \d+(?:, original)?) (≈[\d.]+) ms", book.picture))
    assert len(bars) == 4
    assert all(bars[f"TILE = {n}"] == bars[f"TILE = {n}, original"] for n in (8, 16))
    assert f"Time: {bars['TILE = 16']} ms at N = 256" in book.text


def test_a_deleted_define_greys_out_its_slider(book, tiled):
    without = tiled.source.replace("#define PAD 0", "").replace(" + PAD", "")
    assert "as fast as the original" in edit(book, without)["text/plain"]
    assert book.sliders["PAD"].disabled and not book.sliders["TILE"].disabled
    edit(book, tiled.source)
    assert not book.sliders["PAD"].disabled


@pytest.mark.parametrize("how", ["renamed", "replaced", "deleted"])
def test_a_panel_says_that_its_code_is_gone(doubling, how):
    if how == "deleted":
        doubling.shell.parent_header = {"metadata": {"deletedCells": ["kernel"]}}
        doubling.run("pass", "another")
        del doubling.shell.parent_header
    else:
        doubling.run(f"%%cuda other\n{COPY}" if how == "renamed" else "pass", "kernel")
    assert "no longer in the notebook" in doubling.text
    doubling.sliders["N"].value = "256"
    assert "no longer in the notebook" in doubling.text
    edit(doubling, COPY)
    assert "no longer" not in doubling.text


@pytest.mark.parametrize(("kernel", "how"), [(COPY, "in another cell"), ("", "to `%%cuda_run`")])
def test_a_cell_with_a_main_says_how_to_run_it(notebook, kernel, how):
    notebook.shell.run_cell(f"%%cuda\n{kernel}\nint main() {{}}")
    assert how in notebook.outputs[-1]["text/plain"]


def read(book):
    book.panels[-1].outputs._live._view_count = 1
    look_ahead.wait()


def test_next_stops_are_ready_only_if_a_browser_shows_the_panel(doubling, monkeypatch):
    look_ahead.wait()
    assert not doubling.panels[-1]._views
    read(doubling)
    monkeypatch.delattr(setups, "verify")
    for name, stop in (("N", "1024"), ("N", "512"), ("block", "64")):
        doubling.sliders[name].value = stop
        assert "Right" in doubling.text and f"{name} = {stop}" in doubling.text


def test_what_was_worked_out_is_dropped_when_a_cell_runs(doubling):
    read(doubling)
    doubling.run("factor = 3")
    doubling.sliders["N"].value = "1024"
    assert "Wrong" in doubling.text


def test_working_ahead_gives_way_to_a_cell(doubling):
    doubling.panels[-1].outputs._live._view_count = 1
    doubling.names.update(look_ahead=look_ahead, panel=doubling.panels[-1])
    doubling.run("look_ahead.wait()\nassert not panel._views")
    look_ahead.wait()
    assert len(doubling.panels[-1]._views) == 4


def test_the_chart_of_an_edit_does_not_keep_its_cell_busy(book, tiled):
    book.run("warplens.explore(mine, warplens.Gemm(N=256), TILE=[8, 16], show=draw.times)", "panel")
    read(book)
    book.names["book"] = book
    cell = repr(tiled.source.replace("++k", "k++"))
    book.run(f"get_ipython().run_cell_magic('cuda', 'mine', {cell})\nin_cell = book.picture")
    assert "as fast as the original" in book.answer["text/plain"]
    assert "≈" not in book.names["in_cell"]
    look_ahead.wait()
    assert "TILE = 8, original ≈" in book.picture


def test_results_stay_within_their_bytes(tiled, monkeypatch):
    monkeypatch.setattr(setups, "_MOST_BYTES", 2 << 20)
    results, setup = setups.Results(), setups.Setup(tiled, warplens.Gemm())
    first = results.run(setup.at({"N": 16}))
    assert results.run(setup.at({"N": 16})) is first
    for size in range(17, 25):
        results.run(setup.at({"N": size}))
        assert results.bytes <= 2 << 20
    assert results.run(setup.at({"N": 16})) is not first


def test_a_wrong_edit_is_told_about_one_element(doubling):
    answer = edit(doubling, COPY.replace("x[i]", "x[i ^ 1]"))
    assert "y[5] uses x[4] (read on line 4) in place of x[5]" in answer["text/html"]
