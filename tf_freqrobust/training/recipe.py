"""Everything that decides a training run's weights, but the model and the data."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
from keras.optimizers import schedules

from tf_freqrobust import attacks
from tf_freqrobust.data import pipeline
from tf_freqrobust.data.checks import check_choice, check_count
from tf_freqrobust.threat import Threat
from tf_freqrobust.training.adaptive import AdaptiveTrainer
from tf_freqrobust.training.adversarial import AdversarialTrainer, FreeTrainer, TradesTrainer
from tf_freqrobust.training.muon import Muon
from tf_freqrobust.training.optimizers import OPTIMIZERS, SCHEDULES, CoupledSGD, Triangular
from tf_freqrobust.training.trainer import StandardTrainer

METHODS = ("standard", "pgd", "fgsm_rs", "n_fgsm", "free", "trades", "adaptive")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
_RATES = {"sgd": 0.1, "adam": 0.003, "muon": 0.05}
_FINE_TUNING_RATES = {"sgd": 0.01, "adam": 0.001, "muon": 0.01}

Optimizer: TypeAlias = keras.Optimizer | Callable[[Any], keras.Optimizer]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of `train`.

    Attributes:
        threat: What to train against. Validation uses it with every frequency allowed.
        fine_tune: Whether the model has been trained already. Its frozen layers are then thawed,
            its batch norm follows faster, and the defaults below change. It is saved as it was set.
        keep_frozen: In fine-tuning, leaves frozen layers as they are.
        method: One of `METHODS`. "auto" is "adaptive" in fine-tuning, and else "pgd".
        epochs: Passes over the data. They are never divided by `replays`.
        batch_size: Images a step, over all replicas.
        optimizer: "sgd" (`CoupledSGD`), "adam" (with decoupled weight decay) or "muon" (`Muon`).
            "auto" is Adam in fine-tuning, else Muon for "adaptive", and else SGD.
        learning_rate: The schedule's highest rate. By default 0.1 for SGD, 0.003 for Adam and 0.05
            for Muon; in fine-tuning 0.01, 0.001 and 0.01.
        schedule: One of `SCHEDULES`. It spans all updates, Free's replays included. "auto" is
            "linear" in fine-tuning and for "adaptive", and else "cosine".
        milestones: The epochs after which "piecewise" multiplies the rate by `decay_factor`;
            by default, half and three quarters of the way.
        attack_steps: The steps of "pgd" and "trades", each of `relative_step` times epsilon.
        replays: For "free".
        beta: For "trades".
        crop: None, "crop", "crop_flip" or "resized_crop", as in `data.TrainingBatches`.
        keep_clean: As in `StandardTrainer`.
        precision: One of `PRECISIONS`. float16 gets loss scaling.
        validation_size: The count or share of images held out; by default a tenth, at most 1,000.
        validation_steps: The steps of the PGD that validates.
        seed: Decides the first weights, the split, the data's order and all noise.

    >>> recipe = Recipe(threat=fr.Threat("linf", 8 / 255), method="free", replays=8, epochs=100,
    ...                 schedule="piecewise", milestones=(30, 60, 90))
    >>> round(float(recipe.rate(steps_per_epoch=10)(30 * 10 * 8)), 3)
    0.01
    """

    threat: Threat
    fine_tune: bool = False
    keep_frozen: bool = False
    method: str = "auto"
    epochs: int = 10
    batch_size: int = 128
    optimizer: str = "auto"
    learning_rate: float | None = None
    schedule: str = "auto"
    milestones: Sequence[int] = ()
    decay_factor: float = 0.1
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 5e-4
    attack_steps: int = 10
    relative_step: float = 0.25
    replays: int = 8
    beta: float = 6.0
    crop: str | None = None
    keep_clean: bool | None = None
    precision: str = "float32"
    validation_size: float | None = None
    validation_steps: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.threat, Threat):
            raise ValueError(f"`threat` must be a Threat. Received: {self.threat!r}.")
        if self.keep_frozen and not self.fine_tune:
            raise ValueError("`keep_frozen` needs `fine_tune`, as nothing else thaws a layer.")
        for name in ("method", "optimizer", "schedule"):
            if getattr(self, name) == "auto":
                object.__setattr__(self, name, self._dependent_defaults()[name])
        check_choice("method", self.method, METHODS)
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("crop", self.crop, (None, *pipeline.AUGMENTATIONS))
        for name in ("epochs", "batch_size", "attack_steps", "replays"):
            check_count(name, getattr(self, name))
        check_count("validation_steps", self.validation_steps, minimum=2)
        check_count("seed", self.seed, minimum=0)
        if self.learning_rate is None:
            object.__setattr__(self, "learning_rate", self._dependent_defaults()["learning_rate"])
        for name in ("learning_rate", "decay_factor", "relative_step"):
            _check_number(name, getattr(self, name), "above 0", positive=True)
        for name in ("weight_decay", "beta"):
            _check_number(name, getattr(self, name), "0 or more")
        _check_number("momentum", self.momentum, "from 0 to below 1", below=1)
        milestones = tuple(check_count("milestones", epoch) for epoch in self.milestones or ())
        if list(milestones) != sorted(set(milestones)):
            raise ValueError(f"`milestones` must be rising epochs. Received: {milestones}.")
        if milestones and self.schedule != "piecewise":
            raise ValueError(
                f'`milestones` belong to the schedule "piecewise". Received: {self.schedule!r}.'
            )
        object.__setattr__(self, "milestones", milestones)

    def _dependent_defaults(self) -> dict[str, Any]:
        """The defaults that follow from other settings."""
        if self.fine_tune:
            defaults, rates = ("adaptive", "adam", "linear"), _FINE_TUNING_RATES
        elif self.method == "adaptive":
            defaults, rates = ("pgd", "muon", "linear"), _RATES
        else:
            defaults, rates = ("pgd", "sgd", "cosine"), _RATES
        named = dict(zip(("method", "optimizer", "schedule"), defaults, strict=True))
        return named | {"learning_rate": rates.get(self.optimizer)}

    @property
    def ramp_epochs(self) -> float:
        """The epochs over which the training attack's epsilon rises to the threat's."""
        if self.method != "adaptive":
            return 0
        return self.epochs * (0.3 if self.fine_tune else 0.5)

    def rate(self, steps_per_epoch: int) -> Any:
        """The learning rate, as a Keras schedule over the optimiser's updates."""
        per_epoch = steps_per_epoch * (self.replays if self.method == "free" else 1)
        peak, updates = float(self.learning_rate or 0), per_epoch * self.epochs
        if self.schedule == "cosine":
            return schedules.CosineDecay(peak, updates)
        if self.schedule == "triangular":
            return Triangular(peak, updates)
        if self.schedule == "linear":
            return Triangular(peak, updates, rise=0.1)
        if self.schedule == "constant":
            return peak
        epochs = self.milestones or (0.5 * self.epochs, 0.75 * self.epochs)
        return schedules.PiecewiseConstantDecay(
            [math.ceil(epoch * per_epoch) - 1 for epoch in epochs],
            [peak * self.decay_factor**drops for drops in range(len(epochs) + 1)],
        )

    def trainer(
        self,
        model: keras.Model,
        steps_per_epoch: int,
        augment: Any = None,
        make_trainer: Callable[..., StandardTrainer] | None = None,
        optimizer: Optimizer | None = None,
    ) -> StandardTrainer:
        """The compiled trainer of this recipe. The last two arguments are as in `train`."""
        options: dict[str, Any] = {
            "augment": augment,
            "keep_clean": self.keep_clean,
            "validation_attack": attacks.PGD(steps=self.validation_steps),
            "seed": self.seed + 1,  # Validation's starts come from seed 0.
        }
        pgd = attacks.PGD(steps=self.attack_steps, relative_step=self.relative_step)
        if make_trainer:
            trainer = make_trainer(model, self.threat, **options)
        elif self.method == "standard":
            trainer = StandardTrainer(model, self.threat, **options)
        elif self.method == "free":
            trainer = FreeTrainer(model, self.threat, self.replays, **options)
        elif self.method == "adaptive":
            # A model that was trained without an attack can fool a single step from the start.
            ramp, steps = round(self.ramp_epochs * steps_per_epoch), 2 if self.fine_tune else 1
            trainer = AdaptiveTrainer(model, self.threat, ramp, steps, **options)
        elif self.method == "trades":
            trainer = TradesTrainer(model, self.threat, self.beta, pgd, **options)
        else:
            by_method = {"pgd": pgd, "fgsm_rs": attacks.FGSM.rs(), "n_fgsm": attacks.FGSM.noisy()}
            trainer = AdversarialTrainer(model, self.threat, by_method[self.method], **options)
        if not isinstance(trainer, StandardTrainer):
            raise ValueError(f"`trainer` must make one of our trainers. Received: {trainer!r}.")
        trainer.compile(self._optimizer(self.rate(steps_per_epoch), optimizer))
        return trainer

    def _optimizer(self, rate: Any, own: Optimizer | None) -> keras.Optimizer:
        if isinstance(own, keras.Optimizer):  # A copy, as its variables belong under the strategy.
            return type(own).from_config(own.get_config())
        if own is not None:
            return own(rate)
        if self.optimizer == "muon":
            return Muon(rate, weight_decay=self.weight_decay or None)
        if self.optimizer == "adam":
            return keras.optimizers.Adam(rate, weight_decay=self.weight_decay or None)
        momentum = float(self.momentum)
        return CoupledSGD(rate, self.weight_decay, momentum=momentum, nesterov=self.nesterov)

    def chosen(self) -> list[str]:
        """The names of the settings that differ from their defaults."""
        defaults = Recipe(threat=self.threat).get_config() | self._dependent_defaults()
        return [name for name, value in self.get_config().items() if value != defaults[name]]

    def get_config(self) -> dict[str, Any]:
        """The settings as JSON values."""
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return settings | {"threat": self.threat.get_config(), "milestones": list(self.milestones)}


def _check_number(
    name: str, value: Any, expected: str, positive: bool = False, below: float = math.inf
) -> None:
    if (
        not isinstance(value, numbers.Real)
        or not 0 <= float(value) < below
        or (positive and value == 0)
    ):
        raise ValueError(f"`{name}` must be a number {expected}. Received: {value!r}.")
