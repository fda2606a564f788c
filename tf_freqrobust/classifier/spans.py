"""Cuts a model's graph into spans: the smallest pieces with one float tensor in and one out.

A rounding is a span. So is a cast to integers with all that follows until the next float, and so
is `x + sin(x)`. Spans are where a gradient is tested, and where it is replaced.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

from keras import ops

from tf_freqrobust.backend.graph import Graph, Kind, Operation, replay

Shape = tuple[int | None, ...]

_REDUCTIONS = {"Max", "Mean", "Sum", "reduce_max", "reduce_sum"}


@dataclasses.dataclass(frozen=True)
class Span:
    """`target` depends on the images only by way of `source`, through `operations`.

    Attributes:
        harmless: Operations of the whole graph that count as linear, though they are not.
        source_dtype: The float type that it takes.
    """

    source: int
    target: int
    operations: tuple[Operation, ...]
    harmless: set[Operation]
    source_dtype: str

    @functools.cached_property
    def kinds(self) -> set[Kind]:
        return {operation.kind for operation in self.operations if operation not in self.harmless}

    @property
    def unusual(self) -> list[Operation]:
        return [op for op in self.operations if op.kind is Kind.UNUSUAL and op not in self.harmless]

    @property
    def is_linear(self) -> bool:
        return self.kinds <= {Kind.LINEAR}

    def __call__(self, source: Any) -> Any:
        """The target for another value of the source, both in float32."""
        values = replay(self.operations, self.source, ops.cast(source, self.source_dtype))
        return ops.cast(values[self.target], "float32")

    def contains(self, other: "Span") -> bool:
        return self is not other and set(other.operations) <= set(self.operations)


def find_spans(graph: Graph) -> dict[int, Span]:
    """A span for the output and for each float tensor that leads to it, by target, in order."""
    operations = graph.leading_to([graph.output])
    producers = {tensor: operation for operation in operations for tensor in operation.outputs}
    dominators = _immediate_dominators(operations)
    used = {graph.output, *(tensor for operation in operations for tensor in operation.inputs)}
    pieces = {}
    for target in producers:
        if target == graph.output or (target in used and graph.shapes[target]):
            source = dominators[target]
            while source and not graph.shapes[source]:
                source = dominators[source]
            pieces[target] = source, _between(source, target, producers)
    harmless = _stopped_statistics(inside for _, inside in pieces.values())
    return {
        target: Span(source, target, inside, harmless, graph.dtypes[source])
        for target, (source, inside) in pieces.items()
    }


def nonlinear_spans(graph: Graph, spans: dict[int, Span]) -> dict[str, Span]:
    """The spans whose gradient could mislead, under keys that hold from one trace to the next.

    A key is the span's nonlinear operations and a count of such spans from the output backward.
    It depends neither on the batch size nor on where the trace starts.
    """
    counts: collections.Counter[str] = collections.Counter()
    keyed = {}
    for span in reversed(spans.values()):
        if not span.is_linear and Kind.NETWORK not in span.kinds and graph.shapes[span.target]:
            names = ",".join(op.name for op in span.operations if op.kind is not Kind.LINEAR)
            keyed[f"{names}#{counts[names]}"] = span
            counts[names] += 1
    return keyed


def is_preprocessing(span: Span, graph: Graph) -> bool:
    """Whether it comes before the first convolution or matrix product, where defences often lie."""
    first = next((op for op in graph.operations if op.kind is Kind.NETWORK), None)
    return first is not None and span.target < first.outputs[0]


def row_size(shape: Shape | None) -> int:
    """The number of values for each example, or 0 if the tensor has no known float shape."""
    return math.prod(side or 0 for side in shape[1:]) if shape else 0


def _immediate_dominators(operations: list[Operation]) -> dict[int, int]:
    """For each tensor, the last one before it that every path from the input passes through."""
    dominators: dict[int, int] = {}
    for operation in operations:
        ancestors = set(operation.inputs)
        while len(ancestors) > 1:
            latest = max(ancestors)
            ancestors = ancestors - {latest} | {dominators[latest]}
        dominators |= dict.fromkeys(operation.outputs, ancestors.pop())
    return dominators


def _between(source: int, target: int, producers: dict[int, Operation]) -> tuple[Operation, ...]:
    found: set[Operation] = set()
    waiting = [target]
    while waiting:
        tensor = waiting.pop()
        if tensor != source and producers[tensor] not in found:
            found.add(producers[tensor])
            waiting += producers[tensor].inputs
    return tuple(sorted(found, key=lambda operation: operation.outputs))


def _stopped_statistics(pieces: Iterable[tuple[Operation, ...]]) -> set[Operation]:
    """Softmax and layer norm stop the gradient of a maximum or a mean, which hides nothing."""
    found = set()
    for inside in pieces:
        if all(operation.kind is not Kind.NETWORK for operation in inside):
            statistics: set[int] = set()
            for operation in inside:
                if operation.name in _REDUCTIONS or statistics.issuperset(operation.inputs):
                    statistics.update(operation.outputs)
                    if operation.name == "StopGradient":
                        found.add(operation)
    return found
