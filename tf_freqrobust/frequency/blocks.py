"""Cuts images into blocks, so that a block transform is one matrix product."""

from typing import NamedTuple

from keras import ops

from tf_freqrobust.backend import Tensor

Size = int | Tensor  # A tensor where the size is unknown until the graph runs.


def as_images(images: Tensor, name: str = "images") -> Tensor:
    """A float32 tensor of shape (batch, height, width, channels)."""
    images = ops.cast(images, "float32")
    if len(images.shape) != 4:
        raise ValueError(
            f"`{name}` must have shape (batch, height, width, channels), got "
            f"{tuple(images.shape)}. Add a missing axis with `[None]` or `[..., None]`."
        )
    return images


class Run(NamedTuple):
    """Blocks of equal size, side by side along one axis."""

    start: Size
    blocks: Size
    size: Size

    @property
    def stop(self) -> Size:
        return self.start + self.blocks * self.size


def runs(length: Size, block_size: int | None) -> list[Run]:
    """The full blocks of an axis, then its shorter last block if it has one."""
    if block_size is None:
        return [Run(0, 1, length)]
    known = isinstance(length, int)
    if known and length % block_size == 0:
        return [Run(0, length // block_size, block_size)]
    full = (length - 1) // block_size
    last = Run(full * block_size, 1, length - full * block_size)
    return [last] if known and full == 0 else [Run(0, full, block_size), last]


class Blocks:
    """The blocks of a batch of images, as up to four parts that each hold blocks of one shape.

    A part has one row for each block of each channel of each image, and one column per pixel.
    """

    def __init__(self, images: Tensor, block_size: int | None) -> None:
        self._batch, height, width, self._channels = ops.shape(images)
        self._rows, self._columns = runs(height, block_size), runs(width, block_size)
        self._regions = [(rows, columns) for rows in self._rows for columns in self._columns]
        self.shapes = [(rows.size, columns.size) for rows, columns in self._regions]

    def split(self, images: Tensor) -> list[Tensor]:
        parts = []
        for rows, columns in self._regions:
            region = images
            if len(self._regions) > 1:
                region = images[:, rows.start : rows.stop, columns.start : columns.stop]
            strips = self._batch * rows.blocks
            grid = ops.reshape(
                region, (strips, rows.size, columns.blocks, columns.size, self._channels)
            )
            blocks = ops.transpose(grid, (0, 2, 4, 1, 3))
            parts.append(ops.reshape(blocks, (-1, rows.size * columns.size)))
        return parts

    def merge(self, parts: list[Tensor]) -> Tensor:
        regions = []
        for part, (rows, columns) in zip(parts, self._regions, strict=True):
            strips = self._batch * rows.blocks
            blocks = ops.reshape(
                part, (strips, columns.blocks, self._channels, rows.size, columns.size)
            )
            height, width = rows.blocks * rows.size, columns.blocks * columns.size
            grid = ops.transpose(blocks, (0, 3, 1, 4, 2))
            regions.append(ops.reshape(grid, (self._batch, height, width, self._channels)))
        across = len(self._columns)
        return join([join(regions[i : i + across], 2) for i in range(0, len(regions), across)], 1)


def join(pieces: list[Tensor], axis: int) -> Tensor:
    """Concatenates, without the copy that a single piece would cost."""
    return pieces[0] if len(pieces) == 1 else ops.concatenate(pieces, axis)
