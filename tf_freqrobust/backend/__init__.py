"""The few things that `keras.ops` cannot say, once for TensorFlow and once for JAX."""

from typing import Any, TypeAlias

import keras

Tensor: TypeAlias = Any

if keras.backend.backend() == "tensorflow":
    from tf_freqrobust.backend import tensorflow as _active
elif keras.backend.backend() == "jax":
    from tf_freqrobust.backend import jax as _active  # type: ignore[no-redef]
else:
    raise ImportError(
        f"tf_freqrobust runs on TensorFlow and JAX, but Keras uses {keras.backend.backend()!r}. "
        "Set KERAS_BACKEND=tensorflow or KERAS_BACKEND=jax."
    )

Program = _active.Program
call_unsquashed = _active.call_unsquashed
exact_matmul = _active.exact_matmul
has_accelerator = _active.has_accelerator
inference_scope = _active.inference_scope
input_gradient = _active.input_gradient
placement = _active.placement
replica_seed = _active.replica_seed


def next_seed(generator: keras.random.SeedGenerator) -> Tensor:
    """Draws a seed that differs from replica to replica, as the generator's own does not."""
    return replica_seed(generator.next())
