"""The Fast Adaptive Boundary attack, in its targeted form."""

import dataclasses
from typing import NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust.attacks.attack import Attack
from tf_freqrobust.attacks.losses import Objective
from tf_freqrobust.attacks.pgd import AscentState, attempts
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.trajectories import Problem, Trajectories, choose, stretches
from tf_freqrobust.backend import Tensor
from tf_freqrobust.data.checks import check_count
from tf_freqrobust.threat import Geometry, Position
from tf_freqrobust.threat.rows import divisor, dot, per_row

_MOST_BIAS, _OVERSHOOT, _STEP_BACK = 0.1, 1.05, 0.9
_SECANT_STEPS = 3


class _Iteration(NamedTuple):
    """The best point is a success inside the ball, or else the smallest one outside it."""

    objective: Objective
    passes: tuple[int, int] = (1, 1)

    def step(self, problem: Problem, state: AscentState, iteration: Tensor) -> AscentState:
        geometry, images, delta = problem.geometry, problem.examples.images, state.position.delta
        gradient, here = problem.gradient(self.objective, delta)
        gradient = ops.where(ops.isfinite(gradient), gradient, 0.0)
        if geometry.band is not None:
            gradient = geometry.useful(gradient, delta, images)
        direction, memory = geometry.direction(gradient, state.position.memory)

        from_here = _to_plane(geometry, images + delta, gradient, direction, -here.loss)
        gap = dot(gradient, delta) - here.loss
        from_image = _to_plane(geometry, images, gradient, direction, gap)
        near, far = geometry.norm.size(from_here), geometry.norm.size(from_image)
        bias = ops.minimum(near / divisor(near + far), _MOST_BIAS)
        delta = (1 - bias) * (delta + _OVERSHOOT * from_here) + (bias * _OVERSHOOT) * from_image
        if geometry.band is None:
            delta = geometry.clip(images, delta)

        there = problem.look(self.objective, delta)
        crossed, size = there.lead > 0, ops.reshape(geometry.norm.size(delta), (-1,))
        there = there._replace(
            loss=ops.where(crossed, -size, -np.inf),
            lead=ops.where(size <= geometry.radius, there.lead, -np.inf),
        )
        delta = delta * per_row(ops.where(crossed, _STEP_BACK, 1.0))
        best = choose(there.beats(state.best), there, state.best)
        return AscentState(best, Position(delta, memory), None)


def _to_plane(
    geometry: Geometry, points: Tensor, gradient: Tensor, direction: Tensor, gap: Tensor
) -> Tensor:
    """The shortest move within the value range whose product with the gradient is `gap`.

    It is a multiple of `direction`, clipped. The product is concave and piecewise linear in that
    multiple, so secant steps from below close in on it, with no sorting.
    """
    longest = 1e3 * (geometry.high - geometry.low)

    def bounded(length: Tensor) -> Tensor:
        return ops.clip(ops.where(ops.isnan(length), 0.0, length), -longest, longest)

    length = bounded(ops.divide_no_nan(gap, dot(gradient, direction)))
    if geometry.support is not None:
        return per_row(length) * direction
    floor, ceiling = geometry.low - points, geometry.high - points

    def move(length: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(per_row(length) * direction, floor), ceiling)

    last_length = last_reached = ops.zeros_like(gap)
    for _ in range(_SECANT_STEPS):
        reached = dot(gradient, move(length))
        run_per_rise = ops.divide_no_nan(length - last_length, reached - last_reached)
        last_length, last_reached = length, reached
        length = bounded(length + (gap - reached) * ops.maximum(run_per_rise, 0.0))
    return move(length)


@dataclasses.dataclass(frozen=True)
class FAB(Attack):
    """FAB (Croce and Hein, 2020): looks for the nearest point of the decision boundary.

    A point counts only within epsilon. The nearest one beyond it is projected in and tried too.

    Args:
        steps: Iterations toward each target, from the clean image.
        target_classes: How many of the likeliest wrong classes are tried.
    """

    steps: int = 100
    target_classes: int = 9

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("target_classes", self.target_classes)

    def run(self, search: Search) -> None:
        iteration = _Iteration(search.objective("margin"))
        for rows, targets, _ in attempts(search, 1, self.target_classes):
            start = np.zeros_like(search.images[rows])
            run = Trajectories(search, rows, AscentState.at(search, start), targets)
            for stretch in stretches(0, self.steps, longest=25):
                run.advance(iteration, *stretch)
            search.submit(run.rows, run.state.best.delta)
