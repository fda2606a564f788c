"""The files of a training run."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from tf_freqrobust import models, results
from tf_freqrobust.results.settings import Settings
from tf_freqrobust.training import checkpoints
from tf_freqrobust.training.checkpoints import Checkpoint, Record


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The checkpoint is written first. All else follows from it, and is redone on resuming."""

    path: Path
    settings: Settings
    class_names: Sequence[str] | None
    tensorboard: bool

    def __post_init__(self) -> None:
        if self.tensorboard:
            _tensorboard_writer()

    @property
    def best_model(self) -> Path:
        return self.path / "model.keras"

    @property
    def last_model(self) -> Path:
        return self.path / "last.keras"

    def check_may_write(self, checkpoint: Checkpoint | None) -> None:
        """Raises where going on from the checkpoint, if any, would overwrite another run."""
        if checkpoint is not None:
            checkpoint.settings.check_same(self.settings, self.path)
        elif self.best_model.exists() or self.last_model.exists():
            raise ValueError(
                f"{self.path} holds a model but no checkpoint, so training would overwrite it. "
                "Choose another `output_dir`."
            )

    def tidy(self) -> None:
        """Clears a killed run's drafts."""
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
            rows: list[Any] = [records[0].keys(), *(record.values() for record in records)]
            draft.write_text(results.csv_text(rows), encoding="utf-8", newline="")


def _tensorboard_writer() -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError as error:
        raise ValueError(
            "Writing to TensorBoard needs its package: pip install tensorboard."
        ) from error
    return Writer
