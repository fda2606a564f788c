"""The one route under every measure: the way through the data, the checks, and the record."""

import functools
from collections.abc import Iterator
from typing import Any, Unpack

import keras
import numpy as np
from keras import ops

from tf_freqrobust.attacks import FGSM, PGD, Attack, Search
from tf_freqrobust.attacks.batch import runs_in_step
from tf_freqrobust.attacks.losses import Objective
from tf_freqrobust.attacks.plan import make_plan
from tf_freqrobust.attacks.search import Ledger, Plan
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data import Source, checks, streaming
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.results import BLACK_BOX_ONLY, GRADIENT_HIDDEN
from tf_freqrobust.runner import Model, Runner, RunnerOptions
from tf_freqrobust.threat import Threat

_MOST_FLAT = 0.05


class Measurement:
    """One model on one set of data. `count` is the number of images that it has handed out."""

    def __init__(
        self,
        model: Model,
        data: Any,
        value_range: checks.ValueRange,
        seed: int = 0,
        *,
        at_chance: sanity.Policy = "note",
        threat: Threat | None = None,
        surrogate: Model | None = None,
        **options: Unpack[RunnerOptions],
    ) -> None:
        self.runner = Runner(
            model, value_range=value_range, threat=threat, surrogate=surrogate, **options
        )
        self.data, self.seed = data, checks.check_count("seed", seed, minimum=0)
        self.low, self.span = value_range[0], value_range[1] - value_range[0]
        self.count = 0
        self.notes: list[str] = []
        self.sampled_files: list[str] | None = None
        self._at_chance = at_chance
        self._population: int | None = None
        # A published set of corruptions is measured without clean data.
        described = (None, None, {}) if data is None else streaming.describe(data)
        _, self.class_names, self._data_record = described

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the result, apart from the model, as JSON values."""
        return {"seed": self.seed, "data": self._data_record}

    def batches(
        self, data: Any, description: str, *, pooled: bool = False
    ) -> Iterator[streaming.Batch]:
        """Streams labelled images, whose class list must be the model's."""
        for batch in self.runner.batches(data, description, pooled=pooled):
            sanity.check_class_names(data, self.runner.classes)
            yield batch

    def pools(self, description: str) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Streams the measurement's own data as (index of the first image, images, labels)."""
        for images, labels in self.batches(self.data, description, pooled=True):
            yield self.count, images, labels
            self.count += len(images)

    def sample(self, count: int) -> streaming.Batch:
        """Makes `count` images, drawn at random, the whole of the measurement."""
        images, labels, self._data_record = draw(
            self.data, count, self.runner.value_range, self.seed
        )
        if isinstance(self.data, Source):
            self.sampled_files = self.data.subset(count, self.seed).files()
        self.runner.examine(images)
        sanity.check_class_names(self.data, self.runner.classes)
        self.count = len(images)
        self._population = self._data_record.get("subset", {}).get("of", self.count)
        return self.runner.as_model_takes(images), checks.class_indices(labels, self.runner.classes)

    def to_unit(self, images: np.ndarray) -> np.ndarray:
        """From the model's value range to [0, 1]."""
        return (images - self.low) / self.span

    def from_unit(self, images: np.ndarray) -> np.ndarray:
        """From [0, 1] to the model's value range, clipped to it."""
        return self.low + self.span * np.clip(images, 0, 1, dtype="float32")

    def names(self, classes: np.ndarray) -> list[str]:
        """The classes' names, or their numbers. A model whose output is NaN chooses class -1."""
        names = {-1: "NaN"} | dict(enumerate(self.class_names or ()))
        return [names.get(label, f"class {label}") for label in classes.tolist()]

    def true_logits(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each image, weights over the logits that pick the evidence for its class."""
        weights = keras.utils.to_categorical(labels, self.runner.classes).astype("float32")
        # A model with one output has the logits (0, z), so the evidence for class 0 is -z.
        if self.runner.classes == 2 and not self.runner.judge(images).logits[:, 0].any():
            weights[:, 1] -= weights[:, 0]
        return weights

    def baseline(self, answers: sanity.Answers) -> float:
        """The clean accuracy. At chance it suggests a mistake in the set-up."""
        if self._at_chance == "stop":
            sanity.check_above_chance(answers, self.runner)
        elif self._at_chance == "note" and (note := sanity.explain_chance(answers, self.runner)):
            self.notes.append(note)
        return float(np.mean(answers.correct))

    def record(self, **settings: Any) -> dict[str, Any]:
        """The result's count, notes and provenance."""
        return {
            "count": self.count,
            "population": self._population,
            "notes": [*self.runner.notes, *dict.fromkeys(self.notes)],
            "information": self.runner.notes,
            "provenance": self.settings | settings,
        }


class AttackMeasurement(Measurement):
    """A measurement with a threat and an attack."""

    def __init__(
        self,
        model: Model,
        data: Any,
        threat: Threat,
        attack: Attack,
        seed: int,
        surrogate: Model | None,
        at_chance: sanity.Policy = "note",
        **options: Unpack[RunnerOptions],
    ) -> None:
        if not isinstance(threat, Threat):
            raise ValueError(
                f"`threat` must be such as fr.Threat('linf', 8 / 255). Got {threat!r}."
            )
        if not isinstance(attack, Attack):
            raise ValueError(f"`attack` must be such as fr.attacks.PGD(). Got {attack!r}.")
        if "value_range" in options:
            raise ValueError(
                "`value_range` belongs to the threat: fr.Threat(..., value_range=...)."
            )
        super().__init__(
            model,
            data,
            threat.value_range,
            seed,
            at_chance=at_chance,
            threat=threat,
            surrogate=surrogate,
            **options,
        )
        self.threat, self.attack = threat, attack
        self._flatness: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        attack = {"threat": self.threat.get_config(), "attack": repr(self.attack)}
        return attack | super().settings

    @functools.cached_property
    def plan(self) -> Plan:
        """Known once the model has seen its first images."""
        return make_plan(self.runner, self.attack)

    def require_gradient(self, purpose: str) -> None:
        """For measures that would read as if there were no attack, if no gradient could be had."""
        if self.plan.restriction == BLACK_BOX_ONLY:
            self.runner.require_gradient(purpose, "Or give that model as the `surrogate`.")

    def search(
        self, images: np.ndarray, labels: np.ndarray, threat: Threat | None = None, **options: Any
    ) -> Search:
        """A pool to attack, by default under the measurement's own threat."""
        threat = threat or self.threat
        if threat.epsilon and not self.runner.geometry(threat).radius:
            self.notes.append(
                f"The model takes whole pixel values, and {threat.unrestricted()} allows less than "
                "one step, so no image can be changed."
            )
        return Search(self.runner, self.plan, threat, images, labels, seed=self.seed, **options)

    def check_flatness(self, ledger: Ledger, survivors: int) -> None:
        """A few flat examples get a note. Where many are, the figure itself cannot be trusted."""
        if ledger.flat > _MOST_FLAT * survivors:
            self._flatness = GRADIENT_HIDDEN

    def final_points(self, images: np.ndarray, labels: np.ndarray, first: int = 0) -> np.ndarray:
        """Where the attack ends. PGD and FGSM take every step, on wrong and broken images too."""
        attack = self.attack
        search = self.search(images, labels, first_index=first)
        if not runs_in_step(attack):
            self.notes.append(
                f"{attack} stops at an image's first wrong answer, and leaves alone the images that"
                " the model already gets wrong."
            )
            search.attack()
            return search.adversarial
        assert isinstance(attack, PGD | FGSM)
        rows = np.arange(len(images))
        start = search.random_starts(rows) if attack.random_start else np.zeros_like(images)
        restart_seed = keras.random.SeedGenerator(self.seed + first).state.numpy()
        shared = (attack, search.geometry, restart_seed)
        return search.route.map(_ascend, (search.examples(rows), start), shared)

    def record(self, **settings: Any) -> dict[str, Any]:
        """Also the threat and the attack, as provenance, setting and restriction."""
        record = super().record(**settings)
        restrictions = [self.plan.restriction or self._flatness, self.threat.restriction]
        return record | {
            "setting": f"{self.threat}; {self.attack}",
            "restriction": "; ".join(filter(None, restrictions)) or None,
            "notes": [*self.runner.notes, *self.plan.notes, *dict.fromkeys(self.notes)],
            "information": [*self.runner.notes, *filter(None, [self.runner.gradient.repair])],
        }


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
