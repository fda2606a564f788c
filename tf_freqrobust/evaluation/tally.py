"""The running totals of an adversarial evaluation, which can outlive the process."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_freqrobust import distribute
from tf_freqrobust.attacks.search import Ledger, Search
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data.streaming import Batch
from tf_freqrobust.evaluation.sanity import Answers
from tf_freqrobust.frequency import projectors
from tf_freqrobust.results.files import PathLike, write_atomically
from tf_freqrobust.runner import Runner, attributes
from tf_freqrobust.threat.rows import dot

FORMAT_VERSION = 1


class Tally:
    """Four numbers for each example, and a few in all."""

    def __init__(self, path: PathLike | None, runner: Runner, settings: dict[str, Any]) -> None:
        self.labels = np.zeros(0, "int32")
        self.correct = self.robust = np.zeros(0, bool)
        self.ledger = Ledger()
        self._sums = {"in_band": 0.0, "energy": 0.0, "right_draws": 0.0}
        self._predicted = np.zeros(0, "int32")
        self._path, self._runner = None if path is None else Path(path), runner
        # A digest of the settings, the model and every example so far, in order.
        self._digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        self._stored_digest = None
        if self._path is not None and self._path.exists():
            self._load(self._path)

    def remaining(self, pools: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
        """The pools that are still to do, each with the index of its first example."""
        seen, stored = 0, len(self.labels)
        for images, labels in pools:
            if seen == 0 and self._path is not None:
                layers = attributes.describe(self._runner.model, portable=True)
                self._digest.update(repr(layers).encode())
                for weight in self._runner.model.weights:
                    self._digest.update(weight.numpy().tobytes())
            skipped = min(len(images), max(0, stored - seen))
            self._absorb(images[:skipped], labels[:skipped])
            if skipped and seen + skipped == stored:
                self._check_same_run()
            if skipped < len(images):
                self._absorb(images[skipped:], labels[skipped:])
                yield seen + skipped, (images[skipped:], labels[skipped:])
            seen += len(images)
        if seen < stored:
            self._check_same_run()

    def add(self, search: Search) -> None:
        self.labels = np.concatenate([self.labels, search.labels])
        self.correct = np.concatenate([self.correct, search.correct])
        self.robust = np.concatenate([self.robust, ~search.broken])
        self._predicted = np.concatenate([self._predicted, search.clean_logits.argmax(axis=1)])
        band = search.geometry.support
        is_everything = isinstance(band, projectors.ZigzagProjector) and np.all(band.kept)
        if band is not None and not is_everything:
            in_band, energy = search.runner.map(_energies, search.adversarial - search.images, band)
            self._sums["in_band"] += float(in_band.sum(dtype="float64"))
            self._sums["energy"] += float(energy.sum(dtype="float64"))
        if search.draws > 1:
            draws = search.runner.judge(search.adversarial).draws
            self._sums["right_draws"] += float((draws == search.labels[:, None]).mean(axis=1).sum())
        if self._path is not None and distribute.is_chief():
            self._save(self._path)

    @property
    def answers(self) -> Answers:
        return Answers(self.labels.tolist(), self.correct.tolist(), self._predicted.tolist())

    @property
    def in_band_energy(self) -> float | None:
        return (
            min(1.0, self._sums["in_band"] / self._sums["energy"]) if self._sums["energy"] else None
        )

    @property
    def notes(self) -> list[str]:
        notes = self.ledger.notes
        if self._runner.findings.classifier.draws > 1:
            share = self._sums["right_draws"] / len(self.labels)
            notes.append(f"A single draw gets {share:.1%} of the attacked images right.")
        if len(np.unique(self._predicted)) == 1 and len(set(self.labels.tolist())) > 1:
            notes.append("The model gives every clean image the same class.")
        return notes

    def _absorb(self, images: np.ndarray, labels: np.ndarray) -> None:
        if self._path is not None:
            for image, label in zip(images, labels, strict=True):
                self._digest.update(image.tobytes() + label.tobytes())

    def _check_same_run(self) -> None:
        if self._digest.hexdigest() != self._stored_digest:
            raise ValueError(
                f"{self._path} holds the progress of another evaluation: the model, the data, "
                "their order or a setting differs. Name another file, or delete this one."
            )

    def _save(self, path: Path) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "digest": self._digest.hexdigest(),
            "ledger": dataclasses.asdict(self.ledger),
            "sums": self._sums,
        }
        verdicts = {"labels": self.labels, "correct": self.correct, "robust": self.robust}
        verdicts["predicted"] = self._predicted
        with write_atomically(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, header=json.dumps(header), **verdicts)

    def _load(self, path: Path) -> None:
        with np.load(path) as stored:
            header = json.loads(str(stored.get("header", "{}")))
            if header.get("format_version") != FORMAT_VERSION or "digest" not in header:
                raise ValueError(
                    f"{path} is not an evaluation's progress in format {FORMAT_VERSION}. "
                    "Name another file, or upgrade tf_freqrobust if a later release wrote it."
                )
            self.labels, self.correct = stored["labels"], stored["correct"]
            self.robust, self._predicted = stored["robust"], stored["predicted"]
        self.ledger, self._sums = Ledger(**header["ledger"]), header["sums"]
        self._stored_digest = header["digest"]


def _energies(_: Classifier, delta: Tensor, band: projectors.Projector) -> tuple[Tensor, Tensor]:
    in_band = projectors.project(band, delta)
    return dot(in_band, in_band), dot(delta, delta)
