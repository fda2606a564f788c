"""Triage: effort goes where it can still change a verdict."""

import dataclasses
import math
from typing import ClassVar

import numpy as np

from tf_freqrobust.attacks.attack import Attack, check_positive
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.triage import schedule
from tf_freqrobust.attacks.triage.audit import Audit
from tf_freqrobust.attacks.triage.pairs import Pairs


@dataclasses.dataclass(frozen=True)
class Triage(Attack):
    """As strong as AutoAttack at a small fraction of its cost.

    Most examples break at once or are nowhere near breaking. So every (example, wrong class) pair
    gets two gradients, and only pairs that are near the boundary or still moving get longer runs. A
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
        plan, classes = search.plan, math.ceil(schedule.LIKELIEST_CLASSES * self.effort)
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
        has_gradient &= plan.restriction is None  # Or else some of the gradient is missing.
        Audit(search, pairs, self.effort, without_gradient=~has_gradient).run()
        search.route = next(iter(plan.routes), plan.queried)

    def _follow_gradients(self, search: Search, pairs: Pairs) -> None:
        pairs.climb(schedule.NEAR_SCOUT, pairs.untargeted)
        pairs.roughness[:] = 0  # A first run's gain says nothing about roughness.
        pairs.climb(schedule.FAR_SCOUT, pairs.untargeted)
        pairs.add_risen_classes(schedule.RISEN_CLASSES)

        search.begin("Sweep")
        pairs.climb(schedule.SWEEP, ~pairs.untargeted)
        pairs.roughness[:] = pairs.roughness[:, :1]

        search.begin("Pursuit")
        for each in schedule.PURSUIT * math.ceil(self.effort):
            pairs.climb(each.climb, self._in_reach(pairs, each))

        search.begin("Long runs")
        predicts_a_break = pairs.predicted_gain > -pairs.clean[:, :1]
        falls_short = pairs.gain[:, :1] < schedule.SHARE_OF_PREDICTION * pairs.predicted_gain
        overshot = predicts_a_break & falls_short
        pairs.climb(schedule.LONG_UNTARGETED, overshot & pairs.untargeted)
        for each, among in (schedule.LONG_TARGETED, ~pairs.untargeted), (schedule.LONGEST, True):
            pairs.climb(each.climb, overshot & among & self._in_reach(pairs, each))

    def _in_reach(self, pairs: Pairs, rule: schedule.Round) -> np.ndarray:
        prospect = rule.by_gain * pairs.gain + rule.by_roughness * pairs.roughness
        return -pairs.best < self.effort * prospect
