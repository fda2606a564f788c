"""The DCT and the band filter, called directly and as layers, beside three libraries'."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import tf_freqrobust as fr
from timings import block_dct
from timings.inputs import sized
from timings.race import Call, Outcome, Row, Side

SHAPES = [(128, 28, 28, 1), (128, 32, 32, 3), (48, 75, 75, 3), (32, 224, 224, 3)]


def transform_row(shape: tuple[int, ...], band: fr.Band | None) -> Row:
    shape = sized(shape[0], 1), *shape[1:]
    images = np.random.default_rng(0).random(shape, "float32")
    layer = partial(fr.layers.BandFilter, band) if band else fr.layers.DCT2D

    def timed(function: Callable[[Any], Any], tensor: Callable[..., Any] = tf.constant) -> Call:
        inputs = tensor(images)  # Each side starts and ends with its own kind of tensor.
        return lambda: Outcome(values=function(inputs))

    def peer(library: block_dct.Library) -> Call:
        function = block_dct.blockwise(library, shape[1], band and list(band))
        is_tensorflow = library.tensor is tf.constant
        return timed(tf.function(function) if is_tensorflow else function, library.tensor)

    sides = [
        Side("function", lambda: timed(band.filter if band else fr.dct2)),
        Side("layer", lambda: timed(layer())),
        Side("layer in `tf.function`", lambda: timed(tf.function(layer()))),
    ] + [
        Side(name, partial(peer, library), "float32", repeats=True)
        for name, library in block_dct.LIBRARIES.items()
    ]
    work = f"{'Band filter' if band else '8x8 DCT'}: {'x'.join(map(str, shape))}"
    return Row(work, "3x", sides, shape[0], rounds=2, tolerance=2e-5)


ROWS: dict[str, Callable[[], Row]] = {
    f"{name}/{shape[1]}": partial(transform_row, shape, band)
    for name, band in (("dct", None), ("filter", fr.Band.parse("0-15")))
    for shape in SHAPES
}
