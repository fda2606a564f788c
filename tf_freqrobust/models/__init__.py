"""Classifiers that take images in [0, 1] and return logits, and ways to bring your own."""

from collections.abc import Callable

import keras

from tf_freqrobust.models.convnets import all_conv_net, densenet, small_cnn, vgg16
from tf_freqrobust.models.preprocessing import PREPROCESSING, image_shape, with_preprocessing
from tf_freqrobust.models.records import class_names, set_training_data, training_data
from tf_freqrobust.models.resnets import preact_resnet18, resnet18, resnet50, resnext29, wide_resnet
from tf_freqrobust.models.saving import load, save

# Each takes `input_shape`, `classes` and the keyword `width`.
BY_NAME: dict[str, Callable[..., keras.Model]] = {
    "small_cnn": small_cnn,
    "resnet18": resnet18,
    "preact_resnet18": preact_resnet18,
    "resnet50": resnet50,
    "wide_resnet": wide_resnet,
    "resnext29": resnext29,
    "vgg16": vgg16,
    "all_conv_net": all_conv_net,
    "densenet": densenet,
}

__all__ = [
    "BY_NAME",
    "PREPROCESSING",
    "all_conv_net",
    "class_names",
    "densenet",
    "image_shape",
    "load",
    "preact_resnet18",
    "resnet18",
    "resnet50",
    "resnext29",
    "save",
    "set_training_data",
    "small_cnn",
    "training_data",
    "vgg16",
    "wide_resnet",
    "with_preprocessing",
]
