"""Grad-CAM: where in an image a model finds its evidence."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import keras
import numpy as np
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.analysis.galleries import gallery
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.corruptions import corrupt
from tf_freqrobust.data import checks
from tf_freqrobust.errors import NotApplicable
from tf_freqrobust.evaluation.measurement import Measurement, weighted
from tf_freqrobust.results import Result
from tf_freqrobust.runner import Model, RunnerOptions
from tf_freqrobust.threat import Threat

ONE_OF_EACH_FAMILY = ("gaussian_noise", "defocus_blur", "fog", "jpeg_compression")


def grad_cam(
    model: Model,
    data: Any,
    *,
    corruptions: Sequence[str] = ONE_OF_EACH_FAMILY,
    severity: int = 3,
    layer: str | None = None,
    count: int = 5,
    value_range: checks.ValueRange = (0, 1),
    seed: int = 0,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """Grad-CAM (Selvaraju et al., 2017) of `count` random images, clean and corrupted.

    The map is relu(sum_k mean(d logit / d A_k) A_k) for the true class's logit and the channels
    A_k of a feature map: the last that the model computes, or that of the layer named `layer`.
    Nested, subclassed and channels-first models work.
    `arrays["maps"]` is (image, view, height, width), each map
    scaled to a maximum of 1. `values` is the true class's probability.

    >>> layers = keras.layers
    >>> model = keras.Sequential([layers.Conv2D(4, 3), layers.GlobalAvgPool2D(), layers.Dense(2)])
    >>> data = np.full((2, 32, 32, 3), 0.5), [0, 1]
    >>> grad_cam(model, data, corruptions=["fog"]).arrays["maps"].shape
    (2, 2, 30, 30)
    """
    # With a threat, the gradient is tested and repaired as for an attack of that size.
    threat = Threat("linf", 4 / 255, value_range=value_range)
    measurement = Measurement(model, data, value_range, seed, threat=threat, **runner_options)
    images, labels = measurement.sample(count)
    measurement.runner.require_gradient("Grad-CAM")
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
    with _feature_maps(classifier.model) as found:
        classifier.unrepaired.replace(head=None).logits(images)
    places = [place for place, each in enumerate(found) if name in (None, each.layer)]
    if not places:
        wanted = "a layer that returns a feature map after a convolution"
        if name:
            raise ValueError(f"Grad-CAM needs {wanted}, but `layer`={name!r} names none.")
        raise NotApplicable(f"Grad-CAM needs {wanted}, and the model has none.")
    _, features, channel_axis = found[places[-1]]

    # The gradient at a feature map is the gradient at zeros that are added to it.
    def call_with(zeros: Tensor) -> Tensor:
        with _feature_maps(classifier.model, {places[-1]: zeros}):
            return classifier.call(classifier.on_grid(images))

    def evidence(zeros: Tensor) -> tuple[Tensor, None]:
        with backend.inference_scope(classifier.model, images, 0):
            return weighted(classifier.prediction_of(call_with, zeros).logits, weights), None

    gradient, _ = backend.input_gradient(evidence, ops.zeros_like(features, "float32"))
    gradient, features = (ops.moveaxis(each, channel_axis, -1) for each in (gradient, features))
    importance = ops.mean(gradient, axis=(1, 2), keepdims=True)
    return ops.relu(ops.sum(importance * ops.cast(features, "float32"), axis=-1))


class _FeatureMap(NamedTuple):
    layer: str
    values: Tensor
    channel_axis: int


@contextlib.contextmanager
def _feature_maps(
    model: keras.Layer, additions: dict[int, Tensor] | None = None
) -> Iterator[list[_FeatureMap]]:
    """Lists the feature maps that the model computes, and adds `additions[i]` to the i-th.

    Keras can cut a model open at a layer only if it is flat and functional, so calls are watched.
    Until a layer with a kernel has run, a map is only the input, rescaled or resized.
    """
    found: list[_FeatureMap] = []
    channel_axis = -1

    def watch(layer: keras.Layer, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal channel_axis
        output = call(*args, **kwargs)
        has_kernel = any(len(weight.shape) > 1 for weight in layer.weights)
        if not (ops.is_tensor(output) and len(output.shape) == 4 and (found or has_kernel)):
            return output
        if data_format := getattr(layer, "data_format", None):
            channel_axis = 1 if data_format == "channels_first" else -1
        elif isinstance(layer, keras.layers.Permute):
            channel_axis = 1 + layer.dims.index(channel_axis % 4)
        if math.prod(output.shape[1:]) > output.shape[channel_axis]:
            if additions and len(found) in additions:
                output = output + ops.cast(additions[len(found)], output.dtype)
            found.append(_FeatureMap(layer.name, output, channel_axis))
        return output

    layers = shortcuts.all_layers(model)[1:]
    with shortcuts.swapped((each, functools.partial(watch, each, each.call)) for each in layers):
        yield found
