"""Grad-CAM: where in an image a model finds its evidence."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import keras
import numpy as np
from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.analysis.galleries import gallery
from tf_freqrobust.analysis.measurement import Measurement, weighted
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.corruptions import corrupt
from tf_freqrobust.data import checks
from tf_freqrobust.results import Result

ONE_OF_EACH_FAMILY = ("gaussian_noise", "defocus_blur", "fog", "jpeg_compression")


def grad_cam(
    model: keras.Layer,
    data: Any,
    *,
    corruptions: Sequence[str] = ONE_OF_EACH_FAMILY,
    severity: int = 3,
    layer: str | None = None,
    count: int = 5,
    value_range: checks.ValueRange = (0, 1),
    seed: int = 0,
    **runner_options: Any,
) -> Result:
    """Grad-CAM (Selvaraju et al., 2017) of `count` random images, clean and corrupted.

    The map is relu(sum_k mean(d logit / d A_k) A_k) for the true class's logit and the channels
    A_k of a feature map: the last that the model computes, or that of the layer named `layer`.
    Nested and subclassed models work. `arrays["maps"]` is (image, view, height, width), each map
    scaled to a maximum of 1. `values` is the true class's probability.

    >>> layers = keras.layers
    >>> model = keras.Sequential([layers.Conv2D(4, 3), layers.GlobalAvgPool2D(), layers.Dense(2)])
    >>> data = np.full((2, 32, 32, 3), 0.5), [0, 1]
    >>> grad_cam(model, data, corruptions=["fog"]).arrays["maps"].shape
    (2, 2, 30, 30)
    """
    measurement = Measurement(model, data, value_range, seed, **runner_options)
    images, labels = measurement.sample(count)
    views = {"clean": images}
    for name in corruptions:
        corrupted = corrupt(images, name, severity, seed=seed, value_range=value_range)
        views[name.replace("_", " ")] = corrupted
    weights = measurement.true_logits(images, labels)
    maps = np.stack([measurement.runner.map(_map, (v, weights), layer) for v in views.values()], 1)
    peaks = maps.max(axis=(2, 3), keepdims=True)
    return gallery(
        measurement,
        labels,
        views,
        arrays={"maps": maps / np.where(peaks > 0, peaks, 1)},
        name="grad_cam",
        title="Where the model looks (Grad-CAM)",
        setting=f"corruptions of severity {severity}" if corruptions else "",
        **measurement.record(layer=layer, severity=severity),
    )


def _map(classifier: Classifier, rows: tuple[Tensor, Tensor], name: str | None) -> Tensor:
    images, weights = rows
    classifier = classifier.single_draw
    layers = [layer for layer in _layers(classifier.model) if name in (None, layer.name)]
    with _tapped(layers) as found:
        classifier.logits(images)
    if not found:
        raise ValueError(
            "Grad-CAM needs a layer that returns a (batch, height, width, channels) feature map,"
            + (f" but `layer`={name!r} names none." if name else " and the model has none.")
        )

    # The gradient at a feature map is the gradient at zeros that are added to it.
    def evidence(zeros: Tensor) -> tuple[Tensor, Tensor]:
        with _tapped(layers, {len(found) - 1: zeros}) as again:
            return weighted(classifier.logits(images), weights), again[-1]

    gradient, features = backend.input_gradient(evidence, ops.zeros_like(found[-1], "float32"))
    importance = ops.mean(gradient, axis=(1, 2), keepdims=True)
    return ops.relu(ops.sum(importance * ops.cast(features, "float32"), axis=-1))


def _layers(model: keras.Layer) -> list[keras.Layer]:
    """Every layer inside a model, through nested models, each once."""
    inner = getattr(model, "layers", [])
    nested = [part for layer in inner for part in (layer, *_layers(layer))]
    return list({id(layer): layer for layer in nested}.values())


@contextlib.contextmanager
def _tapped(
    layers: Sequence[keras.Layer], additions: dict[int, Tensor] | None = None
) -> Iterator[list[Tensor]]:
    """Lists the feature maps that the layers return, and adds `additions[i]` to the i-th.

    Keras can cut a model open at a layer only if it is flat and functional, so calls are watched.
    """
    found: list[Tensor] = []

    def watch(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        output = call(*args, **kwargs)
        if ops.is_tensor(output) and len(output.shape) == 4 and output.shape[1:3] != (1, 1):
            if additions and len(found) in additions:
                output = output + ops.cast(additions[len(found)], output.dtype)
            found.append(output)
        return output

    with contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(
                mock.patch.dict(vars(layer), call=functools.partial(watch, layer.call))
            )
        yield found
