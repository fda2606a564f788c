"""The self-contained HTML report."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_freqrobust.reporting import (
    advice,
    charts,
    comparison,
    examples,
    findings,
    overview,
    pages,
    plots,
    provenance,
    tables,
)
from tf_freqrobust.reporting.gate import Gate
from tf_freqrobust.reporting.kinds import ATTACKS, kind_of, place_of
from tf_freqrobust.reporting.pairing import Pairing
from tf_freqrobust.reporting.runs import (
    ByRun,
    Run,
    Runs,
    as_runs,
    conditions,
    data_name,
    first,
    headline,
    measures,
    recorded_name,
)
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results.files import PathLike


@dataclasses.dataclass
class Exhibit:
    """A heading over a figure or tables, with a caption, and the figure's numbers on request."""

    heading: str
    conditions: Sequence[str]
    caption: str
    image: tuple[str, int] | None = None
    tables: list[Table] = dataclasses.field(default_factory=list)
    numbers: Table | None = None
    stages: Table | None = None
    remarks: Sequence[str] = ()


def write_report(
    runs: Any, path: PathLike, *, title: str | None = None, command: str | None = None
) -> Path:
    """Writes one HTML file that needs no network and no script, and returns its path.

    Args:
        runs: One run's results (a result, a list, or what `results.load` returns), or a mapping of
            labels to such runs, which are then compared side by side on shared scales.
        path: The file to write, atomically.
        title: The page's heading.
        command: The command that repeats the run, if the results' provenance lacks it.

    >>> import tempfile
    >>> result = fr.results.AdversarialResult(labels=[0, 1], correct=[1, 1], robust=[1, 0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = write_report(result, f"{folder}/report.html").read_text("utf-8")
    >>> "An attack takes accuracy from 100.0% to 50.0%." in page
    True
    """
    return write_page(as_runs(runs), path, title, command)


def write_page(
    runs: Runs,
    path: PathLike,
    title: str | None,
    command: str | None,
    gate: Gate | None = None,
    steps: Sequence[advice.Step] = (),
) -> Path:
    is_comparison, run = len(runs) > 1, next(iter(runs.values()))
    summary, paired = overview.summary(runs, in_words=True), comparison.pairings(runs)
    # The verdict has said what the headline attack found.
    others = {name: result for name, result in run.items() if result is not headline(run)}
    return pages.render(
        "report.html",
        path,
        title=title or ("Robustness comparison" if is_comparison else "Robustness report"),
        subject=list(runs) if is_comparison else _subject(run),
        verdict=overview.verdict(runs),
        gate=gate,
        tiles=[] if is_comparison else overview.tiles(run),
        summary=summary if is_comparison and len(summary.rows[0]) > 1 else None,
        cautions=findings.cautions(runs),
        steps=[*advice.next_steps(runs, gate), *steps],
        findings=findings.compare(runs) if is_comparison else overview.describe(others),
        left_out=findings.left_out(runs),
        changes=_changes(paired) if paired else None,
        changed=[part for key, both in paired.items() for part in examples.changed(both, key)],
        sections=_sections(runs),
        classes=[_classes(measure) for measure in measures(runs, "adversarial")],
        information=findings.information(runs),
        commands=_commands(runs, command),
        provenance=provenance.by_run(runs),
    )


def _changes(paired: Mapping[tuple[str, str], Pairing]) -> Exhibit:
    caption = (
        "An image is fixed if only the later run gets it right, and has regressed if only the first"
        " does. Only those images tell two models apart, and p is the chance of so uneven a split"
        " between equally good ones (McNemar's exact test)."
    )
    (baseline, _), pairing = next(iter(paired.items()))
    limits = [findings.caveat(pairing.after)] if pairing.after.restriction else []
    return Exhibit(f"Against {baseline}", limits, caption, tables=[comparison.table(paired)])


def _fragile(runs: Runs) -> list[Exhibit]:
    """For a run alone. A comparison lists the images that changed."""
    result = headline(*runs.values()) if len(runs) == 1 else None
    if result is None or result.at_chance:
        return []
    parts = [
        (
            "The most fragile images",
            "Of the images that the attack broke, those of which the model was least sure before."
            " Confidence is the probability that it then gave the true class.",
            examples.fragile(result),
        ),
        (
            "The classes that the attack confuses most",
            "The attack takes whichever wrong class is easiest, so these pairs lie close together"
            " for the model. The last column is a share of the true class's right answers.",
            examples.confusions(result),
        ),
    ]
    return [
        Exhibit(heading, [], caption, tables=[table]) for heading, caption, table in parts if table
    ]


def _tradeoff(runs: Runs) -> list[Exhibit]:
    """Where the runs differ in clean accuracy, robust accuracy alone does not rank them."""
    ranked = comparison.contenders(comparison.attacked(runs))
    results = {label: ranked[label] for label in runs if label in ranked}
    if len({r.clean_accuracy for r in results.values()}) < 2 or findings.difference(results):
        return []
    caption = (
        "Each point is a run, with its 95% intervals. Higher and further right is better, and a run"
        " that is higher but further left has paid for it in clean accuracy. The horizontal axis"
        " does not start at 0."
    )
    image, key = plots.embedded(results, charts.tradeoff)
    heading = f"{first(results).heading} against clean accuracy"
    return [Exhibit(heading, conditions(results), caption, image, remarks=key)]


def _subject(run: Run) -> list[str]:
    """The names of the model and the data, where the provenance has them."""
    names: dict[str, str] = {}
    for result in run.values():
        for key, name in ("model", recorded_name(result, "model")), ("data", data_name(result)):
            if name:
                names.setdefault(key, f"{key.capitalize()}: {name}")
    return [names[key] for key in ("model", "data") if key in names]


def _sections(runs: Runs) -> dict[str, list[Exhibit]]:
    sections = {"What breaks": _fragile(runs), ATTACKS: _tradeoff(runs)}
    for measure in sorted(measures(runs), key=lambda m: place_of(first(m))):
        kind = kind_of(first(measure))
        parts = [{run: result} for run, result in measure.items()] if kind.alone else [measure]
        exhibits = [_exhibit(part, len(runs)) for part in parts]
        for exhibit in exhibits[1:]:
            if exhibit.conditions == exhibits[0].conditions:
                exhibit.conditions = []
        sections.setdefault(kind.section, []).extend(exhibits)
    explained = set()
    for exhibit in itertools.chain(*sections.values()):
        caption = exhibit.caption
        exhibit.caption = "" if caption in explained else caption
        explained.add(caption)
    return {name: exhibits for name, exhibits in sections.items() if exhibits}


def _exhibit(measure: ByRun, run_count: int) -> Exhibit:
    result = first(measure)
    kind = kind_of(result)
    owner = f"{next(iter(measure))}: " if len(measure) == 1 and run_count > 1 else ""
    exhibit = Exhibit(owner + result.heading, conditions(measure), kind.caption)
    exhibit.remarks = _remarks(measure)
    numbers = None if kind.alone else tables.values(measure)
    if numbers and kind.tabular:
        exhibit.tables.append(numbers)
    else:
        shown = measure if len(measure) > 1 else {"": result}
        exhibit.image, key = plots.embedded(shown)
        exhibit.numbers, exhibit.remarks = numbers, [*exhibit.remarks, *key]
    if kind.alone and "files" in result.arrays:
        exhibit.remarks = [f"From the top: {', '.join(result.arrays['files'])}.", *exhibit.remarks]
    exhibit.stages = tables.stages(measure)
    return exhibit


def _remarks(measure: ByRun) -> list[str]:
    """A sentence for each of the results' headline figures."""
    figures: dict[str, list[str]] = {}
    for run, result in measure.items():
        for name, value in result.summary.items():
            owner = f" ({run})" if len(measure) > 1 else ""
            figures.setdefault(name, []).append(result.format(value) + owner)
    return [f"{name}: {', '.join(values)}." for name, values in figures.items()]


def _classes(measure: ByRun) -> Exhibit:
    caption = "The weakest classes come first. With few images in a class, its figures are rough."
    if len(measure) > 1:
        caption += " Each cell is clean accuracy → accuracy under attack, in percent."
    heading = first(measure).heading
    return Exhibit(heading, conditions(measure), caption, tables=[tables.classes(measure)])


def _commands(runs: Runs, command: str | None) -> list[str]:
    recorded = [r.provenance.get("command") for run in runs.values() for r in run.values()]
    return list(dict.fromkeys(filter(None, [*recorded, command])))
