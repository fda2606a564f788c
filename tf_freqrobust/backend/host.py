"""Runs NumPy code in the middle of a compiled program."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np


def call_on_host(function: Callable[..., Any], inputs: list[Any], examples: Any) -> Any:
    """`function(*inputs)` on NumPy arrays, as one step of a program. It has no gradient.

    `examples` is a nest of arrays like those that the function returns, for any batch size. The
    results come back in the same nest, as float32 tensors with a row for each row of `inputs`.
    """
    row_shapes = [np.shape(example)[1:] for example in keras.tree.flatten(examples)]
    inputs = [keras.ops.stop_gradient(tensor) for tensor in inputs]

    def flat_function(*arrays: Any) -> list[np.ndarray]:
        # Copies, since the function may write to its arguments.
        results = function(*(np.array(array) for array in arrays))
        return [np.asarray(result, np.float32) for result in keras.tree.flatten(results)]

    shapes = [(inputs[0].shape[0], *shape) for shape in row_shapes]
    if keras.backend.backend() == "jax":
        import jax

        specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        results = jax.pure_callback(flat_function, specs, *inputs)
    else:
        import tensorflow as tf

        results = tf.numpy_function(flat_function, inputs, [tf.float32] * len(shapes))
        results = list(map(tf.ensure_shape, keras.tree.flatten(results), shapes))
    return keras.tree.pack_sequence_as(examples, results)
