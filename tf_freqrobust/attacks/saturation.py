"""Refuses outputs with a flat top, which hides from every attack how near the boundary is."""

import numpy as np

from tf_freqrobust.classifier import SMALLEST_PROBABILITY
from tf_freqrobust.runner import Runner, probe

ROUNDING = 1e-6
"""Some kernels' softmax tops out at 1, or just under it, by the row's place in the batch."""


def check_unsaturated(
    runner: Runner,
    images: np.ndarray,
    logits: np.ndarray,
    *,
    standing: np.ndarray,
    stuck: np.ndarray,
    unchanged: np.ndarray,
) -> None:
    """Raises if the clean `logits` of a `standing` example are flat.

    `stuck` examples had no gradient. `unchanged` ones had, but following it left their odds alone.
    """
    ranked = np.sort(logits, axis=1)
    lowest, runner_up, top = ranked[:, 0], ranked[:, -2], ranked[:, -1]
    flat = standing & (stuck | unchanged) & (lowest == runner_up) & (runner_up < top)
    if flat.any():
        elsewhere = runner.judge(probe.wild_images(images)).logits
        if runner.classes == 2:  # With no other wrong class to tie with, different images must tie.
            stuck = stuck & _is_common(top - runner_up, images) & _vary(logits)
        flat &= stuck | _is_at_ceiling(logits, elsewhere)
        flat &= _vary(np.vstack([logits, elsewhere]))  # A constant hides nothing.
    if runner.findings.classifier.probabilities:
        flat |= standing & (runner_up < np.log(SMALLEST_PROBABILITY) + 1)
    if count := np.count_nonzero(flat):
        raise ValueError(
            f"The model's outputs are saturated on {count} of the images, as probabilities of "
            "exactly 0 and 1 are. That hides from every attack how near they are to breaking. "
            "Make it return logits, or end it in a softmax or sigmoid."
        )


def _vary(logits: np.ndarray) -> bool:
    largest = np.abs(logits[np.isfinite(logits)]).max(initial=0)
    return not np.allclose(logits, logits[0], rtol=0, atol=ROUNDING * largest)


def _is_common(leads: np.ndarray, images: np.ndarray) -> np.ndarray:
    distinct = leads[list({image.tobytes(): row for row, image in enumerate(images)}.values())]
    return _matches(leads, distinct) > max(1, len(distinct) / 4)


def _is_at_ceiling(logits: np.ndarray, elsewhere: np.ndarray) -> np.ndarray:
    """Whether no wild image leads by more. Dead units wake out there, and a ceiling holds."""
    if logits.shape[1] == 2:  # Each class may have a ceiling of its own.
        return _matches(np.diff(logits)[:, 0], np.sort(np.diff(elsewhere)[:, 0])[[0, -1]]) > 0
    return _matches(np.ptp(logits, axis=1), np.ptp(elsewhere, axis=1).max(keepdims=True)) > 0


def _matches(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    return np.isclose(values[:, None], among, rtol=ROUNDING, atol=0).sum(axis=1)
