"""Cheaper convolutions for a backward pass: packed pixels, and bfloat16 on request."""

import contextlib
import functools

import keras
from keras import layers, ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.shortcuts.swap import Call, swapped
from tf_freqrobust.shortcuts.wiring import wired_layers

DTYPES = ("float32", "bfloat16")

_FEW_CHANNELS = 4
_WEIGHTLESS = (
    *(layers.ReLU, layers.LeakyReLU, layers.Activation, layers.Dropout, layers.Identity),
    *(layers.Add, layers.Concatenate, layers.ZeroPadding2D, layers.MaxPooling2D),
)


def fast_convolutions(
    model: keras.Layer, dtype: str = "float32"
) -> contextlib.AbstractContextManager[None]:
    """A scope to trace the model in. In float32 it computes the same function, up to rounding."""
    wired = wired_layers(model)
    # A layer without autocast would be handed bfloat16, and mixed precision is the user's choice.
    can_lower = all(layer.autocast and layer.compute_dtype == "float32" for layer in wired)
    lowers = dtype != "float32" and can_lower
    calls: list[tuple[keras.Layer, Call]] = []
    for layer in wired:
        if _is_plain_convolution(layer) and (lowers or _packs(layer)):
            calls.append((layer, functools.partial(_convolve, layer, dtype)))
        elif lowers and type(layer) in _WEIGHTLESS:
            calls.append((layer, functools.partial(type(layer).call, layer)))
        elif lowers and type(layer) is layers.BatchNormalization and layer.axis == -1:
            calls.append((layer, functools.partial(_normalise, layer)))
    return swapped(calls, autocast=not lowers)


def _takes_pixels(layer: layers.Conv2D) -> bool:
    return layer.kernel.shape[2] <= _FEW_CHANNELS


def _packs(layer: layers.Conv2D) -> bool:
    down, across = layer.strides
    return _takes_pixels(layer) and down == across > 1 and not backend.has_accelerator()


def _is_plain_convolution(layer: keras.Layer) -> bool:
    is_usual = type(layer) is layers.Conv2D and layer.data_format == "channels_last"
    is_usual &= layer.compute_dtype == "float32"
    return is_usual and layer.groups == 1 and layer.dilation_rate == (1, 1)


def _convolve(layer: layers.Conv2D, dtype: str, inputs: Tensor) -> Tensor:
    dtype = "float32" if _takes_pixels(layer) else dtype  # A step of bfloat16 is a grey level.
    inputs, kernel = ops.cast(inputs, dtype), ops.cast(layer.kernel, dtype)
    if _packs(layer) and None not in inputs.shape[1:]:
        outputs = _packed_convolution(inputs, kernel, layer.strides[0], layer.padding)
    else:
        outputs = layer.convolution_op(inputs, kernel)
    if layer.use_bias:
        outputs = ops.add(outputs, ops.cast(ops.reshape(layer.bias, (1, 1, 1, -1)), dtype))
    return layer.activation(outputs)


def _normalise(
    norm: layers.BatchNormalization, inputs: Tensor, training: bool = False, mask: Tensor = None
) -> Tensor:
    """Batch norm in the inputs' dtype. Keras' own would go back to float32 each time."""
    if training:
        return type(norm).call(norm, inputs, training, mask)
    scale = ops.rsqrt(norm.moving_variance + norm.epsilon) * (norm.gamma if norm.scale else 1.0)
    shift = (norm.beta if norm.center else 0.0) - norm.moving_mean * scale
    return inputs * ops.cast(scale, inputs.dtype) + ops.cast(shift, inputs.dtype)


def _packed_convolution(inputs: Tensor, kernel: Tensor, stride: int, padding: str) -> Tensor:
    """The same at stride 1, with each square of stride x stride pixels as one pixel's channels.

    A gradient with only a few channels leaves most of a CPU's vector idle.
    """
    pads, lengths = [], []
    for side, size in zip(inputs.shape[1:3], kernel.shape[:2], strict=True):
        places = -(-(side if padding == "same" else side - size + 1) // stride)
        before = max((places - 1) * stride + size - side, 0) // 2
        lengths.append((places - 1) * stride + size + -size % stride)
        pads.append((before, max(lengths[-1] - before - side, 0)))
    if any(map(any, pads)):
        inputs = ops.pad(inputs, [(0, 0), *pads, (0, 0)])
    if list(inputs.shape[1:3]) != lengths:
        inputs = inputs[:, : lengths[0], : lengths[1]]
    filters = ops.transpose(kernel, (3, 0, 1, 2))
    filters = ops.pad(
        filters, [(0, 0), *((0, -size % stride) for size in kernel.shape[:2]), (0, 0)]
    )
    inputs, filters = (_packed(each, stride) for each in (inputs, filters))
    return ops.conv(inputs, ops.transpose(filters, (1, 2, 3, 0)), data_format="channels_last")


def _packed(images: Tensor, side: int) -> Tensor:
    """Space to depth. TensorFlow's operation of that name takes up to ten times as long."""
    _, height, width, channels = images.shape
    strips = ops.reshape(images, (-1, side, width // side, side * channels))
    squares = ops.transpose(strips, (0, 2, 1, 3))
    return ops.reshape(squares, (-1, height // side, width // side, side * side * channels))
