"""Training batches as a pure function of (seed, epoch, step), so that a resumed run is exact."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_freqrobust.data import augmentation, checks
from tf_freqrobust.data.source import Source, scale_pixels
from tf_freqrobust.data.streaming import Batch, checked_arrays, is_dataset, prefetch

AUGMENTATIONS = ("crop", "crop_flip", "resized_crop")


class TrainingBatches:
    """Shuffled, augmented batches: as NumPy arrays, or as a `tf.data.Dataset` of the same ones.

    Args:
        data: A `Source`, which is scaled into `value_range`, or `(images, labels)` that lie in it.
        batch_size: Images a step, over all shards together.
        seed: With the epoch, decides the order and every crop and flip.
        augment: `None`; "crop" (pad with black, then crop); "crop_flip" (the CIFAR recipe); or
            "resized_crop" (the ImageNet recipe: a random part of the stored picture, and a flip).
        padding: Pixels of padding. By default an eighth of the shorter side: 4 at 32 px.
        value_range: The range of the images that come out.
        shard: (index, count). Each shard gets its consecutive share of every batch, and reads
            only that.
        drop_remainder: Leave out the images of a short last batch, which are others each epoch,
            so that every step has one shape.

    >>> data = np.zeros((10, 8, 8, 3)), np.arange(10)
    >>> batches = TrainingBatches(data, batch_size=4, augment="crop_flip")
    >>> [images.shape for images, _ in batches.epoch(0)]
    [(4, 8, 8, 3), (4, 8, 8, 3)]
    """

    def __init__(
        self,
        data: Any,
        batch_size: int,
        *,
        seed: int = 0,
        augment: str | None = None,
        padding: int | None = None,
        value_range: checks.ValueRange = (0, 1),
        shard: tuple[int, int] = (0, 1),
        drop_remainder: bool = True,
    ) -> None:
        checks.check_choice("augment", augment, (None, *AUGMENTATIONS))
        self.batch_size = checks.check_count("batch_size", batch_size)
        self.seed = checks.check_count("seed", seed, minimum=0)
        self.augment, self.value_range = augment, value_range
        self.shard, self.drop_remainder = shard, drop_remainder
        self.source = data if isinstance(data, Source) else _as_source(data, value_range)
        if not self.source.classes:
            raise ValueError(f"`data` must have labels. {self.source.name} has none.")
        if not 0 <= shard[0] < shard[1]:
            raise ValueError(f"`shard` must be (index, count) with index < count. Got {shard}.")
        if batch_size % shard[1]:
            raise ValueError(
                f"`batch_size` must be a multiple of the {shard[1]} workers. Got {batch_size}."
            )
        if not len(self):
            raise ValueError(
                f"`batch_size` must be at most the {len(self.source)} training images. "
                f"Got {batch_size}."
            )
        if padding is None:
            padding = augmentation.default_padding(self.source.image_shape)
        self.padding = checks.check_count("padding", padding, minimum=0)
        # Two epochs are kept, as one prefetching thread may be an epoch ahead of another.
        self._order = functools.lru_cache(maxsize=2)(self._shuffle)

    def __len__(self) -> int:
        """Steps an epoch."""
        whole, remainder = divmod(len(self.source), self.batch_size)
        return whole + 1 if remainder and not self.drop_remainder else whole

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, epoch, 0]).permutation(len(self.source))

    def batch(self, epoch: int, step: int) -> Batch:
        """This shard's (float32 images, int32 labels) of one step. Both count from 0."""
        if not 0 <= step < len(self):
            raise ValueError(f"`step` must be from 0 to {len(self) - 1}. Got {step}.")
        indices = self._order(epoch)[step * self.batch_size :][: self.batch_size]
        # Drawn for the whole batch, so that an image's crop does not depend on the sharding.
        rng = np.random.default_rng([self.seed, epoch, step + 1])
        draws = rng.random((len(indices), augmentation.DRAWS))
        shard_index, shard_count = self.shard
        share = np.array_split(np.arange(len(indices)), shard_count)[shard_index]
        pixels = self._augmented(indices[share], draws[share])
        return scale_pixels(pixels, self.value_range), self.source.labels[indices[share]]

    def _augmented(self, indices: np.ndarray, draws: np.ndarray) -> np.ndarray:
        if not len(indices):
            return np.zeros((0, *self.source.image_shape), np.uint8)
        if self.augment == "resized_crop":
            pixels = self.source.pixels(
                indices, lambda at, height, width: augmentation.random_box(draws[at], height, width)
            )
            return augmentation.flip(pixels, draws)
        pixels = self.source.pixels(indices)
        if self.augment is not None:
            pixels = augmentation.pad_crop(pixels, draws, self.padding)
        return augmentation.flip(pixels, draws) if self.augment == "crop_flip" else pixels

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """The batches of one epoch, made ahead in a thread."""
        return self.repeat(epoch, epochs=epoch + 1)

    def repeat(self, initial_epoch: int = 0, epochs: int | None = None) -> Iterator[Batch]:
        """The batches from `initial_epoch` up to `epochs`, or for ever, made ahead in a thread.

        Pass it to `fit` with `steps_per_epoch=len(batches)` and the same `initial_epoch`.
        """
        first = initial_epoch * len(self)
        numbers = itertools.count(first) if epochs is None else range(first, epochs * len(self))
        return prefetch(self._numbered_batch, numbers)

    def dataset(self, initial_epoch: int = 0, epochs: int | None = None) -> Any:
        """What `repeat` yields, as a `tf.data.Dataset` that makes several batches at once."""
        import tensorflow as tf

        rows = self.batch_size // self.shard[1] if self.drop_remainder else None

        def load(number: Any) -> tuple[Any, Any]:
            images, labels = tf.numpy_function(
                self._numbered_batch, [number], (tf.float32, tf.int32)
            )
            images = tf.ensure_shape(images, (rows, *self.source.image_shape))
            return images, tf.ensure_shape(labels, (rows,))

        numbers = tf.data.Dataset.counter(initial_epoch * len(self))
        if epochs is not None:
            numbers = numbers.take(max(0, epochs - initial_epoch) * len(self))
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        # The autotuner's thread delays the end of an epoch, by up to as long as the epoch took.
        options.autotune.enabled = False
        batches = numbers.map(load, num_parallel_calls=2, deterministic=True)
        return batches.prefetch(2).with_options(options)

    def _numbered_batch(self, number: int) -> Batch:
        return self.batch(*divmod(int(number), len(self)))


def _as_source(data: Any, value_range: checks.ValueRange) -> Source:
    if is_dataset(data):
        raise ValueError(
            "`data` must be (images, labels) or what `fr.data.load` returns, so that its images "
            f"can be drawn in any order. Got a {type(data).__name__}. Load its files with "
            "`fr.data.load`, or pass it to a trainer's `fit` as it is."
        )
    images, labels = checked_arrays(data, value_range)
    low, high = value_range
    if images.dtype != np.uint8 or (low, high) != (0, 255):
        images = images.astype(np.float32, copy=False)
        if (low, high) != (0, 1):
            images = ((images - low) / (high - low)).clip(0, 1)
    return Source.from_arrays(images, labels)
