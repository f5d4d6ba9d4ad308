"""Sliders over a kernel: from their stops to a setup, and from its outcome to a view.

`measuring.outcome` works out what a setup comes to, `measuring.setups` keeps the results, and
`answer` puts them into words.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from typing import Any

from warplens.errors import CompileError, WarplensError, whole
from warplens.measuring import outcome as outcomes
from warplens.measuring.measure import Measurement, pending
from warplens.measuring.outcome import Outcome, Rival
from warplens.measuring.setups import Results, Setup
from warplens.notebook import bindings
from warplens.notebook.draw.canvas import Feed
from warplens.notebook.sliders import answer, show_functions
from warplens.notebook.sliders.show_functions import Show
from warplens.notebook.sliders.stops import (
    FROM_THE_RUN,
    Stops,
    label_of,
    stops_in,
    stops_of,
    with_stop,
)
from warplens.notebook.sliders.view import View
from warplens.problems.plan import define_names
from warplens.problems.problem import Problem
from warplens.runtime.kernel import Kernel
from warplens.source import Source, fingerprint
from warplens.verify import effort
from warplens.verify.run import Run, without_gists

_KERNEL = "kernel"
_OF_THE_RUN = {"seed": 0, "sample": None}
_MOST_COMPILED_AHEAD = 16


class _Stage(IntEnum):
    """A move is answered in stages, each of which takes the place of the one before."""

    VERDICT = 0  # and the pictures of the run
    TIME = 1  # against the original and the last try; or why an element is wrong
    CHARTS = 2


class _CellKernel:
    """A kernel as its cell last defined it, and the versions before."""

    def __init__(self, kernel: Kernel) -> None:
        self._given, self.binding = kernel, bindings.binding_of(kernel)

    def latest(self) -> Kernel:
        return self.with_given_defines(self.binding.kernel) if self.binding else self._given

    def original(self) -> Kernel | None:
        """What the kernel is an edit of, if it is one."""
        return self.binding.original if self.binding else None

    def earlier_tries(self) -> list[Kernel]:
        """The newest first, back to when the cell last held the original."""
        original, tries = self.original(), self.binding.tries[1:] if self.binding else []
        if original is None:
            return []
        return list(itertools.takewhile(lambda k: not bindings.is_same_code(k, original), tries))

    def edited_values(self, earlier: Kernel | None) -> dict[str, int]:
        """The defines that the cell gives another value than that version does."""
        if not (self.binding and earlier):
            return {}
        now, before = self.binding.kernel.constants, earlier.constants
        return {name: value for name, value in now.items() if before.get(name, value) != value}

    def has_edited_launch(self) -> bool:
        """Such an edit is meant, so it wins over the launch that a panel states."""
        latest, original = self.latest(), self.original()
        return bool(original and latest.has_launch and _launch_of(latest) != _launch_of(original))

    def with_given_defines(self, kernel: Kernel) -> Kernel:
        defines = self._given.defines
        return kernel.with_defines(**defines) if defines else kernel


def _launch_of(kernel: Kernel) -> object:
    source = Source.of(kernel.source)
    spans = source.launch_function.spans if source.launch_function else ()
    return fingerprint.tokens("".join(source.text[start:end] for start, end in spans))


class KernelSubject:
    """What `explore` was given for a kernel, and the sliders that come of it."""

    def __init__(
        self,
        kernels: Mapping[str, Kernel],
        problem: Problem,
        shows: list[Show],
        timed: bool | Mapping[str, Any],
        settings: dict[str, Any],
        start: dict[str, Any],
    ) -> None:
        self.sources = {name: _CellKernel(kernel) for name, kernel in kernels.items()}
        self.bindings = list({each.binding for each in self.sources.values() if each.binding})
        self.problem, self.shows = problem, shows
        self.needs = [show_functions.needs_of(show) for show in shows]
        feeds = {needs.feed for needs in self.needs}
        self.is_timed = bool(timed or feeds & {Feed.TIME, Feed.TIMES})
        self.rank = 2 if self.is_timed else 1  # a timed panel has the sizes that matter
        self.is_repeatable = all(map(show_functions.is_ours, shows))
        self.timed_at = dict(timed) if isinstance(timed, Mapping) else {}
        self.results = Results()
        self._followed: dict[str, dict[str, int]] = {name: {} for name in kernels}
        self._seen = {name: bindings.identity(kernel) for name, kernel in kernels.items()}

        self.defines = {name for kernel in kernels.values() for name in define_names(kernel)}
        self.of_launch = {*problem.setting_names, *self.defines}
        self.preset = {
            name: value for show in shows for name, value in show_functions.preset(show).items()
        }
        own: dict[str, Any] = dict(_OF_THE_RUN)
        for show in shows:
            own |= show_functions.options_of(show)
        self._refuse_unknown([*settings, *self.timed_at], own)
        for kernel in reversed(list(kernels.values())):
            own |= kernel.constants
        sides = list(problem.sizes.values())
        if sides and sides.count(sides[0]) == len(sides):
            own.setdefault("N", sides[0])  # a square's side, whatever its sizes are called
        self._make_sliders(settings, own | {"block": problem.block, **problem.sizes, **start})
        if Feed.TIMES in feeds:
            self._compile_ahead()

    def _compile_ahead(self) -> None:
        """A chart of times needs a kernel for each bar, which is too much for one move."""
        names = [name for name in self.timed_sliders if name in {_KERNEL, *self.defines}]
        if math.prod(len(self.sliders[name]) for name in names) > _MOST_COMPILED_AHEAD:
            return
        for labels in itertools.product(*(self.sliders[name] for name in names)):
            chosen = self.starts | dict(zip(names, labels, strict=True))
            with suppress(WarplensError):  # a move to that setting will explain it
                self.results.plan(self.setup(chosen).at(self.timed_at))

    def _refuse_unknown(self, names: list[str], options: dict[str, Any]) -> None:
        for name in names:
            if name not in self.of_launch and name not in options:
                raise WarplensError(
                    f"{name} is no setting of the problem, no #define of the kernel and no option "
                    f"of the pictures. These are: {', '.join(sorted({*self.of_launch, *options}))}."
                )

    def _make_sliders(self, settings: dict[str, Any], own: dict[str, Any]) -> None:
        unasked = {needs.slider for needs in self.needs if needs.slider}
        named = {*settings, *self.preset, *self.of_launch}
        wanted = unasked - named - ({"warp"} if "thread" in named else set())
        self.sliders: dict[str, Stops] = {_KERNEL: dict(self.sources)}
        self.fixed: dict[str, Any] = {}
        for name, given in settings.items():
            if given is ... and name not in FROM_THE_RUN:
                raise WarplensError(
                    f"{name} needs values. Only {', '.join(FROM_THE_RUN)} take theirs from the run."
                )
            if given is ...:
                wanted.add(name)
            elif stops := stops_of(name, given, own.get(name)):
                self.sliders[name] = stops
            else:
                self.fixed[name] = given
        self.starts = {name: label_of(stops, own.get(name)) for name, stops in self.sliders.items()}
        self.followers = [name for name in FROM_THE_RUN if name in wanted]
        self.starts |= {name: str(own.get(name)) for name in self.followers}

    def follow_edits(self) -> dict[str, str]:
        """Where sliders must go as a `#define` was edited. Else they would undo the edit."""
        moves = {}
        for label, source in self.sources.items():
            with suppress(CompileError):
                latest = source.latest()
                if self._seen[label] != bindings.identity(latest) and len(self.sources) > 1:
                    moves[_KERNEL] = label
                self._seen[label] = bindings.identity(latest)
                values, edited = latest.constants, source.edited_values(source.original())
                before, self._followed[label] = self._followed[label], edited
                for name in self.sliders.keys() & {*before, *edited}:
                    if before.get(name) != edited.get(name) and name in values:
                        value = edited.get(name, values[name])
                        self.sliders[name] = with_stop(self.sliders[name], value)
                        moves[name] = label_of(self.sliders[name], value)
        return moves

    def forget(self) -> None:
        if not self.problem.is_pure:
            self.results = Results()

    def view(self, chosen: dict[str, str]) -> View:
        return _Move(self, chosen).view(_Stage.VERDICT)

    def answer(self, binding: bindings.Binding, shown: View) -> View:
        return shown

    def sweep(self) -> None:
        names = self.timed_sliders
        every = itertools.product(*(self.sliders[name] for name in names))
        for labels in every if self.is_timed else ():
            with suppress(WarplensError):
                chosen = self.starts | dict(zip(names, labels, strict=True))
                self.results.time(self.setup(chosen).at(self.timed_at))

    @property
    def timed_sliders(self) -> list[str]:
        """Those that change the time."""
        return [name for name in self._launch_sliders if name not in self.timed_at]

    @property
    def _launch_sliders(self) -> list[str]:
        return [name for name in self.sliders if name == _KERNEL or name in self.of_launch]

    def moved(self, chosen: dict[str, str]) -> list[str]:
        """The sliders that change the launch and have left their start."""
        return [name for name in self._launch_sliders if chosen[name] != self.starts[name]]

    def values(self, chosen: dict[str, str]) -> dict[str, Any]:
        return self.fixed | {name: stops[chosen[name]] for name, stops in self.sliders.items()}

    def setup(self, chosen: dict[str, str]) -> Setup:
        settings = {n: value for n, value in self.values(chosen).items() if n in self.of_launch}
        source = self.sources[chosen[_KERNEL]]
        return Setup(source.latest(), self.problem, settings, source.has_edited_launch())

    def earlier_setup(self, chosen: dict[str, str], earlier: Kernel) -> Setup:
        """It keeps its own value of a define that was deleted, or edited under a slider."""
        source, setup = self.sources[chosen[_KERNEL]], self.setup(chosen)
        edited = source.edited_values(earlier).keys() & self.sliders.keys()
        deleted = setup.settings.keys() - setup.used.keys()
        return replace(setup.without(*edited, *deleted), kernel=source.with_given_defines(earlier))


class _Move:
    """One setting of the sliders on its way to a view. It changes nothing in the subject."""

    @without_gists()
    def __init__(self, subject: KernelSubject, chosen: dict[str, str]) -> None:
        self._subject, self._chosen, self._results = subject, chosen, subject.results
        self._source, self._setup = subject.sources[chosen[_KERNEL]], subject.setup(chosen)
        self._run = self._run_at(chosen)
        self._outcome = self._checked(chosen, self._run)
        self._timed_at = subject.timed_at
        has_size_slider = subject.sliders.keys() & {"N", *subject.problem.sizes}
        if not (subject.is_timed or has_size_slider):
            self._timed_at = outcomes.sizes_that_fill_a_card(self._run.plan.problem)
        # Given values, `block` is the launch's shape, and must not be taken for a picture's block.
        values = subject.values(chosen)
        self._options = {n: value for n, value in values.items() if n not in subject.of_launch}
        self._followers: dict[str, tuple[Stops, str]] = {}
        with suppress(WarplensError):  # the picture will meet the same trouble, and explain it
            for name in subject.followers:
                stops = stops_in(self._run, name, subject.preset | self._options, subject.needs)
                shown = chosen[name] if chosen[name] in stops else next(iter(stops))
                self._followers[name], self._options[name] = (stops, shown), stops[shown]
        self._draws_prediction = any(needs.feed is Feed.TIME for needs in subject.needs)
        self._bars: dict[str, Measurement] = {}
        self._drawn: dict[tuple[int, _Stage], View] = {}

    @without_gists()
    def view(self, stage: _Stage) -> View:
        subject, is_edit = self._subject, self._outcome.is_edit
        wants_time = bool(self._outcome.ok if is_edit else subject.is_timed)
        has_chart = any(needs.feed is Feed.TIMES for needs in subject.needs)
        if stage is _Stage.VERDICT:
            must_predict = is_edit or self._draws_prediction
            is_last = not wants_time or not must_predict and self._are_times_real(has_chart)
        else:
            is_last = not has_chart
        if self._outcome.decisive.judged.lacks_gist:
            if stage is _Stage.VERDICT:
                is_last = False
            else:
                self._outcome = outcomes.explained(self._outcome)
        stage = _Stage.CHARTS if is_last else stage
        if wants_time and stage >= _Stage.TIME and self._outcome.time is None:
            self._outcome = self._timed(self._chosen, self._outcome, self._source.earlier_tries())
            self._outcome = outcomes.explained(self._outcome)  # if it is wrong only at that size
        if has_chart and stage is _Stage.CHARTS and (self._outcome.ok or not is_edit):
            self._bars = self._chart()
            with_chart = replace(self._outcome, chart=tuple(self._bars.values()))
            self._outcome = outcomes.alike(with_chart)

        view = View(followers=self._followers, unused=self._unused())
        answer.say(view, self._outcome, is_waiting=wants_time and stage is _Stage.VERDICT)
        self._mention_overrides(view)
        for place in range(len(subject.shows)):
            view.extend(self._pictures(place, stage))
        if stage is not _Stage.CHARTS:
            view.later = functools.partial(self.view, _Stage(stage + 1))
            view.may_wait = is_edit and stage is _Stage.TIME  # each bar is checked and predicted
        return view

    def _run_at(self, chosen: dict[str, str]) -> Run:
        subject = self._subject
        seed, sample = (subject.values(chosen).get(n, usual) for n, usual in _OF_THE_RUN.items())
        how = effort.MOVE if subject.moved(chosen) else effort.QUICK
        if sample is not None:
            how = effort.blocks(whole("sample", sample, 0))
        elif any(needs.every_block for needs in subject.needs):
            how = effort.THOROUGH
        return self._results.run(subject.setup(chosen), how, whole("seed", seed, 0))

    def _checked(self, chosen: dict[str, str], run: Run) -> Outcome:
        subject = self._subject
        if original := subject.sources[chosen[_KERNEL]].original():
            earlier = subject.earlier_setup(chosen, original)
            return outcomes.checked(self._results, run, subject.setup(chosen), earlier)
        return Outcome(run)

    def _timed(self, chosen: dict[str, str], outcome: Outcome, tries: list[Kernel]) -> Outcome:
        """Against the original, and against the newest of `tries` that is right."""
        subject, results, at = self._subject, self._results, self._timed_at
        setup, original = subject.setup(chosen), subject.sources[chosen[_KERNEL]].original()
        outcome = outcomes.timed(results, outcome, setup, at)
        if outcome.time and self._draws_prediction:
            outcome = replace(
                outcome, time=results.predicted(setup.at(at), outcome.large if at else outcome.run)
            )
        if not (original and outcome.time):
            return outcome

        def rival(kernel: Kernel) -> Rival | None:
            with suppress(WarplensError):
                earlier = subject.earlier_setup(chosen, kernel)
                found = outcomes.rival(results, earlier, results.plan(setup.at(at)), at)
                if found is None or kernel is original:
                    return found
                first = subject.earlier_setup(chosen, original)
                if outcomes.checked(results, found.run, found.setup, first).ok:
                    return found
            return None

        last_try = next(filter(None, map(rival, tries)), None)
        return outcomes.alike(replace(outcome, original=rival(original), last_try=last_try))

    def _are_times_real(self, has_chart: bool) -> bool:
        """Whether all that is shown is measured or recorded, so that nothing is worth a wait."""
        for chosen in self._bar_settings.values() if has_chart else [self._chosen]:
            with suppress(WarplensError):
                if not self._results.time(self._subject.setup(chosen).at(self._timed_at)).ms:
                    return False
        return True

    @functools.cached_property
    def _along(self) -> str:
        """A chart has a bar for each stop of the first slider in use that changes the time."""
        sliders, unused = self._subject.sliders, self._unused()
        movable = (n for n in self._subject.timed_sliders if len(sliders[n]) > 1)
        return next((name for name in movable if name not in unused), _KERNEL)

    @functools.cached_property
    def _bar_settings(self) -> dict[str, dict[str, str]]:
        along = self._along
        return {
            stop if along == _KERNEL else f"{along} = {stop}": self._chosen | {along: stop}
            for stop in self._subject.sliders[along]
        }

    def _chart(self) -> dict[str, Measurement]:
        """A wrong kernel's bar is marked by its run. An edit's bar has the original's beside it."""
        subject, results, bars = self._subject, self._results, {}
        is_real = self._are_times_real(has_chart=True)
        for name, chosen in self._bar_settings.items():
            with suppress(WarplensError):
                setup = subject.setup(chosen).at(self._timed_at)
                time = results.time(setup)
                if not subject.sources[chosen[_KERNEL]].original():
                    run = None if time.recorded or is_real else results.run(setup)
                    time = time if is_real else results.predicted(setup, run)
                    bars[name] = replace(time, known_run=run)
                    continue
                outcome = self._timed(chosen, self._checked(chosen, self._run_at(chosen)), [])
                time = outcome.time or results.predicted(setup)
                bars[name] = replace(time, known_run=outcome.decisive)
                if original := outcome.original:
                    # If it keeps its own value for this slider, one bar serves for all.
                    is_along = self._along in {_KERNEL, *original.setup.used}
                    bars[f"{name}, original" if is_along else "original"] = original.time
        return bars

    def _pictures(self, place: int, stage: _Stage) -> View:
        """Those of one function of `show`. They are drawn again only if a stage changes them."""
        show, feed = self._subject.shows[place], self._subject.needs[place].feed
        outcome, options = self._outcome, self._options
        is_of_time = feed is Feed.TIME or feed is Feed.TIME_IF_TIMED and self._subject.is_timed
        if feed is Feed.TIMES:
            since = _Stage.CHARTS if stage is _Stage.CHARTS else _Stage.VERDICT
        elif is_of_time or feed is Feed.RUN_BESIDE_START and outcome.original:
            since = min(stage, _Stage.TIME)
        else:
            since = _Stage.VERDICT
        if (place, since) in self._drawn:
            return self._drawn[place, since]
        part, title = View(), show_functions.title_of(show)
        is_unranked = outcome.is_edit and not outcome.ok
        if (is_of_time or feed is Feed.TIMES) and is_unranked:
            return part
        if feed is Feed.TIMES:
            names = self._bar_settings
            present = next(name for name in names if names[name] == self._chosen)
            waiting = dict.fromkeys(names, pending(self._run.plan.problem))
            if bars := self._bars if since is _Stage.CHARTS else waiting:
                show_functions.show_all(part, [show], bars, options | {"highlight": present})
        elif is_of_time and since is _Stage.VERDICT:
            part.tabs.append((title, None))
        elif is_of_time:
            shorter = self._subject.needs[place].below_answer if outcome.time else None
            show_functions.show_all(part, [shorter or show], outcome.time or self._run, options)
            part.tabs = [(title, picture) for picture in part.pictures]
            if outcome.original and feed is Feed.TIME:  # other pictures bring it in themselves
                beside = View()
                show_functions.show_all(beside, [show], outcome.original.time, options)
                part.tabs += [("The original", picture) for picture in beside.pictures]
        else:
            runs = self._beside() if feed is Feed.RUN_BESIDE_START else self._run
            show_functions.show_all(part, [show], runs, options)
        self._drawn[place, since] = part
        return part

    def _beside(self) -> Run | dict[str, Run]:
        """Bars alone would look the same at every setting, as their scale follows them.

        An edit stands beside its original, and another kernel beside itself at the sliders' start.
        Both runs have the same sizes, unless nothing else would show that a size has moved.
        """
        subject, chosen = self._subject, self._chosen
        if original := self._outcome.original:
            return {"Your edit": self._run, "The original": original.run}
        moved = subject.moved(chosen)
        compared = [name for name in moved if name not in subject.problem.sizes]
        if not compared and len(subject.shows) == 1:
            compared = moved

        def name(stops: dict[str, str]) -> str:
            return ", ".join(f"{slider} = {stops[slider]}" for slider in compared)

        with suppress(WarplensError):
            if compared and not self._outcome.is_edit:
                start = chosen | {slider: subject.starts[slider] for slider in compared}
                before = self._run_at(start)
                return {name(chosen): self._run, f"For comparison, {name(start)}": before}
        return self._run

    def _unused(self) -> set[str]:
        return self._setup.settings.keys() - self._setup.used.keys()

    def _mention_overrides(self, view: View) -> None:
        source, subject = self._source, self._subject
        fixed = self._setup.kernel.defines | subject.fixed
        for name, value in source.edited_values(source.original()).items():
            if name not in subject.sliders and fixed.get(name, value) != value:
                view.explain(
                    f"Your {name} = {value} is not in use.",
                    f"The cell that made this panel sets {name} = {fixed[name]}. Change it there.",
                )
