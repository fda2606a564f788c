"""How results are gathered: by run for tables, and by measure for figures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tf_freqrobust.results import AdversarialResult, Result

Run = Mapping[str, Result]
"""One run's results by name, as `results.load` returns them."""
Runs = Mapping[str, Run]
"""Runs by label. A run that is shown alone has the label ""."""
ByRun = Mapping[str, Result]
"""One measure's result in each run that has it, by the run's label."""


def as_runs(given: Any) -> Runs:
    """Accepts a result, one run (a mapping or a list of results), or runs by label."""
    # In a run, results lie under their own names. Any other key is a run's label.
    if isinstance(given, Mapping) and not any(
        isinstance(value, Result) and value.name == key for key, value in given.items()
    ):
        runs = {str(label): _as_run(run) for label, run in given.items()}
    else:
        runs = {"": _as_run(given)}
    if not runs or not all(runs.values()):
        raise ValueError("`runs` must hold at least one run, and each run a result; got none.")
    if len(runs) == 1 and all(map(_is_packed, next(iter(runs.values())).values())):
        return unpacked(*runs.values())
    return runs


def _is_packed(result: Result) -> bool:
    run = result.provenance.get("run")
    return isinstance(run, dict) and {"label", "result"} <= set(run)


def unpacked(stored: Run) -> dict[str, dict[str, Result]]:
    """The runs in one folder. A comparison keeps them all in its own, as results named RUN.NAME.

    `provenance["run"]` then holds the run's `label` and `place`, and the `result`'s own name.
    Other results go under the label "".
    """
    runs: dict[str, dict[str, Result]] = {}
    for result in sorted(
        stored.values(), key=lambda r: r.provenance.get("run", {}).get("place", 0)
    ):
        provenance = dict(result.provenance)
        run = provenance.pop("run", {"label": "", "result": result.name})
        original = result.replace(name=run["result"], provenance=provenance)
        runs.setdefault(run["label"], {})[original.name] = original
    return runs


def _as_run(given: Any) -> Run:
    if isinstance(given, Result):
        return {given.name: given}
    is_listing = isinstance(given, Iterable) and not isinstance(given, Mapping)
    items = list(given.values() if isinstance(given, Mapping) else given if is_listing else [given])
    if not all(isinstance(item, Result) for item in items):
        raise ValueError(
            "`runs` must be results, or a mapping of labels to results; got a"
            f" {type(given).__name__} of something else. Open a folder with `results.load`."
        )
    if isinstance(given, Mapping):
        return given
    run = {item.name: item for item in items}
    if len(run) < len(items):
        raise ValueError(
            "The results of one run need different names; got"
            f" {[item.name for item in items]}. Rename one with `result.replace(name=...)`."
        )
    return run


def measures(runs: Runs, kind: str | None = None) -> list[ByRun]:
    """Matches results across runs. Results under different restrictions are never matched."""
    matched: dict[tuple[Any, ...], dict[str, Result]] = {}
    for label, run in runs.items():
        for name, result in run.items():
            if kind in (None, result.kind):
                key = (name, result.kind, result.restriction, result.values.ndim)
                matched.setdefault(key, {})[label] = result
    return list(matched.values())


def first(measure: ByRun) -> Result:
    """The result whose title and axes stand for the measure."""
    return next(iter(measure.values()))


def headline(run: Run) -> AdversarialResult | None:
    """The attack whose figure stands for the run: the least restricted, and the strongest."""
    attacked = [result for result in run.values() if isinstance(result, AdversarialResult)]
    return min(
        attacked,
        key=lambda r: (
            bool(r.restriction),
            r.weak_attack,
            r.name != "adversarial_confirmed",
            r.name != "adversarial",
        ),
        default=None,
    )


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def conditions(measure: ByRun, in_words: bool = True) -> list[str]:
    """The conditions of a measure: one line if the runs agree, else one for each variant."""
    sharing: dict[str, list[str]] = {}
    for label, result in measure.items():
        exact = "; ".join(filter(None, [result.setting, result.sample]))
        sharing.setdefault(result.conditions if in_words else exact, []).append(label)
    if len(sharing) == 1:
        return list(sharing)
    return [f"{', '.join(labels)}: {line}" for line, labels in sharing.items()]


def recorded_name(result: Result, key: str) -> str | None:
    """The name of the "model" or the "data" in a result's provenance, if it has one."""
    value = result.provenance.get(key)
    return value.get("name") if isinstance(value, dict) else value


def data_name(result: Result) -> str | None:
    """The data's name, with the split or the part that was measured."""
    name, data = recorded_name(result, "data"), _data_record(result, "data")
    parts = [f"{data['split']} split"] if data.get("split") else []
    if part := data.get("part"):
        parts.append("held-out part" if part["name"] == "validation" else "training part")
    return f"{name} ({', '.join(parts)})" if parts else name


def share_setting(results: Iterable[Result]) -> bool:
    """Whether they were measured alike. Attacks on models of other pixel ranges still compare."""

    def setting(result: Result) -> object:
        if isinstance(result, AdversarialResult) and result.attack and result.budget:
            return result.attack, result.provenance["threat"] | {"value_range": None}
        return result.setting

    settings = [setting(result) for result in results]
    return all(other == settings[0] for other in settings)


def share_data(results: Iterable[Result], in_any_part: bool = False) -> bool:
    """Whether the results drew their images from the same data, resized in the same way.

    With `in_any_part`, one may have had only the part of it that a training held out.
    """
    results = list(results)
    for key in ("data", "ood_data"):
        records = [_data_record(result, key) for result in results]
        # Contents decide. Only data that was not read by `data.load` goes by its name.
        has_digests = all("digest" in record for record in records)
        facts = ["digest", "label_digest"] if has_digests else ["name", "split"]
        facts += ["selected_classes", "image_shape"]
        if not in_any_part:
            facts.append("part")
        # If one run needed no resizing, the images had their size already in all.
        if all(record.get("resizing") != "none" for record in records):
            facts.append("resizing")
        if any(record.get(fact) != records[0].get(fact) for record in records for fact in facts):
            return False
    return True


def _data_record(result: Result, key: str) -> Mapping[str, Any]:
    value = result.provenance.get(key)
    return value if isinstance(value, dict) else {"name": value}
