"""What all analyses share: the way through the data, and what their results record."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_freqrobust.attacks import FGSM, PGD, Attack, Search
from tf_freqrobust.attacks.losses import Objective
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data import Source, checks, streaming
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.runner import Runner
from tf_freqrobust.threat import Threat


class Measurement:
    """One model on one set of data. `count` is the number of images that it has handed out."""

    def __init__(
        self,
        model: keras.Layer,
        data: Any,
        value_range: checks.ValueRange,
        seed: int,
        **options: Any,
    ) -> None:
        self.runner = Runner(model, value_range=value_range, **options)
        self.data, self.seed = data, checks.check_count("seed", seed, minimum=0)
        self.low, self.span = value_range[0], value_range[1] - value_range[0]
        self.count = 0
        self.notes: list[str] = []
        self._population: int | None = None
        _, self._class_names, self._data_record = streaming.describe(data)

    def pools(self, description: str) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Streams (index of the first image, images, labels)."""
        for images, labels in self.runner.batches(self.data, description, pooled=True):
            sanity.check_class_names(self.data, self.runner.classes)
            yield self.count, images, labels
            self.count += len(images)

    def sample(self, count: int) -> streaming.Batch:
        """Makes `count` images, drawn at random, the whole of the measurement."""
        images, labels, self._data_record = draw(
            self.data, count, self.runner.value_range, self.seed
        )
        self.runner.judge(images[:1])
        sanity.check_class_names(self.data, self.runner.classes)
        self.count = len(images)
        self._population = self._data_record.get("subset", {}).get("of", self.count)
        return images, checks.class_indices(labels, self.runner.classes)

    def to_unit(self, images: np.ndarray) -> np.ndarray:
        """From the model's value range to [0, 1]."""
        return (images - self.low) / self.span

    def from_unit(self, images: np.ndarray) -> np.ndarray:
        """From [0, 1] to the model's value range, clipped to it."""
        return self.low + self.span * np.clip(images, 0, 1, dtype="float32")

    def names(self, classes: np.ndarray) -> list[str]:
        """The classes' names, or their numbers. A model whose output is NaN chooses class -1."""
        names = {-1: "NaN"} | dict(enumerate(self._class_names or ()))
        return [names.get(label, f"class {label}") for label in classes.tolist()]

    def true_logits(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each image, weights over the logits that pick the evidence for its class."""
        weights = keras.utils.to_categorical(labels, self.runner.classes).astype("float32")
        # A model with one output has the logits (0, z), so the evidence for class 0 is -z.
        if self.runner.classes == 2 and not self.runner.judge(images).logits[:, 0].any():
            weights[:, 1] -= weights[:, 0]
        return weights

    def baseline(self, answers: sanity.Answers) -> float:
        """The clean accuracy. At chance it suggests a mistake in the set-up, which is noted."""
        try:
            sanity.check_above_chance(answers, self.runner)
        except ValueError as error:
            self.notes.append(str(error).partition(" To measure it")[0])
        return float(np.mean(answers.correct))

    def record(self, **settings: Any) -> dict[str, Any]:
        """The result's count, notes and provenance."""
        return {
            "count": self.count,
            "population": self._population,
            "notes": [*self.runner.notes, *dict.fromkeys(self.notes)],
            "provenance": settings | {"seed": self.seed, "data": self._data_record},
        }


class AttackMeasurement(Measurement):
    """A measurement with a threat and an attack."""

    def __init__(
        self,
        model: keras.Layer,
        data: Any,
        threat: Threat,
        attack: Attack,
        seed: int,
        **options: Any,
    ) -> None:
        if not isinstance(threat, Threat) or not isinstance(attack, Attack):
            raise ValueError(
                "`threat` must be such as fr.Threat('linf', 8 / 255), and `attack` such as"
                f" fr.attacks.PGD(). Got {threat!r} and {attack!r}."
            )
        super().__init__(model, data, threat.value_range, seed, **options)
        self.threat, self.attack = threat, attack

    def final_points(self, images: np.ndarray, labels: np.ndarray, first: int = 0) -> np.ndarray:
        """Where the attack ends. PGD and FGSM take every step, on wrong and broken images too."""
        attack = self.attack
        search = Search(self.runner, self.threat, images, labels, first_index=first, seed=self.seed)
        is_plain_pgd = isinstance(attack, PGD) and attack.loss == "ce" and not attack.target_classes
        if not (is_plain_pgd or isinstance(attack, FGSM)):
            self.notes.append(
                f"{attack} stops at an image's first wrong answer, and leaves alone the images that"
                " the model already gets wrong."
            )
            search.attack(attack)
            return search.adversarial
        assert isinstance(attack, PGD | FGSM)
        rows = np.arange(len(images))
        start = search.random_starts(rows) if attack.random_start else np.zeros_like(images)
        restart_seed = keras.random.SeedGenerator(self.seed + first).state.numpy()
        shared = (attack, search.geometry, restart_seed)
        return self.runner.map(_ascend, (search.examples(rows), start), shared)

    def record(self, **settings: Any) -> dict[str, Any]:
        """Also the threat and the attack, as provenance, setting and restriction."""
        settings = {"threat": self.threat.get_config(), "attack": repr(self.attack)} | settings
        described = {
            "setting": f"{self.threat}; {self.attack}",
            "restriction": self.threat.restriction,
        }
        return super().record(**settings) | described


def _ascend(classifier: Classifier, rows: Any, shared: Any) -> Tensor:
    (examples, start), (attack, geometry, seed) = rows, shared
    objective = Objective("ce", must_hit=False)
    return attack.ascend(
        classifier, geometry, examples.images, lambda z: objective.loss(z, examples), seed, start
    )


def weighted(logits: Tensor, weights: Tensor) -> Tensor:
    """Each image's evidence, by the weights of `Measurement.true_logits`."""
    return ops.sum(logits * weights, axis=1)


def draw(
    data: Any, count: int, value_range: checks.ValueRange, seed: int, labelled: bool = True
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Up to `count` images drawn at random, their labels, and the provenance that says so."""
    count = checks.check_count("count", count)
    data = data.subset(count, seed) if isinstance(data, Source) else data
    rng, total = np.random.default_rng(seed), 0
    kept: list[np.ndarray] = []
    # Each image gets a random ticket and the lowest win, so that only they need stay in memory.
    for batch in streaming.stream(data, 256, value_range, labelled=labelled):
        arrays = [rng.random(len(batch[0])), *batch]
        kept = [np.concatenate(pair) for pair in zip(kept, arrays, strict=True)] if kept else arrays
        winners = np.sort(np.argsort(kept[0])[:count])
        kept, total = [array[winners] for array in kept], total + len(batch[0])
    subset = {"subset": {"count": count, "of": total, "seed": seed}} if total > count else {}
    return kept[1], kept[2], streaming.describe(data)[2] | subset
