"""A run's state after an epoch, as one `.npz` file that is written whole or not at all.

`header` holds JSON: the format version, the run's settings, and one record for each finished epoch.
The other arrays are the trainer's variables (weights, random state, Free's perturbation) and then
the optimiser's. The schedule follows from the optimiser's step count, the data's order from the
seed and the epoch, and the best score from the records.

Later releases must read this format, or convert it under a new `FORMAT_VERSION`.
"""

import dataclasses
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_freqrobust.results import write_atomically

FORMAT_VERSION = 1
_FOLDER, _PATTERN = "checkpoints", "epoch-*.npz"

Record = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    settings: dict[str, Any]
    records: list[Record]
    values: list[np.ndarray]

    def check_settings(self, settings: Mapping[str, Any], directory: Path) -> None:
        """Raises unless the run that wrote this had the same settings."""
        before, now = dict(_flat(self.settings)), dict(_flat(json.loads(json.dumps(settings))))
        changes = [
            f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
            for name in {**before, **now}
            if before.get(name) != now.get(name)
        ]
        if changes:
            raise ValueError(
                f"{directory} holds a run with other settings: {'; '.join(changes)}. "
                "Repeat the earlier settings to resume it, or choose another output directory."
            )

    def restore(self, trainer: keras.Model) -> None:
        """Sets every variable of a prepared trainer."""
        variables = _state(trainer)
        if [tuple(v.shape) for v in variables] != [value.shape for value in self.values]:
            raise ValueError(
                "The checkpoint's variables do not fit this model and optimiser. Resume with the "
                "backend and the version of Keras that wrote it, or choose another directory."
            )
        for variable, value in zip(variables, self.values, strict=True):
            variable.assign(value.astype(variable.dtype))


def save(
    directory: Path, trainer: keras.Model, settings: Mapping[str, Any], records: Sequence[Record]
) -> None:
    """Writes a checkpoint, and only then removes the earlier ones."""
    header = {"format_version": FORMAT_VERSION, "settings": settings, "records": records}
    path = directory / _FOLDER / f"epoch-{len(records):05d}.npz"
    with write_atomically(path) as draft:
        values = (variable.numpy() for variable in _state(trainer))
        np.savez(draft, *values, header=np.array(json.dumps(header)))
    for earlier in set(path.parent.glob(_PATTERN)) - {path}:
        earlier.unlink()


def latest(directory: Path) -> Checkpoint | None:
    """The last checkpoint in a run's directory, if there is one. Nothing is unpickled."""
    path = max((directory / _FOLDER).glob(_PATTERN), default=None)
    if path is None:
        return None
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            if header["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {header['format_version']}, and this release reads up "
                    f"to {FORMAT_VERSION}; upgrade tf_freqrobust"
                )
            values = [arrays[f"arr_{index}"] for index in range(len(arrays.files) - 1)]
        return Checkpoint(header["settings"], header["records"], values)
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot resume from {path}: {error}.") from error


def _state(trainer: keras.Model) -> list[keras.Variable]:
    return [*trainer.variables, *trainer.optimizer.variables]


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
