"""What the results say, in plain words. Nothing is ranked unless the intervals separate."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_freqrobust.reporting import headlines
from tf_freqrobust.reporting.runs import ByRun, Run, Runs, data_name, first, measures, share_data
from tf_freqrobust.results import Result, text


class Finding(NamedTuple):
    """A few words that lead, and the sentences that back them."""

    lead: str
    detail: str


def compare(runs: Runs) -> list[Finding]:
    """Which run leads under attack, and each run's weakest band."""
    found = [_leader(measure) for measure in measures(runs, "adversarial") if len(measure) > 1]
    for label, run in runs.items():
        for result in run.values():
            if result.kind == "bands":
                for lead, detail in weakest_band(result, briefly=True):
                    found.append(Finding(f"{label}: {lead}", detail))
    return found


def cautions(runs: Runs) -> list[str]:
    """What the checks found, each once, and where one result contradicts another."""
    sources: dict[str, list[tuple[str, str]]] = {}
    for label, run in runs.items():
        noted = [(result.heading, note) for result in run.values() for note in result.notes]
        for heading, note in [*noted, *_contradictions(run)]:
            sources.setdefault(note, []).append((label, heading))
    found = []
    for note, places in sources.items():
        labels, headings = (list(dict.fromkeys(names)) for names in zip(*places, strict=True))
        # A note that several results carry is about the model, and needs no heading.
        about = headings if len(headings) == 1 else []
        if len(labels) < len(runs):
            about = [_listed(labels), *about]
        found.append(f"{', '.join(about)}: {note}" if about else note)
    differing: dict[str, list[str]] = {}
    for measure in measures(runs):
        if difference := _difference(measure):
            if not share_data(measure.values()):
                names = (f"{run}: {data_name(result)}" for run, result in measure.items())
                difference += f" ({'; '.join(names)})"
            differing.setdefault(difference, []).append(first(measure).heading)
    found += [
        f"{', '.join(headings)}: the runs were measured {difference}, so their figures do not"
        " compare directly."
        for difference, headings in differing.items()
    ]
    return found


def left_out(runs: Runs) -> list[str]:
    """The measures that a default run did not take, each with its reason."""
    lines = (
        f"{label}, {name}: {reason}" if len(runs) > 1 else f"{name}: {reason}"
        for label, run in runs.items()
        for result in run.values()
        for name, reason in result.provenance.get("left_out", {}).items()
    )
    return list(dict.fromkeys(lines))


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


def _difference(measure: ByRun) -> str | None:
    """Why the runs' figures do not compare, if they do not."""
    if not share_data(measure.values()):
        return "on different or differently resized data"
    if len({result.setting for result in measure.values()}) > 1:
        return "under different settings"
    return None


def _figure(result: Result, index: int) -> str:
    """A value with its interval."""
    assert result.interval is not None
    bounds = text.span(result, result.interval[index])
    return f"{result.format(result.values[index])} (95% interval {bounds})"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _named(result: Result, indices: Sequence[int]) -> str:
    """Labels in words, with consecutive frequencies joined into ranges."""
    labels = [result.axes[0].labels[index] for index in indices]
    if isinstance(labels[0], str):
        return _listed(labels)
    stretches = [list(g) for _, g in itertools.groupby(enumerate(labels), lambda p: p[1] - p[0])]
    return _listed([f"{s[0][1]}-{s[-1][1]}" if len(s) > 1 else f"{s[0][1]}" for s in stretches])


def adversarial(result: Result) -> Iterator[Finding]:
    clean, attacked = map(result.format, result.values)
    detail = (
        f"On {result.sample}, the model is right on {_figure(result, 0)} as they are, and on"
        f" {_figure(result, 1)} under attack{f': {result.setting}' if result.setting else ''}."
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


def weakest_band(result: Result, briefly: bool = False) -> Iterator[Finding]:
    if result.interval is None or len(result.values) < 2:
        return
    one, many = ("band", "bands") if result.kind == "bands" else ("frequency", "frequencies")
    again = "first_threat" in result.provenance
    conditions = "" if briefly and not again else f": {result.conditions}"
    where = f"Measured with the {result.restriction}{conditions}."
    if result.lacks_gradient:
        where = f"Measured: {result.restriction}{conditions}. {caveat(result)}"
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
            f"An attack there leaves {_figure(result, weakest[0])}, against at least"
            f" {rest} in any other."
        )
    elif weakest:
        lead = f"the weakest {many} are {_named(result, weakest)}."
        detail = (
            f"An attack on any of them leaves at most {within}, against at least {rest} elsewhere."
            " The intervals do not single out one of them."
        )
    else:
        lead = f"no {one} stands out as the weakest."
        detail = f"Accuracy runs from {spread}, but the 95% intervals overlap."
        safest = int(result.values.argmax())
        weaker = np.flatnonzero(result.interval[:, 1] < result.interval[safest, 0]).tolist()
        if weaker:
            detail += f" Clearly weaker than the safest {one}: {_named(result, weaker)}."
    if weakest and not briefly and "radial" not in str(result.axes[0].labels):
        detail += " Frequencies run from 0, the coarsest patterns, to 63, the finest."
    lead = opening + lead
    yield Finding(lead[0].upper() + lead[1:], f"{detail} {where}")


def corruptions(result: Result) -> Iterator[Finding]:
    errors = np.nanmean(result.values, axis=1)
    worst = [
        f"{str(result.axes[0].labels[i]).replace('_', ' ')} ({result.format(errors[i])})"
        for i in np.argsort(-errors, kind="stable")[:3]
    ]
    mean = result.format(np.nanmean(result.values))
    clean = "" if result.baseline is None else f", against {result.format(result.baseline)} without"
    detail = f"The highest errors, averaged over severities, come from {_listed(worst)}."
    if "mCE" in result.summary:
        detail += f" The mCE is {result.format(result.summary['mCE'])}."
    yield Finding(
        f"Error averages {mean} with corruptions{clean}.",
        f"{detail} Measured: {result.conditions}.",
    )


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
        f"Mixed with an image of another class, {_figure(result, 0)} stay right with their own"
        f" phase, and {_figure(result, 1)} with their own amplitude. Measured on {result.sample}.",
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
            f"Its accuracy was {_listed(reached)}. Validation: {result.conditions}.",
        )


def _leader(measure: ByRun) -> Finding:
    result = first(measure)
    attack = "attack" if result.lacks_gradient else "a restricted attack"
    subject = f"accuracy under {attack} ({result.restriction})"
    subject = subject if result.restriction else "robust accuracy"
    ranked = sorted(measure, key=lambda run: -measure[run].values[1])
    detail = "; ".join(f"{run}: {_figure(measure[run], 1)}" for run in ranked) + "."
    if result.restriction:
        detail += f" {caveat(result)}"
    if difference := _difference(measure):
        return Finding(f"The runs' {subject} was measured {difference}.", detail)
    # Negated, the leaders are the lowest.
    bounds = np.array([measure[run].interval[1] for run in ranked])  # type: ignore[index]
    leaders = _lowest_apart(-bounds[:, ::-1])
    if not leaders:
        return Finding(f"No run clearly leads in {subject}: the intervals overlap.", detail)
    names = _listed([ranked[index] for index in leaders])
    verb = "has" if len(leaders) == 1 else "share"
    return Finding(f"{names} {verb} the highest {subject}.", detail)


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
