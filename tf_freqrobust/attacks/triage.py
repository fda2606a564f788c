"""Triage: effort goes where it can still change a verdict."""

import dataclasses
import itertools
import math

import numpy as np

from tf_freqrobust.attacks.attack import Attack, check_positive
from tf_freqrobust.attacks.climb import Climb
from tf_freqrobust.attacks.losses import UNTARGETED
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.square import STANDARD_QUERIES, Square
from tf_freqrobust.runner import COHORT

_LOCAL_SCOUT, _WIDE_SCOUT, _SWEEP = Climb(4), Climb(10, 6.0, 6), Climb(2)
_LIKELIEST, _RISEN = 9, 3

# A pair gets a round if its gap to the boundary is under `reach` times all that it has gained,
# plus `_MOMENTUM` times what its last rounds added.
_ROUNDS = (
    (1.0, Climb(8)),
    (0.5, Climb(12, 3.0, 6)),
    (0.25, Climb(20, 8.0, 10)),
    (0.15, Climb(30, 2.0, 10)),
    (0.08, Climb(50, 4.0, 15)),
    (0.04, Climb(100, 1.5, 20)),
    (0.02, Climb(100, 3.0, 20)),
)
_MOMENTUM = 2.0

# The black box goes on past so many queries if it has this share of the gradients' gain, and its
# gap is under so many times what it added since the last review.
_REVIEWS = ((20, 0.7, math.inf), (100, 0.9, 20.0), (500, 1.0, 8.0), (2000, 1.0, 3.0))


@dataclasses.dataclass(frozen=True)
class Triage(Attack):
    """As strong as AutoAttack at a small fraction of its cost.

    Most examples break at once or are nowhere near breaking. So every (example, wrong class) pair
    gets a glance, and only pairs that are near the boundary or still moving get longer runs. A
    short black-box search then audits the gradients, and grows to AutoAttack's full budget where
    they prove missing or misleading.

    Args:
        effort: Scales how far from the boundary a pair may be and still get more work, the number
            of target classes, and how readily the black box goes on. Above 1 it adds restarts.
    """

    effort: float = 1.0

    def __post_init__(self) -> None:
        check_positive("effort", self.effort)

    def run(self, search: Search) -> None:
        search.begin("Scout")
        pairs = _Pairs(search, math.ceil(_LIKELIEST * self.effort))
        blind = pairs.scout()

        search.begin("Sweep")
        pairs.climb(_SWEEP, pairs.targets != UNTARGETED)

        search.begin("Pursue")
        for reach, climb in _ROUNDS * math.ceil(self.effort):
            pairs.climb(climb, pairs.gap < self.effort * pairs.prospect(reach))

        search.begin("Black box")
        self._audit(search, pairs.clean.max(axis=1), pairs.best.max(axis=1), blind)

    def _audit(
        self, search: Search, clean: np.ndarray, by_gradient: np.ndarray, blind: np.ndarray
    ) -> None:
        rows, square = search.survivors, Square()
        if not len(rows):
            return
        search.report(
            "The gradient is zero or missing on {count} of the examples, so they got the full "
            "black-box budget. An attack that knows the defence may break more of them.",
            blind[rows].sum(),
        )
        cohorts = (search.first_index + np.arange(len(clean))) // COHORT
        run, done = square.start(search, rows), 0
        run.notes = {"margin": clean[rows]}
        for queries, pace, reach in _REVIEWS:
            started = run.rows
            square.query(run, done, done := queries)
            margin, start = run.state.best.loss, clean[run.rows]
            keeps_pace = (margin - start) * self.effort >= pace * (by_gradient[run.rows] - start)
            in_reach = -margin / (self.effort * reach) <= np.abs(margin - run.notes["margin"])
            # Where the black box has just broken an example, its whole cohort is suspect.
            suspect = np.isin(cohorts[run.rows], cohorts[started[search.broken[started]]])
            run.notes["margin"] = margin
            run.retire(~(blind[run.rows] | suspect | (keeps_pace & in_reach)))
        square.query(run, done, STANDARD_QUERIES)
        run.retire()
        search.report(
            "The black-box search broke {count} of the examples that gradients had not, and was "
            "widened around them. If that is many, the gradients mislead, and an attack that "
            "knows the defence may break more.",
            (search.broken & ~blind)[rows].sum(),
        )


class _Pairs:
    """The margins of each example toward each of its targets. Column 0 is untargeted."""

    def __init__(self, search: Search, likeliest: int) -> None:
        self._search, self._keys = search, itertools.count()
        untargeted = np.full((len(search.labels), 1), UNTARGETED)
        self._set_targets(np.hstack([untargeted, search.likeliest(likeliest)]))

    @property
    def gap(self) -> np.ndarray:
        return -self.best

    def prospect(self, reach: float) -> np.ndarray:
        """An optimistic guess at what more work could gain, in the model's own logit units."""
        gain = self.best - self.clean
        # One step can land badly, so no pair is thought slower than half the untargeted search.
        return reach * np.maximum(gain, gain[:, :1] / 2) + _MOMENTUM * self._recent

    def scout(self) -> np.ndarray:
        """Attacks without a target, from near and from far. Returns who had no gradient."""
        scouting = self.targets == UNTARGETED
        blind = ~self.climb(_LOCAL_SCOUT, scouting)
        self._recent[:] = 0
        self.climb(_WIDE_SCOUT, scouting)
        self._recent[:] = self._recent[:, :1]
        self._add_risen_classes()
        return blind

    def climb(self, climb: Climb, chosen: np.ndarray) -> np.ndarray:
        """Runs the chosen pairs of surviving examples. Returns the examples that moved."""
        search, key, before = self._search, next(self._keys), self.best.copy()
        moved = np.zeros(len(self.best), bool)
        columns, rows = np.nonzero(chosen.T)
        size = max(len(self.best), search.runner.batch_size)
        while (alive := ~search.broken[rows]).any():
            rows, columns = rows[alive], columns[alive]
            run = climb(search, rows[:size], self.targets[rows[:size], columns[:size]], key)
            at = run.rows, columns[run.notes["at"]]
            self.best[at] = np.fmax(self.best[at], run.state.best.loss)
            self._logits[run.rows] = run.state.best.logits
            moved[run.rows] = run.state.position.delta.any(axis=(1, 2, 3))
            run.retire()
            rows, columns = rows[size:], columns[size:]
        self._recent = self._recent / 2 + (self.best - before) * (climb != _SWEEP)
        return moved

    def _set_targets(self, targets: np.ndarray) -> None:
        search = self._search
        logits, rows = search.clean_logits, np.arange(len(targets))[:, None]
        rivals = np.where(targets == UNTARGETED, targets[:, 1:2], targets)
        self.targets = targets
        self.clean = logits[rows, rivals] - logits[rows, search.labels[:, None]]
        self.best, self._recent, self._logits = (
            self.clean.copy(),
            np.zeros_like(self.clean),
            logits.copy(),
        )

    def _add_risen_classes(self) -> None:
        """Among many classes, some that the clean image ranks low come up under attack."""
        spare = min(_RISEN, self._logits.shape[1] - self.targets.shape[1])
        if spare:
            np.put_along_axis(self._logits, self.targets[:, 1:], -np.inf, axis=1)
            best, recent = self.best[:, 0], self._recent[:, :1]
            self._set_targets(
                np.hstack([self.targets, self._search.likeliest(spare, self._logits)])
            )
            self.best[:, 0], self._recent[:] = best, recent
