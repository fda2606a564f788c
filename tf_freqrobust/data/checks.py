"""The checks that every image and label passes on its way to a model."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

ValueRange = tuple[float, float]

# Scaling in float32 can overshoot a bound by a few units in the last place.
RANGE_TOLERANCE = 1e-6
# Bicubic resizing rings at edges. As shares of the images' contrast: it overshoots by 0.28 at
# worst, and by little on average, since most pixels lie away from an edge.
MOST_OVERSHOOT, MOST_MEAN_OVERSHOOT = 0.3, 0.01
MOST_USUAL_CHANNELS = 4


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Returns `value` as an int, or raises unless it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}. Got {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Raises unless `value` is one of `choices`."""
    if value not in list(choices):
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}. Got {value!r}.")


def with_image_axes(images: np.ndarray) -> np.ndarray:
    """Views (N, 28, 28) and (N, 784), as MNIST is often held, as (N, 28, 28, 1).

    Other shapes are left for `check_shape`. So is (28, 28, 3), which is probably one image.

    >>> with_image_axes(np.zeros((5, 784))).shape
    (5, 28, 28, 1)
    """
    if images.ndim == 3 and images.shape[2] > MOST_USUAL_CHANNELS:
        return images[..., None]
    if images.ndim == 2 and (side := math.isqrt(images.shape[1])) ** 2 == images.shape[1]:
        return images.reshape(len(images), side, side, 1)
    return images


def check_shape(shape: tuple[int, ...]) -> None:
    """Raises unless `shape` is that of one or more channels-last images."""
    if shape[:1] == (0,):
        raise ValueError("`images` is empty. Pass at least one image.")
    if len(shape) != 4 or 0 in shape:
        fixes = {
            2: " Give flat images their axes: `images.reshape(-1, height, width, channels)`.",
            3: " Add the missing axis: `images[..., None]` if grey, `images[None]` for one image.",
        }
        raise ValueError(
            f"`images` must have shape (count, height, width, channels). Got {shape}."
            + fixes.get(len(shape), "")
        )
    if shape[1] in (1, 3) and shape[3] > MOST_USUAL_CHANNELS:
        raise ValueError(
            f"`images` must have their channels last. Got shape {shape}, which has them first. "
            "Pass `images.transpose(0, 2, 3, 1)`, and start a channels-first model with "
            "`keras.layers.Permute((3, 1, 2))`."
        )


def finite_extremes(images: np.ndarray) -> ValueRange:
    """Returns the least and the greatest pixel value, or raises if they are not finite numbers."""
    if images.dtype.kind in "OSUc":
        raise ValueError(f"`images` must hold real numbers. Got dtype {images.dtype}.")
    least, greatest = float(images.min()), float(images.max())
    if not np.isfinite([least, greatest]).all():
        raise ValueError("`images` must be finite. Got NaN or infinity; mend or drop those images.")
    return least, greatest


def could_be_overshoot(least: float, greatest: float, value_range: ValueRange) -> bool:
    """Whether bicubic resizing of images in `value_range` could have given these extremes.

    >>> could_be_overshoot(-4.1, 257.5, (0, 255)), could_be_overshoot(-2.1, 2.6, (0, 255))
    (True, False)
    """
    low, high = value_range
    contrast = min(greatest, high) - max(least, low)
    return max(low - least, greatest - high) <= MOST_OVERSHOOT * contrast


def clip_overshoot(images: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Clips what bicubic resizing put outside `value_range`. Leaves a wrong range to be refused."""
    least, greatest = finite_extremes(images)
    low, high = value_range
    if low <= least <= greatest <= high or not could_be_overshoot(least, greatest, value_range):
        return images
    images = images.astype(np.float32, copy=False)
    clipped = images.clip(low, high)
    is_slight = abs(images - clipped).mean() <= MOST_MEAN_OVERSHOOT * np.ptp(clipped)
    return clipped if is_slight else images


def check_images(images: Any, value_range: ValueRange = (0, 1)) -> np.ndarray:
    """Returns `images` as an array, neither copied nor cast, if they are fit to be attacked.

    >>> check_images(np.full((1, 2, 2, 3), 200), value_range=(0, 255)).shape
    (1, 2, 2, 3)
    """
    images = np.asarray(images)
    check_shape(images.shape)
    least, greatest = finite_extremes(images)
    low, high = value_range
    slack = RANGE_TOLERANCE * (high - low)
    if least < low - slack or greatest > high + slack:
        if could_be_overshoot(least, greatest, value_range):
            fix = (
                f"Clip them with `images.clip({low:g}, {high:g})` if resizing overshot, or set "
                "`value_range` to the range that the model expects."
            )
        elif (
            (low, high) == (0, 1) and greatest > 2 and could_be_overshoot(least, greatest, (0, 255))
        ):
            fix = "Divide them by 255, or set value_range=(0, 255) if the model expects that."
        elif least < 0:
            fix = (
                "If they are standardised, pass the plain images and move that step into the "
                "model with `fr.models.with_preprocessing`. Otherwise set `value_range`."
            )
        else:
            fix = "Clip them, or set `value_range` to the range that the model expects."
        raise ValueError(
            f"`images` must lie in value_range=({low:g}, {high:g}). "
            f"Got values from {least:g} to {greatest:g}. {fix}"
        )
    return images


def class_indices(labels: Any, classes: int | None = None) -> np.ndarray:
    """Returns int32 class indices for labels shaped (N,), (N, 1) or one-hot, of any numeric type.

    With `classes`, a label of that number or more is refused, and so are wider one-hot rows.

    >>> class_indices([[0.0, 1.0], [1.0, 0.0]]).tolist()
    [1, 0]
    """
    if isinstance(labels, Mapping):
        raise ValueError(
            f"`labels` must be those of one output. Got a dict of {list(labels)}. "
            "Pass only the entry for the output that is to be measured."
        )
    labels = np.asarray(labels)
    if labels.dtype.kind in "OSUc":
        raise ValueError(
            f"`labels` must be class numbers or one-hot rows. Got dtype {labels.dtype}. "
            "Replace each name with its position in the model's class list."
        )
    labels = labels.astype(np.float64)
    if labels.ndim == 2 and labels.shape[1] > 1:
        labels = _one_hot_to_indices(labels, classes)
    elif labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim != 1:
        raise ValueError(
            f"`labels` must have shape (N,), (N, 1) or (N, classes). Got {labels.shape}."
        )
    limit = np.iinfo(np.int32).max if classes is None else classes
    valid = (labels >= 0) & (labels < limit) & (labels == np.round(labels))
    if not valid.all():
        position = int(np.argmin(valid))
        expected = "from 0 up" if classes is None else f"from 0 to {classes - 1}"
        counts_from_one = labels.min() >= 1 and labels.max() == classes
        raise ValueError(
            f"`labels` must be whole numbers {expected}. "
            f"Got {labels[position]:g} at position {position}."
            + (" If they count from 1, subtract 1." if counts_from_one else "")
        )
    return labels.astype(np.int32)


def _one_hot_to_indices(rows: np.ndarray, classes: int | None) -> np.ndarray:
    hot_counts = rows.sum(axis=1)
    if np.isin(rows, (0, 1)).all() and hot_counts.max(initial=0) > 1:
        row = int(hot_counts.argmax())
        raise ValueError(
            f"`labels` must be one-hot, with one class an image. Row {row} marks "
            f"{hot_counts[row]:g}, as multi-label data does. Measure one label k at a time: pass "
            "`labels[:, k]`, and the model `keras.Model(model.inputs, model.outputs[0][:, k:k+1])`."
        )
    # Fewer columns pass: `to_categorical` leaves out the classes above the highest that occurs.
    if classes is not None and rows.shape[1] > classes:
        raise ValueError(
            f"One-hot `labels` must have no more columns than the {classes} classes. Got "
            f"{rows.shape[1]}, so they follow another class list. Encode them by the model's."
        )
    # Smoothed rows pass; rows that name no class or several do not.
    valid = (rows.min(axis=1) >= 0) & (rows.max(axis=1) > 0.5) & (abs(hot_counts - 1) < 0.01)
    if not valid.all():
        position = int(np.argmin(valid))
        raise ValueError(
            f"`labels` of shape {rows.shape} must be one-hot, with one class a row. "
            f"Got {np.array2string(rows[position], threshold=12)} in row {position}."
        )
    return rows.argmax(axis=1)


def check_pairs(images: Any, labels: Any, classes: int | None = None) -> np.ndarray:
    """Returns `class_indices(labels, classes)` if there is one for each image."""
    indices = class_indices(labels, classes)
    if len(indices) != len(images):
        raise ValueError(
            f"`labels` must hold one label an image. Got {len(indices)} for {len(images)} images."
        )
    return indices
