"""Saves `.keras` files, and loads a model from any format that we read."""

import importlib
import json
import re
import sys
import types
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras

import tf_freqrobust.layers  # noqa: F401  (registers our layers with Keras)
from tf_freqrobust.models import formats, hdf5, litert, records, saved_model
from tf_freqrobust.results import write_atomically
from tf_freqrobust.results.files import PathLike

Config = dict[str, Any]


def save(model: keras.Model, path: PathLike, class_names: Sequence[str] | None = None) -> None:
    """Writes a `.keras` file, whole or not at all, with the name of each output inside it.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(fr.models.small_cnn(classes=2), f"{folder}/model.keras", ["cat", "dog"])
    ...     fr.models.class_names(f"{folder}/model.keras")
    ('cat', 'dog')
    """
    if Path(path).suffix != ".keras":
        raise ValueError(f"`path` must end in .keras. Got {path}.")
    with write_atomically(Path(path).expanduser()) as draft:
        model.save(draft)
        records.write(draft, model, class_names)


def load(path: PathLike, import_modules: Sequence[str] | str = ()) -> keras.Model:
    """Loads a `.keras`, `.h5` or `.tflite` file, or a SavedModel folder.

    Keras' own formats are read in safe mode, without the optimiser and the loss. A SavedModel is a
    program, which this runs: load only one that you trust.

    Args:
        path: The file or folder.
        import_modules: Modules or `.py` files that define the model's custom layers and functions.
            Those need not be registered with Keras.
    """
    file_format, file = formats.format_of(path), Path(path).expanduser().absolute()
    custom_objects: dict[str, object] = {}
    for name in [import_modules] if isinstance(import_modules, str) else import_modules:
        module = import_module(name)
        custom_objects |= {
            key: value
            for key, value in vars(module).items()
            if callable(value) and _is_users(getattr(value, "__module__", None))
        }
    try:
        if file_format == "tflite":
            model = litert.load(file)
        elif file_format == "saved_model":
            model = saved_model.load(file)
        elif file_format == "h5":
            model = hdf5.load(file, custom_objects)
        else:
            model = _load_keras(file, custom_objects)
    except Exception as error:  # Each reader raises several kinds, Keras around a long config.
        raise ValueError(f"Cannot load {path}: {_explain(error)}") from error
    records.read(file, model)
    return model


def digest(path: PathLike) -> str:
    """The SHA-256 of a model's file, followed by those of the SavedModels that it runs."""
    file, folders = Path(path).expanduser(), []
    if formats.format_of(path) == "keras":
        layers = _tfsm_layers(_config(file))
        folders = [saved_model.folder_of_layer(layer["config"], file) for layer in layers]
    return "-".join(map(formats.digest, [file, *folders]))


def _load_keras(file: Path, custom_objects: dict[str, object]) -> keras.Model:
    config = _config(file)
    tfsm_layers = list(_tfsm_layers(config))
    if not tfsm_layers:
        return keras.saving.load_model(file, custom_objects, compile=False, safe_mode=True)

    class CheckedTFSMLayer(keras.Layer):
        @classmethod
        def from_config(cls, config: Config) -> keras.Layer:
            return saved_model.restore_layer(config, file)

    # Only these layers are made another way. Safe mode still holds for all the others.
    for layer in tfsm_layers:
        layer.update(module=None, class_name="CheckedTFSMLayer", registered_name="CheckedTFSMLayer")
    custom_objects = custom_objects | {"CheckedTFSMLayer": CheckedTFSMLayer}
    config["compile_config"] = None
    model = keras.saving.deserialize_keras_object(config, custom_objects, safe_mode=True)
    model.load_weights(file)
    return model


def _config(file: Path) -> Config:
    with zipfile.ZipFile(file) as archive, archive.open("config.json") as member:
        return json.loads(member.read(records.MAX_RECORD_BYTES))


def _tfsm_layers(config: Any) -> Iterator[Config]:
    if isinstance(config, dict):
        if config.get("class_name") == "TFSMLayer":
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _tfsm_layers(item)


def _is_users(module_name: str | None) -> bool:
    """Keeps what a module merely imported (`os.system`, say) out of a model file's reach."""
    package = (module_name or "builtins").partition(".")[0]
    return package not in {*sys.stdlib_module_names, "keras", "tensorflow", "jax", "numpy"}


def import_module(name: str) -> types.ModuleType:
    """One entry of `import_modules`."""
    # As `python -m` and `python file.py` do, so that the module finds its neighbours.
    file = Path(name).expanduser().absolute()
    folder, module = (file.parent, file.stem) if file.suffix == ".py" else (Path.cwd(), name)
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(module)
    except Exception as error:  # the user's code may raise anything
        raise ValueError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(folder))


def _explain(error: BaseException) -> str:
    text = str(error)
    if re.search(r"parent module keras_hub\S* cannot be imported", text):
        return "it is a KerasHub model, and keras_hub cannot be imported: `pip install keras-hub`."
    if unknown := re.search(
        r"(?:Could not (?:locate|deserialize) \w+|Unknown \w+:) '([^']+)'", text
    ):
        return (
            f"it uses the custom object {unknown[1]!r}. Name the module or .py file that defines "
            "it in `import_modules` (--import_module)."
        )
    if "Requested the deserialization" in text:
        return (
            "it holds code (such as a Lambda layer), which safe mode does not run. Replace it "
            "with a stock or custom layer. If you trust the file, you can load it yourself with "
            "`keras.saving.load_model(path, safe_mode=False)` and pass the model to the library."
        )
    cause = text.rpartition("Exception encountered:")[2].strip()[:500]
    return cause if isinstance(error, ValueError) else f"{type(error).__name__}: {cause}"
