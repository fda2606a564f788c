"""Finds the data and the pretrained model that the cells name, from the command's flags."""

from __future__ import annotations

import dataclasses
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from ..options import Call
from . import cells
from .cells import Cell, Data, Measurement, Pretrained, Training
from .scales import SOURCES

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.data import Source


class Sources:
    """Opens each data set once. `default` is the data set that a bare --data=SOURCE stands for."""

    def __init__(self, call: Call, default: str) -> None:
        self._call, self._paths = call, dict(SOURCES)
        self._paths |= {name or default: source for name, source in call.flags.data.items()}
        self._opened: dict[tuple[Data, str, bool], Source] = {}
        self._corrupted: dict[Data, Any] = {}
        self._pretrained: keras.Model | None = None
        self._digests: dict[str, str] = {}

    def training(self, data: Data) -> Source:
        source = self._open(data, "train")
        if source.provenance["split"] is None:
            raise ValueError(
                f"{source.name} has no splits, so models would be tested on their training images."
                " Give a folder with train/ and test/, or an .npz with x_train, y_train, x_test"
                " and y_test."
            )
        return _of_classes(source, data).subset(data.training_images)

    def test(self, data: Data) -> Source:
        return _of_classes(self._open(data, "test"), data)

    def unknown(self, data: Data) -> Source:
        """Images whose labels, if they have any, are only used to choose classes."""
        return self.test(data) if data.classes else self._open(data, "test", labelled=False)

    def corrupted(self, data: Data) -> Any:
        if data not in self._corrupted:
            reading = self._call.pick("data_dir", "download")
            self._corrupted[data] = fr.corruptions.load(self._path(data), **reading)
        return self._corrupted[data]

    def pretrained(self) -> keras.Model:
        weights = self._call.flags.weights
        if self._pretrained is None:
            is_file = Path(weights).suffix == ".keras"
            self._pretrained = (
                fr.models.load(weights) if is_file else fr.models.resnet18(weights=weights)
            )
        return self._pretrained

    def digests(self, cell: Cell) -> dict[str, str]:
        """Tells apart what a cell reads, by its contents. Raises if any of it cannot be read."""
        from tf_freqrobust.training import exposure

        model = cells.model_of(cell)
        options = cell.options if isinstance(cell, Measurement) else {}
        readers = [(self.test, model.data)]
        if isinstance(model, Training):
            readers.append((self.training, model.data))
        if "unknown" in options:
            readers.append((self.unknown, options["unknown"]))
        if "corrupted" in options:
            self.corrupted(options["corrupted"])  # A published set has only one version.
        found: dict[str, str] = {}
        for read, data in readers:
            name = f"{read.__name__} images ({data})"
            if name not in self._digests:
                source = read(data)
                self._digests[name] = source.fingerprint()["digest"]
                self._digests[f"files of {name}"] = exposure.contents(source)
            found |= {key: self._digests[key] for key in (name, f"files of {name}")}
        if isinstance(model, Pretrained):
            weights = b"".join(array.tobytes() for array in self.pretrained().get_weights())
            found["weights"] = hashlib.sha256(weights).hexdigest()[:12]
        return found

    def _path(self, data: Data) -> str:
        if (path := self._paths[data.name]) is None:
            raise ValueError(
                f"TFDS has no {data.name}. Give its folder as --data={data.name}=PATH, or leave "
                "out the data set that needs it with --datasets."
            )
        return path

    def _open(self, data: Data, split: str, labelled: bool = True) -> Source:
        key = (dataclasses.replace(data, classes=None, training_images=None), split, labelled)
        if key not in self._opened:
            self._opened[key] = fr.data.load(
                self._path(data),
                split,
                data.image_size,
                channels=data.channels,
                resize=data.resize,
                interpolation=data.interpolation,
                labelled=labelled,
                **self._call.pick("data_dir", "download", "skip_broken"),
            )
        return self._opened[key]


def _of_classes(source: Source, data: Data) -> Source:
    return source.select_classes(data.classes) if data.classes else source
