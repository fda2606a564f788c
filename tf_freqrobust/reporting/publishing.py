"""What a run leaves in its directory for people to read: the summary and the report."""

import re
from pathlib import Path

from tf_freqrobust import results
from tf_freqrobust.reporting import findings, overview
from tf_freqrobust.reporting.report import write_report
from tf_freqrobust.reporting.runs import Runs
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results.directory import REPORT_FILE, SUMMARY_FILE, RunDirectory


def publish(directory: RunDirectory, runs: Runs | None = None, title: str | None = None) -> str:
    """Writes up `runs`, or else the directory's own results. Returns the text for the console."""
    if runs is None:
        runs = {directory.path.resolve().name: results.load(directory.path)}
    else:
        _save_runs(runs, directory.path)
    summary = summary_with_remarks(runs)
    with results.write_atomically(directory.path / SUMMARY_FILE) as draft:
        draft.write_text(summary.to_csv(), "utf-8", errors="backslashreplace", newline="")
    command = directory.provenance.get("command")
    report = write_report(runs, directory.path / REPORT_FILE, title=title, command=command)
    return f"\n{summary}\n\nReport: {report}"


def summary_with_remarks(runs: Runs) -> Table:
    """The summary, and under it what the checks found and what was not measured."""
    summary = overview.summary(runs)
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
