import threading
import time

import pytest

from warplens import WarplensError
from warplens.notebook import bindings, interrupts
from warplens.notebook.sliders.panel import Panel
from warplens.notebook.sliders.view import View

FILL = "%%cuda fill\n__global__ void fill(float* a) {{ a[0] = {}; }}"


class Script:
    """A subject that shows the kernel's last line, after doing what the test asks."""

    sliders, starts = {"x": {"0": 0, "1": 1, "2": 2}}, {"x": "0"}
    is_repeatable, rank = False, 0

    def __init__(self, later=None):
        self.bindings, self.before, self.later = [bindings.bindings["fill"]], lambda: None, later

    def forget(self):
        pass

    def follow_edits(self):
        return {}

    def answer(self, binding, shown):
        return shown

    def view(self, chosen):
        view = View(text=[self.bindings[0].kernel.source], later=self.later)
        self.before()
        return view


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def shown(notebook):
    notebook.run(FILL.format(1), "kernel")

    def show(**options):
        subject = Script(**options)
        notebook.run("pass", f"sliders {len(notebook.panels)}")
        Panel(subject).show()
        return subject

    return show


def test_an_interrupted_cell_leaves_no_panel_with_the_old_code(notebook, shown):
    _, first = shown(), shown()  # the newer one answers, and so comes first
    first.before = interrupt
    with pytest.raises(KeyboardInterrupt) as caught:
        notebook.run(FILL.format(2), "kernel")
    assert caught.value._render_traceback_() == ["Interrupted. Run this cell again."]
    assert all("Out of date" in each.bundles[0][0]["text/plain"] for each in notebook.panels)
    first.before = lambda: None
    notebook.run(FILL.format(2), "kernel")
    assert all("a[0] = 2" in each.bundles[0][0]["text/plain"] for each in notebook.panels)


def test_an_interrupted_move(notebook, shown):
    subject = shown()
    subject.before = interrupt
    notebook.sliders["x"].value = "1"
    assert "Out of date" in notebook.text and "a[0]" not in notebook.text
    subject.before = lambda: None
    notebook.run(FILL.format(1), "kernel")
    assert "a[0] = 1" in notebook.text and "x = 1" in notebook.text


def test_interrupt_reaches_a_move_on_another_thread(notebook, shown):
    started = threading.Event()

    def dawdle():
        started.set()
        for _ in range(3000):
            time.sleep(0.01)

    shown().before = dawdle
    move = threading.Thread(target=setattr, args=(notebook.sliders["x"], "value", "1"))
    move.start()
    started.wait(30)
    with pytest.raises(KeyboardInterrupt), interrupts.explained(""):
        interrupt()
    move.join()
    assert "Out of date" in notebook.text


def test_a_view_of_code_that_changed_meanwhile_is_not_sent(notebook, shown):
    subject = shown()
    subject.before = notebook.panels[-1].expire
    notebook.sliders["x"].value = "1"
    assert "x = 0" in notebook.text and not notebook.panels[-1].is_current


def test_a_view_in_two_stages(notebook, shown):
    seen = []

    def later():
        seen.append(notebook.text)
        if len(seen) == 3:
            raise WarplensError("No such card.")
        return View(text=["second stage"])

    shown(later=later)
    notebook.sliders["x"].value = "1"
    assert [text[-5:] for text in seen] == ["x = 0", "x = 1"] and "a[0] = 1" in seen[1]
    assert notebook.text == "second stage\nSliders at x = 1"
    notebook.sliders["x"].value = "2"
    assert "a[0] = 1" in notebook.text and "No such card." in notebook.text


def test_the_original_of_ones_own_kernel_is_the_first_that_compiled(notebook):
    with pytest.raises(WarplensError):
        notebook.run(FILL.format("one"))
    binding = bindings.bindings["fill"]
    for value in (1, "1 /* still */"):
        notebook.run(FILL.format(value))
        assert binding.original is None
    for value in (2, 3):
        notebook.run(FILL.format(value))
        assert "a[0] = 1;" in binding.original.source


def test_the_original_of_a_course_kernel_is_the_shipped_one(notebook, tiled):
    notebook.run("%%cuda mine\n" + tiled.source.replace("= sum;", "= sum + 1;"))
    assert bindings.bindings["mine"].original.source == tiled.source
    notebook.run(f"%%cuda mine\n{tiled.source}")
    assert bindings.bindings["mine"].original is None
    notebook.run("%%cuda namesake\n__global__ void tiled_gemm(int* a) { a[0] = 1; }")
    assert bindings.bindings["namesake"].original is None
