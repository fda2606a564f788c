"""A model's own augmentation comes before the attack, and not between it and the weights."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import tf_freqrobust as fr
from tests.training import linear
from tf_freqrobust.training.inner_augmentation import InnerAugmentation

IMAGES, LABELS = linear.examples()
THREAT = fr.Threat("linf", linear.EPSILON)
TWO_STEPS = fr.attacks.PGD(steps=2)
TRAINERS = {
    "pgd": lambda model: fr.AdversarialTrainer(model, THREAT, TWO_STEPS, seed=0),
    "free": lambda model: fr.FreeTrainer(model, THREAT, replays=2, seed=0),
    "trades": lambda model: fr.TradesTrainer(model, THREAT, attack=TWO_STEPS, seed=0),
    "adaptive": lambda model: fr.training.AdaptiveTrainer(model, THREAT, seed=0),
}


class Mirror(layers.Layer):
    def call(self, images, training=False):
        return ops.flip(images, axis=2) if training else images


class Negate(layers.Layer):
    def call(self, images, training=False):
        return -images if training else images


def chain(*steps, shape=linear.SHAPE):
    return keras.Sequential([keras.Input(shape), *steps])


@pytest.mark.parametrize(
    "method", ["pgd", *(pytest.param(name, marks=pytest.mark.slow) for name in list(TRAINERS)[1:])]
)
def test_it_equals_training_on_images_that_were_augmented_first(method):
    def symmetric():  # On pixels in [-1, 1], to negate is to invert.
        return layers.Rescaling(2.0, offset=-1.0)

    inside = chain(keras.Sequential([Mirror(), symmetric(), Negate()]), linear.model())
    outside = chain(symmetric(), linear.model())
    linear.fit(TRAINERS[method](inside), IMAGES, LABELS)
    linear.fit(TRAINERS[method](outside), 1 - IMAGES[:, :, ::-1], LABELS)
    linear.assert_weights(inside, outside.get_weights(), tolerance=2e-4)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.zoom, self.flip = layers.RandomZoom(0.1), layers.RandomFlip()

    def call(self, images):
        return self.zoom(self.flip(images / 255))


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: [layers.RandomFlip(), layers.RandomRotation(0.1)], "RandomFlip RandomRotation"),
        (lambda: [layers.Pipeline([layers.RandomContrast(0.2)])], "RandomContrast"),
        (lambda: [layers.Resizing(12, 12), layers.RandomFlip()], "RandomFlip"),
        (lambda: [layers.ZeroPadding2D(2), layers.RandomCrop(8, 8)], "RandomCrop"),
        (lambda: [layers.Rescaling(1 / 255), fr.layers.APR(), layers.Dropout(0.1)], "APR"),
        (lambda: [Subclassed()], "RandomFlip RandomZoom"),
        (lambda: [layers.Conv2D(3, 3), layers.GaussianNoise(1.0)], ""),
    ],
)
def test_which_layers_are_taken_out(make, expected, rng):
    found = InnerAugmentation.find(chain(*make(), shape=(8, 8, 3)), (8, 8, 3), (0, 255))
    assert [type(step.layer).__name__ for step in found.steps] == expected.split()
    images = rng.uniform(0, 255, (8, 8, 8, 3)).astype("float32")
    augmented = np.asarray(found.apply(ops.convert_to_tensor(images)))
    assert augmented.shape == images.shape and 0 <= augmented.min() <= augmented.max() <= 255
    assert (np.abs(augmented - images).max() > 5) == bool(expected)


@pytest.mark.jax
def test_keras_warps_are_compiled_on_jax():
    model = chain(keras.Sequential([layers.RandomRotation(0.1)]), linear.model())
    trainer = fr.FreeTrainer(model, THREAT, replays=1, augment=layers.RandomZoom(0.1))
    assert np.isfinite(linear.fit(trainer, IMAGES, LABELS)["loss"]).all()
    assert trainer.jit_compile
