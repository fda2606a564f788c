"""Residual networks. Layers are named after torchvision's, which is how weights find them."""

import functools
import os
from collections.abc import Callable, Sequence

import keras
from keras import layers

from tf_freqrobust.data import checks
from tf_freqrobust.models import blocks, pretrained
from tf_freqrobust.models.blocks import Features, Shape, conv, norm, norm_relu

# (features, filters, stride, name) -> features
Block = Callable[[Features, int, int, str], Features]
Weights = str | os.PathLike[str] | None

LARGEST_SMALL_IMAGE = 64


def _join(x: Features, residual: Features, stride: int, name: str) -> Features:
    if stride > 1 or x.shape[-1] != residual.shape[-1]:
        x = conv(x, residual.shape[-1], 1, stride, name=f"{name}_downsample_0")
        x = norm(x, f"{name}_downsample_1")
    return layers.ReLU(name=f"{name}_out")(layers.Add()([x, residual]))


def _basic_block(x: Features, filters: int, stride: int, name: str) -> Features:
    y = norm_relu(conv(x, filters, 3, stride, name=f"{name}_conv1"), f"{name}_bn1")
    y = norm(conv(y, filters, 3, name=f"{name}_conv2"), f"{name}_bn2")
    return _join(x, y, stride, name)


def _bottleneck(
    x: Features, filters: int, stride: int, name: str, groups: int = 1, widening: int = 1
) -> Features:
    inner = filters * widening
    y = norm_relu(conv(x, inner, 1, name=f"{name}_conv1"), f"{name}_bn1")
    y = norm_relu(conv(y, inner, 3, stride, groups, name=f"{name}_conv2"), f"{name}_bn2")
    y = norm(conv(y, 4 * filters, 1, name=f"{name}_conv3"), f"{name}_bn3")
    return _join(x, y, stride, name)


def _preactivated_block(x: Features, filters: int, stride: int, name: str) -> Features:
    y = norm_relu(x, f"{name}_bn1")
    if stride > 1 or x.shape[-1] != filters:
        x = conv(y, filters, 1, stride, name=f"{name}_shortcut")
    y = norm_relu(conv(y, filters, 3, stride, name=f"{name}_conv1"), f"{name}_bn2")
    return layers.Add(name=f"{name}_out")([x, conv(y, filters, 3, name=f"{name}_conv2")])


def _stages(x: Features, block: Block, depths: Sequence[int], width: int) -> Features:
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            x = block(x, width * 2**stage, stride, f"layer{stage + 1}_{index}")
    return x


def _stem(x: Features, width: int, stem: str | None) -> Features:
    checks.check_choice("stem", stem, (None, "small", "imagenet"))
    if stem is None:
        small = all(side and side <= LARGEST_SMALL_IMAGE for side in x.shape[1:3])
        stem = "small" if small else "imagenet"
    if stem == "small":
        return norm_relu(conv(x, width, 3, name="conv1"), "bn1")
    x = norm_relu(conv(x, width, 7, 2, name="conv1"), "bn1")
    # After a ReLU, padding with zeros is the same as padding with minus infinity.
    return layers.MaxPooling2D(3, strides=2)(layers.ZeroPadding2D(1)(x))


def _resnet(
    name: str,
    block: Block,
    depths: Sequence[int],
    input_shape: Shape | None,
    classes: int | None,
    width: int,
    stem: str | None,
    weights: Weights,
) -> keras.Model:
    checks.check_count("width", width)

    def body(x: Features) -> Features:
        return _stages(
            _stem(x, width, stem if weights is None else "imagenet"), block, depths, width
        )

    if weights is None:
        return blocks.classifier(name, input_shape or (32, 32, 3), _or(classes, 10), body)
    input_shape = input_shape or (224, 224, 3)
    if stem not in (None, "imagenet") or width != 64 or tuple(input_shape[2:]) != (3,):
        raise ValueError(
            "`weights` need three channels, width=64 and the ImageNet stem. "
            f"Got input_shape={input_shape}, width={width} and stem={stem!r}."
        )
    tensors = pretrained.read(name, weights)
    stored_classes = len(tensors["fc.bias"])
    classes = _or(classes, stored_classes)
    mean, std = blocks.IMAGENET_MEAN, blocks.IMAGENET_STD
    model = blocks.classifier(name, input_shape, classes, body, mean, std)
    pretrained.assign(model, tensors, keep_new_head=classes != stored_classes)
    return model


def _or(classes: int | None, default: int) -> int:
    return default if classes is None else classes


def resnet18(
    input_shape: Shape | None = None,
    classes: int | None = None,
    *,
    width: int = 64,
    stem: str | None = None,
    weights: Weights = None,
) -> keras.Model:
    """ResNet-18 (He et al., 2016). Takes images in [0, 1] and returns logits.

    Args:
        input_shape: (32, 32, 3) by default, or (224, 224, 3) with `weights`.
        classes: 10 by default, or as many as `weights` have. Another number gets a new last layer.
        width: Filters of the first stage. Each later stage doubles them.
        stem: "small" is one 3x3 convolution, the default up to 64 px. "imagenet" is a 7x7
            convolution and a pooling, each of stride 2.
        weights: "imagenet" downloads torchvision's weights from the Hugging Face hub. A path reads
            a safetensors file with torchvision's names.

    >>> resnet18((32, 32, 3), classes=10, width=4).output_shape
    (None, 10)
    """
    depths = (2, 2, 2, 2)
    return _resnet("resnet18", _basic_block, depths, input_shape, classes, width, stem, weights)


def resnet50(
    input_shape: Shape | None = None,
    classes: int | None = None,
    *,
    width: int = 64,
    stem: str | None = None,
    weights: Weights = None,
) -> keras.Model:
    """ResNet-50, with the stride on the 3x3 convolutions. The arguments are `resnet18`'s."""
    depths = (3, 4, 6, 3)
    return _resnet("resnet50", _bottleneck, depths, input_shape, classes, width, stem, weights)


def resnext29(
    input_shape: Shape = (32, 32, 3), classes: int = 10, *, width: int = 64, cardinality: int = 4
) -> keras.Model:
    """ResNeXt-29 (Xie et al., 2017): 4x32d by default, the size of AugMix's and APR's tables."""
    checks.check_count("cardinality", cardinality)
    if 2 * checks.check_count("width", width) % cardinality:
        raise ValueError(f"`cardinality` must divide twice the width, {width}. Got {cardinality}.")
    block = functools.partial(_bottleneck, groups=cardinality, widening=2)
    return _resnet("resnext29", block, (3, 3, 3), input_shape, classes, width, "small", None)


def _preactivated(
    name: str, input_shape: Shape, classes: int, stem: int, depths: Sequence[int], width: int
) -> keras.Model:
    def body(x: Features) -> Features:
        x = _stages(conv(x, stem, 3, name="conv1"), _preactivated_block, depths, width)
        return norm_relu(x, "bn")

    return blocks.classifier(name, input_shape, classes, body)


def preact_resnet18(
    input_shape: Shape = (32, 32, 3), classes: int = 10, *, width: int = 64
) -> keras.Model:
    """ResNet-18 with batch norm and ReLU before each convolution, as FGSM-RS and N-FGSM use it."""
    checks.check_count("width", width)
    return _preactivated("preact_resnet18", input_shape, classes, width, (2, 2, 2, 2), width)


def wide_resnet(
    input_shape: Shape = (32, 32, 3), classes: int = 10, *, width: int = 32, depth: int = 40
) -> keras.Model:
    """WideResNet (Zagoruyko and Komodakis, 2016), without dropout. WRN-d-k has `width` 16 k.

    The default is WRN-40-2; `depth=28, width=160` is WRN-28-10.
    """
    checks.check_count("width", width)
    if (checks.check_count("depth", depth, minimum=10) - 4) % 6:
        raise ValueError(f"`depth` must be 6 n + 4, such as 16, 28 or 40. Got {depth}.")
    depths = [(depth - 4) // 6] * 3
    return _preactivated("wide_resnet", input_shape, classes, min(16, width), depths, width)
