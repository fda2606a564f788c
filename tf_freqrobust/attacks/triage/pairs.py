"""Triage's records: how each example fares against each of its target classes."""

import itertools

import numpy as np

from tf_freqrobust.attacks.losses import UNTARGETED
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.triage.climb import Climb


class Pairs:
    """Arrays of (examples, targets), in the model's own logit units. Column 0 is untargeted.

    Attributes:
        clean: The margin of the target over the label on the clean image: below 0.
        best: The highest margin reached.
        roughness: How much the last runs differed from the best before them.
        predicted_gain: For each example, what its first step would gain if the model were linear.
    """

    def __init__(self, search: Search, likeliest: int) -> None:
        self._search, self._keys = search, itertools.count()
        self._logits = search.clean_logits.copy()
        self.predicted_gain = np.zeros((len(search.labels), 1))
        untargeted = np.full((len(search.labels), 1), UNTARGETED)
        self._set_targets(np.hstack([untargeted, search.likeliest(likeliest)]))

    @property
    def untargeted(self) -> np.ndarray:
        return self.targets == UNTARGETED

    @property
    def gain(self) -> np.ndarray:
        """How far each has come. One step can land badly, so the untargeted gain is a floor."""
        gain = self.best - self.clean
        return np.maximum(gain, gain[:, :1])

    def climb(self, climb: Climb, chosen: np.ndarray) -> None:
        """Runs the chosen pairs of surviving examples."""
        search, key = self._search, next(self._keys)
        columns, rows = np.nonzero(chosen.T)  # Likelier targets first: a success spares the rest.
        size = max(len(self.best), search.runner.batch_size)
        while (alive := ~search.broken[rows]).any():
            rows, columns = rows[alive], columns[alive]
            run = climb(search, rows[:size], self.targets[rows[:size], columns[:size]], key)
            at = run.rows, columns[run.notes["at"]]
            change = np.nan_to_num(run.state.best.loss - self.best[at], posinf=0, neginf=0)
            self.best[at] += np.maximum(change, 0)
            # A run that ends far below the best shows a rough landscape, where luck still counts.
            self.roughness[at] = self.roughness[at] / 2 + np.maximum(change, -change / 2)
            if key == 0:
                self.predicted_gain[run.rows, 0] = run.state.predicted_gain
            self._logits[run.rows] = run.state.best.logits
            run.retire()
            rows, columns = rows[size:], columns[size:]

    def start_from_best_points(self) -> None:
        """Takes the margins of the best points that other routes found as its own."""
        search, rows = self._search, self._search.survivors
        if len(rows):
            logits = search.logits(search.adversarial[rows])
            labels = search.labels[rows, None]
            reached = np.take_along_axis(logits, self.targets[rows, 1:], axis=1)
            with np.errstate(invalid="ignore"):
                margins = reached - np.take_along_axis(logits, labels, axis=1)
            self.best[rows, 1:] = np.fmax(self.best[rows, 1:], margins)

    def add_risen_classes(self, count: int) -> None:
        """Adds the classes that the last climb raised most, beyond those that are targets."""
        count = min(count, self._logits.shape[1] - self.targets.shape[1])
        np.put_along_axis(self._logits, self.targets[:, 1:], -np.inf, axis=1)
        best, roughness = self.best[:, 0], self.roughness[:, 0]
        self._set_targets(np.hstack([self.targets, self._search.likeliest(count, self._logits)]))
        self.best[:, 0], self.roughness[:, 0] = best, roughness

    def _set_targets(self, targets: np.ndarray) -> None:
        logits, rows = self._search.clean_logits, np.arange(len(targets))[:, None]
        rivals = np.where(targets == UNTARGETED, targets[:, 1:2], targets)
        self.targets = targets
        with np.errstate(invalid="ignore"):
            self.clean = logits[rows, rivals] - logits[rows, self._search.labels[:, None]]
        self.clean = np.nan_to_num(self.clean, neginf=-1e30)  # A class that is masked out.
        self.best, self.roughness = self.clean.copy(), np.zeros_like(self.clean)
