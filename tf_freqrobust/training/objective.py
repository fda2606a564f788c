"""The loss given to `compile`, for each example, whatever the model ends in."""

import dataclasses
import inspect
from typing import Any

import keras
from keras import losses, ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Prediction
from tf_freqrobust.training.batches import as_labels

_CATEGORICAL = (losses.CategoricalCrossentropy, losses.SparseCategoricalCrossentropy)
_BY_FUNCTION = {
    losses.categorical_crossentropy: losses.CategoricalCrossentropy,
    losses.sparse_categorical_crossentropy: losses.SparseCategoricalCrossentropy,
    losses.binary_crossentropy: losses.BinaryCrossentropy,
    losses.kl_divergence: losses.KLDivergence,
}


@dataclasses.dataclass(frozen=True)
class Head:
    """What a model returns: how many columns, and whether they are probabilities."""

    columns: int
    probabilities: bool

    @property
    def classes(self) -> int:
        return max(self.columns, 2)

    def scores(self, outputs: Tensor) -> Tensor:
        """(n, classes) numbers that rank the classes as the model's outputs do."""
        outputs = ops.reshape(ops.cast(outputs, "float32"), (-1, self.columns))
        if self.columns > 1:
            return outputs
        return ops.concatenate([1 - outputs if self.probabilities else -outputs, outputs], axis=1)


class Objective:
    """Keras' cross-entropies are taken from the logits, so that a final softmax changes nothing.

    They then accept any spelling of the labels. Any other loss gets the model's own outputs.
    """

    def __init__(self, loss: Any) -> None:
        if isinstance(loss, list | tuple | dict):
            raise ValueError(f"`loss` must be one loss, for the one output. Received: {loss!r}.")
        self.given = loss
        if loss in ("crossentropy", "ce"):
            loss = losses.CategoricalCrossentropy()
        loss = (
            losses.CategoricalCrossentropy(from_logits=True) if loss is None else losses.get(loss)
        )
        self.loss = _BY_FUNCTION[loss]() if loss in _BY_FUNCTION else loss
        if isinstance(self.loss, keras.Loss):
            self.settings = self.loss.get_config()
        else:
            parameters = inspect.signature(self.loss).parameters
            self.settings = {name: parameter.default for name, parameter in parameters.items()}
        if isinstance(self.loss, losses.KLDivergence):
            self.settings["from_logits"] = False

    def check(self, head: Head) -> None:
        """Raises if the loss would take logits for probabilities, and so train on nonsense."""
        if self.settings.get("from_logits") is False and not head.probabilities:
            name = self.given if isinstance(self.given, str) else type(self.given).__name__
            raise ValueError(
                f"`loss` expects probabilities ({getattr(self.given, '__name__', name)}), but the "
                "model gives logits. Leave `loss` out, or pass one with from_logits=True, such as "
                "keras.losses.SparseCategoricalCrossentropy(from_logits=True)."
            )

    def __call__(self, prediction: Prediction, targets: Tensor, like: Tensor | None) -> Tensor:
        """Each example's loss. `like` shows how labels are spelled; None once they are mixed."""
        outputs = ops.cast(prediction.outputs, "float32")
        outputs = outputs[:, None] if len(outputs.shape) == 1 else outputs
        is_binary = outputs.shape[1] == 1
        if self._is_cross_entropy(is_binary):
            smoothing = self.settings.get("label_smoothing", 0.0)
            targets = targets * (1 - smoothing) + smoothing / targets.shape[1]
            return -ops.sum(targets * ops.log_softmax(prediction.logits), axis=1)
        if self.settings.get("from_logits") and prediction.squashed:
            outputs = prediction.logits[:, 1:] if is_binary else prediction.logits
        if is_binary:
            labels = targets[:, 1:]
        else:
            labels = targets if like is None else ops.cast(as_labels(targets, like), "float32")
        values = getattr(self.loss, "call", self.loss)(labels, outputs)
        return ops.mean(values, axis=1) if len(values.shape) == 2 else values

    def _is_cross_entropy(self, is_binary: bool) -> bool:
        kinds = (*_CATEGORICAL, losses.BinaryCrossentropy) if is_binary else _CATEGORICAL
        return type(self.loss) in kinds and self.settings.get("ignore_class") is None


def kl_divergence(clean_logits: Tensor, logits: Tensor) -> Tensor:
    """KL(softmax(clean_logits) || softmax(logits)) for each example."""
    clean = ops.log_softmax(clean_logits)
    return ops.sum(ops.exp(clean) * (clean - ops.log_softmax(logits)), axis=1)


def penalties(model: keras.Layer) -> Tensor:
    """The sum of the model's regularisers, as of its last call."""
    return sum(ops.sum(ops.cast(penalty, "float32")) for penalty in model.losses)
