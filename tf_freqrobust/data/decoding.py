"""Image files to pixels."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from tf_freqrobust.data import class_lists
from tf_freqrobust.data.request import Request
from tf_freqrobust.data.source import Source, map_in_threads

logger = logging.getLogger(__name__)

# Chosen by a file's content, not its name. Pillow's other formats include some that run programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
MAX_PIXELS = 170_000_000
SIZE_PROBES = 32

File = Path | IO[bytes]


class UnreadableImage(ValueError):
    """An image file that is broken, too large, or in a format that is not read."""


def decode(file: File, channels: int) -> np.ndarray:
    """Returns the upright picture as uint8 (height, width, channels). Alpha is dropped."""
    Image.init()
    with Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"{image.width}x{image.height} is past the limit of {MAX_PIXELS:,} pixels"
            )
        if image.mode == "F":
            raise ValueError("its pixels are floats, whose range is unknown")
        ImageOps.exif_transpose(image, in_place=True)
        picture: Image.Image = image
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            picture = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        elif image.mode == "P":  # a palette with transparency converts only by way of RGBA
            picture = image.convert("RGBA")
        mode = "L" if channels == 1 else "RGB"
        return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))


class EncodedPictures:
    """Pictures that are decoded each time they are read.

    Args:
        names: What to call each picture in a message.
        locate: From a row to its file.
        channels: 1 or 3.
    """

    def __init__(self, names: Sequence[str], locate: Callable[[int], File], channels: int) -> None:
        self.names, self.locate, self.channels = names, locate, channels
        self.only_shape: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: int) -> np.ndarray:
        try:
            picture = decode(self.locate(row), self.channels)
        except Exception as error:  # a damaged file can make a decoder raise nearly anything
            known = not isinstance(error, Image.UnidentifiedImageError)
            reason = str(error) if known else f"it is none of {', '.join(FORMATS)}"
            raise UnreadableImage(
                f"Cannot read the image {self.names[row]}: {reason.rstrip('.')}. "
                "Mend or remove it, or leave such files out with `skip_broken`."
            ) from error
        if self.only_shape not in (None, picture.shape):
            raise ValueError(
                "The images differ in size, so `image_size` must be given. "
                f"{self.names[0]} has shape {self.only_shape}, and "
                f"{self.names[row]} has {picture.shape}."
            )
        return picture

    def require_one_size(self) -> None:
        """Refuses a picture of another size than the first: a few at once, the rest when read."""
        self.only_shape = self[0].shape
        probes = np.unique(np.linspace(0, len(self) - 1, SIZE_PROBES).astype(int)).tolist()
        map_in_threads(lambda row: self[row].shape, probes)

    def without_unreadable(self) -> tuple["EncodedPictures", np.ndarray]:
        """Decodes every picture. Returns those that can be read, and a mask of them."""

        def is_readable(row: int) -> bool:
            try:
                self[row]
            except UnreadableImage:
                return False
            return True

        readable = np.array(map_in_threads(is_readable, range(len(self))))
        if not readable.any():
            raise ValueError(f"None of the images can be read: {class_lists.preview(self.names)}.")
        rows = np.flatnonzero(readable).tolist()
        names = [self.names[row] for row in rows]
        return EncodedPictures(names, lambda at: self.locate(rows[at]), self.channels), readable


def as_source(
    pictures: EncodedPictures,
    labels: np.ndarray | None,
    class_names: class_lists.ClassList | None,
    request: Request,
    origin: dict[str, Any],
) -> Source:
    """Makes a `Source` of encoded pictures, given their labels under the data's own class list."""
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
    if request.resizing.size is None:
        pictures.require_one_size()
    return Source.from_pictures(
        pictures,
        labels,
        name=request.name,
        class_names=class_names,
        resizing=request.resizing,
        origin=origin,
    )
