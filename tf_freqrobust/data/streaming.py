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
        data: `(images, labels)`, a `tf.data.Dataset` of such pairs (batched or not), a
            `keras.utils.PyDataset`, or a `Source`.
        batch_size: Images a batch.
        value_range: A `Source` is scaled into it. Other images are checked against it,
            once a dataset's overshoot from bicubic resizing is clipped.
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

    if is_dataset(data):
        parts = (checked(_as_batch(item, value_range, labelled)) for item in _elements(data))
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
    if _is_tf_dataset(data):
        names = getattr(data, "class_names", None)  # set by keras' image_dataset_from_directory
        images, _ = _images_and_labels(_without_weights(data.element_spec), labelled=False)
        elements = int(data.cardinality())
        is_unbatched = _is_one_image(getattr(images, "shape", ()))
        count = elements if is_unbatched and elements >= 0 else None
        return count, tuple(names) if names else None, {"name": "tf.data.Dataset"}
    if _is_py_dataset(data):
        label_of = getattr(data, "class_indices", None)  # set by keras' flow_from_directory
        names = sorted(label_of, key=label_of.__getitem__) if isinstance(label_of, dict) else None
        return None, tuple(names) if names else None, {"name": "keras.utils.PyDataset"}
    images, _ = _images_and_labels(data, labelled=False)
    shape = checks.with_image_axes(np.asarray(images)).shape
    checks.check_shape(shape)
    return shape[0], None, {"name": "arrays", "count": shape[0], "image_shape": list(shape[1:])}


def checked_arrays(data: Any, value_range: checks.ValueRange, labelled: bool = True) -> Batch:
    """Returns the images of an (images, labels) pair, checked but not copied, and class indices."""
    images, labels = _images_and_labels(data, labelled)
    images = checks.check_images(checks.with_image_axes(np.asarray(images)), value_range)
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


def is_dataset(data: Any) -> bool:
    """Whether `data` is a `tf.data.Dataset` or a `keras.utils.PyDataset`."""
    return _is_tf_dataset(data) or _is_py_dataset(data)


def _is_tf_dataset(data: Any) -> bool:
    return hasattr(data, "as_numpy_iterator")  # isinstance would import TensorFlow for JAX users


def _is_py_dataset(data: Any) -> bool:
    return hasattr(data, "on_epoch_begin")  # isinstance would import Keras and its backend


def _elements(dataset: Any) -> Iterator[Any]:
    """One pass over a dataset of either kind."""
    if _is_tf_dataset(dataset):
        if int(dataset.cardinality()) == TF_INFINITE_CARDINALITY:
            raise ValueError("`data` repeats for ever. Drop `.repeat()`, or add `.take(n)`.")
        return dataset.as_numpy_iterator()
    if getattr(dataset, "num_batches", None) is None:
        raise ValueError("`data` repeats for ever. Give the PyDataset a `__len__` in batches.")
    dataset.on_epoch_begin()
    # By index, since iterating over what `ImageDataGenerator.flow` returns never ends.
    return (dataset[index] for index in range(dataset.num_batches))


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def _images_and_labels(data: Any, labelled: bool) -> tuple[Any, Any]:
    if isinstance(data, Mapping) and "image" in data and ("label" in data or not labelled):
        return data["image"], data.get("label")
    if isinstance(data, tuple | list) and len(data) == 2:
        images, labels = data
        if isinstance(labels, Mapping) and len(labels) == 1:  # keyed by the output's name
            (labels,) = labels.values()
        return _only_input(images), labels
    if not labelled and hasattr(data, "shape"):
        return data, None
    kind = type(data).__name__ + (f" of {len(data)}" if isinstance(data, tuple | list) else "")
    raise ValueError(
        "`data` must be (images, labels), a tf.data.Dataset or keras.utils.PyDataset of such "
        f"pairs, or what `fr.data.load` returns. Got {kind}."
    )


def _only_input(images: Any) -> Any:
    """Unwraps a list or dict of one model input, and refuses several. A list of images passes."""
    if not isinstance(images, Mapping | tuple | list):
        return images
    parts = list(images.values() if isinstance(images, Mapping) else images)
    shapes = [tuple(part.shape) for part in parts if hasattr(part, "shape")]
    ranks = {len(shape) for shape in shapes}
    if not (isinstance(images, Mapping) or 4 in ranks or len(ranks) > 1):
        if len(set(shapes)) > 1:
            first, other = list(dict.fromkeys(shapes))[:2]
            raise ValueError(f"`images` must have one shape. Got {first} and {other}. Resize them.")
        return images
    if len(parts) == 1:
        return parts[0]
    raise ValueError(
        f"`images` must be one array. Got a {type(images).__name__} of {len(parts)} model inputs, "
        f"of shapes {shapes[:4]}, and only one can be attacked. Pass the images alone, with a "
        "model that fills in the rest: `keras.Model(image, model([image, other]))`, where `other` "
        "is computed from `image` or is a constant row for each image."
    )


def _without_weights(element: Any) -> Any:
    """Keras lets a dataset yield sample weights too. Here every image counts once."""
    return element[:2] if isinstance(element, tuple | list) and len(element) == 3 else element


def _is_one_image(shape: Any) -> bool:
    """Whether a shape, in which a dataset may leave sides unknown, is clearly not a batch's."""
    return bool(shape) and len(shape) == 3 and shape[2] in range(checks.MOST_USUAL_CHANNELS + 1)


def _as_batch(element: Any, value_range: checks.ValueRange, labelled: bool) -> tuple[Any, Any]:
    """A dataset's element, which may be one image or a batch, as a batch."""
    images, labels = _images_and_labels(_without_weights(element), labelled)
    images = np.array(images)  # A copy, as a PyDataset may write its next batch over this one.
    has_label_per_row = np.shape(labels)[:1] == images.shape[:1]
    if _is_one_image(images.shape) or (images.ndim < 4 and not has_label_per_row):
        images, labels = images[None], labels if isinstance(labels, Mapping) else [labels]
    return checks.clip_overshoot(images, value_range) if images.size else images, labels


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
