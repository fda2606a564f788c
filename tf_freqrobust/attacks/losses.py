"""What attacks climb. Each loss gives one number for each example, and rises toward a mistake."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from tf_freqrobust.backend import Tensor

Loss = Callable[[Tensor], Tensor]

NAMES = {"ce": "cross-entropy", "dlr": "DLR", "margin": "margin"}
UNTARGETED = -1
_EXCLUDED = -1e30


class Examples(NamedTuple):
    """Rows of work. One example can have several rows, each with another target."""

    images: Tensor
    labels: Tensor
    targets: Tensor


class Objective(NamedTuple):
    """A loss by name, and whether only the target class counts as a success."""

    name: str
    must_hit: bool

    def lead(self, logits: Tensor, examples: Examples) -> Tensor:
        """How far past the boundary each row is. Above 0 is a success, as is NaN."""
        if self.must_hit:
            return self._margin(logits, examples)
        true = _is_class(examples.labels, logits)
        lead = _largest(logits, ~true) - _largest(logits, true)
        return ops.where(ops.any(ops.isnan(logits), axis=1), float("inf"), lead)

    def loss(self, logits: Tensor, examples: Examples) -> Tensor:
        if self.name == "ce":
            rivals = _rivals(logits, examples)
            return _log_sum(logits, rivals) - _log_sum(logits, ~rivals)
        margin = self._margin(logits, examples)
        if self.name == "margin":
            return margin
        top = ops.top_k(logits, 4)[0]
        below = ops.where(examples.targets < 0, top[:, 2], (top[:, 2] + top[:, 3]) / 2)
        return margin / (top[:, 0] - below + 1e-12)

    def _margin(self, logits: Tensor, examples: Examples) -> Tensor:
        rivals = _rivals(logits, examples)
        defenders = ~rivals if self.must_hit else _is_class(examples.labels, logits)
        return _largest(logits, rivals) - _largest(logits, defenders)


def cross_entropy_odds(labels: Tensor) -> Loss:
    """Cross-entropy for class indices or soft labels, in a form whose gradient never vanishes.

    For a hard label this is log((1 - p) / p). Cross-entropy is its softplus, so both have the same
    order and the same steps, but the gradient of a confident example does not round to zero.
    """

    def loss(logits: Tensor) -> Tensor:
        soft = len(labels.shape) == 2
        true = _is_class(ops.argmax(labels, axis=1) if soft else labels, logits)
        odds = _log_sum(logits, ~true) - _log_sum(logits, true)
        if not soft:
            return odds
        mixed = ops.categorical_crossentropy(labels, logits, from_logits=True)
        return ops.where(ops.max(labels, axis=1) < 1, mixed, odds)

    return loss


def _is_class(classes: Tensor, logits: Tensor) -> Tensor:
    return ops.cast(classes, "int32")[:, None] == ops.arange(logits.shape[1], dtype="int32")


def _rivals(logits: Tensor, examples: Examples) -> Tensor:
    untargeted = (examples.targets < 0)[:, None] & ~_is_class(examples.labels, logits)
    return untargeted | _is_class(examples.targets, logits)


def _largest(logits: Tensor, among: Tensor) -> Tensor:
    return ops.max(ops.where(among, logits, _EXCLUDED), axis=1)


def _log_sum(logits: Tensor, among: Tensor) -> Tensor:
    return ops.logsumexp(ops.where(among, logits, _EXCLUDED), axis=1)
