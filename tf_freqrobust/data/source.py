"""A labelled set of images that is read only when its pixels are asked for."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from tf_freqrobust.data import checks
from tf_freqrobust.data.resizing import Box, Resizing

UNLABELLED = -1
MOST_HELD_OUT = 1000
THREADS = min(16, os.cpu_count() or 1)

Item = TypeVar("Item")
Output = TypeVar("Output")


class Pictures(Protocol):
    """Stored pictures by row: (height, width, channels), uint8 or float32 in [0, 1]."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> np.ndarray: ...


def map_in_threads(function: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """Maps in order. Pillow releases the interpreter lock while it decodes and resamples."""
    # One task a thread: a future for each small image costs more than decoding it.
    length = max(1, -(-len(items) // THREADS))
    parts = [items[start : start + length] for start in range(0, len(items), length)]
    with ThreadPoolExecutor(THREADS) as pool:
        done = pool.map(lambda part: [function(item) for item in part], parts)
        return [output for part in done for output in part]


def scale_pixels(pixels: np.ndarray, value_range: checks.ValueRange) -> np.ndarray:
    """Maps uint8 pixels, or floats in [0, 1], to float32 in `value_range`."""
    low, high = value_range
    if pixels.dtype == np.uint8:
        images = np.divide(pixels, np.float32(255 / (high - low)), dtype=np.float32)
    else:
        images = pixels * np.float32(high - low)
    if (low, high) not in ((0, 1), (0, 255)):
        images = (images + np.float32(low)).clip(np.float32(low), np.float32(high))
    return images


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Source:
    """What `load` returns. It holds the labels and reads pixels on demand, so subsets are free.

    Attributes:
        name: What the user called the data.
        image_shape: (height, width, channels), after resizing.
        labels: One int32 an image; -1 throughout if the data is unlabelled.
        class_names: The name of each label, or `None`.
        origin: Where the images came from and how they were chosen, as JSON.
        pictures: The store of pictures.
        rows: The row of that store for each image.
        resizing: What is done to a stored picture.
        folder: Where the data lies, if its images are files.
        paths: The path of each image, if they are files.

    >>> source = Source.from_arrays(np.zeros((10, 4, 4, 3), np.uint8), np.arange(10))
    >>> [len(part) for part in source.split(0.2)]
    [8, 2]
    """

    name: str
    image_shape: tuple[int, int, int]
    labels: np.ndarray
    class_names: tuple[str, ...] | None
    origin: dict[str, Any]
    pictures: Pictures
    rows: np.ndarray
    resizing: Resizing
    folder: Path | None = None
    paths: np.ndarray | None = None

    @classmethod
    def from_pictures(
        cls,
        pictures: Pictures,
        labels: Any = None,
        *,
        name: str,
        class_names: Sequence[str] | None = None,
        resizing: Resizing | None = None,
        origin: dict[str, Any] | None = None,
    ) -> "Source":
        """Wraps any store of pictures. Without `labels` the source is unlabelled."""
        resizing = resizing or Resizing()
        if not len(pictures):
            raise ValueError(f"{name} holds no images.")
        if labels is None:
            labels, class_names = np.full(len(pictures), UNLABELLED, np.int32), None
        else:
            classes = None if class_names is None else len(class_names)
            labels = checks.check_pairs(pictures, labels, classes)
        return cls(
            name=name,
            image_shape=resizing.shape_for(pictures[0].shape),
            labels=labels,
            class_names=None if class_names is None else tuple(map(str, class_names)),
            origin=origin or {},
            pictures=pictures,
            rows=np.arange(len(pictures)),
            resizing=resizing,
        )

    @classmethod
    def from_arrays(
        cls, images: Any, labels: Any = None, *, name: str = "arrays", **options: Any
    ) -> "Source":
        """Wraps uint8 images (a memory map is not read) or floats in [0, 1].

        `options` are those of `from_pictures`.
        """
        images = checks.with_image_axes(np.asarray(images))
        checks.check_shape(images.shape)
        if images.dtype != np.uint8:
            images = checks.check_images(images).astype(np.float32, copy=False)
        source = cls.from_pictures(images, labels, name=name, **options)
        if source.image_shape[:2] == images.shape[1:3]:
            unresized = dataclasses.replace(source.resizing, size=None)
            return dataclasses.replace(source, resizing=unresized)
        return source

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.image_shape))
        return f"Source({self.name!r}, {len(self)} images of {shape}, {self.classes} classes)"

    @property
    def classes(self) -> int:
        """The number of classes: 0 if unlabelled."""
        return len(self.class_names) if self.class_names else int(self.labels.max()) + 1

    @property
    def provenance(self) -> dict[str, Any]:
        """What a result records about its data."""
        return {
            "name": self.name,
            "count": len(self),
            "image_shape": list(self.image_shape),
            "resizing": str(self.resizing),
            **self.origin,
        }

    def files(self) -> list[str] | None:
        """Each image's file, relative to the data's folder; `None` if the images are not files."""
        if self.paths is None:
            return None
        return [Path(os.path.relpath(path, self.folder)).as_posix() for path in self.paths]

    def fingerprint(self) -> dict[str, Any]:
        """Tells data apart by its labels and 16 of its images, wherever it is stored."""
        pixels = self.pixels(np.linspace(0, len(self) - 1, 16).astype(int))
        digest = hashlib.sha256(self.labels.tobytes() + pixels.tobytes()).hexdigest()[:12]
        return {"count": len(self), "image_shape": list(self.image_shape), "digest": digest}

    def take(self, indices: Any, **origin: Any) -> "Source":
        """The images at `indices` (or a mask or slice), with `origin` added to the provenance."""
        rows = self.rows[indices]
        if not len(rows):
            raise ValueError(f"`indices` must select at least one image of {self.name}. Got none.")
        origin = self.origin | origin
        if "subset" in origin:
            origin["subset"] = origin["subset"] | {"count": len(rows)}
        labels, paths = self.labels[indices], None if self.paths is None else self.paths[indices]
        return dataclasses.replace(self, rows=rows, labels=labels, paths=paths, origin=origin)

    def subset(self, count: int | None, seed: int = 0) -> "Source":
        """`count` images drawn at random, in random order; the source itself if it has no more.

        With one seed, a smaller subset is the start of a larger one.
        """
        if count is None or checks.check_count("count", count) >= len(self):
            return self
        whole = self.origin.get("subset", {}).get("of", len(self))
        record = {"of": whole, "seed": int(seed)}
        return self.take(np.random.default_rng(seed).permutation(len(self))[:count], subset=record)

    def split(self, validation: float | None = None, seed: int = 0) -> tuple["Source", "Source"]:
        """Returns (training, validation): a count or a share of the images, held out at random.

        By default that is a tenth, and at most 1,000. Each class is held out in proportion, and the
        validation part is in random order.
        """
        if validation is None:
            validation = min(MOST_HELD_OUT, max(1, len(self) // 10))
        count = max(1, round(validation * len(self))) if 0 < validation < 1 else validation
        if not 0 < count < len(self) or count != int(count):
            raise ValueError(
                f"`validation` must be a share below 1, or a count, that leaves some of the "
                f"{len(self)} images of {self.name} for training. Got {validation!r}."
            )
        rng = np.random.default_rng(seed)
        by_class = np.lexsort((rng.random(len(self)), self.labels))
        evenly = ((np.arange(count) + 0.5) * len(self) / count).astype(int)
        held_out = rng.permutation(by_class[evenly])
        record = {"held_out": int(count), "of": len(self), "seed": int(seed)}
        return (
            self.take(np.sort(np.delete(by_class, evenly)), part={"name": "training", **record}),
            self.take(held_out, part={"name": "validation", **record}),
        )

    def select_classes(self, labels: Sequence[int]) -> "Source":
        """Only these classes, renumbered from 0 in the order given. Holds classes out for OOD."""
        chosen = checks.class_indices(labels, self.classes).tolist()
        if len(set(chosen)) != len(chosen):
            raise ValueError(f"`labels` must name each class once. Got {chosen}.")
        part = self.take(np.isin(self.labels, chosen), selected_classes=chosen)
        renumbered = np.zeros(self.classes, np.int32)
        renumbered[chosen] = np.arange(len(chosen))
        names = self.class_names and tuple(self.class_names[label] for label in chosen)
        return dataclasses.replace(part, labels=renumbered[part.labels], class_names=names)

    def pixels(
        self, indices: Any = slice(None), box: Callable[[int, int, int], Box] | None = None
    ) -> np.ndarray:
        """Reads the images at `indices` as stored: uint8, or float32 in [0, 1].

        `box(position, height, width)` picks the part of each stored picture to keep.
        """
        rows = self.rows[indices]
        if box is None and (array := self._ready_array()) is not None:
            return array[rows]

        def read(position: int) -> np.ndarray:
            picture = self.pictures[int(rows[position])]
            part = box(position, picture.shape[0], picture.shape[1]) if box else None
            return self.resizing.apply(picture, part)

        return np.stack(map_in_threads(read, range(len(rows))))

    def _ready_array(self) -> np.ndarray | None:
        store = self.pictures
        ready = isinstance(store, np.ndarray) and store.shape[1:] == self.image_shape
        return np.asarray(store) if ready else None

    def arrays(self, value_range: checks.ValueRange = (0, 1)) -> tuple[np.ndarray, np.ndarray]:
        """Reads everything into memory: float32 images in `value_range`, and labels."""
        return scale_pixels(self.pixels(), value_range), self.labels.copy()

    def cached(self, max_bytes: int = 2**31) -> "Source":
        """The same images, decoded and resized once and kept in memory, if they fit `max_bytes`."""
        if self._ready_array() is not None or len(self) * self.pixels([0]).nbytes > max_bytes:
            return self
        return dataclasses.replace(self, pictures=self.pixels(), rows=np.arange(len(self)))
