"""The one route from data through a model."""

import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tqdm.auto
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier, Prediction
from tf_freqrobust.data import checks, streaming
from tf_freqrobust.runner import attributes, probe
from tf_freqrobust.runner.programs import Function, Programs

COHORT = 64
"""Pools hold whole cohorts of this many consecutive examples, whatever the batch size."""
_POOL_VALUES, _LARGEST_POOL = 2**22, 2048
_FIRST_LOOK = 16
_TINY_MODEL_VALUES = 2**14

# Compiled code outlives a call, but refers to its model weakly and goes with it.
_known: weakref.WeakKeyDictionary[keras.Layer, dict[Any, Programs]] = weakref.WeakKeyDictionary()


class Verdicts(NamedTuple):
    """What the user's own model makes of some images."""

    logits: np.ndarray
    draws: np.ndarray
    """The class that each call chose, shaped (n, calls); -1 where an output is NaN."""

    def chose(self, classes: np.ndarray) -> np.ndarray:
        """Whether the model gives each image its entry of `classes`; if random, mostly."""
        return (self.draws == classes[:, None]).mean(axis=1) > 0.5


class Runner:
    """Runs functions of a model over arrays: batched, compiled once, and on every replica.

    Args:
        model: A Keras classifier. It is never changed.
        batch_size: The most images in one pass, over all replicas. The default suits their size.
            On a CPU, TensorFlow is given at least two.
        value_range: The range of pixel values that the model takes.
        jit_compile: Whether TensorFlow uses XLA. The default is yes on accelerators only.
        progress: Whether to show a progress bar, where someone can see it.
    """

    def __init__(
        self,
        model: keras.Layer,
        *,
        batch_size: int | None = None,
        value_range: tuple[float, float] = (0, 1),
        jit_compile: bool | None = None,
        progress: bool = True,
    ) -> None:
        if not isinstance(model, keras.Layer):
            raise ValueError(
                f"`model` must be a Keras model, got {type(model).__name__}. Load a file with "
                "keras.saving.load_model, or wrap a function in keras.layers.Lambda."
            )
        self.model, self.value_range = model, value_range
        self._batch_size = (
            None if batch_size is None else checks.check_count("batch_size", batch_size)
        )
        self._jit_compile, self._progress = jit_compile, progress
        self._draws = itertools.count()
        self._findings: probe.Findings | None = None

    @property
    def findings(self) -> probe.Findings:
        """What the checks on the model found. They run on the first images that it sees."""
        assert self._findings is not None, "The runner has seen no image yet."
        return self._findings

    @property
    def classes(self) -> int:
        return max(2, self.findings.columns)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.findings.notes

    def batches(
        self, data: Any, description: str, *, labelled: bool = True, pooled: bool = False
    ) -> Iterator[streaming.Batch]:
        """Streams checked (images, labels). `pooled` joins batches, so survivors can be packed."""
        count = streaming.describe(data)[0]
        options = {"labelled": labelled, "keep_one_hot": True}
        parts = streaming.stream(data, _FIRST_LOOK, self.value_range, **options)
        images, _ = first = next(parts)
        self._meet(images)
        size = self.batch_size
        if pooled:
            size = max(size, min(_POOL_VALUES // images[0].size, _LARGEST_POOL))
            size = COHORT * math.ceil(size / COHORT)
        if count is None:  # Perhaps a generator, which cannot be read again from its start.
            parts = streaming.rebatch(itertools.chain([first], parts), size)
        else:
            parts = streaming.stream(data, size, self.value_range, **options)
        hidden = None if self._progress else True
        with tqdm.auto.tqdm(
            desc=description, total=count, unit="image", leave=False, disable=hidden
        ) as bar:
            for images, labels in parts:
                yield images, checks.class_indices(labels, self.classes) if labelled else labels
                bar.update(len(images))

    def map(self, function: Function, rows: Any, shared: Any = None) -> Any:
        """`function(classifier, rows, shared)` in `keras.ops`, with NumPy arrays in and out.

        `rows` and the result are nested arrays with one row for each example; the result holds no
        booleans. `shared` goes to every batch. Its numbers and arrays are inputs of the graph;
        strings, booleans and None are part of it. Define `function` once, at a module's top level:
        each new function is compiled anew.
        """
        if self._findings is None:
            self._meet(next(leaf for leaf in keras.tree.flatten(rows) if np.ndim(leaf) == 4))
        return self._run(function, self.findings.classifier, rows, shared)

    def judge(self, images: np.ndarray) -> Verdicts:
        """The model's own verdicts on the images, and its logits."""
        self._meet(images)
        classifier = self.findings.classifier
        calls = [self._predict(classifier, images) for _ in range(classifier.draws)]
        return Verdicts(
            np.mean([call.logits for call in calls], axis=0),
            np.stack([_chosen(call) for call in calls], axis=1),
        )

    def _meet(self, images: np.ndarray) -> None:
        if self._findings is not None:
            return
        images = np.asarray(images[:_FIRST_LOOK], "float32")
        _check_fit(self.model, probe.first_few(images))
        placement = backend.placement(self.model, self._jit_compile)
        default = _default_batch_size(self.model, images) * placement.replicas
        self.batch_size = self._batch_size or default
        classifier = Classifier(weakref.proxy(self.model))
        known, key = _known.setdefault(self.model, {}), (placement, *map(id, self.model.weights))
        self._programs = known.get(key) or Programs(placement)
        if key in known and self._is_stale(classifier, images):
            self._programs = Programs(placement)
        known[key], self._draws = self._programs, itertools.count()
        self._findings = probe.examine(
            classifier, images, self._predict, lambda: self._programs.is_pure(_predict)
        )

    def _is_stale(self, classifier: Classifier, images: np.ndarray) -> bool:
        """Whether the model has changed since it was compiled, other than in its weights."""
        if self._programs.attributes != attributes.describe(self.model):
            return True
        images = probe.first_few(images)
        with keras.StatelessScope():
            eager = ops.cast(self.model(images, training=False), "float32")
        self._programs.attributes = attributes.describe(self.model)
        tolerance = 2e-3 if self.model.compute_dtype == "float32" else 2e-2
        compiled = self._predict(classifier, images).outputs
        return not probe.agree(ops.convert_to_numpy(eager), compiled, tolerance)

    def _run(self, function: Function, classifier: Classifier, rows: Any, shared: Any) -> Any:
        return self._programs.run(function, classifier, rows, shared, self.batch_size, self._draws)

    def _predict(self, classifier: Classifier, images: np.ndarray) -> Prediction:
        return self._run(_predict, classifier.single_draw, images, None)


def _predict(classifier: Classifier, images: Tensor, _: None) -> Prediction:
    prediction = classifier.predict(images)
    return prediction._replace(outputs=ops.cast(prediction.outputs, "float32"))


def _chosen(prediction: Prediction) -> np.ndarray:
    outputs, logits, _ = prediction
    scores = logits if outputs.size == len(outputs) else outputs
    return np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))


def _default_batch_size(model: keras.Layer, images: np.ndarray) -> int:
    """A tiny model's calls cost as much as its arithmetic, so it gets larger batches on a CPU."""
    is_tiny = shortcuts.values_per_image(model) <= _TINY_MODEL_VALUES
    pixels, most = (2**23, 1024) if backend.has_accelerator() else (2**20, 1024 if is_tiny else 256)
    return min(most, 2 ** max(0, int(math.log2(pixels / math.prod(images.shape[1:3])))))


def _check_fit(model: keras.Layer, images: np.ndarray) -> None:
    """Builds the model if need be, and refuses images of a shape that it does not take."""
    if not model.built:
        model(images, training=False)
    expected = getattr(model, "input_shape", None)
    if not isinstance(expected, tuple) or len(expected) != 4:
        return
    sides = zip(expected[1:], images.shape[1:], strict=True)
    if any(wanted not in (None, found) for wanted, found in sides):
        fix = "Resize the images, or load them with `image_size`."
        if expected[1] == images.shape[3] and expected[3] != images.shape[3]:
            fix = "Start a channels-first model with `keras.layers.Permute((3, 1, 2))`."
        raise ValueError(
            f"The model takes images of shape {expected[1:]}, but these are {images.shape[1:]}. "
            + fix
        )
