"""Finds the class scores inside a model's head: all that follows its last layer of weights."""

import collections
from collections.abc import Callable

from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.backend.graph import Graph, Kind
from tf_freqrobust.classifier.spans import Span, row_size


def head_spans(graph: Graph, spans: dict[int, Span]) -> list[Span]:
    """The chain of spans from the output back to the last convolution or matrix product."""
    chain, tensor = [], graph.output
    while tensor and Kind.NETWORK not in spans[tensor].kinds:
        chain.append(spans[tensor])
        tensor = spans[tensor].source
    return chain


def head_start(graph: Graph, spans: dict[int, Span]) -> int:
    """The tensor that the head takes."""
    chain = head_spans(graph, spans)
    return chain[-1].source if chain else graph.output or 0


def inner_scores(graph: Graph, spans: dict[int, Span]) -> list[Span]:
    """The head's nonlinear spans that take one score for each class, from the output backward."""
    return [
        span
        for span in head_spans(graph, spans)
        if not span.is_linear and _holds_scores(graph, span.source)
    ]


def member_scores(graph: Graph, spans: dict[int, Span]) -> list[int]:
    """The logits of an ensemble's members, if it squashes each or lets each vote. Else nothing."""
    merged = head_start(graph, spans)
    if not merged:
        return []
    # For each tensor, the scores that it is linear in, and those that it is nonlinear in.
    linear_in: dict[int, set[int]] = collections.defaultdict(set)
    nonlinear_in: dict[int, set[int]] = collections.defaultdict(set)
    for operation in spans[merged].operations:
        inputs = () if operation.kind is Kind.NETWORK else operation.inputs
        linear = {scores for tensor in inputs for scores in linear_in[tensor]}
        nonlinear = {scores for tensor in inputs for scores in nonlinear_in[tensor]}
        for tensor in operation.outputs:
            if nonlinear or (linear and operation.kind is not Kind.LINEAR):
                nonlinear_in[tensor] = nonlinear | linear
            else:
                linear_in[tensor] = {tensor} if _holds_scores(graph, tensor) else linear
    return sorted(nonlinear_in[merged]) if len(nonlinear_in[merged]) > 1 else []


def _holds_scores(graph: Graph, tensor: int) -> bool:
    """Two classes may also come from one score."""
    assert graph.output is not None
    columns, size = row_size(graph.shapes[graph.output]), row_size(graph.shapes[tensor])
    return size > 0 and (size == columns or (size, columns) == (1, 2))


def _mean_log_probability(members: Tensor) -> Tensor:
    return ops.mean(ops.log_softmax(members), axis=-2)


def _log_mean_probability(members: Tensor) -> Tensor:
    return ops.logsumexp(ops.log_softmax(members), axis=-2)


def _median_lead(members: Tensor) -> Tensor:
    """A class has a majority of the votes exactly where this is above 0 for it."""
    best, runner_up = ops.split(ops.top_k(members, 2)[0], 2, axis=-1)
    leads = members - ops.where(members == best, runner_up, best)
    majority = members.shape[-2] // 2 + 1
    return ops.top_k(ops.swapaxes(leads, -1, -2), majority)[0][..., -1]


# Smooth scores for an ensemble, from logits shaped (examples, members, classes).
COMBINATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean log-probability": _mean_log_probability,
    "median lead": _median_lead,
    "log mean probability": _log_mean_probability,
}
