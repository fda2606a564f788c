"""Reads folders of class folders, with or without splits, and Tiny ImageNet's layout."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tf_freqrobust.data import class_lists, decoding
from tf_freqrobust.data.class_lists import ClassList
from tf_freqrobust.data.request import Request
from tf_freqrobust.data.source import Source

CLASS_LIST_FILE = "classes.txt"
ANY_CASE_CLASS_LIST_FILE = "[Cc][Ll][Aa][Ss][Ss][Ee][Ss].[Tt][Xx][Tt]"
TINY_IMAGENET_LABELS = "val_annotations.txt"
SPLIT_OF_FOLDER = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
}
# The last three cannot be decoded. They are listed so that such files raise an error.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif", ".jxl"),
)
LITTER_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def read(root: Path, request: Request) -> Source:
    """Lists the files of the requested split. None is decoded until it is needed."""
    try:
        splits = _split_folders(root)
        if len(splits) == 1 and _is_class(next(iter(splits.values())), request):
            splits = {}
        split = choose_split(_usable(splits, request), request) if splits else None
        folder = root if split is None else splits[split]
        labels, names = None, None
        if request.labelled:
            files, found = _labelled_files(folder)
            names, where = _class_list(root, folder, splits, found, request)
            distinct, inverse = np.unique(found, return_inverse=True)
            labels = class_lists.positions(distinct.tolist(), names, where)[inverse]
        else:
            files = images_under(folder)
    except OSError as error:
        raise ValueError(f"Cannot list the images of {root}: {error}") from error
    if not files:
        raise ValueError(f"{folder} holds no image files ({', '.join(IMAGE_SUFFIXES[:6])}...).")
    pictures = decoding.EncodedPictures.from_files(files, request.resizing)
    origin = {"format": "folder", "split": split}
    return decoding.as_source(pictures, labels, names, request, origin, root)


def class_list_file(folder: Path) -> Path | None:
    """The folder's classes.txt in any letter case, as Windows and macOS would find it."""
    # Lower case sorts last, so that very spelling wins where there are several.
    return max(folder.glob(ANY_CASE_CLASS_LIST_FILE), default=None)


def _entries(folder: Path) -> tuple[list[Path], list[str]]:
    """The subfolders and image files directly in `folder`, in the order that Keras sorts them."""
    with os.scandir(folder) as listing:
        entries = [
            entry
            for entry in listing
            if not entry.name.startswith(".") and entry.name not in LITTER_FOLDERS
        ]
    entries.sort(key=lambda entry: entry.name)
    files = [entry.path for entry in entries if not entry.is_dir()]
    return (
        [Path(entry.path) for entry in entries if entry.is_dir()],
        [file for file in files if file.lower().endswith(IMAGE_SUFFIXES)],
    )


def images_under(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    """The image files at any depth, but for hidden ones and those in litter folders."""
    real = folder.resolve()
    if real in above:  # a link back to a parent
        return []
    subfolders, files = _entries(folder)
    for subfolder in subfolders:
        files += images_under(subfolder, (*above, real))
    return files


def _split_folders(root: Path) -> dict[str, Path]:
    subfolders, _ = _entries(root)
    splits = {
        SPLIT_OF_FOLDER[folder.name.lower()]: folder
        for folder in subfolders
        if folder.name.lower() in SPLIT_OF_FOLDER
    }
    # Beside car/ and bus/, a lone train/ full of images is a class.
    if len(splits) == 1 and len(subfolders) > 1 and _entries(*splits.values())[1]:
        return {}
    return splits


def _is_class(folder: Path, request: Request) -> bool:
    """Whether a lone train/ of subfolders is a class. Beside other images, only a list can tell."""
    root = folder.parent
    siblings = (other for other in _class_folders(root) if other != folder)
    sibling = next((other for other in siblings if images_under(other)), None)
    if sibling is None:
        return False
    listed = request.class_names
    if not listed and (file := class_list_file(root)):
        listed = class_lists.as_class_list(file)
    if not listed:
        raise ValueError(
            f"{folder} could be a split, or a class like {sibling.name} beside it. If it is a "
            f"split, name that folder as the data. If it is a class, list all the classes in "
            f"{root / CLASS_LIST_FILE}, one a line."
        )
    return folder.name in listed


def _usable(splits: dict[str, Path], request: Request) -> list[str]:
    """ImageNet and Tiny ImageNet publish no labels for test/, so papers report on val/."""
    test = splits.get("test")
    lacks_labels = test is not None and _class_folders(test) in ([], [test / "images"])
    if request.labelled and lacks_labels and "validation" in splits:
        return [split for split in splits if split != "test"]
    return list(splits)


def choose_split(splits: Collection[str], request: Request) -> str:
    """The requested one of `splits`. The validation split stands in for a missing test split."""
    wanted = SPLIT_OF_FOLDER.get(request.split, request.split)
    if wanted == "test" and "test" not in splits and "validation" in splits:
        return "validation"
    if wanted not in splits:
        raise ValueError(
            f"{request.name} has no {request.split!r} split, only {class_lists.preview(splits)}. "
            "Ask for one of those, or name its folder as the data."
        )
    return wanted


def _class_folders(folder: Path) -> list[Path]:
    return _entries(folder)[0]


def _labelled_files(folder: Path) -> tuple[list[str], list[str]]:
    """Every image file of one split, and the name of its class."""
    subfolders, _ = _entries(folder)
    if (folder / TINY_IMAGENET_LABELS).is_file() and subfolders == [folder / "images"]:
        return _annotated_files(folder)
    files, found = [], []
    for subfolder in subfolders:
        images = images_under(subfolder, above=(folder.resolve(),))
        files += images
        found += [subfolder.name for _ in images]
    if not files:
        raise ValueError(
            f"{folder} must hold a folder of images for each class, such as cat/1.jpg. Got none. "
            "If a CSV holds their labels, name that file as the data. Images without classes serve "
            "only as OOD data, with labelled=False."
        )
    return files, found


def _annotated_files(folder: Path) -> tuple[list[str], list[str]]:
    table = folder / TINY_IMAGENET_LABELS
    rows = [line.split() for line in class_lists.read_text(table).splitlines()]
    class_of = {row[0]: row[1] for row in rows if len(row) > 1}
    files = images_under(folder / "images")
    missing = [Path(file).name for file in files if Path(file).name not in class_of]
    if missing:
        raise ValueError(
            f"{table} must have a line for each image: its name, a tab and its class. "
            f"It has none for {class_lists.preview(missing)}."
        )
    return files, [class_of[Path(file).name] for file in files]


def _class_list(
    root: Path, folder: Path, splits: dict[str, Path], found: list[str], request: Request
) -> tuple[ClassList, str]:
    """The list that labels follow, and where it came from."""
    if request.class_names:
        return request.class_names, "the model's class list"
    homes = [folder, root]
    if not splits and root.name.lower() in SPLIT_OF_FOLDER:  # the user named one split's folder
        homes.append(root.parent)
        splits = _split_folders(root.parent)
    for home in homes:
        if file := class_list_file(home):
            return class_lists.as_class_list(file), str(file)
    # A model learns its labels from train/, and test/ may lack some of those classes.
    home = splits.get("train", folder)
    names = [subfolder.name for subfolder in _class_folders(home)]
    if names in ([], ["images"]):
        names = sorted(set(found))
    return class_lists.as_class_list(names), str(home)
