"""`explore`: sliders over a kernel, a model or any function."""

import contextlib
import inspect
import io
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from IPython.core.getipython import get_ipython

from warplens.analysis.littles_law import littles_law
from warplens.analysis.occupancy import occupancy
from warplens.analysis.roofline import roofline
from warplens.errors import WarplensError
from warplens.gpu.card_choice import card_for_figures
from warplens.measuring import recordings
from warplens.notebook import bindings, draw, interrupts
from warplens.notebook.sliders import look_ahead, show_functions
from warplens.notebook.sliders.kernel_subject import KernelSubject
from warplens.notebook.sliders.panel import Panel, Subject
from warplens.notebook.sliders.show_functions import Show
from warplens.notebook.sliders.stops import Stops, label, label_of, stops_of
from warplens.notebook.sliders.view import View
from warplens.problems import plan
from warplens.problems.problem import Problem
from warplens.runtime.kernel import Kernel

_PICTURE_OF: dict[Show, Show] = {
    littles_law: draw.littles_law,
    occupancy: draw.occupancy,
    roofline: draw.roofline,
}


def explore(
    subject: Kernel | Mapping[str, Kernel] | Callable[..., object],
    problem: Problem | None = None,
    /,
    *,
    show: Show | list[Show] | None = None,
    timed: bool | Mapping[str, Any] = False,
    start: Mapping[str, Any] | None = None,
    **settings: Any,
) -> None:
    """Sliders over a kernel (or several by name) on a problem, or over a model or any function.

    A setting given as a list, `(low, high)` or `(low, high, step)` becomes a slider; any other is
    fixed. A slider starts at its value in `start`, or else at the problem's, the source's or the
    function's own. `block`, `phase`, `warp`, `thread`, `line`, `array` and `step` take their stops
    from the run if given as `...`.

    `show` is a function of `warplens.draw`, or a list of them. `timed=True` adds the time at each
    setting, and `timed={"N": 2048}` the time at that size.
    """
    with interrupts.explained("Run this cell again."):
        made = make_subject(subject, problem, show, timed, settings, start)
        if recordings.is_recording():  # nobody is there to move the sliders
            made.sweep()
        elif get_ipython() is None:
            raise WarplensError(
                "Sliders need a notebook. Elsewhere use warplens.run and warplens.draw."
            )
        else:
            look_ahead.listen(get_ipython())  # `%load_ext warplens` may not have run
            Panel(made).show()


def make_subject(
    subject: object,
    problem: object,
    show: object,
    timed: Any,
    settings: dict[str, Any],
    start: Mapping[str, Any] | None = None,
) -> Subject:
    start = dict(start or {})
    made = _subject(subject, problem, show, timed, settings, start)
    for name, value in start.items():
        stop = made.starts.get(name)
        if (
            stop is None
            or name in made.sliders
            and label(value) not in (stop, label(made.sliders[name][stop]))
        ):
            raise WarplensError(f"start has {name} = {value!r}, which is no stop of any slider.")
    return made


def _subject(
    subject: object,
    problem: object,
    show: object,
    timed: Any,
    settings: dict[str, Any],
    start: dict[str, Any],
) -> Subject:
    kernels = {subject.name: subject} if isinstance(subject, Kernel) else subject
    if (
        isinstance(kernels, Mapping)
        and kernels
        and all(isinstance(k, Kernel) for k in kernels.values())
    ):
        if not isinstance(problem, Problem):
            raise WarplensError(
                "After the kernel comes a problem, as in explore(tiled, "
                "warplens.Gemm(N=128), TILE=[8, 16])."
            )
        shows = show_functions.shows_of(draw.traffic if show is None else show)
        return KernelSubject(
            {str(name): k for name, k in kernels.items()}, problem, shows, timed, settings, start
        )
    if not callable(subject) or problem is not None:
        raise WarplensError(
            "explore takes a kernel and a problem, a dict of kernels and a problem, or a "
            "function alone; "
            "it was given "
            f"{type(subject).__name__}{'' if problem is None else ' and a second argument'}."
        )
    shows = show_functions.shows_of(
        _PICTURE_OF.get(show_functions.kind_of(subject), []) if show is None else show
    )
    return _FunctionSubject(subject, shows, bool(timed), settings, start)


class _FunctionSubject:
    """Shows what a function prints and returns."""

    rank = 0

    def __init__(
        self,
        function: Show,
        shows: list[Show],
        timed: bool,
        settings: dict[str, Any],
        start: dict[str, Any],
    ) -> None:
        self._function, self._shows, self._timed = function, shows, timed
        self._parameters = show_functions.parameters_of(function)
        options: dict[str, object] = {}
        for show in shows:
            options |= show_functions.options_of(show)
        self._own = [name for name in settings if name in self._parameters or name not in options]
        try:
            inspect.signature(function).bind(**dict.fromkeys(self._own))
        except TypeError as error:
            known = ", ".join(options | self._parameters) or "none"
            raise WarplensError(
                f"The settings do not fit the function: {error}. It takes: {known}."
            ) from None
        whole = {name for show in shows for name in show_functions.needs_of(show).whole_options}
        defaults = options | self._parameters | start
        if "gpu" in settings and defaults.get("gpu") is None:
            defaults["gpu"] = card_for_figures(None).name
        self.sliders: dict[str, Stops] = {
            name: stops
            for name, given in settings.items()
            if (name in self._own or name not in whole)
            and (stops := stops_of(name, given, defaults.get(name)))
        }
        self._settings = settings
        self.starts = {
            name: label_of(stops, defaults.get(name)) for name, stops in self.sliders.items()
        }
        self.bindings = bindings.named_by(function)
        self._requests: list[plan.Request] = []
        kind = show_functions.kind_of(function)
        is_model = kind in _PICTURE_OF or show_functions.is_ours(function)
        self.is_repeatable = is_model and all(map(show_functions.is_ours, shows))

    def forget(self) -> None:
        pass

    def follow_edits(self) -> dict[str, str]:
        return {}

    def view(self, chosen: dict[str, str]) -> View:
        values = self._settings | {name: self.sliders[name][stop] for name, stop in chosen.items()}
        view = View()
        with (
            contextlib.redirect_stdout(io.StringIO()) as printed,
            plan.requests() as self._requests,
        ):
            result = self._function(**{name: values[name] for name in self._own})
        show_functions.add(view, printed.getvalue().rstrip() or None)
        if self._shows:
            show_functions.show_all(
                view,
                self._shows,
                result,
                {name: value for name, value in values.items() if name not in self._own},
            )
        if not view.pictures or not self._shows:
            show_functions.add(view, result)
        return view

    def answer(self, binding: bindings.Binding, shown: View) -> View:
        """That of a panel on the problem which the function first gave this kernel."""
        for kernel, problem, settings in self._requests:
            if bindings.identity(kernel) == bindings.identity(binding.kernel):
                subject = KernelSubject({kernel.name: kernel}, problem, [], False, {**settings}, {})
                view = subject.view(subject.starts)
                while view.later:
                    view = view.later()
                return view
        return shown

    def sweep(self) -> None:
        every = itertools.product(*self.sliders.values()) if self._timed else [self.starts.values()]
        for stops in every:
            with contextlib.suppress(WarplensError):
                self.view(dict(zip(self.sliders, stops, strict=True)))
