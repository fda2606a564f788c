"""The self-contained HTML report."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_freqrobust.reporting import findings, overview, pages, plots, tables
from tf_freqrobust.reporting.kinds import kind_of, place_of
from tf_freqrobust.reporting.runs import (
    ByRun,
    Run,
    Runs,
    as_runs,
    conditions,
    data_name,
    first,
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
    runs = as_runs(runs)
    is_comparison, run = len(runs) > 1, next(iter(runs.values()))
    summary = overview.summary(runs)
    return pages.render(
        "report.html",
        path,
        title=title or ("Robustness comparison" if is_comparison else "Robustness report"),
        subject=list(runs) if is_comparison else _subject(run),
        tiles=[] if is_comparison else overview.tiles(run),
        summary=summary if is_comparison and len(summary.rows[0]) > 1 else None,
        findings=findings.compare(runs) if is_comparison else overview.describe(run),
        cautions=findings.cautions(runs),
        left_out=findings.left_out(runs),
        sections=_sections(runs),
        classes=[_classes(measure) for measure in measures(runs, "adversarial")],
        commands=_commands(runs, command),
        provenance={label: _provenance(run) for label, run in runs.items()},
    )


def _subject(run: Run) -> list[str]:
    """The names of the model and the data, where the provenance has them."""
    names: dict[str, str] = {}
    for result in run.values():
        for key, name in ("model", recorded_name(result, "model")), ("data", data_name(result)):
            if name:
                names.setdefault(key, f"{key.capitalize()}: {name}")
    return [names[key] for key in ("model", "data") if key in names]


def _sections(runs: Runs) -> dict[str, list[Exhibit]]:
    sections: dict[str, list[Exhibit]] = {}
    for measure in sorted(measures(runs), key=lambda m: place_of(first(m))):
        kind = kind_of(first(measure))
        parts = [{run: result} for run, result in measure.items()] if kind.alone else [measure]
        sections.setdefault(kind.section, []).extend(_exhibit(part, len(runs)) for part in parts)
    return sections


def _exhibit(measure: ByRun, run_count: int) -> Exhibit:
    result = first(measure)
    kind = kind_of(result)
    owner = f"{next(iter(measure))}: " if len(measure) == 1 and run_count > 1 else ""
    exhibit = Exhibit(owner + result.heading, conditions(measure), kind.caption)
    exhibit.remarks = _remarks(measure)
    numbers = None if kind.alone else tables.values(measure)
    if numbers and kind.tabular and (len(measure) == 1 or result.values.ndim > 1):
        exhibit.tables.append(numbers)
    else:
        shown = measure if len(measure) > 1 else {"": result}
        exhibit.image, exhibit.numbers = plots.embedded(shown), numbers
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


def _provenance(run: Run) -> tuple[dict[str, str], dict[str, str]]:
    """The facts that most results record and none contradicts; then a line for each result."""
    records = {name: dict(_flattened(result.provenance)) for name, result in run.items()}
    said: dict[str, list[str]] = {}
    for record in records.values():
        for key, value in record.items():
            said.setdefault(key, []).append(value)
    shared = {
        key: values[0]
        for key, values in said.items()
        if len(set(values)) == 1 and 2 * len(values) > len(run)
    }
    own = {
        name: "; ".join(f"{key}: {value}" for key, value in record.items() if key not in shared)
        for name, record in records.items()
    }
    return shared, {name: line for name, line in own.items() if line}


def _flattened(provenance: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """(name, text) pairs. The data gets a pair for each fact, as results differ in only some."""
    data = provenance.get("data")
    if isinstance(data, dict):
        provenance = {**provenance, "data": None} | {f"data {k}": v for k, v in data.items()}
    for key, value in provenance.items():
        if key not in ("command", "left_out") and value not in (None, {}, []):
            yield key.replace("_", " "), _spelled(value)


def _spelled(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value)
    return ", ".join(
        f"{key.replace('_', ' ')} "
        + ("({})" if isinstance(part, dict) else "{}").format(_spelled(part))
        for key, part in value.items()
        if part is not None
    )
