"""Gaussian, shot and impulse noise, drawn for each channel of each pixel.

The result is a byte, so each noise is a discrete distribution. Looking random bits up in a table
of its quantiles is several times faster than NumPy's samplers.
"""

import functools
from statistics import NormalDist

import numpy as np

from tf_freqrobust.corruptions.pixels import Generators, stack_like

_DRAW_BITS = 16
# Shot noise needs a table for each grey level. With fewer bits they all stay in the cache.
_SHOT_BITS = 12


def gaussian_noise(images: np.ndarray, generators: Generators, std: float) -> np.ndarray:
    """x + N(0, std)."""
    noisy = _gaussian_table(std).take(_draws(images, generators))
    noisy += images
    return noisy.clip(0, 255).astype(np.uint8)


def shot_noise(images: np.ndarray, generators: Generators, photons: float) -> np.ndarray:
    """Poisson(photons x) / photons."""
    entries = images.astype(np.uint32) << _SHOT_BITS
    entries |= _draws(images, generators) >> (_DRAW_BITS - _SHOT_BITS)
    return _shot_table(photons).take(entries)


def impulse_noise(images: np.ndarray, generators: Generators, fraction: float) -> np.ndarray:
    """Sets `fraction` of the values to black or white, half each."""
    draws = _draws(images, generators)
    tail = round(fraction / 2 * 2**_DRAW_BITS)
    salt, no_pepper = draws >= 2**_DRAW_BITS - tail, draws >= tail
    return images * no_pepper | salt * np.uint8(255)


def _draws(images: np.ndarray, generators: Generators) -> np.ndarray:
    """Uniform uint16, one for each value of the images."""
    count = images[0].size
    words = (generator.bit_generator.random_raw(count // 4 + 1) for generator in generators)
    return stack_like(images, (word.view(np.uint16)[:count] for word in words))


def _quantiles(cumulative: np.ndarray, bits: int) -> np.ndarray:
    """The outcome at the middle of each of 2**bits equal slices of probability."""
    return np.searchsorted(cumulative, (np.arange(2**bits) + 0.5) / 2**bits)


@functools.cache
def _gaussian_table(std: float) -> np.ndarray:
    normal = NormalDist(sigma=255 * std)
    cumulative = np.array([normal.cdf(change + 0.5) for change in range(-255, 255)])
    return (_quantiles(cumulative, _DRAW_BITS) - 255).astype(np.int16)


@functools.cache
def _shot_table(photons: int) -> np.ndarray:
    """Quantiles of the output, shaped (input level, slice). Counts beyond `photons` are white."""
    counts = np.arange(photons)
    log_factorials = np.log(np.maximum(counts, 1)).cumsum()
    table = np.zeros((256, 2**_SHOT_BITS), np.uint8)
    for level in range(1, 256):
        mean = level / 255 * photons
        cumulative = np.exp(counts * np.log(mean) - mean - log_factorials).cumsum()
        table[level] = np.rint(_quantiles(cumulative, _SHOT_BITS) * 255 / photons)
    return table
