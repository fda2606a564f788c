"""Triage: effort goes where it can still change a verdict."""

import dataclasses
import math
from typing import ClassVar

import numpy as np

from tf_freqrobust import results
from tf_freqrobust.attacks.attack import Attack, check_positive
from tf_freqrobust.attacks.audit import Audit
from tf_freqrobust.attacks.climb import Climb
from tf_freqrobust.attacks.pairs import Pairs
from tf_freqrobust.attacks.search import Search

_NEAR_SCOUT, _FAR_SCOUT, _SWEEP = Climb(4), Climb(10, width=6, shrinking=6), Climb(2)
_LIKELIEST, _RISEN = 9, 3

# A pair gets a round if its gap to the boundary is under a multiple of its gain so far plus a
# multiple of its roughness. All three are in the model's own units, so there is no scale to fit.
_ROUNDS = (
    (1.5, 2.0, Climb(8)),
    (0.8, 2.0, Climb(12, width=3, shrinking=6)),
    (0.4, 2.0, Climb(20, width=8, shrinking=10)),
    (0.2, 0.8, Climb(30, width=2, shrinking=10)),
    (0.1, 0.3, Climb(50, width=4, shrinking=15)),
    (0.05, 0.1, Climb(100, width=1.5, shrinking=20)),
    (0.03, 0.05, Climb(100, width=3, shrinking=20)),
)
# If the first gradient predicts a break and the search gains under this share of the prediction,
# epsilon is so large that short runs overshoot. Their small gain then says nothing of the boundary.
_SHARE_OF_PREDICTION = 0.4
_LONG, _LONGEST = Climb(30), Climb(100)


@dataclasses.dataclass(frozen=True)
class Triage(Attack):
    """As strong as AutoAttack at a small fraction of its cost.

    Most examples break at once or are nowhere near breaking. So every (example, wrong class) pair
    gets a glance, and only pairs that are near the boundary or still moving get longer runs. A
    short black-box search then audits the gradients, and grows to AutoAttack's full budget where
    they prove missing or misleading. Where several repairs of the gradient are plausible, each is
    tried on what the last one left.

    Args:
        effort: Scales how far from the boundary a pair may be and still get more work, the number
            of target classes, and how readily the black box goes on. Above 1 it repeats the rounds.
    """

    effort: float = 1.0

    searches_black_box: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_positive("effort", self.effort)

    def run(self, search: Search) -> None:
        plan, classes = search.plan, math.ceil(_LIKELIEST * self.effort)
        has_gradient, pairs = np.zeros(len(search.labels), bool), None
        for route in plan.routes:
            if len(search.survivors):
                search.route = route
                search.begin("Scout")
                pairs = Pairs(search, classes)
                self._follow_gradients(search, pairs)
                has_gradient |= pairs.predicted_gain[:, 0] > 0

        search.begin("Black box")
        search.settle()
        # The search compares its gains with the gradients', so both must be in the same units.
        has_same_units = len(plan.routes) == 1 and search.route.is_exact
        search.route = plan.queried
        if pairs is None or not has_same_units:
            pairs = Pairs(search, classes)
            pairs.start_from_best_points()
        has_gradient &= plan.restriction != results.BLACK_BOX_ONLY
        Audit(search, pairs, self.effort, without_gradient=~has_gradient).run()
        search.route = next(iter(plan.routes), plan.queried)

    def _follow_gradients(self, search: Search, pairs: Pairs) -> None:
        pairs.climb(_NEAR_SCOUT, pairs.untargeted)
        pairs.roughness[:] = 0  # A first run's gain says nothing about roughness.
        pairs.climb(_FAR_SCOUT, pairs.untargeted)
        pairs.add_risen_classes(_RISEN)

        search.begin("Sweep")
        pairs.climb(_SWEEP, ~pairs.untargeted)
        pairs.roughness[:] = pairs.roughness[:, :1]

        search.begin("Pursuit")
        for by_gain, by_roughness, climb in _ROUNDS * math.ceil(self.effort):
            prospect = by_gain * pairs.gain + by_roughness * pairs.roughness
            pairs.climb(climb, -pairs.best < self.effort * prospect)

        search.begin("Long runs")
        predicts_a_break = pairs.predicted_gain > -pairs.clean[:, :1]
        overshot = predicts_a_break & (
            pairs.gain[:, :1] < _SHARE_OF_PREDICTION * pairs.predicted_gain
        )
        pairs.climb(_LONG, overshot & pairs.untargeted)
        for by_gain, climb, among in ((1.5, _LONG, ~pairs.untargeted), (0.5, _LONGEST, True)):
            in_reach = -pairs.best < self.effort * by_gain * pairs.gain
            pairs.climb(climb, overshot & among & in_reach)
