"""The checks that every image and label passes on its way to a model."""

import numbers
from typing import Any

import numpy as np

ValueRange = tuple[float, float]

# Scaling in float32 can overshoot a bound by a few units in the last place.
RANGE_TOLERANCE = 1e-6


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Returns `value` as an int, or raises unless it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}. Got {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Raises unless `value` is one of `choices`."""
    if value not in list(choices):
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}. Got {value!r}.")


def check_shape(shape: tuple[int, ...]) -> None:
    """Raises unless `shape` is that of one or more channels-last images."""
    if shape[:1] == (0,):
        raise ValueError("`images` is empty. Pass at least one image.")
    if len(shape) != 4 or 0 in shape:
        fix = " Add the missing axis: `images[..., None]` if grey, `images[None]` for one image."
        raise ValueError(
            f"`images` must have shape (count, height, width, channels). Got {shape}."
            + (fix if len(shape) == 3 else "")
        )
    if shape[1] in (1, 3) and shape[3] > 4:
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
        if least < 0:
            fix = (
                "If they are standardised, pass the plain images and move that step into the "
                "model with `fr.models.with_preprocessing`. Otherwise set `value_range`."
            )
        elif 2 < greatest <= 255 and (low, high) == (0, 1):
            fix = "Divide them by 255, or set value_range=(0, 255) if the model expects that."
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
    labels = np.asarray(labels)
    if labels.dtype.kind in "OSUc":
        raise ValueError(
            f"`labels` must be class numbers or one-hot rows. Got dtype {labels.dtype}. "
            "Replace each name with its position in the model's class list."
        )
    labels = labels.astype(np.float64)
    if labels.ndim == 2 and labels.shape[1] > 1:
        labels = _hot_positions(labels, classes)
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
        raise ValueError(
            f"`labels` must be whole numbers {expected}. "
            f"Got {labels[position]:g} at position {position}."
        )
    return labels.astype(np.int32)


def _hot_positions(rows: np.ndarray, classes: int | None) -> np.ndarray:
    # Fewer columns pass: `to_categorical` leaves out the classes above the highest that occurs.
    if classes is not None and rows.shape[1] > classes:
        raise ValueError(
            f"One-hot `labels` must have no more columns than the {classes} classes. Got "
            f"{rows.shape[1]}, so they follow another class list. Encode them by the model's."
        )
    # Smoothed rows pass; rows that name no class or several do not.
    valid = (rows.min(axis=1) >= 0) & (rows.max(axis=1) > 0.5) & (abs(rows.sum(axis=1) - 1) < 0.01)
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
