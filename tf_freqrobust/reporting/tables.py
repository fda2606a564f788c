"""Tables of runs by measures, and of classes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_freqrobust.reporting.runs import Measure, Runs, as_runs, conditions, first, measures
from tf_freqrobust.results import AdversarialResult, Result, csv_text, text


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """Rows of text under a header row, and the notes without which they would mislead."""

    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n".join([*text.table(self.rows), *[""] * bool(self.notes), *self.notes])

    __repr__ = __str__

    def to_csv(self) -> str:
        """The rows and then the notes, as CSV text."""
        return csv_text([*self.rows, *([note] for note in self.notes)])


class Column(NamedTuple):
    """One figure of each run that has it, and the measure that it came from."""

    name: str
    values: dict[str, float]
    measure: Measure


def summary(runs: Any) -> Table:
    """A row for each run: clean accuracy, accuracy by band, robust accuracy, corruptions and OOD.

    `runs` is what `write_report` takes. A star marks the columns of restricted attacks.

    >>> weak = AdversarialResult(labels=[0, 1], correct=[1, 1], robust=[0, 0])
    >>> print(summary({"standard": [weak], "trained": [weak.replace(robust=[1, 0])]}))
    run        clean  robust
    standard  100.0%    0.0%
    trained   100.0%   50.0%
    <BLANKLINE>
    clean, robust: 2 images.
    """
    runs = as_runs(runs)
    columns = list(_columns(runs))
    rows = [["run", *(column.name for column in columns)]]
    for run in runs:
        rows.append([run, *(text.number(c.values.get(run, np.nan), True) for c in columns)])
    sources = {id(column.measure): column.measure for column in columns}
    notes = [
        ", ".join(column.name for column in columns if column.measure is measure)
        + f": {'; '.join(filter(None, [first(measure).restriction, *conditions(measure)]))}."
        for measure in sources.values()
    ]
    if any(column.name.endswith("*") for column in columns):
        notes.append("* Accuracy under a restricted attack, which overstates robustness.")
    return Table(rows, notes)


def _columns(runs: Runs) -> Iterator[Column]:
    attacks = sorted(measures(runs, "adversarial"), key=lambda m: bool(first(m).restriction))
    if attacks:
        clean = {run: r.values[0] for measure in attacks[::-1] for run, r in measure.items()}
        yield Column("clean", clean, attacks[0])
    for measure in measures(runs, "bands"):
        by_band: dict[str, dict[str, float]] = {}
        for run, result in measure.items():
            for band, value in zip(result.axes[0].labels, result.values, strict=True):
                by_band.setdefault(band, {})[run] = value
        # Each run is measured again at its own smaller epsilon, so those figures do not compare.
        if "first_threat" not in first(measure).provenance:
            for band, values in by_band.items():
                yield Column(f"{band}{_qualifier(measure)}*", values, measure)
    for measure in attacks[::-1]:
        name = "restricted{}*" if first(measure).restriction else "robust{}"
        values = {run: result.values[1] for run, result in measure.items()}
        yield Column(name.format(_qualifier(measure)), values, measure)
    for measure in measures(runs, "corruptions"):
        values = {run: float(np.nanmean(result.values)) for run, result in measure.items()}
        yield Column(f"corruption error{_qualifier(measure)}", values, measure)
    for measure in measures(runs, "ood"):
        values = {run: auroc(result)[0] for run, result in measure.items()}
        yield Column(f"OOD AUROC{_qualifier(measure)}", values, measure)


def _qualifier(measure: Measure) -> str:
    """Tells a renamed result's column from that of its kind."""
    result = first(measure)
    rest = result.name.removeprefix(result.kind).strip("_").replace("_", " ")
    return f" ({rest})" if rest else ""


def auroc(result: Result) -> tuple[float, str]:
    """The AUROC of an out-of-distribution result's first score, and that score's name."""
    scores, metrics = result.axes
    return result.values[0, list(metrics.labels).index("AUROC")], scores.labels[0]


def values(measure: Measure) -> Table | None:
    """The runs' values in one table, or None if they are too many for a page."""
    tables = {run: text.cells(result) for run, result in measure.items()}
    rows: list[list[str]] = []
    for run, cells in tables.items():
        if cells is None or (rows and rows[0][1:] != cells[0]):
            return None
        rows = (rows or [["run", *cells[0]]]) + [[run, *row] for row in cells[1:]]
    return Table(rows if len(measure) > 1 else [row[1:] for row in rows])


def classes(measure: Measure) -> Table:
    """Both accuracies of each class in each run, with the first run's weakest classes first."""
    counts: dict[tuple[int, str], str] = {}
    accuracies: dict[str, dict[tuple[int, str], list[str]]] = {}
    for run, result in measure.items():
        assert isinstance(result, AdversarialResult)
        table = result.per_class()
        # Keyed by label too, since two classes may share a name, as ImageNet's two cranes do.
        keys = list(zip(np.unique(result.labels), table.axes[0].labels, strict=True))
        accuracies[run] = {}
        for row in np.lexsort(table.values.T):
            counts.setdefault(keys[row], f"{table.arrays['images'][row]:,}")
            accuracies[run][keys[row]] = [table.format(value) for value in table.values[row]]
    if len(measure) == 1:
        (cells,) = accuracies.values()
        rows = [[key[1], count, *cells[key]] for key, count in counts.items()]
        return Table([["class", "images", *first(measure).axes[0].labels], *rows])
    rows = [
        [
            key[1],
            *(" → ".join(own.get(key, ["n/a"])).replace("%", "") for own in accuracies.values()),
        ]
        for key in counts
    ]
    return Table([["class", *measure], *rows])


def stages(measure: Measure) -> Table | None:
    """What each stage of each run's attack broke and cost, or None if no run recorded any."""
    rows: list[list[str]] = []
    remarks: dict[str, list[str]] = {}
    for run, result in measure.items():
        if isinstance(result, AdversarialResult) and result.stages:
            header, *body = result.stage_table()
            rows = (rows or [["run", *header]]) + [[run, *row] for row in body]
            for remark in result.remarks():
                remarks.setdefault(remark, []).append(run)
    notes = [
        remark if len(runs) == len(measure) else f"{', '.join(runs)}: {remark}"
        for remark, runs in remarks.items()
    ]
    return Table([row[len(measure) == 1 :] for row in rows], notes) if rows else None
