"""The Square attack: a random search that needs no gradient."""

import dataclasses
import itertools
from typing import ClassVar

import numpy as np

from tf_freqrobust.attacks import square_proposals
from tf_freqrobust.attacks.attack import Attack
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.square_proposals import QUERIES_AT_ONCE, SquareState
from tf_freqrobust.attacks.trajectories import Best, Trajectories
from tf_freqrobust.data.checks import check_count

STANDARD_QUERIES = 5000
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


@dataclasses.dataclass(frozen=True)
class Square(Attack):
    """The Square attack (Andriushchenko et al., 2020) on the margin.

    Each query changes one square of the perturbation, and is kept if the margin rises.

    Args:
        queries: Forward passes for each example.
        first_share: The share of the image that a square covers at first. It halves after
            10, 50, 200, 500, 1,000, 2,000, 4,000, 6,000 and 8,000 queries.
    """

    queries: int = STANDARD_QUERIES
    first_share: float = 0.8

    takes_targets: ClassVar[bool] = True
    uses_gradients: ClassVar[bool] = False
    searches_black_box: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("queries", self.queries)
        if not 0 < self.first_share <= 1:
            raise ValueError(f"`first_share` must be in (0, 1]. Got {self.first_share!r}.")

    def run(self, search: Search) -> None:
        run = self.start(search, search.survivors)
        self.query(run, 0, self.queries)
        run.retire()

    def start(
        self,
        search: Search,
        rows: np.ndarray,
        targets: np.ndarray | None = None,
        pattern: np.ndarray | None = None,
    ) -> Trajectories:
        """Rows at a perturbation, by default the attack's own first one. Query 0 measures it."""
        if pattern is None:
            pattern = square_proposals.for_threat(search.threat).first_pattern(search, rows)
        signs = np.copysign(1, pattern) if search.threat.restriction else None
        state = SquareState(Best.before(pattern, search.runner.classes), signs)
        return Trajectories(search, rows, state, targets, search.plan.queried)

    def query(self, run: Trajectories, start: int, stop: int) -> None:
        """Makes these queries. Each has the same square in every example and in every batch."""
        search = run.search
        proposals, shape = square_proposals.for_threat(search.threat), search.images.shape[1:]
        cuts = {start, stop, *range(0, stop, QUERIES_AT_ONCE), 1, 10}
        for first, last in itertools.pairwise(sorted(c for c in cuts if start <= c <= stop)):
            if not len(run):
                return
            page, offset = divmod(first, QUERIES_AT_ONCE)
            queries = page * QUERIES_AT_ONCE + np.arange(QUERIES_AT_ONCE)
            shares = self.first_share / 2.0 ** np.searchsorted(_HALVINGS, queries)
            sides = np.rint(np.sqrt(shares * shape[0] * shape[1])).clip(1).astype(int)
            sides[queries == 0] = 0
            algorithm = proposals.draw(
                search.objective("margin"), search.generator(page), sides, shape
            )
            run.advance(algorithm, offset, offset + last - first)
