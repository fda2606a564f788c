"""The decoding and resizing of `keras.utils.image_dataset_from_directory`, without TensorFlow."""

from typing import IO

import numpy as np
from PIL import Image

# TensorFlow looks its cubic weights up in a table with this many entries a pixel.
CUBIC_TABLE_SIZE = 1024


def decode_jpeg(file: IO[bytes], image: Image.Image, channels: int) -> np.ndarray:
    """Decodes a JPEG file, which Pillow has opened as `image`, to TensorFlow's very pixels.

    TensorFlow uses libjpeg's fast inverse DCT. Pillow's accurate one differs by about a grey
    level on average, which is much for a model that is attacked with a few.
    """
    import simplejpeg

    # Like TensorFlow, we must read files with stray bytes and refuse those that are cut short.
    # simplejpeg does both or neither, so Pillow checks the file first, at its smallest scale.
    image.draft(None, (1, 1))
    image.load()
    file.seek(0)
    colorspace = "GRAY" if channels == 1 else "RGB"
    return simplejpeg.decode_jpeg(file.read(), colorspace, fastdct=True, strict=False)


def resize(picture: np.ndarray, size: tuple[int, int], interpolation: str) -> np.ndarray:
    """`tf.image.resize` of a uint8 or [0, 1] picture, as float32 that is clipped to [0, 1]."""
    resized = picture
    for axis, length in enumerate(size):
        if length != picture.shape[axis]:
            indices, weights = _taps(picture.shape[axis], length, interpolation)
            shape = (-1, 1, 1) if axis == 0 else (-1, 1)
            terms = [
                resized.take(index, axis) * weight.reshape(shape)
                for index, weight in zip(indices, weights, strict=True)
            ]
            resized = np.sum(terms, axis=0)
    white = 255 if picture.dtype == np.uint8 else 1
    return np.divide(resized, white, dtype=np.float32).clip(0, 1)


def _taps(stored: int, length: int, interpolation: str) -> tuple[np.ndarray, np.ndarray]:
    """The stored pixels that each new one blends, and their weights. Both are (taps, length)."""
    scale = np.float32(stored) / np.float32(length)
    centres = (np.arange(length, dtype=np.float32) + 0.5) * scale - 0.5
    before = np.floor(centres)
    fraction = centres - before
    if interpolation == "bilinear":
        offsets = np.array([[0], [1]])
        weights = 1 - abs(offsets - fraction)
    else:
        offsets = np.array([[-1], [0], [1], [2]])
        fraction = np.rint(fraction * CUBIC_TABLE_SIZE) / CUBIC_TABLE_SIZE
        weights = _keys_cubic(abs(offsets - fraction))
    indices = before.astype(int) + offsets
    weights[(indices < 0) | (indices >= stored)] = 0
    return indices.clip(0, stored - 1), (weights / weights.sum(axis=0)).astype(np.float32)


def _keys_cubic(distance: np.ndarray) -> np.ndarray:
    """The cubic convolution kernel with a = -0.5 (Keys, 1981), for distances up to 2."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return np.where(distance <= 1, near, far)
