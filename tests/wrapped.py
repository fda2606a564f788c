"""Ways to put a function before or after a model, as users write them."""

import keras
import numpy as np
from keras import ops


class Wrapped(keras.Model):
    """A subclassed model: `after(inner(before(images)))`."""

    def __init__(self, inner, before=None, after=None):
        super().__init__()
        self.inner, self.before, self.after = inner, before or ops.copy, after or ops.copy

    def call(self, images):
        return self.after(self.inner(self.before(images)))


def in_numpy(function, shape=None):
    """The function as a step that neither backend can differentiate."""

    def step(tensor):
        result = (tensor.shape[0], *(shape or tensor.shape[1:]))

        def call(array):
            return np.asarray(function(np.asarray(array)), "float32")

        if keras.backend.backend() == "jax":
            import jax

            return jax.pure_callback(call, jax.ShapeDtypeStruct(result, "float32"), tensor)
        import tensorflow as tf

        return tf.ensure_shape(tf.numpy_function(call, [tensor], tf.float32), result)

    return step
