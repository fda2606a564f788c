"""A whole training run: data, epochs, validation, checkpoints and the best model."""

import contextlib
import dataclasses
import hashlib
import inspect
import json
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tqdm.auto

from tf_freqrobust import distribute, models, results
from tf_freqrobust.attacks import Attack
from tf_freqrobust.data import Source, TrainingBatches
from tf_freqrobust.distribute import engine
from tf_freqrobust.results.directory import locked
from tf_freqrobust.results.files import PathLike
from tf_freqrobust.results.settings import Settings
from tf_freqrobust.training import checkpoints, exposure, fine_tuning, history
from tf_freqrobust.training.adaptive import AdaptiveTrainer
from tf_freqrobust.training.checkpoints import Checkpoint, Record
from tf_freqrobust.training.outputs import Outputs
from tf_freqrobust.training.recipe import Optimizer, Recipe
from tf_freqrobust.training.trainer import StandardTrainer
from tf_freqrobust.training.wrapper import seek_higher_accuracy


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
    preprocessing: Mapping[str, Any] | None = None,
    validation: Source | None = None,
    strategy: distribute.Strategy | None = None,
    trainer: Callable[..., StandardTrainer] | None = None,
    optimizer: Optimizer | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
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
        preprocessing: Keywords of `models.with_preprocessing`, through which the model gets the
            threat's [0, 1] images. It is saved without them, and so keeps its own inputs.
        validation: By default, `recipe.validation_size` images are held out of `data`.
        strategy: From `distribute.strategy`; by default, the one whose scope this is.
        trainer: A trainer's class, in place of the recipe's method. It is called with the model,
            the threat and `StandardTrainer`'s keywords, so `functools.partial` can add others.
        optimizer: A Keras optimiser with its own rate, in place of the recipe's; or a function
            that makes one from the recipe's schedule, such as `keras.optimizers.AdamW`.
        callbacks: Keras callbacks, which see the run as one `fit`. On resuming they start afresh.
        settings: Further JSON values that a resumed run must share, such as the model's name.
        tensorboard: Also writes the history to `tensorboard/`.
        verbose: Shows progress, and prints a line for each epoch.

    Raises:
        ValueError: The directory is in use or holds another run, or the weights became NaN.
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
    if isinstance(trainer, keras.Model) or isinstance(optimizer, str):
        raise ValueError(
            "`trainer` must be a class such as fr.TradesTrainer, and `optimizer` such as "
            f"keras.optimizers.AdamW(1e-3). Received: {trainer!r} and {optimizer!r}."
        )
    if preprocessing is not None and recipe.threat.value_range != (0, 1):
        raise ValueError("`preprocessing` starts from [0, 1], so the threat must have that range.")
    engine.check_can_feed(strategy)
    path = Path(output_dir).expanduser()
    with locked(path) if distribute.is_chief(strategy) else contextlib.nullcontext():
        checkpoint, given = checkpoints.latest(path), recipe.chosen()
        if checkpoint:  # A default may have changed since the run began.
            unchosen = recipe.get_config().keys() - {"threat", *given}
            recipe = dataclasses.replace(recipe, **checkpoint.settings.defaults(unchosen))
        data, validation = _split(data, validation, recipe)
        with strategy.scope(), _precision(recipe.precision):
            keras.utils.set_random_seed(recipe.seed)
            run = _Training(data, validation, recipe, strategy, verbose)
            model = run.adopt(build_model(), preprocessing)
            run.prepare(model, augment and augment(), trainer, optimizer)
        own = dict(settings or {})
        if trainer:
            own["trainer"] = _trainer_settings(run.trainer)
        if optimizer:
            own["own_optimizer"] = _plain_settings(run.trainer.optimizer)
        identity = Settings(run.identity() | own, [*given, *own])
        outputs = Outputs(path, identity, data.class_names, tensorboard)
        return run.finish(outputs, checkpoint, callbacks)


def _split(data: Source, validation: Source | None, recipe: Recipe) -> tuple[Source, Source]:
    data = exposure.with_digest(data)
    if validation is None:
        return data.split(recipe.validation_size, recipe.seed)
    if data.class_names and validation.class_names not in (None, data.class_names):
        raise ValueError("`validation` must have the classes of `data`, in the same order.")
    return data, exposure.with_digest(validation)


class _Training:
    def __init__(
        self,
        data: Source,
        validation: Source,
        recipe: Recipe,
        strategy: distribute.Strategy,
        verbose: bool,
    ) -> None:
        self.data = data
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
        self.records: list[Record] = []

    def adopt(self, model: keras.Model, preprocessing: Mapping[str, Any] | None) -> keras.Model:
        """Records in the model which images it sees and in what form. Returns what to train."""
        self.model, self.own_settings = model, fine_tuning.LayerSettings.of(model)
        if self.recipe.fine_tune and (said := fine_tuning.prepare(model, self.recipe.keep_frozen)):
            self._say(said)
        earlier = exposure.trainings_of(model)
        self.notes = [
            n for n in exposure.notes(self.validation, earlier) if n == exposure.TRAINED_ON
        ]
        models.set_training_data(model, [*earlier, exposure.record(self.data, self.validation)])
        value_range, resizing = self.recipe.threat.value_range, self.data.resizing
        models.records.set_inputs(model, value_range, resizing, preprocessing)
        if preprocessing is None:
            return model
        return models.with_preprocessing(model, **preprocessing, input_shape=self.data.image_shape)

    def prepare(self, model: keras.Model, augment: Any, trainer: Any, optimizer: Any) -> None:
        """Makes the trainer and all its variables."""
        self.trainer = self.recipe.trainer(model, len(self.batches), augment, trainer, optimizer)
        # A full batch with the highest label: every variable then exists, ready to be restored.
        rows = np.full(self.recipe.batch_size, np.argmax(self.data.labels))
        images, labels = self.data.take(rows).arrays(self.recipe.threat.value_range)
        self.trainer.prepare(images, labels, self.recipe.batch_size)

    def identity(self) -> dict[str, Any]:
        """What must be the same for a run to go on: all that decides the weights."""
        model = self.trainer.model
        shapes = str([tuple(weight.shape) for weight in model.weights])
        return {
            **self.recipe.get_config(),
            "data": self.batches.source.fingerprint(),
            "validation": self.validation.fingerprint(),
            "contents": exposure.contents(self.data, self.validation),
            "weights": {
                "count": model.count_params(),
                "shapes": hashlib.sha256(shapes.encode()).hexdigest()[:12],
            },
            "augment": {
                f"{index}.{type(layer).__name__}": _plain_settings(layer)
                for index, layer in enumerate(self.trainer.augment)
            },
        }

    def finish(
        self, outputs: Outputs, checkpoint: Checkpoint | None, callbacks: Sequence[Any]
    ) -> Outcome:
        outputs.check_may_write(checkpoint)
        self.records = checkpoint.records if checkpoint else []
        if len(set(engine.worker_values(self.strategy, len(self.records)))) > 1:
            raise ValueError(
                f"The workers see different checkpoints in {outputs.path}. "
                "The output directory must be on a file system that they share."
            )
        self._as_chief(outputs, outputs.tidy)
        epochs = len(self.records) if checkpoint and checkpoint.stopped else self.recipe.epochs
        if checkpoint:
            checkpoint.restore(self.trainer)
            done = len(self.records)
            complete = f"All {done} epochs are already done"
            self._say(f"Resuming from epoch {done}" if done < epochs else complete)
            self._as_chief(outputs, lambda: self._publish(outputs))
        if len(self.records) < epochs:
            self._fit(outputs, callbacks)
        if self.is_chief and not outputs.best_model.exists():
            raise ValueError(
                f"{outputs.best_model} is gone, and the checkpoint holds only the last epoch. Put "
                f"it back, use {outputs.last_model}, or train afresh in another `output_dir`."
            )
        return Outcome(
            self._history(),
            history.best_epoch(self.records, self.recipe),
            outputs.best_model,
            outputs.last_model,
            history.collapse_of(self.records, self.recipe),
            self.validation,
        )

    def _fit(self, outputs: Outputs, callbacks: Sequence[Any]) -> None:
        """Each epoch is a `fit` of its own, so the user's callbacks are driven from here."""
        epochs, steps, collapse = self.recipe.epochs, len(self.batches), None
        seek_higher_accuracy(callbacks)
        hooks = keras.callbacks.CallbackList(
            list(callbacks), model=self.trainer, epochs=epochs, steps=steps, verbose=0
        )
        hooks.on_train_begin()
        for epoch in range(len(self.records), epochs):
            hooks.on_epoch_begin(epoch)
            self.records.append(self._epoch(epoch, hooks))
            hooks.on_epoch_end(epoch, dict(self.records[-1]))
            self._as_chief(outputs, lambda: outputs.save(self.trainer, self.records))
            self._as_chief(outputs, lambda: self._publish(outputs))
            self._say(history.describe(self.records[-1], self.recipe))
            if not collapse and (collapse := history.collapse_of(self.records, self.recipe)):
                warnings.warn(collapse, RuntimeWarning, stacklevel=4)
            if self.trainer.stop_training:
                break
        hooks.on_train_end(dict(self.records[-1]))

    def _epoch(self, epoch: int, hooks: keras.callbacks.CallbackList) -> Record:
        start, steps = time.perf_counter(), len(self.batches)
        rate = float(self.trainer.optimizer.learning_rate)
        title, hidden = f"Epoch {epoch + 1}/{self.recipe.epochs}", None if self.verbose else True
        with tqdm.auto.tqdm(
            desc=title, total=steps, unit="step", leave=False, disable=hidden
        ) as bar:
            progress = keras.callbacks.LambdaCallback(
                on_train_batch_begin=lambda *_, **__: bar.update()
            )
            relay = keras.callbacks.LambdaCallback(
                on_train_batch_begin=hooks.on_train_batch_begin,
                on_train_batch_end=hooks.on_train_batch_end,
            )
            fitted = self.trainer.fit(
                engine.feed(self.strategy, self.batches, epoch),
                steps_per_epoch=steps,
                shuffle=False,
                callbacks=[progress, relay] if hooks.callbacks else [progress],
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
        record = {
            "epoch": epoch + 1,
            "learning_rate": rate,
            **{name: float(fitted.history[name][0]) for name in ("loss", "accuracy")},
            **{f"val_{n}": float(validated[n]) for n in ("loss", "accuracy", "robust_accuracy")},
            "seconds": round(time.perf_counter() - start, 2),
        }
        if isinstance(self.trainer, AdaptiveTrainer):
            record["attack_steps"] = float(self.trainer.attack_steps.numpy())
        return record

    def _history(self) -> results.Result:
        provenance = {"data": self.validation.provenance, "model": self.model.name}
        result = history.as_result(self.records, self.recipe, len(self.validation), provenance)
        return result.replace(notes=[*self.notes, *result.notes])

    def _publish(self, outputs: Outputs) -> None:
        with fine_tuning.with_settings(self.model, self.own_settings):
            outputs.publish(self.model, self.records, self._history())

    def _as_chief(self, outputs: Outputs, write: Callable[[], None]) -> None:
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
                f"Could not write to {outputs.path}: {reason}. Any earlier checkpoint is whole. "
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


def _trainer_settings(trainer: StandardTrainer) -> dict[str, Any]:
    """Its class, and those of its arguments that are plain values or an attack."""
    arguments = inspect.signature(type(trainer)).parameters.keys() - {"name"}
    values = {name: getattr(trainer, name, None) for name in arguments}
    plain = {n: repr(v) for n, v in values.items() if isinstance(v, int | float | str | Attack)}
    return {"class": type(trainer).__name__, "settings": plain}


def _plain_settings(layer: Any) -> dict[str, Any]:
    config = {
        key: value for key, value in layer.get_config().items() if key not in ("name", "dtype")
    }
    return dict(json.loads(json.dumps(config, default=lambda value: type(value).__name__)))
