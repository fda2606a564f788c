"""One way through any kind of data: checked batches of a fixed size, in order."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from tf_freqrobust.data import checks
from tf_freqrobust.data.source import UNLABELLED, Source, scale_pixels

Batch = tuple[np.ndarray, np.ndarray]
Item = TypeVar("Item")

TF_INFINITE_CARDINALITY = -1


def stream(
    data: Any,
    batch_size: int,
    value_range: checks.ValueRange = (0, 1),
    *,
    labelled: bool = True,
    keep_one_hot: bool = False,
) -> Iterator[Batch]:
    """Yields (float32 images, int32 labels) in order; only the last batch may be short.

    Args:
        data: `(images, labels)`, a `tf.data.Dataset` of such pairs (batched or not), or a `Source`.
        batch_size: Images a batch.
        value_range: A `Source` is scaled into it. Other images are checked against it.
        labelled: If false, labels may be missing or of any kind, and -1 stands in for them.
        keep_one_hot: Leaves one-hot labels as rows, so that their width can be checked too.

    >>> [len(labels) for _, labels in stream((np.zeros((5, 8, 8, 3)), np.arange(5)), 2)]
    [2, 2, 1]
    """
    batch_size = checks.check_count("batch_size", batch_size)

    def checked(pair: Any) -> Batch:
        images, labels = checked_arrays(pair, value_range, labelled)
        if labelled and keep_one_hot:
            given = np.array(_images_and_labels(pair, labelled)[1])
            labels = given if given.size > labels.size else labels
        return images, labels

    if _is_dataset(data):
        if int(data.cardinality()) == TF_INFINITE_CARDINALITY:
            raise ValueError("`data` repeats for ever. Drop `.repeat()`, or add `.take(n)`.")
        parts = (checked(_as_batch(item, labelled)) for item in data.as_numpy_iterator())
        return rebatch(parts, batch_size)
    if isinstance(data, Source):
        labels = data.labels if labelled else np.full_like(data.labels, UNLABELLED)
        return prefetch(
            lambda part: (scale_pixels(data.pixels(part), value_range), labels[part].copy()),
            _slices(len(data), batch_size),
        )
    images, labels = checked(data)
    slices = _slices(len(images), batch_size)
    return ((images[part].astype(np.float32), labels[part]) for part in slices)


def describe(data: Any) -> tuple[int | None, tuple[str, ...] | None, dict[str, Any]]:
    """Returns (image count, class names, provenance), with `None` for what only reading can tell.

    >>> describe((np.zeros((5, 8, 8, 3)), np.arange(5)))
    (5, None, {'name': 'arrays', 'count': 5, 'image_shape': [8, 8, 3]})
    """
    if isinstance(data, Source):
        return len(data), data.class_names, data.provenance
    if _is_dataset(data):
        names = getattr(data, "class_names", None)  # set by keras' image_dataset_from_directory
        images, _ = _images_and_labels(data.element_spec, labelled=False)
        elements = int(data.cardinality())
        count = elements if images.shape.rank == 3 and elements >= 0 else None
        return count, tuple(names) if names else None, {"name": "tf.data.Dataset"}
    images, _ = _images_and_labels(data, labelled=False)
    shape = tuple(int(side) for side in np.shape(images))
    checks.check_shape(shape)
    return shape[0], None, {"name": "arrays", "count": shape[0], "image_shape": list(shape[1:])}


def checked_arrays(data: Any, value_range: checks.ValueRange, labelled: bool = True) -> Batch:
    """Returns the images of an (images, labels) pair, checked but not copied, and class indices."""
    images, labels = _images_and_labels(data, labelled)
    images = checks.check_images(images, value_range)
    if not labelled:
        return images, np.full(len(images), UNLABELLED, np.int32)
    return images, checks.check_pairs(images, labels)


def prefetch(
    make: Callable[[Item], Batch], items: Iterable[Item], ahead: int = 2
) -> Iterator[Batch]:
    """Yields `make(item)` in order, while a thread makes the next ones."""
    pending: collections.deque[Future[Batch]] = collections.deque()
    pool = ThreadPoolExecutor(1)
    try:
        for item in items:
            pending.append(pool.submit(make, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _is_dataset(data: Any) -> bool:
    return hasattr(data, "as_numpy_iterator")  # isinstance would import TensorFlow for JAX users


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def _images_and_labels(data: Any, labelled: bool) -> tuple[Any, Any]:
    if isinstance(data, Mapping) and "image" in data and ("label" in data or not labelled):
        return data["image"], data.get("label")
    if isinstance(data, tuple | list) and len(data) == 2:
        return data[0], data[1]
    if not labelled and hasattr(data, "shape"):
        return data, None
    kind = type(data).__name__ + (f" of {len(data)}" if isinstance(data, tuple | list) else "")
    raise ValueError(
        "`data` must be (images, labels), a tf.data.Dataset of such pairs, or what `fr.data.load` "
        f"returns. Got {kind}."
    )


def _as_batch(item: Any, labelled: bool) -> tuple[Any, Any]:
    images, labels = _images_and_labels(item, labelled)
    # A batch of grey images without a channel axis has rank 3 too: leave it to be refused.
    if np.ndim(images) == 3 and (images.shape[2] <= 4 or np.shape(labels)[:1] != images.shape[:1]):
        return images[None], [labels]
    return images, labels


def rebatch(parts: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Cuts and joins batches of one image shape into batches of `size`."""
    held: list[Batch] = []
    count, shape = 0, None
    for images, labels in parts:
        shape = shape or images.shape[1:]
        if images.shape[1:] != shape:
            raise ValueError(
                f"`data` must hold images of one shape. Got {shape} and {images.shape[1:]}. "
                "Resize them in the dataset's `map`."
            )
        while len(images):
            room = size - count
            held.append((images[:room], labels[:room]))
            count += len(images[:room])
            images, labels = images[room:], labels[room:]
            if count == size:
                yield _join(held)
                held, count = [], 0
    if shape is None:
        raise ValueError("`data` is empty. Pass at least one image.")
    if held:
        yield _join(held)


def _join(parts: list[Batch]) -> Batch:
    images, labels = zip(*parts, strict=True)
    return np.concatenate(images).astype(np.float32, copy=False), np.concatenate(labels)
