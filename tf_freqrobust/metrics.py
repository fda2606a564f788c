"""How well a score tells in-distribution examples from out-of-distribution ones.

Everywhere, a higher score means "more likely in-distribution". Every metric takes n log n time.
Infinite scores are ranked like any other; NaN is refused.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

Positive = Literal["in", "out"]


def auroc(in_scores: ArrayLike, out_scores: ArrayLike) -> float:
    """The area under the ROC curve: P(in > out) + P(in = out) / 2.

    It is the same whichever class is called positive. Chance is 0.5.

    >>> auroc([0.9, 0.5], [0.5, 0.1])
    0.875
    """
    return float(_share_outranked(*_checked(in_scores, out_scores)).mean())


def oscr(in_scores: ArrayLike, in_correct: ArrayLike, out_scores: ArrayLike) -> float:
    """The open-set classification rate: P(correct and in > out) + P(correct and in = out) / 2.

    That is the area under the correct-classification rate as a function of the false-positive
    rate (Dhamija et al., 2018; eq. A.1-A.2 in the supplement of Chen et al., 2021,
    "Amplitude-Phase Recombination"). It is at most the accuracy, and at most the AUROC.

    >>> oscr([0.9, 0.5], [False, True], [0.5, 0.1])
    0.375
    """
    inside, outside = _checked(in_scores, out_scores)
    correct = np.asarray(in_correct)
    if correct.shape != inside.shape or not np.isin(correct, (0, 1)).all():
        raise ValueError(
            f"`in_correct` must hold one bool for each of the {len(inside)} `in_scores`, such as "
            f"`predictions == labels`. Received shape {correct.shape} and dtype {correct.dtype}."
        )
    return float((_share_outranked(inside, outside) * correct).mean())


def fpr_at_tpr(
    in_scores: ArrayLike, out_scores: ArrayLike, tpr: float = 0.95, *, positive: Positive = "in"
) -> float:
    """The false-positive rate at the strictest threshold that accepts `tpr` of the positives.

    By default, the share of out-of-distribution examples that get through when 95% of the
    in-distribution ones must. No threshold can split a tie, so a negative that equals the
    threshold is a false positive. Lower is better.

    >>> fpr_at_tpr([0.9, 0.5], [0.5, 0.1])
    0.5
    """
    if not 0 < tpr <= 1:
        raise ValueError(f"`tpr` must be a fraction in (0, 1], such as 0.95. Received {tpr!r}.")
    true, false = _accepted_counts(in_scores, out_scores, positive)
    return float(false[np.searchsorted(true / true[-1], tpr)] / false[-1])


def aupr(in_scores: ArrayLike, out_scores: ArrayLike, *, positive: Positive = "in") -> float:
    """The area under the precision-recall curve: the sum of (R[k] - R[k - 1]) P[k] over thresholds.

    This is average precision, with no interpolation; tied scores share one threshold. Chance is
    the positives' share of all examples, so compare it only between sets of the same sizes.

    >>> aupr([0.9, 0.8], [0.8, 0.8], positive="in")
    0.75
    """
    true, false = _accepted_counts(in_scores, out_scores, positive)
    return float((np.diff(true, prepend=0) * true / (true + false)).sum() / true[-1])


def _share_outranked(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """For each of `inside`, the share of `outside` below it, with ties counting half."""
    ordered = np.sort(outside)
    below = np.searchsorted(ordered, inside, side="left")
    below_or_tied = np.searchsorted(ordered, inside, side="right")
    return (below + below_or_tied) / (2 * len(ordered))


def _accepted_counts(
    in_scores: ArrayLike, out_scores: ArrayLike, positive: Positive
) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives at each distinct threshold, from the strictest to the loosest."""
    if positive not in ("in", "out"):
        raise ValueError(f'`positive` must be "in" or "out". Received {positive!r}.')
    inside, outside = _checked(in_scores, out_scores)
    # Oriented so that ascending order accepts the likeliest positives first.
    positives, negatives = (-inside, -outside) if positive == "in" else (outside, inside)
    thresholds = np.unique(np.concatenate([positives, negatives]))
    return (
        np.searchsorted(np.sort(positives), thresholds, side="right"),
        np.searchsorted(np.sort(negatives), thresholds, side="right"),
    )


def _checked(in_scores: ArrayLike, out_scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    inside, outside = np.asarray(in_scores, np.float64), np.asarray(out_scores, np.float64)
    for name, scores in (("in_scores", inside), ("out_scores", outside)):
        if scores.ndim != 1 or not scores.size:
            raise ValueError(
                f"`{name}` must hold one score for each of at least one example, such as "
                f"`logits.max(axis=1)`. Received shape {scores.shape}."
            )
        if np.isnan(scores).any():
            raise ValueError(
                f"`{name}` must not hold NaN, which has no rank. Received "
                f"{np.isnan(scores).sum()} among {len(scores)}; check the model's outputs."
            )
    return inside, outside
