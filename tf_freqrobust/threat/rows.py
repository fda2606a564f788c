"""Arithmetic on each example of a batch."""

from keras import ops

from tf_freqrobust.backend import Tensor

TINY = 2e-38  # Just above the smallest normal float32: CPUs flush smaller numbers to zero.
PIXELS = (1, 2, 3)


def per_row(values: Tensor) -> Tensor:
    """Shapes one value per example so that it broadcasts over images."""
    return ops.reshape(values, (-1, 1, 1, 1))


def dot(left: Tensor, right: Tensor) -> Tensor:
    return ops.sum(left * right, PIXELS)


def largest(vectors: Tensor) -> Tensor:
    return ops.max(ops.abs(vectors), PIXELS, keepdims=True)


def divisor(sizes: Tensor) -> Tensor:
    """Sizes to divide by, 1 for 0. A floor would not do: XLA multiplies successive divisors."""
    return ops.where(sizes > TINY, sizes, 1.0)
