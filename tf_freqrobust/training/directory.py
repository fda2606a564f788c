"""The files of a training run."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from tf_freqrobust import models, results
from tf_freqrobust.training import checkpoints
from tf_freqrobust.training.checkpoints import Checkpoint, Record


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    """The checkpoint is written first. All else follows from it, and is redone on resuming."""

    path: Path
    settings: Mapping[str, Any]
    class_names: Sequence[str] | None
    tensorboard: bool

    def __post_init__(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"The output directory {self.path} is a file. Choose another.")
        if self.tensorboard:
            _tensorboard_writer()

    @property
    def best_model(self) -> Path:
        return self.path / "model.keras"

    @property
    def last_model(self) -> Path:
        return self.path / "last.keras"

    def resumable(self) -> Checkpoint | None:
        """The checkpoint to go on from. Raises where going on would overwrite another run."""
        checkpoint = checkpoints.latest(self.path)
        if checkpoint is not None:
            checkpoint.check_settings(self.settings, self.path)
        elif self.best_model.exists() or self.last_model.exists():
            raise ValueError(
                f"{self.path} holds a model but no checkpoint, so training would overwrite it. "
                "Choose another output directory."
            )
        return checkpoint

    def tidy(self) -> None:
        """Makes the directory, so that a bad path fails early, and clears a killed run's drafts."""
        self.path.mkdir(parents=True, exist_ok=True)
        for stem in ("checkpoints/.epoch-*", ".model", ".last", ".history", "results/.history"):
            for draft in self.path.glob(f"{stem}.*.partial.*"):
                draft.unlink()

    def save(self, trainer: keras.Model, records: Sequence[Record]) -> None:
        checkpoints.save(self.path, trainer, self.settings, records)
        if self.tensorboard:
            writer = _tensorboard_writer()(str(self.path / "tensorboard"))
            for name in records[-1].keys() - {"epoch"}:
                writer.add_scalar(name, records[-1][name], step=len(records))
            writer.close()

    def publish(
        self, model: keras.Model, records: Sequence[Record], history: results.Result
    ) -> None:
        """Writes the models and the history of the last checkpoint."""
        if history.provenance["best_epoch"] == len(records):
            models.save(model, self.best_model, self.class_names)
        models.save(model, self.last_model, self.class_names)
        history.save(self.path)
        with results.write_atomically(self.path / "history.csv") as draft:
            rows: list[list[Any]] = [
                list(records[0]),
                *(list(record.values()) for record in records),
            ]
            draft.write_text(results.csv_text(rows), encoding="utf-8", newline="")


def _tensorboard_writer() -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError as error:
        raise ValueError(
            "Writing to TensorBoard needs its package: pip install tensorboard."
        ) from error
    return Writer
