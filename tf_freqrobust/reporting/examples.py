"""Tables of single images: those that break first, those that changed, and what they become."""

import collections
from collections.abc import Iterator

import numpy as np

from tf_freqrobust.reporting.pairing import Pairing
from tf_freqrobust.reporting.tables import Table
from tf_freqrobust.results import AdversarialResult

_MOST_FRAGILE, _MOST_PAIRS, _MOST_CHANGED = 10, 8, 200


def fragile(result: AdversarialResult) -> Table | None:
    """The broken images of which the model was least sure. None if nothing is known of any."""
    chosen, names = result.most_fragile(_MOST_FRAGILE), result.names
    if not len(chosen) or result.confidence is None:
        return None
    rows = [
        [
            names[index],
            result.class_name(result.labels[index]),
            _answer(result, index),
            result.format(result.confidence[index]),
        ]
        for index in chosen
    ]
    header = [_heading(result), "true class", "becomes", "confidence"]
    return Table([header, *rows], text_columns=3)


def confusions(result: AdversarialResult) -> Table | None:
    """The commonest pairs of a true class and what the attack made of it."""
    if result.attacked_as is None:
        return None
    broken = result.correct & ~result.robust & (result.attacked_as >= 0)
    pairs = collections.Counter(zip(result.labels[broken], result.attacked_as[broken], strict=True))
    rows = [
        [
            *map(result.class_name, (label, answer)),
            f"{count:,}",
            result.format(count / result.correct[result.labels == label].sum()),
        ]
        for (label, answer), count in pairs.most_common(_MOST_PAIRS)
    ]
    header = ["true class", "becomes", "images", "share"]
    return Table([header, *rows], text_columns=2) if rows else None


def changed(pairing: Pairing, labels: tuple[str, str]) -> Iterator[tuple[str, Table]]:
    """The images that regressed and those that were fixed, each under its heading."""
    names, change = pairing.names, pairing.robust
    for word, chosen in (("regressed", change.regressed), ("fixed", change.fixed)):
        rows = [
            [
                names[index],
                pairing.after.class_name(pairing.after.labels[pairing.in_after[index]]),
                _outcome(pairing.before, pairing.in_before[index]),
                _outcome(pairing.after, pairing.in_after[index]),
            ]
            for index in chosen[:_MOST_CHANGED]
        ]
        notes = [f"These are the first {len(rows)}."] if len(chosen) > len(rows) else []
        if rows:
            header = [_heading(pairing.after), "true class", *labels]
            heading = f"{labels[1]}: {len(chosen):,} {word} under attack"
            yield heading, Table([header, *rows], notes, text_columns=4)


def _heading(result: AdversarialResult) -> str:
    return "row in the data" if result.files is None else "file"


def _answer(result: AdversarialResult, index: int | np.integer) -> str:
    if result.attacked_as is None or result.attacked_as[index] < 0:
        return "another class"
    return result.class_name(result.attacked_as[index])


def _outcome(result: AdversarialResult, index: int | np.integer) -> str:
    if result.robust[index]:
        return "withstands the attack"
    if result.correct[index]:
        return f"becomes {_answer(result, index)}"
    return f"mistaken for {_answer(result, index)}"
