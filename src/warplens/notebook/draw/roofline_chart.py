"""The roofline, with kernels on it."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes

from warplens.analysis.prediction import Prediction
from warplens.analysis.roofline import Roofline
from warplens.analysis.roofline import roofline as roofline_model
from warplens.cards import Card, profile_called, table_name
from warplens.errors import WarplensError, amount
from warplens.gpu.card_choice import chosen_card, find_card, model_of_gpu
from warplens.measuring.measure import (
    Measurement,
    as_measurement,
    made_alike,
    predict_plan,
    shown_times,
)
from warplens.notebook import bindings
from warplens.notebook.draw import originals, palette
from warplens.notebook.draw.canvas import (
    INNER,
    LEFT,
    Canvas,
    Feed,
    drawing,
    figure,
    needs,
    plain_ticks,
    shorten,
    text_width,
)
from warplens.notebook.draw.palette import (
    FAULT,
    INK,
    MARKERS,
    MUTED,
    PAPER,
    SERIES,
    tint,
)
from warplens.notebook.draw.picture import Picture
from warplens.notebook.draw.time_charts import origins
from warplens.notebook.draw.traces import report_of
from warplens.times import Basis, Time
from warplens.verify.run import Run
from warplens.wording import two_digits

Spot = tuple[float, float | None]  # FLOP/byte, and GFLOP/s if it is known

_WIDTH, _HEIGHT = INNER - 66, 290  # of the axes
_APART = 14  # the centres of two marks, in the same pixels


@needs(Feed.TIME_IF_TIMED, whole_options=("kernels",))
@drawing
def roofline(
    model: Any,
    *,
    kernels: Mapping[str, Any] | None = None,
    gpu: str | None = None,
    highlight: str | None = None,
) -> Picture:
    """Both roofs and the ridge, with what `warplens.roofline` returned, or kernels, or both.

    Kernels come by name. Each is a measurement, a run (which has no speed, so it is drawn on
    its roof), or a pair of FLOP/byte and GFLOP/s. With no model, the roofs are those of `gpu`.
    """
    named = dict(kernels or {})
    if isinstance(model, Mapping) and model:
        named |= model
    elif isinstance(model, Run | Measurement) or isinstance(model, Prediction) and model.plan:
        named[model.label if isinstance(model, Measurement) else model.plan.label] = model
    elif not isinstance(model, Roofline):
        raise WarplensError(
            "draw.roofline needs what warplens.roofline returns, or a dict of measurements."
        )
    named = originals.beside(named)
    rows = {name: row for name, kernel in named.items() if (row := as_measurement(kernel))}
    if gpu and (asked := find_card(gpu)).has_time_model:
        rows = {name: _predicted_for(row, asked) for name, row in rows.items()}
    times = {name: time for name, time in shown_times(made_alike(rows)).items() if time.ms}
    card = gpu or next((_card_of(rows[name], time) for name, time in times.items()), chosen_card())
    roofs = model if isinstance(model, Roofline) else roofline_model(0, gpu=card)
    times = {name: time for name, time in times.items() if roofs.card.is_called(time.origin.card)}
    spots = {str(name): _spot(rows.get(name, one), times.get(name)) for name, one in named.items()}
    predicted = {str(name) for name, time in times.items() if time.is_predicted}

    own = (roofs.bandwidth_gbs, roofs.peak_gflops) == (
        roofs.card.bandwidth_gbs,
        roofs.card.peak_gflops,
    )
    canvas = Canvas(f"The roofline of the {roofs.card.name}" if own else "The roofline")
    axes = canvas.chart(_HEIGHT, "arithmetic intensity, FLOP/byte", "speed, GFLOP/s")
    _draw_roofs(axes, roofs, [*spots.values(), (roofs.intensity, roofs.achieved_gflops)])
    floor = canvas.y - 46
    told = [f"Roofline with the ridge at {figure(roofs.ridge)} FLOP/byte."]
    if roofs.intensity:
        allowed = f"at most {figure(roofs.attainable_gflops)} GFLOP/s"
        axes.vlines(roofs.intensity, 1e-9, roofs.attainable_gflops, FAULT, "--", linewidth=1.2)
        axes.plot(
            roofs.intensity,
            roofs.attainable_gflops,
            "o",
            color=FAULT,
            markersize=7 if roofs.achieved_gflops else 11,  # leaves room for a star below it
            markeredgecolor=PAPER,
            zorder=5,
        )
        told.append(f"At {figure(roofs.intensity)} FLOP/byte: {allowed}, bound by {roofs.bound}.")
        if roofs.achieved_gflops:
            star: dict[str, Any] = {"markersize": 13, "markeredgecolor": PAPER, "zorder": 6}
            axes.plot(roofs.intensity, roofs.achieved_gflops, "*", color=INK, **star)
            told[-1] += (
                f" The star, {figure(roofs.achieved_gflops)} GFLOP/s, is {roofs.fraction:.0%} "
                "of that."
            )
        canvas.paragraph(told[-1], colour=INK)
    newest = _newest(named)
    first = highlight or newest
    points = {name: (x, speed or roofs.roof(x)) for name, (x, speed) in spots.items()}
    shifted = _side_by_side(axes, points, first)
    for number, (name, (intensity, speed)) in enumerate(spots.items()):
        colour = SERIES[number % len(SERIES)] if highlight in (None, name) else MUTED
        style: dict[str, Any] = {
            "color": colour,
            "marker": MARKERS[(number + number // 6) % len(MARKERS)],
            "markersize": 12 if name == first else 8,
            "markerfacecolor": colour if speed else PAPER,
            "markerfacecoloralt": PAPER,
            "fillstyle": "left" if name in predicted else "full",
            "markeredgewidth": 1.5,
            "zorder": 7 + (name == first),
        }
        across, up = shifted[name], points[name][1]
        axes.plot(across, up, **style)
        if across != intensity:
            axes.plot([across, intensity], [up, up], color=colour, linewidth=0.8, zorder=6)
        if name == newest:
            pointer = {"arrowstyle": "-", "color": INK, "linewidth": 0.8, "shrinkB": 7}
            label: dict[str, Any] = {"textcoords": "offset points", "weight": "bold", "color": INK}
            axes.annotate("newest", (across, up), (30, -36), arrowprops=pointer, **label)
        spelled = f"≈{two_digits(speed or 0)}" if name in predicted else figure(speed or 0)
        figures = f"{figure(intensity)} FLOP/byte" + (f", {spelled} GFLOP/s" if speed else "")
        figures += " (newest)" if name == newest else ""
        told.append(f"{name}: {figures}.")
        x, y = LEFT + number % 2 * INNER / 2, canvas.y + 9
        place = (x + 7 - LEFT - 66) / _WIDTH, (floor - y) / _HEIGHT
        axes.plot(*place, transform=axes.transAxes, clip_on=False, **style)
        short = shorten(name, INNER / 2 - 36 - text_width(figures, 11), 11, name == first)
        canvas.text(x + 20, y, short, 11, bold=name == first)
        canvas.text(x + 28 + text_width(short, 11, name == first), y, figures, 11, MUTED)
        canvas.y += 20 * (number % 2 or number == len(spots) - 1)
    if any(shifted[name] != x for name, (x, _) in points.items()):
        canvas.paragraph("A mark on a short line was moved sideways, so as to hide no other.", 11)
    if predicted:
        canvas.paragraph("A half-filled mark shows a predicted speed.", 11)
    if not all(speed for _, speed in spots.values()):
        canvas.paragraph(
            "A hollow mark has no time on this card; it is drawn at the most that its roof allows.",
            11,
        )
    if any(speed and speed > roofs.roof(intensity) for intensity, speed in spots.values()):
        canvas.paragraph(
            "Above the roof, caches are serving bytes that the intensity counts as traffic.", 11
        )
    origin = f"Roofs: {'the published peaks of the card' if own else 'as given'}."
    if any(not isinstance(kernel, tuple) for kernel in named.values()):
        origin += " Intensity: FLOPs per byte of global memory that the threads read or write.\n"
        origin += origins(times.values())
    return canvas.finish(origin, " ".join(told))


def _predicted_for(row: Measurement, card: Card) -> Measurement:
    if row.ms or not (row.plan and row.prediction) or row.prediction.gpu == card:
        return row
    return replace(row, known_prediction=predict_plan(row.plan, card, row.known_run))


def _card_of(row: Measurement, time: Time) -> str | Card:
    """The card whose roofs suit a time."""
    if time.is_predicted and row.prediction:
        return row.prediction.gpu
    if time.origin.basis is Basis.RECORDED:
        return table_name(time.origin.card) or profile_called(time.origin.card) or "H100"
    return model_of_gpu() or table_name(time.origin.card) or "current"


def _newest(named: Mapping[Any, Any]) -> str | None:
    """Of several versions of one kernel: the one that its cell now holds, or else the last."""
    plans = {str(name): getattr(one, "plan", None) for name, one in named.items()}
    kernels = {name: plan.subject for name, plan in plans.items() if plan}
    versions = [
        name
        for name, kernel in kernels.items()
        if any(kernel.name == k.name and kernel.source != k.source for k in kernels.values())
    ]
    if len({kernels[name].name for name in versions}) != 1:
        return None
    return ([name for name in versions if bindings.binding_of(kernels[name])] or versions)[-1]


def _side_by_side(
    axes: Axes, points: Mapping[str, tuple[float, float]], first: str | None
) -> dict[str, float]:
    """For each mark, the nearest intensity at which it hides no other. `first` keeps its own."""
    (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
    across, up = _WIDTH / math.log(right / left), _HEIGHT / math.log(high / low)
    taken: list[tuple[float, float]] = []
    shifted = {}
    for name in sorted(points, key=lambda name: name != first):
        x, y = across * math.log(points[name][0]), up * math.log(points[name][1])
        steps = (side * size for size in itertools.count(0, 3) for side in (1, -1))
        step = next(s for s in steps if all(math.dist((x + s, y), at) >= _APART for at in taken))
        taken.append((x + step, y))
        shifted[name] = points[name][0] * math.exp(step / across)
    return shifted


def _spot(kernel: Any, time: Time | None) -> Spot:
    if isinstance(kernel, tuple) and len(kernel) == 2:
        return amount("An intensity", kernel[0]), amount("A speed", kernel[1])
    if isinstance(kernel, Measurement) and kernel.run is None:
        raise WarplensError(
            f"{kernel.label} cannot be X-rayed, so its intensity is unknown. Give a pair of "
            "FLOP/byte and GFLOP/s."
        )
    run = kernel.run if isinstance(kernel, Measurement) else kernel
    report = report_of(run)
    intensity = run.useful_intensity if isinstance(run, Run) else report.intensity
    if not intensity:
        raise WarplensError(
            f"{report.kernel} has no place on a roofline: it does no floating-point "
            "arithmetic on global data."
        )
    if not (time and time.ms and isinstance(run, Run)):
        return intensity, None
    return intensity, (run.plan.flops or run.totals["flops"]) / time.ms / 1e6


def _draw_roofs(axes: Axes, roofs: Roofline, spots: list[Spot]) -> None:
    # The limits suit every card, so that the roofs move, and not the axes, as a slider picks one.
    intensities = [roofs.ridge, *(x for x, _ in spots if x)]
    speeds = [roofs.peak_gflops, *(speed or roofs.roof(x) for x, speed in spots if x)]
    left, right = min(0.1, min(intensities) / 2), max(1000, 2 * max(intensities))
    low, high = min(50, min(speeds) / 2), max(200_000, 2 * max(speeds))
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(low, high))
    corners, heights = [left, roofs.ridge, right], [roofs.roof(left), *[roofs.peak_gflops] * 2]
    axes.fill_between(
        corners[:2], low, heights[:2], color=tint(palette.SKY, 0.12), linewidth=0, zorder=0
    )
    axes.fill_between(
        corners[1:], low, heights[1:], color=tint(palette.ORANGE, 0.12), linewidth=0, zorder=0
    )
    axes.plot(corners, heights, color=INK)
    slope = math.degrees(
        math.atan(math.log(right / left) / math.log(high / low) * _HEIGHT / _WIDTH)
    )
    above: dict[str, Any] = {
        "textcoords": "offset points",
        "rotation_mode": "anchor",
        "ha": "right",
    }
    x = roofs.ridge / 2  # clear of the other roof's name
    axes.annotate(
        f"memory: {figure(roofs.bandwidth_gbs)} GB/s",
        (x, roofs.roof(x)),
        (-5, 11),
        rotation=slope,
        **above,
    )
    axes.annotate(
        f"compute: {figure(roofs.peak_gflops)} GFLOP/s",
        (right, roofs.peak_gflops),
        (-4, 8),
        **above,
    )
    is_crossed = 1 <= roofs.intensity / roofs.ridge < 4  # by the dashed line, on its right
    axes.annotate(
        f"ridge: {figure(roofs.ridge)}",
        (roofs.ridge, low),
        (-5 if is_crossed else 5, 6),
        ha="right" if is_crossed else "left",
        textcoords="offset points",
        color=MUTED,
    )
    axes.vlines(roofs.ridge, low, roofs.peak_gflops, MUTED, ":", linewidth=1)
    plain_ticks(axes.xaxis)
    plain_ticks(axes.yaxis)
