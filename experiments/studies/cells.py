"""The units of a study's work. A cell is named by its settings, so studies share equal ones."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from .. import options as parsing

Settings = Mapping[str, Any]

_QUICK_NETWORK, _SLOW_AUGMENTATIONS = "small_cnn", ("augmix", "randaugment")


@dataclasses.dataclass(frozen=True)
class Data:
    """A data set by the name that --data gives a source for, and which of it is used.

    Attributes:
        training_images: How many are drawn at random from the training split. None is all.
        classes: The labels that are kept. None is all.
    """

    name: str
    image_size: int | None = None
    channels: int | None = None
    resize: str = "crop"
    interpolation: str = "bilinear"
    training_images: int | None = None
    classes: tuple[int, ...] | None = None

    def __str__(self) -> str:
        size = f" at {self.image_size} px" if self.image_size else ""
        classes = f", classes {','.join(map(str, self.classes))}" if self.classes else ""
        count = f", {self.training_images:,} random images" if self.training_images else ""
        return f"{self.name}{size}{classes}{count}"


class _Named:
    """Settings decide the name. Paths do not, so it is the same on every machine."""

    stem: Any

    @property
    def settings(self) -> dict[str, Any]:
        return {name: _plain(getattr(self, name)) for name in type(self).__annotations__}

    @functools.cached_property
    def name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        return f"{self.stem}-{digest[:10]}"


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained(_Named):
    """The normally trained ImageNet model that --weights names. It needs no cell of its own."""

    data: Data

    network = "resnet18"
    stem = "pretrained"


@dataclasses.dataclass(frozen=True, eq=False)
class Training(_Named):
    """One model, trained by these flags of `freqrobust train`."""

    data: Data
    flags: Settings

    @property
    def network(self) -> str:
        return self.flags["model"]

    @property
    def stem(self) -> str:
        return f"{self.data.name}-{self.network}-{self.flags['method']}"

    @property
    def values(self) -> dict[str, Any]:
        """The flags as `setups` takes them. They are kept as text, which the name is made from."""
        return {name: _value(name, text) for name, text in self.flags.items()}

    @property
    def effort(self) -> int:
        """A rank of how long it takes, so that long cells can start first."""
        is_slow = self.network != _QUICK_NETWORK or self.flags.get("augment") in _SLOW_AUGMENTATIONS
        return 2 if is_slow else 1

    @property
    def family(self) -> str:
        """Cells of one family run the same compiled code."""
        return self.but(seed=None).name

    def but(self, **flags: Any) -> "Training":
        """The same with other flags. None takes a flag away."""
        merged = {**self.flags, **flags}
        return Training(self.data, {name: str(v) for name, v in merged.items() if v is not None})

    def __str__(self) -> str:
        flags = " ".join(f"--{name}={value}" for name, value in self.flags.items())
        return f"train {flags} on {self.data}"


@dataclasses.dataclass(frozen=True, eq=False)
class Measurement(_Named):
    """One of the library's `MEASURES`, on `images` random test images; None is all."""

    model: Training | Pretrained
    measure: str
    images: int | None
    options: Settings

    @property
    def stem(self) -> str:
        return f"{self.model.data.name}-{self.measure}"

    @property
    def effort(self) -> int:
        if self.options.get("attack") == "autoattack":
            return 3
        return 0 if self.model.network == _QUICK_NETWORK else 1

    @property
    def family(self) -> str:
        return f"{self.model.data} {self.model.network} {self.measure} {self.options.get('attack')}"

    def __str__(self) -> str:
        options = (f"{name}={getattr(v, 'name', v)}" for name, v in self.options.items())
        what = f"{self.measure} of {self.model.name} on {self.images or 'all'} images"
        return " ".join([what, *options])


Cell = Training | Measurement


def measured(
    model: Training | Pretrained, measure: str, images: int | None, **options: Any
) -> Measurement:
    """A `Measurement`. Options that are None are left out."""
    return Measurement(model, measure, images, {k: v for k, v in options.items() if v is not None})


def model_of(cell: Cell) -> Training | Pretrained:
    return cell if isinstance(cell, Training) else cell.model


def with_trainings(cells: Iterable[Cell]) -> list[Cell]:
    """The cells, each once, and each after the training that it needs."""
    both = (part for cell in cells for part in (model_of(cell), cell))
    return list({c.name: c for c in both if not isinstance(c, Pretrained)}.values())


def shard(cells: list[Cell], index: int, count: int) -> list[Cell]:
    """One of `count` parts, which need nothing of each other: a model stays with its measures."""
    heads = {_head(cell).name: _head(cell) for cell in cells}
    dealt = sorted(heads, key=lambda name: -heads[name].effort)[index::count]
    return [cell for cell in cells if _head(cell).name in dealt]


def _head(cell: Cell) -> Cell:
    model = model_of(cell)
    return model if isinstance(model, Training) else cell


def _value(name: str, text: str) -> Any:
    if name == "milestones":
        return [int(epoch) for epoch in text.split(",")]
    if not name.endswith("band"):
        with contextlib.suppress(ValueError):
            return int(text) if text.isdecimal() else parsing.number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _plain(value: Any) -> Any:
    if isinstance(value, _Named):
        return value.name
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    return dataclasses.asdict(value) if isinstance(value, Data) else value
