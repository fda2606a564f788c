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
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from tf_freqrobust.results import write_atomically
from tf_freqrobust.results.settings import Settings

FORMAT_VERSION = 1
_FOLDER, _PATTERN = "checkpoints", "epoch-*.npz"

Record = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """`stopped` says that a callback ended the run early."""

    settings: Settings
    records: list[Record]
    values: list[np.ndarray]
    stopped: bool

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
    directory: Path, trainer: keras.Model, settings: Settings, records: Sequence[Record]
) -> None:
    """Writes a checkpoint, and only then removes the earlier ones."""
    header = {"format_version": FORMAT_VERSION, "settings": settings.values, "records": records}
    header |= {"given": settings.given, "stopped": bool(trainer.stop_training)}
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
        settings = Settings(header["settings"], header.get("given"))
        return Checkpoint(settings, header["records"], values, header.get("stopped", False))
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot resume from {path}: {error}. Put back a whole copy of it, or choose another "
            "`output_dir` to train afresh. The models beside it can still be used."
        ) from error


def _state(trainer: keras.Model) -> list[keras.Variable]:
    return [*trainer.variables, *trainer.optimizer.variables]
