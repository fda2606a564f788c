"""The Keras side of a trainer: `compile`, `fit` and saving, around a classifier."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_freqrobust.backend import Tensor
from tf_freqrobust.data import checks
from tf_freqrobust.distribute import engine
from tf_freqrobust.layers.compiled_keras import declare_xla_support
from tf_freqrobust.runner import Runner
from tf_freqrobust.threat import Geometry, Threat
from tf_freqrobust.training import batches, inputs
from tf_freqrobust.training.inner_augmentation import InnerAugmentation
from tf_freqrobust.training.objective import Head, Objective

_ACCURACIES = (
    *("accuracy", "weighted_accuracy"),
    *("val_accuracy", "val_weighted_accuracy", "val_robust_accuracy"),
)


@dataclasses.dataclass(frozen=True)
class Geometries:
    """The threat for compiled code. Validation allows every frequency."""

    training: Geometry
    validation: Geometry


class Wrapper(engine.Steps):
    """Checks the model, the loss and the data before Keras traces a step.

    An error inside a trace is hard to read, and on JAX it leaves the model without its weights.

    Attributes:
        classifier: The model with its best route to a gradient, for attacks in a training step.
        validated: The same for validation, which averages over the draws of a random model.
        inner_augmentation: The model's own augmentation layers, where they would undo an attack.
        judge: The logits by which the model's answers are judged in validation.
    """

    jit_compile: bool
    perturbs = False
    """Whether training attacks the images, and so cannot do without their gradient."""

    def __init__(
        self,
        model: keras.Model,
        threat: Threat | None,
        value_range: tuple[float, float],
        name: str | None,
    ) -> None:
        if not isinstance(model, keras.Model) or isinstance(model, Wrapper):
            raise ValueError(f"`model` must be a Keras classifier. Received: {model!r}.")
        super().__init__(name=name, dtype="float32")
        if getattr(model, "distribute_strategy", None) is not getattr(
            self, "distribute_strategy", None
        ):
            raise ValueError(
                "`model` and its trainer must be made under the same strategy. Build the model, "
                "wrap it and compile it inside one `with strategy.scope():`."
            )
        self.model, self.threat = declare_xla_support(model), threat
        self.inner_augmentation = InnerAugmentation()
        self.guard = inputs.Guard(value_range)
        self.is_evaluating = False
        self._is_fitting = False
        self._examined = ""

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        model = self.classifier.model if self._examined else self.model
        return model(images, training=training)

    @property
    def variables(self) -> list[keras.Variable]:
        return super().variables + self.scratch_variables()

    def scratch_variables(self) -> list[keras.Variable]:
        """State of the steps that is no weight, so that `weights` are the classifier's alone."""
        return [self.guard.worst]

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        metrics: Sequence[Any] | None = None,
        weighted_metrics: Sequence[Any] | None = None,
        auto_scale_loss: bool = True,
        **options: Any,
    ) -> None:
        """As Keras' `compile`. The loss defaults to cross-entropy; accuracy is always reported."""
        if options.pop("loss_weights", None) is not None:
            raise ValueError("`loss_weights` is for several outputs, and a classifier has one.")
        self.objective, self._examined = Objective(loss), ""
        self._may_drop_xla = options.get("jit_compile", "auto") == "auto"
        with self.home_scope():
            shape = getattr(self.model, "input_shape", None)
            if isinstance(shape, tuple) and len(shape) == 4 and None not in shape[1:]:
                low, high = np.nan_to_num(self.guard.value_range, neginf=0, posinf=1)
                self._examine(np.random.default_rng(0).uniform(low, high, (2, *shape[1:])), None)
            optimizer = keras.optimizers.get(optimizer)
            is_scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer | None)
            if auto_scale_loss and not is_scaled and _uses_float16(self.model):
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            weighted = [
                self._accuracy("weighted_accuracy") if _is_accuracy(metric) else metric
                for metric in _as_list(weighted_metrics)
            ]
            others = [metric for metric in _as_list(metrics) if not _is_accuracy(metric)]
            super().compile(
                optimizer,
                metrics=[self._accuracy("accuracy"), *others],
                weighted_metrics=weighted or None,
                **options,
            )

    def _accuracy(self, name: str) -> keras.Metric:
        # Keras' own would depend on the labels' spelling, and cut a single logit at 0.5.
        def is_correct(labels: Tensor, outputs: Tensor) -> Tensor:
            targets = batches.as_targets(labels, self.head.classes)
            return batches.is_correct(self.head.scores(outputs), targets)

        return keras.metrics.MeanMetricWrapper(is_correct, name=name)

    def _examine(self, images: np.ndarray, threat: Threat | None) -> None:
        """`compile` has only noise, on which it finds the outputs. The data tests the gradient."""
        if (key := f"{images.shape[1:]} {threat}") == self._examined:
            return
        value_range = threat.value_range if threat else self.guard.value_range
        runner = Runner(self.model, value_range=value_range, threat=threat, progress=False)
        found = runner.examine(images)
        # An untrained model's one logit can pass for a probability, so there the loss decides.
        is_certain = found.columns > 1 or found.classifier.squashed
        expects_probabilities = self.objective.settings.get("from_logits") is False
        probabilities = found.classifier.probabilities and (is_certain or expects_probabilities)
        self.head = Head(found.columns, probabilities)
        self.objective.check(self.head)

        route = found.classifier
        if threat is not None:
            if self.perturbs:
                runner.training_geometry(threat)
                self.inner_augmentation = InnerAugmentation.find(
                    runner.model, images.shape[1:], value_range
                )
            route = next(iter(runner.gradient.routes), route)
            self.has_whole_gradient = not runner.gradient.is_incomplete
            self.geometries = Geometries(*map(runner.geometry, (threat, threat.unrestricted())))
            if self._may_drop_xla and self.jit_compile and not runner.gradient_compiles(images):
                self.jit_compile = False
        self.judge, self.validated = (
            each.replace(model=runner.model, probabilities=probabilities)
            for each in (found.classifier, route)
        )
        self.classifier, self._examined = self.validated.single_draw, key

    def prepare(self, x: Any, y: Any = None, batch_size: int | None = None) -> Any:
        """Checks `fit`'s data and creates every variable. Returns what to use for `x`."""
        if not self.compiled:
            raise ValueError("Call `compile()` before training or evaluating.")
        x, seen = self._check_data(x, y, batch_size)
        self.example = inputs.DataPreview(seen.images[:2].copy(), seen.labels[:2], seen.batch_size)
        with self.home_scope():
            if not self.built:
                self.build((None, *seen.images.shape[1:]))
            if not self.is_evaluating:
                self.prepare_training(seen.batch_size, seen.images.shape[1:])
        return x

    def _check_data(
        self, x: Any, y: Any = None, batch_size: int | None = None
    ) -> tuple[Any, inputs.DataPreview]:
        with self.home_scope():
            x, seen = inputs.preview(x, y, batch_size)
            images = checks.clip_overshoot(seen.images, self.guard.value_range)
            self._examine(checks.check_images(images, self.guard.value_range), self.threat)
        inputs.check_labels(seen.labels, self.head.classes)
        return x, seen

    def prepare_training(self, batch_size: int, image_shape: tuple[int, ...]) -> None:
        """Creates the variables that only training needs."""
        if not self.trainable_variables:
            raise ValueError("`model` has no trainable weights. Set `model.trainable = True`.")
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def example_batch(self) -> tuple[np.ndarray, np.ndarray]:
        """Images and labels with which Keras can build the metrics."""
        return self.example.images, self.example.labels

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As Keras' `fit`. Images out of range and labels that are no class are refused."""
        named = _by_name(super().fit, args, kwargs)
        x, size, steps = named["x"], named.get("batch_size"), named.get("steps_per_epoch")
        if not size and steps and hasattr(x, "shape"):
            size = math.ceil(len(x) / steps)
        named["x"] = self.prepare(x, named.get("y"), size)
        if isinstance(validation := named.get("validation_data"), tuple | list):
            self._check_data(*validation[:2])
        elif validation is not None:
            named["validation_data"] = self._check_data(validation)[0]
        if not named.get("validation_split"):
            named |= self._batched(named, size or inputs.KERAS_BATCH_SIZE)
        if isinstance(callbacks := named.get("callbacks"), keras.callbacks.CallbackList):
            callbacks.callbacks.insert(0, self.guard)
        else:
            named["callbacks"] = [self.guard, *_as_list(callbacks)]
        seek_higher_accuracy(getattr(callbacks, "callbacks", _as_list(callbacks)))
        self.guard.set_model(self)
        self._is_fitting = True
        try:
            with self.running_scope():
                return super().fit(**named)
        finally:
            self._is_fitting = False

    def _batched(self, named: dict[str, Any], size: int) -> dict[str, Any]:
        """The arguments of `fit` that change where the backend batches arrays sooner than Keras."""
        changes: dict[str, Any] = {}
        arrays = [named[key] for key in ("x", "y", "sample_weight") if named.get(key) is not None]
        shuffle, validation = named.get("shuffle", True), named.get("validation_data")
        validation_size = named.get("validation_batch_size") or size
        if isinstance(shuffle, bool) and (x := self.as_batches(arrays, size, shuffle)) is not None:
            changes = dict.fromkeys(("y", "sample_weight", "batch_size"))
            changes |= {"x": x, "shuffle": False, "validation_batch_size": validation_size}
        if isinstance(validation, tuple | list):
            batched = self.as_batches(validation, validation_size, shuffle=False)
            changes["validation_data"] = validation if batched is None else batched
        return changes

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """As Keras' `evaluate`: the loss and metrics on clean images, then the robust accuracy."""
        return self._checked(super().evaluate, _by_name(super().evaluate, args, kwargs), True)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        step = super().train_on_batch
        return self._checked(step, _by_name(step, (x, y, *args), kwargs), False)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        step = super().test_on_batch
        return self._checked(step, _by_name(step, (x, y, *args), kwargs), True)

    def _checked(self, method: Callable[..., Any], named: dict[str, Any], evaluating: bool) -> Any:
        self.is_evaluating = evaluating
        try:
            if not self._is_fitting:  # `fit` has checked its validation data, and holds on to it.
                x = named["x"]
                named["x"] = self.prepare(
                    x, named.get("y"), len(x) if hasattr(x, "shape") else None
                )
            with self.running_scope():
                logs = method(**named)
        finally:
            self.is_evaluating = False
        self.guard.check()
        return logs

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Saves the bare classifier, so that what `ModelCheckpoint` writes loads anywhere."""
        self.model.save(*args, **kwargs)

    def load_weights(self, filepath: str | Path, *args: Any, **kwargs: Any) -> None:
        """Reads what `save_weights` wrote, or the classifier's weights from what `save` wrote."""
        owner: Any = self.model if str(filepath).endswith(".keras") else super()
        owner.load_weights(filepath, *args, **kwargs)


def seek_higher_accuracy(callbacks: Iterable[keras.callbacks.Callback]) -> None:
    """Keras' callbacks know which way is better only for Keras' own metrics, so ours are told."""
    for callback in callbacks:
        is_ours = getattr(callback, "monitor", None) in _ACCURACIES
        if is_ours and getattr(callback, "mode", None) == "auto":
            callback.mode = "max"


def _by_name(method: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    named = inspect.signature(method).bind(*args, **kwargs).arguments
    return named.pop("kwargs", {}) | named


def _as_list(items: Any) -> list[Any]:
    return [item for item in keras.tree.flatten(items) if item is not None]


def _is_accuracy(metric: Any) -> bool:
    return getattr(metric, "name", metric) == "accuracy"


def _uses_float16(layer: keras.Layer) -> bool:
    return layer.compute_dtype == "float16" or any(map(_uses_float16, getattr(layer, "layers", [])))
