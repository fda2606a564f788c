"""The papers' crops and flips. Each is a plain function of uniform draws, one row an image."""

import math

import numpy as np

from tf_freqrobust.data.resizing import Box

AREA_SHARES = (0.08, 1.0)
ASPECT_RATIOS = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 10
# Per image: one draw for the flip, two for the position, and an (area, ratio) pair an attempt.
DRAWS = 3 + 2 * CROP_ATTEMPTS


def flip(images: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Mirrors half of the images left to right, in place."""
    mirrored = draws[:, 0] < 0.5
    images[mirrored] = images[mirrored, :, ::-1]
    return images


def default_padding(image_shape: tuple[int, ...]) -> int:
    """An eighth of the shorter side: the papers' 4 at 32 px."""
    return max(1, min(image_shape[:2]) // 8)


def pad_crop(images: np.ndarray, draws: np.ndarray, padding: int) -> np.ndarray:
    """Shifts each image by up to `padding` pixels an axis, filling with black (He et al., 2016)."""
    count, height, width, channels = images.shape
    shape = (count, height + 2 * padding, width + 2 * padding, channels)
    padded = np.zeros(shape, images.dtype)
    padded[:, padding : padding + height, padding : padding + width] = images
    top, left = (draws[:, 1:3] * (2 * padding + 1)).astype(int).T
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
    return windows[np.arange(count), top, left, 0]


def random_box(draws: np.ndarray, height: int, width: int) -> Box:
    """A box of 8% to 100% of the area, with an aspect ratio of 3/4 to 4/3 (Szegedy et al., 2015).

    If ten attempts do not fit, it is the largest central box with such a ratio.
    """
    (least, most), (narrowest, widest) = AREA_SHARES, ASPECT_RATIOS
    for area_draw, ratio_draw in draws[3:].reshape(CROP_ATTEMPTS, 2):
        area = height * width * (least + area_draw * (most - least))
        ratio = narrowest * (widest / narrowest) ** ratio_draw
        box_height, box_width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < box_height <= height and 0 < box_width <= width:
            top = int(draws[1] * (height - box_height + 1))
            left = int(draws[2] * (width - box_width + 1))
            break
    else:
        box_height = min(height, round(width / narrowest))
        box_width = min(width, round(height * widest))
        top, left = (height - box_height) // 2, (width - box_width) // 2
    return left, top, left + box_width, top + box_height
