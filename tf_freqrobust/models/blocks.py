"""The parts that the classifiers share. Only stock Keras layers, so saved models load anywhere."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers

from tf_freqrobust.data import checks

Shape = Sequence[int | None]
# A symbolic Keras tensor.
Features = Any

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def standardise(x: Features, mean: Sequence[float], std: Sequence[float]) -> Features:
    """(x - mean) / std for each channel, in float32: bfloat16 would round a perturbation away."""
    scale = [1 / deviation for deviation in std]
    offset = [-centre / deviation for centre, deviation in zip(mean, std, strict=True)]
    if len(set(scale)) == len(set(offset)) == 1:
        return layers.Rescaling(scale[0], offset[0], dtype="float32")(x)
    return layers.Rescaling(scale, offset, dtype="float32")(x)


def classifier(
    name: str,
    input_shape: Shape,
    classes: int,
    body: Callable[[Features], Features],
    mean: Sequence[float] = (0.5,),
    std: Sequence[float] = (0.25,),
) -> keras.Model:
    """[0, 1] images -> standardise -> `body` -> average over positions -> float32 logits."""
    if not isinstance(input_shape, Sequence) or len(input_shape) != 3 or input_shape[2] is None:
        raise ValueError(f"`input_shape` must be (height, width, channels). Got {input_shape!r}.")
    classes = checks.check_count("classes", classes, minimum=2)
    images = keras.Input(tuple(input_shape), name="images")
    x = body(standardise(images, mean, std))
    if len(x.shape) == 4:
        x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(images, layers.Dense(classes, dtype="float32", name="fc")(x), name=name)


def conv(
    x: Features, filters: int, size: int, stride: int = 1, groups: int = 1, name: str | None = None
) -> Features:
    """A convolution without bias, padded evenly. At stride 2 Keras' "same" pads one side only."""
    if stride > 1 and size > 1:
        x = layers.ZeroPadding2D(size // 2)(x)
    return layers.Conv2D(
        filters,
        size,
        strides=stride,
        padding="same" if stride == 1 else "valid",
        groups=groups,
        use_bias=False,
        kernel_initializer=keras.initializers.VarianceScaling(2, "fan_out", "untruncated_normal"),
        name=name,
    )(x)


def norm(x: Features, name: str | None = None) -> Features:
    """Batch norm with the papers' (PyTorch's) settings. Keras' 0.99 lags far behind short runs."""
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)


def norm_relu(x: Features, name: str | None = None) -> Features:
    """Batch norm, then ReLU."""
    return layers.ReLU()(norm(x, name))
