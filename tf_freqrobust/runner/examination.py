"""The examination of a model: what it takes, where its scores are, and whether it is random."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from scipy import special

from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier, heads
from tf_freqrobust.classifier.classifier import PixelGrid, as_logits
from tf_freqrobust.classifier.spans import find_spans, is_preprocessing

FEW_IMAGES = 4
RANDOM_DRAWS = 20
_REPEATS = 5
_EXACT_INTEGERS = 2**23  # Float32 holds every whole number up to twice this.
# A head is also tried on logits this much smaller, where any shift of its boundary shows.
_NEAR_TIE = 0.05
_MOST_TIES = 1 / 8

RunProgram = Callable[[Any, Classifier, Any, Any], Any]
"""Runs `function(classifier, rows, shared)`, given those four."""


@dataclasses.dataclass(frozen=True)
class Gradient:
    """How to get a useful gradient.

    Attributes:
        routes: Classifiers with a useful gradient, the most promising first. There may be none.
        repair: A sentence on what those routes changed, if anything.
        obstacle: Where the model's own gradient is missing or misleading, if anywhere.
        is_incomplete: Whether some part of the model gives no gradient on any route.
    """

    routes: tuple[Classifier, ...]
    repair: str | None = None
    obstacle: str | None = None
    is_incomplete: bool = False


@dataclasses.dataclass(frozen=True)
class Examination:
    """All that is known of a model. Every attack, analysis and trainer works from it.

    Attributes:
        classifier: The model's logits: their highest is the class that the model chooses.
        columns: The number of outputs for each image.
        notes: What a reader of the results should know, apart from the gradient.
        hiding_head: Whether the outputs are so unlike the logits that they can hide the gradient.
        gradient: None if no threat was given, against which to test it.
    """

    classifier: Classifier
    columns: int
    notes: tuple[str, ...]
    hiding_head: bool
    gradient: Gradient | None = None

    @property
    def is_plain(self) -> bool:
        """Whether attacks follow the gradient of the model's outputs, or of its final softmax."""
        routes = self.gradient.routes if self.gradient else ()
        is_whole = self.gradient is not None and not self.gradient.is_incomplete
        return is_whole and routes == (self.classifier,) and not self.hiding_head


class Structure(NamedTuple):
    """What the model's graph shows. Tensors are known by their numbers there, which rise."""

    inner: tuple[int, ...]
    """The tensors of `heads.inner_scores`."""
    head_start: int
    members: int
    unusual: dict[int, str]
    """The results of unusual operations, with their scopes."""
    nonlinear_preprocessing: bool
    reduced_precision: bool


class Readings(NamedTuple):
    """One call of the model, with each of the tensors that may serve as its logits."""

    outputs: Tensor
    as_logits: Tensor
    logarithms: Tensor
    inner: list[Tensor]
    structure: Structure

    def logits(self, classifier: Classifier) -> np.ndarray:
        if classifier.head is not None:
            return self.inner[classifier.head]
        return self.logarithms if classifier.probabilities else self.as_logits

    def chosen(self, classifier: Classifier) -> np.ndarray:
        """The class that the model's own outputs choose, or -1 where one of them is NaN."""
        is_one_probability = classifier.probabilities and self.outputs.size == len(self.outputs)
        scores = self.logarithms if is_one_probability else self.as_logits
        return np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))


def read(run: RunProgram, classifier: Classifier, images: np.ndarray) -> Readings:
    """Calls the model once. One compiled program serves, wherever the logits turn out to be."""
    return run(read_graph, Classifier(classifier.model, classifier.grid), images, None)


def read_graph(classifier: Classifier, images: Tensor, _: None) -> Readings:
    graph = classifier.graph(images)
    spans = find_spans(graph)
    outputs, values = graph.evaluate({})
    inner = tuple(span.source for span in heads.inner_scores(graph, spans))
    unusual = {op.outputs[0]: op.scope for span in spans.values() for op in span.unusual}
    structure = Structure(
        inner=inner,
        head_start=heads.head_start(graph, spans),
        members=len(heads.member_scores(graph, spans)),
        unusual=unusual,
        nonlinear_preprocessing=any(
            not span.is_linear and is_preprocessing(span, graph) for span in spans.values()
        ),
        reduced_precision=any("float16" in dtype for dtype in graph.dtypes),
    )
    return Readings(
        ops.cast(outputs, "float32"),
        as_logits(outputs),
        as_logits(outputs, are_probabilities=True),
        [as_logits(values[tensor]) for tensor in inner],
        structure,
    )


def pixel_grid(model: keras.Layer, value_range: tuple[float, float]) -> PixelGrid | None:
    """The values that the model takes, if it declares that they are integers."""
    low, high = value_range
    if _takes_integers(model):
        limits = np.iinfo(model.inputs[0].dtype)
        low, high = max(low, limits.min, -_EXACT_INTEGERS), min(high, limits.max, _EXACT_INTEGERS)
        if high - low <= 1:
            raise ValueError(
                f"The model takes {model.inputs[0].dtype} images, but `value_range` is "
                f"({low:g}, {high:g}). Pass whole-numbered pixels, with value_range=(0, 255)."
            )
        return PixelGrid(low, high, 1.0)
    # `with_preprocessing` scales [0, 1] images to whole numbers for such a model.
    if model.name.endswith("_with_preprocessing") and _takes_integers(model.layers[-1]):
        scaling = next(x for x in model.layers if isinstance(x, keras.layers.Rescaling))
        return PixelGrid(low, high, 1 / float(np.max(scaling.scale)))
    return None


def _takes_integers(model: keras.Layer) -> bool:
    return any("int" in tensor.dtype for tensor in getattr(model, "inputs", None) or ())


def examine_outputs(
    run: RunProgram, classifier: Classifier, images: np.ndarray, is_pure: Callable[[], bool]
) -> tuple[Examination, Readings]:
    """Finds the logits and any randomness. Also returns the readings of the first few images."""
    few = first_few(images)
    frozen = [(weight, weight.numpy()) for weight in classifier.model.non_trainable_weights]
    first = read(run, classifier, few)
    repeats = [] if is_pure() else [read(run, classifier, few) for _ in range(_REPEATS)]
    if changed := [pair for pair in frozen if pair[0].numpy().tobytes() != pair[1].tobytes()]:
        for weight, value in changed:
            weight.assign(value)
        raise ValueError(
            f"The model changes {changed[0][0].path} at inference, so its verdicts would depend on "
            "the batch. Pass `training` on to its layers, in place of `training=True`."
        )

    columns, notes = first.outputs[0].size, []
    squashes = [_squash_between(first.outputs, logits) for logits in first.inner]
    probabilities = any(squashes) or _are_probabilities(run, classifier, images, first.outputs)
    classifier = classifier.replace(probabilities=probabilities)
    head = _choose_head(run, classifier, images, first.structure, squashes)
    squash = None if head is None else squashes[head]
    classifier = classifier.replace(head=head, squashed=squash is not None)
    logits = first.logits(classifier)
    hiding_head = head is not None and not squash and not _is_shifted(logits, first.as_logits)
    if squash:
        notes.append(f"The model ends in {squash}, so the logits before it were used.")
    elif hiding_head:
        notes.append(
            "The model's last steps reshape its scores without changing its answers, so the "
            "logits inside were used."
        )
    elif probabilities:
        notes.append("The model returns probabilities, so their logarithms served as logits.")
    elif columns == 1:
        notes.append("The model has one output, read as a logit: above 0 means class 1.")

    if not all(agree(logits, repeat.logits(classifier), 1e-6) for repeat in repeats):
        classifier = classifier.replace(draws=RANDOM_DRAWS)
        notes.append(
            f"The model is random at inference, so gradients and verdicts were averaged over "
            f"{RANDOM_DRAWS} draws. An example counts as right if most draws get it right."
        )
    return Examination(classifier, columns, tuple(notes), hiding_head), first


def weight_sums(model: keras.Layer) -> tuple[float, ...]:
    """A cheap sign of whether the weights have changed. A weight that holds NaN is refused."""
    sums = []
    for weight in model.weights:
        values = np.asarray(weight.numpy(), "float32")
        if np.isnan(total := values.sum()) and np.isnan(values).any():
            raise ValueError(
                f"The model's weight {weight.path} holds NaN. Some backends pass over it, which "
                "hides the gradient. Load an earlier checkpoint, or train with a lower rate."
            )
        sums.append(float(np.nan_to_num(total)))
    return tuple(sums)


def first_few(images: np.ndarray, count: int = FEW_IMAGES) -> np.ndarray:
    """Exactly `count` of them, repeated if there are fewer."""
    return np.resize(images, (count, *images.shape[1:]))


def agree(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Whether two arrays differ by at most `tolerance` times the first's largest entry."""
    first, second = (np.nan_to_num(array, posinf=0, neginf=0) for array in (first, second))
    same_shape = first.shape == second.shape
    return same_shape and bool(np.abs(first - second).max() <= tolerance * np.abs(first).max())


def _squash_between(outputs: np.ndarray, logits: np.ndarray) -> str | None:
    """The name of the function that makes the outputs of these logits, if it is a usual one."""
    outputs = outputs.reshape(len(outputs), -1)
    with np.errstate(invalid="ignore"):
        softmax = special.softmax(logits, axis=1)
    if outputs.shape[1] == 1:
        return "a sigmoid" if agree(outputs, softmax[:, 1:], 0.05) else None
    if agree(outputs, softmax, 0.05) or agree(outputs, special.softmax(softmax, axis=1), 0.05):
        return "softmax"
    return "a sigmoid for each class" if agree(outputs, special.expit(logits), 0.05) else None


def _is_shifted(logits: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether each row of the outputs is the logits plus a constant, as log-softmax makes it."""
    with np.errstate(invalid="ignore"):
        return agree(logits - logits[:, :1], outputs - outputs[:, :1], 1e-3)


def _choose_head(
    run: RunProgram,
    classifier: Classifier,
    images: np.ndarray,
    structure: Structure,
    squashes: list[str | None],
) -> int | None:
    """The earliest inner scores that decide the answer. Those before a plain squash come first."""
    earliest_first = list(reversed(range(len(squashes))))
    squashed = next((head for head in earliest_first if squashes[head]), None)
    if squashed is not None:
        before = range(structure.head_start + 1, structure.inner[squashed] + 1)
        if not any(tensor in before for tensor in structure.unusual):
            return squashed
    for head in earliest_first:
        if head == squashed or _decides_the_answer(run, classifier.replace(head=head), images):
            return head
    return None


def _decides_the_answer(run: RunProgram, classifier: Classifier, images: np.ndarray) -> bool:
    trials = run(_head_on_other_logits, classifier, images, None)
    # Rounding may tie a few real images. More ties than that move the boundary.
    logits, outputs = trials[0]
    if np.mean(logits.argmax(axis=1) != outputs.argmax(axis=1)) > _MOST_TIES:
        return False
    logits, outputs = (np.concatenate(part) for part in zip(*trials, strict=True))
    chosen = outputs[np.arange(len(logits)), logits.argmax(axis=1)]
    return bool(np.all(chosen == outputs.max(axis=1)))


def _head_on_other_logits(
    classifier: Classifier, images: Tensor, _: None
) -> list[tuple[Tensor, Tensor]]:
    graph = classifier.graph(images)
    spans, values = find_spans(graph), graph.evaluate({})[1]
    assert classifier.head is not None
    source = heads.inner_scores(graph, spans)[classifier.head].source
    trials = []
    for scale in (1.0, _NEAR_TIE, -_NEAR_TIE):
        outputs = logits = scale * ops.cast(values[source], "float32")
        for span in reversed(heads.head_spans(graph, spans)):
            if span.source >= source:
                outputs = span(outputs)
        trials.append((as_logits(logits), as_logits(outputs, classifier.probabilities)))
    return trials


def _are_probabilities(
    run: RunProgram, classifier: Classifier, images: np.ndarray, outputs: np.ndarray
) -> bool:
    if np.any(outputs < 0) or np.any(outputs > 1):
        return False
    if outputs.size > len(outputs):
        return bool(np.all(np.abs(outputs.sum(axis=1) - 1) < 0.02))
    # A single logit can lie in [0, 1] by chance, but hardly also on noise far outside the range.
    shape = (FEW_IMAGES, *images.shape[1:])
    noise = np.random.default_rng(0).normal(0, 1e3 * (1 + np.abs(images).max()), shape)
    more = read(run, classifier, np.concatenate([images, noise, -noise], dtype="float32")).outputs
    return bool(np.any(more > 0) and not np.any((more < 0) | (more > 1)))
