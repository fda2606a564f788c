"""Refuses outputs with a flat top, which hides from every attack how near the boundary is."""

import numpy as np

from tf_freqrobust.classifier import SMALLEST_PROBABILITY
from tf_freqrobust.runner import Runner, probe

ROUNDING = 1e-6
"""Some kernels' softmax tops out at 1, or just under it, by the row's place in the batch."""


def check_unsaturated(
    runner: Runner, images: np.ndarray, logits: np.ndarray, blind: np.ndarray, standing: np.ndarray
) -> None:
    """Raises if the clean `logits` of a `standing` example are flat. `blind` climbed in vain."""
    ranked = np.sort(logits, axis=1)
    lowest, runner_up, top = ranked[:, 0], ranked[:, -2], ranked[:, -1]
    flat = standing & blind & (lowest == runner_up) & (runner_up < top)
    if flat.any():
        elsewhere = runner.judge(probe.wild_images(images)).logits
        flat &= _vary(np.vstack([logits, elsewhere]))  # A constant hides nothing.
        if runner.classes == 2 and not runner.findings.classifier.probabilities:
            # With no other wrong class to tie with, different images must tie.
            ties = _matches((top - runner_up)[flat], top - runner_up)
            is_common = (ties > max(1, len(top) / 4)) & _vary(logits)
            beyond = np.sort(np.diff(elsewhere)[:, 0])  # Dead units wake there; a ceiling holds.
            flat[flat] = is_common | (_matches(np.diff(logits[flat])[:, 0], beyond[[0, -1]]) > 0)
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


def _matches(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    return np.isclose(values[:, None], among, rtol=ROUNDING, atol=0).sum(axis=1)
