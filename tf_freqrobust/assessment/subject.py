"""What a measure is given: a model, its data, and how to measure it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_freqrobust.attacks import Attack, Triage
from tf_freqrobust.corruptions import PublishedSet
from tf_freqrobust.data import Source, streaming
from tf_freqrobust.data.checks import ValueRange
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.frequency import Band
from tf_freqrobust.results import AdversarialResult
from tf_freqrobust.runner import Runner
from tf_freqrobust.threat import Threat
from tf_freqrobust.training import exposure

QUARTERS = Band.split(4)
_CHANCE_CHECK_IMAGES, _READ_AT_ONCE = 300, 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subject:
    """The arguments of `assess`, with the size of one measure's sample.

    Attributes:
        count: How many images the measure should take. It may be more than there are.
        light: Whether it should take its lighter form.
        checkpoint: The file that keeps the progress of "adversarial".
        at_chance: Whether the first check found that the model only guesses.
        attacked: The result of "adversarial", once that is measured.
    """

    model: Any
    data: Source
    threat: Threat
    attack: Attack = dataclasses.field(default_factory=Triage)
    surrogate: Any = None
    bands: Sequence[Band] = QUARTERS
    restrict: str = "band"
    epsilons: Sequence[float] = ()
    ood_data: Source | None = None
    corrupted_data: PublishedSet | None = None
    seed: int = 0
    batch_size: int | None = None
    count: int = 1
    light: bool = False
    checkpoint: Path | None = None
    at_chance: bool = False
    attacked: AdversarialResult | None = None

    @property
    def sample(self) -> Source:
        """`count` images of the data, drawn at random."""
        return self.data.subset(self.count, self.seed)

    def options(self, **more: Any) -> dict[str, Any]:
        """The keywords for a function of the library that does not attack, and `more`."""
        return {"value_range": self.threat.value_range, "batch_size": self.batch_size} | more

    def attack_options(self, **more: Any) -> dict[str, Any]:
        """The same for one that attacks: the threat, the seed and any surrogate."""
        if self.surrogate is not None:
            more["surrogate"] = self.surrogate
        return {"threat": self.threat, "seed": self.seed, "batch_size": self.batch_size} | more

    def clean_answers(self) -> tuple[sanity.Answers, Runner]:
        """The model's answers on a few images. Classes take turns, so that rare ones show."""
        labels = self.data.labels
        tickets = np.random.default_rng(self.seed).random(len(labels))
        by_class = np.lexsort((tickets, labels))
        turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
        chosen = by_class[np.argsort(turn + tickets[by_class])[:_CHANCE_CHECK_IMAGES]]
        runner, answers = Runner(self.model, **self.options()), sanity.Answers()
        for batch in runner.batches(self.data.take(chosen), "Checking the model"):
            sanity.check_class_names(self.data, runner.classes)
            answers.ask(runner, *batch)
        return answers, runner


def as_source(data: Any, value_range: ValueRange, labelled: bool = True) -> Source:
    """Each measure draws its own sample, so data that is no `Source` is read into memory."""
    if not isinstance(data, Source):
        batches = streaming.stream(data, _READ_AT_ONCE, value_range, labelled=labelled)
        images, labels = map(np.concatenate, zip(*batches, strict=True))
        low, high = value_range
        # Whole pixel values must reach the model whole, which dividing by 255 would spoil.
        is_bytes = (low, high) == (0, 255) and np.array_equal(images, images.astype("uint8"))
        pixels = images.astype("uint8") if is_bytes else ((images - low) / (high - low)).clip(0, 1)
        _, names, provenance = streaming.describe(data)
        data = Source.from_arrays(
            pixels, labels if labelled else None, name=provenance["name"], class_names=names
        )
    return exposure.with_digest(data)
