"""A command's output directory: whose it is, how far the work got, and the report."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from .options import Call

if TYPE_CHECKING:
    from tf_freqrobust.results import Result

    Runs = Mapping[str, Mapping[str, Result]]

FORMAT_VERSION = 1
STATE_FILE, PROGRESS_FILE = "freqrobust.json", "adversarial_progress.npz"
_REPORT, _SUMMARY = "report.html", "summary.csv"
_WRITTEN = (_REPORT, _SUMMARY, PROGRESS_FILE, "results/*.npz")


class Workspace:
    """Refuses a directory where this run would replace anything that it did not write itself.

    Args:
        call: The command, with its --output_dir.
        settings: JSON values that a resumed run must share.
        writes: False on a worker that is not the chief.
        also_written: Patterns of further files that the command writes.
    """

    def __init__(
        self,
        call: Call,
        settings: Mapping[str, Any],
        *,
        writes: bool = True,
        also_written: Iterable[str] = (),
    ) -> None:
        self.path, self.writes = Path(call.flags.output_dir).expanduser(), writes
        self._call, self._settings = call, json.loads(json.dumps(settings))
        self.finished: list[str] = []
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"--output_dir must be a folder, but {self.path} is a file.")
        present = [
            file for pattern in (*_WRITTEN, *also_written) for file in self.path.glob(pattern)
        ]
        state = self._read_state()
        # A run that stopped before it wrote anything has no claim: its flags may be put right.
        if present and state is None:
            raise ValueError(f"{present[0]} could be overwritten. Choose another --output_dir.")
        if present and state is not None:
            self._check_same_run(state)
            self.finished = state["finished"]
        self._write_state()

    def finish(self, step: str, results: Iterable[Result], **provenance: Any) -> None:
        """Saves one step's results, so that a resumed run passes over it."""
        self.save(results, **provenance)
        self.finished.append(step)
        self._write_state()

    def save(self, results: Iterable[Result], folder: str = "", **provenance: Any) -> None:
        """Saves results with the command that repeats them."""
        for result in results if self.writes else ():
            record = {**result.provenance, **provenance, "command": self._call.line}
            result.replace(provenance=record).save(self.path / folder)

    @contextlib.contextmanager
    def publishing(self) -> Iterator[None]:
        """Publishes what the block saved. If it fails, what was finished is published first."""
        try:
            yield
        except Exception:
            with contextlib.suppress(Exception):  # The first failure is the one to tell of.
                self.publish()
            raise
        self.publish()

    def publish(self, runs: Runs | None = None, title: str | None = None) -> None:
        """Prints the summary and cautions, and writes the report: of `runs`, or of those here."""
        if not self.writes:
            return
        if runs is None:
            runs = {self.path.resolve().name: fr.results.load(self.path)}
        else:
            _save_runs(runs, self.path)
        summary = fr.reporting.summary(runs)
        cautions = [f"Caution: {line}" for line in fr.reporting.findings.cautions(runs)]
        has_figures = len(summary.rows[0]) > 1
        if has_figures or cautions:
            summary = fr.reporting.Table(summary.rows, [*summary.notes, *cautions])
            print("", *([summary] if has_figures else cautions), "", sep="\n")
            with fr.results.write_atomically(self.path / _SUMMARY) as draft:
                draft.write_text(summary.to_csv(), "utf-8", errors="backslashreplace", newline="")
        report = fr.reporting.write_report(
            runs, self.path / _REPORT, title=title, command=self._call.line
        )
        print(f"Report: {report}")

    def _read_state(self) -> dict[str, Any] | None:
        file = self.path / STATE_FILE
        if not file.exists():
            return None
        try:
            state = json.loads(file.read_bytes())
            if state["format_version"] == FORMAT_VERSION:
                return {key: state[key] for key in ("command", "settings", "finished")}
        except (ValueError, KeyError, TypeError):
            pass
        raise ValueError(f"{file} is not one that this release wrote. Choose another --output_dir.")

    def _check_same_run(self, state: Mapping[str, Any]) -> None:
        if state["command"] != self._call.name:
            raise ValueError(
                f"{self.path} holds the output of `freqrobust {state['command']}`. Choose another "
                f"--output_dir, such as {self.path / self._call.name}."
            )
        before = state["settings"]
        changes = [
            f"{'--' * (name in self._call.flags)}{name} was {_shown(before[name])} "
            f"and is now {_shown(value)}"
            for name, value in self._settings.items()
            if before.get(name, value) != value  # A later release may know more flags.
        ]
        if changes:
            raise ValueError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}.\n"
                "Repeat the earlier flags to resume it, or choose another --output_dir."
            )

    def _write_state(self) -> None:
        if self.writes:
            state = {"format_version": FORMAT_VERSION, "command": self._call.name}
            state |= {"settings": self._settings, "finished": self.finished}
            with fr.results.write_atomically(self.path / STATE_FILE) as draft:
                draft.write_text(json.dumps(state, indent=1), "utf-8")


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_shown, value))
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _save_runs(runs: Runs, directory: Path) -> None:
    """Saves each of several runs' results as RUN.NAME, which `reporting.runs.unpacked` undoes."""
    prefixes = [re.sub(r"\W", "_", label)[-80:] for label in runs]
    if len({prefix.lower() for prefix in prefixes}) < len(prefixes):
        prefixes = [f"{prefix}_{place + 1}" for place, prefix in enumerate(prefixes)]
    for place, (label, run) in enumerate(runs.items()):
        for name, result in run.items():
            if len(runs) > 1:
                record = {
                    **result.provenance,
                    "run": {"label": label, "place": place, "result": name},
                }
                result = result.replace(name=f"{prefixes[place]}.{name}", provenance=record)
            result.save(directory)
