"""What happens when one frequency is removed, or one wave is added. No attack is involved."""

import math
from typing import Any, Unpack

import numpy as np
from keras import ops
from scipy import special

from tf_freqrobust import backend
from tf_freqrobust.attacks.attack import check_positive
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data import checks
from tf_freqrobust.evaluation.measurement import Measurement, weighted
from tf_freqrobust.evaluation.sanity import Answers
from tf_freqrobust.frequency.dct import ZIGZAG, block_frequencies, dct2, idct2
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, RunnerOptions

_SMALL_SIDE, _SMALL_EPSILON, _LARGE_EPSILON = 64, 4.0, 15.7


def occlusion(
    model: Model,
    data: Any,
    *,
    value_range: checks.ValueRange = (0, 1),
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """The mean of |h(x) - h(x without frequency f)| for each f in zigzag order.

    This is eq. 39 of the frequency paper, with h the true class's logit. The frequency is removed
    on the [0, 1] scale and the image is not clipped, which would put other frequencies in.

    >>> model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    >>> flat_images = np.full((2, 8, 8, 1), 0.5)
    >>> int(occlusion(model, (flat_images, [0, 1])).values.argmax())
    0
    """
    measurement = Measurement(model, data, value_range, 0, **runner_options)
    sums, squares = np.zeros((2, ZIGZAG.size))
    for _, images, labels in measurement.pools("Occlusion"):
        rows = images, measurement.true_logits(images, labels)
        evidence = measurement.runner.map(_evidence_without_each, rows, float(measurement.low))
        scores = np.abs(evidence[:, :-1].astype("float64") - evidence[:, -1:])
        sums, squares = sums + scores.sum(axis=0), squares + np.square(scores).sum(axis=0)
    return Result(
        name="occlusion",
        title="Reliance on each frequency (occlusion score)",
        quantity="change in the true class's logit",
        values=sums / measurement.count,
        interval=_mean_interval(sums, squares, measurement.count).clip(0),
        axes=[Axis("frequency", range(ZIGZAG.size))],
        arrays={"layout": ZIGZAG},
        **measurement.record(),
    )


def _evidence_without_each(classifier: Classifier, rows: Any, black: Tensor) -> Tensor:
    """A column for each frequency removed, and a last one with none removed."""
    images, weights = rows
    coefficients, columns = dct2(images - black), ops.arange(ZIGZAG.size + 1, dtype="int32")
    frequencies = ops.cast(block_frequencies(*images.shape[1:3])[..., None], "int32")

    def fill(index: Tensor, evidence: Tensor) -> Tensor:
        removed = idct2(coefficients * ops.cast(frequencies == index, "float32"))
        found = weighted(classifier.logits(images - removed), weights)
        return ops.where(columns == index, found[:, None], evidence)

    return backend.loop(
        0, ZIGZAG.size + 1, fill, ops.zeros((ops.shape(images)[0], ZIGZAG.size + 1))
    )


def _mean_interval(sums: np.ndarray, squares: np.ndarray, count: int) -> np.ndarray:
    """Student's 95% interval of a mean, from the sums of the values and of their squares.

    One value says nothing of the spread, and gives NaN.
    """
    mean = sums / count
    variance = np.maximum(squares - count * mean**2, 0) / max(count - 1, 1)
    radius = special.stdtrit(count - 1, 0.975) * np.sqrt(variance / count)
    return np.stack([mean - radius, mean + radius], axis=-1)


def fourier_heatmap(
    model: Model,
    data: Any,
    epsilon: float | None = None,
    *,
    max_frequency: int | None = None,
    step: int = 1,
    value_range: checks.ValueRange = (0, 1),
    seed: int = 0,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """The error after adding each wave cos(2 pi (u y / H + v x / W)) (Yin et al., 2019).

    The wave has the L2 norm `epsilon` in each channel on the [0, 1] scale, and a random sign for
    each image and channel. The sum is clipped. (u, v) and (-u, -v) are one wave, measured once.
    Zero frequency is at `values[h // 2, w // 2]`, where (h, w) is the shape of `values`.

    Args:
        epsilon: By default 4 up to 64 pixels a side, and else 15.7: the published sizes.
        max_frequency: Measures -max_frequency to max_frequency cycles, or as many as the image
            has. The default is a map of the image's size, at H W / 2 passes for each image.
        step: Measures only every `step`-th frequency along each axis.

    >>> model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    >>> data = np.full((2, 32, 32, 3), 0.5), [0, 1]
    >>> fourier_heatmap(model, data, 15.0, max_frequency=16, step=4).axes[0].labels
    (-16, -12, -8, -4, 0, 4, 8, 12, 16)
    """
    checks.check_count("step", step)
    if max_frequency is not None:
        checks.check_count("max_frequency", max_frequency)
    if epsilon is not None:
        check_positive("epsilon", epsilon)
    measurement = Measurement(model, data, value_range, seed, **runner_options)
    answers, wrong = Answers(), np.zeros((), int)
    for first, images, labels in measurement.pools("Fourier heat map"):
        shape = images.shape[1:3]
        epsilon = epsilon or (_SMALL_EPSILON if max(shape) <= _SMALL_SIDE else _LARGE_EPSILON)
        down, across = (_frequencies(size, max_frequency, step) for size in shape)
        waves, wave_of_cell = _distinct_waves(down, across, shape)
        wrong = wrong + _errors(measurement, first, images, labels, waves, epsilon)[wave_of_cell]
        answers.ask(measurement.runner, images, labels)
    return Result.from_counts(
        wrong,
        measurement.count,
        name="fourier_heatmap",
        title="Error with one wave added (Fourier heat map)",
        quantity="error",
        axes=[Axis("cycles down", down.tolist()), Axis("cycles across", across.tolist())],
        baseline=1 - measurement.baseline(answers),
        setting=f"waves of L2 norm {epsilon:g} in each channel",
        **measurement.record(epsilon=epsilon, max_frequency=max_frequency, step=step),
    )


def _errors(
    measurement: Measurement,
    first: int,
    images: np.ndarray,
    labels: np.ndarray,
    waves: np.ndarray,
    epsilon: float,
) -> np.ndarray:
    """How many of the images each wave makes wrong."""
    runner, (count, *shape, channels) = measurement.runner, images.shape
    generators = (np.random.default_rng([measurement.seed, first + row]) for row in range(count))
    coins = [rng.integers(2, size=(len(waves), 1, 1, channels), dtype="int8") for rng in generators]
    signs, errors = (2 * np.stack(coins, axis=1) - 1).astype("float32"), []
    together = max(1, runner.batch_size // count)  # With few images, several waves share a batch.
    for start in range(0, len(waves), together):
        part = slice(start, start + together)
        planes = np.float32(epsilon * measurement.span) * _unit_waves(waves[part], shape)
        noisy = planes[:, None, :, :, None] * signs[part]
        np.clip(np.add(noisy, images, out=noisy), *runner.value_range, out=noisy)
        right = runner.judge(noisy.reshape(-1, *shape, channels)).chose(np.tile(labels, len(noisy)))
        errors.append(count - right.reshape(-1, count).sum(axis=1))
    return np.concatenate(errors)


def _frequencies(size: int, most: int | None, step: int) -> np.ndarray:
    if most is None and step == 1:
        return np.arange(size) - size // 2
    steps = min(most or size, size // 2) // step
    return step * np.arange(-steps, steps + 1)


def _distinct_waves(
    down: np.ndarray, across: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The (u, v) of each different wave, and which of them each cell of the map holds."""
    cells = np.array(np.meshgrid(down, across, indexing="ij"))
    ahead, mirrored = (np.ravel_multi_index(tuple(c), shape, mode="wrap") for c in (cells, -cells))
    distinct, wave_of_cell = np.unique(np.minimum(ahead, mirrored), return_inverse=True)
    return np.stack(np.unravel_index(distinct, shape), axis=1), wave_of_cell.reshape(ahead.shape)


def _unit_waves(waves: np.ndarray, shape: list[int]) -> np.ndarray:
    turns = np.tensordot(waves / shape, np.indices(shape), axes=1)
    basis = np.cos(2 * math.pi * turns)
    return (basis / np.linalg.norm(basis, axis=(1, 2), keepdims=True)).astype("float32")
