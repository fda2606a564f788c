"""Differentiable stand-ins for a span, which give its gradient in the backward pass (BPDA)."""

import dataclasses
import hashlib
from typing import Protocol

import numpy as np
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier.spans import Span, row_size


class StandIn(Protocol):
    """Its `repr` tells it from any other, since compiled code is kept under that."""

    def __call__(self, span: Span, source: Tensor) -> Tensor:
        """Float32 values, as many as the span's target has. Only their gradient is used."""


@dataclasses.dataclass(frozen=True)
class StraightThrough:
    """For a span that about multiplies its input by `slope`, as rounding or a codec does."""

    slope: float

    def __call__(self, span: Span, source: Tensor) -> Tensor:
        return self.slope * source


@dataclasses.dataclass(frozen=True, eq=False)
class ImageMap:
    """For a span that resizes, crops or flips images, or mixes their channels.

    Each matrix is shaped (before, after).
    """

    rows: np.ndarray
    columns: np.ndarray
    channels: np.ndarray

    def __call__(self, span: Span, source: Tensor) -> Tensor:
        rows, columns, channels = (
            np.float32(matrix) for matrix in (self.rows, self.columns, self.channels)
        )
        moved = ops.matmul(ops.matmul(rows.T, ops.transpose(source, (0, 3, 1, 2))), columns)
        return ops.matmul(ops.transpose(moved, (0, 2, 3, 1)), channels)

    def __repr__(self) -> str:
        contents = self.rows.tobytes() + self.columns.tobytes() + self.channels.tobytes()
        return f"ImageMap({hashlib.sha256(contents).hexdigest()})"


@dataclasses.dataclass(frozen=True)
class Secant:
    """For a span that acts value by value: the mean of its own finite differences.

    They reach half, once and twice `width` to each side, so they see the jumps of a threshold or a
    thermometer code, and the nearer ones more. Neighbouring values move in opposite directions, so
    that a threshold which is set by their rank stays where it is.

    Attributes:
        copies: The number of target values for each source value.
        tiled: Whether those lie a whole set of channels apart, and not side by side.
    """

    width: float
    copies: int = 1
    tiled: bool = False

    def __call__(self, span: Span, source: Tensor) -> Tensor:
        fixed = ops.stop_gradient(source)
        slopes = [self.slopes(span, fixed, share * self.width) for share in (0.5, 1.0, 2.0)]
        return sum(slopes) / len(slopes) * self.spread(source)

    def slopes(self, span: Span, source: Tensor, reach: Tensor) -> Tensor:
        signs = np.random.default_rng(0).choice([-1, 1], row_size(source.shape)).astype("float32")
        steps = ops.zeros_like(source) + reach * signs.reshape(source.shape[1:])
        above, below = (within(source + way * steps, source) for way in (1, -1))
        rise = ops.reshape(span(above) - span(below), (-1,))
        return ops.stop_gradient(ops.divide_no_nan(rise, self.spread(above - below)))

    def spread(self, source: Tensor) -> Tensor:
        """Each source value in the place of each of its target values, as one flat tensor."""
        group = source.shape[-1] if self.tiled else 1
        return ops.reshape(ops.tile(ops.reshape(source, (-1, group)), (1, self.copies)), (-1,))


def within(moved: Tensor, source: Tensor) -> Tensor:
    """Clips to the values that a span is known to take. A lookup table would fail beyond them."""
    return ops.clip(moved, ops.min(source), ops.max(source))
