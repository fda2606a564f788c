"""Which images a model has seen: `train` records it in the model's file, and `evaluate` asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_freqrobust.data import Source

CHOSE_EPOCH = "These images also chose the best epoch, so the figures may be a little too high."
TRAINED_ON = (
    "The model was trained on these images, so the figures are too high. Measure it on others."
)
CHANGED = (
    "The model was trained on the data at this path, which has changed since. The figures "
    "probably include training images, and are then too high. Measure it on others."
)


def record(data: Source, validation: Source) -> dict[str, Any]:
    """Describes one training on `data`, of which `validation` may be a part."""
    part = validation.provenance.get("part")
    return {
        "digest": data.provenance["digest"],
        **_place(data),
        "part": part,
        "held_out": validation.rows.tolist() if part else [],
        "validation_digest": None if part else validation.provenance["digest"],
    }


def unseen_part(data: Source, trainings: Sequence[Mapping[str, Any]]) -> tuple[Source, list[str]]:
    """What to measure of freshly loaded data, and the notes that its results must carry."""
    digest, place = data.provenance["digest"], _place(data)
    same = [training for training in trainings if training["digest"] == digest]
    notes = []
    if any(place.items() <= other.items() for other in trainings if other not in same):
        notes.append(CHANGED)
    if not same:
        chose_epoch = any(training["validation_digest"] == digest for training in trainings)
        return data, notes + [CHOSE_EPOCH] * chose_epoch
    never_trained_on = set.intersection(*(set(training["held_out"]) for training in same))
    rows = [row for row in same[-1]["held_out"] if row in never_trained_on]
    if not rows:
        return data, [TRAINED_ON]
    print(f"The model was trained on {data.name}, so only its held-out images are used.")
    return data.take(rows, part=same[-1]["part"] | {"held_out": len(rows)}), [*notes, CHOSE_EPOCH]


def seen_earlier(images: Source, trainings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The note for images that one training holds out, if earlier `trainings` learned from any."""
    digest, rows = images.provenance["digest"], set(images.rows.tolist())
    same = (training for training in trainings if training["digest"] == digest)
    return [TRAINED_ON] * any(rows - set(training["held_out"]) for training in same)


def _place(data: Source) -> dict[str, Any]:
    """Where the data lies. `photos/train` is the same place as the train split of `photos`."""
    from tf_freqrobust.data.folders import SPLIT_OF_FOLDER

    split, kind = data.provenance["split"], data.provenance["format"]
    if kind == "tfds" or data.name == "sample":
        return {"path": data.name, "split": split.partition("[")[0]}
    path = Path(data.name).expanduser().resolve()
    if split is None and path.name.lower() in SPLIT_OF_FOLDER:
        path, split = path.parent, SPLIT_OF_FOLDER[path.name.lower()]
    return {"path": str(path), "split": split}
