"""Moves a model's preprocessing inside it, so that attacks work on plain [0, 1] images."""

import dataclasses
import math
from collections.abc import Sequence

import keras
import numpy as np

from tf_freqrobust import adapters
from tf_freqrobust.data import checks
from tf_freqrobust.models import blocks

ImageShape = tuple[int | None, int | None, int | None]

_WRAPPER_INPUT = "unit_range_images"


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Scale to `value_range`, reverse the channels if `bgr`, then (x - mean) / std."""

    value_range: checks.ValueRange = (0, 1)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def on_unit_range(self) -> tuple[list[float], list[float]]:
        """The mean and the std that do the scaling too, if they are applied to [0, 1] images."""
        low, high = self.value_range
        mean, std = np.broadcast_arrays(np.subtract(self.mean, low), self.std)
        return (mean / (high - low)).tolist(), (std / (high - low)).tolist()

    def apply(self, images: np.ndarray) -> np.ndarray:
        """What the model gets for images in [0, 1]."""
        mean, std = self.on_unit_range()
        ordered = images[..., ::-1] if self.bgr else images
        return ((ordered - mean) / std).astype("float32")


_CAFFE = Preprocessing((0, 255), mean=(103.939, 116.779, 123.68), bgr=True)
_SYMMETRIC = Preprocessing((-1, 1))
_TORCH = Preprocessing((0, 1), blocks.IMAGENET_MEAN, blocks.IMAGENET_STD)
_BUILT_IN = Preprocessing((0, 255))

# What `keras.applications.NAME.preprocess_input` does, and torchvision's convention.
PREPROCESSING = {
    **dict.fromkeys(["resnet", "resnet50", "vgg16", "vgg19"], _CAFFE),
    **dict.fromkeys(["resnet_v2", "inception_v3", "inception_resnet_v2", "xception"], _SYMMETRIC),
    **dict.fromkeys(["mobilenet", "mobilenet_v2", "nasnet"], _SYMMETRIC),
    **dict.fromkeys(["efficientnet", "efficientnet_v2", "mobilenet_v3", "convnext"], _BUILT_IN),
    **dict.fromkeys(["densenet", "torchvision"], _TORCH),
}


def image_shape(model: keras.Model) -> ImageShape:
    """The (height, width, channels) that a model takes, with `None` for what it leaves open.

    A flat input is read as a square image, grey or RGB, if one has that many values.

    >>> image_shape(keras.Sequential([keras.Input((784,)), keras.layers.Dense(10)]))
    (28, 28, 1)
    """
    shape = adapters.input_shape(model) or ()
    if len(shape) == 1 and shape[0]:
        for depth in (1, 3):
            side = math.isqrt(shape[0] // depth)
            if side * side * depth == shape[0]:
                return side, side, depth
    if len(shape) == 2:
        return shape[0], shape[1], 1
    if len(shape) != 3:
        return None, None, None
    if adapters.is_channels_first(shape):
        return shape[1], shape[2], shape[0]
    return shape[0], shape[1], shape[2]


def integer_range(model: keras.Model) -> checks.ValueRange | None:
    """The values of an 8-bit image in the model's input dtype, or `None` if it takes floats."""
    inputs = getattr(model, "inputs", None)
    if not inputs or "int" not in inputs[0].dtype:
        return None
    return (-128, 127) if inputs[0].dtype == "int8" else (0, 255)


def is_wrapped(model: keras.Model) -> bool:
    """Whether `with_preprocessing` made the model, so that it takes images in [0, 1]."""
    return any(layer.name == _WRAPPER_INPUT for layer in model.layers[:1])


def with_preprocessing(
    model: keras.Model,
    *,
    value_range: checks.ValueRange | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    preprocess: str | None = None,
    output: str | None = None,
    input_shape: ImageShape | None = None,
) -> keras.Model:
    """Returns a model that takes channels-last images in [0, 1], and shares `model`'s weights.

    A model that takes its images flat, with their channels first or without a channel axis gets
    them that way, and one with an integer input gets the nearest whole numbers. If there is
    nothing to do, `model` itself comes back.

    Args:
        model: Any Keras classifier.
        value_range: The range that images are scaled to first. By default (0, 1), and (0, 255)
            for an integer input.
        mean: Subtracted next, in units of `value_range`: one number, or one a channel.
        std: Divided by last, in the same units.
        preprocess: In place of those three, a family of `keras.applications`: see `PREPROCESSING`.
        output: The name of the output that holds the class scores, where several could.
        input_shape: The images' (height, width, channels). By default `image_shape(model)`.

    >>> pixel = keras.Sequential([keras.Input((1, 1, 1)), keras.layers.Flatten()])
    >>> wrapped = with_preprocessing(pixel, value_range=(0, 255), mean=55, std=100)
    >>> round(float(wrapped(np.ones((1, 1, 1, 1)))[0, 0]), 4)
    2.0
    """
    whole_numbers = integer_range(model)
    if value_range is None and preprocess is None:
        value_range = whole_numbers
    steps = _steps(value_range, mean, std, preprocess)
    height, width, channels = input_shape or image_shape(model)
    per_channel = max(len(steps.mean), len(steps.std))
    if per_channel > 1:
        channels = channels or per_channel
    if {len(steps.mean), len(steps.std)} - {1, channels}:
        raise ValueError(
            f"`mean` and `std` must be one number each, or one for each of the model's {channels} "
            f"channels. Got {steps.mean} and {steps.std}."
        )
    adapted = adapters.adapt(model, (height, width, channels), output)
    if steps == Preprocessing() and not whole_numbers:
        return adapted
    images = keras.Input((height, width, channels), name=_WRAPPER_INPUT)
    x = keras.ops.flip(images, axis=-1) if steps.bgr else images
    x = blocks.standardise(x, *steps.on_unit_range())
    if whole_numbers:  # The model's own cast would turn 254.99998 into 254.
        x = keras.ops.round(x)
    return keras.Model(images, adapted(x), name=f"{model.name}_with_preprocessing")


def _steps(
    value_range: checks.ValueRange | None,
    mean: float | Sequence[float] | None,
    std: float | Sequence[float] | None,
    preprocess: str | None,
) -> Preprocessing:
    if preprocess is not None:
        checks.check_choice("preprocess", preprocess.lower(), PREPROCESSING)
        if not (value_range is None and mean is None and std is None):
            raise ValueError(
                f"`preprocess`={preprocess!r} sets `value_range`, `mean` and `std`. Omit those."
            )
        return PREPROCESSING[preprocess.lower()]
    bounds = _numbers("value_range", (0, 1) if value_range is None else value_range)
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ValueError(f"`value_range` must be (low, high) with low < high. Got {value_range}.")
    low, high = bounds
    means = _numbers("mean", 0 if mean is None else mean)
    deviations = _numbers("std", 1 if std is None else std)
    if min(deviations) <= 0:
        raise ValueError(f"`std` must be positive. Got {std}.")
    too_large = mean is not None and not low <= min(means) <= max(means) <= high
    too_small = high - low >= 255 and 0 < max(means) < 1
    if too_large or too_small:
        raise ValueError(
            f"`mean` and `std` must be in units of value_range=({low:g}, {high:g}). "
            f"Got mean={mean}. A mean near 0.5 goes with (0, 1), and one near 128 with (0, 255)."
        )
    return Preprocessing((low, high), means, deviations)


def _numbers(name: str, value: float | Sequence[float]) -> tuple[float, ...]:
    numbers = np.asarray(value, float).ravel()
    if not numbers.size or not np.isfinite(numbers).all():
        raise ValueError(f"`{name}` must hold finite numbers. Got {value!r}.")
    return tuple(numbers.tolist())
