"""Checks a layer's `value_range`, and the images against it."""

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


def range_of(images: Tensor, value_range: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """The range to work in. Values outside `value_range` raise where they can be read.

    Compiled code cannot raise. There a batch on another scale gets the range of its own pixels,
    where clipping would have trained the model on blank images without a sign.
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
    fits = excess < _WRONG_SCALE
    return (
        ops.where(fits, low, ops.minimum(darkest, low)),
        ops.where(fits, high, ops.maximum(brightest, high)),
    )
