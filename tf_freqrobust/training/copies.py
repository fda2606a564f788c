"""A copy of a model that shares no weight with it."""

import keras
import numpy as np

from tf_freqrobust import adapters, shortcuts
from tf_freqrobust.training.fine_tuning import LayerSettings


def copy_model(model: keras.Model, image_shape: tuple[int, ...]) -> keras.Model:
    """Its custom layers and functions need not be registered with Keras."""
    layers = shortcuts.all_layers(model)
    activations = [layer.activation for layer in layers if hasattr(layer, "activation")]
    parts = [*map(type, layers), *filter(callable, activations)]
    custom = {part.__name__: part for part in parts if hasattr(part, "__name__")}
    try:
        with keras.saving.custom_object_scope(custom):
            copy = _rebuilt(model, {})
        adapters.adapt(copy, image_shape)(np.zeros((1, *image_shape), "float32"))
        copy.set_weights(model.get_weights())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            "`model` could not be copied. Give its custom classes a `get_config`, or train the "
            f"model itself with fr.training.AdaptiveTrainer. Keras said: {error}"
        ) from error
    for layer in shortcuts.all_layers(copy):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It computes with constants that it makes of its weights.
    twins = zip(
        (*layers, *model.weights), (*shortcuts.all_layers(copy), *copy.weights), strict=True
    )
    LayerSettings([(twin, "trainable", own.trainable) for own, twin in twins]).restore()
    return copy


def _rebuilt(layer: keras.Operation, done: dict[int, keras.Operation]) -> keras.Operation:
    """`done` keeps a layer that several blocks share one layer."""
    if id(layer) in done:
        return done[id(layer)]
    if type(layer) is keras.Sequential or type(layer).__name__ == "Functional":
        # Keras would compile the clone, and fail on a loss or a metric that is not registered.
        is_compiled, layer.compiled = layer.compiled, False
        try:
            copy = keras.models.clone_model(layer, clone_function=lambda x: _rebuilt(x, done))
        finally:
            layer.compiled = is_compiled
    elif type(layer) is keras.layers.Lambda:  # Its config would lose the function's globals.
        copy = keras.layers.Lambda.from_config(layer.get_config(), safe_mode=False)
        copy.function = layer.function
    else:
        copy = type(layer).from_config(layer.get_config())
    return done.setdefault(id(layer), copy)
