"""The `Classifier`: a model, where its logits are, and how its gradient is taken."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.backend import Tensor
from tf_freqrobust.backend.graph import Bypass, Graph
from tf_freqrobust.classifier import heads
from tf_freqrobust.classifier.spans import Span, find_spans, nonlinear_spans, row_size
from tf_freqrobust.classifier.stand_ins import StandIn

SMALLEST_PROBABILITY = 1e-36

Bridge = tuple[str, StandIn | None]
"""The key of a span, and what gives its gradient. None gives a gradient of zero."""


class Prediction(NamedTuple):
    outputs: Tensor
    """What the model returned."""
    logits: Tensor
    """(n, classes). A single output becomes the two logits 0 and z."""
    squashed: bool
    """Whether the outputs are the softmax or the sigmoid of the logits."""


class PixelGrid(NamedTuple):
    """The pixel values that a model of integer images takes."""

    low: float
    high: float
    step: float

    def truncated(self, images: np.ndarray) -> np.ndarray:
        """As a cast to integers makes them, but for values that only rounding put below one."""
        levels = np.floor((images - self.low) / self.step + 1e-3)
        return (self.low + self.step * levels).astype("float32")

    def nearest(self, images: Tensor) -> Tensor:
        """The nearest such images. Gradients pass straight through."""
        levels = ops.round((ops.clip(images, self.low, self.high) - self.low) / self.step)
        rounded = ops.stop_gradient(self.low + self.step * levels)
        return rounded + (images - ops.stop_gradient(images))


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A model as a function from images to float32 logits. The `Runner` examines it to make one.

    Args:
        model: Takes a batch of images and returns one row of scores for each.
        grid: Where the model takes integers, the values that it is given.
        probabilities: The outputs are probabilities. Without a `head`, their logarithms are the
            logits.
        head: The logits are this entry of `heads.inner_scores`, and not the outputs.
        squashed: The outputs are the softmax or the sigmoid of those inner logits.
        combination: The logits are this entry of `heads.COMBINATIONS` of an ensemble's members.
        bridges: The spans whose gradient is replaced.
        draws: Logits and gradients are means over this many calls, for random models.
        gradient_dtype: What convolutions compute in while a gradient is taken.
    """

    model: keras.Layer = dataclasses.field(repr=False)
    grid: PixelGrid | None = None
    probabilities: bool = False
    head: int | None = None
    squashed: bool = False
    combination: str | None = None
    bridges: tuple[Bridge, ...] = ()
    draws: int = 1
    gradient_dtype: str = "float32"

    def replace(self, **changes: Any) -> "Classifier":
        return dataclasses.replace(self, **changes)

    @property
    def single_draw(self) -> "Classifier":
        return self.replace(draws=1)

    @property
    def unrepaired(self) -> "Classifier":
        """The model as it is. Only a final softmax or sigmoid is still looked through."""
        return self.replace(head=self.head if self.squashed else None, combination=None, bridges=())

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        """The model's outputs, for images that are on its grid if it has one."""
        outputs = self.model(images, training=training)
        if not ops.is_tensor(outputs) or len(outputs.shape) not in (1, 2):
            raise ValueError(
                "The model must return one tensor of shape (batch, classes), but it returned "
                f"{keras.tree.map_structure(lambda output: tuple(output.shape), outputs)}. "
                "Wrap it in a model that returns the class scores alone."
            )
        return (
            outputs if keras.backend.is_float_dtype(outputs.dtype) else ops.cast(outputs, "float32")
        )

    def on_grid(self, images: Tensor) -> Tensor:
        return images if self.grid is None else self.grid.nearest(images)

    def graph(self, images: Tensor) -> Graph:
        """The operations of one call in inference mode."""
        return backend.ModelGraph(self.model, self.call, self.on_grid(images))

    def predict(self, images: Tensor, training: bool = False) -> Prediction:
        """One call of the model, with its own gradient. Training losses are taken of this."""
        with shortcuts.fast_convolutions(self.model) if training else contextlib.nullcontext():
            call = functools.partial(self.call, training=training)
            return self.unrepaired.prediction_of(call, self.on_grid(images), for_loss=True)

    def prediction_of(
        self, call: Callable[[Tensor], Tensor], inputs: Tensor, for_loss: bool = False
    ) -> Prediction:
        """Finds the logits in `call(inputs)`, which calls the model, and repairs their gradient.

        Only `for_loss` may the outputs be differentiated too, as a user's own loss may do.
        """
        if self.head is None and self.combination is None and not self.bridges:
            outputs = call(inputs)
            return Prediction(outputs, as_logits(outputs, self.probabilities), False)
        graph = backend.ModelGraph(self.model, call, inputs)
        spans = find_spans(graph)
        tensors = self.logit_tensors(graph, spans)
        differentiated = [graph.output] if for_loss or not tensors else tensors
        outputs, values = graph.evaluate(self._bypasses(graph, spans), differentiated)
        logits = [as_logits(values[tensor]) for tensor in tensors]
        if self.combination:
            combined = heads.COMBINATIONS[self.combination](ops.stack(logits, axis=1))
            return Prediction(outputs, combined, False)
        if logits:
            return Prediction(outputs, logits[0], self.squashed)
        return Prediction(outputs, as_logits(outputs, self.probabilities), False)

    def logits(self, images: Tensor) -> Tensor:
        """The logits in inference mode. Safe inside compiled loops."""
        return self.replace(bridges=()).repaired_logits(images)

    def repaired_logits(self, images: Tensor) -> Tensor:
        """The same values, with the repaired gradient for whoever differentiates them."""
        return self._mean(functools.partial(self._draw_logits, images))

    def gradient(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The gradient of each example's `loss(logits)` at its image, and the logits."""

        def one_draw(draw: Tensor) -> tuple[Tensor, Tensor]:
            def losses(inputs: Tensor) -> tuple[Tensor, Tensor]:
                with shortcuts.fast_convolutions(self.model, self.gradient_dtype):
                    logits = self._draw_logits(inputs, draw)
                return loss(logits), logits

            return backend.input_gradient(losses, images)

        return self._mean(one_draw)

    def _draw_logits(self, images: Tensor, draw: Tensor) -> Tensor:
        with backend.inference_scope(self.model, images, draw):
            return self.prediction_of(self.call, self.on_grid(images)).logits

    def logit_tensors(self, graph: Graph, spans: dict[int, Span]) -> list[int]:
        if self.combination:
            return heads.member_scores(graph, spans)
        # In TensorFlow's eager mode there is no graph, and a head may be left out in training.
        inner = heads.inner_scores(graph, spans)
        return [inner[self.head].source] if self.head is not None and self.head < len(inner) else []

    def _bypasses(self, graph: Graph, spans: dict[int, Span]) -> dict[int, Bypass]:
        keyed = nonlinear_spans(graph, spans) if self.bridges else {}
        bypasses = {}
        for key, stand_in in self.bridges:
            if span := keyed.get(key):  # A trace from a layer's output lacks the spans before it.
                bound = None if stand_in is None else functools.partial(stand_in, span)
                bypasses[span.target] = Bypass(span.source, span.operations, bound)
        return bypasses

    def _mean(self, one_draw: Callable[[Tensor], Any]) -> Any:
        if self.draws == 1:
            return one_draw(0)
        total = backend.loop(
            1,
            self.draws,
            lambda draw, total: keras.tree.map_structure(ops.add, total, one_draw(draw)),
            one_draw(0),
        )
        return keras.tree.map_structure(lambda summed: summed / self.draws, total)


def as_logits(scores: Tensor, are_probabilities: bool = False) -> Tensor:
    """Float32 logits of shape (n, classes). One score z becomes the two logits 0 and z."""
    logits = ops.cast(scores, "float32")
    if len(logits.shape) != 2:
        logits = ops.reshape(logits, (-1, row_size(logits.shape)))
    if logits.shape[-1] == 1:
        first = 1.0 - logits if are_probabilities else ops.zeros_like(logits)
        logits = ops.concatenate([first, logits], axis=1)
    return ops.log(ops.maximum(logits, SMALLEST_PROBABILITY)) if are_probabilities else logits
