"""Refuses bad images and labels on their way through `fit`, whatever holds them."""

import dataclasses
import itertools
import types
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.data import checks
from tf_freqrobust.distribute import engine
from tf_freqrobust.training.batches import from_all_replicas

KERAS_BATCH_SIZE = 32
_SUM_TOLERANCE = 0.01


@dataclasses.dataclass(frozen=True)
class DataPreview:
    """What can be seen of the data before the first step: all of an array, or one batch."""

    images: np.ndarray
    labels: np.ndarray
    batch_size: int


def preview(x: Any, y: Any, batch_size: int | None) -> tuple[Any, DataPreview]:
    """Looks at `fit`'s data. Also returns what to use for `x`, as a look uses up a generator."""
    if hasattr(x, "shape"):
        if y is None:
            raise ValueError("A trainer needs labels: pass them as `y`. Received: y=None.")
        images = np.asarray(x)
        return x, DataPreview(
            images, np.asarray(y), min(batch_size or KERAS_BATCH_SIZE, len(images))
        )
    if isinstance(x, keras.utils.PyDataset):
        batch = x[0]
    elif isinstance(x, Iterable) and not isinstance(x, tuple | list | dict):
        batch = engine.first_batch(x)
    else:
        raise ValueError(
            "`x` must be an array of images with its labels in `y`, or a dataset or generator of "
            f"batches. Received a {type(x).__name__}. For a Source, pass `*source.arrays()`."
        )
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError(
            "`x` must yield batches of (images, labels) or (images, labels, weights). "
            f"It yielded {'nothing' if batch is None else f'a {type(batch).__name__}'}."
        )
    if isinstance(x, types.GeneratorType):
        x = (each for each in itertools.chain([batch], x))
    images = np.asarray(batch[0])
    return x, DataPreview(images, np.asarray(batch[1]), len(images))


def check_labels(labels: np.ndarray, classes: int) -> None:
    """Raises unless the labels are class numbers, or distributions over the classes."""
    if labels.ndim != 2 or labels.shape[1] == 1:
        checks.class_indices(labels, classes)
    elif labels.shape[1] != classes:
        raise ValueError(
            f"One-hot `labels` must have a column for each of the model's {classes} classes. "
            f"Received shape {labels.shape}."
        )
    elif labels.min() < 0 or not (abs(labels.sum(axis=1) - 1) < _SUM_TOLERANCE).all():
        checks.class_indices(labels, classes)


class Guard(keras.callbacks.Callback):
    """Notes bad input inside the step, and raises outside it. XLA drops a graph's assertions.

    It looks every few steps, since each look waits for the device. Until then, bad pixels are
    clipped, so that they cannot turn the weights to NaN.
    """

    _STEPS_BETWEEN_LOOKS = 32

    def __init__(self, value_range: tuple[float, float]) -> None:
        super().__init__()
        self.value_range = value_range
        # Minus the least pixel, the greatest pixel, and 1 after a bad label.
        self._nothing_seen = np.array([-value_range[0], value_range[1], 0], "float32")
        self._nothing_seen = np.nan_to_num(self._nothing_seen, posinf=0)
        self.worst = keras.Variable(self._nothing_seen, trainable=False, name="worst_input")

    def admit(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Records a batch's extremes, and returns a batch that is safe to train on."""
        images = ops.cast(images, "float32")
        finite = ops.isfinite(images)
        sound = ops.abs(ops.sum(targets, axis=1) - 1) < _SUM_TOLERANCE
        extremes = [
            ops.max(ops.where(finite, -images, np.inf), initial=-np.inf),
            ops.max(ops.where(finite, images, np.inf), initial=-np.inf),
            ops.max(ops.where(sound, 0.0, 1.0), initial=0.0),
        ]
        everywhere = ops.max(from_all_replicas(ops.stack(extremes)), axis=0)
        self.worst.assign(ops.maximum(self.worst.value, everywhere))
        images = ops.clip(ops.where(finite, images, 0.0), *self.value_range)
        return images, ops.where(sound[:, None], targets, 0.0)

    def check(self) -> None:
        """Raises if any batch since the last look was bad."""
        _ = self.model  # On JAX, this brings the variables up to date in mid-epoch.
        negated_least, greatest, bad_label = self.worst.numpy()
        try:
            if not checks.could_be_overshoot(-negated_least, greatest, self.value_range):
                pixels = np.reshape([-negated_least, greatest], (2, 1, 1, 1))
                checks.check_images(pixels, self.value_range)
            if bad_label:
                raise ValueError(
                    "`labels` must be classes of the model, or rows that sum to 1. "
                    "A batch after the first held one that is neither."
                )
        except ValueError:
            self.worst.assign(self._nothing_seen)
            raise

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch % self._STEPS_BETWEEN_LOOKS == 1:
            self.check()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.check()
