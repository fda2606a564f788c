"""What a `.keras` file of ours says about its model: its classes, its inputs and its data.

Each record is a JSON member of the archive. Keras passes over members that it does not know.
"""

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_freqrobust.data import checks, class_lists
from tf_freqrobust.data.resizing import Resizing
from tf_freqrobust.models import formats
from tf_freqrobust.results.files import PathLike

CLASS_LIST_MEMBER = "class_names.json"
TRAINING_DATA_MEMBER = "training_data.json"
INPUTS_MEMBER = "inputs.json"
MAX_RECORD_BYTES = 2**26

_KINDS = {
    CLASS_LIST_MEMBER: (list, "class list"),
    TRAINING_DATA_MEMBER: (list, "record of the training data"),
    INPUTS_MEMBER: (dict, "record of the inputs"),
}
# These records stay with a model from `load` to `save`, as JSON text in an attribute.
_ATTRIBUTES = {
    TRAINING_DATA_MEMBER: "_freqrobust_training_data",
    INPUTS_MEMBER: "_freqrobust_inputs",
}


def class_names(path: PathLike) -> class_lists.ClassList | None:
    """The class list that `save` stored in a `.keras` file, or `None`."""
    names = _stored(path, CLASS_LIST_MEMBER)
    return None if names is None else class_lists.as_class_list(names)


def set_training_data(model: keras.Model, records: Sequence[dict[str, Any]]) -> None:
    """Gives a model JSON records of the data that it has seen, which `save` puts in its file."""
    _attach(model, TRAINING_DATA_MEMBER, records)


def training_data(path: PathLike | keras.Model) -> list[dict[str, Any]]:
    """The records of `set_training_data` in a `.keras` file or a model. Other formats hold none."""
    if isinstance(path, str | os.PathLike):
        return _stored(path, TRAINING_DATA_MEMBER) or []
    return json.loads(getattr(path, _ATTRIBUTES[TRAINING_DATA_MEMBER], None) or "[]")


def set_inputs(
    model: keras.Model,
    value_range: checks.ValueRange,
    resizing: Resizing,
    preprocessing: Mapping[str, Any] | None = None,
) -> None:
    """Notes the pixel range that a model takes and how its images were read, for `save`.

    `preprocessing` holds the keywords of `with_preprocessing` through which it got those pixels.
    """
    record = {"value_range": [float(end) for end in value_range], **resizing.get_config()}
    given = {k: np.asarray(v).tolist() for k, v in (preprocessing or {}).items() if v is not None}
    if given:
        record["value_range"] = given.get("value_range", record["value_range"])
        record["preprocessing"] = given
    _attach(model, INPUTS_MEMBER, record)


def inputs(path: PathLike) -> dict[str, Any]:
    """The record of `set_inputs` in a `.keras` file, or an empty one."""
    return _stored(path, INPUTS_MEMBER) or {}


def read(path: PathLike, model: keras.Model) -> None:
    """Gives a model the records in its file."""
    for member in _ATTRIBUTES:
        _attach(model, member, _stored(path, member))


def write(path: Path, model: keras.Model, class_names: Sequence[str] | None) -> None:
    """Adds a model's records to its file."""
    with zipfile.ZipFile(path, "a") as archive:
        if class_names is not None:
            archive.writestr(CLASS_LIST_MEMBER, json.dumps([str(name) for name in class_names]))
        for member, attribute in _ATTRIBUTES.items():
            if text := getattr(model, attribute, None):
                archive.writestr(member, text)


def _attach(model: keras.Model, member: str, record: Any) -> None:
    setattr(model, _ATTRIBUTES[member], json.dumps(record) if record else None)


def _stored(path: PathLike, member: str) -> Any:
    if formats.format_of(path) != "keras":
        return None
    kind, description = _KINDS[member]
    with zipfile.ZipFile(Path(path).expanduser()) as archive:
        if member not in archive.namelist():
            return None
        try:
            with archive.open(member) as file:
                record = json.loads(file.read(MAX_RECORD_BYTES))
        except (ValueError, zipfile.BadZipFile):
            record = None
    if not isinstance(record, kind):
        raise ValueError(f"The {description} in {path} is damaged. Save the model again.")
    return record
