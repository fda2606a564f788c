"""Tables of a measure's values, classes and stages."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tf_freqrobust.reporting.runs import ByRun, first
from tf_freqrobust.results import AdversarialResult, csv_text, text


@dataclasses.dataclass(frozen=True, repr=False)
class Table:
    """Rows of text under a header row, and the notes without which they would mislead."""

    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns at the left hold words. A page aligns the others as numbers."""

    def __str__(self) -> str:
        return "\n".join([*text.table(self.rows), "", *self.notes]).strip("\n")

    __repr__ = __str__

    def to_csv(self) -> str:
        """The rows and then the notes, as CSV text."""
        return csv_text([*self.rows, *([note] for note in self.notes)])


def values(measure: ByRun) -> Table | None:
    """The runs' values in one table, or None if they are too many for a page."""
    tables = {run: text.cells(result) for run, result in measure.items()}
    rows: list[list[str]] = []
    for run, cells in tables.items():
        if cells is None or (rows and rows[0][1:] != cells[0]):
            return None
        rows = (rows or [["run", *cells[0]]]) + [[run, *row] for row in cells[1:]]
    if len(measure) > 1:
        return Table(rows, text_columns=2)
    return Table([row[1:] for row in rows])


def classes(measure: ByRun) -> Table:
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


def stages(measure: ByRun) -> Table | None:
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
    if len(measure) == 1:
        rows = [row[1:] for row in rows]
    return Table(rows, notes, text_columns=min(2, len(measure))) if rows else None
