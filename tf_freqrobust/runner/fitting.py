"""Fits differentiable stand-ins to what a span does on a few images."""

import dataclasses
from typing import NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.classifier.spans import Span, find_spans, nonlinear_spans, row_size
from tf_freqrobust.classifier.stand_ins import ImageMap, Secant, StandIn, StraightThrough, within
from tf_freqrobust.runner.examination import RunProgram

# Secants are compared with a straight line over this share of the source's standard deviation. For
# pixels that is about 8/255.
_TEST_WIDTH = 1 / 8
_MOST_IMAGE_CHANNELS = 4
# A more elaborate stand-in must leave at most this share of a simpler one's squared error.
_CLEARLY_BETTER = 0.7
# With this share of the target's variance unexplained, nothing more elaborate is tried.
_WELL_EXPLAINED = 0.1


class Fit(NamedTuple):
    """`secant` is None unless it fits best. Its width is a quarter of the source's deviation."""

    linear: StandIn | None
    secant: Secant | None

    def best(self, width: float | None = None) -> StandIn | None:
        if self.secant is None:
            return self.linear
        return dataclasses.replace(self.secant, width=_rounded(width or self.secant.width))


class _Sample(NamedTuple):
    """Numbers are the same in every row. Each is None where the span's shapes rule it out."""

    deviation: Tensor
    slope: Tensor | None
    linear_error: Tensor | None
    secant_errors: list[Tensor]
    """Of the layouts side by side and tiled."""
    copies: int
    images: tuple[Tensor, Tensor] | None
    """The source and the target, if both are images."""


def fit(
    run: RunProgram, classifier: Classifier, images: np.ndarray, keys: tuple[str, ...]
) -> dict[str, Fit]:
    """Stand-ins for the spans of these keys."""
    fits = {}
    for key, sample in run(_sample_spans, classifier, images, keys).items():
        deviation = float(sample.deviation.mean()) or 1.0
        linear: StandIn | None = None
        linear_error = 1.0
        if sample.slope is not None and sample.linear_error is not None:
            linear = StraightThrough(_rounded(sample.slope.mean()) or 1.0)
            linear_error = sample.linear_error.mean()
        secant, errors = None, [error.mean() for error in sample.secant_errors]
        if errors and min(errors) < _CLEARLY_BETTER * linear_error:
            secant = Secant(deviation / 4, sample.copies, tiled=bool(np.argmin(errors)))
        elif sample.images is not None:
            linear = _image_map(run, classifier, images, key, *sample.images) or linear
        fits[key] = Fit(linear, secant)
    return fits


def in_every_row(number: Tensor, rows: Tensor) -> Tensor:
    """A program returns a row for each image."""
    return ops.broadcast_to(number, (ops.shape(rows)[0],))


def _rounded(number: float) -> float:
    """Two digits, so that other images give the same stand-in, and nothing is compiled again."""
    return float(f"{np.nan_to_num(number):.2g}")


def _keyed_spans(classifier: Classifier, images: Tensor) -> tuple[dict[str, Span], list[Tensor]]:
    graph = classifier.graph(images)
    return nonlinear_spans(graph, find_spans(graph)), graph.evaluate({})[1]


def _sample_spans(
    classifier: Classifier, images: Tensor, keys: tuple[str, ...]
) -> dict[str, _Sample]:
    spans, values = _keyed_spans(classifier, images)
    samples = {}
    for key in keys:
        span = spans[key]
        source, target = (ops.cast(values[t], "float32") for t in (span.source, span.target))
        copies, remainder = divmod(row_size(target.shape), row_size(source.shape))
        deviation = ops.std(source)
        slope = linear_error = None
        secant_errors = []
        if copies and not remainder and source.shape[0] == target.shape[0]:
            width = _TEST_WIDTH * deviation
            noise = np.random.default_rng(1).uniform(-1, 1, source.shape[1:]).astype("float32")
            above, below = (within(source + way * width * noise, source) for way in (1, -1))
            step, change = above - below, ops.reshape(span(above) - span(below), (-1,))
            for tiled in (False, True) if copies > 1 else (False,):
                secant = Secant(width, copies, tiled)
                predicted = secant.slopes(span, source, width) * secant.spread(step)
                secant_errors.append(in_every_row(relative_error(predicted, change), images))
            if copies == 1:
                centred = ops.reshape(source - ops.mean(source), (-1,))
                covariance = ops.sum(centred * ops.reshape(target, (-1,)))
                fitted = ops.divide_no_nan(covariance, ops.sum(ops.square(centred)))
                error = relative_error(fitted * ops.reshape(step, (-1,)), change)
                slope, linear_error = in_every_row(fitted, images), in_every_row(error, images)
        are_images = all(_is_image(tensor, images) for tensor in (source, target))
        samples[key] = _Sample(
            in_every_row(deviation, images),
            slope,
            linear_error,
            secant_errors,
            copies,
            (source, target) if are_images else None,
        )
    return samples


def relative_error(predicted: Tensor, change: Tensor) -> Tensor:
    """The squared error of a prediction, as a share of the squared change."""
    return ops.divide_no_nan(ops.sum(ops.square(predicted - change)), ops.sum(ops.square(change)))


def _is_image(tensor: Tensor, images: Tensor) -> bool:
    is_batch = len(tensor.shape) == 4 and tensor.shape[0] == images.shape[0]
    return is_batch and tensor.shape[3] <= _MOST_IMAGE_CHANNELS


def _image_map(
    run: RunProgram,
    classifier: Classifier,
    images: np.ndarray,
    key: str,
    source: np.ndarray,
    target: np.ndarray,
) -> ImageMap | None:
    """None where one slope does about as well. Mixed channels are tried before moved pixels."""
    best, least_error = None, np.inf
    if source.shape == target.shape:
        least_error = 1 - np.nan_to_num(np.corrcoef(source.ravel(), target.ravel())[0, 1]) ** 2
    if source.shape[1:3] == target.shape[1:3]:
        unmoved = np.eye(source.shape[1]), np.eye(source.shape[2])
        mixed, error = _with_fitted_channels(*unmoved, source, target)
        if error < _CLEARLY_BETTER * least_error and least_error > _WELL_EXPLAINED**2:
            best, least_error = mixed, error
    if least_error > _WELL_EXPLAINED:
        matrices = (_axis_matrix(run, classifier, images, key, source, axis) for axis in (1, 2))
        moved, error = _with_fitted_channels(next(matrices), next(matrices), source, target)
        if error < _CLEARLY_BETTER * least_error:
            best = moved
    return best


def _with_fitted_channels(
    rows: np.ndarray, columns: np.ndarray, source: np.ndarray, target: np.ndarray
) -> tuple[ImageMap, float]:
    """The map with the best channel matrix, and the share of the variance that it leaves."""
    moved = np.einsum("nhwc,hy,wx->nyxc", source, rows, columns, optimize=True)
    inputs, outputs = (each.reshape(-1, each.shape[3]).astype(float) for each in (moved, target))
    inputs, outputs = inputs - inputs.mean(axis=0), np.nan_to_num(outputs - outputs.mean(axis=0))
    channels = np.linalg.lstsq(np.nan_to_num(inputs), outputs)[0]
    error = np.square(inputs @ channels - outputs).sum() / (np.square(outputs).sum() or 1)
    return ImageMap(rows, columns, channels), float(error)


def _axis_matrix(
    run: RunProgram,
    classifier: Classifier,
    images: np.ndarray,
    key: str,
    source: np.ndarray,
    axis: int,
) -> np.ndarray:
    """Where each row or column of pixels goes: the effect of changing it with all those after it.

    Changing one line alone would not do, since a median or a codec removes thin lines.
    """
    side = source.shape[axis]
    # Toward the middle of the range, where the span is least likely to clip.
    step = np.copysign(source.std() / 2, (source.min() + source.max()) / 2 - source[0].mean())
    changes = step * np.triu(np.ones((side + 1, side)))
    first = np.broadcast_to(images[0], (side + 1, *images.shape[1:]))
    profiles = run(_profile, classifier, (first, changes), (key, axis == 1))
    return np.nan_to_num(-np.diff(profiles, axis=0) / (step or 1))


def _profile(
    classifier: Classifier, rows: tuple[Tensor, Tensor], shared: tuple[str, bool]
) -> Tensor:
    (images, changes), (key, by_row) = rows, shared
    spans, values = _keyed_spans(classifier, images)
    changes = changes[:, :, None, None] if by_row else changes[:, None, :, None]
    source = ops.cast(values[spans[key].source], "float32")
    target = spans[key](within(source + changes, source))
    return ops.mean(target, axis=(2, 3) if by_row else (1, 3))
