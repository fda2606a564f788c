"""Notices a model that was trained on other pixel values than those that it is being given."""

from typing import Any

import numpy as np
import scipy.stats

from tf_freqrobust.data import Source, checks
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.models.preprocessing import PREPROCESSING, Preprocessing
from tf_freqrobust.runner import Runner

# The usual conventions, by the flag that selects each.
USUAL = {
    "--value_range=0,1": Preprocessing((0, 1)),
    "--value_range=0,255": Preprocessing((0, 255)),
    "--value_range=-1,1": Preprocessing((-1, 1)),
    "--preprocess=torchvision": PREPROCESSING["torchvision"],
    "--preprocess=resnet50": PREPROCESSING["resnet50"],
}
_SAMPLE, _MOST_SAMPLE_VALUES = 256, 2**26
_SIGNIFICANCE = 0.01 / (len(USUAL) - 1)


def check_convention(model: Any, data: Source, value_range: checks.ValueRange, seed: int) -> None:
    """Raises if the model is clearly more accurate on a sample under another usual convention.

    Args:
        model: Takes images in [0, 1], and scales them to `value_range` for the network inside it.
        data: Labelled images.
        value_range: The convention in use.
        seed: Picks the sample.
    """
    count = min(_SAMPLE, max(1, _MOST_SAMPLE_VALUES // int(np.prod(data.image_shape))))
    images, labels = data.subset(count, seed).arrays()
    runner, (low, high) = Runner(model, progress=False), value_range
    is_right = runner.judge(images).chose(labels)

    def answers_under(convention: Preprocessing, rows: np.ndarray) -> sanity.Answers:
        answers = sanity.Answers()
        if rows.any():
            answers.ask(runner, (convention.apply(images[rows]) - low) / (high - low), labels[rows])
        return answers

    better, channels = {}, images.shape[-1]
    for flag, convention in USUAL.items():
        if convention == Preprocessing(value_range) or len(convention.mean) not in (1, channels):
            continue
        # Only the images that are wrong now can speak for another convention, so they come first.
        if not _is_clear_gain(sum(answers_under(convention, ~is_right).correct), losses=0):
            continue
        answers = answers_under(convention, np.ones_like(is_right))
        correct = np.array(answers.correct)
        is_gain = _is_clear_gain(np.sum(correct & ~is_right), np.sum(is_right & ~correct))
        # Wrong pixels often give every image one class, which scores well if that class is common.
        if is_gain and not sanity.find_chance(answers, runner.classes):
            better[flag] = int(correct.sum())
    if better:
        best, *others = sorted(better, key=lambda flag: -better[flag])
        also = "".join(f", {better[flag]} with {flag}" for flag in others)
        raise ValueError(
            f"The model seems to expect other pixel values. Of {len(labels)} images it gets "
            f"{is_right.sum()} right in [{low:g}, {high:g}]{also}, and {better[best]} with {best}. "
            f"Add {best}, or the flags for whatever it was trained on."
        )


def _is_clear_gain(wins: int, losses: int) -> bool:
    """McNemar's exact test, one-sided, on the images that only one convention gets right."""
    return bool(scipy.stats.binom.sf(wins - 1, wins + losses, 0.5) < _SIGNIFICANCE)
