"""The cells of an output directory: which are finished, who works on which, and merging."""

from __future__ import annotations

import contextlib
import json
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from .cells import Cell, Training, model_of

if TYPE_CHECKING:
    from tf_freqrobust.results import Result

FORMAT_VERSION = 1
RECORD, MODEL = "cell.json", "last.keras"
_POLL_SECONDS = 0.2


class Store:
    """`DIR/cells/NAME/` holds one cell. Its record is written last, and marks it as finished."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / "cells"

    def folder(self, cell: Cell) -> Path:
        return self.path / cell.name

    def has(self, cell: Cell) -> bool:
        """Whether the cell is finished, and none of its results is gone."""
        folder = self.folder(cell)
        if not (folder / RECORD).exists():
            return False
        present = {file.stem for file in folder.glob("results/[!.]*.npz")}
        return bool(present) and present >= set(self.record(cell).get("results", ()))

    def record(self, cell: Cell) -> dict[str, Any]:
        """The cell's settings, inputs, seconds and hardware."""
        from tf_freqrobust.results.directory import read_record

        return read_record(self.folder(cell) / RECORD, "settings", "inputs", "seconds", "hardware")

    def results(self, cell: Cell) -> dict[str, Result]:
        return fr.results.load(self.folder(cell))

    def finish(self, cell: Cell, **facts: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "settings": cell.settings, **facts}
        record["results"] = list(self.results(cell))
        with fr.results.write_atomically(self.folder(cell) / RECORD) as draft:
            draft.write_text(json.dumps(record, indent=1), "utf-8")

    def check_inputs(self, cells: Iterable[Cell], current: Mapping[str, str]) -> None:
        """Refuses to mix cells that were made from different data or weights of the same name."""
        _check_inputs({cell: self for cell in cells if self.has(cell)}, current)

    def merge(self, cells: Sequence[Cell], others: Sequence[Store]) -> None:
        """Copies in the cells that are finished only in `others`, without their checkpoints."""
        homes = {cell: home for home in (*others, self) for cell in cells if home.has(cell)}
        if missing := [cell.name for cell in cells if cell not in homes]:
            raise ValueError(
                f"{len(missing)} of the {len(cells)} cells are finished in none of these folders, "
                f"such as {missing[0]}. Run the missing --shard, or leave out --merge to run them."
            )
        _check_inputs(homes, {})
        for cell, home in homes.items():
            if home is not self:
                with self._lock(cell, wait=-1):
                    left_out = shutil.ignore_patterns("checkpoints", RECORD, ".*")
                    source, target = home.folder(cell), self.folder(cell)
                    shutil.copytree(source, target, ignore=left_out, dirs_exist_ok=True)
                    self.finish(cell, **home.record(cell))

    def claims(self, cells: Sequence[Cell], has_failed: Callable[[Cell], bool]) -> Iterator[Cell]:
        """Yields cells to work on, each held against other processes until the next is asked for.

        It ends when every cell is finished, has failed here, or is in another process's hands.
        """
        waiting, familiar = list(cells), set()
        while waiting := [c for c in waiting if not self.has(c) and not has_failed(c)]:
            # Compiling can take longer than running, so processes keep to different families.
            begun = {cell.family for cell in cells if self.folder(cell).exists()}
            ready = [cell for cell in waiting if self._is_ready(cell)]
            ready.sort(key=lambda c: (c.family not in familiar, c.family in begun, -c.effort))
            for cell in ready:
                with contextlib.ExitStack() as held:
                    try:
                        held.enter_context(self._lock(cell))
                    except fr.errors.DirectoryInUse:
                        continue
                    if not self.has(cell):
                        familiar.add(cell.family)
                        yield cell
                break
            else:
                if len(ready) == len(waiting):
                    return
                time.sleep(_POLL_SECONDS)

    def _is_ready(self, cell: Cell) -> bool:
        model = model_of(cell)
        return model is cell or not isinstance(model, Training) or self.has(model)

    def _lock(self, cell: Cell, wait: float = 0) -> contextlib.AbstractContextManager[None]:
        from tf_freqrobust.results.directory import locked

        self.folder(cell).mkdir(parents=True, exist_ok=True)
        return locked(self.folder(cell), wait)


def _check_inputs(homes: Mapping[Cell, Store], current: Mapping[str, str]) -> None:
    known = {name: (digest, "this run") for name, digest in current.items()}
    for cell, home in homes.items():
        for name, digest in home.record(cell)["inputs"].items():
            first, owner = known.setdefault(name, (digest, cell.name))
            if digest != first:
                raise ValueError(
                    f"{home.folder(cell)} was made from other {name} than {owner}. "
                    "Give the same --data and --weights, or choose another --output_dir."
                )
