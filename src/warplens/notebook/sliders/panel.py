"""Sliders, and the picture and text that follow them.

A move is answered before its message is acknowledged. Until then the front end sends nothing but
keeps the newest value, so fast dragging builds no queue.
"""

import contextlib
import dataclasses
import functools
import gc
import time
from collections.abc import Iterator
from typing import Any, Protocol

import ipywidgets
from IPython.display import DisplayHandle

from warplens.errors import CannotServe, LaunchError, WarplensError
from warplens.notebook import bindings, interrupts, markup, progress_widget
from warplens.notebook.bindings import BUSY, Binding, when_run_again
from warplens.notebook.sliders import look_ahead
from warplens.notebook.sliders.stops import Stops
from warplens.notebook.sliders.view import Bundle, PanelOutputs, View

_MOST_AHEAD, _MOST_KEPT = 16, 32  # views
_UNFINISHED = "The rest could not be worked out."
_GONE = (
    "This code is no longer in the notebook.",
    "Its %%cuda cell was deleted, or now defines something else. "
    "The panel shows the kernel as it was last run.",
)


class Subject(Protocol):
    sliders: dict[str, Stops]
    starts: dict[str, str]
    bindings: list[Binding]  # a change to one of these calls for a new view
    is_repeatable: bool  # a view can be worked out ahead, and kept, with no side effects
    rank: int  # how well it can judge an edit

    def forget(self) -> None:
        """Drop what was worked out from things that a cell may change."""

    def follow_edits(self) -> dict[str, str]:
        """The stops that sliders must move to, as the code has changed."""

    def view(self, chosen: dict[str, str]) -> View: ...

    def answer(self, binding: Binding, shown: View) -> View:
        """What to say below the cell of an edited kernel, while the panel shows that view."""

    def sweep(self) -> None:
        """Take every time that a setting of the sliders can show."""


@functools.cache
def _set_libraries_aside() -> None:
    """Once. Else the collector walks all of Numba and matplotlib, in the middle of some moves."""
    gc.collect()
    gc.freeze()


class Panel:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        # Kept while a run lacks that stop, so that a passing mistake loses nobody's place.
        self._chosen = dict(subject.starts)
        self.sliders: dict[str, ipywidgets.SelectionSlider] = {}
        self.outputs = PanelOutputs(self._look_ahead)
        self._views: dict[object, View] = {}  # finished ones, the oldest first
        self._last_moved, self._used_at = "", time.monotonic()
        self._answer: tuple[DisplayHandle, Binding] | None = None  # below that kernel's cell
        self._is_answer_shown = False
        self._changes = 0  # to the code or the sliders
        self.is_current = True
        for name, stops in subject.sliders.items():
            self._place(name, stops, subject.starts[name])
        # A mistake in the student's Python is raised here, where it can have its traceback.
        self._first = self._view(WarplensError)
        self.send(self._first)
        _set_libraries_aside()

    @property
    def bundles(self) -> list[Bundle]:
        return self.outputs.bundles

    @property
    def is_read(self) -> bool:
        """Whether someone may move its sliders."""
        return self.outputs.is_on_show

    @property
    def authority(self) -> tuple[int, float]:
        return self._subject.rank, self._used_at

    def show(self) -> None:
        self.outputs.show()
        bindings.watchers.append(self)
        for binding in self._subject.bindings:
            binding.watchers.append(self)
        when_run_again(self.close)
        try:
            with BUSY, progress_widget.inside(self.outputs.status):
                if not self._changes:
                    self._finish(self._first)
        except KeyboardInterrupt:
            self.give_up()
            raise

    def expire(self) -> None:
        self._views = {}
        self._fade()

    def _fade(self) -> None:
        self._changes += 1
        self.is_current = False
        self.outputs.mark(stale=True)

    def forget(self) -> None:
        self._subject.forget()
        self._views = {}  # a new one, as another thread may be about to add to the old

    def restate(self) -> None:
        if self.is_current:
            self.send(self._shown)

    @contextlib.contextmanager
    def answer_here(self, binding: Binding) -> Iterator[None]:
        self._answer, self._is_answer_shown = (DisplayHandle(), binding), False
        self._look_ahead()
        try:
            yield
        except KeyboardInterrupt:
            self.give_up()
            raise
        finally:
            self._answer = None

    def work_ahead(self) -> None:
        """On the thread of `look_ahead`: what the present view still lacks, then other stops."""
        views, shown = self._views, self._shown
        if shown.may_wait:
            try:
                whole = self._worked_out(views, dict(self._chosen))
            except Exception as error:
                whole = _with_error(shown, _UNFINISHED, error)
            with BUSY:
                if self.is_current and self._shown is shown and self._views is views:
                    self.send(whole)
        for chosen in self._nearby()[:_MOST_AHEAD]:
            with contextlib.suppress(Exception):  # a move to that setting will explain it
                self._worked_out(views, chosen)

    def _worked_out(self, views: dict[object, View], chosen: dict[str, str]) -> View:
        view = views.get(_key(chosen)) or self._subject.view(chosen)
        while view.later:
            view = view.later()
        _keep(views, chosen, view)
        return view

    def _nearby(self) -> list[dict[str, str]]:
        """Each slider's next stops; then the rest of the one that was moved last, nearest first."""
        chosen, moves = dict(self._chosen), []
        sliders = {name: one for name, one in dict(self.sliders).items() if len(one.options) > 1}
        favourite = self._last_moved or next(iter(sliders), "")
        for name, slider in sliders.items():
            for place, stop in enumerate(slider.options):
                distance = abs(place - slider.index)
                if not slider.disabled and (distance == 1 or distance and name == favourite):
                    moves.append((distance, name != favourite, -place, name, stop))
        return [chosen | {name: stop} for *_, name, stop in sorted(moves)]

    def _look_ahead(self) -> bool:
        """Ask for work to be done ahead. Returns whether it will be."""
        is_wanted = self._subject.is_repeatable and self.is_read
        if is_wanted:
            look_ahead.attend(self)
        return is_wanted

    def refresh(self) -> None:
        with look_ahead.paused(), BUSY, progress_widget.inside(self.outputs.status):
            changes = self._changes
            view = self._view(Exception)
            if changes == self._changes:  # or else another thread waits to show something newer
                self.send(view)
                self.outputs.mark(stale=False)
                self.is_current = True
                self._finish(view)

    def give_up(self) -> None:
        self.is_current = False
        view = View()
        view.explain(
            "Out of date.", "The run was interrupted. Move a slider, or run the cell again."
        )
        self.send(view)
        self.outputs.mark(stale=False)

    def close(self) -> None:
        look_ahead.leave(self)
        bindings.watchers.remove(self)
        for binding in self._subject.bindings:
            binding.watchers.remove(self)
        for slider in self.sliders.values():
            slider.close()
        self.outputs.close()

    def send(self, view: View) -> None:
        for name, (stops, shown) in view.followers.items():
            if name not in self.sliders or tuple(stops) != self.sliders[name].options:
                self._place(name, stops, shown)
        movable = {name: slider for name, slider in self.sliders.items() if len(slider.options) > 1}
        self.outputs.offer(list(movable.values()))
        for name, slider in movable.items():
            slider.disabled = name in view.unused
            (slider.add_class if slider.disabled else slider.remove_class)("warplens-unused")
        places = [f"{name} = {one.value}" for name, one in movable.items() if not one.disabled]
        setting = f"Sliders at {', '.join(places)}" if places else ""
        self._shown = view
        if any(binding.is_gone for binding in self._subject.bindings):
            notice = View()
            notice.explain(*_GONE)
            view = dataclasses.replace(
                view, html=notice.html + view.html, text=notice.text + view.text
            )
        self.outputs.send(view, setting)
        if self._answer:
            output, binding = self._answer
            with contextlib.suppress(WarplensError):  # the function has met it too, and says so
                view = self._subject.answer(binding, view)
            self._answer_below_cell(output, view, setting)

    def _answer_below_cell(self, output: DisplayHandle, view: View, setting: str) -> None:
        where = markup.line(markup.tag("small", markup.quiet(setting)))
        data = {
            "text/html": str(markup.page(*view.html, where)),
            "text/plain": "\n".join(view.text),
        }
        if view.is_said_by_cell or not view.html:
            data = {}  # it still brings the marks
        publish = output.update if self._is_answer_shown else output.display
        publish(data, metadata={"warplens": {"version": 1, "marks": view.marks}}, raw=True)
        self._is_answer_shown = True

    def _view(self, explained: type[Exception]) -> View:
        try:
            for name, stop in self._subject.follow_edits().items():
                self._chosen[name] = stop
                self._place(name, self._subject.sliders[name], stop)
            chosen = dict(self._chosen)
            return self._views.get(_key(chosen)) or self._kept_when_finished(chosen)
        except explained as error:
            return _with_error(View(), "This setting cannot run.", error)

    def _kept_when_finished(self, chosen: dict[str, str]) -> View:
        views = self._views

        def passed_on(view: View) -> View:
            if later := view.later:
                view.later = lambda: passed_on(later())
            elif self._subject.is_repeatable:
                _keep(views, chosen, view)
            return view

        return passed_on(self._subject.view(chosen))

    def _finish(self, view: View) -> None:
        changes = self._changes
        while later := view.later:
            if view.may_wait and self._look_ahead():
                return
            view.later, self.is_current = None, False
            try:
                view = later()
            except Exception as error:
                view = _with_error(view, _UNFINISHED, error)
            if changes != self._changes:
                return
            self.send(view)
            self.is_current = True

    def _moved(self, change: Any) -> None:
        self._last_moved, self._used_at = change.owner.description, time.monotonic()
        self._chosen[self._last_moved] = change.new
        try:
            with interrupts.on_any_thread(), look_ahead.paused():
                self._look_ahead()
                self._fade()
                self.refresh()
        except KeyboardInterrupt:
            self.give_up()

    def _place(self, name: str, stops: Stops, start: str) -> None:
        if name in self.sliders:
            self.sliders[name].close()
        label = 9 * max(map(len, [name, *self._subject.starts])) + 8  # capitals are wide
        readout = max(56, 8 * max(map(len, stops)))
        self.sliders[name] = ipywidgets.SelectionSlider(
            options=list(stops),
            value=start,
            description=name,
            style={"description_width": f"{label}px"},
            layout={"width": f"{label + 170 + readout}px"},
        )
        self.sliders[name].observe(self._moved, "value")


def _key(chosen: dict[str, str]) -> object:
    return frozenset(chosen.items())


def _keep(views: dict[object, View], chosen: dict[str, str], view: View) -> None:
    _ = view.images  # encoded, they are small, and ready to send
    views[_key(chosen)] = view
    for key in list(views)[:-_MOST_KEPT]:
        views.pop(key, None)


def _with_error(view: View, heading: str, error: Exception) -> View:
    view = dataclasses.replace(view, html=list(view.html), text=list(view.text), may_wait=False)
    view.explain(heading if isinstance(error, WarplensError) else f"{type(error).__name__}:", error)
    if isinstance(error, CannotServe | LaunchError) and (where := error.location):
        mark = {"line": where.number, "kind": "fault", "message": str(error).replace("`", "")}
        view.marks = [] if where.is_in_header else [mark]
        view.is_said_by_cell = isinstance(error, CannotServe) and error.is_typo
    return view
