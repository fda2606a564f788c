"""Tests a model's gradient against its own finite differences, and chooses among repairs."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier, heads
from tf_freqrobust.runner import repairs
from tf_freqrobust.runner.examination import (
    FEW_IMAGES,
    Gradient,
    Readings,
    RunProgram,
    first_few,
    read,
)
from tf_freqrobust.threat import Threat

# A trial takes as many images as have this many values, but 4 to 16.
_TRIAL_VALUES, _MOST_TRIAL_IMAGES = 2**17, 16
# Over a larger change no network is near linear, so the tests would tell nothing.
_MOST_LEVELS = 64
_TRIAL_STEPS = (1.0, 0.5, 0.5, 0.25)
# The slope is measured over this share of the noise. It must agree with the whole change in its
# direction and, within a factor, in its size.
_SMALL_STEP, _LEAST_COSINE, _SIZE_RATIO = 1 / 256, 0.5, 3.0
# Steps along a useful gradient gain at least this many times what random steps change.
_ABOVE_NOISE = 2.0
# Where little can be gained, a step along it must beat the opposite step on at least this many
# images, and lose on at most this many.
_LEAST_WINS, _MOST_LOSSES = 10, 2
# With this multiple, ordinary operations need no test of their own, however rough the model is.
_FAR_ABOVE_NOISE = 10.0
# A further route is worth its time if it gains this share of the best, in another direction.
_WORTH_TRYING, _SAME_DIRECTION = 0.6, 0.98
# A repair goes before the model's own gradient only if it gains this many times as much.
_CLEARLY_BETTER = 1.05
# To be tried at all on a model of ordinary operations, it must gain this many times as much.
_FAR_BETTER = 2.0


def pixel_change(threat: Threat, image_size: int) -> float:
    """How far the threat moves a pixel, in whole grey levels and at least one.

    Rounding spares a sweep over epsilons an examination for each.
    """
    epsilon = threat.epsilon / image_size ** (1 / threat.geometry().norm.order)
    levels = min(max(1, math.floor(255 * epsilon + 1e-4)), _MOST_LEVELS)
    return levels / 255 * (threat.value_range[1] - threat.value_range[0])


class Outcome(NamedTuple):
    """What a few steps along one route's gradient did to the judge's margins."""

    route: Classifier
    gain: float
    direction: np.ndarray
    is_useful: bool
    is_strong: bool


class _Baseline(NamedTuple):
    """The judge's answers, their margins, and how far random steps change those in all."""

    labels: np.ndarray
    margins: np.ndarray
    noise: float


class Trial:
    """A short attack on a few images, by which any route to a gradient is scored."""

    def __init__(
        self, run: RunProgram, judge: Classifier, images: np.ndarray, threat: Threat
    ) -> None:
        self._run, self._judge = run, judge
        count = np.clip(_TRIAL_VALUES // images[0].size, FEW_IMAGES, _MOST_TRIAL_IMAGES)
        self.images = first_few(images, int(count))
        self._change = pixel_change(threat, images[0].size)
        self._floor = np.maximum(self.images - self._change, threat.value_range[0])
        self._ceiling = np.minimum(self.images + self._change, threat.value_range[1])
        is_up = np.random.default_rng(0).random(self.images.shape) < 0.5
        self.noisy = np.where(is_up, self._ceiling, self._floor).astype("float32")

    def score(
        self, route: Classifier, run: RunProgram | None = None, until_broken: bool = False
    ) -> Outcome:
        """`run` is that of the route's own model, if that is not the judge.

        `until_broken` stops early, and the gain then does not compare with another route's.
        """
        labels, start, noise = self._baseline
        best = start
        images, directions = self.images, list[np.ndarray]()
        for step in _TRIAL_STEPS:
            gradient = (run or self._run)(margin_gradient, route, (images, labels), None)
            if not directions and not gradient.any():  # Blank images may lie exactly on a kink.
                images = (images + self.noisy) / 2
                gradient = (run or self._run)(margin_gradient, route, (images, labels), None)
            directions.append(np.nan_to_num(gradient, posinf=0, neginf=0))
            images = self._stepped(images, directions[-1], step)
            best = np.maximum(best, _margins(self._logits(images), labels))
            if not directions[0].any() or (until_broken and np.all(best > 0)):
                break
        gain = float(np.sum(best - start))
        # Where the judge is flat, both are 0, and any gradient is better than none.
        is_useful = bool(directions[0].any()) and (
            gain >= _ABOVE_NOISE * noise or self._beats_its_opposite(directions[0])
        )
        is_strong = is_useful and bool(gain >= _FAR_ABOVE_NOISE * noise > 0 or np.all(best > 0))
        return Outcome(route, gain, directions[0], is_useful, is_strong)

    def _stepped(self, images: np.ndarray, gradient: np.ndarray, step: float = 1.0) -> np.ndarray:
        return np.clip(images + step * self._change * np.sign(gradient), self._floor, self._ceiling)

    def _beats_its_opposite(self, gradient: np.ndarray) -> bool:
        along, against = (
            _margins(self._logits(self._stepped(self.images, signs)), self._baseline.labels)
            for signs in (gradient, -gradient)
        )
        return bool(
            np.sum(along > against) >= _LEAST_WINS and np.sum(along < against) <= _MOST_LOSSES
        )

    @property
    def moves_the_judge(self) -> bool:
        return self._baseline.noise > 0

    @functools.cached_property
    def _baseline(self) -> _Baseline:
        clean = self._logits(self.images)
        labels = clean.argmax(axis=1)
        margins = _margins(clean, labels)
        noise = np.abs(_margins(self._logits(self.noisy), labels) - margins).sum()
        return _Baseline(labels, margins, noise)

    def is_smooth(self, first: Readings) -> bool:
        """Whether the model's slope predicts what random noise of the threat's size does to it.

        Without unusual operations that slope is the gradient, so forward passes suffice.
        """
        images, noisy = self.images[:FEW_IMAGES], self.noisy[:FEW_IMAGES]
        nudged = images + _SMALL_STEP * (noisy - images)
        moved = read(self._run, self._judge, np.concatenate([noisy, nudged])).logits(self._judge)
        changes = _finite(moved).reshape(2, FEW_IMAGES, -1) - _finite(first.logits(self._judge))
        change, slope = changes - changes.mean(axis=2, keepdims=True)
        slope = slope / _SMALL_STEP
        size, steepness = np.linalg.norm(change), np.linalg.norm(slope)
        points_the_same_way = np.vdot(slope, change) >= _LEAST_COSINE * size * steepness
        return bool(points_the_same_way and size / _SIZE_RATIO <= steepness <= size * _SIZE_RATIO)

    def _logits(self, images: np.ndarray) -> np.ndarray:
        if self._judge.combination or self._judge.draws > 1:
            return _finite(self._run(logits_of, self._judge, images, None))
        return _finite(read(self._run, self._judge, images).logits(self._judge))


def examine_gradient(
    run: RunProgram, classifier: Classifier, images: np.ndarray, threat: Threat, first: Readings
) -> Gradient:
    """The routes to a useful gradient. `first` are the readings of the first few images."""
    structure, trial = first.structure, Trial(run, classifier, images, threat)
    if not structure.members:
        return _examine_body(run, classifier, trial, first)
    smooth = classifier.replace(combination=next(iter(heads.COMBINATIONS)))
    body = _examine_body(run, smooth, Trial(run, smooth, images, threat), first)
    if not body.routes:
        return body
    # Combined probabilities still have a gradient, which is tried first. Votes have none.
    exact = trial.score(body.routes[0].replace(combination=None))
    is_saturated = classifier.probabilities and not np.all(first.outputs > 1e-20)
    if exact.is_useful and exact.gain and not is_saturated:
        return dataclasses.replace(body, routes=(exact.route, *body.routes))
    others = [body.routes[0].replace(combination=name) for name in list(heads.COMBINATIONS)[1:]]
    repair = (
        f"The way in which the model combines its {structure.members} members hides the "
        "gradient, so the attacks followed the members' own logits."
    )
    return Gradient(
        routes=(*body.routes, *others),
        repair=f"{repair} {body.repair or 'The unaltered model judged every result.'}",
        obstacle=body.obstacle or "the step that combines its members",
        is_incomplete=body.is_incomplete,
    )


def _examine_body(
    run: RunProgram, classifier: Classifier, trial: Trial, first: Readings
) -> Gradient:
    """Each test costs more than the last, and an ordinary model needs only the first."""
    structure, sound = first.structure, Gradient((classifier,))
    unusual = list(structure.unusual.values())
    has_suspects = bool(unusual) or structure.nonlinear_preprocessing
    # Rounding or randomness would drown the small step that measures the slope.
    has_slope = not (has_suspects or structure.reduced_precision or structure.members)
    has_slope &= classifier.draws == 1
    if has_slope and trial.is_smooth(first):
        return sound
    own = trial.score(classifier, until_broken=not has_suspects)
    if own.is_strong and not has_suspects:
        return sound

    # The suspects alone come first, since a needless stand-in for a ReLU weakens the gradient.
    obstacle = None
    for every_span in (False, True) if has_suspects else (True,):
        found = repairs.find_repairs(run, classifier, trial.images, trial.noisy, every_span)
        candidates = (
            [classifier.replace(bridges=each) for each in found.candidates] if found else []
        )
        outcomes = [trial.score(candidate) for candidate in candidates]
        if not has_suspects:
            outcomes = [each for each in outcomes if each.gain > _FAR_BETTER * own.gain]
        if routes := _distinct([each for each in (own, *outcomes) if each.is_useful]):
            return _repaired(routes, found) if found else sound
        obstacle = obstacle or (found.places if found else None)

    if unusual and (obstacle or not own.direction.any()):
        return Gradient(
            (), obstacle=obstacle or f"layer {repairs.layer_at(classifier, unusual[0])!r}"
        )
    if trial.moves_the_judge and not own.direction.any():
        return Gradient((), obstacle=obstacle or "the model, in which it rounds to zero")
    # Ordinary operations have a correct gradient, even if it is of little use on these images.
    return sound


def _repaired(routes: tuple[Classifier, ...], found: repairs.Repairs) -> Gradient:
    if not any(route.bridges for route in routes):  # The model's own gradient was best after all.
        return Gradient(routes, None, found.places, True) if found.has_gaps else Gradient(routes)
    repair = (
        f"The gradient is missing or misleading at {found.places}, so the attacks passed straight "
        "through (BPDA). The unaltered model judged every result."
    )
    return Gradient(routes, repair, found.places, found.has_gaps)


def _distinct(outcomes: list[Outcome]) -> tuple[Classifier, ...]:
    """The routes that gain much and differ from each other, the best first."""

    def merit(outcome: Outcome) -> float:
        return outcome.gain * (1 if outcome.route.bridges else _CLEARLY_BETTER)

    kept: list[Outcome] = []
    for outcome in sorted(outcomes, key=merit, reverse=True):
        is_new = all(_cosine(outcome.direction, each.direction) < _SAME_DIRECTION for each in kept)
        if not kept or (is_new and outcome.gain >= _WORTH_TRYING * kept[0].gain):
            kept.append(outcome)
    return tuple(outcome.route for outcome in kept)


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first.astype(float).ravel(), second.astype(float).ravel()
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second)))


def _finite(logits: np.ndarray) -> np.ndarray:
    return np.nan_to_num(logits.astype(float), posinf=1e30, neginf=-1e30)


def _margins(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    is_label = labels[:, None] == np.arange(logits.shape[1])
    return np.where(is_label, -np.inf, logits).max(axis=1) - logits[is_label]


def logits_of(classifier: Classifier, images: Tensor, _: None) -> Tensor:
    return classifier.logits(images)


def margin_gradient(classifier: Classifier, rows: tuple[Tensor, Tensor], _: None) -> Tensor:
    images, labels = rows

    def margin(logits: Tensor) -> Tensor:
        is_label = labels[:, None] == ops.arange(logits.shape[1], dtype="int32")
        rival = ops.max(ops.where(is_label, -1e30, logits), axis=1)
        return rival - ops.sum(ops.where(is_label, logits, 0.0), axis=1)

    return classifier.gradient(images, margin)[0]
