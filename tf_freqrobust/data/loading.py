"""`load`: from the name of some data to a `Source`."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tf_freqrobust.data import checks, class_lists, csv_files, digests, folders, npz, tfds
from tf_freqrobust.data.request import Request
from tf_freqrobust.data.resizing import Resizing, parse_size
from tf_freqrobust.data.source import Source

# name[/config][:version]
TFDS_NAME = re.compile(r"[a-z]\w*(/[\w.+-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")


def load(
    source: str | os.PathLike[str],
    split: str = "test",
    image_size: int | tuple[int, int] | None = None,
    *,
    channels: int | None = None,
    resize: str = "crop",
    interpolation: str = "bilinear",
    class_names: Sequence[str] | str | os.PathLike[str] | None = None,
    classes: int | None = None,
    labelled: bool = True,
    skip_broken: bool = False,
    data_dir: str | os.PathLike[str] | None = None,
    download: bool = False,
    file_column: str | None = None,
    label_column: str | None = None,
    image_dir: str | os.PathLike[str] | None = None,
    allow_outside: bool = False,
) -> Source:
    """Opens a set of images. All but an `.npz` are read from disk as they are used.

    Args:
        source: "sample" (6,000 images of Fashion-MNIST, embedded), a folder of class folders, a
            CSV of file names and labels, an `.npz` with `images` and `labels`, or the name of a
            TFDS data set.
        split: "train", "test" or "validation". Data that has no splits is read whole, and its
            provenance says `"split": None`.
        image_size: One number or (height, width). By default, the size that the images have.
        channels: 1 or 3. By default 3 for image files, and what is stored for other data.
        resize: "crop" keeps the aspect ratio and the centre; "imagenet" keeps the central 7/8 of
            that (256, then 224); "stretch" keeps the whole picture. "keras" gives the pixels of
            `keras.utils.image_dataset_from_directory`, which stretches without antialiasing.
        interpolation: "bilinear" or "bicubic".
        class_names: The model's classes in label order, or a text file of them. Labels follow it.
        classes: The model's number of classes. Data that disagrees with it is refused.
        labelled: False ignores classes, and takes every image under a folder. For OOD data.
        skip_broken: Leave out unreadable image files, and record them, where the default is to
            stop. It costs one pass over the files.
        data_dir: Where TFDS keeps its data.
        download: Let TFDS download and prepare a data set that is not on disk.
        file_column: The heading of a CSV's file names, where they are not found unaided.
        label_column: The heading of a CSV's labels, where they are not found unaided.
        image_dir: The folder that holds a CSV's images. By default, the CSV's own.
        allow_outside: Let a CSV's file names lead out of that folder.

    >>> load("sample")
    Source('sample', 1000 images of 28x28x1, 10 classes)
    """
    name = os.fspath(source)
    request = Request(
        name=name,
        split=split,
        resizing=Resizing(parse_size(image_size), channels, resize, interpolation),
        class_names=None if class_names is None else class_lists.as_class_list(class_names),
        classes=None if classes is None else checks.check_count("classes", classes),
        labelled=labelled,
        skip_broken=skip_broken,
        file_column=file_column,
        label_column=label_column,
        image_dir=None if image_dir is None else Path(image_dir).expanduser(),
        allow_outside=allow_outside,
    )
    if request.class_names and classes not in (None, len(request.class_names)):
        raise ValueError(
            f"`class_names` must name all {classes} classes of the model. "
            f"Got {len(request.class_names)}: {class_lists.preview(request.class_names)}."
        )
    loaded = _read(source, request, data_dir, download)
    return dataclasses.replace(loaded, origin=loaded.origin | digests.of_source(loaded))


def _read(
    source: str | os.PathLike[str],
    request: Request,
    data_dir: str | os.PathLike[str] | None,
    download: bool,
) -> Source:
    name, path = request.name, Path(request.name).expanduser()
    if source == "sample":
        checks.check_choice("split", request.split, ("train", "test"))
        return npz.read(npz.SAMPLE_FILE, request)
    if name and path.is_dir():
        return folders.read(path, request)
    if path.suffix.lower() == ".npz":
        return npz.read(path, request)
    if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
        return csv_files.read(path, request)
    if path.is_file() or not isinstance(source, str) or not TFDS_NAME.fullmatch(name):
        problem = "is another kind of file" if path.is_file() else "does not exist"
        raise ValueError(
            'The data must be "sample", a folder of class folders, a .csv or .npz file, or a TFDS '
            f"name. Got {name!r}, which {problem}."
        )
    return tfds.read(request, data_dir, download)
