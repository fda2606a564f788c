"""Adversarial training: Madry's, Free, and TRADES."""

import functools
import math
import numbers
from typing import Any

import keras
from keras import ops

from tf_freqrobust import attacks
from tf_freqrobust.attacks.batch import attack_examined, check_runs_in_step
from tf_freqrobust.attacks.losses import cross_entropy_odds
from tf_freqrobust.backend import Tensor
from tf_freqrobust.data.checks import check_count
from tf_freqrobust.distribute import engine
from tf_freqrobust.threat import Threat
from tf_freqrobust.training.batches import Batch, Slot
from tf_freqrobust.training.objective import kl_divergence
from tf_freqrobust.training.trainer import Fit, StandardTrainer

_TRADES_START_DEVIATION = 0.001


class AdversarialTrainer(StandardTrainer):
    """Minimises the loss at the points that an attack finds (Madry et al., 2018).

    min over weights of E[max over delta in the threat of loss(x + delta, y)]

    The attack runs every step on every example, with the model in inference mode.

    Args:
        model: A Keras classifier.
        threat: The perturbations to train on, with any `band` or `gradient_band`.
        attack: By default `PGD()`. `FGSM.rs()` and `FGSM.noisy()` cost one step.
        **options: Those of `StandardTrainer`.

    >>> model = fr.models.small_cnn((8, 8, 1), classes=2, width=2)
    >>> trainer = fr.AdversarialTrainer(model, fr.Threat("linf", 0.1), fr.attacks.FGSM.rs())
    >>> trainer.compile("adam")
    >>> data = np.zeros((4, 8, 8, 1)), np.arange(4) % 2
    >>> sorted(trainer.fit(*data, validation_data=data, verbose=0).history)
    ['accuracy', 'loss', 'val_accuracy', 'val_loss', 'val_robust_accuracy']
    """

    perturbs = True
    threat: Threat

    def __init__(
        self, model: keras.Model, threat: Threat, attack: Any = None, **options: Any
    ) -> None:
        attack = attack or attacks.PGD()
        check_runs_in_step("attack", attack)
        super().__init__(model, threat, **options)
        self.attack = attack

    def train_on(self, batch: Batch) -> Fit:
        adversarial = attack_examined(
            self.classifier,
            self.geometries.training,
            self.attack,
            batch.images,
            batch.targets,
            self.generator.next(),
        )
        return super().train_on(batch._replace(images=adversarial))


class TradesTrainer(StandardTrainer):
    """Trades clean accuracy against a smooth output (Zhang et al., 2019).

    loss(x, y) + beta * max over delta in the threat of KL(p(x) || p(x + delta))

    Args:
        model: A Keras classifier.
        threat: The perturbations to train on, with any `band` or `gradient_band`.
        beta: The weight of the KL term.
        attack: The steps that maximise it; by default `PGD()`. They start from Gaussian noise of
            0.001, since the KL term has no gradient at the clean image.
        **options: Those of `StandardTrainer`.

    >>> model = fr.models.small_cnn((8, 8, 1), classes=2, width=2)
    >>> fr.TradesTrainer(model, fr.Threat("l2", 0.5), beta=6.0).compile("adam")
    """

    perturbs = True
    threat: Threat

    def __init__(
        self,
        model: keras.Model,
        threat: Threat,
        beta: float = 6.0,
        attack: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(beta, numbers.Real) or not 0 <= float(beta) < math.inf:
            raise ValueError(f"`beta` must be a number, 0 or more. Received: {beta!r}.")
        attack = attack or attacks.PGD()
        check_runs_in_step("attack", attack)
        super().__init__(model, threat, **options)
        self.beta: float = float(beta)
        self.attack: Any = attack

    def train_on(self, batch: Batch) -> Fit:
        geometry = self.geometries.training
        noise = keras.random.normal(ops.shape(batch.images), dtype="float32", seed=self.generator)
        adversarial = self.attack.ascend(
            self.classifier,
            geometry,
            batch.images,
            functools.partial(kl_divergence, self.classifier.logits(batch.images)),
            self.generator.next(),
            start=noise * (_TRADES_START_DEVIATION * (geometry.high - geometry.low)),
        )

        def fit_of(adversarial: Tensor) -> Fit:
            clean = self.classifier.predict(batch.images, training=True)
            loss = self.share_of_loss(batch, clean)
            attacked = self.classifier.predict(adversarial, training=True)
            divergence = self.share_of(batch, kl_divergence(clean.logits, attacked.logits))
            return loss + self.beta * divergence, clean.outputs

        return self.update(fit_of, adversarial)[0]


class FreeTrainer(StandardTrainer):
    """Replays each batch; one backward pass moves weights and perturbation (Shafahi et al., 2019).

    Each replay trains on clip(x + delta), then steps delta by epsilon and projects it. Delta is
    carried from batch to batch. An epoch is one pass over the data and so `replays` times the
    usual updates: divide your epochs by `replays`. The optimiser's schedule counts replays.

    Args:
        model: A Keras classifier.
        threat: The perturbations to train on, with any `band` or `gradient_band`.
        replays: Updates on each batch.
        **options: Those of `StandardTrainer`.

    >>> model = fr.models.small_cnn((8, 8, 1), classes=2, width=2)
    >>> threat = fr.Threat("linf", 8 / 255, gradient_band=fr.BandMix.low_high(0.3))
    >>> trainer = fr.FreeTrainer(model, threat, replays=2)
    >>> trainer.compile("sgd")
    >>> _ = trainer.fit(np.zeros((8, 8, 8, 1)), np.arange(8) % 2, batch_size=4, verbose=0)
    >>> int(trainer.optimizer.iterations), tuple(trainer.perturbation.shape)
    (4, (4, 8, 8, 1))
    """

    perturbs = True
    threat: Threat

    def __init__(
        self, model: keras.Model, threat: Threat, replays: int = 8, **options: Any
    ) -> None:
        replays = check_count("replays", replays)
        super().__init__(model, threat, **options)
        self.replays = replays
        self._slot = Slot()

    @property
    def perturbation(self) -> Any:
        """A variable with a row for each image of the global batch. None before training."""
        return self._slot.variable

    def scratch_variables(self) -> list[keras.Variable]:
        carried = [] if self.perturbation is None else [self.perturbation]
        return super().scratch_variables() + carried

    def prepare_training(self, batch_size: int, image_shape: tuple[int, ...]) -> None:
        super().prepare_training(batch_size, image_shape)
        shape = (batch_size * self.copies, *image_shape)
        old = self.perturbation
        if old is None or old.shape[0] < shape[0] or tuple(old.shape[1:]) != image_shape:
            self._slot.variable = keras.Variable(
                "zeros", shape, "float32", trainable=False, name="perturbation"
            )
            self.train_function = self.test_function = self.predict_function = None

    def train_on(self, batch: Batch) -> Fit:
        geometry = self.geometries.training
        first = batch.offset * batch.copies
        rows = (first + ops.arange(ops.shape(batch.images)[0])) % self.perturbation.shape[0]
        position = geometry.position(ops.take(self.perturbation.value, rows, axis=0))
        # Unrolled, because a mirrored optimiser cannot run inside a graph's loop.
        for _ in range(self.replays):
            fit, gradient = self._replay(batch, geometry.apply(batch.images, position.delta))
            # After a float16 overflow, the finite part of an image's gradient is no guide either.
            is_sound = ops.all(ops.isfinite(gradient), axis=(1, 2, 3), keepdims=True)
            position = geometry.step(position, ops.where(is_sound, gradient, 0.0), 1.0)
        self._carry(position.delta, first, batch)
        return fit

    def _replay(self, batch: Batch, images: Tensor) -> tuple[Fit, Tensor]:
        """One update, and the images' gradient at the weights before it."""
        fit_of = functools.partial(self.fit_of, batch)
        if self.classifier == self.classifier.unrepaired:
            return self.update(fit_of, images, differentiate_images=True)
        # A repaired gradient takes a pass of its own, so that the weights' gradient is not changed.
        gradient, _ = self.classifier.gradient(images, cross_entropy_odds(batch.targets))
        return self.update(fit_of, images)[0], gradient

    def _carry(self, delta: Tensor, first: Tensor, batch: Batch) -> None:
        """Writes every replica's rows into all copies of the variable. Later rows are kept."""
        rows = ops.arange(self.perturbation.shape[0])
        is_mine = ops.logical_and(rows >= first, rows < first + batch.count * batch.copies)
        mine = ops.take(delta, ops.where(is_mine, rows - first, 0), axis=0)
        merged = engine.replica_sum(ops.where(is_mine[:, None, None, None], mine, 0.0))
        is_new = (rows < batch.total * batch.copies)[:, None, None, None]
        self.perturbation.assign(ops.where(is_new, merged, self.perturbation.value))
