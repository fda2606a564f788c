"""Finds out, from a few images, what a model's outputs are and whether it is random."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust.classifier import Classifier, Prediction

RANDOM_DRAWS = 20
_IMAGES, _CALLS = 4, 6

Predict = Callable[[Classifier, np.ndarray], Prediction]


class Findings(NamedTuple):
    classifier: Classifier
    classes: int
    notes: tuple[str, ...]


def examine(classifier: Classifier, images: np.ndarray, predict: Predict) -> Findings:
    """Sets the classifier up so that its logits can be trusted, and says what was needed."""
    images = np.resize(images, (_IMAGES, *images.shape[1:]))
    outputs, logits, squashed = predict(classifier, images)
    single = outputs.size == len(outputs)
    notes = []
    if squashed:
        notes.append(
            f"The model ends in {'a sigmoid' if single else 'softmax'}, so the logits before it "
            "were used."
        )
    elif _are_probabilities(classifier, images, outputs, predict):
        classifier = dataclasses.replace(classifier, probabilities=True)
        notes.append("The model returns probabilities, so their logarithms served as logits.")
    elif single:
        notes.append("The model has one output, read as a logit: above 0 means class 1.")

    repeats = (predict(classifier, images).outputs for _ in range(_CALLS - 1))
    if not all(_agree(outputs, repeat, 1e-6) for repeat in repeats):
        classifier = dataclasses.replace(classifier, draws=RANDOM_DRAWS)
        notes.append(
            f"The model is random at inference, so gradients and verdicts were averaged over "
            f"{RANDOM_DRAWS} draws. An example counts as right if most draws get it right."
        )
    return Findings(classifier, logits.shape[1], tuple(notes))


def still_holds(findings: Findings, images: np.ndarray, predict: Predict) -> bool:
    """Whether the compiled model still is the model: graphs miss changes to its attributes."""
    images = np.resize(images, (_IMAGES, *images.shape[1:]))
    eager = ops.cast(findings.classifier.model(images, training=False), "float32")
    compiled = predict(findings.classifier, images).outputs
    rounded = findings.classifier.model.compute_dtype != "float32"
    return _agree(ops.convert_to_numpy(eager), compiled, 2e-2 if rounded else 2e-3)


def _agree(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    first, second = (
        np.nan_to_num(first, posinf=0, neginf=0),
        np.nan_to_num(second, posinf=0, neginf=0),
    )
    same_shape = first.shape == second.shape
    return same_shape and bool(np.abs(first - second).max() <= tolerance * np.abs(first).max())


def _are_probabilities(
    classifier: Classifier, images: np.ndarray, outputs: np.ndarray, predict: Predict
) -> bool:
    if np.any(outputs < 0) or np.any(outputs > 1):
        return False
    if outputs.size > len(outputs):
        return bool(np.all(np.abs(outputs.sum(axis=1) - 1) < 0.02))
    # A single logit can lie in [0, 1] by chance, but not for inputs far outside the images' range.
    wild = np.random.default_rng(0).normal(0, 1e3 * (1 + images.max()), images.shape)
    far = predict(classifier, np.concatenate([wild, -wild]).astype("float32")).outputs
    return not (np.any(far < 0) or np.any(far > 1))
