"""A batch size that XLA knows, for operations that it cannot compile without one."""

from collections.abc import Callable
from typing import Any

import keras


def with_static_batch(function: Callable[[Any], Any], images: Any) -> Any:
    """`function(images)`, which returns a nest of tensors with a row for each image.

    `TPUStrategy` tells XLA only the most rows that a batch can have, and XLA's Fourier transforms
    and random draws need the exact number. So there the batch is filled up with its own images.
    """
    if keras.backend.backend() != "tensorflow" or images.shape[0] is not None:
        return function(images)
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla

    if tf.__internal__.get_enclosing_xla_context() is None:
        return function(images)
    count = tf.shape(images)[0]
    padded = xla.remove_dynamic_dimension_size(images, 0)
    filled = tf.gather(padded, tf.range(tf.shape(padded)[0]) % tf.maximum(count, 1))
    results = function(tf.ensure_shape(filled, images.shape))
    return tf.nest.map_structure(lambda result: result[:count], results)
