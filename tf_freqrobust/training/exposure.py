"""Which images a model has seen: `train` records it in the model's file, and `assess` asks."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_freqrobust.data import Source, digests
from tf_freqrobust.data.folders import SPLIT_OF_FOLDER
from tf_freqrobust.models.records import training_data

CHOSE_EPOCH = "These images also chose the best epoch, so the figures may be a little too high."
TRAINED_ON = (
    "The model was trained on these images, so the figures are too high. Measure it on others."
)
CHANGED = (
    "The model was trained on the data at this path, which has changed since. The figures "
    "probably include training images, and are then too high. Measure it on others."
)

Training = Mapping[str, Any]


def with_digest(data: Source) -> Source:
    """Gives arrays the digest that `data.load` gives files."""
    if "digest" in data.origin:
        return data
    return dataclasses.replace(data, origin=data.origin | digests.of_source(data))


def contents(*sources: Source) -> str:
    """A digest of every stored byte, and of which images were taken with which labels."""
    digest = hashlib.sha256()
    for source in {id(source.pictures): source for source in sources}.values():  # Read each once.
        digest.update(digests.with_content_digest(source).origin["content_digest"].encode())
    for source in sources:
        digest.update(np.stack([source.rows, source.labels]).astype("int64").tobytes())
    return digest.hexdigest()[:12]


def record(data: Source, validation: Source) -> dict[str, Any]:
    """Describes one training. Images are named by their rows in the data as it was loaded."""
    digest, stored = data.origin["digest"], len(data.pictures)
    is_part = (validation.origin["digest"], len(validation.pictures)) == (digest, stored)
    held_out = validation.rows[~np.isin(validation.rows, data.rows)].tolist() if is_part else []
    unused = np.ones(stored, bool)
    unused[data.rows] = unused[held_out] = False
    return {
        "digest": digest,
        "place": _place(data),
        "count": stored,
        "part": validation.origin.get("part") if is_part else None,
        "held_out": held_out,
        "unused": np.packbits(unused).tobytes().hex() if unused.any() else "",
        "validation_digest": None if is_part else validation.origin["digest"],
    }


def trainings_of(model: Any) -> list[dict[str, Any]]:
    """The records that a model from `models.load` carries, also inside a model that wraps it."""
    records = training_data(model)
    for training in records:
        if "path" in training:  # Release 0.1.0 stored the path itself.
            training["place"] = _hashed(training.pop("path"), training.pop("split"))
    return records or [t for layer in getattr(model, "layers", ()) for t in trainings_of(layer)]


def unseen_part(data: Source, trainings: Sequence[Training]) -> Source:
    """The images that no training learned from; or all of them, if there is none."""
    seen = _trained_on(data, trainings)
    if seen.all() or not seen.any():
        return data
    # Held-out images come first and in their stored order, as `freqrobust train` measured them.
    last = _on_same_data(data, trainings)[-1]
    order = {row: place for place, row in enumerate(last["held_out"])}
    unseen = sorted(np.flatnonzero(~seen), key=lambda i: order.get(data.rows[i], len(order)))
    part = (last["part"] or {"name": "validation"}) | {"held_out": len(unseen)}
    return data.take(unseen, part=part)


def notes(data: Source, trainings: Sequence[Training]) -> list[str]:
    """What results on these images must say."""
    if _trained_on(data, trainings).any():
        return [TRAINED_ON]
    same, place, found = _on_same_data(data, trainings), _place(data), []
    if place and any(other.get("place") == place for other in trainings if other not in same):
        found.append(CHANGED)
    is_held_out = any(np.isin(data.rows, training["held_out"]).any() for training in same)
    if is_held_out or data.origin["digest"] in [t["validation_digest"] for t in trainings]:
        found.append(CHOSE_EPOCH)
    return found


def _on_same_data(data: Source, trainings: Sequence[Training]) -> list[Training]:
    return [training for training in trainings if training["digest"] == data.origin["digest"]]


def _trained_on(data: Source, trainings: Sequence[Training]) -> np.ndarray:
    """For each image, whether one of the trainings learned from it."""
    seen = np.zeros(len(data), bool)
    for training in _on_same_data(data, trainings):
        unused = np.unpackbits(np.frombuffer(bytes.fromhex(training.get("unused", "")), "uint8"))
        spared = [*training["held_out"], *np.flatnonzero(unused)]
        if training.get("count", len(data.pictures)) != len(data.pictures):
            spared = []  # `Source.cached` renumbered the rows, so none is known to be unseen.
        seen |= ~np.isin(data.rows, spared)
    return seen


def _place(data: Source) -> str | None:
    """Where the data lies. `photos/train` is the same place as the train split of `photos`."""
    if "format" not in data.origin:
        return None
    split = data.origin["split"]
    if data.origin["format"] == "tfds" or data.name == "sample":
        return _hashed(data.name, split.partition("[")[0])
    path = Path(data.name).expanduser().resolve()
    if split is None and path.name.lower() in SPLIT_OF_FOLDER:
        path, split = path.parent, SPLIT_OF_FOLDER[path.name.lower()]
    return _hashed(str(path), split)


def _hashed(path: str, split: str | None) -> str:
    """Models get shared, and a path holds its user's name."""
    return hashlib.sha256(ascii([path, split]).encode()).hexdigest()[:12]
