"""The trainer under all others: it augments, updates the weights, and validates."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_freqrobust import attacks, backend
from tf_freqrobust.attacks.batch import check_runs_in_step
from tf_freqrobust.attacks.losses import cross_entropy_odds
from tf_freqrobust.backend import Tensor
from tf_freqrobust.backend.shared import seed_variables
from tf_freqrobust.classifier import Prediction
from tf_freqrobust.distribute import engine
from tf_freqrobust.layers import augmentations
from tf_freqrobust.layers.compiled_keras import declare_xla_support
from tf_freqrobust.threat import Threat
from tf_freqrobust.training import batches
from tf_freqrobust.training.batches import Batch
from tf_freqrobust.training.objective import penalties
from tf_freqrobust.training.wrapper import Wrapper

Logs = dict[str, Tensor]
Fit = tuple[Tensor, Tensor]
"""This replica's share of the loss, and the model's outputs."""


class StandardTrainer(Wrapper):
    """Trains a classifier on unperturbed images. The other trainers take these arguments too.

    `compile` and `fit` as usual; the loss defaults to cross-entropy. The classifier's own weights
    are trained. In the logs, `accuracy` is on the images trained on, `val_accuracy` on clean
    ones, and `val_robust_accuracy` under `validation_attack` with every frequency allowed.

    Args:
        model: A Keras classifier that returns logits or probabilities.
        threat: Gives the images' range, and what validation attacks. Without it there is no
            robust accuracy.
        augment: A layer or a list of layers, applied in the compiled step before any attack:
            `APR`, `RandomFrequencyDrop`, or Keras' own, `MixUp` and `CutMix` included.
            Augmentation layers inside the model come next, and also before the attack.
        keep_clean: Trains on each batch both with and without its last augmentation. By default
            only APR-P and APR-SP do, as in their paper. Here the loss is the sum of the halves'
            means; in the adversarial trainers it is one mean.
        validation_attack: A PGD of several steps; by default 20.
        seed: Seeds the attacks' random starts.

    >>> model = fr.models.small_cnn((8, 8, 1), classes=2, width=2)
    >>> trainer = fr.StandardTrainer(model, augment=keras.layers.MixUp())
    >>> trainer.compile("adam")
    >>> sorted(trainer.fit(np.zeros((4, 8, 8, 1)), np.arange(4) % 2, verbose=0).history)
    ['accuracy', 'loss']
    """

    def __init__(
        self,
        model: keras.Model,
        threat: Threat | None = None,
        *,
        augment: keras.Layer | Sequence[keras.Layer] | None = None,
        keep_clean: bool | None = None,
        validation_attack: attacks.PGD | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(threat, Threat) and (self.perturbs or threat is not None):
            raise ValueError(
                "`threat` must be a Threat, such as fr.Threat('linf', 8 / 255). "
                f"Received: {threat!r}."
            )
        validation_attack = validation_attack or attacks.PGD(steps=20)
        if type(validation_attack) is not attacks.PGD or validation_attack.steps < 2:
            raise ValueError(
                "`validation_attack` must be a PGD of several steps, since a model can learn to "
                f"fool a single one. Received: {validation_attack!r}."
            )
        check_runs_in_step("validation_attack", validation_attack)
        layers = _as_layers(augment)
        if keep_clean and not layers:
            raise ValueError("`keep_clean` needs an augmentation. Received: augment=None.")
        super().__init__(model, threat, _value_range(threat, layers), name=name)
        self.validation_attack = validation_attack
        self.augment = layers
        self._doubling_layer = _doubling_layer(layers, keep_clean)
        self.copies = 1 if self._doubling_layer is None else 2
        self.generator = keras.random.SeedGenerator(seed)
        if threat is not None:
            self.robust_accuracy = keras.metrics.Mean(name="robust_accuracy")

    def build(self, input_shape: Sequence[int | None]) -> None:
        for layer in self.augment:
            if not layer.built:
                layer.build(input_shape)

    def learn(self, images: Tensor, labels: Tensor, weights: Tensor | None) -> Logs:
        """One training step."""
        seeds = [seed for layer in (self.model, *self.augment) for seed in seed_variables(layer)]
        with batches.own_randomness([self.generator.state, *seeds]):
            batch = self._augmented(self._admit(images, labels, weights))
            with self.inner_augmentation.switched_off():
                loss, outputs = self.train_on(batch)
        batches.average_statistics(self.model)
        return self._record(batch, loss, outputs)

    def train_on(self, batch: Batch) -> Fit:
        """Updates the weights. This is what the trainers differ in."""
        return self.update(functools.partial(self.fit_of, batch), batch.images)[0]

    def update(
        self, fit_of: Callable[[Tensor], Fit], images: Tensor, differentiate_images: bool = False
    ) -> tuple[Fit, Tensor]:
        """One optimiser step on `fit_of(images)`. The same backward pass can reach the images."""

        def objective(images: Tensor) -> tuple[Tensor, Fit]:
            fit = fit_of(images)
            return fit[0], fit

        return engine.update_weights(self, objective, images, differentiate_images)

    def fit_of(self, batch: Batch, images: Tensor) -> Fit:
        """The compiled loss on `images`, in training mode."""
        prediction = self.classifier.predict(images, training=True)
        return self.share_of_loss(batch, prediction), prediction.outputs

    def share_of_loss(self, batch: Batch, prediction: Prediction) -> Tensor:
        """The weighted loss and the regularisers, such that the replicas' shares add up."""
        spelling = None if batch.mixed else batch.labels
        losses = self.objective(prediction, batch.targets, spelling)
        return self.share_of(batch, losses) + penalties(self.model) / engine.replica_count()

    def share_of(self, batch: Batch, losses: Tensor) -> Tensor:
        """Reduces the examples' losses over the global batch, however unevenly it is split."""
        divisor = ops.cast(batch.total * batch.copies, "float32")
        reduction = self.objective.settings.get("reduction", "mean")
        if reduction == "mean_with_sample_weight":
            divisor = engine.replica_sum(ops.sum(batch.weights))
        elif reduction in ("sum", "none", None):
            divisor = 1.0
        halves = 1 if self.perturbs else batch.copies
        return halves * ops.divide_no_nan(ops.sum(batch.weights * losses), divisor)

    def validate(self, images: Tensor, labels: Tensor, weights: Tensor | None) -> Logs:
        """One validation step. It changes no weight and no random state of the training."""
        batch = self._admit(images, labels, weights)
        prediction = self.classifier.predict(batch.images)
        logs = self._record(batch, self.share_of_loss(batch, prediction), prediction.outputs)
        if self.threat is None:
            return logs
        loss = cross_entropy_odds(ops.cast(ops.argmax(batch.targets, axis=1), "int32"))
        adversarial = self.validation_attack.ascend(
            self.validated,
            self.geometries.validation,
            batch.images,
            loss,
            # The same starts in every epoch, so that epochs differ by their weights alone.
            backend.replica_seed(ops.zeros((2,), self.generator.state.dtype)),
        )
        robust = batches.is_correct(prediction.logits, batch.targets)
        gradient, logits = self.validated.gradient(adversarial, loss)
        if self.validated.combination:
            logits = self.judge.logits(adversarial)
        robust *= batches.is_correct(logits, batch.targets)
        # Without a gradient the attack has shown nothing, so the example does not count.
        robust *= ops.cast(ops.any(ops.abs(gradient) > 0, axis=(1, 2, 3)), robust.dtype)
        robust *= float(self.has_whole_gradient)
        self.robust_accuracy.update_state(robust[: batch.count])
        return logs | {"robust_accuracy": self.robust_accuracy.result()}

    def get_metrics_result(self) -> Logs:
        results = super().get_metrics_result()
        if not self.is_evaluating:  # Nothing measured in training may pass for robust accuracy.
            results.pop("robust_accuracy", None)
        return results

    def _admit(self, images: Tensor, labels: Tensor, weights: Tensor | None) -> Batch:
        images, targets = self.guard.admit(images, batches.as_targets(labels, self.head.classes))
        return batches.make_batch(images, targets, weights, labels)

    def _augmented(self, batch: Batch) -> Batch:
        images, targets, weights = batch[:3]
        for index, layer in enumerate(self.augment):
            images, targets, weights = augmentations.augment_batch(
                layer, images, targets, weights, keep_clean=index == self._doubling_layer
            )
            images, targets, weights = (ops.cast(t, "float32") for t in (images, targets, weights))
        if self.perturbs and self.augment:  # A frequency drop can leave the attack's range.
            images = ops.clip(images, *self.guard.value_range)
        return batch._replace(
            images=self.inner_augmentation.apply(images),
            targets=targets,
            weights=weights,
            copies=self.copies,
            mixed=any(map(augmentations.mixes_labels, self.augment)),
        )

    def _record(self, batch: Batch, loss: Tensor, outputs: Tensor) -> Logs:
        self.metrics[0].update_state(loss * engine.replica_count(), sample_weight=batch.total)
        images, targets, weights, outputs = (rows[: batch.count] for rows in (*batch[:3], outputs))
        labels = batches.as_labels(targets, batch.labels)
        return self.compute_metrics(images, labels, outputs, weights)


def _as_layers(augment: Any) -> list[keras.Layer]:
    layers = [] if augment is None else augment if isinstance(augment, list | tuple) else [augment]
    if not all(isinstance(layer, keras.Layer) for layer in layers):
        raise ValueError(
            "`augment` must be a Keras layer or a list of them, such as fr.layers.APR(). "
            f"Received: {augment!r}."
        )
    return [declare_xla_support(layer) for layer in layers]


def _value_range(threat: Threat | None, layers: Sequence[keras.Layer]) -> tuple[float, float]:
    owners = [owner for owner in (threat, *layers) if getattr(owner, "value_range", None)]
    ranges = [(float(low), float(high)) for low, high in (o.value_range for o in owners if o)]
    if len(set(ranges)) > 1:
        found = ", ".join(f"{r} in {type(o).__name__}" for o, r in zip(owners, ranges, strict=True))
        raise ValueError(f"`augment` and `threat` must share one `value_range`. Received {found}.")
    return ranges[0] if ranges else (-np.inf, np.inf)


def _doubling_layer(layers: Sequence[keras.Layer], keep_clean: bool | None) -> int | None:
    """The index of the layer whose input stays in the batch beside its output."""
    by_default = [index for index, layer in enumerate(layers) if augmentations.keeps_clean(layer)]
    if keep_clean is None:
        return by_default[-1] if by_default else None
    return (by_default or [len(layers) - 1])[-1] if keep_clean else None
