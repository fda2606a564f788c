import numpy as np
import pytest
from keras import ops
from PIL import Image, ImageOps

from tf_freqrobust.layers import operations

LEVELS = np.array([0.1, -0.35, 1.23, -1.9, 2.49, -2.51, 2.99], "float32")


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


PILLOW = {
    "autocontrast": lambda image, level: ImageOps.autocontrast(image),
    "equalize": lambda image, level: ImageOps.equalize(image),
    "posterize": lambda image, level: ImageOps.posterize(image, 4 - int(0.4 * abs(level))),
    "solarize": lambda image, level: ImageOps.solarize(image, 256 - int(25.6 * abs(level))),
    "rotate": lambda image, level: image.rotate(int(3 * level), Image.Resampling.BILINEAR),
    "shear_x": lambda image, level: affine(image, 1, 0.03 * level, 0, 0, 1, 0),
    "shear_y": lambda image, level: affine(image, 1, 0, 0, 0.03 * level, 1, 0),
    "translate_x": lambda image, level: affine(image, 1, 0, int(level * image.width / 30), 0, 1, 0),
    "translate_y": lambda image, level: affine(
        image, 1, 0, 0, 0, 1, int(level * image.height / 30)
    ),
}
# Pillow truncates these to whole grey levels, where ours keep the fraction.
TRUNCATED = {"autocontrast", "rotate", "shear_x", "shear_y"}


@pytest.mark.parametrize(
    "shape", [(32, 45, 3), pytest.param((9, 8, 1), marks=pytest.mark.once)], ids=str
)
@pytest.mark.parametrize("operation", operations.OPERATIONS, ids=lambda each: each.__name__)
def test_operation_matches_pillow(rng, operation, shape):
    pixels = rng.integers(0, 256, (len(LEVELS), *shape), dtype="uint8")
    pixels[1] = 77
    pixels[2] = pixels[2] // 3 + 40
    pixels[3] = 255 * (pixels[3] / 255) ** 3
    pixels[4, :5] = 255
    expected = [
        PILLOW[operation.__name__](Image.fromarray(image.squeeze()), float(level))
        for image, level in zip(pixels, LEVELS, strict=True)
    ]
    ours = operation(ops.cast(pixels, "float32") / 255, ops.convert_to_tensor(LEVELS))
    difference = 255 * np.asarray(ours) - np.reshape(expected, pixels.shape)
    assert difference.min() > -0.01
    assert difference.max() < (1.01 if operation.__name__ in TRUNCATED else 0.01)


def test_the_table_holds_all_nine():
    assert sorted(each.__name__ for each in operations.OPERATIONS) == sorted(PILLOW)
