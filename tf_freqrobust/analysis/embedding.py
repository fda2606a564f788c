"""Whether amplitude spectra tell clean, corrupted, adversarial and unknown images apart."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from scipy import fft

from tf_freqrobust.attacks import PGD, Attack
from tf_freqrobust.corruptions import NAMES, corrupt
from tf_freqrobust.errors import NotApplicable
from tf_freqrobust.evaluation.measurement import AttackMeasurement, draw
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, RunnerOptions
from tf_freqrobust.threat import Threat

_PGD = PGD()
# In cycles per pixel. At 32 pixels these are the paper's radii of 8 and 16.
_RANGES = {"low": (0, 0.25), "middle": (0.25, 0.5), "high": (0.5, np.inf)}
_COMPONENTS, _PERPLEXITY = 50, 30


def spectrum_embedding(
    model: Model,
    data: Any,
    threat: Threat,
    attack: Attack = _PGD,
    *,
    ood_data: Any = None,
    corruptions: Sequence[str] = NAMES,
    severity: int = 3,
    count: int = 100,
    seed: int = 0,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """t-SNE of the low, middle and high amplitude spectra of images (Chen et al., 2021, A).

    It embeds `count` random images, their corrupted and adversarial copies, and as many images of
    `ood_data` if that is given. The images take the `corruptions` in turn. Amplitudes are averaged
    over channels and reduced to 50 principal components. `values` is (range, kind, image, 2), with
    NaN where `ood_data` runs out. Needs scikit-learn.
    """
    try:
        from sklearn import decomposition, manifold
        from threadpoolctl import threadpool_limits
    except ImportError as error:
        raise NotApplicable(
            "The t-SNE of spectra needs scikit-learn: pip install scikit-learn"
        ) from error
    if isinstance(corruptions, str) or not corruptions:
        raise ValueError(f"`corruptions` must be a list of names. Got {corruptions!r}.")
    measurement = AttackMeasurement(model, data, threat, attack, seed, surrogate, **runner_options)
    images, labels = measurement.sample(count)
    measurement.require_gradient("Embedding adversarial images")
    groups = {"clean": images, "corrupted": images.copy()}
    for turn, name in enumerate(corruptions[: len(images)]):
        part = slice(turn, None, len(corruptions))
        groups["corrupted"][part] = corrupt(
            images[part], name, severity, seed=seed, value_range=threat.value_range
        )
    groups["adversarial"] = measurement.final_points(images, labels)
    if ood_data is not None:
        groups["unknown classes"] = draw(ood_data, len(images), threat.value_range, seed, False)[0]
        if (shape := groups["unknown classes"].shape[1:]) != images.shape[1:]:
            raise ValueError(
                f"`ood_data` must hold images of the shape of `data`, {images.shape[1:]}. Got"
                f" {shape}. Load it with the same `image_size`."
            )

    amplitudes = np.concatenate(
        [np.abs(fft.rfft2(measurement.to_unit(g), axes=(1, 2))).mean(-1) for g in groups.values()]
    )
    radii = np.hypot(fft.fftfreq(images.shape[1])[:, None], fft.rfftfreq(images.shape[2]))
    points = np.full((len(_RANGES), len(groups) * len(images), 2), np.nan)
    for plane, (inner, outer) in zip(points, _RANGES.values(), strict=True):
        features = amplitudes[:, (inner <= radii) & (radii < outer)]
        components = min(_COMPONENTS, *features.shape)
        features = decomposition.PCA(components, random_state=seed).fit_transform(features)
        perplexity = min(_PERPLEXITY, (len(features) - 1) / 3)
        tsne = manifold.TSNE(perplexity=perplexity, random_state=seed)
        with threadpool_limits(1):  # On a busy machine, its threads mostly wait for each other.
            plane[: len(features)] = tsne.fit_transform(features)
    return Result(
        name="spectrum_embedding",
        title="Amplitude spectra of clean and altered images (t-SNE)",
        quantity="position",
        values=points.reshape(len(_RANGES), len(groups), len(images), 2),
        axes=[
            Axis("range", [f"{name} frequencies" for name in _RANGES]),
            Axis("kind", list(groups)),
            Axis("image", range(len(images))),
            Axis("coordinate", ["x", "y"]),
        ],
        **measurement.record(corruptions=list(corruptions), severity=severity),
    )
