"""Snow, frost, fog and brightness."""

import cv2
import numpy as np

from tf_freqrobust.corruptions import textures
from tf_freqrobust.corruptions.pixels import (
    Generators,
    across_channels,
    luminance,
    resample,
    stack_like,
    streak,
    to_bytes,
    zoom_matrix,
)


def snow(
    images: np.ndarray,
    generators: Generators,
    mean: float,
    std: float,
    zoom: float,
    threshold: float,
    radius: int,
    sigma: float,
    blend: float,
) -> np.ndarray:
    """Whitens the scene and adds falling flakes: enlarged noise, thresholded and streaked."""
    _, height, width, channels = images.shape
    matrix = zoom_matrix(height, width, zoom)

    def flakes(generator: np.random.Generator) -> np.ndarray:
        field = mean + std * resample(
            generator.standard_normal((height, width), np.float32), matrix
        )
        seeds = to_bytes(255 * field * (field >= threshold))
        return streak(seeds, radius, sigma, generator.uniform(-135, -45))

    layer = np.array([flakes(generator) for generator in generators], np.uint16)
    layer = across_channels(layer + layer[:, ::-1, ::-1], channels)
    # Twice the glare, 1.5 grey + 0.5, is a whole number of levels, and integers are faster.
    glare = across_channels(3 * luminance(images)[..., 0].astype(np.uint16) + 255, channels)
    np.maximum(glare, 2 * images.astype(np.uint16), out=glare)
    scene = cv2.addWeighted(
        images.reshape(1, -1), blend, glare.reshape(1, -1), (1 - blend) / 2, 0, dtype=cv2.CV_16U
    )
    return to_bytes(scene.reshape(images.shape) + layer)


def frost(
    images: np.ndarray, generators: Generators, image_weight: float, frost_weight: float
) -> np.ndarray:
    """Blends in a random crop of a frosted pane."""
    _, height, width, channels = images.shape
    panes = textures.frosted_panes(max(height, width), channels)

    def frosted(image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        pane, top, left = generator.integers(np.subtract(panes.shape[:3], (0, height, width)))
        crop = panes[pane, top : top + height, left : left + width]
        return cv2.addWeighted(image, image_weight, crop, frost_weight, 0)

    return stack_like(images, map(frosted, images, generators))


def fog(images: np.ndarray, generators: Generators, strength: float, decay: float) -> np.ndarray:
    """(x + strength cloud) m / (m + strength), where m is the image's largest value."""
    _, height, width, channels = images.shape
    clouds = textures.plasma(generators, max(height, width), decay)[:, :height, :width]
    peaks = images.max(axis=(1, 2, 3), keepdims=True) / np.float32(255)
    foggy = across_channels(255 * strength * clouds, channels)
    foggy += images
    foggy *= peaks / (peaks + strength)
    return to_bytes(foggy)


def brightness(images: np.ndarray, _: Generators, amount: float) -> np.ndarray:
    """Adds to HSV's value. With hue and saturation fixed, that scales all channels alike."""
    channels = images.shape[-1]
    value = images[..., 0]
    for channel in range(1, channels):
        value = np.maximum(value, images[..., channel])
    # Black has no hue to keep. It turns grey, as if it had been the darkest grey.
    lifted = images + across_channels((value == 0).view(np.uint8), channels)
    levels = np.arange(256, dtype=np.float32)
    gains = np.minimum(levels + 255 * amount, 255) / np.maximum(levels, 1)
    scaled = across_channels(gains.take(value), channels)
    scaled *= lifted
    return to_bytes(scaled)
