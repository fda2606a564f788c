"""Auto-PGD: momentum, and a step size that each example halves when it stalls."""

import dataclasses
import itertools
from typing import ClassVar, NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust.attacks import losses
from tf_freqrobust.attacks.attack import Attack
from tf_freqrobust.attacks.losses import Objective
from tf_freqrobust.attacks.pgd import AscentState, attempts
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.trajectories import Best, Problem, Trajectories, choose, stretches
from tf_freqrobust.backend import Tensor
from tf_freqrobust.data.checks import check_choice, check_count
from tf_freqrobust.threat import Position
from tf_freqrobust.threat.rows import per_row


class _State(NamedTuple):
    best: Best
    position: Position
    previous: Tensor
    gradient: Tensor
    best_gradient: Tensor
    step_size: Tensor
    last_loss: Tensor
    rises: Tensor


class _Iteration(NamedTuple):
    """Steps, then takes the gradient. Iteration 0 has no gradient yet, and so stays put."""

    objective: Objective
    passes: tuple[int, int] = (1, 0)

    def step(self, problem: Problem, state: _State, iteration: Tensor) -> _State:
        delta, size = (
            state.position.delta,
            per_row(state.step_size * ops.cast(iteration > 0, "float32")),
        )
        position = problem.geometry.step(
            state.position, state.gradient, size, problem.examples.images
        )
        moved = problem.with_momentum(state.previous, delta, position.delta, iteration <= 1)
        gradient, here = problem.gradient(self.objective, moved)
        best, best_gradient = choose(
            here.beats(state.best), (here, gradient), (state.best, state.best_gradient)
        )
        rises = state.rises + ops.cast(here.loss > state.last_loss, "float32")
        position = position._replace(delta=moved)
        return _State(
            best, position, delta, gradient, best_gradient, state.step_size, here.loss, rises
        )


@dataclasses.dataclass(frozen=True)
class APGD(Attack):
    """Auto-PGD (Croce and Hein, 2020).

    Args:
        loss: "ce" (cross-entropy), "dlr" or "margin". With under 4 classes DLR becomes the margin.
        steps: Iterations in each run.
        restarts: Runs in all. Each attacks only what the earlier ones left.
        target_classes: If above 0, there is a run toward each of that many likeliest wrong classes.
    """

    loss: str = "ce"
    steps: int = 100
    restarts: int = 1
    target_classes: int = 0

    takes_targets: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, losses.NAMES)
        check_count("steps", self.steps)
        check_count("restarts", self.restarts)
        check_count("target_classes", self.target_classes, minimum=0)

    @property
    def checkpoints(self) -> list[int]:
        """The iterations after which step sizes are reviewed.

        >>> APGD().checkpoints
        [22, 41, 57, 70, 80, 87, 93, 99]
        """
        first, shrink, least = (max(1, self.steps * percent // 100) for percent in (22, 3, 6))
        windows = (max(first - shrink * index, least) for index in itertools.count())
        return list(itertools.takewhile(lambda i: i < self.steps, itertools.accumulate(windows)))

    def run(self, search: Search) -> None:
        iteration = _Iteration(search.objective(self.loss))
        for rows, targets, key in attempts(search, self.restarts, self.target_classes):
            start = search.random_starts(rows, *key, to_surface=True)
            zeros, count = np.zeros_like(start), len(rows)
            ascent = AscentState.at(search, start, momentum=True)
            counters = np.full(count, 2.0), np.full(count, np.inf), np.zeros(count)
            run = Trajectories(search, rows, _State(*ascent, zeros, zeros, *counters), targets)
            run.notes = {"halved": np.ones(count, bool), "best_loss": np.full(count, -np.inf)}
            for done, until in itertools.pairwise([-1, *self.checkpoints, self.steps]):
                for stretch in stretches(done + 1, until + 1, longest=20):
                    run.advance(iteration, *stretch)
                _review(run, window=until - max(done, 0))
            run.retire()


def _review(run: Trajectories, window: int) -> None:
    """Halves the step of each row that stalls, and sends it back to its best point."""
    state = run.state
    oscillates = state.rises <= 0.75 * window
    stuck = ~run.notes["halved"] & (state.best.loss <= run.notes["best_loss"])
    halve = oscillates | stuck
    run.notes = {"halved": halve, "best_loss": state.best.loss}
    state.position.delta[halve] = state.best.delta[halve]
    state.gradient[halve] = state.best_gradient[halve]
    state.step_size[halve] /= 2
    state.rises[:] = 0
