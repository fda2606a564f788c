"""The 8x8 block DCT and the band filter, as a user of each peer library would write them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
import tensorflow as tf
import torch
import torch_dct

from tf_freqrobust.frequency.blocks import runs
from tf_freqrobust.frequency.dct import BLOCK, block_frequencies


class Library(NamedTuple):
    tensor: Callable[[np.ndarray], Any]
    reshape: Callable[..., Any]
    concatenate: Callable[..., Any]
    transform: Callable[[Any, Any], Any]
    """Takes (batch, blocks, rows, blocks, columns, channels), and a mask or None for the DCT."""


def _scipy(blocks: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    options = {"axes": (2, 4), "norm": "ortho", "workers": -1}
    coefficients = scipy.fft.dctn(blocks, **options)
    if mask is None:
        return coefficients
    coefficients *= mask[:, None, :, None]
    return scipy.fft.idctn(coefficients, overwrite_x=True, **options)


def _along_last_axes(
    permute: Callable[..., Any], dct: Callable[..., Any], idct: Callable[..., Any]
) -> Callable[[Any, Any], Any]:
    def both(transform: Callable[..., Any], blocks: Any) -> Any:
        return transform(permute(transform(blocks, norm="ortho"), (0, 1, 2, 3, 5, 4)), norm="ortho")

    def transform(blocks: Any, mask: Any) -> Any:
        coefficients = both(dct, permute(blocks, (0, 1, 3, 5, 4, 2)))
        if mask is None:
            return permute(coefficients, (0, 1, 4, 2, 5, 3))
        return permute(both(idct, coefficients * mask), (0, 1, 5, 2, 4, 3))

    return transform


_linear_layer = functools.cache(torch_dct.LinearDCT)


def _linear(kind: str, values: torch.Tensor, norm: str) -> torch.Tensor:
    return _linear_layer(values.shape[-1], kind, norm)(values)


def _torch(dct: Callable[..., Any], idct: Callable[..., Any]) -> Library:
    transform = _along_last_axes(lambda x, axes: x.permute(axes).contiguous(), dct, idct)
    return Library(torch.tensor, torch.reshape, torch.cat, transform)


LIBRARIES = {
    "SciPy": Library(np.asarray, np.reshape, np.concatenate, _scipy),
    "`tf.signal`": Library(
        tf.constant,
        tf.reshape,
        tf.concat,
        _along_last_axes(tf.transpose, tf.signal.dct, tf.signal.idct),
    ),
    "torch-dct": _torch(torch_dct.dct, torch_dct.idct),
    "torch-dct's `LinearDCT`": _torch(*(functools.partial(_linear, k) for k in ("dct", "idct"))),
}


def blockwise(library: Library, side: int, indices: list[int] | None) -> Callable[[Any], Any]:
    """The DCT of square images, or with `indices` their filter. A last block may be shorter."""
    parts, kept = runs(side, BLOCK), np.isin(block_frequencies(side, side), indices or [])
    masks = {
        (a, b): library.tensor(kept[a.start :, b.start :][: a.size, : b.size].astype("float32"))
        for a in parts
        for b in parts
        if indices
    }

    def region(images: Any, down: Any, across: Any) -> Any:
        if len(parts) > 1:
            images = images[:, down.start : down.stop, across.start : across.stop]
        shape = -1, down.blocks, down.size, across.blocks, across.size, images.shape[-1]
        blocks = library.transform(library.reshape(images, shape), masks.get((down, across)))
        return library.reshape(blocks, tuple(images.shape))

    def join(pieces: list[Any], axis: int) -> Any:
        return pieces[0] if len(pieces) == 1 else library.concatenate(pieces, axis)

    return lambda images: join([join([region(images, a, b) for b in parts], 2) for a in parts], 1)


def matrix(side: int) -> np.ndarray:
    """M, such that `M @ plane @ M.T` is the block DCT of a square plane."""
    sizes = [run.size for run in runs(side, BLOCK) for _ in range(run.blocks)]
    bases = (scipy.fft.dct(np.eye(size, dtype="float32"), norm="ortho", axis=0) for size in sizes)
    return scipy.linalg.block_diag(*bases)


def single_masks(side: int) -> np.ndarray:
    """For each of the 64 frequencies, which coefficients of a square plane are its."""
    return (block_frequencies(side, side) == np.arange(BLOCK**2)[:, None, None]).astype("float32")
