"""Reads from a model which pixel values it takes, and the size to which it brings images."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tf_freqrobust import adapters
from tf_freqrobust.data.checks import ValueRange
from tf_freqrobust.models import preprocessing

UNIT, BYTE, SYMMETRIC = (0, 1), (0, 255), (-1, 1)

# Steps that leave the range of values as it is at inference, by the start of their class names.
_RANGE_KEEPING = (
    *("AugMix", "Cast", "CenterCrop", "Cropping", "CutMix", "Dropout", "ExpandDims", "Flatten"),
    *("Flip", "Gaussian", "GetItem", "Identity", "InputLayer", "MixUp", "Permute", "Rand"),
    *("Reshape", "Resiz", "Squeeze", "Stack", "Transpose", "ZeroPadding"),
)
# The layers that scale pixels, and the operations that `preprocess_input` leaves in a model.
_SCALING = ("Rescaling", "Normalization", "Add", "Subtract", "Multiply", "Divide", "TrueDivide")


@dataclasses.dataclass(frozen=True)
class Declaration:
    """The pixel range that a model takes, and what in it says so.

    `is_certain` is false where the model may still have been trained on other values: a network
    that rescales its inputs is often fed images that were rescaled already.
    """

    value_range: ValueRange
    evidence: str
    is_certain: bool = True


def pixel_range(model: keras.Model) -> Declaration | None:
    """What the model's own structure says about its inputs, if anything.

    >>> layers = [keras.layers.RandomFlip(), keras.layers.Rescaling(1 / 255)]
    >>> pixel_range(keras.Sequential([keras.Input((8, 8, 3)), *layers])).value_range
    (0, 255)
    """
    if preprocessing.is_wrapped(model):
        return Declaration(UNIT, "the preprocessing that it was saved with")
    if whole_numbers := preprocessing.integer_range(model):
        return Declaration(whole_numbers, f"its {model.inputs[0].dtype} input")
    if getattr(_image_converter(model), "scale", None) is not None:
        return Declaration(BYTE, "its KerasHub preprocessor")
    if calibrated := getattr(model, "calibrated_range", None):
        for low, high in (UNIT, BYTE, SYMMETRIC):
            if np.allclose(calibrated, (low, high), atol=(high - low) / 10):
                return Declaration((low, high), "its quantised input", is_certain=False)
    step = next((step for step in _steps(model) if not _keeps_range(step)), None)
    if type(step).__name__ in _SCALING and (value_range := _range_scaled_by(step, model)):
        return Declaration(value_range, f"its leading {type(step).__name__}", is_certain=False)
    return None


def own_size(model: keras.Model) -> tuple[int, int] | None:
    """The size to which the model itself brings images, before it does anything else with them."""
    if size := getattr(_image_converter(model), "image_size", None):
        return size[0], size[1]
    for step in _steps(model):
        if isinstance(step, keras.layers.Resizing):
            return step.height, step.width
        if not _keeps_range(step) and type(step).__name__ not in _SCALING:
            break
    return None


def _image_converter(model: keras.Model) -> Any:
    preprocessor = adapters.hub_preprocessor(model)
    return getattr(preprocessor, "image_converter", preprocessor)


def _steps(model: keras.Operation) -> Iterator[keras.Operation]:
    """The layers and operations, with nested models opened. Each comes after all that feed it."""
    if (preprocessor := adapters.hub_preprocessor(model)) is not None:
        yield from _steps(preprocessor)
    if isinstance(model, keras.Sequential | keras.layers.Pipeline):
        inner = model.layers
    elif isinstance(model, keras.Function):
        inner = model.operations
    else:
        yield model
        return
    for step in inner:
        yield from _steps(step)


def _keeps_range(step: keras.Operation) -> bool:
    return type(step).__name__.startswith(_RANGE_KEEPING)


def _range_scaled_by(step: Any, model: keras.Model) -> ValueRange | None:
    """The usual range that an affine step is made for, judged by what it does to 0 and to 1."""
    # The layers in a `Pipeline` do not know their inputs.
    example = step.input if hasattr(step, "input") else getattr(model, "inputs", [None])[0]
    if not isinstance(example, keras.KerasTensor):  # The step joins branches, or was never built.
        return None
    # An operation's constants are arguments of its call, which only the graph knows.
    function = step if isinstance(step, keras.Layer) else keras.Model(step.input, step.output)
    shape = [side or 1 for side in example.shape]
    at_zero, at_one = (
        keras.ops.convert_to_numpy(function(keras.ops.full(shape, value, "float32"))).astype(float)
        for value in (0, 1)
    )
    if np.median(at_one - at_zero) <= 0:
        return None
    # The step computes (x - centre) / spread.
    spread = 1 / np.median(at_one - at_zero)
    centre = -np.median(at_zero) * spread
    if 20 <= spread <= 300 or 20 <= centre <= 255:
        return BYTE
    if (spread <= 1 and 0.1 <= centre <= 1) or np.isclose(spread, 1 / 255):
        return UNIT
    return None
