"""The orthonormal DCT-II, in blocks or over the whole image, and its JPEG zigzag order."""

import numbers
from typing import Any

import numpy as np
from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency.blocks import Blocks, Size, as_images, runs

BLOCK = 8


def _zigzag() -> np.ndarray:
    rows, columns = np.indices((BLOCK, BLOCK)).reshape(2, -1)
    diagonals = rows + columns
    order = np.lexsort((np.where(diagonals % 2, rows, columns), diagonals))
    return np.argsort(order).reshape(BLOCK, BLOCK).astype("int32")


ZIGZAG = _zigzag()
"""`ZIGZAG[row, column]` is the JPEG zigzag index of that coefficient of an 8x8 block."""


def dct2(images: Tensor, block_size: int | None = BLOCK) -> Tensor:
    """The orthonormal DCT-II of each block of each channel, in the images' own shape.

    `block_size=None` transforms the whole image. Where the block size does not divide a side,
    the last block gets a shorter DCT, so the transform is orthonormal at every size.

    >>> round(float(dct2(np.ones((1, 8, 8, 1)))[0, 0, 0, 0]), 4)
    8.0
    """
    return _transform(as_images(images), block_size, inverse=False)


def idct2(coefficients: Tensor, block_size: int | None = BLOCK) -> Tensor:
    """The inverse of `dct2` with the same `block_size`."""
    return _transform(as_images(coefficients, "coefficients"), block_size, inverse=True)


def check_block_size(block_size: int | None) -> int | None:
    """Returns a valid block size as a plain `int` or `None`."""
    if block_size is None:
        return None
    if not isinstance(block_size, numbers.Integral) or block_size < 1:
        raise ValueError(
            "`block_size` must be a positive integer, or None for the whole image; "
            f"got {block_size!r}."
        )
    return int(block_size)


def block_frequencies(height: Size, width: Size) -> Tensor:
    """The zigzag index of each coefficient that `dct2` returns, as (height, width).

    A coefficient of a shorter last block takes the nearest of the 8 frequencies of its axis.
    """
    xp = _namespace(height, width)
    rows, columns = (
        xp.concatenate([_nearest_frequencies(xp, *run[1:]) for run in runs(length, BLOCK)])
        for length in (height, width)
    )
    return xp.take(xp.take(ZIGZAG, rows, axis=0), columns, axis=1)


def block_basis(height: Size, width: Size) -> Tensor:
    """The DCT of a flattened block as one matrix, with a basis image in each row."""
    product = _basis(height)[:, None, :, None] * _basis(width)[None, :, None, :]
    return _namespace(height, width).reshape(product, (height * width, height * width))


def _namespace(*sizes: Size) -> Any:
    """NumPy where the sizes are known, so that graphs hold constants; else `keras.ops`."""
    return np if all(isinstance(size, numbers.Integral) for size in sizes) else ops


def _nearest_frequencies(xp: Any, blocks: Size, size: Size) -> Tensor:
    within_block = xp.arange(blocks * size, dtype="int32") % size
    return (2 * BLOCK * within_block + size) // (2 * size)


def _basis(size: Size) -> Tensor:
    xp = _namespace(size)
    as_float = np.float32 if xp is np else lambda value: ops.cast(value, "float32")
    index = xp.arange(size, dtype="int32")
    # Whole turns are removed in integers, which keeps float32 cosines accurate at any size.
    angle = as_float(index[:, None] * (2 * index + 1) % (4 * size)) * (np.pi / 2) / as_float(size)
    return xp.cos(angle) * xp.sqrt(as_float(xp.minimum(index + 1, 2)) / as_float(size))[:, None]


def _transform(images: Tensor, block_size: int | None, inverse: bool) -> Tensor:
    block_size = check_block_size(block_size)
    blocks = Blocks(images, block_size)

    def multiply(rows: Tensor, basis: Tensor) -> Tensor:
        return backend.exact_matmul(rows, basis if inverse else ops.transpose(basis))

    def at_once(part: Tensor, height: Size, width: Size) -> Tensor:
        return multiply(part, block_basis(height, width))

    def axis_by_axis(part: Tensor, height: Size, width: Size) -> Tensor:
        for across, along in ((height, width), (width, height)):
            part = multiply(ops.reshape(part, (-1, along)), _basis(along))
            part = ops.swapaxes(ops.reshape(part, (-1, across, along)), 1, 2)
        return part

    apply = at_once if block_size is not None and block_size <= BLOCK else axis_by_axis
    parts = zip(blocks.split(images), blocks.shapes, strict=True)
    return blocks.merge([apply(part, *shape) for part, shape in parts])
