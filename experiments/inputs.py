"""From the flags of `input_flags` to loaded models and data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import tf_freqrobust as fr

from . import model_files
from .input_flags import CSV_FLAGS, PREPROCESSING_FLAGS, is_file
from .model_files import ModelFile
from .options import Call

if TYPE_CHECKING:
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
    resize: str | None = None


def for_evaluation(call: Call) -> Inputs:
    """`loaded` holds arguments of `fr.assess`."""
    from tf_freqrobust.training import exposure

    flags = call.flags
    file = ModelFile(flags.model, flags.import_module)
    surrogate = ModelFile(flags.surrogate, flags.import_module) if flags.surrogate else None
    if surrogate and file.format in model_files.EXPORTED_FORMATS:
        file.take_after(surrogate)
    expected = _expected_by(call, file)
    sources = {"data": _data(call, flags.data, flags.split, expected)}
    expected = dataclasses.replace(_like(sources["data"]), classes=expected.classes)
    if flags.ood_data:
        unlabelled = {"labelled": False, "classes": None, "class_names": None}
        sources["ood_data"] = _data(call, flags.ood_data, "test", expected, **unlabelled)
    model, understood = model_files.understand(call, file, sources["data"])
    print(f"Model: {understood}")
    loaded = {"model": model, **sources}
    record = {"model": _model_record(call, file), "model_inputs": understood}
    unseen = exposure.unseen_part(sources["data"], exposure.trainings_of(model))
    hashes = _hashes(call, file, sources | {"data": unseen})
    hashes |= {f"--{flag}'s full hash": exposure.contents(data) for flag, data in sources.items()}
    if surrogate:
        loaded["surrogate"], understood = model_files.understand_surrogate(
            call, surrogate, sources["data"]
        )
        print(f"Surrogate: {understood}")
        record |= {"surrogate": _model_record(call, surrogate), "surrogate_inputs": understood}
        hashes["--surrogate's hash"] = surrogate.digest[:12]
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
    file = ModelFile(flags.model, flags.import_module) if is_file(flags.model) else None
    if file and file.format in model_files.EXPORTED_FORMATS:
        raise ValueError(
            f"{file.path} was exported for inference, and cannot be trained. Give the .keras or "
            ".h5 file that it was made from."
        )
    expected = _expected_by(call, file) if file else Expected()
    data = _data(call, flags.data, "train", expected)
    expected = dataclasses.replace(_like(data), classes=expected.classes or data.classes)
    training, validation = data, _held_out(call, "validation_data", data, expected)
    if validation is None:
        training, validation = data.split(flags.validation_size, flags.seed)
    test = _held_out(call, "test_data", data, expected) or _test_split(call, data, expected)
    record = {}
    if file:
        _, understood = model_files.understand(call, file, training)
        print(f"Model: {understood}")
        record = {"model": _model_record(call, file), "model_inputs": understood}
    sources = {"data": data, "validation_data": validation, "test_data": test}
    hashes = _hashes(call, file, sources)
    hashes["--test_data's full hash"] = test and exposure.contents(test)  # `train` has the rest.
    return Inputs(sources | {"data": training}, record, hashes)


def _expected_by(call: Call, file: ModelFile) -> Expected:
    """Flags that the user left unset are given the file's values, which the run then stores."""
    from tf_freqrobust.models import declared

    height, width, channels = fr.models.image_shape(file.network)
    size = (height, width) if height and width else None
    reading = file.reading or {}
    call.flags["output"].value = call.flags.output or file.preprocessing.get("output")
    classes = file.classes(call.flags.output)
    own_size = None if size else reading.get("image_size") or declared.own_size(file.network)
    defaults = {"image_size": own_size, "interpolation": reading.get("interpolation")}
    for name, value in defaults.items():
        if value and not call.flags[name].present and name not in call.inherited:
            call.flags[name].value = value
    resize = reading.get("resize")
    if file.reading is None and classes != _IMAGENET_CLASSES:
        resize = "keras"  # Most likely, Keras' own loader read its training images.
    return Expected(size, channels, classes, file.class_names, resize)


def _model_record(call: Call, file: ModelFile) -> dict[str, Any]:
    """Names a model file and its contents, and what was done to its inputs."""
    record: dict[str, Any] = {"name": file.path, "sha256": file.digest}
    if modules := _module_hashes(call):
        record["modules"] = modules
    return record | call.pick(*call.changed([*PREPROCESSING_FLAGS, "output"]))


def _module_hashes(call: Call) -> list[str] | None:
    from tf_freqrobust.models import formats, saving

    files = [getattr(saving.import_module(n), "__file__", None) for n in call.flags.import_module]
    return [formats.digest(file)[:12] for file in files if file] if files else None


def _hashes(
    call: Call, file: ModelFile | None, sources: Mapping[str, Source | None]
) -> dict[str, Any]:
    """Stored runs hold these keys and values, so a hash may be added but never changed."""
    from tf_freqrobust import adapters

    digest = file.digest[:12] if file else ""
    if file and adapters.hub_preprocessor(file.network) is not None:
        digest += " with its preprocessor"  # Release 0.1.0 left that out, so its runs cannot go on.
    hashes: dict[str, Any] = {
        "the model file's hash": digest,
        "--import_module's hash": _module_hashes(call),
    }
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
    options = _reading(call, expected) | call.pick("resize", "interpolation", *CSV_FLAGS) | options
    loaded = fr.data.load(source, split, **options)
    if skipped := loaded.provenance.get("skipped"):
        print(f"Skipped broken files in {source}: {skipped}")
    return loaded


def _default_resize(call: Call, expected: Expected) -> str:
    # Release 0.1.0 stored no value for an unset --resize, and knew nothing of a model's own.
    is_from_0_1 = "resize" in call.inherited
    if "crop" in call.flags and call.flags.crop == "resized_crop":
        return "imagenet"
    if expected.resize and not is_from_0_1:
        return expected.resize
    if expected.classes == _IMAGENET_CLASSES:
        return "imagenet"
    return "crop" if is_from_0_1 else DEFAULT_RESIZE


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
