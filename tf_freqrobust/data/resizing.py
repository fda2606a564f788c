"""Brings pictures of any size and channel count to the shape that a model takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from tf_freqrobust.data import checks, keras_pixels

# (left, top, right, bottom), in pixels of the stored picture.
Box = tuple[float, float, float, float]

METHODS = ("crop", "imagenet", "stretch", "keras")
INTERPOLATIONS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
IMAGENET_CROP_SHARE = 224 / 256
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow and JPEG


@dataclasses.dataclass(frozen=True)
class Resizing:
    """How a stored picture becomes an image of `size` and `channels`. `None` keeps what is stored.

    "crop" scales the picture until it covers `size`, and keeps the centre. "imagenet" scales it
    8/7 times larger than that first: 256 for a size of 224. "stretch" ignores the aspect ratio.
    These three antialias. "keras" stretches as `keras.utils.image_dataset_from_directory` does:
    without antialiasing, to floats that are not rounded. A picture that has the size already keeps
    its values under every method.

    >>> print(Resizing((224, 224), method="imagenet"))
    other sizes scaled to cover 256x256 (bilinear), centre crop 224x224
    """

    size: tuple[int, int] | None = None
    channels: int | None = None
    method: str = "crop"
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        checks.check_choice("channels", self.channels, (None, 1, 3))
        checks.check_choice("resize", self.method, METHODS)
        checks.check_choice("interpolation", self.interpolation, INTERPOLATIONS)

    def __str__(self) -> str:
        if self.size is None:
            return "none"
        size = "{}x{}".format(*self.size)
        if self.method == "keras":
            return f"as Keras' loader, stretched to {size} ({self.interpolation}, no antialiasing)"
        if self.method == "stretch":
            return f"other sizes stretched to {size} ({self.interpolation})"
        cover = "{}x{}".format(*self._cover(self.size))
        return f"other sizes scaled to cover {cover} ({self.interpolation}), centre crop {size}"

    def get_config(self) -> dict[str, Any]:
        """As JSON: the arguments that make `fr.data.load` read images in this way."""
        return {
            "image_size": None if self.size is None else list(self.size),
            "channels": self.channels,
            "resize": self.method,
            "interpolation": self.interpolation,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Resizing":
        """The inverse of `get_config`."""
        size = parse_size(config["image_size"])
        return cls(size, config["channels"], config["resize"], config["interpolation"])

    def _cover(self, size: tuple[int, int]) -> tuple[int, int]:
        share = IMAGENET_CROP_SHARE if self.method == "imagenet" else 1
        return round(size[0] / share), round(size[1] / share)

    def shape_for(self, stored_shape: tuple[int, ...]) -> tuple[int, int, int]:
        """The shape that `apply` gives a picture of `stored_shape`."""
        height, width = self.size or stored_shape[:2]
        return height, width, self.channels or stored_shape[2]

    def apply(self, picture: np.ndarray, box: Box | None = None) -> np.ndarray:
        """Resizes a (height, width, channels) picture, or the part of it in `box`."""
        height, width, channels = self.shape_for(picture.shape)
        if self.method == "keras":
            if box is not None:
                left, top, right, bottom = map(round, box)
                picture = picture[top:bottom, left:right]
            resized = keras_pixels.resize(picture, (height, width), self.interpolation)
            return _with_channels(resized, channels)
        if box is None and picture.shape[:2] != (height, width):
            box = self._central_box(picture.shape[0], picture.shape[1], (height, width))
        if box is not None:
            picture = _resample(picture, box, (width, height), INTERPOLATIONS[self.interpolation])
        return _with_channels(picture, channels)

    def _central_box(self, height: int, width: int, size: tuple[int, int]) -> Box:
        if self.method == "stretch":
            return 0, 0, width, height
        # Rounds as torchvision's Resize and CenterCrop do, which published accuracies assume,
        # but only the part that is kept gets resampled.
        cover_height, cover_width = self._cover(size)
        if cover_height * width >= cover_width * height:
            scaled_height, scaled_width = cover_height, width * cover_height // height
        else:
            scaled_height, scaled_width = height * cover_width // width, cover_width
        top, left = round((scaled_height - size[0]) / 2), round((scaled_width - size[1]) / 2)
        return (
            left * width / scaled_width,
            top * height / scaled_height,
            (left + size[1]) * width / scaled_width,
            (top + size[0]) * height / scaled_height,
        )


def parse_size(image_size: Any) -> tuple[int, int] | None:
    """Returns (height, width) for one number or two."""
    if image_size is None:
        return None
    sides = [image_size] * 2 if np.ndim(image_size) == 0 else list(image_size)
    if len(sides) != 2:
        raise ValueError(f"`image_size` must be a number or (height, width). Got {image_size!r}.")
    return checks.check_count("image_size", sides[0]), checks.check_count("image_size", sides[1])


def _resample(
    picture: np.ndarray, box: Box, size: tuple[int, int], kernel: Image.Resampling
) -> np.ndarray:
    if picture.dtype == np.uint8 and picture.shape[2] == 3:
        return np.asarray(Image.fromarray(picture).resize(size, kernel, box))
    planes = [
        Image.fromarray(plane).resize(size, kernel, box) for plane in picture.transpose(2, 0, 1)
    ]
    resized = np.stack([np.asarray(plane) for plane in planes], axis=-1)
    return resized if picture.dtype == np.uint8 else resized.clip(0, 1)  # bicubic overshoots


def _with_channels(picture: np.ndarray, channels: int) -> np.ndarray:
    stored = picture.shape[2]
    if stored == channels:
        return picture
    if stored == 1:
        return picture.repeat(channels, axis=2)
    if stored != 3:
        raise ValueError(f"`channels`={channels} needs grey or RGB images. Got {stored} channels.")
    grey = (picture @ LUMA_WEIGHTS)[..., None]
    return np.rint(grey).astype(np.uint8) if picture.dtype == np.uint8 else grey.clip(0, 1)
