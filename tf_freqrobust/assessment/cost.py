"""How long a model takes on two CPU cores, reckoned from its shapes.

A clock would be more exact, but the same command must pick the same images on every machine.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tf_freqrobust.shortcuts import all_layers
from tf_freqrobust.shortcuts.swap import swapped

# Fitted to ResNet-18 at 224 px (8 ms an image) and the small CNN at 28 px (8 us).
_SECONDS_A_PRODUCT, _SECONDS_A_VALUE = 3.5e-12, 2.5e-10
_SECONDS_AN_INPUT = 4e-9
_GRADIENT_IN_FORWARD_PASSES = 2.3
_RESNET18_SECONDS, _RESNET18_SIDE, _RESNET18_PARAMETERS = 0.008, 224, 11.7e6
_PLAIN_HEADS = (
    keras.layers.Flatten,
    keras.layers.GlobalAveragePooling2D,
    keras.layers.GlobalMaxPooling2D,
    keras.layers.Reshape,
)


@dataclasses.dataclass(frozen=True)
class Work:
    """What a measure spends on one image. `copies` is other work, in passes over its pixels."""

    gradients: float = 0
    forward_passes: float = 0
    copies: float = 0


@dataclasses.dataclass(frozen=True)
class Cost:
    """The seconds that one image takes in a forward pass, and in one pass over its pixels."""

    forward_pass: float
    copy: float

    def seconds(self, work: Work) -> float:
        passes = work.forward_passes + _GRADIENT_IN_FORWARD_PASSES * work.gradients
        return passes * self.forward_pass + work.copies * self.copy


def estimate(model: Any, image: np.ndarray) -> Cost:
    """Counts the multiplications and the values computed for the one image of a batch."""
    pair = image[[0, 0]]  # For oneDNN, a pair can be far quicker than one.
    spent: list[float] = []

    def counted(layer: keras.Layer, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        outputs = call(*args, **kwargs)
        given, made = _shape([*args, *kwargs.values()]), _shape(outputs)
        if _hides_a_network(layer, given, made):
            spent.append(len(pair) * _unseen_network(layer, image.shape))
        else:
            spent.append(_seconds(layer, given, made))
        return outputs

    seconds, copy = None, image.size * _SECONDS_AN_INPUT
    if isinstance(model, keras.Layer):
        calls = [(one, functools.partial(counted, one, one.call)) for one in _innermost(model)]
        # The runner also adapts images to models that cannot be called on them directly.
        with swapped(calls), contextlib.suppress(ValueError, TypeError):
            model(pair, training=False)
            seconds = max(sum(spent) / len(pair), _parameters(model) * _SECONDS_A_PRODUCT)
    return Cost((seconds or _unseen_network(model, image.shape)) + copy, copy)


def _seconds(layer: keras.Layer, given: tuple[int, ...], made: tuple[int, ...]) -> float:
    """One call of a layer, from the shapes of its input and its output."""
    positions = math.prod(made[:-1])
    if isinstance(layer, keras.layers.EinsumDense):  # Attention heads are not positions.
        positions = min(positions, math.prod(given[:-1]))
    products = positions * sum(math.prod(w.shape) for w in layer.weights if len(w.shape) > 1)
    if isinstance(layer, keras.layers.MultiHeadAttention):  # Every token attends to every other.
        products += 2 * math.prod(made[1:-1]) * math.prod(made)
    return products * _SECONDS_A_PRODUCT + math.prod(made) * _SECONDS_A_VALUE


def _hides_a_network(layer: keras.Layer, given: tuple[int, ...], made: tuple[int, ...]) -> bool:
    """Whether one layer turns images into scores, and is more than their mean or their pixels."""
    is_classifier = len(given) == 4 and given[3] <= 4 and len(made) <= 2
    is_exported = hasattr(layer, "exported_parameters")
    return is_exported or (is_classifier and not isinstance(layer, _PLAIN_HEADS))


def _unseen_network(network: Any, shape: tuple[int, ...]) -> float:
    """One image through a function, a SavedModel or a TFLite file, taken to be like a ResNet-18."""
    side = math.sqrt(shape[1] * shape[2]) / _RESNET18_SIDE
    size = max(1, _parameters(network) / _RESNET18_PARAMETERS)
    # Networks for small images stride less, so their cost falls more slowly than the pixels do.
    return _RESNET18_SECONDS * size * max(side, side**2)


def _parameters(network: Any) -> int:
    weights = getattr(network, "weights", ())
    return getattr(network, "exported_parameters", sum(math.prod(w.shape) for w in weights))


def _shape(tensors: Any) -> tuple[int, ...]:
    return tuple(getattr(keras.tree.flatten(tensors)[0], "shape", ()))


def _innermost(model: keras.Layer) -> list[keras.Layer]:
    """The layers that hold no others. Attention counts as one of them."""
    layers = all_layers(model)
    attention = [layer for layer in layers if isinstance(layer, keras.layers.MultiHeadAttention)]
    parts = {id(part) for layer in attention for part in all_layers(layer)}
    return attention + [one for one in layers if id(one) not in parts and len(all_layers(one)) == 1]
