"""How the results were made, as names and plain text."""

from collections.abc import Iterator, Mapping
from typing import Any

from tf_freqrobust.reporting.runs import Run, Runs
from tf_freqrobust.results import Result, text

Facts = dict[str, str]
# These are shown elsewhere in the report.
_NOT_LISTED = ("command", "left_out", "training_data")


def by_run(runs: Runs) -> tuple[Facts, dict[str, tuple[Facts, Facts]]]:
    """The facts that all runs share; then for each run its other facts, and its measures' own."""
    found = {label: _of_run(run) for label, run in runs.items()}
    facts = [shared for shared, _ in found.values()]
    common = {k: v for k, v in facts[0].items() if all(other.get(k) == v for other in facts)}
    return common, {
        label: ({key: value for key, value in shared.items() if key not in common}, own)
        for label, (shared, own) in found.items()
    }


def _of_run(run: Run) -> tuple[Facts, Facts]:
    """The facts that most results record and none contradicts; then a line for each result."""
    records = {name: dict(_flattened(result)) for name, result in run.items()}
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


def _flattened(result: Result) -> Iterator[tuple[str, str]]:
    """(name, text) pairs. The data gets a pair for each fact, as results differ in only some."""
    provenance = dict(result.provenance)
    if result.attack:
        provenance["attack"] = text.call(str(provenance["attack"]))
    if isinstance(data := provenance.get("data"), dict):
        provenance |= {"data": None} | {f"data {key}": value for key, value in data.items()}
    for key, value in provenance.items():
        if key not in _NOT_LISTED and value not in (None, {}, []):
            yield key.replace("_", " "), _spelled(value)


def _spelled(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(
            f"{key.replace('_', ' ')} "
            + ("({})" if isinstance(part, dict | list) else "{}").format(_spelled(part))
            for key, part in value.items()
            if part is not None
        )
    if isinstance(value, list):
        return ", ".join(map(_spelled, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
