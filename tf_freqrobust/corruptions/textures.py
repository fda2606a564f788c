"""Procedural pictures of clouds and of frost."""

import functools

import cv2
import numpy as np

from tf_freqrobust.corruptions.pixels import Generators, luminance, to_bytes

# A pane is drawn for images of 224 pixels, and scaled with the image.
_PANE_SIZE = 512
# Mean colour, standard deviation, number of crystals and their length. Like the benchmark's
# photographs, the panes range from dark to nearly white and from faint to stark.
_PANES = [
    ((65, 85, 90), 38, 400, 80),
    ((95, 105, 120), 36, 700, 50),
    ((75, 145, 165), 16, 1000, 30),
    ((170, 180, 195), 30, 600, 60),
    ((205, 210, 215), 21, 400, 90),
]


def plasma(generators: Generators, size: int, decay: float) -> np.ndarray:
    """One diamond-square fractal in [0, 1] for each generator, at least `size` pixels a side.

    It wraps around, and its roughness falls by `decay` squared with each halving of the scale.
    """
    side = max(1 << (size - 1).bit_length(), 2)
    noise = np.array([generator.random(side * side, np.float32) for generator in generators]) - 0.5
    heights = np.zeros((len(noise), 1, 1), np.float32)
    while (n := heights.shape[1]) < side:
        bumps = noise[:, n * n : 4 * n * n].reshape(-1, 3, n, n) / n ** float(2 * np.log2(decay))
        down = heights + np.roll(heights, -1, axis=1)
        across = heights + np.roll(heights, -1, axis=2)
        centres = (down + np.roll(down, -1, axis=2)) / 4 + bumps[:, 0]
        finer = np.empty((len(noise), 2 * n, 2 * n), np.float32)
        finer[:, ::2, ::2] = heights
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, axis=1)) / 4 + bumps[:, 1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, axis=2)) / 4 + bumps[:, 2]
        heights = finer
    heights -= heights.min(axis=(1, 2), keepdims=True)
    heights /= heights.max(axis=(1, 2), keepdims=True)
    return heights


@functools.lru_cache(maxsize=4)
def frosted_panes(image_size: int, channels: int) -> np.ndarray:
    """Five fixed uint8 pictures of frost, from which images of `image_size` take their crops."""
    side = image_size * _PANE_SIZE // 224
    panes = np.array(
        [
            cv2.resize(_pane(index), (side, side), interpolation=cv2.INTER_AREA)
            for index in range(len(_PANES))
        ]
    )
    return luminance(panes) if channels == 1 else panes


@functools.cache
def _pane(index: int) -> np.ndarray:
    """Ice crystals and haze on tinted glass."""
    generator = np.random.default_rng(index)
    tint, spread, ferns, length = _PANES[index]
    ice = np.zeros((_PANE_SIZE, _PANE_SIZE), np.uint8)
    for _ in range(ferns):
        strokes = np.rint(16 * _fern(generator, length * generator.uniform(0.4, 1.6)))
        shine = int(generator.integers(40, 256))
        cv2.polylines(ice, list(strokes.astype(np.int32)), False, shine, 1, cv2.LINE_AA, shift=4)
    # The slope of the ice, as if it were lit from one side.
    shading = cv2.Sobel(cv2.GaussianBlur(ice, (0, 0), 1.3), cv2.CV_32F, index % 2, 1 - index % 2)
    haze = plasma([generator], _PANE_SIZE, 1.2)[0]
    relief = _standardised(_standardised(ice) + _standardised(shading) + 0.8 * _standardised(haze))
    return to_bytes(np.maximum(np.array(tint) + spread * relief[..., None], 0))


def _fern(generator: np.random.Generator, length: float) -> np.ndarray:
    """The strokes, shaped (stroke, end, xy), of a bent stem with needles at 60 degrees to it."""
    along = np.linspace(0, 1, max(int(length / 4), 3))
    headings = np.exp(1j * (generator.uniform(0, 2 * np.pi) + generator.normal(0, 0.5) * along))
    stem = complex(*generator.uniform(0, _PANE_SIZE, 2)) + (headings * length / len(along)).cumsum()
    sides = np.exp(1j * np.pi / 3 * np.array([[1], [-1]]))
    needles = headings * sides * 0.3 * length * (1 - along) * generator.random((2, len(along)))
    starts = np.concatenate([stem[:-1], stem, stem])
    ends = np.concatenate([stem[1:], *(stem + needles)])
    strokes = np.stack([starts, ends], axis=1)
    return np.stack([strokes.real, strokes.imag], axis=2)


def _standardised(picture: np.ndarray) -> np.ndarray:
    return (picture - picture.mean()) / picture.std()
