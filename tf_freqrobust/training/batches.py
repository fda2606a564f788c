"""What a step makes of Keras' batch: class distributions, weights, and its place among replicas."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.distribute import engine

# Added to a seed for each replica. Odd and large, so that no two seeds in use meet.
_SEED_STRIDE = 7_368_787


class Batch(NamedTuple):
    """One replica's part of a batch."""

    images: Tensor
    targets: Tensor
    """(rows, classes) distributions."""
    weights: Tensor
    labels: Tensor
    """As the user spelled them, before any augmentation."""
    count: Tensor
    """The examples on this replica. Zero where its one row is only a stand-in."""
    offset: Tensor
    """The examples on the replicas before this one."""
    total: Tensor
    """The examples on all replicas."""
    copies: int = 1
    """Rows for each example: 2 where the clean half is kept."""
    mixed: bool = False
    """Whether an augmentation has blended the targets."""


@dataclasses.dataclass
class Slot:
    """Keeps a step's variable from Keras' tracking, which would count it among the weights."""

    variable: keras.Variable | None = None


def make_batch(images: Tensor, targets: Tensor, weights: Tensor | None, labels: Tensor) -> Batch:
    """Finds this replica's place in the global batch, and sees that it has at least one row."""
    count = ops.shape(images)[0]
    weights = ops.ones((count,)) if weights is None else ops.reshape(weights, (-1,))
    weights = ops.cast(weights, "float32")
    if engine.replica_count() == 1:
        return Batch(images, targets, weights, labels, count, 0, count)
    counts = ops.cast(from_all_replicas(ops.cast([count], "float32"))[:, 0], "int32")
    is_earlier = ops.arange(engine.replica_count()) < engine.replica_index()
    offset = ops.sum(ops.where(is_earlier, counts, 0))
    # Batch norm of no images is NaN. An empty replica borrows the first image, at no weight.
    first = ops.sum(images[:1], axis=0, keepdims=True)
    first = engine.replica_sum(first * ops.cast(offset == 0, "float32"))
    if not images.shape[0]:
        rows = ops.maximum(count, 1)
        images = ops.concatenate([images, first])[:rows]
        targets = ops.concatenate([targets, ops.one_hot([0], targets.shape[1])])[:rows]
        weights = ops.concatenate([weights, ops.zeros((1,))])[:rows]
    return Batch(images, targets, weights, labels, count, offset, ops.sum(counts))


def from_all_replicas(vector: Tensor) -> Tensor:
    """Stacks every replica's float vector, in the replicas' order."""
    is_mine = ops.arange(engine.replica_count())[:, None] == engine.replica_index()
    return engine.replica_sum(ops.where(is_mine, vector[None], 0.0))


def average_statistics(model: keras.Layer) -> None:
    """Keeps the replicas one model. Each has moved its batch norm's statistics on its own."""
    moving = [w for w in model.non_trainable_weights if w.name.startswith("moving_")]
    if moving and engine.replica_count() > 1:
        means = engine.replica_sum([weight.value / engine.replica_count() for weight in moving])
        for weight, mean in zip(moving, means, strict=True):
            weight.assign(mean)


@contextlib.contextmanager
def own_randomness(seeds: Sequence[keras.Variable]) -> Iterator[None]:
    """Inside, each replica draws its own numbers from these generator states.

    They are mirrored again afterwards, so a checkpoint of one replica holds them all.
    """
    if engine.replica_count() == 1:
        yield
        return
    shift = ops.stack([engine.replica_index() * _SEED_STRIDE, 0])
    for seed in seeds:
        seed.assign(seed.value + ops.cast(shift, seed.dtype))
    yield
    for seed in seeds:
        seed.assign(seed.value - ops.cast(shift, seed.dtype))


def as_targets(labels: Tensor, classes: int) -> Tensor:
    """(n, classes) distributions for labels shaped (n,), (n, 1) or (n, classes).

    A label that is no class gives a row of zeros.
    """
    labels = ops.cast(labels, "float32")
    if _is_one_hot(labels):
        return labels
    return ops.cast(ops.reshape(labels, (-1, 1)) == ops.arange(classes, dtype="float32"), "float32")


def as_labels(targets: Tensor, like: Tensor) -> Tensor:
    """The inverse of `as_targets`, spelled as `like` is. A mixed row gives its main class."""
    if _is_one_hot(like):
        return targets
    classes = ops.cast(ops.argmax(targets, axis=1), like.dtype)
    return classes[:, None] if len(like.shape) == 2 else classes


def is_correct(logits: Tensor, targets: Tensor) -> Tensor:
    """1.0 where the main class has the highest logit, and never where a logit is NaN."""
    agrees = ops.argmax(logits, axis=1) == ops.argmax(targets, axis=1)
    return ops.where(ops.any(ops.isnan(logits), axis=1), 0.0, ops.cast(agrees, "float32"))


def _is_one_hot(labels: Tensor) -> bool:
    return len(labels.shape) == 2 and labels.shape[1] != 1
