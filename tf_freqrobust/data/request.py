"""What the caller of `load` asked for."""

import dataclasses
from pathlib import Path

from tf_freqrobust.data.resizing import Resizing


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `load` that its readers share."""

    name: str
    split: str
    resizing: Resizing
    class_names: tuple[str, ...] | None
    classes: int | None
    labelled: bool
    skip_broken: bool
    file_column: str | None
    label_column: str | None
    image_dir: Path | None
    allow_outside: bool
