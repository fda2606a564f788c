"""The top of a report, gathered from what each kind of result says of itself."""

from collections.abc import Iterator
from typing import Any

from tf_freqrobust.reporting import advice, comparison, findings
from tf_freqrobust.reporting.findings import Finding
from tf_freqrobust.reporting.headlines import Tile
from tf_freqrobust.reporting.kinds import kind_of, place_of
from tf_freqrobust.reporting.runs import (
    ByRun,
    Run,
    Runs,
    as_runs,
    conditions,
    first,
    headline,
    measures,
)
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results import AdversarialResult, Result


def verdict(runs: Runs) -> Finding | None:
    """How robust the model is, or which of several is the most robust. None without an attack."""
    if len(runs) > 1:
        return comparison.verdict(runs)
    result = headline(*runs.values())
    if result is None:
        return None
    if result.at_chance:
        return Finding(
            "The model does no better than guessing.",
            f"It is right on {result.format(result.clean_accuracy)} of the images without any"
            " attack, so these figures say nothing of robustness.",
        )
    ((lead, _),) = findings.adversarial(result)
    return Finding(lead, " ".join(_judgement(result)))


def _judgement(result: AdversarialResult) -> Iterator[str]:
    """An attack can prove a model fragile. Only a full one that fails speaks for the model."""
    right, broken = result.correct.sum(), (result.correct & ~result.robust).sum()
    at = f"At {result.budget}, it" if result.budget else "It"
    if broken:
        yield f"{at} breaks {broken:,} of the {right:,} images that the model gets right."
    if result.broken_share > advice.MOSTLY_BROKEN:
        yield "The model is not robust to changes of this size."
    elif result.restriction:
        yield findings.caveat(result)
    elif result.weak_attack:
        yield f"{result.attack} is weaker than Triage, so this may overstate robustness."
    elif result.warnings:
        yield "Read the warnings before you rely on this figure."
    elif result.broken_share > advice.PARTLY_BROKEN:
        yield "The model is only partly robust to changes of this size."
    elif right:
        yield "Most of its right answers withstand changes of this size."


def describe(run: Run) -> list[Finding]:
    """One run's findings, the most important first."""
    ordered = sorted(run.values(), key=place_of)
    return [Finding(*found) for result in ordered for found in kind_of(result).findings(result)]


def tiles(run: Run) -> list[Tile]:
    """One run's headline figures. All attacks share one for clean accuracy."""
    ordered = sorted(run.values(), key=lambda result: (place_of(result), bool(result.restriction)))
    found = [Tile(*tile) for result in ordered for tile in kind_of(result).tiles(result)]
    clean = [tile for tile in found if tile.name == "Clean accuracy"]
    return clean[:1] + [tile for tile in found if tile not in clean]


def summary(runs: Any, *, in_words: bool = False) -> Table:
    """A row for each run: clean accuracy, accuracy by band, robust accuracy, corruptions and OOD.

    `runs` is what `write_report` takes. A star marks the columns that overstate robustness.
    The notes hold each result's exact `setting`, or with `in_words` that as the report words it.

    >>> weak = fr.results.AdversarialResult(labels=[0, 1], correct=[1, 1], robust=[0, 0])
    >>> print(summary({"standard": [weak], "trained": [weak.replace(robust=[1, 0])]}))
    run        clean  robust
    standard  100.0%    0.0%
    trained   100.0%   50.0%
    <BLANKLINE>
    clean, robust: 2 images.
    """
    runs = as_runs(runs)
    columns: dict[tuple[str, str | None], dict[str, str]] = {}
    notes = []
    for measure in sorted(measures(runs), key=_column_order):
        names = []
        for run, result in measure.items():
            for name, value in kind_of(result).columns(result).items():
                # Attacks share one column of clean accuracy, and the least restricted fills it.
                key = (name, None) if name == "clean" else _column(name, result)
                columns.setdefault(key, {})[run] = result.format(value)
                names.append(key[0])
        if names:
            facts = filter(None, [first(measure).restriction, *conditions(measure, in_words)])
            notes.append(f"{', '.join(dict.fromkeys(names))}: {'; '.join(facts)}.")
    restricted = [r for run in runs.values() for r in run.values() if kind_of(r).columns(r)]
    notes += dict.fromkeys(f"* {findings.caveat(r)}" for r in restricted if r.restriction)
    keys = sorted(columns, key=lambda key: key[0] != "clean")
    rows = [[run, *(columns[key].get(run, "n/a") for key in keys)] for run in runs]
    return Table([["run", *(name for name, _ in keys)], *rows], notes)


def _column_order(measure: ByRun) -> tuple[bool, int]:
    return not first(measure).restriction, place_of(first(measure))


def _column(name: str, result: Result) -> tuple[str, str | None]:
    """A column's heading, which tells a renamed result from others of its kind; and its limit."""
    if rest := result.name.removeprefix(result.kind).strip("_").replace("_", " "):
        name += f" ({rest})"
    return (f"{name}*" if result.restriction else name), result.restriction
