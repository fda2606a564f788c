"""What the caller of `load` asked for."""

import dataclasses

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
