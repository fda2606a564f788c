"""Reads image classification sets that TensorFlow Datasets has prepared."""

import contextlib
import io
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tf_freqrobust.data import class_lists, decoding
from tf_freqrobust.data.request import Request
from tf_freqrobust.data.source import Source

# A TFRecord is its length and a checksum, then the payload and another checksum.
RECORD_HEADER_BYTES = 12
RECORD_FOOTER_BYTES = 4


class _Unlabelled(Exception):
    """Stops the reading of a split at its first image without a label."""


def read(request: Request, data_dir: str | os.PathLike[str] | None, download: bool) -> Source:
    """Indexes one split in a single pass. Images are then read from its files in any order."""
    builder = _builder(request.name, os.fspath(data_dir) if data_dir else None, download)
    info = builder.info
    image_key = _feature(info, "Image", "image", request)
    label_key = _feature(info, "ClassLabel", "label", request) if request.labelled else None
    splits = [request.split]
    if request.split == "test" and "validation" in info.splits:
        # As for ImageNet, where the test split has no labels and papers report on validation.
        splits = ["test", "validation"] if "test" in info.splits else ["validation"]
    for split in splits:
        with contextlib.suppress(_Unlabelled):
            fetch, labels = _index(builder, split, label_key)
            break
    else:
        raise ValueError(f"The {split!r} split of {request.name} has no labels. Use another.")
    pictures = decoding.EncodedPictures(
        [f"{split}[{row}] of {request.name}" for row in range(len(labels))],
        lambda row: io.BytesIO(_fields(fetch(row))[image_key].bytes_list.value[0]),
        channels=request.resizing.channels or (1 if info.features[image_key].shape[2] == 1 else 3),
        like_keras=request.resizing.method == "keras",
    )
    origin = {"format": "tfds", "split": split, "version": info.full_name}
    if label_key is None:
        return decoding.as_source(pictures, None, None, request, origin)
    names = tuple(info.features[label_key].names)
    # TFDS calls classes "0", "1" and so on when it has no names for them.
    are_placeholders = names == tuple(map(str, range(len(names))))
    listed = request.class_names or ()
    if are_placeholders and len(listed) == len(names) and set(listed) != set(names):
        names = listed
    return decoding.as_source(pictures, np.array(labels), names, request, origin)


def _builder(name: str, data_dir: str | None, download: bool) -> Any:
    unknown = f'There is no file or folder {name}, and it is not "sample"'
    try:
        import tensorflow  # noqa: F401
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core import read_only_builder
    except ImportError as error:
        raise ValueError(
            f"{unknown}. A TFDS data set needs `pip install tensorflow tensorflow-datasets`."
        ) from error
    try:
        # Unlike `tfds.builder`, this only looks at the disk.
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        if not download:
            raise ValueError(
                f"{unknown} or a TFDS data set in {data_dir or tfds.core.constants.DATA_DIR}. "
                "Check the spelling, set `data_dir`, or let TFDS fetch it with `download`."
            ) from error
    try:
        builder = tfds.builder(name, data_dir=data_dir)
        builder.download_and_prepare()
    except Exception as error:  # each data set runs its own code, and fails in its own way
        reason = str(error).strip() or type(error).__name__
        raise ValueError(f"TFDS cannot prepare {name}: {reason}") from error
    return builder


def _feature(info: Any, kind: str, usual_key: str, request: Request) -> str:
    import tensorflow_datasets as tfds

    features = info.features.items()
    keys = [key for key, feature in features if isinstance(feature, getattr(tfds.features, kind))]
    preferred = [key for key in (*(info.supervised_keys or ()), usual_key) if key in keys]
    if not preferred and len(keys) != 1:
        raise ValueError(
            f"{request.name} is not an image classification set: it must have one {kind} feature. "
            f"Its features are {class_lists.preview(list(info.features.keys()))}."
        )
    return (preferred or keys)[0]


def _index(
    builder: Any, split: str, label_key: str | None
) -> tuple[Callable[[int], bytes], list[int]]:
    """Returns a way to fetch any record of the split, and the label of each."""
    import tensorflow_datasets as tfds

    def label(record: bytes) -> int:
        value = _fields(record)[label_key].int64_list.value[0] if label_key else 0
        if value < 0:
            raise _Unlabelled
        return value

    try:
        shards = builder.info.splits[split].file_instructions
    except (KeyError, ValueError) as error:
        known = class_lists.preview(builder.info.splits)
        raise ValueError(
            f"{builder.name} has no {split!r} split, only {known}. "
            "Ask for one of those, or for a part such as 'train[90%:]'."
        ) from error
    if not shards:
        raise ValueError(f"The {split!r} split of {builder.name} holds no images.")
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        records = builder.as_data_source(split, deserialize_method=raw)
        return records.__getitem__, [label(records[row]) for row in range(len(records))]

    places, labels = [], []
    for shard in shards:
        for offset, record in _records(shard):
            places.append((shard.filename, offset, len(record)))
            labels.append(label(record))
    if len(places) != sum(shard.take for shard in shards):
        raise ValueError(f"Files of {builder.name} are cut short. Prepare it again.")

    def fetch(row: int) -> bytes:
        filename, offset, length = places[row]
        with tfds.core.Path(filename).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    return fetch, labels


def _records(shard: Any) -> Iterator[tuple[int, bytes]]:
    """The records that a split takes from one TFRecord file, each with its offset."""
    import tensorflow as tf

    offset = 0
    try:
        chunks = tf.data.TFRecordDataset(shard.filename).take(shard.skip + shard.take)
        records = itertools.chain.from_iterable(chunks.batch(64).as_numpy_iterator())
        for number, record in enumerate(records):
            if number >= shard.skip:
                yield offset + RECORD_HEADER_BYTES, record
            offset += RECORD_HEADER_BYTES + len(record) + RECORD_FOOTER_BYTES
    except tf.errors.OpError as error:
        raise ValueError(f"{shard.filename} is missing or damaged. Prepare it again.") from error


def _fields(record: bytes) -> Any:
    import tensorflow as tf

    return tf.train.Example.FromString(record).features.feature
