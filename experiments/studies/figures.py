"""The two kinds of figure that a study declares, and how each is made of its cells' results."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .cells import Cell

if TYPE_CHECKING:
    from tf_freqrobust.results import Result

    Read = Callable[[Cell], Mapping[str, Result]]


@dataclasses.dataclass(frozen=True)
class Panels:
    """One measure of several models, side by side in that measure's usual plot.

    `kind` is that of the result to show, where a cell leaves several.
    """

    name: str
    title: str
    cells: Mapping[str, Cell]
    kind: str | None = None

    def measure(self, read: Read) -> dict[str, Result]:
        return {label: _pick(read(cell), self.kind) for label, cell in self.cells.items()}


@dataclasses.dataclass(frozen=True)
class Grid:
    """Results stacked along `axes`, whose labels are the keys of `cells`.

    `style` is one of `reporting.grids.STYLES`, and `view` names one of its `VIEWS`, which takes
    what is wanted from each result. `restriction` replaces those of the results, if they differ.
    """

    name: str
    title: str
    style: str
    axes: Sequence[str]
    cells: Mapping[tuple[Any, ...], Cell]
    view: str | None = None
    restriction: str | None = None

    def measure(self, read: Read) -> dict[str, Result]:
        from tf_freqrobust.reporting import grids

        parts = {labels: _pick(read(cell), None) for labels, cell in self.cells.items()}
        if self.view:
            parts = {labels: grids.VIEWS[self.view](part) for labels, part in parts.items()}
        return {"": grids.stack(parts, self.axes, self.style, self.title, self.restriction)}


Figure = Panels | Grid


def _pick(results: Mapping[str, Result], kind: str | None) -> Result:
    """The first result of a kind, or of any kind."""
    return next(result for result in results.values() if kind in (None, result.kind))
