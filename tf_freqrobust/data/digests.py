"""Tells stored images apart by their contents, whatever they are called and however resized."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path

import numpy as np

from tf_freqrobust.data.decoding import EncodedPictures
from tf_freqrobust.data.source import Source, map_in_threads

_MOST_FILES_READ, _BYTES_READ = 1024, 2**16


def of_source(source: Source) -> dict[str, str]:
    """Digests of the pictures, and of the labels: by name, as models may number them differently.

    Arrays are hashed whole. Of image files, it takes every size and the start of up to 1,024.
    Results and models store these values, so the way they are computed must never change.
    """
    pictures, labels = hashlib.sha256(), source.labels
    if isinstance(source.pictures, EncodedPictures):
        step = -(-len(source.pictures) // _MOST_FILES_READ)
        are_files = isinstance(source.pictures.locate(0), Path)
        pictures.update(str(len(source.pictures)).encode())
        for row in range(0, len(source.pictures), 1 if are_files else step):
            with contextlib.suppress(OSError):  # It is named when its pixels are asked for.
                pictures.update(_size_and_start(source.pictures, row, read=row % step == 0))
    else:
        pictures.update(np.ascontiguousarray(source.pictures).data)
    spelled = [source.class_names[n] for n in labels] if source.class_names else labels.tolist()
    return {
        "digest": pictures.hexdigest()[:12],
        "label_digest": hashlib.sha256(ascii(spelled).encode()).hexdigest()[:12],
    }


def with_content_digest(source: Source) -> Source:
    """The same source, with a digest of every stored byte as `provenance["content_digest"]`.

    This reads all files of the split once, without decoding them, so `load` leaves it out.
    """
    if "content_digest" in source.origin:
        return source
    pictures = source.pictures
    if isinstance(pictures, EncodedPictures):
        parts = map_in_threads(lambda row: _file_digest(pictures, row), range(len(pictures)))
        digest = hashlib.sha256(b"".join(parts))
    else:
        digest = hashlib.sha256(np.ascontiguousarray(pictures).data)
    origin = source.origin | {"content_digest": digest.hexdigest()[:12]}
    return dataclasses.replace(source, origin=origin)


def _file_digest(pictures: EncodedPictures, row: int) -> bytes:
    try:
        with pictures.open(row) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:  # The file is named when its pixels are asked for.
        return b"unreadable"


def _size_and_start(pictures: EncodedPictures, row: int, read: bool) -> bytes:
    file = pictures.locate(row)
    if not isinstance(file, Path):
        return file.read()
    size = b"%d " % file.stat().st_size
    if not (read and file.is_file()):
        return size
    with file.open("rb") as opened:
        return size + opened.read(_BYTES_READ)
