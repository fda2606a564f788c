"""Any Keras classifier as a function from images to float32 logits, for compiled code."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from tf_freqrobust import backend, shortcuts
from tf_freqrobust.backend import Tensor

SMALLEST_PROBABILITY = 1e-36


class Prediction(NamedTuple):
    outputs: Tensor
    """What the model returned."""
    logits: Tensor
    """(n, classes). A single output becomes the two logits 0 and z."""
    squashed: bool
    """Whether the logits were taken from before a final softmax or sigmoid."""


@dataclasses.dataclass(frozen=True)
class Classifier:
    """Looks through a final softmax or sigmoid, whose saturated gradients would hide attacks.

    Args:
        model: Takes a batch of images and returns one row of scores for each.
        probabilities: The outputs are probabilities with no final softmax or sigmoid to look
            through, as an ensemble's mean is. Their logarithms then serve as logits.
        draws: Logits and gradients are means over this many calls, for random models.
        looks_through: False where the model's last softmax or sigmoid does not give its outputs.
        gradient_scope: What gradients are traced in. `hastened` sets it.
    """

    model: keras.Layer
    probabilities: bool = False
    draws: int = 1
    looks_through: bool = True
    gradient_scope: shortcuts.Scope = contextlib.nullcontext

    @property
    def single_draw(self) -> "Classifier":
        return dataclasses.replace(self, draws=1)

    def hastened(self, dtype: str = "float32") -> "Classifier":
        """The same with cheaper gradients, for as long as the weights stay as they are."""
        return dataclasses.replace(self, gradient_scope=shortcuts.prepare(self.model, dtype))

    def predict(self, images: Tensor, training: bool = False) -> Prediction:
        """One plain call of the model."""
        with shortcuts.fused_training(self.model) if training else contextlib.nullcontext():
            outputs, logits = backend.call_unsquashed(lambda: self.model(images, training=training))
        if not ops.is_tensor(outputs) or len(outputs.shape) not in (1, 2):
            raise ValueError(
                "The model must return one tensor of shape (batch, classes), but it returned "
                f"{keras.tree.map_structure(lambda output: tuple(output.shape), outputs)}. "
                "Wrap it in a model that returns the class scores alone."
            )
        squashed = logits is not None and self.looks_through
        logits = ops.cast(logits if squashed else outputs, "float32")
        if len(logits.shape) == 1:
            logits = logits[:, None]
        take_logarithm = self.probabilities and not squashed
        if logits.shape[-1] == 1:
            first = 1.0 - logits if take_logarithm else ops.zeros_like(logits)
            logits = ops.concatenate([first, logits], axis=1)
        if take_logarithm:
            logits = ops.log(ops.maximum(logits, SMALLEST_PROBABILITY))
        return Prediction(outputs, logits, squashed)

    def logits(self, images: Tensor) -> Tensor:
        """The logits in inference mode. Safe inside compiled loops."""
        return self._mean(lambda draw: self._draw_logits(images, draw))

    def gradient(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The gradient of each example's `loss(logits)` at its image, and the logits."""

        def one_draw(draw: Tensor) -> tuple[Tensor, Tensor]:
            def losses(inputs: Tensor) -> tuple[Tensor, Tensor]:
                with self.gradient_scope():
                    logits = self._draw_logits(inputs, draw)
                return loss(logits), logits

            return backend.input_gradient(losses, images)

        return self._mean(one_draw)

    def _draw_logits(self, images: Tensor, draw: Tensor) -> Tensor:
        with backend.inference_scope(self.model, images, draw):
            return self.predict(images).logits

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
