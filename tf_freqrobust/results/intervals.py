"""Confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike

Z_95 = 1.959963984540054


def wilson_interval(successes: ArrayLike, trials: ArrayLike) -> np.ndarray:
    """Wilson's (1927) 95% interval of a proportion, with (low, high) on a new last axis.

    Unlike the normal approximation, it keeps a width at 0% and at 100%. No trials give (0, 1).

    >>> wilson_interval(0, 10).round(3).tolist()
    [0.0, 0.278]
    """
    k, n = np.broadcast_arrays(np.asarray(successes, float), np.asarray(trials, float))
    if np.any((k < 0) | (k > n)):
        raise ValueError(f"`successes` must lie between 0 and `trials`; got {k} of {n}.")
    centre = (k + Z_95**2 / 2) / (n + Z_95**2)
    radius = Z_95 * np.sqrt(k * (n - k) / np.maximum(n, 1) + Z_95**2 / 4) / (n + Z_95**2)
    low, high = np.where(k == 0, 0, centre - radius), np.where(k == n, 1, centre + radius)
    return np.stack([low, high], axis=-1)
