"""Triage's black-box stage, which grows where the gradients prove missing or misleading."""

import numpy as np

from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.square import STANDARD_QUERIES, Square
from tf_freqrobust.attacks.trajectories import Trajectories
from tf_freqrobust.attacks.triage import schedule
from tf_freqrobust.attacks.triage.pairs import Pairs
from tf_freqrobust.runner import COHORT

_MISLED = (
    "The black-box search broke {count} of the examples that gradients had not, and was widened "
    "around them. If that is many, the gradients mislead, and an attack that knows the defence "
    "may break more."
)


class Audit:
    """Square from the gradients' best point, from scratch, and in doubt toward single classes."""

    def __init__(
        self, search: Search, pairs: Pairs, effort: float, without_gradient: np.ndarray
    ) -> None:
        self._search, self._pairs, self._effort = search, pairs, effort
        self._clean = pairs.clean.max(axis=1)
        self._gain = pairs.best.max(axis=1) - self._clean
        self._highest_gain = self._gain.copy()
        self._cohorts = (search.first_index + np.arange(len(self._gain))) // COHORT
        self._without_gradient = without_gradient & ~search.broken
        # Single squares can find jumps that a smoothed gradient passes over.
        is_smoothed = any(route.smooths_jumps for route in search.plan.routes[:1])
        self._suspect = self._without_gradient | is_smoothed

    @property
    def _doubted(self) -> np.ndarray:
        return self._suspect | (self._highest_gain > schedule.OUTDONE * self._gain)

    def run(self) -> None:
        search = self._search
        audited = ~search.broken
        if len(rows := search.survivors):
            start = search.adversarial[rows] - search.images[rows]
            self._follow(schedule.POLISH, schedule.POLISH.start(search, rows, pattern=start))
        if len(rows := search.survivors):
            run = schedule.FROM_SCRATCH.start(search, rows)
            self._follow(
                schedule.FROM_SCRATCH,
                run,
                schedule.EARLY_PACE / self._effort,
                self._without_gradient,
            )
        # The margin has a local maximum for each class, and those searches each found only one.
        near = self._without_gradient | (
            -self._clean < self._effort * schedule.NEAR * self._highest_gain
        )
        nearest = 1 + np.argsort(-self._pairs.best[:, 1:], axis=1, kind="stable")
        for rank in range(min(schedule.DOUBTED_TARGETS, nearest.shape[1] - 1)):
            if len(rows := np.flatnonzero(self._doubted & near & ~search.broken)):
                targets = self._pairs.targets[rows, nearest[rows, rank]]
                self._follow(
                    schedule.FROM_SCRATCH, schedule.FROM_SCRATCH.start(search, rows, targets)
                )
        search.report(_MISLED, (audited & search.broken & ~self._without_gradient).sum())

    def _follow(
        self,
        square: Square,
        run: Trajectories,
        early_pace: float = schedule.OUTDONE,
        to_the_end: np.ndarray | None = None,
    ) -> None:
        search, done = self._search, 1
        started = run.rows
        square.query(run, 0, done)
        run.notes = {"margin": run.state.best.loss}
        for queries, reach in schedule.REVIEWS:
            square.query(run, done, queries)
            rows, margin = run.rows, run.state.best.loss
            gain, by_gradient = margin - self._clean[rows], self._gain[rows]
            self._highest_gain[rows] = np.fmax(self._highest_gain[rows], gain)
            keeps_pace = (done == 1) & (gain > early_pace * by_gradient)
            # Where the black box breaks an example, its whole cohort is suspect.
            self._suspect |= np.isin(self._cohorts, self._cohorts[started[search.broken[started]]])
            in_reach = -margin / (self._effort * reach) <= margin - run.notes["margin"]
            # A few points above the gradients' are luck, and do not earn the longest searches.
            earned = (
                (queries < schedule.MANY_QUERIES)
                | self._suspect[rows]
                | (gain > schedule.FAR_OUTDONE * by_gradient)
            )
            goes_on = (self._doubted[rows] | keeps_pace) & in_reach & earned
            run.notes["margin"], done = margin, queries
            run.retire(~(goes_on if to_the_end is None else goes_on | to_the_end[rows]))
        square.query(run, done, STANDARD_QUERIES)
        run.retire()
