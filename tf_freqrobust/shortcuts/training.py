"""Cheaper training passes: packed pixels, and batch norm as one operation in place of a dozen."""

import contextlib
import functools

import keras
from keras import layers, ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.shortcuts.gradients import DTYPES, packed_calls
from tf_freqrobust.shortcuts.swap import swapped
from tf_freqrobust.shortcuts.wiring import is_channel_norm, wired_layers


def fused_training(model: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """A scope for a training pass. It changes nothing on JAX or an accelerator, which have XLA."""
    found = wired_layers(model) if backend.batch_norm and not backend.has_accelerator() else []
    norms = [x for x in found if is_channel_norm(x) and x.scale and x.center and x.trainable]
    plain = [x for x in norms if not x.synchronized and not getattr(x, "renorm", False)]
    fused = [(norm, functools.partial(_train_norm, norm)) for norm in plain]
    return swapped([*fused, *packed_calls(found)])


def _train_norm(
    norm: layers.BatchNormalization, inputs: Tensor, training: bool = False, mask: Tensor = None
) -> Tensor:
    has_places = len(inputs.shape) == 4 and (inputs.shape[1] or 0) > 1
    if not (training and has_places and mask is None and norm.compute_dtype in DTYPES):
        return type(norm).call(norm, inputs, training, mask)
    assert backend.batch_norm
    inputs = ops.cast(inputs, norm.compute_dtype)
    outputs, *moments = backend.batch_norm(inputs, norm.gamma.value, norm.beta.value, norm.epsilon)
    for moving, moment in zip((norm.moving_mean, norm.moving_variance), moments, strict=True):
        moving.assign(moving * norm.momentum + moment * (1.0 - norm.momentum))
    return outputs
