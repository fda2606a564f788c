import re

import keras
import numpy as np
import pytest

from tf_freqrobust import models
from tf_freqrobust.data import Source
from tf_freqrobust.evaluation.conventions import check_convention

pytestmark = pytest.mark.once

COLOURS = np.random.default_rng(0).random((8, 3), dtype=np.float32)
LABELS = np.arange(200) % 8
NOISE = np.random.default_rng(1).normal(0, 0.02, (200, 1, 1, 3))
IMAGES = np.clip(COLOURS[LABELS, None, None] + NOISE, 0, 1).astype("float32")
TRAINED_ON = {
    "--value_range=0,1": lambda x: x,
    "--value_range=0,255": lambda x: x * 255,
    "--value_range=-1,1": lambda x: x * 2 - 1,
    "--preprocess=torchvision": lambda x: keras.applications.densenet.preprocess_input(x * 255),
    "--preprocess=resnet50": lambda x: keras.applications.resnet50.preprocess_input(x * 255),
}


def dense(kernel, bias):
    layers = [keras.Input((1, 1, 3)), keras.layers.Flatten(), keras.layers.Dense(len(bias))]
    model = keras.Sequential(layers)
    model.set_weights([kernel, bias])
    return model


def nearest(centres):
    return dense(centres.T, -np.square(centres).sum(axis=1) / 2)


@pytest.mark.parametrize("flag", TRAINED_ON)
def test_the_flag_that_fits_is_named_and_a_right_set_up_passes(flag):
    network, data = nearest(TRAINED_ON[flag](COLOURS)), Source.from_arrays(IMAGES, LABELS)
    for low, high in (0, 1), (0, 255):
        model = models.with_preprocessing(network, value_range=(low, high))
        if flag == f"--value_range={low},{high}":
            check_convention(model, data, (low, high), seed=0)
        else:
            with pytest.raises(ValueError, match=re.escape(f"200 with {flag}. Add {flag},")):
                check_convention(model, data, (low, high), seed=0)


def test_one_class_for_every_image_is_no_better_convention():
    # Right on the rare class and on two thirds of the common one. In 0-255, always the common one.
    brightness = np.float32([0.1] * 20 + [0.4] * 60 + [0.9] * 120)
    images = np.tile(brightness[:, None, None, None], (1, 1, 1, 3))
    data = Source.from_arrays(images, (brightness > 0.2).astype(int))
    check_convention(dense(np.ones((3, 1)), np.array([-1.5])), data, (0, 1), seed=0)
