"""Results as text: aligned tables for people, and CSV for programs."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tf_freqrobust.results.result import Axis, Result

_MAX_PRINTED_ROWS, _MAX_PRINTED_COLUMNS = 100, 8


def number(value: float, fraction: bool) -> str:
    """A percentage, or four significant digits. Only a true 0 or 1 reads 0.0% or 100.0%."""
    if math.isnan(value):
        return "n/a"
    if not fraction:
        return f"{value:.4g}"
    if 0 < value < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= value < 1 else f"{value:.1%}"


def label(value: Any) -> str:
    """An axis label as people read it."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def call(spelled: str) -> str:
    """An attack's repr as words.

    >>> call("Triage()"), call("PGD(relative_step=0.6, loss='dlr')")
    ('Triage', 'PGD (relative step 0.6, loss dlr)')
    """
    if not (match := re.fullmatch(r"(\w+)\((.*)\)", spelled)):
        return spelled
    name, settings = match[1], match[2].replace("_", " ").replace("=", " ").replace("'", "")
    settings = settings.replace(" True", " on").replace(" False", " off")
    return f"{name} ({settings})" if settings else name


def levels(epsilon: float) -> str:
    """In 255ths, which are grey levels."""
    return f"{255 * epsilon:.4g}/255"


def budget(norm: str, epsilon: float) -> str:
    """An L-inf epsilon is given in 255ths, and also as a decimal if that is the shorter.

    >>> budget("linf", 8 / 255), budget("linf", 0.1), budget("l2", 0.5)
    ('L-inf 8/255', 'L-inf 0.1 (25.5/255)', 'L2 0.5')
    """
    if norm != "linf":
        return f"{norm.upper()} {epsilon:.4g}"
    if len(f"{epsilon:.4g}") < len(levels(epsilon)) and epsilon == round(epsilon, 4):
        return f"L-inf {epsilon:.4g} ({levels(epsilon)})"
    return f"L-inf {levels(epsilon)}"


def runs_over_levels(result: Result) -> bool:
    """Whether its one axis holds L-inf epsilons."""
    return [axis.name for axis in result.axes] == ["epsilon"] and result.budget.startswith("L-inf")


def span(result: Result, bounds: Sequence[float] | np.ndarray) -> str:
    """An interval in words."""
    return " to ".join(result.format(bound) for bound in bounds)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligns rows of text: the first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    ]


def cells(result: Result) -> list[list[str]] | None:
    """The values as rows of text under a header row, or None if they would not fit a page."""
    shape = result.values.shape
    if len(shape) == 2 and shape[0] <= _MAX_PRINTED_ROWS and shape[1] <= _MAX_PRINTED_COLUMNS:
        down, across = result.axes
        header = [f"{down.name} \\ {across.name}", *map(label, across.labels)]
        grid = zip(down.labels, result.values, strict=True)
        return [header, *([label(name), *map(result.format, row)] for name, row in grid)]
    if len(shape) > 1 or result.values.size > _MAX_PRINTED_ROWS:
        return None
    rows = [[*(axis.name for axis in result.axes), result.quantity]]
    if result.interval is not None:
        rows[0].append("95% interval")
    show = levels if runs_over_levels(result) else label
    for index in np.ndindex(shape):
        rows.append(
            [*map(show, labels(result.axes, index)), result.format(result.values.item(index))]
        )
        if result.interval is not None:
            rows[-1].append(span(result, result.interval[index]))
    return rows


def body(result: Result) -> list[str]:
    """The values as a table or, where they are too many, their extremes; then the summary."""
    lines = table(grid) if (grid := cells(result)) else _extremes(result)
    if result.baseline is not None:
        lines.append(f"clean {result.quantity}: {result.format(result.baseline)}")
    return lines + [f"{name}: {result.format(value)}" for name, value in result.summary.items()]


def _extremes(result: Result) -> list[str]:
    lines = [
        f"{result.quantity} by " + " x ".join(f"{a.name} ({len(a.labels)})" for a in result.axes)
    ]
    if np.isnan(result.values).all():
        return lines
    for word, find in (("lowest", np.nanargmin), ("highest", np.nanargmax)):
        index = np.unravel_index(find(result.values), result.values.shape)
        place = zip(result.axes, labels(result.axes, index), strict=True)
        where = ", ".join(f"{axis.name} {label(name)}" for axis, name in place)
        lines.append(f"{word}: {result.format(result.values.item(index))} at {where}")
    return lines


def labels(axes: Sequence[Axis], index: Sequence[Any]) -> list[Any]:
    """The label that each axis gives to its part of `index`."""
    return [axis.labels[i] for axis, i in zip(axes, index, strict=True)]


def rows(result: Result) -> Iterator[list[Any]]:
    """A header, then one row for each value. Every row repeats the restriction and the subset."""
    context: dict[str, Any] = {"images": result.count}
    if result.population and result.population > result.count:
        context["random subset of"] = result.population
    if result.restriction:
        context["restriction"] = result.restriction
    bounds = [] if result.interval is None else ["low", "high"]
    yield [*(axis.name for axis in result.axes), result.quantity, *bounds, *context]
    for index in np.ndindex(result.values.shape):
        interval: Any = [] if result.interval is None else result.interval[index]
        yield [*labels(result.axes, index), result.values[index], *interval, *context.values()]


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """CSV in which no text is a formula: a quote goes before what a spreadsheet would run.

    >>> csv_text([["=1+1", -2]])
    "'=1+1,-2\\r\\n"
    """
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_inert(cell) for cell in row] for row in rows)
    return buffer.getvalue()


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
