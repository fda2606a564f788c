"""What a run leaves beside its results: the report, the summaries and the examples."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from tf_freqrobust import results
from tf_freqrobust.reporting import exports, findings, overview
from tf_freqrobust.reporting.advice import Step
from tf_freqrobust.reporting.gate import Gate
from tf_freqrobust.reporting.report import write_page
from tf_freqrobust.reporting.runs import Runs
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results.directory import (
    EXAMPLES_FILE,
    JSON_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    RunDirectory,
)


def publish(
    directory: RunDirectory,
    runs: Runs | None = None,
    title: str | None = None,
    gate: Gate | None = None,
    steps: Sequence[Step] = (),
) -> str:
    """Writes up `runs`, or else the directory's own results. Returns the text for the console.

    `steps` are advised after those that follow from the results.
    """
    if runs is None:
        runs = {directory.path.resolve().name: results.load(directory.path)}
    else:
        _save_runs(runs, directory.path)
    summary = summary_with_remarks(runs)
    files = {
        SUMMARY_FILE: summary.to_csv(),
        JSON_FILE: exports.summary_json(runs, gate),
        EXAMPLES_FILE: exports.examples_csv(runs),
    }
    for name, content in files.items():
        if content is not None:
            with results.write_atomically(directory.path / name) as draft:
                draft.write_text(content, "utf-8", errors="backslashreplace", newline="")
    command = directory.provenance.get("command")
    report = write_page(runs, directory.path / REPORT_FILE, title, command, gate, steps)
    verdict = textwrap.fill(" ".join(overview.verdict(runs) or ()), 100, break_on_hyphens=False)
    return "\n" + "\n\n".join(filter(None, [str(summary), verdict, f"Report: {report}"]))


def summary_with_remarks(runs: Runs) -> Table:
    """The summary, and under it what the checks found and what was not measured."""
    summary = overview.summary(runs, in_words=True)
    remarks = [f"Caution: {line}" for line in findings.cautions(runs)]
    remarks += [f"Not measured: {line}" for line in findings.left_out(runs)]
    has_figures = len(summary.rows[0]) > 1
    return Table(summary.rows if has_figures else [], [*summary.notes, *remarks])


def _save_runs(runs: Runs, directory: Path) -> None:
    """Saves each of several runs' results as RUN.NAME, which `runs.unpacked` undoes."""
    prefixes = [re.sub(r"\W", "_", label)[-80:] for label in runs]
    if len({prefix.lower() for prefix in prefixes}) < len(prefixes):
        prefixes = [f"{prefix}_{place + 1}" for place, prefix in enumerate(prefixes)]
    for place, (label, run) in enumerate(runs.items()):
        for name, result in run.items():
            if len(runs) > 1:
                origin = {"label": label, "place": place, "result": name}
                provenance = {**result.provenance, "run": origin}
                result = result.replace(name=f"{prefixes[place]}.{name}", provenance=provenance)
            result.save(directory)
