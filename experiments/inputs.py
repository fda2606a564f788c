"""From the shared flags to the library's threats, models and data."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from .options import Call

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.data import Source
    from tf_freqrobust.threat import Threat

RESTRICTIONS = ("band", "gradient_band", "mix_lambda", "unequal")
PREPROCESSING_FLAGS = ("value_range", "mean", "std", "preprocess")
_DEFAULT_EPSILON = {"linf": 8 / 255, "l2": 0.5}
_IMAGENET_CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Expected:
    """What a model asks of its data. None leaves it to the data."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    classes: int | None = None
    class_names: tuple[str, ...] | None = None


def strategy(call: Call) -> Any:
    return fr.distribute.strategy(call.flags.strategy, **call.pick("cpu_devices", "tpu_address"))


def threat(call: Call) -> Threat:
    flags = call.flags
    if len(given := call.changed(RESTRICTIONS[1:])) > 1:
        raise ValueError(f"--{given[0]} and --{given[1]} both steer the gradient. Give only one.")
    gradient_band = None
    if flags.gradient_band is not None:
        gradient_band = fr.Band.parse(flags.gradient_band)
    elif flags.mix_lambda is not None:
        gradient_band = fr.BandMix.low_high(flags.mix_lambda)
    elif flags.unequal is not None:
        gradient_band = fr.BandMix.unequal(flags.unequal)
    return fr.Threat(
        flags.norm,
        _DEFAULT_EPSILON[flags.norm] if flags.epsilon is None else flags.epsilon,
        band=None if flags.band is None else fr.Band.parse(flags.band),
        gradient_band=gradient_band,
    )


def model_file(call: Call) -> tuple[keras.Model, Expected]:
    """The model of --model, made to take [0, 1] images."""
    model = fr.models.load(call.flags.model, call.flags.import_module)
    height, width, channels = fr.models.image_shape(model)
    outputs = getattr(model, "outputs", None) or []
    is_flat = len(outputs) == 1 and len(outputs[0].shape) == 2
    expected = Expected(
        size=(height, width) if height and width else None,
        channels=channels,
        classes=max(2, outputs[0].shape[1]) if is_flat and outputs[0].shape[1] else None,
        class_names=fr.models.class_names(call.flags.model),
    )
    return fr.models.with_preprocessing(model, **call.pick(*PREPROCESSING_FLAGS)), expected


def model_record(call: Call) -> dict[str, Any]:
    """Names the model file and its contents, and what was done to its inputs."""
    record = {"name": call.flags.model, "sha256": _file_hash(call.flags.model)}
    if names := call.flags.import_module:
        files = [getattr(fr.models.saving.import_module(name), "__file__", None) for name in names]
        record["modules"] = [_file_hash(file)[:12] for file in files if file]
    return record | call.pick(*call.changed(PREPROCESSING_FLAGS))


def _file_hash(name: str) -> str:
    with Path(name).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def contents(model: Mapping[str, Any], sources: Mapping[str, Source | None]) -> dict[str, Any]:
    """Hashes of what a run reads, which a resumed run must share. `sources` are by flag."""
    hashes = {"the model file's hash": model.get("sha256", "")[:12]}
    hashes["--import_module's hash"] = model.get("modules")
    for flag, source in sources.items():
        if source is not None:
            digests = source.provenance["digest"], source.fingerprint()["digest"]
            hashes[f"--{flag}'s hash"] = "-".join(digests)
    return hashes


def corrupted_data(call: Call, expected: Expected) -> tuple[Any, str]:
    """The set of --corrupted_data and its hash. A missing case is noticed now."""
    from tf_freqrobust.data import digests

    published = fr.corruptions.load(call.flags.corrupted_data, **reading(call, expected))
    cases = list(itertools.product(fr.corruptions.NAMES, fr.corruptions.SEVERITIES))
    try:
        published.require(cases)
    except ValueError as error:  # Only the library can measure some of the cases.
        raise ValueError(re.sub(", or choose what to measure.*", ".", str(error))) from error
    # A TFDS set changes only with its version, and opening a case reads all of it.
    opened = (published.open(*case) for case in cases if published.format != "tfds")
    found = [source.origin.get("digest") or digests.of_source(source) for source in opened]
    return published, hashlib.sha256(str(found).encode()).hexdigest()[:12]


def data(call: Call, source: str, split: str, expected: Expected, **options: Any) -> Source:
    is_imagenet = expected.classes == _IMAGENET_CLASSES or (
        "crop" in call.flags and call.flags.crop == "resized_crop"
    )
    loaded = fr.data.load(
        source,
        split,
        resize=call.flags.resize or ("imagenet" if is_imagenet else "crop"),
        interpolation=call.flags.interpolation,
        **reading(call, expected) | options,
    )
    if skipped := loaded.provenance.get("skipped"):
        print(f"Skipped broken files in {source}: {skipped}")
    return loaded


def reading(call: Call, expected: Expected) -> dict[str, Any]:
    """The arguments that `fr.data.load` and `fr.corruptions.load` share."""
    channels = expected.channels if expected.channels in (1, 3) else None  # Others stay as stored.
    return {
        "image_size": call.flags.image_size or expected.size,
        "channels": call.flags.channels or channels,
        "class_names": call.flags.class_names or expected.class_names,
        "classes": expected.classes,
        **call.pick("skip_broken", "data_dir", "download"),
    }


def like(source: Source) -> Expected:
    """Asks for the shape and the classes of `source`."""
    height, width, channels = source.image_shape
    classes = source.classes if source.class_names else None
    return Expected((height, width), channels, classes, source.class_names)


def describe(source: Source) -> str:
    shape = "x".join(map(str, source.image_shape))
    split = source.provenance["split"]
    name = f"{source.name} ({split} split)" if split else source.name
    return f"Data: {name}, {len(source):,} images of {shape}. Resizing: {source.resizing}."
