"""Finds the header, the file names and the labels in a CSV as people save it."""

import csv
import dataclasses
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tf_freqrobust.data import class_lists
from tf_freqrobust.data.folders import IMAGE_SUFFIXES, SPLIT_OF_FOLDER

MAX_BYTES = 100 * 2**20
DELIMITERS = ",;\t|"
ROWS_SEARCHED_FOR_HEADER = 20

# Headings are compared by their letters and digits alone, in lower case.
FILE_HEADINGS = (
    *("file", "files", "filename", "filenames", "filepath", "filepaths", "fname", "path"),
    *("image", "images", "imageid", "imagename", "imagefile", "imagepath"),
    *("img", "imgid", "imgname", "imgpath"),
)
ID_HEADINGS = ("id", "idcode", "name")
LABEL_HEADINGS = (
    *("label", "labels", "labelid", "labelname", "class", "classid", "classname"),
    *("category", "categoryid", "target"),
)
SPLIT_HEADINGS = ("split", "set", "subset", "dataset", "partition")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class Table:
    """A CSV's rows below its header, all of the header's width. A missing heading is ""."""

    path: Path
    headings: list[str]
    rows: list[Row]

    def file_column(self, heading: str | None) -> int:
        """The column under `heading`, or else the one that names images."""
        if heading is not None:
            return self._named(heading, "file_column")
        found = [at for at, cell in enumerate(self.rows[0].cells) if _is_image_name(cell)]
        usual = self._under(FILE_HEADINGS) or self._under(ID_HEADINGS)
        found = [at for at in found if at in usual] or found or usual
        if len(found) != 1:
            raise self._unclear("file_column")
        return found[0]

    def label_columns(self, heading: str | None, file_column: int) -> list[int]:
        """The column under `heading`, or else that of the labels: several if they are one-hot."""
        if heading is not None:
            return [self._named(heading, "label_column")]
        taken = (file_column, self.split_column())
        others = [at for at in range(len(self.headings)) if at not in taken]
        if any(self.headings):  # A column without a heading is the row index that pandas writes.
            others = [at for at in others if self.headings[at]]
        else:
            others = [at for at in others if any(row.cells[at] for row in self.rows)]
        found = [at for at in self._under(LABEL_HEADINGS) if at in others] or others
        cells = (row.cells[at] for row in self.rows for at in found)
        if len(found) == 1 or (found and all(whole_number(cell) in (0, 1) for cell in cells)):
            return found
        raise self._unclear("label_column")

    def split_column(self) -> int | None:
        """The column that puts each image in "train", "test" or "validation", if there is one."""
        for at in self._under(SPLIT_HEADINGS):
            if any(row.cells[at].lower() in SPLIT_OF_FOLDER for row in self.rows):
                return at
        return None

    def _under(self, keys: tuple[str, ...]) -> list[int]:
        return [at for at, heading in enumerate(self.headings) if _key(heading) in keys]

    def _named(self, heading: str, argument: str) -> int:
        found = self._under((_key(heading),))
        if len(found) != 1:
            raise ValueError(
                f"`{argument}` must be the heading of one column of {self.path}. Got {heading!r}, "
                f"and the headings are {class_lists.preview(self.headings, 12)}."
            )
        return found[0]

    def _unclear(self, argument: str) -> ValueError:
        content = "file names" if argument == "file_column" else "labels"
        fix = f"Name it with `{argument}`: one of {class_lists.preview(self.headings, 12)}."
        if not any(self.headings) or len(self.headings) == 1:
            fix = "Give it a column of file names and one of labels, headed `file,label`."
        return ValueError(f"Cannot tell which column of {self.path} holds the {content}. {fix}")


def read(path: Path, file_heading: str | None = None) -> Table:
    """Reads a CSV with any usual delimiter, but for blank rows and titles above the header."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(
            f"{path} has {size / 2**20:,.0f} MiB, and the limit for a CSV is {MAX_BYTES // 2**20} "
            "MiB. Keep only its file names and labels, or store the images in class folders."
        )
    text = class_lists.read_text(path)
    keys = (*FILE_HEADINGS, *ID_HEADINGS) if file_heading is None else (_key(file_heading),)
    delimiter, header, first_line = _find_start(path, text, keys)
    rows = [row for row in _rows(path, text, delimiter) if row.line >= first_line]
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    headings = header or [""] * len(rows[0].cells)
    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise ValueError(
                f"Line {line} of {path} has {len(cells)} cells where {len(headings)} are expected. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        cells += [""] * (len(headings) - len(cells))
    return Table(path, headings, rows)


def whole_number(cell: str) -> int | None:
    """The number in "3", or in "3.0" and "3,0" as pandas and spreadsheets may write it."""
    whole, _, decimals = cell.replace(",", ".").partition(".")
    is_whole = whole.removeprefix("-").isdecimal() and decimals in ("", "0", "00")
    return int(whole) if is_whole else None


def _find_start(path: Path, text: str, keys: tuple[str, ...]) -> tuple[str, list[str] | None, int]:
    """Returns the delimiter, the header if there is one, and the line where the data starts.

    Under the right delimiter, a row splits into cells of which one is a heading in `keys` or the
    name of an image. If there are several such delimiters, it is the one that gives most cells.
    """
    starts: list[tuple[int, str, list[str] | None, int]] = []
    for delimiter in DELIMITERS:
        above = None
        rows = _rows(path, text, delimiter, strict=False)
        for line, cells in itertools.islice(rows, ROWS_SEARCHED_FOR_HEADER):
            filled = sum(map(bool, cells))
            if any(map(_is_image_name, cells)):
                starts.append((filled, delimiter, above, line))
                break
            above = cells if filled > 1 else None
            if any(_key(cell) in keys for cell in cells):
                starts.append((filled, delimiter, cells, line + 1))
                break
    if not starts:
        raise ValueError(
            f"Cannot find a column of file names in {path}. Head it `file`, or name it with "
            "`file_column`. A table of pixel values must be saved as an .npz instead."
        )
    return max(starts, key=lambda start: start[0])[1:]


def _rows(path: Path, text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank, with the spaces around their cells removed."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise ValueError(
            f"Cannot read line {reader.line_num} of {path}: {error}. Check its quotes."
        ) from error


def _key(heading: str) -> str:
    return "".join(filter(str.isalnum, class_lists.canonical(heading))).casefold()


def _is_image_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)
