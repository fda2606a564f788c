"""Opens the published corrupted sets: CIFAR-C's files, ImageNet-C's folders, and TFDS's copies."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from tf_freqrobust import data
from tf_freqrobust.corruptions import tables
from tf_freqrobust.data import checks, class_lists, digests, folders
from tf_freqrobust.data.resizing import Resizing, parse_size

TFDS_CIFAR, TFDS_IMAGENET = "cifar10_corrupted", "imagenet2012_corrupted"
_LABELS_FILE = "labels.npy"


@dataclasses.dataclass(frozen=True, kw_only=True)
class PublishedSet:
    """What `load` returns: a way to each corruption and severity, opened one at a time.

    Attributes:
        name: What the user called the set.
        format: "npy", "folder" or "tfds".
        count: How many images of each case to use; all by default.
        seed: Picks those images.
    """

    name: str
    format: str
    count: int | None = None
    seed: int = 0
    # Raises if a case is missing. Otherwise it returns the costlier step, which opens that case.
    find: Callable[[str, int], Callable[[], data.Source]] = dataclasses.field(repr=False)

    def subset(self, count: int | None, seed: int = 0) -> "PublishedSet":
        """`count` images of each case, drawn at random: the same pictures in all of them."""
        count = None if count is None else checks.check_count("count", count)
        return dataclasses.replace(self, count=count, seed=checks.check_count("seed", seed, 0))

    def open(self, corruption: str, severity: int) -> data.Source:
        """The images of one corruption at one severity."""
        read = self.find(tables.checked_name(corruption), tables.checked_severity(severity))
        return read().subset(self.count, self.seed)

    def require(self, cases: Iterable[tuple[str, int]]) -> None:
        """Raises if a case is missing, so that a long run does not fail near its end."""
        for case in cases:
            self.find(*case)

    def digest(self, whole: bool = False) -> str:
        """Tells sets apart by all their cases. With `whole`, it reads every byte of them."""
        cases = list(itertools.product(tables.NAMES, tables.SEVERITIES))
        self.require(cases)
        # A TFDS set changes only with its version, and opening a case reads all of it.
        opened = (self.open(*case) for case in cases if self.format != "tfds")
        found: list[object]
        if whole:
            found = [
                [digests.with_content_digest(s).origin["content_digest"], s.labels.tolist()]
                for s in opened
            ]
        else:
            found = [source.origin.get("digest") or digests.of_source(source) for source in opened]
        return hashlib.sha256(str(found).encode()).hexdigest()[:12]


def load(
    source: str | os.PathLike[str],
    image_size: int | tuple[int, int] | None = None,
    *,
    channels: int | None = None,
    class_names: Sequence[str] | str | os.PathLike[str] | None = None,
    classes: int | None = None,
    skip_broken: bool = False,
    data_dir: str | os.PathLike[str] | None = None,
    download: bool = False,
) -> PublishedSet:
    """Opens a published corrupted set, for `fr.evaluate_corruptions`.

    Args:
        source: A folder with `labels.npy` and one `CORRUPTION.npy` each (CIFAR-10-C, CIFAR-100-C);
            a folder of `CORRUPTION/SEVERITY/CLASS` folders (ImageNet-C, Tiny-ImageNet-C); or
            "cifar10_corrupted" or "imagenet2012_corrupted" from TFDS.
        image_size: Images of another size are resized to it, which alters their corruption.
            Those that have it already are left alone: they were cropped before being corrupted.

    The other arguments are those of `fr.data.load`.
    """
    name = os.fspath(source)
    root = Path(name).expanduser()
    if class_names is None and root.is_dir():
        class_names = folders.class_list_file(root)
    names = None if class_names is None else class_lists.as_class_list(class_names)
    resizing = Resizing(parse_size(image_size), channels)
    read = functools.partial(
        data.load,
        image_size=image_size,
        channels=channels,
        class_names=names,
        classes=classes,
        skip_broken=skip_broken,
        data_dir=data_dir,
        download=download,
    )

    def find_rows(corruption: str, severity: int) -> Callable[[], data.Source]:
        file = _existing(root, corruption, ".npy")
        rows = _read_rows(file, severity, names, classes, resizing)
        return lambda: rows

    def find_folder(corruption: str, severity: int) -> Callable[[], data.Source]:
        return functools.partial(read, _existing(root, corruption, f"/{severity}"))

    def find_in_tfds(corruption: str, severity: int) -> Callable[[], data.Source]:
        if name == TFDS_CIFAR:
            corruption = tables.TFDS_SPELLINGS.get(corruption, corruption)
        split = "test" if name == TFDS_CIFAR else "validation"
        read_split = functools.partial(read, f"{name}/{corruption}_{severity}")
        read_split(f"{split}[:1]")
        return lambda: read_split(split)

    if (root / _LABELS_FILE).is_file():
        return PublishedSet(name=name, format="npy", find=find_rows)
    if any((root / corruption).is_dir() for corruption in tables.NAMES):
        return PublishedSet(name=name, format="folder", find=find_folder)
    if source in (TFDS_CIFAR, TFDS_IMAGENET):
        return PublishedSet(name=name, format="tfds", find=find_in_tfds)
    raise ValueError(
        f"A corrupted set must be a folder with {_LABELS_FILE} and files such as fog.npy, a folder "
        f'of folders such as fog/1/CLASS, or "{TFDS_CIFAR}" or "{TFDS_IMAGENET}" from TFDS. '
        f"Got {name!r}, which is none of these. Name the set as a whole, not one corruption."
    )


def _existing(root: Path, corruption: str, ending: str) -> Path:
    for spelling in (corruption, tables.TFDS_SPELLINGS.get(corruption, corruption)):
        if (path := root / f"{spelling}{ending}").exists():
            return path
    raise ValueError(f"{root} has no {corruption}{ending}. Unpack the whole set there.")


def _read_rows(
    file: Path,
    severity: int,
    class_names: tuple[str, ...] | None,
    classes: int | None,
    resizing: Resizing,
) -> data.Source:
    """One severity of a CIFAR-C file, which holds all five, one after the other."""
    images, labels = _mapped(file), checks.class_indices(_mapped(file.with_name(_LABELS_FILE)))
    count, remainder = divmod(len(labels), len(tables.SEVERITIES))
    if images.dtype != np.uint8 or images.shape[:1] != labels.shape or remainder:
        raise ValueError(
            f"{file} must hold uint8 images in five severities of equal length, one image for each "
            f"of the {len(labels)} entries of {_LABELS_FILE}. Got {images.dtype} {images.shape}."
        )
    classes = len(class_names) if class_names else classes
    if classes not in (None, labels.max() + 1):
        raise ValueError(
            f"{file.parent} has {labels.max() + 1} classes and the model has {classes}. "
            "Use the corrupted copy of the data that the model was trained on."
        )
    rows = slice((severity - 1) * count, severity * count)
    return data.Source.from_arrays(
        images[rows], labels[rows], name=str(file), class_names=class_names, resizing=resizing
    )


def _mapped(file: Path) -> np.ndarray:
    try:
        return np.load(file, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {file} as an array of numbers: {error}") from error
