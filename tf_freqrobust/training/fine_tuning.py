"""What a model that has been trained already needs, to be trained against an attack."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import keras

from tf_freqrobust import shortcuts

BATCH_SIZE = 64
# The attack uses the moving statistics. At Keras' 0.99 they lag by hundreds of updates.
_MOST_MOMENTUM = 0.9


@dataclasses.dataclass(frozen=True)
class LayerSettings:
    """Which of a model's layers and weights are trainable, and its batch norms' momenta."""

    settings: list[tuple[Any, str, Any]]

    @classmethod
    def of(cls, model: keras.Layer) -> "LayerSettings":
        # A layer passes `trainable` on to all that it holds, so the outer ones come first.
        layers = shortcuts.all_layers(model)
        flags = [(each, "trainable", each.trainable) for each in (*layers, *model.weights)]
        return cls([*flags, *((norm, "momentum", norm.momentum) for norm in _batch_norms(model))])

    def restore(self) -> None:
        for owner, name, value in self.settings:
            setattr(owner, name, value)


@contextlib.contextmanager
def with_settings(model: keras.Layer, settings: LayerSettings) -> Iterator[None]:
    """Inside, the model is set as it was when `settings` were taken."""
    current = LayerSettings.of(model)
    settings.restore()
    try:
        yield
    finally:
        current.restore()


def prepare(model: keras.Layer, keep_frozen: bool) -> str | None:
    """Thaws frozen layers and quickens batch norm. Returns a sentence on any frozen weights."""
    for norm in _batch_norms(model):
        norm.momentum = min(norm.momentum, _MOST_MOMENTUM)
    before = LayerSettings.of(model)
    trainable = len(model.trainable_weights)
    for layer in shortcuts.all_layers(model):
        layer.trainable = True
    frozen = f"{len(model.trainable_weights) - trainable} of the model's weight tensors"
    if len(model.trainable_weights) == trainable:
        return None
    if keep_frozen:
        before.restore()
        return f"{frozen} stay frozen. A new head on frozen features seldom becomes robust."
    return f"{frozen} were frozen, and are trained too. To leave them, set keep_frozen."


def _batch_norms(model: keras.Layer) -> list[keras.Layer]:
    layers = shortcuts.all_layers(model)
    return [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
