"""Tells stored images apart by their contents, whatever they are called and however resized."""

import contextlib
import hashlib
from pathlib import Path

import numpy as np

from tf_freqrobust.data.decoding import EncodedPictures
from tf_freqrobust.data.source import Source

_MOST_FILES_READ, _BYTES_READ = 1024, 2**16


def of_source(source: Source) -> dict[str, str]:
    """Digests of the pictures, and of the labels: by name, as models may number them differently.

    Arrays are hashed whole. Of image files, it takes every size and the start of up to 1,024.
    """
    pictures, labels = hashlib.sha256(), source.labels
    if isinstance(source.pictures, EncodedPictures):
        step = -(-len(source.pictures) // _MOST_FILES_READ)
        are_files = isinstance(source.pictures.locate(0), Path)
        pictures.update(str(len(source.pictures)).encode())
        for row in range(0, len(source.pictures), 1 if are_files else step):
            with contextlib.suppress(OSError):  # It is named when its pixels are asked for.
                pictures.update(_trace(source.pictures, row, read=row % step == 0))
    else:
        pictures.update(np.ascontiguousarray(source.pictures).data)
    spelled = [source.class_names[n] for n in labels] if source.class_names else labels.tolist()
    return {
        "digest": pictures.hexdigest()[:12],
        "label_digest": hashlib.sha256(ascii(spelled).encode()).hexdigest()[:12],
    }


def _trace(pictures: EncodedPictures, row: int, read: bool) -> bytes:
    file = pictures.locate(row)
    if not isinstance(file, Path):
        return file.read()
    size = b"%d " % file.stat().st_size
    if not (read and file.is_file()):
        return size
    with file.open("rb") as opened:
        return size + opened.read(_BYTES_READ)
