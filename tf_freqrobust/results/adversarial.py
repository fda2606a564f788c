"""The verdicts of an adversarial evaluation."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_freqrobust.results import chance, text
from tf_freqrobust.results.intervals import wilson_interval
from tf_freqrobust.results.result import Axis, Result, frozen

_DETAILS = {
    "predicted": np.int32,
    "attacked_as": np.int32,
    "confidence": np.float32,
    "files": str,
    "source_rows": np.int64,
}


class Stage(NamedTuple):
    """How many examples one stage of an attack broke, and the single-image passes that it spent."""

    name: str
    broken: int
    gradient_passes: int
    forward_passes: int


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AdversarialResult(Result):
    """One verdict for each example. `values` is (clean accuracy, accuracy under attack).

    Attributes:
        labels: The true class of each example, in input order.
        correct: Whether the model gets the unaltered example right.
        robust: Whether it is correct and no attack broke it.
        predicted: The class that the model gives the unaltered example.
        attacked_as: The class that it gives the attacked one; -1 if that is not known.
        confidence: The probability that it gives the true class, on the unaltered example.
        files: Each example's file, relative to the data's folder, if the images are files.
        source_rows: Each example's row in the data as it was loaded, if only a part was measured.
        at_chance: Whether the model does no better than guessing. By default the verdicts decide.
        weak_attack: Whether the attack was less than Triage or AutoAttack.
        stages: What each stage of the attack broke and cost.
        class_names: The names of the classes, in label order.
        in_band_energy: The share of the perturbations' energy that lay in the threat's band.
        loss: The loss that the attack climbed.

    >>> result = AdversarialResult(labels=[0, 0, 1, 1], correct=[1, 1, 1, 0], robust=[1, 0, 0, 0])
    >>> result.clean_accuracy, result.robust_accuracy
    (0.75, 0.25)
    """

    labels: np.ndarray
    correct: np.ndarray
    robust: np.ndarray
    predicted: np.ndarray | None = None
    attacked_as: np.ndarray | None = None
    confidence: np.ndarray | None = None
    files: np.ndarray | None = None
    source_rows: np.ndarray | None = None
    at_chance: bool | None = None
    weak_attack: bool = False
    stages: Sequence[Stage] = ()
    class_names: Sequence[str] | None = None
    in_band_energy: float | None = None
    loss: str | None = None

    name: str = "adversarial"
    kind: str = "adversarial"
    title: str = dataclasses.field(init=False)
    quantity: str = dataclasses.field(init=False, default="accuracy")
    fraction: bool = dataclasses.field(init=False, default=True)
    values: np.ndarray = dataclasses.field(init=False)
    axes: Sequence[Axis] = dataclasses.field(init=False)
    count: int = dataclasses.field(init=False)
    interval: np.ndarray = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        labels = frozen(self.labels, np.int32)
        correct, robust = frozen(self.correct, bool), frozen(self.robust, bool)
        if not (labels.ndim == 1 and labels.size and labels.shape == correct.shape == robust.shape):
            raise ValueError(
                "`labels`, `correct` and `robust` must each hold one value for each of at least one"
                f" example; got the shapes {labels.shape}, {correct.shape} and {robust.shape}."
            )
        if np.any(robust & ~correct):
            raise ValueError(
                "`robust` must be false wherever `correct` is; pass `robust & correct`."
            )
        for name, dtype in _DETAILS.items():
            if (given := getattr(self, name)) is not None:
                if np.shape(given) != labels.shape:
                    raise ValueError(
                        f"`{name}` must hold one value for each of the {labels.size} examples; got"
                        f" the shape {np.shape(given)}."
                    )
                self._set(**{name: frozen(given, dtype)})
        if self.at_chance is None:
            self._set(at_chance=chance.shows_in_verdicts(labels, correct))
        successes = np.array([correct.sum(), robust.sum()])
        attacked = (
            f"under attack, {self.restriction}"
            if self.lacks_gradient
            else "under restricted attack"
        )
        self._set(
            labels=labels,
            correct=correct,
            robust=robust,
            stages=tuple(Stage(name, *map(int, counts)) for name, *counts in self.stages),
            class_names=None if self.class_names is None else tuple(map(str, self.class_names)),
            in_band_energy=None if self.in_band_energy is None else float(self.in_band_energy),
            title="Accuracy under attack" if self.restriction else "Robust accuracy",
            values=successes / labels.size,
            axes=[("measure", ["clean", attacked if self.restriction else "robust"])],
            count=labels.size,
            interval=wilson_interval(successes, labels.size),
        )
        super().__post_init__()

    @property
    def clean_accuracy(self) -> float:
        """The fraction of unaltered examples that the model gets right."""
        return float(self.values[0])

    @property
    def robust_accuracy(self) -> float:
        """The fraction that stays right under attack. A `restriction` makes it an overstatement."""
        return float(self.values[1])

    @property
    def broken_share(self) -> float:
        """The fraction of the right answers that the attack broke."""
        return 1 - self.robust_accuracy / self.clean_accuracy if self.clean_accuracy else 0.0

    @property
    def rows(self) -> np.ndarray | None:
        """Each example's row in the data as it was loaded; None if that is not known."""
        data = self.provenance.get("data")
        is_part = isinstance(data, dict) and data.keys() & {"subset", "part", "selected_classes"}
        if self.source_rows is not None or is_part or (self.population or 0) > self.count:
            return self.source_rows
        return np.arange(self.count)

    @property
    def names(self) -> list[str]:
        """Each example's file, or else its row, or else an empty text."""
        known = self.rows if self.files is None else self.files
        return [""] * self.count if known is None else list(map(str, known.tolist()))

    def class_name(self, label: int | np.integer) -> str:
        names = self.class_names or ()
        return names[int(label)] if label < len(names) else f"class {label}"

    def most_fragile(self, count: int) -> np.ndarray:
        """The positions of the broken examples of which the model was least sure beforehand."""
        if self.confidence is None:
            return np.zeros(0, int)
        broken = np.flatnonzero(self.correct & ~self.robust & np.isfinite(self.confidence))
        return broken[np.argsort(self.confidence[broken], kind="stable")[:count]]

    @property
    def gradient_passes(self) -> int:
        """The single-image gradients that all stages spent."""
        return sum(stage.gradient_passes for stage in self.stages)

    @property
    def forward_passes(self) -> int:
        """The single-image forward passes that all stages spent, beside those of the gradients."""
        return sum(stage.forward_passes for stage in self.stages)

    def per_class(self) -> Result:
        """Both accuracies, shaped (class, measure), for each class that has an example."""
        classes, index, trials = np.unique(self.labels, return_inverse=True, return_counts=True)
        names = dict(enumerate(self.class_names or ()))
        return Result.from_counts(
            np.stack([np.bincount(index, self.correct), np.bincount(index, self.robust)], axis=1),
            trials[:, None],
            name=f"{self.name}_per_class",
            kind="per_class",
            title=f"{self.title} by class",
            quantity=self.quantity,
            axes=[("class", [names.get(label, str(label)) for label in classes]), *self.axes],
            count=self.count,
            arrays={"images": trials},
            setting=self.setting,
            restriction=self.restriction,
            population=self.population,
            provenance=self.provenance,
        )

    def stage_table(self) -> list[list[str]]:
        """The stages as rows of text, under a header row."""
        rows = [[name, *(f"{count:,}" for count in counts)] for name, *counts in self.stages]
        return [["stage", "broke", "gradient passes", "forward passes"], *rows]

    def remarks(self) -> list[str]:
        """The loss and the in-band energy, in words."""
        lines = [f"Loss: {self.loss}."] if self.loss else []
        if self.in_band_energy is not None:
            share = self.format(self.in_band_energy)
            lines.append(f"Of the energy that reached the images, {share} lay in the band.")
        return lines

    def _body(self) -> list[str]:
        stages = ["", *text.table(self.stage_table())] if self.stages else []
        return [*super()._body(), *stages, *self.remarks()]
