"""The kinds of model file, and how to tell them apart."""

import hashlib
import zipfile
from pathlib import Path

from tf_freqrobust.results.files import PathLike

SAVED_MODEL_GRAPH = "saved_model.pb"
FORMAT_OF_SUFFIX = {".keras": "keras", ".h5": "h5", ".hdf5": "h5", ".tflite": "tflite"}


def format_of(path: PathLike) -> str:
    """One of "keras", "h5", "tflite" and "saved_model"."""
    file = Path(path).expanduser()
    if not file.exists():
        raise ValueError(f"The model file {path} does not exist.")
    if (file / SAVED_MODEL_GRAPH).is_file():
        return "saved_model"
    if file.name == SAVED_MODEL_GRAPH:
        raise ValueError(f"{path} is only part of a SavedModel. Name its folder, {file.parent}.")
    if file.is_dir() or file.suffix not in FORMAT_OF_SUFFIX:
        raise ValueError(
            f"The model must be a .keras, .h5 or .tflite file, or a folder that holds a "
            f"{SAVED_MODEL_GRAPH}. Got {path}."
        )
    if file.suffix == ".keras" and not zipfile.is_zipfile(file):
        raise ValueError(
            f"{path} is cut short, or was not saved by Keras 3. Save or copy it again. If Keras 2 "
            "saved it, rename it to end in .h5."
        )
    return FORMAT_OF_SUFFIX[file.suffix]


def digest(path: PathLike) -> str:
    """The SHA-256 of a file, or for a folder that of its files' digests."""
    file = Path(path).expanduser()
    if file.is_dir():
        parts = [digest(part) for part in sorted(file.rglob("*")) if part.is_file()]
        return hashlib.sha256("".join(parts).encode()).hexdigest()
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()
