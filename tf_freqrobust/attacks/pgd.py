"""Projected gradient ascent, in one step or many."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Self

import numpy as np
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.attacks import losses
from tf_freqrobust.attacks.attack import Attack, check_positive
from tf_freqrobust.attacks.losses import Loss, Objective
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.trajectories import Best, Problem, Trajectories, choose
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data.checks import check_choice, check_count
from tf_freqrobust.threat import Geometry, Position


class AscentState(NamedTuple):
    best: Best
    position: Position
    previous: Tensor | None
    """The perturbation before this one, where there is momentum."""

    @classmethod
    def at(cls, search: Search, delta: np.ndarray, momentum: bool = False) -> "AscentState":
        memory = np.zeros_like(delta) if search.geometry.remembers else None
        best = Best.before(delta, search.runner.classes)
        return cls(best, Position(delta, memory), delta if momentum else None)


class _Ascent(NamedTuple):
    """Takes the gradient where it stands, and steps."""

    objective: Objective
    relative_step: float
    passes: tuple[int, int] = (1, 0)

    def step(self, problem: Problem, state: AscentState, iteration: Tensor) -> AscentState:
        gradient, here = problem.gradient(self.objective, state.position.delta)
        images = problem.examples.images
        position = problem.geometry.step(state.position, gradient, self.relative_step, images)
        return AscentState(choose(here.beats(state.best), here, state.best), position, None)


def attempts(
    search: Search, restarts: int, target_classes: int
) -> Iterator[tuple[np.ndarray, np.ndarray | None, tuple[int, int]]]:
    """The survivors, their targets and a key for their random start, for each run of an attack."""
    ranked = search.likeliest(target_classes) if target_classes and search.targets is None else None
    for restart in range(restarts):
        for rank in range(1 if ranked is None else ranked.shape[1]):
            rows = search.survivors
            if len(rows):
                yield rows, None if ranked is None else ranked[rows, rank], (restart, rank)


@dataclasses.dataclass(frozen=True)
class PGD(Attack):
    """Projected gradient descent (Madry et al., 2018): `delta <- project(delta + step)`.

    Args:
        steps: Gradient steps in each run.
        relative_step: The size of a step, as a share of epsilon.
        random_start: Whether a run starts at a random point of the threat, or at the image.
        restarts: Runs in all. Each attacks only what the earlier ones left.
        loss: "ce" (cross-entropy), "margin" or "dlr".
        target_classes: If above 0, there is a run toward each of that many likeliest wrong classes.
        gradient_dtype: "bfloat16" runs a model's convolutions in it, which is faster on hardware
            that has it, and slightly weaker. The model itself still judges, and an evaluation
            takes the last fifth of the steps in float32.
    """

    steps: int = 10
    relative_step: float = 0.25
    random_start: bool = True
    restarts: int = 1
    loss: str = "ce"
    target_classes: int = 0
    gradient_dtype: str = "float32"

    takes_targets: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_positive("relative_step", self.relative_step)
        check_count("restarts", self.restarts)
        check_choice("loss", self.loss, losses.NAMES)
        check_count("target_classes", self.target_classes, minimum=0)
        check_choice("gradient_dtype", self.gradient_dtype, shortcuts.DTYPES)

    def run(self, search: Search) -> None:
        ascent = _Ascent(search.objective(self.loss), float(self.relative_step))
        rough_steps = 0 if self.gradient_dtype == "float32" else self.steps * 4 // 5
        for rows, targets, key in attempts(search, self.restarts, self.target_classes):
            # Restarts from the image itself would all be the same run.
            if self.random_start or key[0]:
                start = search.random_starts(rows, *key)
            else:
                start = np.zeros_like(search.images[rows])
            run = Trajectories(search, rows, AscentState.at(search, start), targets)
            run.repeat(ascent, rough_steps, self.gradient_dtype)
            run.repeat(ascent, self.steps - rough_steps)
            last = run.rows, run.state.position.delta
            run.retire()
            search.submit(*last)

    def ascend(
        self,
        classifier: Classifier,
        geometry: Geometry,
        images: Tensor,
        loss: Loss,
        seed: Tensor,
        start: Tensor | None = None,
    ) -> Tensor:
        """Every step on every example, inside compiled code: the attack that trainers use.

        Returns each example's last iterate, or after restarts the last of highest loss. `start`
        replaces the random perturbations, which are otherwise drawn from `seed`.
        """
        if self.loss != "ce" or self.target_classes:
            raise ValueError(
                f"Training climbs the trainer's own loss, untargeted, but got {self}. "
                "Leave `loss` and `target_classes` at their defaults."
            )
        classifier = classifier.replace(gradient_dtype=self.gradient_dtype)

        def climb(delta: Tensor) -> Tensor:
            def step(_: Tensor, position: Position) -> Position:
                gradient, _ = classifier.gradient(geometry.apply(images, position.delta), loss)
                return geometry.step(position, gradient, self.relative_step, images)

            position = geometry.position(geometry.project(delta, images))
            return geometry.apply(images, backend.loop(0, self.steps, step, position).delta)

        if start is None:
            start = (
                _noise(geometry, images, seed, 0) if self.random_start else ops.zeros_like(images)
            )
        best = climb(start)
        for restart in range(1, self.restarts):
            other = climb(_noise(geometry, images, seed, restart))
            better = loss(classifier.logits(other)) > loss(classifier.logits(best))
            best = choose(better, other, best)
        return ops.stop_gradient(best)


@dataclasses.dataclass(frozen=True)
class FGSM(Attack):
    """The fast gradient method (Goodfellow et al., 2015): one step of epsilon from the image.

    Args:
        relative_step: The size of the step, as a share of epsilon.
        random_start: Whether the step starts at a random point of the threat.
        unprojected_noise: If above 0, the start is noise of this many epsilons, and nothing is
            projected. That leaves the threat, so it serves only for training.
    """

    relative_step: float = 1.0
    random_start: bool = False
    unprojected_noise: float = 0.0

    steps: ClassVar[int] = 1
    takes_targets: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive("relative_step", self.relative_step)
        if self.unprojected_noise:
            check_positive("unprojected_noise", self.unprojected_noise)

    @classmethod
    def rs(cls) -> Self:
        """FGSM-RS (Wong et al., 2020): a uniform start and a step of 1.25 epsilon."""
        return cls(relative_step=1.25, random_start=True)

    @classmethod
    def noisy(cls) -> Self:
        """N-FGSM (de Jorge et al., 2022): noise of 2 epsilon, a step of epsilon, no projection."""
        return cls(random_start=True, unprojected_noise=2.0)

    def run(self, search: Search) -> None:
        if self.unprojected_noise:
            raise ValueError(
                "N-FGSM leaves the threat's ball, so it is for training only. "
                "Measure with PGD() or Triage()."
            )
        self._as_pgd().run(search)

    def ascend(
        self,
        classifier: Classifier,
        geometry: Geometry,
        images: Tensor,
        loss: Loss,
        seed: Tensor,
        start: Tensor | None = None,
    ) -> Tensor:
        """As `PGD.ascend`."""
        if not self.unprojected_noise:
            return self._as_pgd().ascend(classifier, geometry, images, loss, seed, start)
        if start is None:
            start = self.unprojected_noise * _noise(geometry, images, seed, 0)
        gradient, _ = classifier.gradient(geometry.apply(images, start), loss)
        direction = geometry.direction(gradient, geometry.position(start).memory).delta
        step = geometry.project(direction * geometry.radius) * self.relative_step
        return ops.stop_gradient(geometry.apply(images, start + step))

    def _as_pgd(self) -> PGD:
        return PGD(steps=1, relative_step=self.relative_step, random_start=self.random_start)


def _noise(geometry: Geometry, images: Tensor, seed: Tensor, restart: int) -> Tensor:
    seed = seed + ops.cast(np.array([restart, 0]), seed.dtype)
    return geometry.random_start(2 * backend.uniform(ops.shape(images), seed) - 1)
