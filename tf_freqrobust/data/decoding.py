"""Image files to pixels."""

import contextlib
import copy
import dataclasses
import functools
import io
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, JpegImagePlugin

from tf_freqrobust.data import class_lists, keras_pixels
from tf_freqrobust.data.request import Request
from tf_freqrobust.data.resizing import Resizing
from tf_freqrobust.data.source import Source, map_in_threads

logger = logging.getLogger(__name__)

# Chosen by a file's content, not its name. Pillow's other formats include some that run programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
MAX_PIXELS = 170_000_000
PROBES = 32
SKIP_ADVICE = " Mend or remove it, or leave such files out with `skip_broken`."

# Data of 14 bits or fewer in a 16-bit file stays below this level of 255.
DIM_LEVEL = 64
# A picture is blank without its alpha if a twentieth of it or more is transparent, and less than
# a twentieth of the rest differs from the colour of that ground by over 16 levels.
LEAST_GROUND_SHARE, LEAST_VISIBLE_SHARE, LEAST_CONTRAST = 0.05, 0.05, 16

File = Path | io.BytesIO
BinaryFile = io.BufferedReader | io.BytesIO


class UnreadableImage(ValueError):
    """An image file that is broken, too large, in a format that is not read, or would be blank."""


def _open_image(file: BinaryFile) -> ImageFile.ImageFile:
    Image.init()
    image = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_PIXELS:,} pixels")
    return image


def _has_deep_pixels(image: ImageFile.ImageFile) -> bool:
    """Whether an image that is not yet loaded stores 16 or 32 bits a channel."""
    # Pillow gives 16-bit colour an 8-bit mode. Only the decoder's raw mode, as "RGB;16B", tells.
    return image.mode.startswith("I") or bool(re.search(";16[BLN]", str(image.tile)))


def _as_8_bit(image: Image.Image, channels: int) -> np.ndarray:
    """Returns uint8 (height, width, channels). Alpha is dropped."""
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):  # Pillow's `convert` would clip these to white.
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65535:
            raise ValueError(
                f"its pixels run from {values.min()} to {values.max()}, outside 0 to 65,535, "
                "so their range is unknown"
            )
        image = Image.fromarray((values >> 8).astype(np.uint8))
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        _check_visible_without_alpha(np.asarray(image))
    mode = "L" if channels == 1 else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _check_visible_without_alpha(rgba: np.ndarray) -> None:
    """Refuses shapes that have the colour hidden in their transparent ground, usually black."""
    is_ground = rgba[..., 3] == 0
    if not LEAST_GROUND_SHARE <= is_ground.mean() < 1:
        return
    ground_colour = rgba[is_ground, :3].mean(axis=0)
    contrast = abs(rgba[~is_ground, :3] - ground_colour).max(axis=1)
    if (contrast > LEAST_CONTRAST).mean() < LEAST_VISIBLE_SHARE:
        raise ValueError(
            "only transparency sets its shapes apart from their ground, so it would be blank once "
            "alpha is dropped. Save it on the background that the model expects, such as white"
        )


class EncodedPictures:
    """Pictures that are decoded each time they are read.

    Args:
        names: What to call each picture in a message.
        locate: From a row to its file.
        channels: 1 or 3.
        like_keras: Decode as Keras' loader does: JPEG by the fast transform, and EXIF ignored.
    """

    def __init__(
        self,
        names: Sequence[str],
        locate: Callable[[int], File],
        channels: int,
        like_keras: bool = False,
    ) -> None:
        self.names, self.locate = names, locate
        self.channels, self.like_keras = channels, like_keras
        self.only_shape: tuple[int, ...] | None = None

    @classmethod
    def from_files(cls, files: Sequence[str], resizing: Resizing) -> "EncodedPictures":
        """The pictures in `files`, which are still found after a change of directory."""
        start, like_keras = Path.cwd(), resizing.method == "keras"
        return cls(files, lambda row: start / files[row], resizing.channels or 3, like_keras)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: int) -> np.ndarray:
        try:
            picture, is_deep = self._decode(row)
            if is_deep and picture.max() < DIM_LEVEL and not self._fills_16_bits:
                raise ValueError(
                    "it stores 16 or 32 bits a pixel but uses 14 or fewer, as 12-bit or 0-255 data "
                    "does, so it would be almost black. Scale it to 0-255 and save it with 8 bits"
                )
        except ImportError:
            raise
        except Exception as error:  # a damaged file can make a decoder raise nearly anything
            known = not isinstance(error, Image.UnidentifiedImageError)
            reason = str(error) if known else f"it is none of {', '.join(FORMATS)}"
            raise UnreadableImage(
                f"Cannot read the image {self.names[row]}: {reason.rstrip('.')}.{SKIP_ADVICE}"
            ) from error
        if self.only_shape not in (None, picture.shape):
            raise ValueError(
                "The images differ in size, so `image_size` must be given. "
                f"{self.names[0]} has shape {self.only_shape}, and "
                f"{self.names[row]} has {picture.shape}."
            )
        return picture

    def open(self, row: int) -> BinaryFile:
        """The stored bytes of one picture."""
        file = self.locate(row)
        if not isinstance(file, Path):
            return file
        if not file.is_file():  # Opening a pipe would wait for ever.
            raise FileNotFoundError("there is no such file")
        return file.open("rb")

    def _decode(self, row: int) -> tuple[np.ndarray, bool]:
        """Returns uint8 (height, width, channels), and whether the file has more than 8 bits."""
        with self.open(row) as file, _open_image(file) as image:
            if self.like_keras and isinstance(image, JpegImagePlugin.JpegImageFile):
                return keras_pixels.decode_jpeg(file, image, self.channels), False
            is_deep = _has_deep_pixels(image)
            if not self.like_keras:
                ImageOps.exif_transpose(image, in_place=True)
            return _as_8_bit(image, self.channels), is_deep

    def _probe_rows(self) -> list[int]:
        return np.unique(np.linspace(0, len(self) - 1, PROBES).astype(int)).tolist()

    @functools.cached_property
    def _fills_16_bits(self) -> bool:
        """Whether some 16-bit picture is bright. If so, the dim ones are just dark scenes."""
        for row in self._probe_rows():
            with contextlib.suppress(Exception):  # A broken file is named when its turn comes.
                picture, is_deep = self._decode(row)
                if is_deep and picture.max() >= DIM_LEVEL:
                    return True
        return False

    def require_one_size(self) -> tuple[int, int]:
        """Returns the first picture's size, and refuses others: a few now, the rest when read."""
        self.only_shape = shape = self[0].shape
        map_in_threads(lambda row: self[row].shape, self._probe_rows())
        return shape[0], shape[1]

    def without_unreadable(self) -> tuple["EncodedPictures", np.ndarray]:
        """Decodes every picture. Returns those that can be read, and a mask of them."""

        def problem(row: int) -> str:
            try:
                self[row]
            except UnreadableImage as error:
                return str(error).removesuffix(SKIP_ADVICE)
            return ""

        problems = map_in_threads(problem, range(len(self)))
        readable = np.array([not found for found in problems])
        if not readable.any():
            raise ValueError(f"None of the images can be read. {problems[0]}")
        rows = np.flatnonzero(readable).tolist()
        kept = copy.copy(self)
        kept.names = [self.names[row] for row in rows]
        kept.locate = lambda at: self.locate(rows[at])
        return kept, readable


def as_source(
    pictures: EncodedPictures,
    labels: np.ndarray | None,
    class_names: class_lists.ClassList | None,
    request: Request,
    origin: dict[str, Any],
    folder: Path | None = None,
) -> Source:
    """Makes a `Source` of encoded pictures, given their labels under the data's own class list.

    `folder` is where the data lies, if the pictures are files.
    """
    if labels is not None:
        labels, class_names = class_lists.follow_model(labels, class_names, request)
    if request.skip_broken:
        names = pictures.names
        pictures, readable = pictures.without_unreadable()
        labels = None if labels is None else labels[readable]
        skipped = [names[row] for row in np.flatnonzero(~readable).tolist()]
        origin = {**origin, "skipped": skipped}
        if skipped:
            logger.warning("Left out %d broken images: %s", len(skipped), ", ".join(skipped[:20]))
    resizing = request.resizing
    if resizing.size is None:
        size = pictures.require_one_size()
        if pictures.like_keras:  # The provenance must not say "none", as the decoding differs.
            resizing = dataclasses.replace(resizing, size=size)
    source = Source.from_pictures(
        pictures,
        labels,
        name=request.name,
        class_names=class_names,
        resizing=resizing,
        origin=origin,
    )
    if folder is None:
        return source
    return dataclasses.replace(source, folder=folder, paths=np.array(pictures.names, object))
