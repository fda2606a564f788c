"""The spectrum of a model's gradient under attack."""

from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import numpy as np
from keras import ops

from tf_freqrobust.attacks import PGD, Attack
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data import checks
from tf_freqrobust.evaluation.measurement import AttackMeasurement, weighted
from tf_freqrobust.frequency.dct import BLOCK, ZIGZAG, block_frequencies, dct2
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, RunnerOptions
from tf_freqrobust.threat import Threat

_PGD = PGD()
_MOST_WHOLE_CLASS_MAPS = 20


class _View(NamedTuple):
    block_size: int | None
    per_class: bool


def noise_gradients(
    model: Model,
    data: Any,
    threat: Threat,
    attack: Attack = _PGD,
    *,
    block_size: int | None = None,
    per_class: bool = False,
    seed: int = 0,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """The mean of |DCT(gradient of the true class's logit)| where the attack ends.

    This is section 4 of the frequency paper. The mean is over images and channels, and pixels are
    on the [0, 1] scale. `values` is (height, width), or with `block_size=8` the (8, 8) mean over
    blocks. `per_class` adds a first axis, over the classes that occur. `arrays["profile"]` is the
    mean at each of `arrays["radii"]`, in cycles per pixel.

    >>> model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    >>> data = np.full((2, 12, 20, 3), 0.5), [0, 1]
    >>> noise_gradients(model, data, fr.Threat("l2", 0.5)).values.shape
    (12, 20)
    """
    checks.check_choice("block_size", block_size, (None, BLOCK))
    measurement = AttackMeasurement(model, data, threat, attack, seed, surrogate, **runner_options)
    return _measure(measurement, lambda _: [_View(block_size, per_class)])[0]


def noise_gradient_views(
    model: Model,
    data: Any,
    threat: Threat,
    attack: Attack = _PGD,
    *,
    seed: int = 0,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> list[Result]:
    """`noise_gradients` of the whole image, of 8x8 blocks, and for each class, from one attack.

    The classes' spectra are those of the whole image for up to 20 classes, and else of blocks.
    """
    measurement = AttackMeasurement(model, data, threat, attack, seed, surrogate, **runner_options)

    def views(classes: int) -> list[_View]:
        class_blocks = None if classes <= _MOST_WHOLE_CLASS_MAPS else BLOCK
        return [_View(None, False), _View(BLOCK, False), _View(class_blocks, True)]

    return _measure(measurement, views)


def _measure(measurement: AttackMeasurement, views: Callable[[int], list[_View]]) -> list[Result]:
    """The views depend on the number of classes, which the first images reveal."""
    sums: dict[_View, dict[int, np.ndarray]] = {}
    seen, flat = [], 0
    for first, images, labels in measurement.pools("Noise gradients"):
        measurement.require_gradient("The spectrum of the gradient")
        rows = (
            measurement.final_points(images, labels, first),
            measurement.true_logits(images, labels),
        )
        whole, blocks = measurement.plan.routes[0].map(_spectra, rows)
        if not np.isfinite(whole).all():
            raise ValueError("The model's gradient holds NaN or infinity, so it has no spectrum.")
        for view in views(measurement.runner.classes):
            totals = sums.setdefault(view, {})
            spectra = _block_means(blocks) if view.block_size else whole
            groups = labels * view.per_class
            for group in np.unique(groups).tolist():
                totals[group] = totals.get(group, 0) + spectra[groups == group].sum(0, "float64")
        seen.append(labels)
        flat += int(np.sum(~whole.any(axis=(1, 2))))
    if flat:
        measurement.notes.append(
            f"The gradient is zero on {flat:,} of the images, so their spectrum says nothing."
        )
    return [
        _result(measurement, *view_and_sums, np.concatenate(seen)) for view_and_sums in sums.items()
    ]


def _spectra(classifier: Classifier, rows: tuple[Tensor, Tensor], _: None) -> list[Tensor]:
    images, weights = rows
    gradient, _ = classifier.gradient(images, lambda logits: weighted(logits, weights))
    return [ops.mean(ops.abs(dct2(gradient, size)), axis=-1) for size in (None, BLOCK)]


def _block_means(spectra: np.ndarray) -> np.ndarray:
    """(n, height, width) to (n, 8, 8). A frequency that a tiny image lacks reads 0."""
    members = block_frequencies(*spectra.shape[1:]).reshape(-1, 1) == ZIGZAG.ravel()
    means = spectra.reshape(len(spectra), -1) @ (members / members.sum(axis=0).clip(1))
    return means.reshape(-1, BLOCK, BLOCK)


def _result(
    measurement: AttackMeasurement, view: _View, sums: dict[int, np.ndarray], labels: np.ndarray
) -> Result:
    groups, counts = np.unique(labels * view.per_class, return_counts=True)
    means = np.stack([sums[group] for group in groups]) * measurement.span / counts[:, None, None]
    axes = [Axis("down", range(means.shape[1])), Axis("across", range(means.shape[2]))]
    kind = "noise_gradients_per_class" if view.per_class else "noise_gradients"
    by_class = " by class" if view.per_class else ""
    of_what = "8 by 8 blocks" if view.block_size else "the whole image"
    return Result(
        name=f"{kind}_8x8" if view.block_size else kind,
        kind=kind,
        title=f"Noise gradients{by_class}, spectrum of {of_what}",
        quantity="mean size of the gradient",
        values=means if view.per_class else means[0],
        axes=[Axis("class", measurement.names(groups)), *axes] if view.per_class else axes,
        arrays={"images": counts} if view.per_class else _radial_profile(means[0]),
        **measurement.record(block_size=view.block_size),
    )


def _radial_profile(spectrum: np.ndarray) -> dict[str, np.ndarray]:
    """Means over rings one coefficient wide. Coefficient k of n has k / 2n cycles per pixel."""
    down, across = (np.arange(size) / (2 * size) for size in spectrum.shape)
    width = 1 / (2 * max(spectrum.shape))
    rings = np.rint(np.hypot(down[:, None], across) / width).astype(int).ravel()
    present, sizes = np.unique(rings, return_counts=True)
    return {
        "radii": present * width,
        "profile": np.bincount(rings, spectrum.ravel())[present] / sizes,
    }
