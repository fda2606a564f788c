"""The report of a study: a claim, the figures that test it, and the work behind them."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib

from tf_freqrobust.reporting import canvas, grids, pages, plots, tables
from tf_freqrobust.reporting.kinds import kind_of
from tf_freqrobust.reporting.report import Exhibit
from tf_freqrobust.reporting.runs import ByRun, conditions, first
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results import write_atomically


class CellRecord(NamedTuple):
    """One cell: what it was, how long it took on what, and what its checks found."""

    name: str
    description: str
    seconds: float
    hardware: str
    notes: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Chapter:
    """One study."""

    name: str
    claim: str
    exhibits: Sequence[Exhibit]
    work: Sequence[CellRecord]

    @property
    def costs(self) -> list[str]:
        """The cells' run times, summed for each hardware."""
        lines = []
        for hardware in dict.fromkeys(cell.hardware for cell in self.work):
            seconds = [cell.seconds for cell in self.work if cell.hardware == hardware]
            lines.append(f"{len(seconds)} cells took {sum(seconds):,.0f} s on {hardware}.")
        return lines

    @property
    def cautions(self) -> dict[str, list[str]]:
        """The cells that carry each note."""
        found: dict[str, list[str]] = {}
        for cell in self.work:
            for note in cell.notes:
                found.setdefault(note, []).append(cell.name)
        return found

    @property
    def cells(self) -> Table:
        rows = [[cell.name, cell.description, f"{cell.seconds:,.1f}"] for cell in self.work]
        return Table([["cell", "what", "seconds"], *rows])

    def __str__(self) -> str:
        lines = [f"{self.name}: {' '.join(self.costs)}"]
        for exhibit in self.exhibits:
            for table in exhibit.tables:
                lines += ["", exhibit.heading, *exhibit.conditions, str(table)]
        for note, cells in self.cautions.items():
            lines.append(f"Caution ({len(cells)} of the cells, named in the report): {note}")
        return "\n".join(lines)


def exhibit(name: str, title: str, measure: ByRun, directory: Path, command: str) -> Exhibit:
    """Draws a measure into `directory/figures/NAME.png`, and saves its results beside it."""
    for label, result in measure.items():
        stem = ".".join(filter(None, [name, re.sub(r"\W+", "_", label).strip("_")]))
        result.replace(name=stem, provenance={**result.provenance, "command": command}).save(
            directory
        )
    result = first(measure)
    limits = " or ".join(dict.fromkeys(r.restriction for r in measure.values() if r.restriction))
    shown = Exhibit(f"{title} (restricted: {limits})" if limits else title, conditions(measure), "")
    figure, encoding = canvas.Canvas(layout="constrained"), "png"
    with matplotlib.rc_context(canvas.STYLE):
        if result.kind not in grids.STYLES:
            kind = kind_of(result)
            kind.draw(figure, measure if len(measure) > 1 else {"": result})
            shown.caption, encoding = kind.caption, kind.encoding
            shown.numbers = None if kind.alone else tables.values(measure)
        elif (style := grids.STYLES[result.kind]).draw:
            style.draw(figure, result)
            shown.caption, shown.numbers = style.caption, grids.table(result)
        else:
            shown.tables.append(grids.table(result))
            return shown
    image = figure.encoded(encoding)
    with write_atomically(directory / "figures" / f"{name}.{encoding}") as draft:
        draft.write_bytes(image)
    shown.image = plots.data_uri(image, encoding), figure.css_width
    return shown


def write(chapters: Sequence[Chapter], path: Path, scale: str, command: str) -> Path:
    """Writes one HTML file that needs no network and no script, and returns its path."""
    return pages.render("study.html", path, chapters=chapters, scale=scale, command=command)
