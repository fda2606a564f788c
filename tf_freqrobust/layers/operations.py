"""APR's nine image operations, batched, with Pillow's conventions.

Each takes images in [0, 1] and one level per image. A level's size runs from 0.1 to 3, and its
sign is the direction of a geometric operation.
"""

import itertools
import math
from collections.abc import Callable

from keras import ops

from tf_freqrobust.backend import Tensor

LEVELS = (0.1, 3.0)


def autocontrast(images: Tensor, levels: Tensor) -> Tensor:
    """Stretches each channel to the full range."""
    # One axis at a time is much faster. `initial` lets a replica's batch be empty.
    low = ops.min(ops.min(images, 1, True, initial=1), 2, True, initial=1)
    high = ops.max(ops.max(images, 1, True, initial=0), 2, True, initial=0)
    flat = high - low < 0.5 / 255
    return (images - ops.where(flat, 0.0, low)) / ops.where(flat, 1.0, high - low)


def equalize(images: Tensor, levels: Tensor) -> Tensor:
    """Flattens each channel's histogram of 256 grey levels."""
    batch, height, width, channels = ops.shape(images)
    first_bins = ops.reshape(ops.arange(batch * channels) * 256, (batch, 1, channels))
    rows = ops.reshape(ops.cast(images * 255 + 0.5, "int32"), (batch, height, width * channels))
    bins = ops.reshape(ops.clip(rows, 0, 255) + ops.tile(first_bins, (1, 1, width)), (-1,))
    counts = ops.segment_sum(ops.ones_like(bins), bins, num_segments=batch * channels * 256)
    counts = ops.reshape(counts, (batch * channels, 256))
    darker = ops.cumsum(counts, axis=1) - counts
    # Pillow leaves the brightest level in use out of the count.
    step = ops.max(ops.where(counts > 0, darker, 0), axis=1, keepdims=True, initial=0) // 255
    spread = ops.minimum((darker + step // 2) // ops.maximum(step, 1), 255)
    table = ops.cast(ops.where(step > 0, spread, ops.arange(256)), "float32") / 255
    return ops.reshape(ops.take(table, bins), (batch, height, width, channels))


def posterize(images: Tensor, levels: Tensor) -> Tensor:
    """Keeps the top `4 - floor(0.4 L)` of 8 bits."""
    step = ops.where(0.4 * ops.abs(levels) < 1, 16 / 255, 32 / 255)[:, None, None, None]
    return ops.floor((images + 0.5 / 255) / step) * step


def solarize(images: Tensor, levels: Tensor) -> Tensor:
    """Inverts the grey levels from `256 - floor(25.6 L)` up."""
    threshold = (255.5 - ops.floor(25.6 * ops.abs(levels))) / 255
    return ops.abs(ops.cast(images >= threshold[:, None, None, None], "float32") - images)


def rotate(images: Tensor, levels: Tensor) -> Tensor:
    """Turns by `floor(3 L)` degrees about the centre, anticlockwise for positive levels."""
    _, height, width, _ = ops.shape(images)
    middle_y, middle_x = (ops.cast(size, "float32") / 2 for size in (height, width))
    angle = _whole(3 * levels) * (math.pi / 180)
    y, x = _centres(images)
    y, x = y - middle_y, x - middle_x
    rows = ops.sin(angle) * x + (ops.cos(angle) * y + middle_y)
    columns = ops.cos(angle) * x - (ops.sin(angle) * y - middle_x)
    return _resample(images, rows, columns, blend_rows=True, blend_columns=True)


def shear_x(images: Tensor, levels: Tensor) -> Tensor:
    """Moves each row left by `0.03 L` of its distance from the top."""
    y, x = _centres(images)
    return _resample(images, y, x + 0.03 * levels[:, None, None] * y, blend_columns=True)


def shear_y(images: Tensor, levels: Tensor) -> Tensor:
    """Moves each column up by `0.03 L` of its distance from the left."""
    y, x = _centres(images)
    return _resample(images, y + 0.03 * levels[:, None, None] * x, x, blend_rows=True)


def translate_x(images: Tensor, levels: Tensor) -> Tensor:
    """Moves left by `floor(L width / 30)` pixels."""
    y, x = _centres(images)
    return _resample(images, y, x + _whole(levels * ops.cast(ops.shape(images)[2], "float32") / 30))


def translate_y(images: Tensor, levels: Tensor) -> Tensor:
    """Moves up by `floor(L height / 30)` pixels."""
    y, x = _centres(images)
    return _resample(images, y + _whole(levels * ops.cast(ops.shape(images)[1], "float32") / 30), x)


OPERATIONS: tuple[Callable[[Tensor, Tensor], Tensor], ...] = (
    autocontrast,
    equalize,
    posterize,
    rotate,
    solarize,
    shear_x,
    shear_y,
    translate_x,
    translate_y,
)


def crop_and_flip(images: Tensor, down: Tensor, right: Tensor, flipped: Tensor) -> Tensor:
    """Moves each image's window by whole pixels over a black surround, then mirrors some."""
    y, x = _centres(images)
    x = ops.where(flipped[:, None, None], ops.flip(x, 2), x)
    return _resample(images, y + down[:, None, None], x + right[:, None, None])


def _whole(amounts: Tensor) -> Tensor:
    return ops.trunc(amounts)[:, None, None]


def _centres(images: Tensor) -> tuple[Tensor, Tensor]:
    """The pixel centres' coordinates, as (1, height, 1) and (1, 1, width)."""
    y, x = (ops.cast(ops.arange(size), "float32") + 0.5 for size in ops.shape(images)[1:3])
    return y[None, :, None], x[None, None, :]


def _resample(
    images: Tensor,
    rows: Tensor,
    columns: Tensor,
    blend_rows: bool = False,
    blend_columns: bool = False,
) -> Tensor:
    """Reads the images at the given coordinates: linearly where asked, and black outside.

    Keras' `affine_transform` has no XLA kernel on TensorFlow, and always reads four neighbours.
    """
    batch, height, width, channels = ops.shape(images)
    pixels = ops.reshape(images, (batch * height * width, channels))
    first_rows = ops.arange(batch)[:, None, None] * height
    taps = itertools.product(_taps(rows, height, blend_rows), _taps(columns, width, blend_columns))
    first, *others = (
        ops.take(pixels, (first_rows + row) * width + column, axis=0)
        * ops.expand_dims(row_weight * column_weight, -1)
        for (row, row_weight), (column, column_weight) in taps
    )
    return sum(others, first)


def _taps(coordinates: Tensor, size: Tensor, blend: bool) -> list[tuple[Tensor, Tensor]]:
    """The pixels that coordinates read along one axis, and the weight of each."""
    end = ops.cast(size, "float32")
    inside = ops.cast(ops.logical_and(coordinates >= 0, coordinates < end), "float32")
    position = ops.clip(coordinates - 0.5, 0, end - 1)
    before = ops.cast(position, "int32")
    if not blend:
        return [(before, inside)]
    share = (position - ops.floor(position)) * inside
    return [(before, inside - share), (ops.minimum(before + 1, size - 1), share)]
