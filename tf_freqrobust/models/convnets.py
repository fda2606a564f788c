"""Classifiers without residual blocks."""

import keras
from keras import layers

from tf_freqrobust.data import checks
from tf_freqrobust.models import blocks
from tf_freqrobust.models.blocks import Features, Shape, conv, norm, norm_relu


def small_cnn(
    input_shape: Shape = (28, 28, 1), classes: int = 10, *, width: int | None = None
) -> keras.Model:
    """A few strided convolutions and one hidden layer: trains in seconds on a CPU.

    It takes images in [0, 1] and returns logits. Each convolution halves the size, down to 8x8 or
    less. The first has `width` filters: by default 16 for grey images and 32 for colour.

    >>> small_cnn((28, 28, 1), classes=10).count_params()
    207034
    """

    def body(x: Features) -> Features:
        if None in x.shape[1:3]:
            raise ValueError(f"`input_shape` must give the height and width. Got {input_shape}.")
        first = (16 if x.shape[-1] == 1 else 32) if width is None else width
        filters = checks.check_count("width", first)
        x = layers.Conv2D(filters, 4, strides=2, padding="same", activation="relu")(x)
        while True:
            filters = min(2 * filters, 8 * first)
            x = layers.Conv2D(filters, 3, strides=2, padding="same", activation="relu")(x)
            if max(x.shape[1:3]) <= 8:
                return layers.Dense(128, activation="relu")(layers.Flatten()(x))

    return blocks.classifier("small_cnn", input_shape, classes, body, std=(0.5,))


def vgg16(input_shape: Shape = (32, 32, 3), classes: int = 10, *, width: int = 64) -> keras.Model:
    """VGG-16 (Simonyan and Zisserman, 2015) in its CIFAR form: batch norm, and one dense layer."""
    checks.check_count("width", width)

    def body(x: Features) -> Features:
        for depth, factor in ((2, 1), (2, 2), (3, 4), (3, 8), (3, 8)):
            for _ in range(depth):
                x = norm_relu(conv(x, factor * width, 3))
            x = layers.MaxPooling2D(padding="same")(x)
        return x

    return blocks.classifier("vgg16", input_shape, classes, body)


def all_conv_net(
    input_shape: Shape = (32, 32, 3), classes: int = 10, *, width: int = 96, dropout: float = 0.5
) -> keras.Model:
    """All-CNN (Springenberg et al., 2015) with AugMix's layers: batch norm, GELU and two poolings.

    Every convolution keeps the size, where AugMix's last three shrink it and pad it again.
    """
    checks.check_count("width", width)

    def unit(x: Features, filters: int, size: int) -> Features:
        return layers.Activation("gelu")(norm(conv(x, filters, size)))

    def body(x: Features) -> Features:
        for filters in (width, 2 * width):
            for _ in range(3):
                x = unit(x, filters, 3)
            x = layers.MaxPooling2D(padding="same")(x)
            x = layers.Dropout(dropout)(x) if dropout else x
        for size in (3, 1, 1):
            x = unit(x, 2 * width, size)
        return x

    return blocks.classifier("all_conv_net", input_shape, classes, body)


def densenet(
    input_shape: Shape = (32, 32, 3), classes: int = 10, *, width: int = 12, depth: int = 100
) -> keras.Model:
    """DenseNet-BC (Huang et al., 2017), whose growth rate is `width`."""
    checks.check_count("width", width)
    if (checks.check_count("depth", depth, minimum=10) - 4) % 6:
        raise ValueError(f"`depth` must be 6 n + 4, such as 40 or 100. Got {depth}.")

    def body(x: Features) -> Features:
        x = conv(x, 2 * width, 3)
        for stage in range(3):
            if stage:
                x = conv(norm_relu(x), x.shape[-1] // 2, 1)
                x = layers.AveragePooling2D(2, padding="same")(x)
            for _ in range((depth - 4) // 6):
                grown = conv(norm_relu(conv(norm_relu(x), 4 * width, 1)), width, 3)
                x = layers.Concatenate()([x, grown])
        return norm_relu(x)

    return blocks.classifier("densenet", input_shape, classes, body)
