"""Works out how a model file is to be fed, from the flags and from what the file declares."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from .input_flags import PREPROCESSING_FLAGS
from .options import Call

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.data import Source
    from tf_freqrobust.models.declared import Declaration

EXPORTED_FORMATS = ("saved_model", "tflite")
_FORMAT_NAMES = {"keras": "Keras", "h5": "HDF5", "saved_model": "SavedModel", "tflite": "LiteRT"}


class ModelFile:
    """A model as its file holds it.

    Attributes:
        declared: The pixel range that the file asks for, if it does.
        reading: The arguments of `fr.data.load` that its training images were read with, as far
            as they are known. None if the file is not one of ours.
        preprocessing: The flags with which `train` fed it, which it does not hold itself.
    """

    def __init__(self, path: str, import_modules: list[str]) -> None:
        from tf_freqrobust.models import declared, formats, saving

        self.path, self.format = path, formats.format_of(path)
        self.network = fr.models.load(path, import_modules)
        self.digest = saving.digest(path)
        self.class_names = fr.models.class_names(path)
        self.reading = _recorded_reading(path)
        self.preprocessing = (self.reading or {}).get("preprocessing", {})
        self.declared = _recorded_range(path) or declared.pixel_range(self.network)

    def take_after(self, original: ModelFile) -> None:
        """An export has lost its layers and records. The model that it came from still has them."""
        self.class_names, self.reading = original.class_names, original.reading
        if original.declared and not self.declared:
            self.preprocessing = {n: v for n, v in original.preprocessing.items() if n != "output"}
            self.declared = dataclasses.replace(
                original.declared, evidence="its surrogate", is_certain=False
            )

    def classes(self, output: str | None) -> int | None:
        """The number of classes, if the model tells it without being run."""
        from tf_freqrobust import adapters

        adapted = adapters.adapt(self.network, fr.models.image_shape(self.network), output)
        shapes = [tensor.shape for tensor in getattr(adapted, "outputs", None) or ()]
        return max(2, shapes[0][1]) if shapes and len(shapes[0]) == 2 and shapes[0][1] else None

    def prepared(self, preprocessing: dict[str, Any], output: str | None, data: Source) -> Any:
        """The model, made to take the data's images in [0, 1]."""
        return fr.models.with_preprocessing(
            self.network, **preprocessing, output=output, input_shape=data.image_shape
        )


def understand(call: Call, file: ModelFile, data: Source) -> tuple[keras.Model, str]:
    """The model of --model for [0, 1] images, and one sentence on how it is fed.

    A range that the file declares is written to --value_range, so that the run stores it.
    """
    from tf_freqrobust.evaluation import conventions
    from tf_freqrobust.models import preprocessing

    flags, declared = call.flags, file.declared
    given = [name for name in PREPROCESSING_FLAGS if flags[name].present]
    is_resumed = "value_range" in call.inherited
    recorded = [name for name in PREPROCESSING_FLAGS if name in file.preprocessing]
    if recorded and not given:
        for name in recorded:
            flags[name].value = file.preprocessing[name]
    elif declared and not given and not is_resumed and declared.value_range != (0, 1):
        flags["value_range"].value = list(declared.value_range)
    model = file.prepared(call.pick(*PREPROCESSING_FLAGS), flags.output, data)
    if preprocessing.is_wrapped(file.network) and model is not file.network:
        raise ValueError(
            f"{file.path} holds its preprocessing already, and takes images in [0, 1]. They would "
            f"be scaled twice. Leave out --{', --'.join(call.changed(PREPROCESSING_FLAGS))}."
        )
    low, high = flags.value_range or (0, 1)
    if given or recorded:
        pixels = " ".join(f"--{name}={_as_typed(flags[name].value)}" for name in given or recorded)
        pixels = f"pixels as {pixels} says{'' if given else ', by its record of its training'}"
    elif declared and declared.value_range == (low, high):
        pixels = _declared_pixels(declared)
    else:
        pixels = f"pixels in [{low:g}, {high:g}], by default"
    if not (given or is_resumed or (declared and declared.is_certain)):
        conventions.check_convention(model, data, (low, high), flags.seed)
    return model, _sentence(file, pixels, flags.output)


def understand_surrogate(call: Call, file: ModelFile, data: Source) -> tuple[keras.Model, str]:
    """The same for --surrogate. Where it says nothing else, it is fed as --model is."""
    flags, declared = call.flags, file.declared
    is_given = any(flags[name].present for name in PREPROCESSING_FLAGS)
    if recorded := {n: v for n, v in file.preprocessing.items() if n in PREPROCESSING_FLAGS}:
        preprocessing, pixels = recorded, "pixels as its record of its training says"
    elif declared and (declared.is_certain or not is_given):
        preprocessing, pixels = {"value_range": declared.value_range}, _declared_pixels(declared)
    else:
        preprocessing, pixels = call.pick(*PREPROCESSING_FLAGS), "the same pixels as the model"
    output = flags.output if len(getattr(file.network, "outputs", None) or ()) != 1 else None
    return file.prepared(preprocessing, output, data), _sentence(file, pixels, output)


def _declared_pixels(declared: Declaration) -> str:
    low, high = declared.value_range
    return f"pixels in [{low:g}, {high:g}], by {declared.evidence}"


def _sentence(file: ModelFile, pixels: str, output: str | None) -> str:
    scores = f" The scores are its output {output!r}." if output else ""
    return f"{file.path} ({_FORMAT_NAMES[file.format]}) takes {pixels}.{scores}"


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else ",".join(f"{number:g}" for number in value)


def _recorded_range(path: str) -> Declaration | None:
    from tf_freqrobust.models import declared, records

    if record := records.inputs(path):
        low, high = record["value_range"]
        return declared.Declaration((low, high), "its record of its training")
    if records.training_data(path):  # Release 0.1.0's command saved models that take [0, 1].
        return declared.Declaration(declared.UNIT, "its record of its training")
    return None


def _recorded_reading(path: str) -> dict[str, Any] | None:
    from tf_freqrobust.models import records
    from tf_freqrobust.results.directory import STATE_FILE

    if record := records.inputs(path):
        return record
    if not (records.training_data(path) or records.class_names(path)):
        return None
    # Release 0.1.0 kept the resizing only in the settings of the run, beside its two models.
    file = Path(path).expanduser()
    if file.name not in ("model.keras", "last.keras") or not file.with_name(STATE_FILE).is_file():
        return {}
    settings = json.loads(file.with_name(STATE_FILE).read_bytes())["settings"]
    implied = "imagenet" if settings.get("crop") == "resized_crop" else None
    reading = {name: settings.get(name) for name in ("image_size", "interpolation")}
    return reading | {"resize": settings.get("resize") or implied}
