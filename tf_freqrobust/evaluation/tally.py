"""The running totals of an adversarial evaluation."""

import dataclasses

import numpy as np
from scipy import special

from tf_freqrobust.attacks.search import Ledger, Search
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.evaluation.sanity import Answers
from tf_freqrobust.frequency import projectors
from tf_freqrobust.threat.rows import dot


@dataclasses.dataclass
class Tally:
    """A few numbers for each example, and a few in all. `AdversarialResult` explains them."""

    labels: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "int32"))
    predicted: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "int32"))
    correct: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "bool"))
    robust: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "bool"))
    attacked_as: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "int32"))
    confidence: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "float32"))
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    sums: dict[str, float] = dataclasses.field(
        default_factory=lambda: {"in_band": 0.0, "energy": 0.0, "right_draws": 0.0}
    )

    def add(self, search: Search) -> None:
        self.labels = np.concatenate([self.labels, search.labels])
        self.correct = np.concatenate([self.correct, search.correct])
        self.robust = np.concatenate([self.robust, ~search.broken])
        self.predicted = np.concatenate([self.predicted, search.verdicts.answers.clip(0)])
        self.attacked_as = np.concatenate([self.attacked_as, search.adversarial_answers])
        with np.errstate(invalid="ignore"):  # An output of NaN or infinity has no confidence.
            probabilities = special.softmax(search.verdicts.logits, axis=1)
        confidence = probabilities[np.arange(len(search.labels)), search.labels]
        self.confidence = np.concatenate([self.confidence, confidence])
        band = search.geometry.support
        is_everything = isinstance(band, projectors.ZigzagProjector) and np.all(band.kept)
        if band is not None and not is_everything:
            in_band, energy = search.runner.map(_energies, search.adversarial - search.images, band)
            self.sums["in_band"] += float(in_band.sum(dtype="float64"))
            self.sums["energy"] += float(energy.sum(dtype="float64"))
        if search.draws > 1:
            draws = search.runner.judge(search.adversarial).draws
            self.sums["right_draws"] += float((draws == search.labels[:, None]).mean(axis=1).sum())

    @property
    def answers(self) -> Answers:
        return Answers(self.labels.tolist(), self.correct.tolist(), self.predicted.tolist())

    @property
    def in_band_energy(self) -> float | None:
        return min(1.0, self.sums["in_band"] / self.sums["energy"]) if self.sums["energy"] else None

    @property
    def notes(self) -> list[str]:
        notes = self.ledger.notes
        if self.sums["right_draws"]:
            share = self.sums["right_draws"] / len(self.labels)
            notes.append(f"A single draw gets {share:.1%} of the attacked images right.")
        if len(np.unique(self.predicted)) == 1 and len(set(self.labels.tolist())) > 1:
            notes.append("The model gives every clean image the same class.")
        return notes


def _energies(_: Classifier, delta: Tensor, band: projectors.Projector) -> tuple[Tensor, Tensor]:
    in_band = projectors.project(band, delta)
    return dot(in_band, in_band), dot(delta, delta)
