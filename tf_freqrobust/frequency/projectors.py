"""Bands as arrays. Compiled code takes them as inputs, so one graph serves every band."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency import dct, fourier
from tf_freqrobust.frequency.blocks import Blocks, Size
from tf_freqrobust.frequency.dct import BLOCK, block_basis, block_frequencies

PartFilter = Callable[[Tensor], Tensor]


class ZigzagProjector(NamedTuple):
    """`kept` holds 1 or 0 for each of the 64 zigzag frequencies."""

    kept: Tensor

    def plan(self, images: Tensor) -> tuple[Blocks, list[PartFilter]]:
        """The blocks that the band treats independently, and a filter for each part of them."""
        blocks = Blocks(images, BLOCK)
        return blocks, [self._part_filter(*shape) for shape in blocks.shapes]

    def _part_filter(self, height: Size, width: Size) -> PartFilter:
        basis = block_basis(height, width)
        kept = ops.take(self.kept, ops.reshape(block_frequencies(height, width), (-1,)))
        matrix = backend.exact_matmul(ops.transpose(basis) * kept, basis)
        return lambda part: backend.exact_matmul(part, matrix)


class RingProjector(NamedTuple):
    """Keeps `inner <= radius < outer` of the whole image's Fourier spectrum."""

    inner: Tensor
    outer: Tensor

    def plan(self, images: Tensor) -> tuple[Blocks, list[PartFilter]]:
        """Each channel as a single block, and its filter."""
        blocks = Blocks(images, None)
        ((height, width),) = blocks.shapes
        radii = fourier.radii(height, width)
        mask = ops.cast(ops.logical_and(self.inner <= radii, radii < self.outer), "float32")

        def part_filter(part: Tensor) -> Tensor:
            filtered = fourier.filter_spectrum(ops.reshape(part, (-1, height, width, 1)), mask)
            return ops.reshape(filtered, (-1, height * width))

        return blocks, [part_filter]


Projector = ZigzagProjector | RingProjector


def project(projector: Projector, images: Tensor) -> Tensor:
    """The orthogonal projection of float32 images onto the band."""
    height, width = images.shape[1:3]
    if isinstance(projector, ZigzagProjector) and all(map(dct.is_left_whole, (height, width))):
        kept = ops.take(projector.kept, block_frequencies(height, width))
        return dct.idct2(dct.dct2(images) * kept[..., None])
    blocks, filters = projector.plan(images)
    parts = zip(filters, blocks.split(images), strict=True)
    return blocks.merge([part_filter(part) for part_filter, part in parts])
