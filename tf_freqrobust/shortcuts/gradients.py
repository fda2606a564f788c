"""Cheaper ways to a model's input gradient: folded batch norm, packed pixels, and bfloat16."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.shortcuts.swap import Call, swapped
from tf_freqrobust.shortcuts.wiring import is_channel_norm, wired_layers

DTYPES = ("float32", "bfloat16")
Scope = Callable[[], contextlib.AbstractContextManager[Any]]

_FEW_CHANNELS = 4
_WEIGHTLESS = (
    *(layers.ReLU, layers.LeakyReLU, layers.Activation, layers.Dropout, layers.Identity),
    *(layers.Add, layers.Concatenate, layers.ZeroPadding2D, layers.MaxPooling2D),
)


def prepare(model: keras.Layer, dtype: str) -> Scope:
    """Folds the weights as they are now, and returns a scope in which inference uses them.

    Call it inside the compiled function, and outside its loop. In float32 the model computes the
    same function, up to rounding.
    """
    wired = wired_layers(model)
    is_mixed = any(layer.compute_dtype != "float32" for layer in wired)
    found = [layer for layer in wired if not is_mixed or layer.compute_dtype == dtype]
    if not is_mixed and not all(layer.autocast for layer in found):
        dtype = "float32"  # Such a layer would be handed bfloat16.
    lowers = not is_mixed and dtype != "float32"
    convolutions = [_Convolution(layer, dtype) for layer in found if _is_plain_convolution(layer)]
    producers = {id(convolution.layer.output): convolution for convolution in convolutions}
    calls = [(convolution.layer, convolution.call) for convolution in convolutions]
    for layer in found:
        if is_channel_norm(layer):
            calls.append((layer, _normalisation(layer, producers.get(id(layer.input)))))
        elif type(layer) in _WEIGHTLESS and lowers:
            calls.append((layer, functools.partial(type(layer).call, layer)))
    return functools.partial(swapped, calls, autocast=not lowers)


def packed_calls(wired: list[keras.Layer]) -> list[tuple[keras.Layer, Call]]:
    """Another `call` for each float32 convolution that packs. It serves training too."""

    def call(layer: layers.Conv2D, inputs: Tensor) -> Tensor:
        return _Convolution(layer, "float32").call(inputs)  # Remat needs the weights read in here.

    plain = [x for x in wired if _is_plain_convolution(x) and x.compute_dtype == "float32"]
    return [(layer, functools.partial(call, layer)) for layer in plain if _packs(layer)]


def _takes_pixels(layer: layers.Conv2D) -> bool:
    return layer.kernel.shape[2] <= _FEW_CHANNELS


def _packs(layer: layers.Conv2D) -> bool:
    down, across = layer.strides
    return _takes_pixels(layer) and down == across > 1 and not backend.has_accelerator()


def _is_plain_convolution(layer: keras.Layer) -> bool:
    is_usual = type(layer) is layers.Conv2D and layer.data_format == "channels_last"
    return is_usual and layer.groups == 1 and layer.dilation_rate == (1, 1)


class _Convolution:
    """A `Conv2D` in another dtype. It keeps its last call, for a batch norm to do over."""

    def __init__(self, layer: layers.Conv2D, dtype: str) -> None:
        self.layer, self._dtype = layer, dtype
        self.inputs = self.outputs = None
        self._unscaled = self.scaled(1.0, 0.0)

    def call(self, inputs: Tensor) -> Tensor:
        self.inputs, self.outputs = inputs, self.layer.activation(self._unscaled(inputs))
        return self.outputs

    def scaled(self, scale: Tensor, shift: Tensor) -> Callable[[Tensor], Tensor]:
        """`scale * convolution + shift`, as one convolution."""
        layer, stride = self.layer, self.layer.strides[0]
        dtype = "float32" if _takes_pixels(layer) else self._dtype  # bfloat16 steps by grey levels.
        kernel = ops.cast(layer.kernel * scale, dtype)
        bias = layer.bias if layer.use_bias else ops.zeros((layer.filters,))
        bias = ops.cast(ops.reshape(bias * scale + shift, (1, 1, 1, -1)), dtype)

        def convolve(inputs: Tensor) -> Tensor:
            inputs = ops.cast(inputs, dtype)
            if _packs(layer) and None not in inputs.shape[1:]:
                return ops.add(_packed_convolution(inputs, kernel, stride, layer.padding), bias)
            return ops.add(layer.convolution_op(inputs, kernel), bias)

        return convolve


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


def _normalisation(norm: layers.BatchNormalization, before: _Convolution | None) -> Any:
    scale = ops.rsqrt(norm.moving_variance + norm.epsilon) * (norm.gamma if norm.scale else 1.0)
    shift = (norm.beta if norm.center else 0.0) - norm.moving_mean * scale
    is_linear = before is not None and before.layer.activation is keras.activations.linear
    folded = before.scaled(scale, shift) if before and is_linear else None

    def call(inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if training:
            return type(norm).call(norm, inputs, training, mask)
        if before and folded and inputs is before.outputs:
            return folded(before.inputs)  # If nothing else needs the first call, it is pruned.
        return inputs * ops.cast(scale, inputs.dtype) + ops.cast(shift, inputs.dtype)

    return call
