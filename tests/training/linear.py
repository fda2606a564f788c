"""A linear classifier in Keras, and its gradients in NumPy."""

import keras
import numpy as np
from scipy.special import softmax

SHAPE, CLASSES, RATE, EPSILON = (8, 8, 1), 3, 0.5, 0.05


def examples(count=6, classes=CLASSES):
    # Some pixels are black or white, so that clipping to the range matters.
    images = np.random.default_rng(1).uniform(-0.1, 1.1, (count, *SHAPE)).clip(0, 1)
    return images.astype("float32"), np.arange(count) % classes


def first_weights(outputs=CLASSES):
    rng = np.random.default_rng(2)
    return [rng.normal(0, 0.3, (64, outputs)), rng.normal(0, 0.1, outputs)]


def model(outputs=CLASSES, **dense):
    layers = [keras.Input(SHAPE), keras.layers.Flatten(), keras.layers.Dense(outputs, **dense)]
    built = keras.Sequential(layers)
    built.set_weights(first_weights(outputs))
    return built


def fit(trainer, images, labels, loss=None, batch_size=None, **options):
    trainer.compile(keras.optimizers.SGD(RATE), loss)
    size = batch_size or len(images)
    return trainer.fit(images, labels, batch_size=size, shuffle=False, verbose=0, **options).history


def probabilities(weights, images):
    return softmax(images.reshape(len(images), -1) @ weights[0] + weights[1], axis=1)


def errors(weights, images, labels):
    """The gradient of each example's cross-entropy at its logits."""
    return probabilities(weights, images) - np.eye(CLASSES)[labels]


def image_gradient(weights, logit_gradients):
    return (logit_gradients @ weights[0].T).reshape(-1, *SHAPE)


def descend(weights, *terms):
    """An SGD step on the mean loss, from (images, gradients at their logits) for each term."""
    kernel = sum(x.reshape(len(x), -1).T @ gradients / len(x) for x, gradients in terms)
    bias = sum(gradients.mean(axis=0) for _, gradients in terms)
    return [weights[0] - RATE * kernel, weights[1] - RATE * bias]


def assert_weights(trained, expected, tolerance=2e-5):
    for found, wanted in zip(trained.get_weights(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=tolerance)
