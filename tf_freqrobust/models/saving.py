"""`.keras` files, read in safe mode, that carry their model's class list and training data."""

import importlib
import json
import re
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

import tf_freqrobust.layers  # noqa: F401  (registers our layers with Keras)
from tf_freqrobust.data import class_lists
from tf_freqrobust.results import write_atomically
from tf_freqrobust.results.files import PathLike

# Keras passes over members of the archive that it does not know.
CLASS_LIST_MEMBER = "class_names.json"
TRAINING_DATA_MEMBER = "training_data.json"
MAX_CLASS_LIST_BYTES = 2**26
_TRAINING_DATA_ATTRIBUTE = "_freqrobust_training_data"


def save(model: keras.Model, path: PathLike, class_names: Sequence[str] | None = None) -> None:
    """Writes a `.keras` file, whole or not at all, with the name of each output inside it.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(fr.models.small_cnn(classes=2), f"{folder}/model.keras", ["cat", "dog"])
    ...     class_names(f"{folder}/model.keras")
    ('cat', 'dog')
    """
    if Path(path).suffix != ".keras":
        raise ValueError(f"`path` must end in .keras. Got {path}.")
    with write_atomically(Path(path).expanduser()) as draft:
        model.save(draft)
        with zipfile.ZipFile(draft, "a") as archive:
            if class_names is not None:
                archive.writestr(CLASS_LIST_MEMBER, json.dumps([str(n) for n in class_names]))
            if records := getattr(model, _TRAINING_DATA_ATTRIBUTE, None):
                archive.writestr(TRAINING_DATA_MEMBER, records)


def class_names(path: PathLike) -> class_lists.ClassList | None:
    """The class list that `save` stored in a `.keras` file, or `None`."""
    names = _stored_list(path, CLASS_LIST_MEMBER, "class list")
    return None if names is None else class_lists.as_class_list(names)


def set_training_data(model: keras.Model, records: Sequence[dict[str, Any]]) -> None:
    """Gives a model JSON records of the data that it has seen, which `save` puts in its file."""
    setattr(model, _TRAINING_DATA_ATTRIBUTE, json.dumps(records) if records else None)


def training_data(path: PathLike) -> list[dict[str, Any]]:
    """The records of `set_training_data` in a `.keras` file."""
    return _stored_list(path, TRAINING_DATA_MEMBER, "record of the training data") or []


def _stored_list(path: PathLike, name: str, description: str) -> list[Any] | None:
    with zipfile.ZipFile(_keras_file(path)) as archive:
        if name not in archive.namelist():
            return None
        try:
            with archive.open(name) as member:
                items = json.loads(member.read(MAX_CLASS_LIST_BYTES))
        except (ValueError, zipfile.BadZipFile):
            items = None
    if not isinstance(items, list):
        raise ValueError(f"The {description} in {path} is damaged. Save the model again.")
    return items


def load(path: PathLike, import_modules: Sequence[str] | str = ()) -> keras.Model:
    """Loads a `.keras` file in safe mode, without its optimiser and loss.

    Args:
        path: The file.
        import_modules: Modules or `.py` files that define the model's custom layers and functions.
            Those need not be registered with Keras.
    """
    file = _keras_file(path)
    custom_objects: dict[str, object] = {}
    for name in [import_modules] if isinstance(import_modules, str) else import_modules:
        module = import_module(name)
        custom_objects |= {
            key: value
            for key, value in vars(module).items()
            if callable(value) and _is_users(getattr(value, "__module__", None))
        }
    try:
        model = keras.saving.load_model(file, custom_objects, compile=False, safe_mode=True)
    except Exception as error:  # Keras wraps the cause in several kinds, around a long config
        raise ValueError(f"Cannot load {path}: {_explain(error)}") from error
    set_training_data(model, training_data(file))
    return model


def _is_users(module_name: str | None) -> bool:
    """Keeps what a module merely imported (`os.system`, say) out of a model file's reach."""
    package = (module_name or "builtins").partition(".")[0]
    return package not in {*sys.stdlib_module_names, "keras", "tensorflow", "jax", "numpy"}


def _keras_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    if not file.exists():
        raise ValueError(f"The model file {path} does not exist.")
    if file.suffix != ".keras" or not file.is_file():
        raise ValueError(
            f"The model must be a .keras file. Got {path}. Older formats cannot be read safely: "
            'if you trust it, load it in Keras and call `model.save("model.keras")`.'
        )
    if not zipfile.is_zipfile(file):
        raise ValueError(
            f"{path} is cut short, or was not saved by Keras 3. Save or copy it again."
        )
    return file.absolute()


def import_module(name: str) -> ModuleType:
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
    if unknown := re.search(r"Could not (?:locate|deserialize) \w+ '([^']+)'", text):
        return (
            f"it uses the custom object {unknown[1]!r}. Name the module or .py file that defines "
            "it in `import_modules` (--import_module)."
        )
    if "safe_mode" in text:
        return (
            "it holds Python code (a Lambda layer), which safe mode does not run. Replace it "
            "with a stock or custom layer. If you trust the file, you can load it yourself with "
            "`keras.saving.load_model(path, safe_mode=False)` and pass the model to the library."
        )
    cause = text.rpartition("Exception encountered:")[2].strip()
    return f"{type(error).__name__}: {cause[:300]}"
