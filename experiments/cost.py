"""How long a model takes on two CPU cores, reckoned from its shapes.

A clock would be more exact, but the same command must pick the same images on every machine.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from unittest import mock

if TYPE_CHECKING:
    import keras

# Fitted to ResNet-18 at 224 px (8 ms an image) and the small CNN at 28 px (8 us).
_SECONDS_A_PRODUCT, _SECONDS_A_VALUE = 3.5e-12, 2.5e-10
_SECONDS_AN_INPUT = 4e-9
_GRADIENT_IN_FORWARD_PASSES = 2.3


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


def estimate(model: keras.Model, image: Any) -> Cost:
    """Counts the multiplications and the values computed for the one image of a batch."""
    import keras

    seconds = 0.0

    def counted(layer: keras.Layer, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal seconds
        output = call(*args, **kwargs)
        shape = getattr(keras.tree.flatten(output)[0], "shape", ())
        kernels = sum(math.prod(weight.shape) for weight in layer.weights if len(weight.shape) > 1)
        seconds += kernels * math.prod(shape[:-1]) * _SECONDS_A_PRODUCT
        seconds += math.prod(shape) * _SECONDS_A_VALUE
        return output

    with contextlib.ExitStack() as stack:
        for layer in {id(layer): layer for layer in _innermost(model)}.values():
            watched = functools.partial(counted, layer, layer.call)
            stack.enter_context(mock.patch.dict(vars(layer), call=watched))
        model(image[[0, 0]], training=False)  # For oneDNN, a pair can be far quicker than one.
    seconds /= 2
    copy = image.size * _SECONDS_AN_INPUT
    return Cost(max(seconds, model.count_params() * _SECONDS_A_PRODUCT) + copy, copy)


def _innermost(layer: keras.Layer) -> Iterator[keras.Layer]:
    if not getattr(layer, "layers", None):
        yield layer
    for inner in getattr(layer, "layers", ()):
        yield from _innermost(inner)
