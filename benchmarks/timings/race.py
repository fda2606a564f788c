"""Times the sides of a row in turns, and checks that they agree."""

import dataclasses
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Record = dict[str, Any]

_SHORTEST_TURN = 0.1
_HOPELESS = 2


class Outcome(NamedTuple):
    result: str = ""
    """What was found, for the reader to compare."""
    values: Any = None
    """An array that must be close to every other side's."""
    passes: float = 0
    """The work in forward passes of one image. An input gradient is two, a weight update three."""
    seconds: float | None = None
    """The time, where a call has set-up of its own that should not count."""


Call = Callable[[], Outcome]


class Side(NamedTuple):
    name: str
    prepare: Callable[[], Call]
    """Loads and ports, untimed, and returns the call to time."""
    peer: str | None = None
    """A peer's precision, or None for ours."""
    repeats: bool | None = None
    """Whether it gets warm turns. By default ours do, and peers within twice the best one's time.

    A peer that traces a graph needs True, since its first call says little of the later ones.
    """


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    target: str
    sides: Sequence[Side]
    images: int = 0
    flops: float = 0
    """Of one forward pass of one image."""
    rounds: int = 3
    tolerance: float = 0
    """The largest difference allowed in `Outcome.values`."""
    overhead: bool = False
    """The other sides are compared with the first, and not with peers."""


def run(row: Row, rounds: int, with_peers: bool) -> Record:
    """Makes each side's first call, then gives them `rounds` warm turns. The best turn counts."""
    start = time.perf_counter()
    sides = [side for side in row.sides if with_peers or not side.peer]
    calls, entries, expected = [], [], None
    for side in sides:
        calls.append(side.prepare())
        seconds, outcome = _timed(calls[-1])
        print(f"  {side.name}: first call {seconds:.3g} s; {outcome.result}", file=sys.stderr)
        if outcome.values is not None:
            values = np.asarray(outcome.values)
            expected = values if expected is None else expected
            np.testing.assert_allclose(values, expected, 0, row.tolerance, err_msg=side.name)
            difference = f"within {np.abs(values - expected).max():.0e}"
            if values is not expected:
                outcome = outcome._replace(result=f"{outcome.result} ({difference})".lstrip())
        entries.append(
            {
                "name": side.name,
                "peer": side.peer,
                "first": seconds,
                "turns": [],
                "result": outcome.result,
                "flops": float(outcome.passes * row.flops),
            }
        )
    for _ in range(rounds):
        for side, call, entry in zip(sides, calls, entries, strict=True):
            if _repeats(side, entry, entries):
                entry["turns"].append(_turn(call))
    return {
        "work": row.work,
        "target": row.target,
        "images": row.images,
        "overhead": row.overhead,
        "sides": entries,
        "wall_seconds": time.perf_counter() - start,
    }


def _repeats(side: Side, entry: Record, entries: list[Record]) -> bool:
    if side.repeats is not None:
        return side.repeats
    best = min(other["first"] for other in entries if other["peer"] == side.peer)
    return not side.peer or entry["first"] <= max(_HOPELESS * best, 1.0)


def _timed(call: Call) -> tuple[float, Outcome]:
    start = time.perf_counter()
    outcome = call()
    return outcome.seconds or time.perf_counter() - start, outcome


def _turn(call: Call) -> float:
    """The median of a burst, since the last side's threads may still spin during a short call."""
    times: list[float] = []
    while sum(times) < _SHORTEST_TURN:
        times.append(_timed(call)[0])
    return statistics.median(times)
