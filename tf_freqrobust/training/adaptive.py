"""Adversarial training with as few attack steps as the model allows."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.attacks.losses import cross_entropy_odds
from tf_freqrobust.backend import Tensor
from tf_freqrobust.data.checks import check_count
from tf_freqrobust.distribute import engine
from tf_freqrobust.threat import Geometry, Position, Threat
from tf_freqrobust.training import batches
from tf_freqrobust.training.batches import Batch
from tf_freqrobust.training.trainer import Fit, StandardTrainer

_MOST_STEPS = 8
_UPDATES_BETWEEN_CHECKS = 32
# The share of a batch that may resist the training attack and yet fall to the check.
_TOLERATED_GAP = 0.1


class AdaptiveTrainer(StandardTrainer):
    """Raises epsilon from zero, and adds attack steps only when the model learns to fool them.

    One step is N-FGSM (de Jorge et al., 2022). Several are PGD from a random start. Every 32
    updates the batch is also attacked by a longer PGD, much as in Li et al., 2020, "Towards
    Understanding Fast Adversarial Training". If that breaks clearly more images, training has begun
    to collapse, and the steps double for the rest of the run, up to 8.

    Args:
        model: A Keras classifier.
        threat: The perturbations to train on, with any `band` or `gradient_band`.
        ramp_updates: The number of updates over which epsilon rises to the threat's.
        first_steps: The attack's steps at the start.
        **options: Those of `StandardTrainer`.

    >>> model = fr.models.small_cnn((8, 8, 1), classes=2, width=2)
    >>> trainer = fr.training.AdaptiveTrainer(model, fr.Threat("linf", 0.1), ramp_updates=100)
    >>> trainer.compile(fr.training.Muon())
    >>> int(trainer.attack_steps)
    1
    """

    perturbs = True
    threat: Threat

    def __init__(
        self,
        model: keras.Model,
        threat: Threat,
        ramp_updates: int = 0,
        first_steps: int = 1,
        **options: Any,
    ) -> None:
        ramp_updates = check_count("ramp_updates", ramp_updates, minimum=0)
        first_steps = check_count("first_steps", first_steps)
        super().__init__(model, threat, **options)
        self.ramp_updates, self.first_steps = ramp_updates, first_steps
        steps = keras.Variable(np.float32(first_steps), trainable=False, name="attack_steps")
        self._steps = batches.Slot(steps)

    @property
    def attack_steps(self) -> Any:
        """A variable with the number of steps that the attack takes now."""
        return self._steps.variable

    def scratch_variables(self) -> list[keras.Variable]:
        return [*super().scratch_variables(), self.attack_steps]

    def train_on(self, batch: Batch) -> Fit:
        update = ops.cast(self.optimizer.iterations, "int32") + 1
        share = ops.minimum(ops.cast(update, "float32") / max(1, self.ramp_updates), 1.0)
        geometry = self.geometries.training
        geometry = geometry._replace(radius=share * geometry.radius)
        uniform = backend.uniform(ops.shape(batch.images), self.generator.next())
        noise = geometry.random_start(2 * uniform - 1)
        steps = ops.convert_to_tensor(self.attack_steps.value)
        adversarial = self._attack(geometry, batch, noise, steps)

        def missed_images() -> Tensor:
            stronger = self._attack(geometry, batch, noise, steps + 4)
            resisted, resisted_stronger = (
                batches.is_correct(self.classifier.logits(images), batch.targets)
                for images in (adversarial, stronger)
            )
            return ops.sum(resisted - resisted_stronger)

        is_due = ops.logical_and(update % _UPDATES_BETWEEN_CHECKS == 0, 2 * steps <= _MOST_STEPS)
        missed = engine.replica_sum(ops.cond(is_due, missed_images, lambda: ops.zeros(())))
        count = ops.cast(batch.total * batch.copies, "float32")
        # In a small batch, chance alone can make a gap of a tenth.
        is_fooled = missed > ops.maximum(_TOLERATED_GAP * count, ops.sqrt(count))
        self.attack_steps.assign(ops.where(is_fooled, 2 * steps, steps))
        return super().train_on(batch._replace(images=adversarial))

    def _attack(self, geometry: Geometry, batch: Batch, noise: Tensor, steps: Tensor) -> Tensor:
        """One loop serves both attacks, since N-FGSM is a whole step around a noisy image."""
        is_single = ops.cast(steps == 1, "float32")
        centre = geometry.apply(batch.images, 2 * is_single * noise)
        relative_step = ops.clip(1.5 / steps, 0.25, 1.0)
        loss = cross_entropy_odds(batch.targets)

        def step(_: Tensor, position: Position) -> Position:
            gradient, _ = self.classifier.gradient(geometry.apply(centre, position.delta), loss)
            return geometry.step(position, gradient, relative_step, centre)

        start = geometry.position(geometry.project((1 - is_single) * noise, centre))
        end = backend.loop(0, ops.cast(steps, "int32"), step, start)
        return ops.stop_gradient(geometry.apply(centre, end.delta))
