"""Moves a model's preprocessing inside it, so that attacks work on plain [0, 1] images."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from tf_freqrobust.data import checks
from tf_freqrobust.models import blocks

ImageShape = tuple[int | None, int | None, int | None]


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Scale to `value_range`, reverse the channels if `bgr`, then (x - mean) / std."""

    value_range: checks.ValueRange = (0, 1)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False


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

    >>> image_shape(keras.Sequential([keras.Input((28, 28)), keras.layers.Flatten()]))
    (28, 28, 1)
    """
    shape = _input_shape(model)
    if len(shape) == 2:
        return shape[0], shape[1], 1
    if _is_channels_first(shape):
        return shape[1], shape[2], shape[0]
    return shape[0], shape[1], shape[2]


def with_preprocessing(
    model: keras.Model,
    *,
    value_range: checks.ValueRange | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    preprocess: str | None = None,
) -> keras.Model:
    """Returns a model that takes channels-last images in [0, 1], and shares `model`'s weights.

    A model that takes its channels first, or has no channel axis, gets its images that way.
    If there is nothing to do, `model` itself comes back.

    Args:
        model: Any Keras classifier.
        value_range: The range that images are scaled to first. (0, 1) by default.
        mean: Subtracted next, in units of `value_range`: one number, or one a channel.
        std: Divided by last, in the same units.
        preprocess: In place of those three, a family of `keras.applications`: see `PREPROCESSING`.

    >>> pixel = keras.Sequential([keras.Input((1, 1, 1)), keras.layers.Flatten()])
    >>> wrapped = with_preprocessing(pixel, value_range=(0, 255), mean=55, std=100)
    >>> round(float(wrapped(np.ones((1, 1, 1, 1)))[0, 0]), 4)
    2.0
    """
    steps = _steps(value_range, mean, std, preprocess)
    shape, (height, width, channels) = _input_shape(model), image_shape(model)
    if steps == Preprocessing() and shape == (height, width, channels):
        return model
    per_channel = max(len(steps.mean), len(steps.std))
    if per_channel > 1:
        channels = channels or per_channel
    if {len(steps.mean), len(steps.std)} - {1, channels}:
        raise ValueError(
            f"`mean` and `std` must be one number each, or one for each of the model's {channels} "
            f"channels. Got {steps.mean} and {steps.std}."
        )
    images = keras.Input((height, width, channels), name="unit_range_images")
    x = keras.ops.flip(images, axis=-1) if steps.bgr else images
    low, high = steps.value_range
    unit_mean, unit_std = np.broadcast_arrays(np.subtract(steps.mean, low), steps.std)
    x = blocks.standardise(
        x, (unit_mean / (high - low)).tolist(), (unit_std / (high - low)).tolist()
    )
    if len(shape) == 2:
        x = keras.ops.squeeze(x, axis=-1)
    elif _is_channels_first(shape):
        x = keras.layers.Permute((3, 1, 2), dtype="float32")(x)
    return keras.Model(images, model(x), name=f"{model.name}_with_preprocessing")


def _input_shape(model: keras.Model) -> tuple[int | None, ...]:
    if inputs := getattr(model, "inputs", None):
        shapes = [tuple(tensor.shape) for tensor in inputs]
    else:  # a subclassed model: known only if it was built
        shapes = [(model.get_build_config() or {}).get("input_shape") or (None,) * 4]
    if len(shapes) != 1 or len(shapes[0]) not in (3, 4):
        raise ValueError(
            "`model` must take one batch of images, (batch, height, width, channels). "
            f"It takes {', '.join(map(str, shapes))}. Wrap it in a model that does."
        )
    return tuple(shapes[0][1:])


def _is_channels_first(shape: tuple[int | None, ...]) -> bool:
    return shape[0] in (1, 3) and (shape[2] is None or shape[2] > 4)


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
