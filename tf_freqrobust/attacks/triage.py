"""Triage: effort goes where it can still change a verdict."""

import dataclasses
import math

from tf_freqrobust.attacks.attack import Attack, check_positive
from tf_freqrobust.attacks.audit import Audit
from tf_freqrobust.attacks.climb import Climb
from tf_freqrobust.attacks.pairs import Pairs
from tf_freqrobust.attacks.search import Search

_NEAR_SCOUT, _FAR_SCOUT, _SWEEP = Climb(4), Climb(10, width=6, shrinking=6), Climb(2)
_LIKELIEST, _RISEN = 9, 3

# A pair gets a round if its gap to the boundary is under these multiples of its gain and of its
# unrest, added. All three are in the model's own units, so the rule has no scale to fit.
_ROUNDS = (
    (1.5, 2.0, Climb(8)),
    (0.8, 2.0, Climb(12, width=3, shrinking=6)),
    (0.4, 2.0, Climb(20, width=8, shrinking=10)),
    (0.2, 0.8, Climb(30, width=2, shrinking=10)),
    (0.1, 0.3, Climb(50, width=4, shrinking=15)),
    (0.05, 0.1, Climb(100, width=1.5, shrinking=20)),
    (0.03, 0.05, Climb(100, width=3, shrinking=20)),
)
# Where the gradient promised a break and less than this share of it came, epsilon is so large that
# short runs only overshoot. Their small gain then says nothing of how far the boundary is.
_KEPT = 0.4
_LONG, _LONGEST = Climb(30), Climb(100)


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
        pairs.climb(_NEAR_SCOUT, pairs.untargeted)
        pairs.unrest[:] = 0  # A first run's gain says nothing about roughness.
        pairs.climb(_FAR_SCOUT, pairs.untargeted)
        pairs.add_risen_classes(_RISEN)

        search.begin("Sweep")
        pairs.climb(_SWEEP, ~pairs.untargeted)
        pairs.unrest[:] = pairs.unrest[:, :1]

        search.begin("Pursuit")
        for by_gain, by_unrest, climb in _ROUNDS * math.ceil(self.effort):
            prospect = by_gain * pairs.gain + by_unrest * pairs.unrest
            pairs.climb(climb, -pairs.best < self.effort * prospect)

        search.begin("Long runs")
        promised_a_break = pairs.promise > -pairs.clean[:, :1]
        overshot = promised_a_break & (pairs.gain[:, :1] < _KEPT * pairs.promise)
        pairs.climb(_LONG, overshot & pairs.untargeted)
        for by_gain, climb, among in ((1.5, _LONG, ~pairs.untargeted), (0.5, _LONGEST, True)):
            in_reach = -pairs.best < self.effort * by_gain * pairs.gain
            pairs.climb(climb, overshot & among & in_reach)

        search.begin("Black box")
        Audit(search, pairs, self.effort).run()
