"""Finds the spans whose gradient disagrees with their finite differences, and fits stand-ins."""

import re
from typing import NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.backend import Tensor
from tf_freqrobust.backend.graph import Kind, replay
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.classifier.classifier import Bridge
from tf_freqrobust.classifier.spans import Span, find_spans, is_preprocessing, nonlinear_spans
from tf_freqrobust.runner import fitting
from tf_freqrobust.runner.examination import RunProgram

# A span's slope is measured over this share of the change that the threat makes to its input.
_SMALL_STEP = 1 / 64
# The squared error of that slope's prediction of the whole change, as a share of the change's.
# No gradient at all gives 1, and a ReLU well under a half.
_MOST_ERROR = 0.8
# By how much the backend's gradient may differ from that slope.
_MOST_DISAGREEMENT = 0.2
_PLACES_NAMED = 3


class Repairs(NamedTuple):
    """Plausible sets of bridges, and in words where they lie."""

    candidates: list[tuple[Bridge, ...]]
    places: str
    has_gaps: bool
    """Whether some part of the model gets no gradient from any of them."""


class _Test(NamedTuple):
    """One span's figures, the same in every row, and what is known of it without running it."""

    error: Tensor
    """Of the local slope, as a prediction of the whole change."""
    agreement: Tensor
    """The gradient as a multiple of that slope."""
    gradient_size: Tensor
    reach: Tensor
    """The typical change that the threat's noise makes to the span's source."""
    target: int
    scope: str
    contains: tuple[str, ...]

    @property
    def agrees(self) -> bool:
        return bool(abs(self.agreement.mean() - 1) < _MOST_DISAGREEMENT)

    @property
    def passed(self) -> bool:
        return self.agrees and bool(self.error.mean() < _MOST_ERROR)


def find_repairs(
    run: RunProgram,
    classifier: Classifier,
    images: np.ndarray,
    perturbed: np.ndarray,
    every_span: bool,
) -> Repairs | None:
    """Tests the unusual spans and the preprocessing, or every span. None if all of them pass."""
    tests, dead_ends, _ = run(_test_spans, classifier.single_draw, (images, perturbed), every_span)
    in_order = sorted(tests, key=lambda key: tests[key].target)
    # In a narrow layer a jump may not show on so few images, but it does in the layer's twins.
    jumping = {_operations(key) for key, test in tests.items() if not test.agrees}
    faulty = {
        key: tests[key] for key in in_order if not tests[key].passed or _operations(key) in jumping
    }
    fits = fitting.fit(run, classifier.single_draw, perturbed, tuple(faulty)) if faulty else {}
    # A span that nothing can stand in for is left to the one around it, or to its own gradient.
    inside_another = {key for test in faulty.values() for key in test.contains}
    for key in [key for key in faulty if fits[key].best() is None]:
        if key in inside_another or faulty[key].gradient_size.any():
            del faulty[key]
    if not (faulty or dead_ends):
        return None
    inside_another = {key for test in faulty.values() for key in test.contains}
    outermost = [key for key in faulty if key not in inside_another]
    innermost = [key for key, test in faulty.items() if not faulty.keys() & set(test.contains)]
    # Passing straight through whole steps suits most. Secants see the jumps of single thresholds:
    # those within the reach of the threat's noise, or within a share of the values' own spread.
    candidates = [
        tuple((key, fits[key].linear or fits[key].best()) for key in outermost),
        tuple((key, fits[key].best(faulty[key].reach.mean() / 2)) for key in innermost),
        tuple((key, fits[key].best()) for key in innermost),
    ]
    distinct = list({repr(bridges): bridges for bridges in candidates if bridges}.values())
    has_gaps = bool(dead_ends) or any(fits[key].best() is None for key in outermost)
    scopes = {key: faulty[key].scope for key in outermost} | dead_ends
    return Repairs(distinct, _places(classifier, scopes), has_gaps)


def _test_spans(
    classifier: Classifier, rows: tuple[Tensor, Tensor], every_span: bool
) -> tuple[dict[str, _Test], dict[str, str], Tensor]:
    images, perturbed = rows
    graph = classifier.graph(images)
    spans, values = find_spans(graph), graph.evaluate({})[1]
    needed = set(graph.leading_to(classifier.logit_tensors(graph, spans) or [graph.output]))
    suspects = {
        key: span
        for key, span in nonlinear_spans(graph, spans).items()
        if span.operations[-1] in needed
        and (every_span or span.unusual or is_preprocessing(span, graph))
    }
    moved = replay(graph.operations, 0, classifier.on_grid(perturbed))
    tests = {}
    for key, span in suspects.items():
        before, after = (ops.cast(each[span.source], "float32") for each in (values, moved))
        error, agreement, size, reach = (
            fitting.in_every_row(figure, images) for figure in _test(span, before, after)
        )
        contains = tuple(other for other in suspects if span.contains(suspects[other]))
        scope = next(op.scope for op in span.operations if op.kind is not Kind.LINEAR)
        tests[key] = _Test(error, agreement, size, reach, span.target, scope, contains)
    # No gradient passes a float that is made of integers or booleans alone. If those come from
    # several branches of the network, no span is small enough to stand in for.
    dead_ends = {
        f"{last.name}#{span.target}": last.scope
        for span in spans.values()
        if (last := span.operations[-1]) in needed
        and Kind.NETWORK in span.kinds
        and not any("float" in graph.dtypes[tensor] for tensor in last.inputs)
    }
    return tests, dead_ends, images[:, 0, 0, 0]  # A program must return at least one array.


def _test(span: Span, before: Tensor, after: Tensor) -> tuple[Tensor, ...]:
    """The four figures of a `_Test`."""
    start, step = span(before), after - before
    change = span(after) - start
    slope = (span(before + _SMALL_STEP * step) - start) / _SMALL_STEP
    error = fitting.relative_error(slope, change)
    reach = ops.sqrt(ops.mean(ops.square(step)))
    if not span.unusual:
        return error, ops.ones(()), ops.ones(()), reach
    weights = ops.stop_gradient(slope)
    gradient, _ = backend.input_gradient(lambda source: (span(source) * weights, None), before)
    agreement = ops.divide_no_nan(ops.sum(gradient * step), ops.sum(ops.square(slope)))
    return error, agreement, ops.max(ops.abs(gradient)), reach


def _operations(key: str) -> tuple[str, ...]:
    return tuple(key.partition("#")[0].split(","))


def _places(classifier: Classifier, scopes: dict[str, str]) -> str:
    """Such as "layer 'quantise' (Round)". `scopes` are by the spans' keys."""
    operations: dict[str, list[str]] = {}
    for key, scope in scopes.items():
        operations.setdefault(layer_at(classifier, scope), []).extend(_operations(key))
    places = [
        f"layer {layer!r} ({', '.join(list(dict.fromkeys(names))[:_PLACES_NAMED])})"
        for layer, names in operations.items()
    ]
    more = len(places) - _PLACES_NAMED
    return ", ".join(places[:_PLACES_NAMED]) + (f" and {more} more" if more > 0 else "")


def layer_at(classifier: Classifier, scope: str) -> str:
    """The name of the innermost layer in a scope. TensorFlow may have added a number to it."""
    names = {layer.name for layer in shortcuts.all_layers(classifier.model)}
    parts = reversed(scope.split("/"))
    guesses = (guess for part in parts for guess in (part, re.sub(r"_\d+$", "", part)))
    return next((guess for guess in guesses if guess in names), classifier.model.name)
