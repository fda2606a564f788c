"""Applies a corruption to a batch: seeds, scaling and threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from tf_freqrobust.corruptions import blur, digital, noise, tables, weather
from tf_freqrobust.corruptions.pixels import to_bytes
from tf_freqrobust.data.checks import ValueRange, check_count, check_images
from tf_freqrobust.data.source import THREADS, scale_pixels
from tf_freqrobust.errors import NotApplicable

_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    name: getattr(family, name)
    for family in (noise, blur, weather, digital)
    for name in tables.NAMES
    if hasattr(family, name)
}
# Large enough to spread Python's overhead over small images, small enough to stay in the cache.
_VALUES_PER_CHUNK = 2**19


def corrupt(
    images: ArrayLike,
    name: str,
    severity: int,
    *,
    seed: int = 0,
    first_index: int = 0,
    value_range: ValueRange = (0, 1),
    threads: int = THREADS,
) -> np.ndarray:
    """Applies one of the 15 corruptions of Hendrycks and Dietterich (2019) to a batch.

    The settings are those of CIFAR-C, Tiny-ImageNet-C or ImageNet-C, whichever is nearest in size.

    Args:
        images: (batch, height, width, 1 or 3), as uint8 or as floats in `value_range`.
        name: One of `NAMES`.
        severity: From 1 to 5.
        seed: An image's corruption depends on this and on its index, never on the batch's size.
        first_index: The index of `images[0]` in its data set.
        value_range: The values of black and white in float images.
        threads: How many to work with. By default, one for each core, up to 16.

    Returns:
        uint8 for uint8 images, and otherwise float32 on the 256 levels of `value_range`.

    >>> images = np.full((4, 32, 32, 3), 0.5)
    >>> foggy = corrupt(images, "fog", 3)
    >>> np.array_equal(foggy[2:], corrupt(images[2:], "fog", 3, first_index=2))
    True
    """
    name, severity = tables.checked_name(name), tables.checked_severity(severity)
    seed, first_index = check_count("seed", seed, 0), check_count("first_index", first_index, 0)
    images = np.asarray(images)
    in_bytes = images.dtype == np.uint8
    check_images(images, (0, 255) if in_bytes else value_range)
    if images.shape[-1] not in (1, 3):
        raise NotApplicable(
            "Corruptions are defined for `images` with 1 or 3 channels. Received shape "
            f"{images.shape}; convert them to greyscale or RGB."
        )
    settings = tables.settings(name, severity, tables.table_size(*images.shape[1:3]))
    case = tables.NAMES.index(name), severity
    chunk_size = max(_VALUES_PER_CHUNK // images[0].size, 1)
    corrupted = np.empty(images.shape, np.uint8 if in_bytes else np.float32)

    def fill(start: int) -> None:
        rows = slice(start, start + chunk_size)
        chunk = np.ascontiguousarray(images[rows])
        indices = range(first_index + start, first_index + start + len(chunk))
        generators = (np.random.default_rng((*case, index, seed)) for index in indices)
        pixels = chunk if in_bytes else quantise(chunk, value_range)
        pixels = _FUNCTIONS[name](pixels, generators, *settings)
        corrupted[rows] = pixels if in_bytes else scale_pixels(pixels, value_range)

    with ThreadPoolExecutor(check_count("threads", threads)) as pool:
        list(pool.map(fill, range(0, len(images), chunk_size)))
    return corrupted


def quantise(images: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Images in `value_range`, rounded to uint8."""
    low, high = value_range
    return to_bytes((images.astype(np.float32) - low) * (255 / (high - low)))
