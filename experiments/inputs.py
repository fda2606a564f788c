"""From the flags of `input_flags` to loaded models and data."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import tf_freqrobust as fr

from .input_flags import PREPROCESSING_FLAGS, is_file
from .options import Call

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.data import Source

DEFAULT_RESIZE = "crop"
_IMAGENET_CLASSES = 1000


class Inputs(NamedTuple):
    """What a command reads.

    Attributes:
        loaded: Models and data, by the name of their flag.
        record: What results say of the model files, by the same names.
        hashes: Of the files' contents. A resumed run must share them.
    """

    loaded: dict[str, Any]
    record: dict[str, Any]
    hashes: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Expected:
    """What a model asks of its data. None leaves it to the data."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    classes: int | None = None
    class_names: tuple[str, ...] | None = None


def for_evaluation(call: Call) -> Inputs:
    """`loaded` holds arguments of `fr.assess`."""
    from tf_freqrobust.training import exposure

    flags = call.flags
    model, expected = model_file(call, flags.model)
    sources = {"data": _data(call, flags.data, flags.split, expected)}
    expected = dataclasses.replace(_like(sources["data"]), classes=expected.classes)
    if flags.ood_data:
        unlabelled = {"labelled": False, "classes": None, "class_names": None}
        sources["ood_data"] = _data(call, flags.ood_data, "test", expected, **unlabelled)
    loaded, record = {"model": model, **sources}, {"model": _model_record(call, flags.model)}
    unseen = exposure.unseen_part(sources["data"], exposure.trainings_of(model))
    hashes = _hashes(record["model"], sources | {"data": unseen})
    hashes |= {f"--{flag}'s full hash": exposure.contents(data) for flag, data in sources.items()}
    if flags.surrogate:
        loaded["surrogate"] = model_file(call, flags.surrogate)[0]
        record["surrogate"] = _model_record(call, flags.surrogate)
        hashes["--surrogate's hash"] = record["surrogate"]["sha256"][:12]
    if flags.corrupted_data:
        published = fr.corruptions.load(flags.corrupted_data, **_reading(call, expected))
        loaded["corrupted_data"] = published
        hashes["--corrupted_data's hash"] = published.digest()
        hashes["--corrupted_data's full hash"] = published.digest(whole=True)
    return Inputs(loaded, record, hashes)


def for_training(call: Call) -> Inputs:
    """`loaded` holds "data", "validation_data" and "test_data". The last may be None."""
    from tf_freqrobust.training import exposure

    flags = call.flags
    expected = model_file(call, flags.model)[1] if is_file(flags.model) else Expected()
    data = _data(call, flags.data, "train", expected)
    expected = dataclasses.replace(_like(data), classes=expected.classes or data.classes)
    training, validation = data, _held_out(call, "validation_data", data, expected)
    if validation is None:
        training, validation = data.split(flags.validation_size, flags.seed)
    test = _held_out(call, "test_data", data, expected) or _test_split(call, data, expected)
    record = {"model": _model_record(call, flags.model)} if is_file(flags.model) else {}
    sources = {"data": data, "validation_data": validation, "test_data": test}
    hashes = _hashes(record.get("model", {}), sources)
    hashes["--test_data's full hash"] = test and exposure.contents(test)  # `train` has the rest.
    return Inputs(sources | {"data": training}, record, hashes)


def model_file(call: Call, path: str) -> tuple[keras.Model, Expected]:
    """The model in a file, made to take [0, 1] images."""
    model = fr.models.load(path, call.flags.import_module)
    height, width, channels = fr.models.image_shape(model)
    outputs = getattr(model, "outputs", None) or []
    is_flat = len(outputs) == 1 and len(outputs[0].shape) == 2
    expected = Expected(
        size=(height, width) if height and width else None,
        channels=channels,
        classes=max(2, outputs[0].shape[1]) if is_flat and outputs[0].shape[1] else None,
        class_names=fr.models.class_names(path),
    )
    model = fr.models.with_preprocessing(model, **call.pick(*PREPROCESSING_FLAGS))
    fr.models.set_training_data(model, fr.models.training_data(path))
    return model, expected


def _model_record(call: Call, path: str) -> dict[str, Any]:
    """Names a model file and its contents, and what was done to its inputs."""
    record: dict[str, Any] = {"name": path, "sha256": _file_hash(path)}
    if names := call.flags.import_module:
        files = [getattr(fr.models.saving.import_module(name), "__file__", None) for name in names]
        record["modules"] = [_file_hash(file)[:12] for file in files if file]
    return record | call.pick(*call.changed(PREPROCESSING_FLAGS))


def _file_hash(name: str) -> str:
    with Path(name).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hashes(record: Mapping[str, Any], sources: Mapping[str, Source | None]) -> dict[str, Any]:
    """Stored runs hold these keys and values, so a hash may be added but never changed."""
    hashes = {"the model file's hash": record.get("sha256", "")[:12]}
    hashes["--import_module's hash"] = record.get("modules")
    for flag, source in sources.items():
        if source is not None:
            digests = source.provenance["digest"], source.fingerprint()["digest"]
            hashes[f"--{flag}'s hash"] = "-".join(digests)
    return hashes


def _held_out(call: Call, flag: str, data: Source, expected: Expected) -> Source | None:
    if not (source := call.flags[flag].value):
        return None
    images = _data(call, source, "test", expected)
    if images.fingerprint() == data.fingerprint():
        raise ValueError(f"--{flag} holds the training images. Leave it out, or give others.")
    return images


def _test_split(call: Call, data: Source, expected: Expected) -> Source | None:
    from tf_freqrobust.data.decoding import UnreadableImage

    if data.provenance["split"] is None:
        return None  # Data without splits would come back whole: the training images.
    try:
        return _data(call, call.flags.data, "test", expected)
    except UnreadableImage:
        raise
    except ValueError as error:
        print(f"The final measurement will use the validation images. {error}")
        return None


def _data(call: Call, source: str, split: str, expected: Expected, **options: Any) -> Source:
    # The flag keeps what was chosen for it, so that the run stores that and resumes with it.
    call.flags["resize"].value = call.flags.resize or _default_resize(call, expected)
    options = _reading(call, expected) | call.pick("resize", "interpolation") | options
    loaded = fr.data.load(source, split, **options)
    if skipped := loaded.provenance.get("skipped"):
        print(f"Skipped broken files in {source}: {skipped}")
    return loaded


def _default_resize(call: Call, expected: Expected) -> str:
    crops_at_random = "crop" in call.flags and call.flags.crop == "resized_crop"
    if expected.classes == _IMAGENET_CLASSES or crops_at_random:
        return "imagenet"
    # Release 0.1.0 stored no value for an unset --resize, and cropped.
    return "crop" if "resize" in call.inherited else DEFAULT_RESIZE


def _reading(call: Call, expected: Expected) -> dict[str, Any]:
    """The arguments that `fr.data.load` and `fr.corruptions.load` share."""
    channels = expected.channels if expected.channels in (1, 3) else None  # Others stay as stored.
    return {
        "image_size": call.flags.image_size or expected.size,
        "channels": call.flags.channels or channels,
        "class_names": call.flags.class_names or expected.class_names,
        "classes": expected.classes,
        **call.pick("skip_broken", "data_dir", "download"),
    }


def _like(source: Source) -> Expected:
    """Asks for the shape and the classes of `source`."""
    height, width, channels = source.image_shape
    classes = source.classes if source.class_names else None
    return Expected((height, width), channels, classes, source.class_names)


def describe(source: Source) -> str:
    shape = "x".join(map(str, source.image_shape))
    split = source.provenance["split"]
    name = f"{source.name} ({split} split)" if split else source.name
    return f"Data: {name}, {len(source):,} images of {shape}. Resizing: {source.resizing}."
