"""The headline figures of each kind of result: its columns in the summary, and its tiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_freqrobust.results import AdversarialResult, Result, text


class Tile(NamedTuple):
    """A headline figure at the top of the report."""

    name: str
    value: str
    details: Sequence[str] = ()


def attack_columns(result: Result) -> dict[str, float]:
    restricted = result.restriction if result.lacks_gradient else "restricted"
    attacked = str(restricted) if result.restriction else "robust"
    return {"clean": result.values[0], attacked: result.values[1]}


def attack_tiles(result: Result) -> Iterator[Tile]:
    assert isinstance(result, AdversarialResult)
    clean, attacked = (
        f"{text.span(result, pair)} (95%\N{NO-BREAK SPACE}interval)" for pair in result.interval
    )
    name = result.heading
    details = [attacked, ", ".join(filter(None, [result.budget, result.attack])) or result.setting]
    if result.restriction:
        details.insert(0, "This overstates robustness.")
    elif result.at_chance:
        name = "Accuracy under attack"
        details.insert(0, "The model only guesses.")
    elif result.weak_attack:
        name = "Accuracy under a weak attack"
    yield Tile("Clean accuracy", result.format(result.values[0]), [clean, result.sample])
    yield Tile(name, result.format(result.values[1]), details)


def band_columns(result: Result) -> dict[str, float]:
    # Each run is measured again at its own smaller epsilon, so those figures do not compare.
    if "first_threat" in result.provenance:
        return {}
    return dict(zip(result.axes[0].labels, result.values, strict=True))


def corruption_columns(result: Result) -> dict[str, float]:
    return {"corruption error": float(np.nanmean(result.values))}


def corruption_tiles(result: Result) -> Iterator[Tile]:
    mean = result.format(1 - np.nanmean(result.values))
    cases = f"the mean of {result.values.size} cases"
    yield Tile("Accuracy with corruptions", mean, [cases, result.sample])


def auroc(result: Result) -> float:
    """That of an out-of-distribution result's first score."""
    return result.values[0, list(result.axes[1].labels).index("AUROC")]


def ood_tiles(result: Result) -> Iterator[Tile]:
    area = result.format(auroc(result))
    yield Tile("Unknown classes detected", area, ["AUROC; 50% is guessing", result.sample])
