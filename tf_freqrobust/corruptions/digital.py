"""Contrast, elastic transform, pixelation and JPEG compression."""

import functools

import cv2
import numpy as np
from PIL import Image

from tf_freqrobust.corruptions.pixels import Generators, resample, stack_like

_BOX = Image.Resampling.BOX


def contrast(images: np.ndarray, _: Generators, factor: float) -> np.ndarray:
    """mean + factor (x - mean), about each channel's mean."""
    channels = images.shape[-1]
    matrix = factor * np.eye(channels, channels + 1)

    def flattened(image: np.ndarray) -> np.ndarray:
        matrix[:, -1] = np.multiply(1 - factor, cv2.mean(image)[:channels])
        return cv2.transform(image, matrix)

    return stack_like(images, map(flattened, images))


def elastic_transform(
    images: np.ndarray, generators: Generators, amplitude: float, sigma: float, jitter: float
) -> np.ndarray:
    """A random affine map, then a smooth random displacement. Settings are shares of the side."""
    height, width = images.shape[1:3]
    side = min(height, width)
    corners = side // 3 * np.array([[1, 1], [1, -1], [-1, -1]]) + (width // 2, height // 2)
    grid = np.indices((height, width), np.float32)
    smooth_rows = amplitude * side * _smoothing_matrix(height, sigma * side)
    smooth_columns = _smoothing_matrix(width, sigma * side).T

    def warped(image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        moved = corners + jitter * side * generator.uniform(-1, 1, corners.shape)
        matrix = cv2.getAffineTransform(moved.astype(np.float32), corners.astype(np.float32))
        noise = 2 * generator.random(grid.shape, np.float32) - 1
        y, x = grid + smooth_rows @ noise @ smooth_columns
        return cv2.remap(
            resample(image, matrix), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
        )

    return stack_like(images, map(warped, images, generators))


def pixelate(images: np.ndarray, _: Generators, scale: float) -> np.ndarray:
    """Shrinks by `scale` and enlarges again, with Pillow's box filter."""
    height, width = images.shape[1:3]
    small = max(int(width * scale), 1), max(int(height * scale), 1)
    pictures = images[..., 0] if images.shape[-1] == 1 else images
    shrunk = np.array([Image.fromarray(each).resize(small, _BOX) for each in pictures])
    enlarged = shrunk.take(_box_origins(small[0], width), axis=2)
    return enlarged.take(_box_origins(small[1], height), axis=1).reshape(images.shape)


def jpeg_compression(images: np.ndarray, _: Generators, quality: int) -> np.ndarray:
    """Encodes as JPEG and decodes."""

    def swap_red_and_blue(image: np.ndarray) -> np.ndarray:
        return image if images.shape[-1] == 1 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)

    def round_trip(image: np.ndarray) -> np.ndarray:
        _, file = cv2.imencode(
            ".jpg", swap_red_and_blue(image), [cv2.IMWRITE_JPEG_QUALITY, quality]
        )
        return swap_red_and_blue(np.asarray(cv2.imdecode(file, cv2.IMREAD_UNCHANGED)))

    return stack_like(images, map(round_trip, images))


@functools.lru_cache(maxsize=16)
def _box_origins(small: int, large: int) -> np.ndarray:
    """Enlarging with a box filter only repeats pixels. These are the ones that Pillow picks."""
    ramp = Image.fromarray(np.arange(small, dtype=np.int32)[None])
    return np.asarray(ramp.resize((large, 1), _BOX))[0]


@functools.lru_cache(maxsize=16)
def _smoothing_matrix(size: int, sigma: float) -> np.ndarray:
    """A Gaussian filter along one axis as a matrix, since it may be wider than the image."""
    taps = 2 * int(3 * sigma + 0.5) + 1
    identity = np.eye(size, dtype=np.float32)
    return cv2.GaussianBlur(identity, (1, taps), sigma, borderType=cv2.BORDER_REFLECT)
