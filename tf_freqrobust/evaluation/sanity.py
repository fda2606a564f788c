"""Stops an evaluation whose figures would describe a mistake in the set-up, not the model."""

from typing import Any

import numpy as np

from tf_freqrobust.data import streaming
from tf_freqrobust.results import wilson_interval
from tf_freqrobust.runner import Runner

_ENOUGH_TO_TELL = 50


def check_class_names(data: Any, classes: int) -> None:
    """Labels from another class list would be silently wrong."""
    names = streaming.describe(data)[1]
    if names is not None and len(names) != classes:
        raise ValueError(
            f"The data has {len(names)} classes, but the model has {classes}. If it holds only "
            "some of the model's classes, list all of them in label order in a classes.txt beside "
            "the class folders, or pass `class_names` to `fr.data.load`."
        )


def check_above_chance(correct: np.ndarray, runner: Runner) -> None:
    """Raises where the sample shows that clean accuracy is about that of guessing, or below."""
    chance, count = 1 / runner.classes, len(correct)
    low, high = wilson_interval(correct.sum(), count)
    near_chance = low <= chance + min(chance, 0.05) and high < chance + (1 - chance) / 3
    if count >= _ENOUGH_TO_TELL and near_chance:
        least, most = runner.value_range
        raise ValueError(
            f"Clean accuracy is {correct.mean():.1%} on {count:,} images, and chance is "
            f"{chance:.1%}. The likely causes are the value range (the model got pixels in "
            f"[{least:g}, {most:g}]), a normalisation that the model expects but does not hold, "
            "or another class order. To measure it as it is, set `allow_chance`."
        )
