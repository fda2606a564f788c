"""What to do next. Each step is one that the project's own measurements support."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf_freqrobust.reporting import comparison, snippets
from tf_freqrobust.reporting.gate import Gate
from tf_freqrobust.reporting.runs import Run, Runs, headline
from tf_freqrobust.reporting.snippets import Python, Shell
from tf_freqrobust.results import AdversarialResult, text

# Shares of the right answers that an attack breaks. The verdict uses them too.
PARTLY_BROKEN, MOSTLY_BROKEN = 0.25, 0.5
# APR halved the error of networks that lost 20 points or more, and did little for a loss of 4.
_CORRUPTION_LOSS = 0.1
_WIDE_INTERVAL = 0.1


class Step(NamedTuple):
    """What to do, why, and the command or the code that does it."""

    lead: str
    detail: str
    code: str = ""


def next_steps(runs: Runs, gate: Gate | None = None) -> list[Step]:
    """For the one run, or for the most robust of several."""
    if len(runs) == 1:
        return list(_steps(next(iter(runs.values())), gate))
    best = next(iter(comparison.contenders(comparison.attacked(runs))), None)
    if best is None:
        return []
    return [step._replace(lead=f"{best}: {step.lead}") for step in _steps(runs[best], gate)]


def _steps(run: Run, gate: Gate | None) -> Iterator[Step]:
    result = headline(run)
    if result and result.at_chance:
        yield Step(
            "Check the set-up, and then the training.",
            "A model that only guesses has usually been given another pixel range, normalisation"
            " or class order than it was trained on. If those are right, it learned nothing.",
        )
        return
    write = next(filter(None, map(snippets.for_result, [result] if result else run.values())), None)
    if write is None:
        return
    if result is None:
        detail = "None of these figures says what an attacker who may use every frequency can do."
        yield Step("Measure robust accuracy.", detail, write.measure_fully())
    else:
        yield from _confirm(result, write)
    trainings = [*_harden(run, write, gate), *_augment(run, write)]
    if trainings and write.before_training:
        trainings[0] = trainings[0]._replace(
            detail=f"{trainings[0].detail} {write.before_training}"
        )
    yield from trainings
    if result:
        yield from _narrow_interval(result, write)


def _confirm(result: AdversarialResult, write: Shell | Python) -> Iterator[Step]:
    """Where the figure may be too high, the first step is to get one that is not."""
    if result.lacks_gradient:
        yield Step(
            "Give the attack a gradient.",
            "Name a model with the same inputs and classes that has one, such as the float original"
            " of a quantised model. The default attack, Triage, also repairs what it can.",
            write.lend_gradient(),
        )
    elif result.restriction or result.weak_attack:
        yield Step(
            "Measure it with the full attack.",
            "Triage, with every frequency allowed, gives the figure to rely on.",
            write.measure_fully(),
        )


def _harden(run: Run, write: Shell | Python, gate: Gate | None) -> Iterator[Step]:
    result = headline(run)
    # Before and after would be compared under the same restriction, which shows nothing.
    if result is None or result.restriction or not result.broken_share:
        return
    # Hardening leaves many models partly broken, and they should not be sent round again.
    bearable = MOSTLY_BROKEN if "recorded_trainings" in result.provenance else PARTLY_BROKEN
    if result.broken_share > bearable or (gate and result.robust_accuracy < gate.fail_under):
        detail = "Adversarial training raises robust accuracy, and usually lowers clean accuracy."
        if "bands" in run:
            detail += " Keep every frequency: training in one band gives little robustness."
        yield Step(f"Harden the model at {result.budget}.", detail, write.harden())


def _augment(run: Run, write: Shell | Python) -> Iterator[Step]:
    corruptions = run.get("corruptions")
    if corruptions is None or corruptions.baseline is None:
        return
    loss = float(np.nanmean(corruptions.values)) - corruptions.baseline
    if loss >= _CORRUPTION_LOSS:
        yield Step(
            "If blur, noise or weather matter more than attackers, train with APR.",
            f"Corruptions cost this model {100 * loss:.0f} points. Amplitude-phase recombination"
            " about halved the corruption error of two deep networks that were trained with it from"
            " the start, but took off at most 2 points in small ones, so compare before you switch."
            " It does not help against attacks.",
            write.train_with_apr(),
        )


def _narrow_interval(result: AdversarialResult, write: Shell | Python) -> Iterator[Step]:
    if (result.population or 0) > result.count and np.ptp(result.interval[1]) > _WIDE_INTERVAL:
        span = text.span(result, result.interval[1])
        yield Step(
            f"Measure all {result.population:,} images.",
            f"With {result.count:,} of them, the 95% interval runs from {span}.",
            write.measure_all_images(),
        )
