"""Defocus, glass, motion and zoom blur."""

import functools

import cv2
import numpy as np

from tf_freqrobust.corruptions.pixels import (
    Generators,
    resample,
    stack_like,
    streak,
    to_bytes,
    zoom_matrix,
)


def defocus_blur(images: np.ndarray, _: Generators, radius: float, smoothing: float) -> np.ndarray:
    """Convolves with a disk whose edge is smoothed."""
    kernel = _disk(radius, smoothing)
    return stack_like(images, (cv2.filter2D(image, -1, kernel) for image in images))


def glass_blur(
    images: np.ndarray, generators: Generators, sigma: float, reach: int, passes: int
) -> np.ndarray:
    """Blurs, replaces each pixel by a random neighbour `passes` times, and blurs again."""
    _, height, width, channels = images.shape
    taps = 2 * int(4 * sigma + 0.5) + 1

    def blur(image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (taps, taps), sigma, borderType=cv2.BORDER_REPLICATE)

    def through_glass(image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        inner = max(height - 2 * reach, 0), max(width - 2 * reach, 0)
        moves = generator.integers(-reach, reach, (passes, 2, *inner), np.int32)
        origins = functools.reduce(
            np.take, [scatter_origins(down, right, height, width, reach) for down, right in moves]
        )
        return blur(blur(image).reshape(-1, channels).take(origins, axis=0).reshape(image.shape))

    return stack_like(images, map(through_glass, images, generators))


def scatter_origins(
    down: np.ndarray, right: np.ndarray, height: int, width: int, reach: int
) -> np.ndarray:
    """The flat index that each pixel's colour comes from, after one pass of glass blur.

    The benchmark visits the inner pixels from the last to the first, and overwrites each with the
    neighbour at (down, right). A neighbour that comes later has already been overwritten, so its
    own origin is looked up in turn. Those chains are short, and are followed all at once.
    """
    grid = np.zeros((height, width), np.intp)
    grid[reach + 1 :, reach + 1 :][: down.shape[0], : down.shape[1]] = down * width + right
    jumps = grid.ravel()
    origins = np.arange(len(jumps)) + jumps
    chained = np.flatnonzero(jumps > 0)
    while len(chained):
        onward = jumps[origins[chained]]
        origins[chained] += onward
        chained = chained[onward > 0]
    return origins


def motion_blur(
    images: np.ndarray, generators: Generators, radius: int, sigma: float
) -> np.ndarray:
    """Smears each image along a random direction within 45 degrees of the horizontal."""
    smeared = (
        streak(image, radius, sigma, generator.uniform(-45, 45))
        for image, generator in zip(images, generators, strict=True)
    )
    return stack_like(images, smeared)


def zoom_blur(images: np.ndarray, _: Generators, stop: float, step: float) -> np.ndarray:
    """Averages the image and its zooms by the factors `np.arange(1, stop, step)`."""
    height, width = images.shape[1:3]
    matrices = [zoom_matrix(height, width, factor) for factor in np.arange(1, stop, step)]
    totals = images.astype(np.float32)
    for image, total in zip(images, totals, strict=True):
        for matrix in matrices:
            cv2.accumulate(resample(image, matrix), total)
    return to_bytes(totals / (len(matrices) + 1))


@functools.cache
def _disk(radius: float, smoothing: float) -> np.ndarray:
    # The benchmark's grid. A disk of 8 or more touches its rim, where the smoothing reflects, so
    # that kernel sums to about 1.01, as it did for the published images.
    half, taps = (8, 3) if radius <= 8 else (int(radius), 5)
    y, x = np.ogrid[-half : half + 1, -half : half + 1]
    disk = (x * x + y * y <= radius**2).astype(np.float32)
    kernel = cv2.GaussianBlur(disk / disk.sum(), (taps, taps), smoothing)
    used = kernel.max(axis=0) > 1e-8
    return kernel[np.ix_(used, used)]
