"""A model that was exported for serving, as a Keras model of one layer."""

from collections.abc import Sequence
from pathlib import Path

import keras

from tf_freqrobust.adapters import Shape
from tf_freqrobust.models import formats


def as_model(
    layer: keras.Layer, file: Path, input_shape: Shape, dtype: str, parameters: int
) -> keras.Model:
    """Wires up `layer`, which runs the file's program and returns its outputs by name."""
    # The layer has no weights, so these stand in where a model's size or identity is needed.
    layer.exported_parameters = parameters
    layer.file_digest = formats.digest(file)
    images = keras.Input(input_shape, dtype=dtype, name="images")
    outputs = layer(images)
    if len(outputs) == 1:
        (outputs,) = outputs.values()
    return keras.Model(images, outputs, name="exported")


def open_sides(shape: Sequence[int | None]) -> Shape:
    """`shape` with `None` in place of -1."""
    return tuple(None if side is None or side < 0 else int(side) for side in shape)
