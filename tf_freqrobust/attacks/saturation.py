"""Refuses outputs with a flat top, which hides from every attack how near the boundary is."""

import numpy as np

from tf_freqrobust.classifier import SMALLEST_PROBABILITY
from tf_freqrobust.runner import Runner, probe


def check_unsaturated(
    runner: Runner, images: np.ndarray, logits: np.ndarray, stuck: np.ndarray, standing: np.ndarray
) -> None:
    """Raises if the clean `logits` of a `standing` example are flat. `stuck` had no gradient."""
    ranked = np.sort(logits, axis=1)
    lowest, runner_up, top = ranked[:, 0], ranked[:, -2], ranked[:, -1]
    flat = standing & stuck & (lowest == runner_up) & (runner_up < top)
    if flat.any():
        elsewhere = runner.judge(probe.wild_images(images)).logits
        flat &= np.any(np.vstack([logits, elsewhere]) != logits[0])  # A constant hides nothing.
        if runner.classes == 2 and not runner.findings.classifier.probabilities:
            # With no other wrong class to tie with, different images must tie.
            _, kinds, counts = np.unique(top - runner_up, return_inverse=True, return_counts=True)
            is_common = (counts[kinds] > max(1, len(top) / 4)) & np.any(logits != logits[0])
            beyond = np.diff(elsewhere)  # Dead units wake out there, and a ceiling holds.
            flat &= is_common | np.isin(np.diff(logits)[:, 0], (beyond.min(), beyond.max()))
    if runner.findings.classifier.probabilities:
        flat |= standing & (runner_up < np.log(SMALLEST_PROBABILITY) + 1)
    if count := np.count_nonzero(flat):
        raise ValueError(
            f"The model's outputs are saturated on {count} of the images, as probabilities of "
            "exactly 0 and 1 are. That hides from every attack how near they are to breaking. "
            "Make it return logits, or end it in a softmax or sigmoid."
        )
