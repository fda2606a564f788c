"""Moves images between a layer's `value_range` and [0, 1], and refuses those outside it."""

import math
from typing import Any

import numpy as np
from keras import ops

from tf_freqrobust.backend import Tensor

_ROUNDING = 1e-4
_WRONG_SCALE = 0.5


def check_value_range(value_range: Any) -> tuple[float, float]:
    try:
        low, high = (float(bound) for bound in value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(
            f"`value_range` must be (low, high) with low < high, such as (0, 1) or (0, 255); "
            f"got {value_range!r}."
        )
    return low, high


def to_unit(images: Tensor, value_range: tuple[float, float]) -> Tensor:
    """Scales images to [0, 1]. Values outside the range raise where they can be read.

    Compiled code cannot raise. There a batch on a wrong scale turns into NaN, so that the loss
    shows it, where clipping would have trained the model on blank images without a sign.
    """
    low, high = value_range
    darkest, brightest = ops.min(images, initial=math.inf), ops.max(images, initial=-math.inf)
    excess = ops.maximum(low - darkest, brightest - high) / (high - low)
    try:
        outside = not np.asarray(excess) <= _ROUNDING
    except (NotImplementedError, TypeError):  # A tensor that is being traced has no value yet.
        outside = False
    if outside:
        raise ValueError(
            f"The images must lie in `value_range` ({low:g}, {high:g}), but run from "
            f"{float(darkest):g} to {float(brightest):g}. Give the layer their "
            "range, and put it before any normalisation."
        )
    scale = ops.where(excess < _WRONG_SCALE, 1 / (high - low), math.nan)
    return (images - low if low else images) * scale


def from_unit(images: Tensor, value_range: tuple[float, float]) -> Tensor:
    low, high = value_range
    return images if value_range == (0, 1) else images * (high - low) + low
