"""Triage's one gradient routine: a short ascent on the margin, in a ball that may shrink."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust.attacks.losses import Objective
from tf_freqrobust.attacks.pgd import AscentState
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.trajectories import Best, Problem, Trajectories, choose, stretches
from tf_freqrobust.backend import Tensor
from tf_freqrobust.threat import Position
from tf_freqrobust.threat.rows import dot

_LAST_STEP = 0.01


class Climb(NamedTuple):
    """`gradients` passes with momentum, and steps that fall from 2 epsilon along half a cosine.

    With a `width` above 1 it starts at random in a ball that many times too large, which shrinks
    to epsilon over `shrinking` steps. From out there the gradient sees past dead units and local
    maxima. Only points inside the true ball count.
    """

    gradients: int
    width: float = 1.0
    shrinking: int = 0

    def __call__(
        self, search: Search, rows: np.ndarray, targets: np.ndarray, key: int
    ) -> Trajectories:
        """Returns the rows whose example survived, with their places in `rows` as note "at"."""
        start = np.zeros_like(search.images[rows])
        if self.width > 1:
            start = self.width * search.random_starts(rows, key, targets)
        state = _State(*AscentState.at(search, start, momentum=True), np.zeros(len(rows)))
        run = Trajectories(search, rows, state, targets)
        run.notes = {"at": np.arange(len(rows))}
        step = _Step(search.objective("margin"), *np.array(self, "float32"))
        for stretch in stretches(0, self.gradients, shortest=self.shrinking + 2, longest=25):
            run.advance(step, *stretch)
        return run


class _State(NamedTuple):
    best: Best
    position: Position
    previous: Tensor
    predicted_gain: Tensor
    """What the first step would gain if the model were linear."""


class _Step(NamedTuple):
    objective: Objective
    gradients: float
    width: float
    shrinking: float
    passes: tuple[int, int] = (1, 0)

    def step(self, problem: Problem, state: _State, iteration: Tensor) -> _State:
        geometry, images, delta = problem.geometry, problem.examples.images, state.position.delta
        inside = ops.cast(iteration, "float32") - self.shrinking
        gradient, here = problem.gradient(self.objective, delta)
        best = choose(here.beats(state.best) & (inside >= 0), here, state.best)

        excess = ops.relu(-1.0 - inside) / ops.maximum(self.shrinking, 1.0)
        geometry = geometry._replace(radius=geometry.radius * ops.power(self.width, excess))
        done = ops.relu(inside) / ops.maximum(self.gradients - self.shrinking - 1.0, 1.0)
        size = _LAST_STEP + ops.where(self.width > 1, 0.6, 1.0) * (1 + ops.cos(math.pi * done))
        if geometry.spreads_steps:
            gradient = geometry.useful(gradient, delta, images)
        position = geometry.step(state.position, gradient, size, images)
        moved = problem._replace(geometry=geometry).with_momentum(
            state.previous, delta, position.delta, (inside <= 0)
        )
        predicted_gain = ops.where(iteration == 0, dot(gradient, moved), state.predicted_gain)
        return _State(best, position._replace(delta=moved), delta, predicted_gain)
