"""Reads the images that a CSV of file names and labels lists."""

import collections
import functools
import os
import re
import unicodedata
from pathlib import Path, PureWindowsPath

import numpy as np

from tf_freqrobust.data import checks, class_lists, decoding, folders, tables
from tf_freqrobust.data.class_lists import ClassList
from tf_freqrobust.data.request import Request
from tf_freqrobust.data.source import Source
from tf_freqrobust.data.tables import Row, Table

# How pandas, R, databases and spreadsheets write a value that is missing.
MISSING_LABELS = ("", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null")


def read(path: Path, request: Request) -> Source:
    """Finds the file of each row of the requested split. None is decoded until it is needed."""
    table = tables.read(path, request.file_column)
    file_column = table.file_column(request.file_column)
    split, rows = _choose_split(table, request)
    finder = _ImageFinder(path, split, request)
    files = [finder.find(row.cells[file_column], row.line) for row in rows]
    labels, names = None, None
    if request.labelled:
        columns = table.label_columns(request.label_column, file_column)
        labels, names = _labels(table, rows, columns, request)
    kept = _first_mentions(path, rows, files, labels)
    pictures = decoding.EncodedPictures.from_files([files[at] for at in kept], request.resizing)
    labels = None if labels is None else labels[kept]
    origin = {"format": "csv", "split": split}
    return decoding.as_source(pictures, labels, names, request, origin, path.parent)


def _choose_split(table: Table, request: Request) -> tuple[str | None, list[Row]]:
    column = table.split_column()
    if column is None:
        return None, table.rows
    rows_of = collections.defaultdict(list)
    for row in table.rows:
        name = row.cells[column].lower()
        rows_of[folders.SPLIT_OF_FOLDER.get(name, name)].append(row)
    split = folders.choose_split(list(rows_of), request)
    return split, rows_of[split]


class _ImageFinder:
    """Turns the names in a CSV into paths, in the images' folder or at any depth below it."""

    def __init__(self, csv_path: Path, split: str | None, request: Request) -> None:
        self._csv_path, self._request = csv_path, request
        self._folder = request.image_dir or csv_path.parent
        if not self._folder.is_dir():
            raise ValueError(f"`image_dir` must be a folder. Got {self._folder}.")
        self._real_folder = self._folder.resolve()
        self._splits = _splits_named(split or csv_path.stem)

    def find(self, cell: str, line: int) -> str:
        where = f"Line {line} of {self._csv_path}"
        if not cell or "\0" in cell:
            raise ValueError(f"{where} must name an image file. Got {cell[:60]!r}.")
        name = Path(os.path.normpath(cell.replace("\\", "/")))
        # The name is judged before the disk is asked, and the path again once links are followed.
        if PureWindowsPath(name).anchor or ".." in name.parts:
            homes = (self._folder.absolute(), self._real_folder)
            if not any(name.is_relative_to(home) for home in homes):
                self._check_outside_is_allowed(cell, where)
        file = str(self._folder / name)
        if not os.path.isfile(file):  # noqa: PTH113 (`Path.is_file` raises on an overlong name.)
            file = self._search(name.as_posix(), where) or file
        if not Path(os.path.realpath(file)).is_relative_to(self._real_folder):
            self._check_outside_is_allowed(cell, where)
        return file

    def _check_outside_is_allowed(self, cell: str, where: str) -> None:
        if not self._request.allow_outside:
            raise ValueError(
                f"{where} names {cell!r}, which leads outside {self._real_folder}. Name the "
                "images' folder as `image_dir`, or set `allow_outside` if you trust the file."
            )

    def _search(self, name: str, where: str) -> str | None:
        """The one image whose path ends in `name`, in any letter case and with any suffix."""
        ending = re.sub(r"^(\d+)\.0$", r"\1", _caseless(name))  # pandas may write the id 7 as 7.0.
        found = self._files_by_ending.get(ending, [])
        if len(found) > 1:  # As on Kaggle, where train.csv means train/1.png and not test/1.png.
            found = [file for file in found if self._lies_in_own_split(file)] or found
        if len(found) > 1:
            raise ValueError(
                f"{where} names {name!r}, which could be {' or '.join(found[:3])}. Name the right "
                "folder as `image_dir`, or write the whole file name."
            )
        if not found and not self._request.skip_broken:
            raise ValueError(
                f"{where} names {name!r}, and there is no such image in or below "
                f"{self._real_folder}. Mend the row, name the images' folder as `image_dir`, or "
                "leave such rows out with `skip_broken`."
            )
        return found[0] if found else None

    def _lies_in_own_split(self, file: str) -> bool:
        return bool(self._splits & _splits_named(str(Path(file).parent.relative_to(self._folder))))

    @functools.cached_property
    def _files_by_ending(self) -> dict[str, list[str]]:
        """Lists train/1.png under "train/1.png", "train/1", "1.png" and "1"."""
        try:
            files = folders.images_under(self._folder)
        except OSError as error:
            raise ValueError(
                f"Cannot search {self._folder} for the images of {self._csv_path}: {error}. "
                "Name their folder as `image_dir`."
            ) from error
        index = collections.defaultdict(list)
        for file in files:
            parts = _caseless(Path(file).relative_to(self._folder).as_posix()).split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                index[ending].append(file)
                index[ending.rpartition(".")[0]].append(file)
        return index


def _splits_named(name: str) -> set[str]:
    """The splits that a name such as "trainLabels" or "test_images" speaks of."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}
    return {split for word, split in folders.SPLIT_OF_FOLDER.items() if word in words}


def _caseless(name: str) -> str:
    return class_lists.canonical(name).casefold()


def _without_slips(label: str) -> str:
    """One spelling for "Ant", "ant." and "ant" in full-width letters."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".,;")


def _labels(
    table: Table, rows: list[Row], columns: list[int], request: Request
) -> tuple[np.ndarray, ClassList | None]:
    """The label of each row, and the class list that they follow, unless they are bare numbers."""
    listed, where = request.class_names, "the model's class list"
    if not listed and (file := folders.class_list_file(table.path.parent)):
        listed, where = class_lists.as_class_list(file), str(file)
    if len(columns) > 1:
        found = [_one_hot_heading(table, row, columns) for row in rows]
        listed = listed or class_lists.as_class_list([table.headings[at] for at in columns])
        return class_lists.positions(found, listed, where), listed

    found = [class_lists.canonical(row.cells[columns[0]]) for row in rows]
    for row, name in zip(rows, found, strict=True):
        if name.lower() in MISSING_LABELS and name not in (listed or ()):
            raise ValueError(
                f"Line {row.line} of {table.path} has no label, only {name!r}. Fill it in or "
                "remove the row. If that is a class, list all the classes in a classes.txt."
            )
    numbers = [tables.whole_number(name) for name in found]
    if None not in numbers:
        # Numbers are positions in the class list, unless its classes are named by those numbers.
        name_of = {tables.whole_number(name): name for name in listed or ()}
        if name_of.keys().isdisjoint(numbers):
            return _class_indices(
                table, numbers, len(listed) if listed else request.classes
            ), listed
        found = [name_of.get(number, str(number)) for number in numbers]
    # The other splits count too, as the test split may lack some of the classes.
    listed = listed or _sorted_names(table, columns[0])
    spelling = {_without_slips(name): name for name in listed}
    if len(spelling) == len(listed):
        found = [spelling.get(_without_slips(name), name) for name in found]
    distinct, inverse = np.unique(found, return_inverse=True)
    return class_lists.positions(distinct.tolist(), listed, where)[inverse], listed


def _class_indices(table: Table, numbers: list[int | None], classes: int | None) -> np.ndarray:
    try:
        return checks.class_indices(np.array(numbers, float), classes)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"Cannot use the labels of {table.path}: {error} If the numbers are the names of "
            "classes, list them in the model's order in a classes.txt beside it."
        ) from error


def _one_hot_heading(table: Table, row: Row, columns: list[int]) -> str:
    marked = [table.headings[at] for at in columns if tables.whole_number(row.cells[at])]
    if len(marked) != 1:
        raise ValueError(
            f"Line {row.line} of {table.path} marks {len(marked)} classes, and an image must have "
            "one. Of multi-label data, measure one column at a time, named by `label_column`."
        )
    return marked[0]


def _sorted_names(table: Table, column: int) -> ClassList:
    """The class list of a CSV that comes without one. Typing slips must not become classes."""
    line_of = {class_lists.canonical(cells[column]): line for line, cells in reversed(table.rows)}
    names = sorted(name for name in line_of if name.lower() not in MISSING_LABELS)
    if all(re.fullmatch(r"-?\d*[.,]?\d+", name) for name in names):
        raise ValueError(
            f"The labels of {table.path} must be names or whole numbers. Got "
            f"{class_lists.preview(names)}. Name the right column with `label_column`, or list "
            "these in a classes.txt if they are classes."
        )
    first_spelling: dict[str, str] = {}
    for name in names:
        other = first_spelling.setdefault(_without_slips(name), name)
        if other != name:
            raise ValueError(
                f"{table.path} has the label {other!r} in line {line_of[other]} and {name!r} in "
                f"line {line_of[name]}. Spell them alike, or list the classes in a classes.txt."
            )
    return tuple(names)


def _first_mentions(
    path: Path, rows: list[Row], files: list[str], labels: np.ndarray | None
) -> list[int]:
    """The positions of the rows to keep, so that an image that is listed twice counts once."""
    first_of: dict[str, int] = {}
    for at, file in enumerate(files):
        first = first_of.setdefault(os.path.normpath(file), at)
        if labels is not None and labels[first] != labels[at]:
            raise ValueError(
                f"Lines {rows[first].line} and {rows[at].line} of {path} give {file} different "
                "labels, and an image must have one. Keep one of the rows. Of multi-label data, "
                "measure one label at a time, as a column of 0 and 1."
            )
    return list(first_of.values())
