"""Bars, lines and grids: the figures that need to know nothing about frequencies."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tf_freqrobust.reporting import canvas
from tf_freqrobust.reporting.runs import Measure, first
from tf_freqrobust.results import text

_DASHES = ("-", "--", ":", "-.")


def by_shape(figure: Figure, measure: Measure) -> None:
    """The figure for a result of no known kind: bars, a line over numbers, or a grid."""
    result = first(measure)
    if result.values.ndim >= 2:
        grid(figure, measure)
    elif result.axes and not isinstance(result.axes[0].labels[0], str):
        lines(figure, measure)
    else:
        bars(figure, measure)


def bars(figure: Figure, measure: Measure) -> None:
    """One group of bars for each label, with one bar for each run."""
    figure.set_size_inches(canvas.WIDTH, 3.1)
    draw_bars(figure.add_subplot(), measure)


def draw_bars(axes: Axes, measure: Measure) -> None:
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


def lines(figure: Figure, measure: Measure) -> None:
    """A line over the first axis for each run, and for each label of a second axis."""
    figure.set_size_inches(canvas.WIDTH, 3.3)
    draw_lines(figure.add_subplot(), measure)


def draw_lines(axes: Axes, measure: Measure, log: bool = False) -> None:
    """Lines with their intervals as shading. Colours tell runs apart, or one run's series."""
    entries: list[tuple[Any, str]] = []
    for index, (run, result) in enumerate(measure.items()):
        x = np.array(result.axes[0].labels)
        series = result.axes[1].labels if result.values.ndim == 2 else [""]
        for column, name in enumerate(series):
            if len(measure) > 1:
                colour, dash = canvas.colours(len(measure))[index], _DASHES[column % len(_DASHES)]
            else:
                colour, dash = canvas.colours(len(series))[column], "-"
            y = result.values.reshape(len(x), -1)[:, column]
            known = np.isfinite(y)
            marker = "o" if known.sum() <= 32 else ""
            (line,) = axes.plot(x[known], y[known], color=colour, ls=dash, marker=marker, ms=3.5)
            entries.append((line, ", ".join(filter(None, [run, str(name)]))))
            if result.interval is not None:
                low, high = result.interval.reshape(len(x), -1, 2)[known, column].T
                axes.fill_between(x[known], low, high, color=colour, alpha=0.15, linewidth=0)
    result = first(measure)
    if all(isinstance(label, int) for label in result.axes[0].labels):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel(result.axes[0].name)
    entries += _baselines(axes, measure)
    canvas.value_axis(axes, result, log)
    canvas.legend(axes, entries)


def _baselines(axes: Axes, measure: Measure) -> list[tuple[Any, str]]:
    drawn = [
        axes.axhline(result.baseline, color=colour, linestyle=(0, (4, 3)), linewidth=0.9)
        for result, colour in zip(measure.values(), canvas.colours(len(measure)), strict=True)
        if result.baseline is not None
    ]
    return [(line, "unaltered images") for line in drawn[:1]]


def grid(figure: Figure, measure: Measure) -> None:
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
