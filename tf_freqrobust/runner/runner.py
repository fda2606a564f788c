"""The one route from data through a model."""

import dataclasses
import hashlib
import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypedDict

import keras
import numpy as np
import tqdm.auto
from keras import ops

from tf_freqrobust import adapters, backend, shortcuts
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.data import checks, streaming
from tf_freqrobust.errors import NotApplicable
from tf_freqrobust.runner import attributes, examination, gradient_check
from tf_freqrobust.runner.examination import Examination, Gradient, Readings
from tf_freqrobust.runner.programs import Function, Programs
from tf_freqrobust.threat import Geometry, Threat

Model: TypeAlias = keras.Layer | Callable[..., Any]
"""A Keras classifier, or a function from a batch of images to their class scores."""

COHORT = 64
"""Pools hold whole cohorts of this many consecutive examples, whatever the batch size.

Only images so large that a cohort would take gigabytes are pooled in smaller numbers.
"""
_POOL_VALUES, _LARGEST_POOL = 2**22, 2048
_MOST_COHORT_VALUES = 2**25
_FIRST_LOOK = 16
_TINY_MODEL_VALUES = 2**14
_ADAPTERS = "_freqrobust_adapters"

# Compiled code outlives a call, but refers to its model weakly and goes with it.
_known: weakref.WeakKeyDictionary[keras.Layer, dict[Any, Programs]] = weakref.WeakKeyDictionary()


class RunnerOptions(TypedDict, total=False):
    """The keywords of `Runner` that every measure passes on."""

    batch_size: int | None
    jit_compile: bool | None
    progress: bool


class Verdicts(NamedTuple):
    """What the user's own model makes of some images."""

    logits: np.ndarray
    draws: np.ndarray
    """The class that each call chose, shaped (n, calls); -1 where an output is NaN."""

    def chose(self, classes: np.ndarray) -> np.ndarray:
        """Whether the model gives each image its entry of `classes`; if random, mostly."""
        return (self.draws == classes[:, None]).mean(axis=1) > 0.5

    @property
    def answers(self) -> np.ndarray:
        """The class that the model gives each image; if random, most often."""
        if self.draws.shape[1] == 1:
            return self.draws[:, 0]
        return np.array([np.bincount(row + 1).argmax() - 1 for row in self.draws])


class Runner:
    """Runs functions of a model over arrays: batched, compiled once, and on every replica.

    Args:
        model: A Keras classifier, or a function. It is never changed.
        batch_size: The most images in one pass, over all replicas. The default suits their size.
            On a CPU, TensorFlow is given at least two.
        value_range: The range of pixel values that the model takes.
        jit_compile: Whether TensorFlow uses XLA. The default is yes on accelerators only.
        progress: Whether to show a progress bar, where someone can see it.
        threat: If given, the examination also tests the gradient at its scale, and repairs it.
        surrogate: A second model, from which attacks take their gradients.
    """

    def __init__(
        self,
        model: Model,
        *,
        batch_size: int | None = None,
        value_range: tuple[float, float] = (0, 1),
        jit_compile: bool | None = None,
        progress: bool = True,
        threat: Threat | None = None,
        surrogate: Model | None = None,
    ) -> None:
        self._given, self._threat = model, threat
        self.value_range = threat.value_range if threat else value_range
        self._batch_size = (
            None if batch_size is None else checks.check_count("batch_size", batch_size)
        )
        self._jit_compile, self._progress = jit_compile, progress
        self._draws = itertools.count()
        self._examination: Examination | None = None
        self.surrogate: Runner | None = None
        self.surrogate_transfers = self.prefers_surrogate = False
        """Whether its gradient moves the model more than noise does; and more than the model's."""
        if surrogate is not None:
            self.surrogate = Runner(
                surrogate, batch_size=batch_size, jit_compile=jit_compile, threat=threat
            )

    @property
    def examination(self) -> Examination:
        """What was found of the model, on the first images that it saw."""
        assert self._examination is not None, "The runner has seen no image yet."
        return self._examination

    @property
    def gradient(self) -> Gradient:
        assert self.examination.gradient is not None, "The runner was given no threat."
        return self.examination.gradient

    @property
    def classes(self) -> int:
        return max(2, self.examination.columns)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.examination.notes

    def gradient_compiles(self, images: np.ndarray) -> bool:
        """False if XLA was chosen for this model, and cannot compile it or its gradient."""
        if self._programs.placement.xla and self._programs.placement.xla_is_optional:
            few = examination.first_few(np.asarray(images[:_FIRST_LOOK], "float32"))
            self.map(gradient_check.margin_gradient, (few, np.zeros(len(few), "int32")))
        return not self._programs.xla_failed

    def geometry(self, threat: Threat) -> Geometry:
        """The threat for compiled code, held to whole pixel values if the model takes those."""
        grid = self.examination.classifier.grid
        return threat.geometry(pixel_step=grid.step if grid else None)

    def training_geometry(self, threat: Threat) -> Geometry:
        """As `geometry`. Raises where training would silently attack too little, or not at all."""
        self.require_gradient("Adversarial training", whole=True)
        geometry = self.geometry(threat)
        if threat.epsilon and not geometry.radius:
            raise ValueError(
                f"The model takes whole pixel values, and {threat.unrestricted()} allows less than "
                "one step, so training would change no image. Use a larger `epsilon`."
            )
        return geometry

    def fingerprint(self) -> str:
        """A digest of the examined model, which is the same in every process."""
        layers = attributes.describe(self.model, portable=True)
        digest = hashlib.sha256(repr([layers, attributes.describe_contents(self.model)]).encode())
        # Without weights, only its answers tell one exported model or function from another.
        for array in [weight.numpy() for weight in self.model.weights] or [self._first_outputs]:
            digest.update(array.tobytes())
        return digest.hexdigest()

    def require_gradient(self, purpose: str, otherwise: str = "", whole: bool = False) -> None:
        """Raises unless the model has a gradient, repaired or not: if `whole`, in every part."""
        if not self.gradient.routes or (whole and self.gradient.is_incomplete):
            raise NotApplicable(
                f"{purpose} needs a gradient, and none could be had through "
                f"{self.gradient.obstacle}. Use the model that this one was made from, or write "
                f"that layer in Keras' operations. {otherwise}".strip()
            )

    def batches(
        self, data: Any, description: str, *, labelled: bool = True, pooled: bool = False
    ) -> Iterator[streaming.Batch]:
        """Streams checked (images, labels). `pooled` joins batches, so survivors can be packed."""
        count = streaming.describe(data)[0]
        options = {"labelled": labelled, "keep_one_hot": True}
        parts = streaming.stream(data, _FIRST_LOOK, self.value_range, **options)
        images, _ = first = next(parts)
        self.examine(images)
        size = self.batch_size
        if pooled:
            size = max(size, min(_POOL_VALUES // images[0].size, _LARGEST_POOL))
            if COHORT * images[0].size <= _MOST_COHORT_VALUES:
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
                images = self.as_model_takes(images)
                yield images, checks.class_indices(labels, self.classes) if labelled else labels
                bar.update(len(images))

    def as_model_takes(self, images: np.ndarray) -> np.ndarray:
        """Clean images as a model of integers sees them, since a ball must lie around those."""
        grid = self.examination.classifier.grid
        return images if grid is None else grid.truncated(images)

    def map(
        self, function: Function, rows: Any, shared: Any = None, route: Classifier | None = None
    ) -> Any:
        """`function(classifier, rows, shared)` in `keras.ops`, with NumPy arrays in and out.

        `rows` and the result are nested arrays with one row for each example; the result holds no
        booleans. `shared` goes to every batch. Its numbers and arrays are inputs of the graph;
        strings, booleans and None are part of it. Define `function` once, at a module's top level:
        each new function is compiled anew. The classifier is `route`, or else the best of
        `gradient.routes`.
        """
        if self._examination is None:
            self.examine(next(leaf for leaf in keras.tree.flatten(rows) if np.ndim(leaf) == 4))
        found = self.examination
        routes = found.gradient.routes if found.gradient else ()
        return self._run(function, route or next(iter(routes), found.classifier), rows, shared)

    def judge(self, images: np.ndarray) -> Verdicts:
        """The model's own verdicts on the images, and its logits."""
        classifier = self.examine(images).classifier
        calls = [examination.read(self._run, classifier, images) for _ in range(classifier.draws)]
        return Verdicts(
            np.mean([call.logits(classifier) for call in calls], axis=0),
            np.stack([call.chosen(classifier) for call in calls], axis=1),
        )

    def examine(self, images: np.ndarray) -> Examination:
        """Examines the model on the first of these images, unless it has been examined."""
        if self._examination is not None:
            return self._examination
        images = np.asarray(images[:_FIRST_LOOK], "float32")
        self.model = model = _adapted(self._given, images.shape[1:])
        weights = examination.weight_sums(model)
        backend.unify_replicas(model)
        placement = backend.placement(model, self._jit_compile)
        default = _default_batch_size(model, images) * placement.replicas
        self.batch_size = self._batch_size or default
        grid = examination.pixel_grid(model, self.value_range)
        classifier = Classifier(weakref.proxy(model), grid)
        images = images if grid is None else grid.truncated(images)

        known, key = _known.setdefault(model, {}), (placement, *map(id, model.weights))
        self._programs = known.get(key) or Programs(placement)
        if key in known and self._is_stale(classifier, images):
            self._programs = Programs(placement)
        known[key], self._draws = self._programs, itertools.count()
        found, first = examination.examine_outputs(
            self._run, classifier, images, lambda: self._programs.is_pure(examination.read_graph)
        )
        self._first_outputs = first.outputs
        if self._threat is not None:
            gradient = self._examine_gradient(found.classifier, images, first, weights)
            found = dataclasses.replace(found, gradient=gradient)
        if self.surrogate is not None:
            self._examine_surrogate(self.surrogate, found, images)
        # However much the examination had to run, a random model's draws start at the same place.
        self._examination, self._draws = found, itertools.count()
        return found

    def _examine_gradient(
        self, classifier: Classifier, images: np.ndarray, first: Readings, weights: Any
    ) -> Gradient:
        assert self._threat is not None
        change = gradient_check.pixel_change(self._threat, images[0].size)
        key = images.shape[1:], change, self.value_range, repr(classifier)
        known = self._programs.gradients
        if key not in known or known[key][0] != weights:
            found = gradient_check.examine_gradient(
                self._run, classifier, images, self._threat, first
            )
            known[key] = weights, found
        return known[key][1]

    def _examine_surrogate(self, other: "Runner", found: Examination, images: np.ndarray) -> None:
        if (classes := max(2, other.examine(images).columns)) != max(2, found.columns):
            raise ValueError(
                f"`surrogate` must have the model's {max(2, found.columns)} classes, in the same "
                f"order. It has {classes}."
            )
        if not other.gradient.routes:
            raise ValueError(
                f"`surrogate` must have a gradient, but none passes {other.gradient.obstacle}. "
                "Give the float model that this one was made from."
            )
        assert self._threat is not None
        trial = gradient_check.Trial(self._run, found.classifier, images, self._threat)
        lent = trial.score(other.gradient.routes[0], other._run)
        assert found.gradient is not None
        own = () if found.gradient.is_incomplete else found.gradient.routes[:1]
        self.surrogate_transfers = lent.is_useful
        self.prefers_surrogate = lent.is_useful and all(
            lent.gain > trial.score(route).gain for route in own
        )

    def _is_stale(self, classifier: Classifier, images: np.ndarray) -> bool:
        """Whether the model has changed since it was compiled, other than in its weights."""
        if self._programs.attributes != attributes.snapshot(self.model):
            return True
        images = examination.first_few(images)
        with keras.StatelessScope():
            eager = ops.cast(self.model(images, training=False), "float32")
        self._programs.attributes = attributes.snapshot(self.model)
        tolerance = 2e-3 if self.model.compute_dtype == "float32" else 2e-2
        compiled = examination.read(self._run, classifier, images).outputs
        return not examination.agree(ops.convert_to_numpy(eager), compiled, tolerance)

    def _run(self, function: Function, classifier: Classifier, rows: Any, shared: Any) -> Any:
        return self._programs.run(function, classifier, rows, shared, self.batch_size, self._draws)


@dataclasses.dataclass
class _Adapters:
    """Kept on a model, so that its adapters' compiled code lasts as long as it does."""

    by_input: dict[Any, keras.Layer] = dataclasses.field(default_factory=dict)


def _adapted(model: Model, image_shape: tuple[int, ...]) -> keras.Layer:
    if not isinstance(model, keras.Layer):
        return adapters.adapt(model, image_shape)
    key = image_shape, id(adapters.hub_preprocessor(model))
    kept = vars(model).get(_ADAPTERS, _Adapters())
    adapter = kept.by_input.get(key) or adapters.adapt(model, image_shape)
    if adapter is not model:
        vars(model)[_ADAPTERS], kept.by_input[key] = kept, adapter
    return adapter


def _default_batch_size(model: keras.Layer, images: np.ndarray) -> int:
    """A tiny model's calls cost as much as its arithmetic, so it gets larger batches on a CPU."""
    is_tiny = shortcuts.values_per_image(model) <= _TINY_MODEL_VALUES
    pixels, most = (2**23, 1024) if backend.has_accelerator() else (2**20, 1024 if is_tiny else 256)
    return min(most, 2 ** max(0, int(math.log2(pixels / math.prod(images.shape[1:3])))))
