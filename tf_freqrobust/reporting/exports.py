"""What a run leaves for programs to read: `summary.json` and `examples.csv`."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_freqrobust.reporting import comparison, findings, overview
from tf_freqrobust.reporting.gate import Gate
from tf_freqrobust.reporting.kinds import kind_of
from tf_freqrobust.reporting.pairing import Change, Pairing
from tf_freqrobust.reporting.runs import Run, Runs, data_name, headline, recorded_name
from tf_freqrobust.results import AdversarialResult, Result, csv_text

FORMAT_VERSION = 1


def summary_json(runs: Runs, gate: Gate | None = None) -> str:
    """One run's figures at the top level, or several runs' under "runs"."""
    verdict = overview.verdict(runs)
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "clean_accuracy": None,
        "robust_accuracy": None,
        "verdict": verdict and " ".join(verdict).strip(),
        "gate": gate and gate._asdict(),
    }
    if len(runs) == 1:
        summary |= _run(*runs.values())
    else:
        summary["runs"] = {label: _run(run) for label, run in runs.items()}
        paired = comparison.pairings(runs).items()
        summary["comparisons"] = [_comparison(*labels, pairing) for labels, pairing in paired]
    summary["warnings"] = findings.cautions(runs)
    return json.dumps(summary, indent=1, allow_nan=False) + "\n"


def _run(run: Run) -> dict[str, Any]:
    some = headline(run) or next(iter(run.values()))
    clean = run.get("clean")
    facts: dict[str, Any] = {
        "clean_accuracy": clean and float(clean.values),
        "robust_accuracy": None,
    }
    if isinstance(some, AdversarialResult):
        # A script that reads only `robust_accuracy` must never get a figure that overstates it.
        is_robustness = not (some.restriction or some.at_chance)
        facts = {
            "clean_accuracy": some.clean_accuracy,
            "robust_accuracy": some.robust_accuracy if is_robustness else None,
            "accuracy_under_attack": some.robust_accuracy,
            "heading": some.heading,
            "restriction": some.restriction,
            "at_chance": some.at_chance,
            "weak_attack": some.weak_attack,
            "clean_interval": some.interval[0].tolist(),
            "attacked_interval": some.interval[1].tolist(),
            "images": some.count,
            "drawn_from": some.population or some.count,
            "threat": some.provenance.get("threat"),
            "attack": some.attack,
        }
    measures = {name: found for name, result in run.items() if (found := _measure(result))}
    names = {"model": recorded_name(some, "model"), "data": data_name(some)}
    return facts | names | {"measures": measures, "left_out": some.provenance.get("left_out", {})}


def _measure(result: Result) -> dict[str, Any] | None:
    figures = {**kind_of(result).columns(result), **result.summary}
    if not figures:
        return None
    return {
        "heading": result.heading,
        "restriction": result.restriction,
        "images": result.count,
        "figures": {str(k): float(v) if math.isfinite(v) else None for k, v in figures.items()},
    }


def _comparison(before: str, after: str, pairing: Pairing) -> dict[str, Any]:
    names = pairing.names

    def described(change: Change) -> dict[str, Any]:
        return {
            "gain": change.gain,
            "interval": change.interval,
            "p_value": change.p_value,
            "fixed": [names[index] for index in change.fixed],
            "regressed": [names[index] for index in change.regressed],
        }

    facts = {"before": before, "after": after, "images": len(pairing)}
    changes = {"under_attack": described(pairing.robust), "clean": described(pairing.clean)}
    return facts | {"restriction": pairing.after.restriction} | changes


def examples_csv(runs: Runs) -> str | None:
    """A row for each attacked image of each run, or None if no run was attacked."""
    results = comparison.attacked(runs)
    rows: list[tuple[Any, ...]] = []
    paired = {later: pairing for (_, later), pairing in comparison.pairings(runs).items()}
    for label, result in results.items():
        columns = dict(_columns(result))
        if len(runs) > 1:
            changes = _changes(result, paired.get(label))
            columns = {"run": [label] * result.count} | columns | {"change": changes}
        rows += zip(*columns.values(), strict=True)
    return csv_text([list(columns), *rows]) if results else None


def _columns(result: AdversarialResult) -> Iterator[tuple[str, list[Any]]]:
    """What release 0.1.0 did not store is left empty."""
    empty = [""] * result.count

    def classes(answers: np.ndarray | None) -> list[Any]:
        return empty if answers is None else [a if a >= 0 else "" for a in answers.tolist()]

    yield "file", result.names
    yield "label", result.labels.tolist()
    yield "predicted", classes(result.predicted)
    yield "correct", result.correct.astype(int).tolist()
    yield "robust", result.robust.astype(int).tolist()
    yield "attacked_as", classes(result.attacked_as)
    if result.confidence is None:
        yield "confidence", empty
    else:
        yield "confidence", [f"{p:.6g}" if p >= 0 else "" for p in result.confidence.tolist()]
    yield "class_name", list(map(result.class_name, result.labels))
    yield "restriction", [result.restriction or ""] * result.count


def _changes(result: AdversarialResult, pairing: Pairing | None) -> list[str]:
    changes = np.full(result.count, "", object)
    if pairing:
        changes[pairing.in_after[pairing.robust.fixed]] = "fixed"
        changes[pairing.in_after[pairing.robust.regressed]] = "regressed"
    return changes.tolist()
