"""Stops an evaluation whose figures would describe a mistake in the set-up, not the model."""

import dataclasses
from typing import Any, Literal

import numpy as np

from tf_freqrobust.data import streaming
from tf_freqrobust.errors import AtChance
from tf_freqrobust.results import chance
from tf_freqrobust.runner import Runner, Verdicts


@dataclasses.dataclass
class Answers:
    """For each clean image: its label, whether the model was right, and the class that it chose."""

    labels: list[int] = dataclasses.field(default_factory=list)
    correct: list[bool] = dataclasses.field(default_factory=list)
    predicted: list[int] = dataclasses.field(default_factory=list)

    def add(self, labels: np.ndarray, verdicts: Verdicts) -> None:
        self.labels += labels.tolist()
        self.correct += verdicts.chose(labels).tolist()
        self.predicted += verdicts.answers.clip(0).tolist()

    def ask(self, runner: Runner, images: np.ndarray, labels: np.ndarray) -> None:
        """Adds the model's answers on these images."""
        self.add(labels, runner.judge(images))


Policy = Literal["stop", "note", "allow"]
"""What to do if the model does no better than guessing."""


def policy(allow_chance: bool) -> Policy:
    return "allow" if allow_chance else "stop"


def check_class_names(data: Any, classes: int) -> None:
    """Labels from another class list would be silently wrong."""
    names = streaming.describe(data)[1]
    if names is not None and len(names) != classes:
        raise ValueError(
            f"The data has {len(names)} classes, but the model has {classes}. If it holds only "
            "some of the model's classes, list all of them in label order in a classes.txt beside "
            "the class folders, or pass `class_names` to `fr.data.load`."
        )


def check_above_chance(answers: Answers, runner: Runner) -> None:
    """Raises where the sample shows that the model does no better than guessing."""
    if explanation := explain_chance(answers, runner):
        raise AtChance(f"{explanation} To measure it as it is, set `allow_chance`.")


def explain_chance(answers: Answers, runner: Runner) -> str | None:
    """What `find_chance` finds, with the likely causes."""
    finding, (least, most) = find_chance(answers, runner.classes), runner.value_range
    return finding and (
        f"{finding} The likely causes are the value range (the model got pixels in "
        f"[{least:g}, {most:g}]), a normalisation that the model expects but does not hold, "
        "or another class order."
    )


def find_chance(answers: Answers, classes: int) -> str | None:
    """Says so if the mean accuracy per class is that of guessing, and the sample can tell.

    >>> find_chance(Answers([0] * 80 + [1] * 20, [True] * 80 + [False] * 20, [0] * 100), 2)[:60]
    'The model gives all 100 images the same class, so its mean a'
    """
    labels, correct, predicted = map(np.array, (answers.labels, answers.correct, answers.predicted))
    return chance.find(labels, correct, predicted, classes)
