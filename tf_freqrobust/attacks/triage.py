"""Triage: effort goes where it can still change a verdict."""

import dataclasses
import math

import numpy as np

from tf_freqrobust.attacks.attack import Attack, check_positive
from tf_freqrobust.attacks.climb import Climb
from tf_freqrobust.attacks.pairs import Pairs
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.square import STANDARD_QUERIES, Square
from tf_freqrobust.runner import COHORT

_NEAR_SCOUT, _FAR_SCOUT, _SWEEP = Climb(4), Climb(10, width=6, shrinking=6), Climb(2)
_LIKELIEST, _RISEN = 9, 3

# A pair gets a round if its gap to the boundary is under `reach` times its gain plus twice its
# unrest. All three are in the model's own units, so the rule has no scale to fit.
_ROUNDS = (
    (1.5, Climb(8)),
    (0.8, Climb(12, width=3, shrinking=6)),
    (0.4, Climb(20, width=8, shrinking=10)),
    (0.2, Climb(30, width=2, shrinking=10)),
    (0.1, Climb(50, width=4, shrinking=15)),
    (0.05, Climb(100, width=1.5, shrinking=20)),
    (0.03, Climb(100, width=3, shrinking=20)),
)

# The black box goes on past so many queries if it has `pace` times the gradients' gain, and its
# gap is under `reach` times what it added since the last review.
_REVIEWS = ((20, 0.7, math.inf), (100, 0.9, 20.0), (500, 1.0, 8.0), (2000, 1.0, 3.0))

_BLIND = (
    "The gradient is zero or missing on {count} of the examples, so they got the full black-box "
    "budget. An attack that knows the defence may break more of them."
)
_MISLED = (
    "The black-box search broke {count} of the examples that gradients had not, and was widened "
    "around them. If that is many, the gradients mislead, and an attack that knows the defence "
    "may break more."
)


@dataclasses.dataclass(frozen=True)
class Triage(Attack):
    """As strong as AutoAttack at a small fraction of its cost.

    Most examples break at once or are nowhere near breaking. So every (example, wrong class) pair
    gets a glance, and only pairs that are near the boundary or still moving get longer runs. A
    short black-box search then audits the gradients, and grows to AutoAttack's full budget where
    they prove missing or misleading.

    Args:
        effort: Scales how far from the boundary a pair may be and still get more work, the number
            of target classes, and how readily the black box goes on. Above 1 it repeats the rounds.
    """

    effort: float = 1.0

    def __post_init__(self) -> None:
        check_positive("effort", self.effort)

    def run(self, search: Search) -> None:
        search.begin("Scout")
        pairs = Pairs(search, math.ceil(_LIKELIEST * self.effort))
        blind = ~pairs.climb(_NEAR_SCOUT, pairs.untargeted)
        pairs.unrest[:] = 0  # A first run's gain says nothing about roughness.
        pairs.climb(_FAR_SCOUT, pairs.untargeted)
        pairs.add_risen_classes(_RISEN)

        search.begin("Sweep")
        pairs.climb(_SWEEP, ~pairs.untargeted)
        pairs.unrest[:] = pairs.unrest[:, :1]

        search.begin("Pursuit")
        for reach, climb in _ROUNDS * math.ceil(self.effort):
            pairs.climb(climb, -pairs.best < self.effort * (reach * pairs.gain + 2 * pairs.unrest))

        search.begin("Black box")
        if len(rows := search.survivors):
            self._audit(search, pairs.clean.max(axis=1), pairs.best.max(axis=1), blind)
            search.report(_BLIND, blind[rows].sum())
            search.report(_MISLED, (search.broken & ~blind)[rows].sum())

    def _audit(
        self, search: Search, clean: np.ndarray, by_gradient: np.ndarray, blind: np.ndarray
    ) -> None:
        square, done = Square(), 0
        cohorts = (search.first_index + np.arange(len(clean))) // COHORT
        run = square.start(search, search.survivors)
        run.notes = {"margin": clean[run.rows]}
        for queries, pace, reach in _REVIEWS:
            started = run.rows
            square.query(run, done, queries)
            margin, start, done = run.state.best.loss, clean[run.rows], queries
            keeps_pace = (margin - start) * self.effort >= pace * (by_gradient[run.rows] - start)
            in_reach = -margin / (self.effort * reach) <= np.abs(margin - run.notes["margin"])
            # Where the black box has just broken an example, its whole cohort is suspect.
            suspect = np.isin(cohorts[run.rows], cohorts[started[search.broken[started]]])
            run.notes["margin"] = margin
            run.retire(~(blind[run.rows] | suspect | (keeps_pace & in_reach)))
        square.query(run, done, STANDARD_QUERIES)
        run.retire()
