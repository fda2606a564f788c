"""Two attacked runs, image by image."""

import dataclasses
import math

import numpy as np
from scipy import special

from tf_freqrobust.reporting.runs import share_data, share_setting
from tf_freqrobust.results import AdversarialResult
from tf_freqrobust.results.intervals import Z_95

_SIGNIFICANCE = 0.05


@dataclasses.dataclass(frozen=True)
class Change:
    """One verdict on the same images, before and after."""

    before: np.ndarray
    after: np.ndarray

    @property
    def fixed(self) -> np.ndarray:
        return np.flatnonzero(self.after & ~self.before)

    @property
    def regressed(self) -> np.ndarray:
        return np.flatnonzero(self.before & ~self.after)

    @property
    def gain(self) -> float:
        """The accuracy after, less that before."""
        return (len(self.fixed) - len(self.regressed)) / len(self.before)

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided.

        >>> Change(np.zeros(6, bool), np.ones(6, bool)).p_value
        0.03125
        """
        fewer, more = sorted([len(self.fixed), len(self.regressed)])
        return min(1.0, 2 * float(special.bdtr(fewer, fewer + more, 0.5)))

    @property
    def is_clear(self) -> bool:
        return self.p_value < _SIGNIFICANCE

    @property
    def interval(self) -> tuple[float, float]:
        """The gain's 95% interval, by the adjusted Wald method of Agresti and Min (2005)."""
        up, down, count = len(self.fixed) + 0.5, len(self.regressed) + 0.5, len(self.before) + 2
        radius = Z_95 * math.sqrt(up + down - (up - down) ** 2 / count)
        return max(-1.0, (up - down - radius) / count), min(1.0, (up - down + radius) / count)


@dataclasses.dataclass(frozen=True)
class Pairing:
    """The images that two results share, by their positions in each."""

    before: AdversarialResult
    after: AdversarialResult
    in_before: np.ndarray
    in_after: np.ndarray

    def __len__(self) -> int:
        return len(self.in_before)

    @property
    def clean(self) -> Change:
        return Change(self.before.correct[self.in_before], self.after.correct[self.in_after])

    @property
    def robust(self) -> Change:
        return Change(self.before.robust[self.in_before], self.after.robust[self.in_after])

    @property
    def names(self) -> list[str]:
        """Release 0.1.0 kept no file names, so they come from whichever result has them."""
        if self.after.files is None:
            return np.array(self.before.names)[self.in_before].tolist()
        return np.array(self.after.names)[self.in_after].tolist()


def pair(before: AdversarialResult, after: AdversarialResult) -> Pairing | None:
    """None unless both attacked the same images in the same way.

    Two small samples of a large set share few images, and those say less than the whole samples.
    So at least half of the smaller sample must be shared.
    """
    has_files = before.files is not None and after.files is not None
    keys = [result.files if has_files else result.rows for result in (before, after)]
    if keys[0] is None or keys[1] is None or before.restriction != after.restriction:
        return None
    if not (share_data([before, after], in_any_part=True) and share_setting([before, after])):
        return None
    _, in_before, in_after = np.intersect1d(keys[0], keys[1], return_indices=True)
    if 2 * len(in_before) < min(before.count, after.count):
        return None
    if not np.array_equal(before.labels[in_before], after.labels[in_after]):
        return None
    return Pairing(before, after, in_before, in_after)
