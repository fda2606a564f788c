"""Which run is the most robust, and which images changed between runs."""

import itertools
from collections.abc import Iterator, Mapping

from tf_freqrobust.reporting import findings
from tf_freqrobust.reporting.findings import Finding
from tf_freqrobust.reporting.pairing import Change, Pairing, pair
from tf_freqrobust.reporting.runs import Runs, headline, listed
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results import AdversarialResult

Attacked = Mapping[str, AdversarialResult]
"""Each run's headline result, by the run's label."""


def attacked(runs: Runs) -> Attacked:
    return {label: result for label, run in runs.items() if (result := headline(run))}


def contenders(results: Attacked) -> Attacked:
    """Those that can lead, the highest first. A restricted figure competes only with its like."""
    able = {label: result for label, result in results.items() if not result.at_chance}
    restrictions = {result.restriction for result in able.values()}
    if len(restrictions) > 1:
        able = {label: result for label, result in able.items() if not result.restriction}
    return dict(sorted(able.items(), key=lambda item: -item[1].robust_accuracy))


def leaders(results: Attacked) -> list[str]:
    """The fewest runs that each clearly beat all the rest; [] if there are none."""
    for size in range(1, len(results)):
        ahead = [
            label
            for label, result in results.items()
            if sum(_beats(result, other) for other in results.values()) >= len(results) - size
        ]
        behind = [label for label in results if label not in ahead]
        duels = itertools.product(ahead, behind)
        if len(ahead) == size and all(_beats(results[a], results[b]) for a, b in duels):
            return ahead
    return []


def _beats(result: AdversarialResult, other: AdversarialResult) -> bool:
    if pairing := pair(other, result):
        return pairing.robust.gain > 0 and pairing.robust.is_clear
    return bool(result.interval[1, 0] > other.interval[1, 1])


def verdict(runs: Runs) -> Finding | None:
    """Who leads, on what evidence, and who cannot."""
    results = attacked(runs)
    if not results:
        return None
    ranked = contenders(results)
    sentences = [*_ranking(ranked), *_exclusions(results, ranked)]
    return Finding(sentences[0], " ".join(sentences[1:]))


def _ranking(ranked: Attacked) -> Iterator[str]:
    if not ranked:
        yield "No run has a robust accuracy that can be ranked."
        return
    (best, result), *others = ranked.items()
    attack = "attack" if result.lacks_gradient else "a restricted attack"
    subject = f"accuracy under {attack} ({result.restriction})"
    subject = subject if result.restriction else "robust accuracy"
    if not others:
        yield f"Only {best} can be ranked: its {subject} is {result.format(result.values[1])}."
    elif difference := findings.difference(ranked):
        yield f"The runs' {subject} was measured {difference}."
    else:
        ahead = leaders(ranked)
        verb = "has" if len(ahead) == 1 else "share"
        yield (
            f"{listed(ahead)} {verb} the highest {subject}."
            if ahead
            else f"No run clearly leads in {subject}."
        )
        best = ahead[0] if ahead else best
        rival = next(label for label in ranked if label not in (best, *ahead))
        yield _evidence(best, rival, ranked)
    if result.restriction:
        yield findings.caveat(result)


def _evidence(best: str, rival: str, results: Attacked) -> str:
    ours, theirs = results[best], results[rival]
    if not (pairing := pair(theirs, ours)):
        return (
            f"On different samples, {best} keeps {findings.figure(ours, 1)} under attack and"
            f" {rival} {findings.figure(theirs, 1)}."
        )
    robust, clean, show = pairing.robust, pairing.clean, ours.format
    return (
        f"On the same {len(pairing):,} images, {best} keeps {show(robust.after.mean())} under"
        f" attack and {rival} {show(robust.before.mean())} (paired test, p {_p(robust)})."
        f" Without an attack, they are right on {show(clean.after.mean())} and"
        f" {show(clean.before.mean())}."
    )


def _exclusions(results: Attacked, ranked: Attacked) -> Iterator[str]:
    if guessing := [label for label, result in results.items() if result.at_chance]:
        yield f"Not ranked, as no better than guessing: {listed(guessing)}."
    if held := [label for label in results if label not in (*ranked, *guessing)]:
        named = listed([f"{label} ({results[label].restriction})" for label in held])
        yield f"Not ranked, as the figure overstates robustness: {named}."


def _p(change: Change) -> str:
    return "< 0.001" if change.p_value < 0.001 else f"= {change.p_value:.3f}"


def pairings(runs: Runs) -> dict[tuple[str, str], Pairing]:
    """Each later run against the first, by (first, later), where they share their images."""
    found = {}
    results = list(attacked(runs).items())
    for (label, before), (later, after) in itertools.product(results[:1], results[1:]):
        if not after.at_chance and (pairing := pair(before, after)):
            found[label, later] = pairing
    return found


def table(paired: Mapping[tuple[str, str], Pairing]) -> Table:
    """What each run gained on the first, with and without the attack."""
    rows = [["run", "images", "fixed", "regressed", "gain, in points", "95% interval", "p"]]
    for (_, label), pairing in paired.items():
        for name, change in (("under attack", pairing.robust), ("clean", pairing.clean)):
            counts = (len(pairing), len(change.fixed), len(change.regressed))
            gain, low, high = (f"{100 * x:+.1f}" for x in (change.gain, *change.interval))
            figures = [gain, f"{low} to {high}", _p(change).removeprefix("= ")]
            rows.append([f"{label}, {name}", *(f"{count:,}" for count in counts), *figures])
    return Table(rows)
