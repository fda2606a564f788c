"""What can be known of a model's layers without running it."""

import math
from collections.abc import Mapping

import keras


def values_per_image(model: keras.Layer) -> float:
    """How many numbers the layers put out for one image. Infinite where that is not known."""
    wired = wired_layers(model)
    if not wired or any(x.weights and not _is_stock(x) and not wired_layers(x) for x in wired):
        return math.inf
    outputs = keras.tree.flatten([layer.output for layer in wired])
    return sum(math.prod(side or math.inf for side in output.shape[1:]) for output in outputs)


def _is_stock(layer: keras.Layer) -> bool:
    return layer.__class__.call.__module__.partition(".")[0] == "keras"


def wired_layers(model: keras.Layer) -> list[keras.Layer]:
    """The layers that Keras itself connects. A subclass's own `call` may expect float32."""
    is_wired = isinstance(model, keras.Function | keras.Sequential) and hasattr(model, "inputs")
    if not is_wired or not _is_stock(model):
        return []
    return [each for layer in model.layers for each in (layer, *wired_layers(layer))]


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer inside it, each once. Those of a plain `Layer` are found too."""
    found: dict[int, keras.Layer] = {}

    def visit(value: object) -> None:
        if isinstance(value, Mapping):
            visit(list(value.values()))
        elif isinstance(value, list | tuple):
            for item in value:
                visit(item)
        elif isinstance(value, keras.Layer) and id(value) not in found:
            found[id(value)] = value
            visit(value.layers if isinstance(value, keras.Function) else vars(value))

    visit(model)
    return list(found.values())
