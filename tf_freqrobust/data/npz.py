"""Reads `.npz` files, and the sample that ships with the package."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tf_freqrobust.data import checks, class_lists
from tf_freqrobust.data.request import Request
from tf_freqrobust.data.source import Source

SAMPLE_FILE = Path(__file__).parent / "sample" / "fashion_mnist.npz"
MAX_UNPACKED_BYTES = 16 * 2**30
# Every set of 0-255 pictures has a pixel above this. Standardised and 4-bit ones do not.
ALMOST_BLACK = 16


def read(path: Path, request: Request) -> Source:
    """Reads `images` and `labels`, or `x_train`, `y_train`, `x_test`... as Keras stores them."""
    try:
        arrays, split = _unpack(path, request)
        images, pixel_range = _as_pixels(arrays["images"])
        labels, names = None, None
        if request.labelled:
            labels, names = class_lists.follow_model(*_labels_and_names(arrays), request)
        return Source.from_arrays(
            images,
            labels,
            name=request.name,
            class_names=names,
            resizing=request.resizing,
            origin={"format": "npz", "split": split, "stored_range": pixel_range},
        )
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot use {path}: {error}") from error


def _unpack(path: Path, request: Request) -> tuple[dict[str, np.ndarray], str | None]:
    with zipfile.ZipFile(path) as archive:
        sizes = {item.filename.removesuffix(".npy"): item.file_size for item in archive.infolist()}
    split = None if "images" in sizes else request.split
    keys = {"images": "images", "labels": "labels"}
    if split is not None:
        keys = {"images": f"x_{split}", "labels": f"y_{split}"}
    if not request.labelled:
        del keys["labels"]
    if not sizes.keys() >= set(keys.values()):
        raise ValueError(
            f"it must hold the arrays `images` and `labels`, or `x_{request.split}` and "
            f"`y_{request.split}`. It holds: {class_lists.preview(sizes) or 'nothing'}."
        )
    if request.labelled and "class_names" in sizes:
        keys["class_names"] = "class_names"
    # zipfile stops at the size that the archive declares, so this bounds the memory used.
    unpacked = sum(sizes[key] for key in keys.values())
    if unpacked > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it unpacks to {math.ceil(unpacked / 2**30)} GiB, and the limit is "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB. Store the images in class folders, which stream."
        )
    with np.load(path, allow_pickle=False) as archive:
        return {role: np.asarray(archive[key]) for role, key in keys.items()}, split


def _as_pixels(images: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Returns the images as uint8 or as float32 in [0, 1], and the range that they came in."""
    images = images[..., None] if images.ndim == 3 else checks.with_image_axes(images)
    checks.check_shape(images.shape)
    least, greatest = checks.finite_extremes(images)
    is_whole = images.dtype.kind in "iu"
    if is_whole and least >= 0 and (greatest == 0 or ALMOST_BLACK < greatest <= 255):
        return images.astype(np.uint8, copy=False), [0, 255]
    if least >= -checks.RANGE_TOLERANCE and greatest <= 1 + checks.RANGE_TOLERANCE:
        return images.astype(np.float32, copy=False), [0, 1]
    if least >= 0 and ALMOST_BLACK < greatest <= 255:
        return np.divide(images, 255, dtype=np.float32), [0, 255]
    fix = "Store them unstandardised, and describe the model's preprocessing instead."
    if least >= 0:
        cause = "Read as 0 to 255, they would be almost black. " if greatest <= 255 else ""
        fix = f"{cause}Divide them by the value that stands for white."
    raise ValueError(
        f"`images` must be plain pixels, 0 to 255 or 0 to 1. Got values from {least:g} to "
        f"{greatest:g}. {fix}"
    )


def _labels_and_names(arrays: dict[str, Any]) -> tuple[np.ndarray, tuple[str, ...] | None]:
    labels, names = arrays["labels"], None
    if "class_names" in arrays:
        names = class_lists.as_class_list(arrays["class_names"].astype(str).ravel().tolist())
    if labels.dtype.kind in "SU":
        found, positions = np.unique(labels.astype(str).ravel(), return_inverse=True)
        names = names or class_lists.as_class_list(found.tolist())
        labels = class_lists.positions(found.tolist(), names, "`class_names`")[positions]
    # Without names, it is the model's classes that the labels are checked against.
    return (checks.class_indices(labels, len(names)) if names else labels), names
