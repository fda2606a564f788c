"""An evaluation's progress file, from which the same call goes on after a kill."""

import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tf_freqrobust import distribute
from tf_freqrobust.attacks.search import Ledger, Search
from tf_freqrobust.evaluation.measurement import AttackMeasurement
from tf_freqrobust.evaluation.tally import Tally
from tf_freqrobust.results.files import PathLike, write_atomically
from tf_freqrobust.runner import attributes

FORMAT_VERSION = 1
_VERDICTS = ("labels", "predicted", "correct", "robust", "attacked_as", "confidence")

Pool = tuple[int, np.ndarray, np.ndarray]


class Progress:
    """A `tally`, which is kept in a file if there is a `path`."""

    def __init__(self, path: PathLike | None, measurement: AttackMeasurement) -> None:
        self.tally, self._measurement = Tally(), measurement
        self._path = None if path is None else Path(path).expanduser()
        # A digest of the settings, the model and every example so far, in order.
        self._digest = hashlib.sha256(json.dumps(measurement.settings, sort_keys=True).encode())
        self._gradient_digest = ""
        self._stored: dict[str, str] = {}
        if self._path is not None and self._path.exists():
            self._load(self._path)

    def remaining(self, pools: Iterable[Pool]) -> Iterator[Pool]:
        """What is still to do of (index of the first example, images, labels)."""
        if self._path is None:
            yield from pools
            return
        seen = done = 0
        for first, images, labels in pools:
            if first == 0:
                self._absorb_model()
                done = len(self.tally.labels)
            skipped, seen = min(len(images), max(0, done - first)), first + len(images)
            self._absorb(images[:skipped], labels[:skipped])
            if skipped and first + skipped == done:
                self._check_same_run()
            if skipped < len(images):
                self._absorb(images[skipped:], labels[skipped:])
                yield first + skipped, images[skipped:], labels[skipped:]
        if seen < done:
            self._check_same_run()

    def add(self, search: Search) -> None:
        self.tally.add(search)
        if self._path is not None and distribute.is_chief():
            self._save(self._path)

    def _absorb_model(self) -> None:
        runner = self._measurement.runner
        self._digest.update(repr(attributes.describe(runner.model, portable=True)).encode())
        for weight in runner.model.weights:
            self._digest.update(weight.numpy().tobytes())
        # That digest misses functions, surrogates, and attributes that change only the gradient.
        examined = (runner, runner.surrogate) if runner.surrogate else (runner,)
        self._gradient_digest = "-".join(each.fingerprint() for each in examined)
        # A file without that digest is from before gradients were repaired, and could overstate.
        if "gradient_digest" not in self._stored and not runner.examination.is_plain:
            self.tally = Tally()

    def _absorb(self, images: np.ndarray, labels: np.ndarray) -> None:
        for image, label in zip(images, labels, strict=True):
            self._digest.update(image.tobytes() + label.tobytes())

    @property
    def _digests(self) -> dict[str, str]:
        return {"digest": self._digest.hexdigest(), "gradient_digest": self._gradient_digest}

    def _check_same_run(self) -> None:
        if not self._stored.items() <= self._digests.items():
            raise ValueError(
                f"{self._path} holds the progress of another evaluation: the model, the data, "
                "their order or a setting differs. Name another file, or delete this one."
            )

    def _save(self, path: Path) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            **self._digests,
            "ledger": dataclasses.asdict(self.tally.ledger),
            "sums": self.tally.sums,
        }
        verdicts = {name: getattr(self.tally, name) for name in _VERDICTS}
        with write_atomically(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, header=json.dumps(header), **verdicts)

    def _load(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
        except (zipfile.BadZipFile, EOFError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is cut short or is no progress file. Delete it, and the evaluation "
                "starts again from its first image."
            ) from error
        header = json.loads(str(arrays.get("header", "{}")))
        if header.get("format_version") != FORMAT_VERSION or "digest" not in header:
            raise ValueError(
                f"{path} is not an evaluation's progress in format {FORMAT_VERSION}. "
                "Name another file, or upgrade tf_freqrobust if a later release wrote it."
            )
        # Release 0.1.0 did not keep these two.
        arrays.setdefault("attacked_as", np.full(len(arrays["labels"]), -1))
        arrays.setdefault("confidence", np.full(len(arrays["labels"]), np.nan))
        verdicts = {name: arrays[name] for name in _VERDICTS}
        self.tally = Tally(**verdicts, ledger=Ledger(**header["ledger"]), sums=header["sums"])
        self._stored = {name: header[name] for name in self._digests if name in header}
