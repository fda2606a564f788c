"""Bars, lines and grids: the figures that need to know nothing about frequencies."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tf_freqrobust.reporting import canvas
from tf_freqrobust.reporting.runs import ByRun, first
from tf_freqrobust.results import Result, text


def by_shape(figure: Figure, measure: ByRun) -> None:
    """The figure for a result of no known kind: bars, a line over numbers, or a grid."""
    result = first(measure)
    if result.values.ndim >= 2:
        grid(figure, measure)
    elif result.axes and not isinstance(result.axes[0].labels[0], str):
        lines(figure, measure)
    else:
        bars(figure, measure)


def bars(figure: Figure, measure: ByRun) -> None:
    """One group of bars for each label, with one bar for each run."""
    figure.set_size_inches(canvas.WIDTH, 3.1)
    draw_bars(figure.add_subplot(), measure)


def draw_bars(axes: Axes, measure: ByRun) -> None:
    """Bars with their intervals as whiskers, and each run's clean value as a dashed line."""
    own = {
        run: [text.label(name) for name in result.axes[0].labels] if result.axes else [""]
        for run, result in measure.items()
    }
    names = list(dict.fromkeys(name for labels in own.values() for name in labels))
    width = min(0.8 / len(measure), 0.55)
    entries: list[tuple[Any, str]] = []
    for index, (run, result) in enumerate(measure.items()):
        colour = canvas.colours(len(measure))[index]
        x = np.array([names.index(n) for n in own[run]]) + (index - (len(measure) - 1) / 2) * width
        values = tops = result.values.reshape(-1)
        entries.append((axes.bar(x, values, width * 0.92, color=colour), run))
        if result.interval is not None:
            lows, tops = result.interval.reshape(-1, 2).T
            axes.vlines(x, lows, tops, color=canvas.INK, linewidth=1.1)
        if len(names) * len(measure) <= 20:
            size = 9 if len(names) * len(measure) <= 8 else 7
            for place, value, top in zip(x, values, np.nan_to_num(tops), strict=True):
                axes.annotate(
                    result.format(value), (place, top), (0, 2), textcoords="offset points",
                    ha="center", va="bottom", size=size, bbox={"fc": "white", "lw": 0, "pad": 0.5},
                )  # fmt: skip
    entries += _baselines(axes, measure)
    slant = {"rotation": 45, "ha": "right"} if len(names) > 10 else {}
    room = max(10, 90 // len(names))
    canvas.name_ticks(axes.xaxis, [canvas.wrapped(name, room) for name in names], 40, **slant)
    axes.set_xlim(-0.6, len(names) - 0.4)
    canvas.value_axis(axes, first(measure))
    canvas.legend(axes, entries)


def lines(figure: Figure, measure: ByRun) -> None:
    """Lines over the first axis. A second axis becomes more lines, or panels in a comparison."""
    figure.set_size_inches(canvas.WIDTH, 3.3)
    has_series = first(measure).values.ndim == 2
    if len(measure) == 1 or not has_series:
        axes = figure.add_subplot()
        canvas.legend(axes, draw_lines(axes, _columns(first(measure)) if has_series else measure))
        return
    series = {run: _columns(result) for run, result in measure.items()}
    names = list(dict.fromkeys(name for columns in series.values() for name in columns))
    palette = dict(zip(measure, canvas.colours(len(measure)), strict=True))
    handles: dict[str, Any] = {}
    for name, axes in zip(names, canvas.panels(figure, names), strict=True):
        having = {run: columns[name] for run, columns in series.items() if name in columns}
        drawn = draw_lines(axes, having, colours=[palette[run] for run in having])
        handles |= {run: line for line, run in drawn}
        axes.label_outer()
    canvas.legend_below(figure, handles)


def _columns(result: Result) -> dict[str, Result]:
    """One result for each label of the second axis."""
    return {
        text.label(name): result.replace(
            values=result.values[:, column],
            interval=None if result.interval is None else result.interval[:, column],
            axes=result.axes[:1],
        )
        for column, name in enumerate(result.axes[1].labels)
    }


def draw_lines(
    axes: Axes, measure: ByRun, log: bool = False, colours: Sequence[Any] = ()
) -> list[tuple[Any, str]]:
    """A line for each result, with its interval as shading. Returns the legend's entries."""
    entries: list[tuple[Any, str]] = []
    for (run, result), colour in zip(
        measure.items(), colours or canvas.colours(len(measure)), strict=True
    ):
        known = np.isfinite(result.values)
        x, marker = np.array(result.axes[0].labels)[known], "o" if known.sum() <= 32 else ""
        entries.append(
            (axes.plot(x, result.values[known], c=colour, marker=marker, ms=3.5)[0], run)
        )
        if result.interval is not None:
            low, high = result.interval[known].T
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    result = first(measure)
    if all(isinstance(label, int) for label in result.axes[0].labels):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    if text.runs_over_levels(result):
        _level_ticks(axes, measure)
    axes.set_xlabel(result.axes[0].name)
    entries += _baselines(axes, measure)
    canvas.value_axis(axes, result, log)
    return entries


def _level_ticks(axes: Axes, measure: ByRun) -> None:
    """Ticks at round numbers of 255ths."""
    most = max(max(result.axes[0].labels) for result in measure.values())
    levels = ticker.MaxNLocator(8, steps=[1, 2, 4, 5, 10]).tick_values(0, 255 * most)
    ticks = [level / 255 for level in levels if 0 <= level <= 255.01 * most]
    axes.set_xticks(ticks, list(map(text.levels, ticks)))


def tradeoff(figure: Figure, measure: ByRun) -> None:
    """Each run's accuracy under attack against its clean accuracy."""
    figure.set_size_inches(0.75 * canvas.WIDTH, 3.6)
    axes, entries = figure.add_subplot(), []
    styles = zip(canvas.colours(len(measure)), itertools.cycle("osD^v"))
    for (run, result), (colour, marker) in zip(measure.items(), styles, strict=False):
        assert result.interval is not None
        clean, attacked = result.values
        axes.hlines(attacked, *result.interval[0], color=colour, linewidth=1.1)
        axes.vlines(clean, *result.interval[1], color=colour, linewidth=1.1)
        entries.append((axes.plot(clean, attacked, marker, color=colour, ms=7)[0], run))
    result = first(measure)
    axes.margins(0.15)
    axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    axes.set_xlabel("clean accuracy")
    axes.set_ylabel("accuracy under attack" if result.restriction else "robust accuracy")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(canvas.value_ticks(result))
    axes.grid()
    canvas.legend(axes, entries)


def _baselines(axes: Axes, measure: ByRun) -> list[tuple[Any, str]]:
    drawn = [
        axes.axhline(result.baseline, color=colour, linestyle=(0, (4, 3)), linewidth=0.9)
        for result, colour in zip(measure.values(), canvas.colours(len(measure)), strict=True)
        if result.baseline is not None
    ]
    return [(line, "unaltered images") for line in drawn[:1]]


def grid(figure: Figure, measure: ByRun) -> None:
    """A coloured table for each run, on one colour scale. Further axes are laid along the rows."""
    tables = [result.values.reshape(-1, result.values.shape[-1]) for result in measure.values()]
    rows, columns = canvas.grid_shape(len(measure))
    height = 1.1 + 0.24 * min(max(len(table) for table in tables), 24)
    figure.set_size_inches(min(canvas.WIDTH, 4 + 3 * columns), rows * max(height, 2.4))
    panels = canvas.panels(figure, list(measure))
    images = canvas.shared_maps(panels, tables, first(measure), aspect="auto")
    for index, (axes, result) in enumerate(zip(panels, measure.values(), strict=True)):
        *down, across = result.axes
        names = [
            canvas.wrapped(", ".join(map(text.label, text.labels(down, place))), 40)
            for place in np.ndindex(result.values.shape[:-1])
        ]
        repeats_neighbour = index % columns and result.axes == first(measure).axes
        canvas.name_ticks(axes.yaxis, [""] * len(names) if repeats_neighbour else names)
        axes.set_ylabel("" if repeats_neighbour else ", ".join(axis.name for axis in down))
        across_names = [canvas.wrapped(text.label(name), 12) for name in across.labels]
        canvas.name_ticks(axes.xaxis, across_names, most=max(5, 12 // columns))
        axes.set_xlabel(across.name)
        axes.tick_params(length=0)
        if len(names) <= 24 and len(across_names) * columns <= 24:
            short = (lambda v: f"{100 * v:.0f}") if result.fraction else (lambda v: f"{v:.3g}")
            canvas.write_cells(axes, images[index], np.vectorize(short)(tables[index]))
