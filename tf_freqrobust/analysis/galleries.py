"""A few images, changed in several ways, with what the model makes of each."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np
from scipy import special

from tf_freqrobust.analysis.band_attacks import QUARTERS, check_bands
from tf_freqrobust.attacks import PGD, Attack
from tf_freqrobust.data import checks
from tf_freqrobust.evaluation.measurement import AttackMeasurement, Measurement
from tf_freqrobust.frequency import Band, dct2
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, RunnerOptions
from tf_freqrobust.threat import Threat

_PGD = PGD()
_CANDIDATES = 4


def band_gallery(
    model: Model,
    data: Any,
    *,
    bands: Iterable[Band] = QUARTERS,
    count: int = 5,
    value_range: checks.ValueRange = (0, 1),
    seed: int = 0,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """`count` random images with each band kept and removed (the frequency paper, A.12).

    `values` is the true class's probability, by image and view. Each channel keeps its mean, so
    that a view without frequency 0 is not clipped to black. The model sees such a view as it is,
    and `arrays["images"]` holds it amplified around grey.

    >>> model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    >>> data = np.full((2, 8, 8, 1), 0.5), [0, 1]
    >>> band_gallery(model, data, bands=[fr.Band.parse("0-9")]).axes[1].labels
    ('original', 'only 0-9', 'without 0-9')
    """
    bands = check_bands(bands)
    measurement = Measurement(model, data, value_range, seed, **runner_options)
    images, labels = measurement.sample(count)
    unit = measurement.to_unit(images)
    mean = unit.mean(axis=(1, 2), keepdims=True)
    kept, removed, pictures = {}, {}, {}
    for band in bands:
        part = np.asarray(band.filter(unit - mean))
        only, without = f"only {band}", f"without {band}"
        kept[only] = measurement.from_unit(mean + part)
        removed[without] = measurement.from_unit(unit - part)
        if np.asarray(band.filter(np.ones_like(unit[:1]))).mean() > 0.5:  # It holds the brightness.
            pictures[without] = _as_bytes(_amplified(unit - part - mean))
        else:
            pictures[only] = _as_bytes(_amplified(part))
    return gallery(
        measurement,
        labels,
        {"original": measurement.from_unit(unit), **kept, **removed},
        pictures=pictures,
        arrays=_named(measurement, np.arange(len(labels))),
        name="band_gallery",
        title="Images with a band kept or removed",
    )


def _named(measurement: Measurement, chosen: np.ndarray) -> dict[str, np.ndarray]:
    files = measurement.sampled_files
    return {} if files is None else {"files": np.array(files)[chosen]}


def _as_bytes(unit: np.ndarray) -> np.ndarray:
    return np.rint(255 * unit.clip(0, 1)).astype("uint8")


def _amplified(detail: np.ndarray) -> np.ndarray:
    # Below a grey level there is only rounding error to amplify.
    reach = np.quantile(np.abs(detail), 0.995, axis=(1, 2, 3), keepdims=True).clip(1 / 255)
    return 0.5 + 0.5 * detail / reach


def adversarial_gallery(
    model: Model,
    data: Any,
    threat: Threat,
    attack: Attack = _PGD,
    *,
    count: int = 5,
    seed: int = 0,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """`count` random images before and after an attack, with the perturbations and their spectra.

    Images that the model gets right are preferred, since the others need no attack. `values` is
    the true class's probability before and after. `arrays["perturbations"]` is on the [0, 1]
    scale, and `arrays["spectra"]` is its whole-image |DCT|, averaged over channels. If the
    images are files, `arrays["files"]` names them.
    """
    measurement = AttackMeasurement(model, data, threat, attack, seed, surrogate, **runner_options)
    images, labels = measurement.sample(_CANDIDATES * checks.check_count("count", count))
    chosen = np.argsort(~measurement.runner.judge(images).chose(labels), kind="stable")[:count]
    images, labels, measurement.count = images[chosen], labels[chosen], len(chosen)
    search = measurement.search(images, labels)
    search.attack()
    perturbations = (search.adversarial - images) / measurement.span
    return gallery(
        measurement,
        labels,
        {"original": images, "attacked": search.adversarial},
        arrays={
            "perturbations": perturbations,
            "spectra": np.abs(dct2(perturbations, None)).mean(axis=-1),
            **_named(measurement, chosen),
        },
        name="adversarial_gallery",
        title="Adversarial examples",
    )


def gallery(
    measurement: Measurement,
    labels: np.ndarray,
    views: Mapping[str, np.ndarray],
    *,
    pictures: Mapping[str, np.ndarray] | None = None,
    arrays: Mapping[str, np.ndarray] | None = None,
    **fields: Any,
) -> Result:
    """The model's answer on each view. `pictures`, in bytes, are shown in place of some views."""
    verdicts = [measurement.runner.judge(view) for view in views.values()]
    shown = {name: _as_bytes(measurement.to_unit(view)) for name, view in views.items()}
    shown |= pictures or {}
    logits = np.stack([verdict.logits for verdict in verdicts], axis=1)
    answers = np.stack([verdict.answers for verdict in verdicts], axis=1)
    return Result(
        quantity="probability of the true class",
        fraction=True,
        values=special.softmax(logits, axis=-1)[np.arange(len(labels)), :, labels],
        axes=[Axis("true class", measurement.names(labels)), Axis("view", list(views))],
        arrays={
            "images": np.stack(list(shown.values()), axis=1),
            "predictions": np.array([measurement.names(row) for row in answers]),
            "correct": answers == labels[:, None],
            **(arrays or {}),
        },
        **measurement.record() | fields,
    )
