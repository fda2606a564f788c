"""Class lists, and the rule that labels follow the model's."""

import collections
import os
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from tf_freqrobust.data import checks
from tf_freqrobust.data.request import Request

ClassList = tuple[str, ...]


def canonical(name: str) -> str:
    """One spelling of spaces and accents: macOS decomposes accents in file names, editors don't."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def preview(names: Collection[str], shown: int = 5) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(repr(name[:60]) for name in list(names)[:shown]) + more


def read_text(path: Path) -> str:
    """The contents of a UTF-8 text file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def as_class_list(names: Sequence[str] | str | os.PathLike[str]) -> ClassList:
    """Returns distinct names in label order, from a sequence or from a file with one a line."""
    where = "`class_names`"
    if isinstance(names, str | os.PathLike):
        lines = read_text(Path(names).expanduser()).splitlines()
        where, names = str(names), [line for line in lines if line.strip()]
    listed = tuple(canonical(str(name)) for name in names)
    if not listed:
        raise ValueError(f"{where} must name at least one class. It is empty.")
    repeated = [name for name, count in collections.Counter(listed).items() if count > 1]
    if repeated:
        raise ValueError(f"{where} must name each class once. It repeats {preview(repeated)}.")
    return listed


def positions(found: Sequence[str], listed: ClassList, where: str) -> np.ndarray:
    """The label of each name in `found`, under the class list that `where` describes."""
    label_of = {name: label for label, name in enumerate(listed)}
    unknown = [name for name in found if canonical(name) not in label_of]
    if unknown:
        raise ValueError(
            f"The data has classes that {where} lacks: {preview(unknown)}. That list has "
            f"{preview(listed)}. Rename or remove those classes, or give a class list that spells "
            "them as the data does, one a line in the model's order."
        )
    return np.array([label_of[canonical(name)] for name in found], np.int32)


def _check_counts_from_zero(labels: np.ndarray) -> None:
    """Labels 1 to 10 would make a model of 11 classes, or each be one off for a model of 10."""
    used = np.unique(labels)
    if len(used) > 1 and used[0] == 1 and used[-1] == len(used):
        raise ValueError(
            f"The labels run from 1 to {used[-1]}, but classes count from 0. Subtract 1. If the "
            "data just lacks class 0, list all the classes in `class_names`, or give `classes`."
        )


def follow_model(
    labels: np.ndarray, names: ClassList | None, request: Request
) -> tuple[np.ndarray, ClassList | None]:
    """Renumbers labels to the model's class list; without one, checks the class count.

    `names` is the data's own class list, if it has one.
    """
    listed, classes = request.class_names, request.classes
    if listed is not None and names is not None:
        used = np.unique(labels)
        renumbered = positions([names[label] for label in used], listed, "the model's class list")
        return renumbered[np.searchsorted(used, labels)], listed
    if names is None:
        classes = len(listed) if listed else classes
        labels = checks.class_indices(labels, classes)
        if classes is None:
            _check_counts_from_zero(labels)
        return labels, listed
    if classes not in (None, len(names)):
        raise ValueError(
            f"{request.name} has {len(names)} classes ({preview(names)}) and the model has "
            f"{classes}, so their labels cannot be matched. List all of the model's classes, one a "
            "line in label order, in a classes.txt beside the data or as `class_names`."
        )
    return labels, names
