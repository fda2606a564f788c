"""The file format: a zip of `result.json` and one `.npy` for each array, which `numpy.load` opens.

A stored result must open in every later release. So a field is never renamed or removed without a
new `FORMAT_VERSION` and a conversion in `_read`, and a new field has a default.
"""

from __future__ import annotations

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_freqrobust.results.files import PathLike, write_atomically

if TYPE_CHECKING:
    from tf_freqrobust.results.result import Result

FORMAT_VERSION = 1
_FOLDER, _HEADER, _EXTRA = "results", "result.json", "arrays/"
_TYPES: dict[str, type[Result]] = {}


def register(result_type: type[Result]) -> None:
    """Lets `load` rebuild results of this type."""
    _TYPES[result_type.__name__] = result_type


def save(result: Result, directory: PathLike) -> Path:
    """Writes one result, and returns its file."""
    fields = {name: getattr(result, name) for name in _arguments(type(result))}
    arrays = {_EXTRA + name: array for name, array in fields.pop("arrays").items()}
    arrays |= {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    header = {"format_version": FORMAT_VERSION, "type": type(result).__name__}
    header |= {name: value for name, value in fields.items() if name not in arrays}

    path = Path(directory, _FOLDER, f"{result.name}.npz").expanduser()
    with (
        write_atomically(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(_HEADER, json.dumps(header, indent=1))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return path


def load(directory: PathLike) -> dict[str, Result]:
    """Opens every result that was saved in `directory`, by name. Nothing is unpickled."""
    paths = sorted(Path(directory, _FOLDER).expanduser().glob("[!.]*.npz"))
    if not paths:
        raise ValueError(
            f"`directory` must hold saved results, as {_FOLDER}/NAME.npz; {directory} has none."
            " Pass the folder that `save` or --output_dir was given."
        )
    return {path.stem: load_file(path) for path in paths}


def load_file(path: Path) -> Result:
    """Opens one result."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(
            f"Cannot open the result {path}: it is cut short or damaged ({error}). Delete it, and"
            " the same run measures it again."
        ) from error
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot open the result {path}: {error}") from error


def _read(archive: zipfile.ZipFile) -> Result:
    fields = json.loads(archive.read(_HEADER))
    if fields["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {fields['format_version']}, and this release reads up to"
            f" {FORMAT_VERSION}. Upgrade tf_freqrobust."
        )
    fields["arrays"] = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            home = fields["arrays"] if member.startswith(_EXTRA) else fields
            with archive.open(member) as stream:
                name = member.removeprefix(_EXTRA).removesuffix(".npy")
                home[name] = np.lib.format.read_array(stream, allow_pickle=False)
    result_type = _TYPES[fields["type"]]
    known: dict[str, Any] = {
        name: fields[name] for name in _arguments(result_type) if name in fields
    }
    return result_type(**known)


def _arguments(result_type: type[Result]) -> list[str]:
    return [field.name for field in dataclasses.fields(result_type) if field.init]
