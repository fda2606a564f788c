"""Models of every kind, passed straight to `fr.evaluate`, against a linear model's closed form."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import tf_freqrobust as fr
from tests.models.exports import WEIGHTS, linear_saved_model, to_tflite

EPSILON = 0.03
IMAGES = np.random.default_rng(0).uniform(0.1, 0.9, (40, 5, 6, 1)).astype("float32")
SCORES = IMAGES.reshape(40, -1) @ WEIGHTS
LABELS = SCORES.argmax(axis=1)
# An attack closes the lead over a rival by epsilon times the L1 distance of their weights.
REACH = EPSILON * np.abs(WEIGHTS[:, :, None] - WEIGHTS[:, None]).sum(axis=0)[LABELS]
ROBUST = (SCORES.max(axis=1, keepdims=True) - SCORES >= REACH).all(axis=1)


def linear(shape=(5, 6, 1), outputs=lambda images, scores: scores):
    images = keras.Input(shape)
    head = layers.Dense(4, kernel_initializer=keras.initializers.Constant(WEIGHTS))
    return keras.Model(images, outputs(images, head(layers.Flatten()(images))))


def evaluate(model, data=(IMAGES, LABELS), **options):
    return fr.evaluate(model, data, fr.Threat("linf", EPSILON), progress=False, **options)


def assert_exact(result):
    assert 0 < ROBUST.sum() < len(ROBUST)
    np.testing.assert_array_equal(result.robust, ROBUST)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda _: linear((30,)),
        lambda _: linear(outputs=lambda images, scores: {"map": images * 2, "scores": scores}),
        lambda _: lambda images: ops.reshape(images, (-1, 30)) @ WEIGHTS,
        lambda folder: fr.models.load(linear_saved_model(folder, batch=1)),
    ],
    ids=["flat", "several outputs", "function", "SavedModel"],
)
def test_a_model_with_a_gradient(make, tmp_path):
    assert_exact(evaluate(make(tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda _: lambda images: np.asarray(images).reshape(len(images), -1) @ WEIGHTS,
        lambda folder: fr.models.load(to_tflite(linear_saved_model(folder), folder / "m.tflite")),
    ],
    ids=["NumPy", "tflite"],
)
def test_a_model_without_one_borrows_it(make, tmp_path):
    assert_exact(evaluate(make(tmp_path), surrogate=linear()))


@pytest.mark.once
def test_what_cannot_be_measured_says_why():
    images, extra = keras.Input((5, 6, 1)), keras.Input((4,))
    with pytest.raises(ValueError, match="Hold the others fixed"):
        evaluate(keras.Model([images, extra], linear()(images) + extra))
    with pytest.raises(ValueError, match="grey and the model takes RGB"):
        evaluate(keras.Sequential([keras.Input((5, 6, 3)), layers.Flatten(), layers.Dense(4)]))
    with pytest.raises(ValueError, match=r"multi-label.*one label k at a time"):
        evaluate(linear(outputs=lambda _, scores: ops.sigmoid(scores)), (IMAGES, SCORES > 0))
