"""Stacks the results of a grid of runs into one result, and draws that."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tf_freqrobust.reporting import canvas, charts
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results import Axis, Result, text


def stack(
    parts: Mapping[tuple[Any, ...], Result],
    axes: Sequence[str],
    style: str,
    title: str,
    restriction: str | None = None,
) -> Result:
    """One result whose first `axes` run over the keys of `parts`, with NaN where there is none.

    >>> import functools
    >>> cell = functools.partial(Result.from_counts, name="a", title="A", quantity="accuracy")
    >>> parts = {("low", 1): cell(1, 4), ("high", 2): cell(3, 4)}
    >>> stack(parts, ["band", "rate"], "table", "Grid").values.tolist()
    [[0.25, nan], [nan, 0.75]]
    """
    results = list(parts.values())
    first = results[0]
    if any(result.axes != first.axes for result in results):
        raise ValueError(f"`parts` must share their axes, but those of {title!r} differ.")
    if restriction is None and any(r.restriction != first.restriction for r in results):
        raise ValueError(f"The parts of {title!r} differ in restriction: give `restriction`.")
    labels = [list(dict.fromkeys(column)) for column in zip(*parts, strict=True)]
    values = np.full((*map(len, labels), *first.values.shape), np.nan)
    interval = np.full((*values.shape, 2), np.nan)
    for key, result in parts.items():
        place = tuple(names.index(label) for names, label in zip(labels, key, strict=True))
        values[place] = result.values
        interval[place] = np.nan if result.interval is None else result.interval
    return Result(
        name=style,
        title=title,
        quantity=first.quantity,
        fraction=first.fraction,
        values=values,
        interval=None if np.isnan(interval).all() else interval,
        axes=[*map(Axis, axes, labels), *first.axes],
        count=min(result.count for result in results),
        population=first.population,
        setting=" | ".join(dict.fromkeys(result.setting for result in results)),
        restriction=restriction or first.restriction,
        provenance={"models": [result.provenance.get("model") for result in results]},
    )


def _error(result: Result) -> Result:
    interval = None if result.interval is None else 1 - result.interval[..., ::-1]
    return result.replace(values=1 - result.values, interval=interval, quantity="error")


def _validation(history: Result) -> Result:
    """Without training accuracy, which says nothing of robustness."""
    epochs, (name, labels) = history.axes
    kept = [labels.index("clean"), labels.index("robust")]
    return history.replace(
        values=history.values[:, kept],
        interval=None if history.interval is None else history.interval[:, kept],
        axes=[epochs, Axis(name, ["clean", "robust"])],
    )


def _first_score(ood: Result) -> Result:
    setting = f"{ood.setting}; by {ood.axes[0].labels[0]}"
    return ood.replace(values=ood.values[0], interval=None, axes=ood.axes[1:], setting=setting)


VIEWS: Mapping[str, Callable[[Result], Result]] = {
    "error": _error,
    "mean": lambda result: result.replace(values=result.values.mean(), axes=(), interval=None),
    "validation": _validation,
    "first score": _first_score,
    "in-band share": lambda result: result.replace(
        values=result.arrays["in_band_energy"], interval=None, quantity="share of the energy"
    ),
}
"""What a grid can take from each of its results."""


def table(result: Result) -> Table:
    """A column for each label of the last axis, with 95% intervals where there are few columns."""
    *down, across = result.axes
    corner = " \\ ".join(filter(None, [", ".join(axis.name for axis in down), across.name]))
    rows = [[corner, *map(text.label, across.labels)]]
    for index in np.ndindex(result.values.shape[:-1]):
        cells = [result.format(value) for value in result.values[index]]
        if result.interval is not None and len(cells) <= 5:
            cells = [
                f"{cell} ({text.span(result, bounds)})" if np.isfinite(bounds).all() else cell
                for cell, bounds in zip(cells, result.interval[index], strict=True)
            ]
        rows.append([", ".join(map(text.label, text.labels(down, index))), *cells])
    return Table(rows)


def curves(figure: Figure, result: Result) -> None:
    """For the axes (x), (line, x) or (line, x, panel). The y axis spans only the values."""
    axes = [Axis("", [""]), *result.axes] if result.values.ndim == 1 else result.axes
    lines, x, panels = [*axes, Axis("", [""])][:3]
    shape = (len(lines.labels), len(x.labels), len(panels.labels))
    values = result.values.reshape(shape)
    figure.set_size_inches(canvas.WIDTH, 3.5)
    for column, panel in enumerate(canvas.panels(figure, panels.labels)):
        for row, colour in enumerate(canvas.colours(shape[0])):
            marker = "o" if shape[1] <= 32 else ""
            panel.plot(x.labels, values[row, :, column], color=colour, marker=marker, ms=3.5)
            if result.interval is not None:
                low, high = result.interval.reshape(*shape, 2)[row, :, column].T
                panel.fill_between(x.labels, low, high, color=colour, alpha=0.15, linewidth=0)
        panel.locator_params(axis="x", integer=isinstance(x.labels[0], int))
        _finish(panel, result, x.name, result.quantity)
    if lines.name:
        names = [f"{lines.name}: {label}" for label in lines.labels]
        figure.legend(panel.lines, names, loc="outside upper center", ncols=len(names))


def matrix(figure: Figure, result: Result) -> None:
    """Models down, and what they were attacked in across."""
    charts.grid(figure, {"": result})
    figure.axes[0].set_xlabel(f"attacked in {result.axes[1].name}")
    if result.values.shape[1] > 8:
        figure.set_figwidth(canvas.WIDTH)


def tradeoff(figure: Figure, result: Result) -> None:
    """For the axes (weight, seed, measure). The last weight is the reference, drawn as a band.

    Lines join the means over the seeds, and dots are the single seeds.
    """
    weights, _, measures = result.axes
    x, reference = np.array(weights.labels[:-1], float), weights.labels[-1]
    mixed, plain = result.values[:-1], result.values[-1]
    blue, orange = canvas.colours(2)
    figure.set_size_inches(canvas.WIDTH, 3.3)
    *by_weight, against = figure.subplots(1, 3)
    for column, panel in enumerate(by_weight):
        panel.plot(x, mixed[..., column].mean(axis=1), color=blue)
        panel.axhline(plain[:, column].mean(), color=orange)
        panel.plot(x, mixed[..., column], "o", color=blue, ms=3, alpha=0.6)
        panel.axhspan(plain[:, column].min(), plain[:, column].max(), color=orange, alpha=0.15)
        _finish(panel, result, weights.name, f"{measures.labels[column]} {result.quantity}")
    means = mixed.mean(axis=1)
    against.plot(*means.T, "o-", color=blue, ms=4)
    against.plot(*plain.mean(axis=0), "s", color=orange)
    for label, point in zip(weights.labels, means, strict=False):
        against.annotate(label, point, (4, 4), textcoords="offset points", size=8)
    against.margins(0.12)
    against.xaxis.set_major_formatter(canvas.value_ticks(result))
    against.locator_params(axis="x", nbins=4)
    _finish(against, result, *(f"{label} {result.quantity}" for label in measures.labels))
    names = [f"mixed by {weights.name}", reference]
    figure.legend(by_weight[0].lines[:2], names, loc="outside upper center", ncols=2)


def _finish(panel: Axes, result: Result, across: str, up: str) -> None:
    panel.set(xlabel=across, ylabel=up)
    panel.yaxis.set_major_formatter(canvas.value_ticks(result))
    panel.grid(axis="y")


class Style(NamedTuple):
    """How a stacked result is drawn, or None for a table, and how to read that."""

    draw: Callable[[Figure, Result], None] | None
    caption: str


STYLES = {
    "curves": Style(curves, "Shading is the 95% interval. The vertical axis does not start at 0."),
    "matrix": Style(
        matrix,
        "Each row is one model, and each cell its accuracy under an attack in one part of the"
        " spectrum. Bright is fragile. No cell is a model's robust accuracy.",
    ),
    "tradeoff": Style(
        tradeoff,
        "Lines and the third panel are means over the seeds, dots are single seeds, and shading"
        " spans the reference's seeds. The axes do not start at 0.",
    ),
    "table": Style(None, ""),
}
