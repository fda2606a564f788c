"""The orthonormal DCT-II, in blocks or over the whole image, and its JPEG zigzag order."""

import numbers
from typing import Any

import numpy as np
import scipy.linalg
from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency.blocks import Run, Size, as_images, join, runs

BLOCK = 8
_NARROW, _SHORT, _LONGEST_SPREAD = 4, 48, 256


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
    return _transform(as_images(images), block_size=check_block_size(block_size), inverse=False)


def idct2(coefficients: Tensor, block_size: int | None = BLOCK) -> Tensor:
    """The inverse of `dct2` with the same `block_size`."""
    coefficients = as_images(coefficients, "coefficients")
    return _transform(coefficients, block_size=check_block_size(block_size), inverse=True)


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


def is_left_whole(length: Size, block_size: int | None = BLOCK) -> bool:
    """Whether an axis ends in a shorter block, and is too short to be worth cutting up for it."""
    return isinstance(length, int) and length <= _SHORT and len(runs(length, block_size)) > 1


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


@backend.compiled
def _transform(images: Tensor, *, block_size: int | None, inverse: bool) -> Tensor:
    """Down the columns and then along the rows. Neither moves a pixel, as a transpose would."""
    batch, height, width, channels = ops.shape(images)

    def along_middle(values: Tensor, before: Size, length: Size, after: Size) -> Tensor:
        lines, parts = ops.reshape(values, (before, length, after)), _bases(length, block_size)
        pieces = []
        for run, basis in parts:
            matrix = _namespace(run.size).transpose(basis) if inverse else basis
            part = lines[:, run.start : run.stop] if len(parts) > 1 else lines
            part = _multiply(matrix, ops.reshape(part, (before * run.blocks, run.size, after)))
            pieces.append(ops.reshape(part, (before, run.blocks * run.size, after)))
        return join(pieces, axis=1)

    halfway = along_middle(images, batch, height, width * channels)
    whole = along_middle(halfway, batch * height, width, channels)
    return ops.reshape(whole, (batch, height, width, channels))


def _bases(length: Size, block_size: int | None) -> list[tuple[Run, Tensor]]:
    """The runs of an axis, each with its blocks' DCT."""
    parts = [(run, _basis(run.size)) for run in runs(length, block_size)]
    if not is_left_whole(length, block_size):
        return parts
    diagonal = (basis for run, basis in parts for _ in range(run.blocks))
    return [(Run(0, 1, length), scipy.linalg.block_diag(*diagonal))]


def _multiply(matrix: Tensor, blocks: Tensor) -> Tensor:
    """`matrix @ block` for each block. Narrow blocks are flattened, and make one large product."""
    columns = blocks.shape[2]
    is_known = isinstance(matrix, np.ndarray) and columns is not None
    if not is_known or columns > _NARROW or len(matrix) > _LONGEST_SPREAD:
        return backend.exact_matmul(matrix, blocks)
    spread = np.kron(matrix.T, np.eye(columns, dtype="float32"))
    return backend.exact_matmul(ops.reshape(blocks, (-1, len(spread))), spread)
