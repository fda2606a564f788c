"""Whether a model's answers are no better than guessing."""

import numpy as np

from tf_freqrobust.results.intervals import wilson_interval

_ENOUGH_TO_TELL = 50
_FAIR_CLASS_SIZE = 10
# One class for every image is plain to see, so it takes fewer: in all, and outside the commonest.
_ENOUGH_IF_CONSTANT, _OTHERS_IF_CONSTANT = 20, 5


def find(
    labels: np.ndarray, correct: np.ndarray, predicted: np.ndarray, classes: int
) -> str | None:
    """Says so if the mean accuracy per class is that of guessing, and the sample can tell."""
    if len(np.unique(predicted)) == 1 and _shows_a_constant(labels):
        present = np.unique(labels)
        return (
            f"The model gives all {len(labels):,} images the same class, so its mean accuracy per "
            f"class is {np.mean(present == predicted[0]):.1%}, and chance is "
            f"{1 / len(present):.1%}."
        )
    if finding := _near_chance(labels, correct, 1 / classes):
        return finding
    # Data may hold only a few of the model's classes. Does the model tell those few apart?
    among = np.isin(predicted, labels)
    labels, correct, predicted = labels[among], correct[among], predicted[among]
    if _outside_commonest(labels) < _FAIR_CLASS_SIZE:
        return None
    shares = np.bincount(predicted, minlength=labels.max() + 1) / len(predicted)
    blind = np.average(shares[labels], weights=_weights(labels))
    return _near_chance(labels, correct, float(blind))


def shows_in_verdicts(labels: np.ndarray, correct: np.ndarray) -> bool:
    """As `find`, where it is only known which answers were right."""
    if len(np.unique(labels[correct])) <= 1 and _shows_a_constant(labels):
        return True
    return bool(_near_chance(labels, correct, 1 / max(2, labels.max() + 1)))


def _shows_a_constant(labels: np.ndarray) -> bool:
    return len(labels) >= _ENOUGH_IF_CONSTANT and _outside_commonest(labels) >= _OTHERS_IF_CONSTANT


def _outside_commonest(labels: np.ndarray) -> int:
    return len(labels) - int(np.bincount(labels, minlength=1).max())


def _weights(labels: np.ndarray) -> np.ndarray:
    """Each class weighs the same, but for those with too few images to say much."""
    return np.minimum(1, _FAIR_CLASS_SIZE / np.bincount(labels)[labels])


def _near_chance(labels: np.ndarray, correct: np.ndarray, chance: float) -> str | None:
    if len(labels) < _ENOUGH_TO_TELL:
        return None
    weights = _weights(labels)
    accuracy = min(1.0, np.average(correct, weights=weights))
    effective_count = weights.sum() ** 2 / np.square(weights).sum()
    low, high = wilson_interval(accuracy * effective_count, effective_count)
    if low > chance + min(chance, 0.05) or high >= chance + (1 - chance) / 3:
        return None
    return (
        f"Mean clean accuracy per class is {accuracy:.1%} on {len(labels):,} images, and chance is "
        f"{chance:.1%}."
    )
