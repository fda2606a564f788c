"""Whether a run is robust enough for a build to go on."""

from typing import NamedTuple

from tf_freqrobust.reporting.runs import Run, headline


class Gate(NamedTuple):
    """The least robust accuracy that was asked for, whether the run has it, and why."""

    fail_under: float
    passed: bool
    reason: str

    def __str__(self) -> str:
        return f"The gate {'passed' if self.passed else 'failed'}: {self.reason}."


def judge(run: Run, fail_under: float, saw_images: bool = False) -> Gate:
    """A figure that is known to overstate robustness never passes.

    `saw_images` says that the model was trained on the images on which it was measured.
    """
    result = headline(run)
    if result is None:
        reason = "robust accuracy was not measured"
    elif result.restriction:
        reason = f"the figure overstates robustness ({result.restriction})"
    elif result.at_chance:
        reason = "the model does no better than guessing"
    elif saw_images:
        reason = "the model was trained on these images"
    elif result.weak_attack:
        reason = f"{result.attack} is too weak an attack to rely on"
    else:
        passed, count = result.robust_accuracy >= fail_under, result.robust.sum()
        figure = f"{result.format(result.robust_accuracy)} ({count:,} of {result.count:,})"
        side = "reaches" if passed else "is below"
        return Gate(fail_under, passed, f"robust accuracy of {figure} {side} {100 * fail_under:g}%")
    return Gate(fail_under, False, reason)
