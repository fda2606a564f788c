"""What the results say, in plain words. Nothing is ranked unless the intervals separate."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_freqrobust.reporting import headlines
from tf_freqrobust.reporting.runs import (
    ByRun,
    Run,
    Runs,
    data_name,
    first,
    listed,
    measures,
    share_data,
    share_setting,
)
from tf_freqrobust.results import Result, text


class Finding(NamedTuple):
    """A few words that lead, and the sentences that back them."""

    lead: str
    detail: str


def compare(runs: Runs) -> list[Finding]:
    """The weakest band of each run. Runs that have the same one share a finding."""
    found = []
    for measure in measures(runs, "bands"):
        sharing: dict[str, list[str]] = {}
        for label, result in measure.items():
            for lead, _ in weakest_band(result):
                sharing.setdefault(lead, []).append(label)
        for lead, labels in sharing.items():
            lowest = [
                f"{run} at {measure[run].format(measure[run].values.min())}" for run in labels
            ]
            detail = f"At worst, an attack held to one band leaves {listed(lowest)}."
            found.append(
                Finding(lead if len(labels) == len(runs) else f"{listed(labels)}: {lead}", detail)
            )
    return found


def cautions(runs: Runs) -> list[str]:
    """The warnings, each once, and where results contradict each other or do not compare."""
    found = _gathered(runs, _warnings)
    differing: dict[str, list[str]] = {}
    for measure in measures(runs):
        if reason := difference(measure):
            if not share_data(measure.values()):
                names = (f"{run}: {data_name(result)}" for run, result in measure.items())
                reason += f" ({'; '.join(names)})"
            differing.setdefault(reason, []).append(first(measure).heading)
    found += [
        f"{', '.join(headings)}: the runs were measured {reason}, so their figures do not"
        " compare directly."
        for reason, headings in differing.items()
    ]
    return found


def information(runs: Runs) -> list[str]:
    """The notes that need not worry anyone, each once."""
    return _gathered(
        runs, lambda run: (("", r.in_words(note)) for r in run.values() for note in r.information)
    )


def left_out(runs: Runs) -> list[str]:
    """The measures that a default run did not take, each with its reason."""

    def reasons(run: Run) -> Iterator[tuple[str, str]]:
        for result in run.values():
            for name, reason in result.provenance.get("left_out", {}).items():
                yield "", f"{name}: {reason}"

    return _gathered(runs, reasons)


def _warnings(run: Run) -> Iterator[tuple[str, str]]:
    for result in run.values():
        for note in result.warnings:
            yield result.heading, result.in_words(note)
    yield from _contradictions(run)


def _gathered(runs: Runs, sentences: Callable[[Run], Iterable[tuple[str, str]]]) -> list[str]:
    """Each sentence once, after the runs and the heading that it is about, unless that is all."""
    sources: dict[str, list[tuple[str, str]]] = {}
    for label, run in runs.items():
        for heading, sentence in sentences(run):
            sources.setdefault(sentence, []).append((label, heading))
    found = []
    for sentence, places in sources.items():
        labels, headings = (list(dict.fromkeys(names)) for names in zip(*places, strict=True))
        # A note that several results carry is about the model, and needs no heading.
        about = headings if len(headings) == 1 and headings[0] else []
        if len(labels) < len(runs):
            about = [listed(labels), *about]
        found.append(f"{', '.join(about)}: {sentence}" if about else sentence)
    return found


def caveat(result: Result) -> str:
    """What a restricted result's figure is worth."""
    if result.lacks_gradient:
        words = str(result.restriction).partition(";")[0]
        return (
            f"{words.capitalize()}: the attack had no useful gradient to follow,"
            " so this figure overstates robustness."
        )
    return "Accuracy under a restricted attack, which overstates robustness."


def _lowest_apart(intervals: np.ndarray) -> list[int]:
    """The indices of the fewest intervals that all lie below the rest; [] if there is no gap."""
    order = np.argsort(intervals[:, 1], kind="stable")
    low, high = intervals[order].T
    sizes = (size for size in range(1, len(order)) if high[size - 1] < low[size:].min())
    return sorted(order[: next(sizes, 0)].tolist())


def difference(measure: ByRun) -> str | None:
    """Why the runs' figures do not compare, if they do not."""
    if not share_data(measure.values()):
        return "on different or differently resized data"
    if not share_setting(measure.values()):
        return "under different settings"
    return None


def figure(result: Result, index: int) -> str:
    """A value with its interval."""
    assert result.interval is not None
    bounds = text.span(result, result.interval[index])
    return f"{result.format(result.values[index])} (95% interval {bounds})"


def _named(result: Result, indices: Sequence[int]) -> str:
    """Labels in words, with consecutive frequencies joined into ranges."""
    labels = [result.axes[0].labels[index] for index in indices]
    if isinstance(labels[0], str):
        return listed(labels)
    stretches = [list(g) for _, g in itertools.groupby(enumerate(labels), lambda p: p[1] - p[0])]
    return listed([f"{s[0][1]}-{s[-1][1]}" if len(s) > 1 else f"{s[0][1]}" for s in stretches])


def adversarial(result: Result) -> Iterator[Finding]:
    clean, attacked = map(result.format, result.values)
    setting = f": {result.in_words(result.setting)}" if result.setting else ""
    detail = (
        f"On {result.sample}, the model is right on {figure(result, 0)} as they are, and on"
        f" {figure(result, 1)} under attack{setting}."
    )
    if result.lacks_gradient:
        lead = f"{str(result.restriction).capitalize()}: accuracy under attack is {attacked}."
        yield Finding(lead, f"{detail} {caveat(result)}")
    elif result.restriction:
        yield Finding(
            f"Accuracy is {attacked} under a restricted attack ({result.restriction}).",
            f"{detail} An attacker without that restriction may do much better.",
        )
    elif result.values[0] == result.values[1]:
        yield Finding(f"The attack broke no image: accuracy stays at {clean}.", detail)
    else:
        yield Finding(f"An attack takes accuracy from {clean} to {attacked}.", detail)


def weakest_band(result: Result) -> Iterator[Finding]:
    if result.interval is None or len(result.values) < 2:
        return
    one, many = ("band", "bands") if result.kind == "bands" else ("frequency", "frequencies")
    again = "first_threat" in result.provenance
    opening = "At a smaller epsilon, " if again else ""
    weakest = _lowest_apart(result.interval)
    within = result.format(result.values[weakest].max(initial=0))
    rest = result.format(np.delete(result.values, weakest).min())
    spread = text.span(result, [result.values.min(), result.values.max()])
    if not result.values.any():
        lead, detail = f"every {one} reads 0%.", f"The attack breaks every image in any {one}."
    elif len(weakest) == 1:
        lead = f"the weakest {one} is {_named(result, weakest)}."
        detail = (
            f"An attack held to that {one} leaves {figure(result, weakest[0])}, against at"
            f" least {rest} in any other."
        )
    elif weakest:
        lead = f"the weakest {many} are {_named(result, weakest)}."
        detail = (
            f"An attack held to any of them leaves at most {within}, against at least {rest}"
            " elsewhere. The intervals do not single out one of them."
        )
    else:
        lead = f"no {one} stands out as the weakest."
        detail = f"An attack held to one {one} leaves {spread}, but the 95% intervals overlap."
        safest = int(result.values.argmax())
        weaker = np.flatnonzero(result.interval[:, 1] < result.interval[safest, 0]).tolist()
        if weaker:
            detail += f" Clearly weaker than the safest {one}: {_named(result, weaker)}."
    if (
        weakest
        and result.kind == "bands"
        and not again
        and "radial" not in str(result.axes[0].labels)
    ):
        detail += " Frequencies run from 0, the coarsest patterns, to 63, the finest."
    if again:
        detail += f" Measured at {result.budget}."
    if result.lacks_gradient:
        detail += f" {caveat(result)}"
    lead = opening + lead
    yield Finding(lead[0].upper() + lead[1:], detail)


def corruptions(result: Result) -> Iterator[Finding]:
    accuracies = 1 - np.nanmean(result.values, axis=1)
    worst = [
        f"{str(result.axes[0].labels[i]).replace('_', ' ')} ({result.format(accuracies[i])})"
        for i in np.argsort(accuracies, kind="stable")[:3]
    ]
    mean = result.format(1 - np.nanmean(result.values))
    clean = "" if result.baseline is None else f" from {result.format(1 - result.baseline)}"
    detail = f"On {result.sample}, averaged over severities, it is lowest with {listed(worst)}."
    if "mCE" in result.summary:
        detail += f" The mCE is {result.format(result.summary['mCE'])}."
    yield Finding(f"Corruptions take accuracy{clean} to {mean}.", detail)


def ood(result: Result) -> Iterator[Finding]:
    area, score = headlines.auroc(result), result.axes[0].labels[0]
    yield Finding(
        f"Unknown classes are told from known ones with an AUROC of {result.format(area)}.",
        f"That is the chance that a known image gets a higher score ({score}) than an unknown one;"
        f" 50% is guessing. Measured: {result.conditions}.",
    )


def amplitude_phase(result: Result) -> Iterator[Finding]:
    assert result.interval is not None
    lowest = _lowest_apart(result.interval)
    leads: dict[tuple[int, ...], str] = {
        (1,): "The model follows an image's phase (outlines) more than its amplitude (texture).",
        (0,): "The model follows an image's amplitude (texture) more than its phase (outlines).",
    }
    yield Finding(
        leads.get(tuple(lowest), "Neither phase nor amplitude clearly decides the model's answer."),
        f"Mixed with an image of another class, {figure(result, 0)} stay right with their own"
        f" phase, and {figure(result, 1)} with their own amplitude. Measured on {result.sample}.",
    )


def history(result: Result) -> Iterator[Finding]:
    epochs, names = (list(axis.labels) for axis in result.axes)
    best = result.provenance.get("best_epoch")
    epoch = best if best in epochs else epochs[-1]
    lead = (
        "The best epoch of training was {} of {}."
        if best in epochs
        else "Training ended at epoch {}."
    )
    reached = [
        f"{result.format(value)} {name}"
        for name, value in zip(names, result.values[epochs.index(epoch)], strict=True)
        if np.isfinite(value)
    ]
    if reached:
        yield Finding(
            lead.format(epoch, epochs[-1]),
            f"Its accuracy was {listed(reached)}. Validation: {result.conditions}.",
        )


def _contradictions(run: Run) -> Iterator[tuple[str, str]]:
    """A restricted attack that beats the unrestricted one proves that one too weak."""

    def budget(result: Result) -> tuple[object, ...] | None:
        if not isinstance(threat := result.provenance.get("threat"), dict):
            return None
        return threat.get("norm"), threat.get("epsilon")

    for free, held in itertools.permutations(run.values(), 2):
        if free.kind != "adversarial" or free.restriction or not held.restriction:
            continue
        if held.kind not in ("adversarial", "bands", "vulnerability") or not budget(free):
            continue
        assert free.interval is not None and held.interval is not None
        is_same = budget(free) == budget(held) and share_data([free, held])
        if is_same and held.interval[:, 1].min() < free.interval[1, 0]:
            yield (
                free.heading,
                f"{free.format(free.values[1])} is too high. A restricted attack with the same"
                f" budget left {held.format(held.values.min())}. Evaluate with a stronger attack.",
            )
