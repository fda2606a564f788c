"""Finished rows as Markdown: ours against the fastest peers, then every side."""

from collections.abc import Iterable, Iterator, Sequence

from timings.race import Record

_PRECISIONS = ("float32", "bfloat16")


def markdown(records: Sequence[Record]) -> str:
    """A speed-up is of warm calls, with that of first calls in brackets."""
    peers = [cell for kind in _PRECISIONS for cell in (f"Fastest {kind} peer", "Speed-up (first)")]
    summary = ["Work", "Ours", "First call", "Warm", *peers, "Target"]
    details = ["Row", "Side", "First call", "Warm", "Images/s", "GFLOP/s", "Result"]
    return "\n\n".join(
        _table(header, (line for record in records for line in lines(record)))
        for header, lines in ((summary, _summary), (details, _details))
    )


def _summary(record: Record) -> Iterator[list[str]]:
    sides = record["sides"]
    for index, side in enumerate(side for side in sides if not side["peer"]):
        against = [cell for kind in _PRECISIONS for cell in _against(side, sides, kind)]
        if record["overhead"] and index:
            against[1] = f"{_best(side) / _best(sides[0]) - 1:+.1%} time"
        work, target = ("", "") if index else (record["work"], record["target"])
        yield [work, side["name"], *_times(side), *against, target]


def _against(ours: Record, sides: list[Record], precision: str) -> tuple[str, str]:
    peers = [side for side in sides if side["peer"] == precision]
    if not peers:
        return "", ""
    fastest, first = min(peers, key=_best), min(peer["first"] for peer in peers)
    return (
        f"{fastest['name']}: {_duration(_best(fastest))}",
        f"{_best(fastest) / _best(ours):.2f}x ({first / ours['first']:.2f}x)",
    )


def _details(record: Record) -> Iterator[list[str]]:
    for index, side in enumerate(record["sides"]):
        rates = (amount / _best(side) for amount in (record["images"], side["flops"] / 1e9))
        yield [
            "" if index else record["name"],
            side["name"],
            *_times(side),
            *(f"{rate:,.{int(rate < 100)}f}" if rate else "" for rate in rates),
            side["result"],
        ]


def _best(side: Record) -> float:
    return min([side["first"], *side["turns"]])


def _times(side: Record) -> tuple[str, str]:
    return _duration(side["first"]), _duration(_best(side)) if side["turns"] else ""


def _duration(seconds: float) -> str:
    value, unit = (1000 * seconds, "ms") if seconds < 1 else (seconds, "s")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))
