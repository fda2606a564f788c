"""The loop under every iterative attack: compiled stretches, with survivors repacked between."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from keras import ops, tree

from tf_freqrobust import backend
from tf_freqrobust.attacks.losses import Examples, Objective
from tf_freqrobust.attacks.search import Route, Search
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.threat import Geometry
from tf_freqrobust.threat.rows import per_row

# A lead smaller than this share of the logits' spread could be lost to rounding in another batch.
_CLEAR_LEAD = 1e-3
# In gradient passes. Against it stand the passes that a stretch spends on rows already broken.
_STRETCH_COST = 0.4


class Best(NamedTuple):
    """Each row's best point: the one furthest past the boundary, or else the highest loss."""

    delta: Tensor
    logits: Tensor
    loss: Tensor
    lead: Tensor

    @classmethod
    def before(cls, delta: np.ndarray, classes: int) -> "Best":
        lowest = np.full(len(delta), -np.inf, "float32")
        return cls(delta, np.zeros((len(delta), classes), "float32"), lowest, lowest)

    @classmethod
    def at(cls, delta: Tensor, logits: Tensor, objective: Objective, examples: Examples) -> "Best":
        return cls(
            delta, logits, objective.loss(logits, examples), objective.lead(logits, examples)
        )

    def beats(self, other: "Best") -> Tensor:
        either_succeeds = ops.maximum(self.lead, other.lead) > 0
        return ops.where(either_succeeds, self.lead > other.lead, self.loss > other.loss)


def choose(condition: Tensor, chosen: Any, otherwise: Any) -> Any:
    """`where` on each row of two like structures."""

    def pick(first: Tensor, second: Tensor) -> Tensor:
        if first is None:
            return None
        shape = (-1,) + (1,) * (len(first.shape) - 1)
        return ops.where(ops.reshape(condition, shape), first, second)

    return tree.map_structure(pick, chosen, otherwise)


class Problem(NamedTuple):
    """What stays the same over a stretch of iterations."""

    classifier: Classifier
    geometry: Geometry
    examples: Examples

    def look(self, objective: Objective, delta: Tensor) -> Best:
        """One forward pass."""
        logits = self.classifier.logits(self.geometry.apply(self.examples.images, delta))
        return Best.at(delta, logits, objective, self.examples)

    def gradient(self, objective: Objective, delta: Tensor) -> tuple[Tensor, Best]:
        """One gradient pass."""
        gradient, logits = self.classifier.gradient(
            self.geometry.apply(self.examples.images, delta),
            lambda logits: objective.loss(logits, self.examples),
        )
        return gradient, Best.at(delta, logits, objective, self.examples)

    def with_momentum(
        self, previous: Tensor, delta: Tensor, stepped: Tensor, first: Tensor
    ) -> Tensor:
        """APGD's rule: 0.75 of the new move plus 0.25 of the last, but not on the first step."""
        share = per_row(ops.where(first, 0.0, 0.25))
        blended = stepped + share * (2.0 * delta - previous - stepped)
        return self.geometry.project(blended, self.examples.images)


class Algorithm(Protocol):
    """A NamedTuple of settings with one iteration. Its state is a NamedTuple with a `best`."""

    @property
    def passes(self) -> tuple[int, int]:
        """The gradient and forward passes of one iteration."""

    def step(self, problem: Problem, state: Any, iteration: Tensor) -> Any: ...


class Trajectories:
    """The rows that an iterative attack is working on, with the state of each.

    Args:
        rows: The example that each row attacks.
        route: Whose scores the rows climb. By default, the search's current one.

    Attributes:
        notes: Any arrays with an entry for each row. They are cut down along with the rows.
    """

    def __init__(
        self,
        search: Search,
        rows: np.ndarray,
        state: Any,
        targets: np.ndarray | None = None,
        route: Route | None = None,
    ) -> None:
        self.search, self.rows, self.state = search, rows, state
        self.route = route or search.route
        self.examples = search.examples(rows, targets)
        self.notes: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def advance(self, algorithm: Algorithm, start: int, stop: int, dtype: str = "float32") -> None:
        """Runs these iterations, with gradients in `dtype`, then drops the rows that are broken."""
        if not len(self):
            return
        search, (gradients, forwards) = self.search, algorithm.passes
        shared = algorithm, search.geometry, start, stop, dtype
        self.state = self.route.map(_advance, (self.examples, self.state), shared)
        work = len(self) * (stop - start)
        search.spend(gradients * work, forwards * work)
        # A random model's boundary is blurred, so the search goes on as far past it as it can.
        if search.draws == 1:
            best = self.state.best
            with np.errstate(invalid="ignore"):
                spread = np.nan_to_num(np.ptp(best.logits, axis=1))
            clear = best.lead > _CLEAR_LEAD * spread
            search.submit(self.rows[clear], best.delta[clear])
            self._keep(~search.broken[self.rows])

    def repeat(self, algorithm: Algorithm, steps: int, dtype: str = "float32") -> None:
        """Advances in stretches that are the longer, the fewer rows the last one broke."""
        start, length = 0, 2  # The first gradient sees only the starting point.
        while (before := len(self)) and start < steps:
            stop = min(start + length, steps)
            self.advance(algorithm, start, stop, dtype)
            rate = (before - len(self) + 1) / (before * (stop - start))
            start, length = stop, max(1, min(int(math.sqrt(_STRETCH_COST / rate)), 3 * stop))

    def retire(self, which: np.ndarray | bool = True) -> None:
        """Hands in the best points of some rows, or of all, and drops those rows."""
        which, best = np.broadcast_to(which, len(self)), self.state.best
        # Only the model's own scores can tell that a point fails, without asking the model.
        is_sure = self.route.is_exact and self.search.draws == 1
        promising = which & ((best.lead >= 0) | (not is_sure))
        failed = which & ~promising
        self.search.submit(self.rows[promising], best.delta[promising])
        self.search.remember(self.rows[failed], best.delta[failed], best.logits[failed])
        self._keep(~which & ~self.search.broken[self.rows])

    def _keep(self, which: np.ndarray) -> None:
        if not which.all():
            self.rows, self.examples, self.state, self.notes = tree.map_structure(
                lambda array: None if array is None else array[which],
                (self.rows, self.examples, self.state, self.notes),
            )


def stretches(
    start: int, stop: int, shortest: int = 1, longest: int = 10
) -> Iterator[tuple[int, int]]:
    """Cuts iterations into stretches that are short at first, when most examples break."""
    while start < stop:
        end = min(stop, start + max(shortest, min(longest, start // 2)))
        yield start, end
        start = end


def _advance(classifier: Classifier, rows: tuple[Examples, Any], shared: tuple[Any, ...]) -> Any:
    (examples, state), (algorithm, geometry, start, stop, dtype) = rows, shared
    problem = Problem(classifier.replace(gradient_dtype=dtype), geometry, examples)
    return backend.loop(start, stop, lambda i, state: algorithm.step(problem, state, i), state)
