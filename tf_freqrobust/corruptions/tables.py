"""The corruptions' names, and their settings in CIFAR-C, Tiny-ImageNet-C and ImageNet-C."""

import math
from collections.abc import Iterable
from typing import Any

SEVERITIES = (1, 2, 3, 4, 5)

# AlexNet's mean error on each corruption of ImageNet-C: the denominators of mCE.
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
NAMES = tuple(ALEXNET_ERRORS)

# How TFDS's `cifar10_corrupted` spells two of them.
TFDS_SPELLINGS = {"glass_blur": "frosted_glass_blur", "elastic_transform": "elastic"}

# One entry a severity. A tuple lists the arguments of the function that has the corruption's name.
_CIFAR: dict[str, list[Any]] = {
    "gaussian_noise": [0.04, 0.06, 0.08, 0.09, 0.10],
    "shot_noise": [500, 250, 100, 75, 50],
    "impulse_noise": [0.01, 0.02, 0.03, 0.05, 0.07],
    "defocus_blur": [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    "glass_blur": [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
    "motion_blur": [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    "zoom_blur": [(1.06, 0.01), (1.11, 0.01), (1.16, 0.01), (1.21, 0.01), (1.26, 0.01)],
    "snow": [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ],
    "frost": [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
    "fog": [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    "brightness": [0.05, 0.1, 0.15, 0.2, 0.3],
    "contrast": [0.75, 0.5, 0.4, 0.3, 0.15],
    "elastic_transform": [
        (0, 0, 0.08),
        (0.05, 0.2, 0.07),
        (0.08, 0.06, 0.06),
        (0.1, 0.04, 0.05),
        (0.1, 0.03, 0.03),
    ],
    "pixelate": [0.95, 0.9, 0.85, 0.75, 0.65],
    "jpeg_compression": [80, 65, 58, 50, 40],
}
_TINY_IMAGENET: dict[str, list[Any]] = {
    "gaussian_noise": [0.04, 0.08, 0.12, 0.15, 0.18],
    "shot_noise": [250, 100, 50, 30, 15],
    "impulse_noise": [0.01, 0.02, 0.05, 0.08, 0.14],
    "defocus_blur": [(0.5, 0.6), (1, 0.1), (1.5, 0.1), (2.5, 0.01), (3, 0.1)],
    "glass_blur": [(0.1, 1, 1), (0.5, 1, 1), (0.6, 1, 2), (0.7, 2, 1), (0.9, 2, 2)],
    "motion_blur": [(10, 1), (10, 1.5), (10, 2), (10, 2.5), (12, 3)],
    "zoom_blur": _CIFAR["zoom_blur"],
    "snow": [
        (*flakes[:-1], blend)
        for flakes, blend in zip(_CIFAR["snow"], (0.8, 0.8, 0.7, 0.65, 0.6), strict=True)
    ],
    "frost": [(1, 0.3), (0.9, 0.4), (0.8, 0.45), (0.75, 0.5), (0.7, 0.55)],
    "fog": [(0.4, 3), (0.7, 3), (1, 2.5), (1.5, 2), (2, 1.75)],
    "brightness": [0.1, 0.2, 0.3, 0.4, 0.5],
    "contrast": [0.4, 0.3, 0.2, 0.1, 0.05],
    "elastic_transform": [
        (0, 0, 0.08),
        (0.05, 0.3, 0.06),
        (0.1, 0.08, 0.06),
        (0.1, 0.03, 0.03),
        (0.16, 0.03, 0.02),
    ],
    "pixelate": [0.9, 0.8, 0.7, 0.6, 0.5],
    "jpeg_compression": [65, 58, 50, 40, 25],
}
_IMAGENET: dict[str, list[Any]] = {
    "gaussian_noise": [0.08, 0.12, 0.18, 0.26, 0.38],
    "shot_noise": [60, 25, 12, 5, 3],
    "impulse_noise": [0.03, 0.06, 0.09, 0.17, 0.27],
    "defocus_blur": [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    "glass_blur": [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    "motion_blur": [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    "zoom_blur": [(1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03)],
    "snow": [
        (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
        (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
        (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
        (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
    ],
    "frost": [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)],
    "fog": [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    "brightness": _TINY_IMAGENET["brightness"],
    "contrast": _TINY_IMAGENET["contrast"],
    # ImageNet-C multiplies these shares by 244, although its images have 224 pixels a side.
    "elastic_transform": [
        tuple(share * 244 / 224 for share in shares)
        for shares in [
            (2, 0.7, 0.1),
            (2, 0.08, 0.2),
            (0.05, 0.01, 0.02),
            (0.07, 0.01, 0.02),
            (0.12, 0.01, 0.02),
        ]
    ],
    "pixelate": [0.6, 0.5, 0.4, 0.3, 0.25],
    "jpeg_compression": [25, 18, 15, 10, 7],
}
_TABLES = {32: _CIFAR, 64: _TINY_IMAGENET, 224: _IMAGENET}


def table_size(height: int, width: int) -> int:
    """Which table suits these images: 32, 64 or 224, the nearest to the shorter side by ratio.

    >>> table_size(28, 28), table_size(96, 128), table_size(160, 160)
    (32, 64, 224)
    """
    return min(_TABLES, key=lambda size: abs(math.log(min(height, width) / size)))


def settings(name: str, severity: int, size: int) -> tuple[float, ...]:
    """The arguments of one corruption in the table for `size` pixels."""
    entry = _TABLES[size][name][severity - 1]
    return entry if isinstance(entry, tuple) else (entry,)


def checked_name(name: str) -> str:
    """The usual spelling of a corruption's name; TFDS's is accepted too."""
    for usual in NAMES:
        if name in (usual, TFDS_SPELLINGS.get(usual, usual)):
            return usual
    raise ValueError(f"A corruption must be one of {', '.join(NAMES)}. Received {name!r}.")


def checked_severity(severity: int) -> int:
    """The severity as a plain int."""
    if severity not in SEVERITIES:
        raise ValueError(f"A severity must be 1, 2, 3, 4 or 5. Received {severity!r}.")
    return int(severity)


def checked_selection(
    corruptions: Iterable[str], severities: Iterable[int]
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """A choice of corruptions and severities, each once and in the benchmark's order."""
    if isinstance(corruptions, str) or not isinstance(severities, Iterable):
        raise ValueError(
            '`corruptions` and `severities` must be lists, such as ["fog"] and [3]. '
            f"Received {corruptions!r} and {severities!r}."
        )
    names = sorted({checked_name(name) for name in corruptions}, key=NAMES.index)
    levels = sorted({checked_severity(severity) for severity in severities})
    if not names or not levels:
        raise ValueError(
            "`corruptions` and `severities` must each hold at least one entry. "
            f"Received {names} and {levels}; leave them out to get all."
        )
    return tuple(names), tuple(levels)
