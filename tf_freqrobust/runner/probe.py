"""Finds out, from a few images, what a model's outputs are and whether it is random."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf_freqrobust.classifier import Classifier, Prediction

IMAGES = 4
RANDOM_DRAWS = 20
_REPEATS = 5

Predict = Callable[[Classifier, np.ndarray], Prediction]


class Findings(NamedTuple):
    classifier: Classifier
    columns: int
    """The number of outputs for each image."""
    squashed: bool
    notes: tuple[str, ...]


def examine(
    classifier: Classifier, images: np.ndarray, predict: Predict, is_pure: Callable[[], bool]
) -> Findings:
    """Sets the classifier up so that its logits can be trusted, and says what was needed."""
    few = first_few(images)
    frozen = [(weight, weight.numpy()) for weight in classifier.model.non_trainable_weights]
    first = predict(classifier, few)
    repeats = [] if is_pure() else [predict(classifier, few) for _ in range(_REPEATS)]
    if changed := [pair for pair in frozen if pair[0].numpy().tobytes() != pair[1].tobytes()]:
        for weight, value in changed:
            weight.assign(value)
        raise ValueError(
            f"The model changes {changed[0][0].path} at inference, so its verdicts would depend on "
            "the batch. Pass `training` on to its layers, in place of `training=True`."
        )

    columns, notes = first.outputs[0].size, []
    squashed = first.squashed and _explains(first)
    classifier = dataclasses.replace(classifier, looks_through=squashed == first.squashed)
    if squashed:
        squash = "a sigmoid" if columns == 1 else "softmax"
        notes.append(f"The model ends in {squash}, so the logits before it were used.")
    elif _are_probabilities(classifier, images, first.outputs, predict):
        classifier = dataclasses.replace(classifier, probabilities=True)
        notes.append("The model returns probabilities, so their logarithms served as logits.")
    elif columns == 1:
        notes.append("The model has one output, read as a logit: above 0 means class 1.")

    if not all(agree(first.logits, repeat.logits, 1e-6) for repeat in repeats):
        classifier = dataclasses.replace(classifier, draws=RANDOM_DRAWS)
        notes.append(
            f"The model is random at inference, so gradients and verdicts were averaged over "
            f"{RANDOM_DRAWS} draws. An example counts as right if most draws get it right."
        )
    return Findings(classifier, columns, squashed, tuple(notes))


def first_few(images: np.ndarray) -> np.ndarray:
    """Exactly `IMAGES` of them, repeated if there are fewer."""
    return np.resize(images, (IMAGES, *images.shape[1:]))


def agree(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Whether two arrays differ by at most `tolerance` times the first's largest entry."""
    first, second = (np.nan_to_num(array, posinf=0, neginf=0) for array in (first, second))
    same_shape = first.shape == second.shape
    return same_shape and bool(np.abs(first - second).max() <= tolerance * np.abs(first).max())


def wild_images(images: np.ndarray) -> np.ndarray:
    """Noise far outside the images' range, in opposite pairs. It drives outputs to their ends."""
    shape = (IMAGES, *images.shape[1:])
    noise = np.random.default_rng(0).normal(0, 1e3 * (1 + np.abs(images).max()), shape)
    return np.concatenate([noise, -noise], dtype="float32")


def _explains(prediction: Prediction) -> bool:
    """Whether the outputs are the squashed logits, and not merely computed after a squash."""
    outputs = prediction.outputs.reshape(len(prediction.outputs), -1)
    logits = prediction.logits[:, -outputs.shape[1] :]

    def softmax(scores: np.ndarray) -> np.ndarray:
        return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))

    with np.errstate(invalid="ignore"):
        guesses = softmax(logits), softmax(softmax(logits)), (1 + np.tanh(logits / 2)) / 2
    return any(agree(outputs, guess, 0.05) for guess in guesses)


def _are_probabilities(
    classifier: Classifier, images: np.ndarray, outputs: np.ndarray, predict: Predict
) -> bool:
    if np.any(outputs < 0) or np.any(outputs > 1):
        return False
    if outputs.size > len(outputs):
        return bool(np.all(np.abs(outputs.sum(axis=1) - 1) < 0.02))
    # A single logit can lie in [0, 1] by chance, but hardly on many images, some of them wild.
    more = predict(classifier, np.concatenate([images, wild_images(images)])).outputs
    return bool(np.any(more > 0) and not np.any((more < 0) | (more > 1)))
