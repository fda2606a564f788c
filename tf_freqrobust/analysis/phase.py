"""What the Fourier phase holds, and whether a model follows it or the amplitude."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data import checks
from tf_freqrobust.errors import NotApplicable
from tf_freqrobust.evaluation.measurement import Measurement, draw
from tf_freqrobust.evaluation.sanity import Answers
from tf_freqrobust.frequency import recombine
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, RunnerOptions

_PARTNERS = 128


def amplitude_phase_swap(
    model: Model,
    data: Any,
    *,
    value_range: checks.ValueRange = (0, 1),
    seed: int = 0,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """Accuracy with an image's own phase and another's amplitude, and the other way round.

    The partner is of another class, from 128 images drawn at random beforehand. Channels are
    recombined one by one, on the [0, 1] scale, and clipped (Chen et al., 2021).

    >>> model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    >>> images = np.random.default_rng(0).random((4, 8, 8, 3))
    >>> amplitude_phase_swap(model, (images, [0, 0, 1, 1])).axes[0].labels
    ('own phase, other amplitude', 'own amplitude, other phase')
    """
    measurement = Measurement(model, data, value_range, seed, **runner_options)
    partners, partner_labels, _ = draw(data, _PARTNERS, value_range, seed)
    if len(set(partner_labels)) < 2:
        raise NotApplicable(
            "`data` must hold at least two classes, to swap between them. The"
            f" {len(partners)} images drawn from it are all of class {partner_labels[0]}."
        )
    runner, rng = measurement.runner, np.random.default_rng([seed, 1])
    answers, right = Answers(), np.zeros(2, int)
    for _, images, labels in measurement.pools("Swapping amplitude and phase"):
        tickets = rng.random((len(labels), len(partners))) + (labels[:, None] != partner_labels)
        pairs = measurement.to_unit(images), measurement.to_unit(partners[tickets.argmax(axis=1)])
        for side, mixed in enumerate(runner.map(_swapped, pairs)):
            right[side] += runner.judge(measurement.from_unit(mixed)).chose(labels).sum()
        answers.ask(runner, images, labels)
    return Result.from_counts(
        right,
        measurement.count,
        name="amplitude_phase",
        title="Accuracy with amplitude or phase swapped",
        quantity="accuracy",
        axes=[Axis("image", ["own phase, other amplitude", "own amplitude, other phase"])],
        baseline=measurement.baseline(answers),
        **measurement.record(),
    )


def _swapped(_: Classifier, rows: tuple[Tensor, Tensor], __: None) -> list[Tensor]:
    own, other = rows
    return [recombine(amplitude=other, phase=own), recombine(amplitude=own, phase=other)]


def phase_templates(
    data: Any,
    *,
    frequencies: Sequence[tuple[int, int]] | None = None,
    value_range: checks.ValueRange = (0, 1),
    seed: int = 0,
) -> Result:
    """One grey image's sum under the four templates of each frequency (Chen et al., 2021, B).

    The templates are the positive and negative parts of the real and imaginary parts of
    exp(-2 pi i (u y / H + v x / W)). With the sums (a, b, c, d), the image's Fourier coefficient is
    (a - b) + i (c - d). `frequencies` are (u, v): by default a low, a middle and a high one. The
    image is drawn at random.

    >>> sums = phase_templates(np.ones((1, 4, 4, 1)), frequencies=[(0, 1)]).values
    >>> sums.round(3).tolist()
    [[4.0, 4.0, 4.0, 4.0]]
    """
    (image,), _, record = draw(data, 1, value_range, seed, labelled=False)
    grey = (image.mean(axis=-1) - value_range[0]) / (value_range[1] - value_range[0])
    height, width = grey.shape
    if frequencies is None:
        frequencies = [(0, 1), (2, 3), (height // 4, width // 4)]
    if np.ndim(frequencies) != 2 or np.shape(frequencies)[1] != 2:
        raise ValueError(
            f"`frequencies` must be (down, across) pairs, such as [(0, 1)]. Got {frequencies!r}."
        )
    turns = np.tensordot(np.divide(frequencies, grey.shape), np.indices(grey.shape), axes=1)
    waves = np.exp(-2j * np.pi * turns)
    templates = np.stack([waves.real, -waves.real, waves.imag, -waves.imag], axis=1).clip(0)
    return Result(
        name="phase_templates",
        title="Templates of the Fourier phase",
        quantity="sum of pixels under the template",
        values=(templates * grey).sum(axis=(2, 3)),
        axes=[
            Axis("cycles (down, across)", [f"({down}, {across})" for down, across in frequencies]),
            Axis(
                "template",
                ["real, positive", "real, negative", "imaginary, positive", "imaginary, negative"],
            ),
        ],
        count=1,
        arrays={"templates": templates.astype("float16"), "image": grey},
        provenance={"seed": seed, "data": record},
    )
