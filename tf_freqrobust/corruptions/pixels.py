"""Pieces that several corruptions share.

Every corruption is a function `(images, generators, *settings)` from uint8 images shaped (batch,
height, width, 1 or 3) to the same. `generators` yields one random generator for each image, and
nothing an image becomes may depend on its neighbours in the batch.
"""

import math
from collections.abc import Iterable

import cv2
import numpy as np

Generators = Iterable[np.random.Generator]


def to_bytes(levels: np.ndarray) -> np.ndarray:
    """Non-negative grey levels, rounded and capped at 255, in one pass."""
    return cv2.convertScaleAbs(levels.reshape(1, -1)).reshape(levels.shape)


def stack_like(images: np.ndarray, outputs: Iterable[np.ndarray]) -> np.ndarray:
    """One batch from per-image outputs, in which OpenCV drops a lone channel axis."""
    return np.array(list(outputs)).reshape(images.shape)


def luminance(images: np.ndarray) -> np.ndarray:
    """The images in grey, with one channel."""
    if images.shape[-1] == 1:
        return images
    return cv2.cvtColor(images.reshape(1, -1, 3), cv2.COLOR_RGB2GRAY).reshape(*images.shape[:-1], 1)


def across_channels(planes: np.ndarray, channels: int) -> np.ndarray:
    """Repeats (batch, height, width) planes in each channel: NumPy broadcasts over 3 slowly."""
    return cv2.merge([planes.reshape(1, -1)] * channels).reshape(*planes.shape, channels)


def zoom_matrix(height: int, width: int, factor: float) -> np.ndarray:
    """The affine map from output to input pixels of a zoom into the centre.

    The benchmark crops whole pixels, stretches the crop corner to corner, and trims the excess.
    """

    def scale_and_shift(size: int) -> tuple[float, float]:
        crop = math.ceil(size / factor)
        stretched = round(crop * factor)
        scale = (crop - 1) / max(stretched - 1, 1)
        return scale, (size - crop) // 2 + (stretched - size) // 2 * scale

    (y_scale, y_shift), (x_scale, x_shift) = scale_and_shift(height), scale_and_shift(width)
    return np.array([[x_scale, 0, x_shift], [0, y_scale, y_shift]])


def resample(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """One image, read bilinearly at the places to which `matrix` maps its pixels."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = image.shape[1], image.shape[0]
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT_101)


def streak(image: np.ndarray, radius: int, sigma: float, degrees: float) -> np.ndarray:
    """ImageMagick's motion blur of one image: a one-sided Gaussian trail of 2 radius + 1 pixels."""
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    weights /= weights.sum()
    angle = math.radians(degrees)
    down = np.ceil(steps * math.sin(angle) - 0.5).astype(int)
    right = np.ceil(steps * math.cos(angle) - 0.5).astype(int)

    # Shifted copies, because a dense kernel for a slanted line would be nearly all zeros.
    (height, width), margin = image.shape[:2], 2 * radius
    padded = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    padded = padded.astype(np.float32)
    total = np.zeros_like(padded[:height, :width])
    for weight, top, left in zip(weights, down + margin, right + margin, strict=True):
        if weight > 1e-5:  # The rest of the trail adds under a hundredth of a grey level.
            cv2.scaleAdd(padded[top : top + height, left : left + width], weight, total, total)
    return to_bytes(total)
