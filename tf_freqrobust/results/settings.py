"""The one answer to "is this the same run?"."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

# Release 0.1.0 did not record which settings were given. These were its defaults, but for those
# that were None, False or empty.
_DEFAULTS_OF_0_1 = {
    **{"split": "test", "interpolation": "bilinear", "norm": "linf", "restrict": "band"},
    **{"bands": "0-15;16-31;32-47;48-63", "method": "pgd", "epochs": 10, "batch_size": 128},
    **{"attack_steps": 10, "relative_step": 0.25, "replays": 8, "beta": 6.0, "crop": "none"},
    **{"schedule": "cosine", "decay_factor": 0.1, "momentum": 0.9, "weight_decay": 5e-4},
    **{"precision": "float32", "validation_steps": 20, "seed": 0, "keep_clean": None},
}


class Settings:
    """What decides a run's outcome, as JSON values.

    `given` names those that the user chose. It is None only for what release 0.1.0 stored.
    """

    def __init__(self, values: Mapping[str, Any], given: Iterable[str] | None = ()) -> None:
        self.values: dict[str, Any] = json.loads(json.dumps(values))
        if given is None:
            given = (n for n, value in self.values.items() if not _was_default_in_0_1(n, value))
        self.given = sorted(given)

    def defaults(self, names: Iterable[str]) -> dict[str, Any]:
        """What this run had for those of `names` that it left to their defaults."""
        return {n: self.values[n] for n in names if n in self.values and n not in self.given}

    def check_same(self, now: "Settings", directory: Path, as_flags: bool = False) -> None:
        """Raises unless a run with these stored settings may go on with those of `now`.

        Releases add settings, so one that only one side has counts only if the user chose it.
        """
        names = {*self.given, *now.given, *(self.values.keys() & now.values.keys())}
        show = _as_flag_value if as_flags else repr
        changes = [
            f"{'--' if as_flags and name.isidentifier() else ''}{name} was {show(old)} "
            f"and is now {show(new)}"
            for name, old, new in _changes(self.values, now.values, names)
        ]
        if changes:
            raise ValueError(
                f"{directory} holds a run with other settings: {'; '.join(changes)}.\n"
                "Repeat the earlier settings to resume it, or choose another `output_dir`."
            )


def _was_default_in_0_1(name: str, value: Any) -> bool:
    if name in _DEFAULTS_OF_0_1:
        return value in (None, _DEFAULTS_OF_0_1[name])
    return value is None or value is False or value in ([], {})


def _changes(
    before: Mapping[str, Any], now: Mapping[str, Any], names: Collection[str], prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    for name in sorted(names):
        old, new = before.get(name), now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            # One more augmentation layer is a change. One more argument of a layer is not.
            entries = old.keys() & new.keys() if prefix else old.keys() | new.keys()
            yield from _changes(old, new, entries, f"{prefix}{name}.")
        elif old != new:
            yield prefix + name, old, new


def _as_flag_value(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_flag_value, value))
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
