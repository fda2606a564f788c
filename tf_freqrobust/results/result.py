"""The one container of every measurement."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from tf_freqrobust.results import storage, text
from tf_freqrobust.results.files import PathLike, write_atomically
from tf_freqrobust.results.intervals import wilson_interval
from tf_freqrobust.results.provenance import recorded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The two values of `Result.restriction` that are about the model's gradient, not about frequencies.
BLACK_BOX_ONLY = "black-box only"
GRADIENT_HIDDEN = "gradient hidden"


class Axis(NamedTuple):
    """One dimension of a result: what it runs over, and a label (text or number) for each index."""

    name: str
    labels: Sequence[Any]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """Labelled values, with how many images they rest on and how they were made.

    Attributes:
        name: The key under which `load` returns it, and its file's name.
        title: A few words for people. `heading` adds the restriction.
        quantity: What each value is, such as "accuracy" or "error".
        values: A read-only array.
        axes: One `Axis`, or (name, labels) pair, for each dimension of `values`.
        count: The number of images measured.
        kind: Which plot and caption suit it. The default is `name`.
        fraction: Whether the values are fractions, which are shown as percentages.
        interval: 95% confidence bounds, shaped `values.shape + (2,)`.
        baseline: The same quantity on unaltered images.
        summary: Headline figures by name, in the unit of `values`.
        arrays: Supporting arrays by name, such as the images of a gallery.
        setting: The conditions in one line, such as the threat and the attack.
        restriction: How the adversary was held back, if it was: to some frequencies, or as
            `BLACK_BOX_ONLY` or `GRADIENT_HIDDEN` say.
        population: The size of the set from which the `count` images were drawn at random.
            The default is what `provenance["data"]` says of a subset.
        notes: What the checks found, in sentences.
        information: Those of the notes that need not worry a reader. The others are `warnings`.
        provenance: Threat, attack, seed, data and so on, as JSON values. Versions are added.

    >>> result = Result.from_counts(
    ...     [45, 12], 50, name="bands", title="Accuracy by band", quantity="accuracy",
    ...     axes=[("band", ["0-31", "32-63"])])
    >>> print(result)
    Accuracy by band
    50 images
    band   accuracy    95% interval
    0-31      90.0%  78.6% to 95.7%
    32-63     24.0%  14.3% to 37.4%
    """

    name: str
    title: str
    quantity: str
    values: np.ndarray
    axes: Sequence[Axis] = ()
    count: int
    kind: str = ""
    fraction: bool = False
    interval: np.ndarray | None = None
    baseline: float | None = None
    summary: Mapping[str, float] = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    setting: str = ""
    restriction: str | None = None
    population: int | None = None
    notes: Sequence[str] = ()
    information: Sequence[str] = ()
    provenance: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        storage.register(cls)

    def __post_init__(self) -> None:
        provenance = recorded(self.provenance)
        self._set(
            values=frozen(self.values),
            axes=tuple(
                Axis(name, tuple(np.asarray(labels).tolist())) for name, labels in self.axes
            ),
            count=int(self.count),
            kind=self.kind or self.name,
            interval=None if self.interval is None else frozen(self.interval),
            baseline=None if self.baseline is None else float(self.baseline),
            summary={name: float(value) for name, value in self.summary.items()},
            arrays={name: frozen(array) for name, array in self.arrays.items()},
            population=int(self.population or _drawn_from(provenance) or 0) or None,
            notes=(self.notes,) if isinstance(self.notes, str) else tuple(self.notes),
            provenance=provenance,
        )
        self._set(information=tuple(note for note in self.notes if note in self.information))
        self._check()

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _check(self) -> None:
        if not re.fullmatch(r"\w[\w.,+=-]*", self.name):
            raise ValueError(
                "`name` becomes a file's name, so it may hold only letters, digits and _ . , + = -;"
                f" got {self.name!r}."
            )
        shape = tuple(len(axis.labels) for axis in self.axes)
        if self.values.shape != shape:
            raise ValueError(
                f"`axes` must label each index of `values`, whose shape is {self.values.shape};"
                f" got labels for the shape {shape}."
            )
        if self.interval is not None and self.interval.shape != (*shape, 2):
            raise ValueError(
                f"`interval` must have the shape {(*shape, 2)}; got {self.interval.shape}."
            )

    @staticmethod
    def from_counts(successes: ArrayLike, trials: ArrayLike, **fields: Any) -> Result:
        """The fractions `successes / trials` with Wilson's intervals; NaN where there is no trial.

        `fields` are the other attributes. `count` defaults to the largest of `trials`.
        """
        successes, trials = np.asarray(successes), np.asarray(trials)
        fields.setdefault("count", trials.max())
        return Result(
            values=successes / np.where(trials > 0, trials, np.nan),
            interval=wilson_interval(successes, trials),
            fraction=True,
            **fields,
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with some attributes changed, such as `name` or `notes`."""
        return dataclasses.replace(self, **changes)

    @property
    def heading(self) -> str:
        """The title, with the restriction if there is one. Whatever shows a result uses this."""
        if self.lacks_gradient:
            return f"{self.title} ({self.restriction})"
        return f"{self.title} (restricted: {self.restriction})" if self.restriction else self.title

    @property
    def lacks_gradient(self) -> bool:
        """Whether the restriction says that the attack had no useful gradient to follow."""
        return (self.restriction or "").startswith((BLACK_BOX_ONLY, GRADIENT_HIDDEN))

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notes that should worry a reader."""
        return tuple(note for note in self.notes if note not in self.information)

    @property
    def attack(self) -> str:
        """The attack's name and settings in words, or "" if none is recorded."""
        return text.call(self._attack_as_printed)

    @property
    def _attack_as_printed(self) -> str:
        """The setting has it without its defaults, and the provenance with all of them."""
        recorded_attack = str(self.provenance.get("attack", ""))
        opening = recorded_attack.partition("(")[0] + "("
        parts = (part for part in self.setting.split("; ") if part.startswith(opening))
        return next(parts, recorded_attack) if recorded_attack else ""

    @property
    def budget(self) -> str:
        """The threat's norm and epsilon, such as "L-inf 8/255", or "" if none is recorded."""
        threat = self.provenance.get("threat")
        return text.budget(threat["norm"], threat["epsilon"]) if isinstance(threat, dict) else ""

    def in_words(self, sentence: str) -> str:
        """A setting or a note, with the attack and the budget as people write them."""
        if self.attack:
            sentence = sentence.replace(self._attack_as_printed, self.attack)
        if self.budget:
            norm, epsilon = self.budget.split()[0], self.provenance["threat"]["epsilon"]
            sentence = sentence.replace(
                f"{norm} {epsilon:.4g} ({255 * epsilon:.4g}/255)", self.budget
            )
        return sentence

    @property
    def sample(self) -> str:
        """Which images were measured, in words."""
        if self.population and self.population > self.count:
            return f"a random subset of {self.count:,} of {self.population:,} images"
        return "1 image" if self.count == 1 else f"{self.count:,} images"

    @property
    def conditions(self) -> str:
        """The setting and the sample, in one line."""
        return "; ".join(filter(None, [self.in_words(self.setting), self.sample]))

    def format(self, value: float) -> str:
        """A value as people read it: a percentage for fractions, else four significant digits."""
        return text.number(value, self.fraction)

    def plot(self) -> Figure:
        """Draws the result. The figure shows itself in a notebook, and has `savefig`."""
        from tf_freqrobust import reporting

        return reporting.plot(self)

    def save(self, directory: PathLike) -> Path:
        """Writes `directory/results/NAME.npz` atomically, in place of a result of the same name."""
        return storage.save(self, directory)

    def to_csv(self, path: PathLike | None = None) -> str:
        """One row for each value, as CSV text, which also goes to `path` if that is given."""
        content = text.csv_text(text.rows(self))
        if path is not None:
            with write_atomically(path) as draft:
                draft.write_text(content, encoding="utf-8", newline="")
        return content

    def __str__(self) -> str:
        notes = [f"Note: {self.in_words(note)}" for note in self.notes]
        return "\n".join([self.heading, self.conditions, *self._body(), *notes])

    __repr__ = __str__

    def _body(self) -> list[str]:
        return text.body(self)


storage.register(Result)


def frozen(values: ArrayLike, dtype: Any = None) -> np.ndarray:
    """A read-only copy."""
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array


def _drawn_from(provenance: Mapping[str, Any]) -> int | None:
    data = provenance.get("data")
    return data.get("subset", {}).get("of") if isinstance(data, dict) else None
