"""A whole training run: data, epochs, validation, checkpoints and the best model."""

import contextlib
import dataclasses
import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tqdm.auto

from tf_freqrobust import distribute, results
from tf_freqrobust.data import Source, TrainingBatches
from tf_freqrobust.distribute import engine
from tf_freqrobust.results.files import PathLike
from tf_freqrobust.training import history
from tf_freqrobust.training.checkpoints import Record
from tf_freqrobust.training.directory import RunDirectory
from tf_freqrobust.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What `train` leaves. `validation` is the data that no weight was trained on."""

    history: results.Result
    best_epoch: int
    model_path: Path
    last_path: Path
    collapse: str | None
    validation: Source


def train(
    build_model: Callable[[], keras.Model],
    data: Source,
    recipe: Recipe,
    output_dir: PathLike,
    *,
    augment: Callable[[], Any] | None = None,
    validation: Source | None = None,
    strategy: distribute.Strategy | None = None,
    settings: Mapping[str, Any] | None = None,
    tensorboard: bool = False,
    verbose: bool = True,
) -> Outcome:
    """Trains a classifier into `output_dir`, or goes on from the last epoch finished there.

    It leaves `model.keras` (the best on validation), `last.keras`, `checkpoints/`, `history.csv`
    and the result "history". A resumed run ends as it would have if left alone.

    Args:
        build_model: Returns the classifier. It is called under the recipe's seed and precision.
        data: The training images.
        recipe: How to train.
        output_dir: With several workers, a directory that all can read. Only the chief writes.
        augment: Returns a layer or a list of layers, for the trainer's `augment`.
        validation: By default, `recipe.validation_size` images are held out of `data`.
        strategy: From `distribute.strategy`; by default, the one whose scope this is.
        settings: Further JSON values that a resumed run must share, such as the model's name.
        tensorboard: Also writes the history to `tensorboard/`.
        verbose: Shows progress, and prints a line for each epoch.

    Raises:
        ValueError: The directory holds a run with other settings, or the weights became NaN.
        OSError: The directory could not be written. The last checkpoint is whole.

    >>> import tempfile
    >>> data = fr.data.Source.from_arrays(np.zeros((20, 8, 8, 1), "uint8"), np.arange(20) % 2)
    >>> recipe = Recipe(threat=fr.Threat("linf", 0.1), method="fgsm_rs", epochs=2, batch_size=8)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     outcome = train(
    ...         lambda: fr.models.small_cnn((8, 8, 1), 2), data, recipe, folder, verbose=False)
    >>> outcome.history.values.shape
    (2, 3)
    """
    strategy = strategy or engine.current_strategy()
    if not isinstance(data, Source) or not isinstance(validation, Source | None):
        raise ValueError(
            "`data` and `validation` must be Sources, from fr.data.load or Source.from_arrays. "
            f"Received: {type(data).__name__} and {type(validation).__name__}."
        )
    if recipe.batch_size % strategy.num_replicas_in_sync:
        raise ValueError(
            f"`batch_size` must be a multiple of the {strategy.num_replicas_in_sync} replicas. "
            f"Received: {recipe.batch_size}."
        )
    if validation is None:
        data, validation = data.split(recipe.validation_size, recipe.seed)
    elif None not in (names := (data.class_names, validation.class_names)) and len(set(names)) > 1:
        raise ValueError("`validation` must have the classes of `data`, in the same order.")
    with strategy.scope(), _precision(recipe.precision):
        keras.utils.set_random_seed(recipe.seed)
        run = _Run(
            build_model(), augment and augment(), data, validation, recipe, strategy, verbose
        )
    identity = {**run.identity(), **(settings or {})}
    return run.finish(RunDirectory(Path(output_dir), identity, data.class_names, tensorboard))


class _Run:
    def __init__(
        self,
        model: keras.Model,
        augment: Any,
        data: Source,
        validation: Source,
        recipe: Recipe,
        strategy: distribute.Strategy,
        verbose: bool,
    ) -> None:
        self.recipe, self.strategy, self.validation = recipe, strategy, validation
        self.is_chief = distribute.is_chief(strategy)
        self.verbose = verbose and self.is_chief
        value_range = recipe.threat.value_range
        self.batches = TrainingBatches(
            data if recipe.crop == "resized_crop" else data.cached(),
            recipe.batch_size,
            seed=recipe.seed,
            augment=recipe.crop,
            value_range=value_range,
            shard=distribute.shard(strategy),
        )
        self.held_out = TrainingBatches(
            validation.cached(), recipe.batch_size, value_range=value_range, drop_remainder=False
        )
        self.trainer = recipe.trainer(model, len(self.batches), augment)
        # A full batch with the highest label: every variable then exists, ready to be restored.
        rows = np.full(recipe.batch_size, np.argmax(data.labels))
        images, labels = data.take(rows).arrays(value_range)
        self.trainer.prepare(images, labels, recipe.batch_size)
        self.records: list[Record] = []

    def identity(self) -> dict[str, Any]:
        """What must be the same for a run to go on: all that decides the weights."""
        model = self.trainer.model
        shapes = str([tuple(weight.shape) for weight in model.weights])
        return {
            **self.recipe.get_config(),
            "data": self.batches.source.fingerprint(),
            "validation": self.validation.fingerprint(),
            "weights": {
                "count": model.count_params(),
                "shapes": hashlib.sha256(shapes.encode()).hexdigest()[:12],
            },
            "augment": {
                f"{index}.{type(layer).__name__}": _plain_settings(layer)
                for index, layer in enumerate(self.trainer.augment)
            },
        }

    def finish(self, directory: RunDirectory) -> Outcome:
        checkpoint = directory.resumable()
        self.records = checkpoint.records if checkpoint else []
        if len(set(engine.worker_values(self.strategy, len(self.records)))) > 1:
            raise ValueError(
                f"The workers see different checkpoints in {directory.path}. "
                "The output directory must be on a file system that they share."
            )
        self._as_chief(directory, directory.tidy)
        if checkpoint:
            checkpoint.restore(self.trainer)
            done = len(self.records)
            complete = f"All {done} epochs are already done"
            self._say(f"Resuming from epoch {done}" if done < self.recipe.epochs else complete)
            self._as_chief(directory, lambda: self._publish(directory))
        collapse = None
        for epoch in range(len(self.records), self.recipe.epochs):
            self.records.append(self._epoch(epoch))
            self._as_chief(directory, lambda: directory.save(self.trainer, self.records))
            self._as_chief(directory, lambda: self._publish(directory))
            self._say(history.describe(self.records[-1], self.recipe))
            if not collapse and (collapse := history.collapse_of(self.records, self.recipe)):
                warnings.warn(collapse, RuntimeWarning, stacklevel=3)
        return Outcome(
            self._history(),
            history.best_epoch(self.records, self.recipe),
            directory.best_model,
            directory.last_model,
            history.collapse_of(self.records, self.recipe),
            self.validation,
        )

    def _epoch(self, epoch: int) -> Record:
        start, steps = time.perf_counter(), len(self.batches)
        rate = float(self.trainer.optimizer.learning_rate)
        title, hidden = f"Epoch {epoch + 1}/{self.recipe.epochs}", None if self.verbose else True
        with tqdm.auto.tqdm(
            desc=title, total=steps, unit="step", leave=False, disable=hidden
        ) as bar:
            progress = keras.callbacks.LambdaCallback(
                on_train_batch_begin=lambda *_, **__: bar.update()
            )
            fitted = self.trainer.fit(
                engine.feed(self.strategy, self.batches, epoch),
                steps_per_epoch=steps,
                shuffle=False,
                callbacks=[progress],
                verbose=0,
            )
            if not all(np.isfinite(weights).all() for weights in self.trainer.get_weights()):
                raise ValueError(
                    f"The weights became NaN or infinite in epoch {epoch + 1}. "
                    f"Lower `learning_rate`, which is {self.recipe.learning_rate:g}."
                )
            bar.set_postfix_str("validating")
            validated = self.trainer.evaluate(
                engine.feed(self.strategy, self.held_out, 0),
                steps=len(self.held_out),
                return_dict=True,
                verbose=0,
            )
        return {
            "epoch": epoch + 1,
            "learning_rate": rate,
            **{name: float(fitted.history[name][0]) for name in ("loss", "accuracy")},
            **{f"val_{n}": float(validated[n]) for n in ("loss", "accuracy", "robust_accuracy")},
            "seconds": round(time.perf_counter() - start, 2),
        }

    def _history(self) -> results.Result:
        provenance = {"data": self.validation.provenance, "model": self.trainer.model.name}
        return history.as_result(self.records, self.recipe, len(self.validation), provenance)

    def _publish(self, directory: RunDirectory) -> None:
        directory.publish(self.trainer.model, self.records, self._history())

    def _as_chief(self, directory: RunDirectory, write: Callable[[], None]) -> None:
        """The chief writes while the others wait. If it cannot, they all stop."""
        failure = None
        try:
            if self.is_chief:
                write()
        except OSError as error:
            failure = error
        if any(engine.worker_values(self.strategy, int(failure is not None))):
            reason = (failure.strerror or failure) if failure else "the chief failed"
            raise OSError(
                f"Could not write to {directory.path}: {reason}. Any earlier checkpoint is whole. "
                "Free some space or mend the path, then start the same run again to resume."
            ) from failure

    def _say(self, message: str) -> None:
        if self.verbose:
            print(message, flush=True)


@contextlib.contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _plain_settings(layer: keras.Layer) -> dict[str, Any]:
    config = {
        key: value for key, value in layer.get_config().items() if key not in ("name", "dtype")
    }
    return dict(json.loads(json.dumps(config, default=lambda value: type(value).__name__)))
