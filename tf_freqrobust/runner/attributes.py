"""What a model is made of, apart from its weights. A compiled graph has all of it built in."""

import contextlib
import functools
import hashlib
import types
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from tf_freqrobust import shortcuts

_LIBRARIES = {"keras", "tensorflow", "jax", "jaxlib", "tf_freqrobust", "logging", "threading"}


def snapshot(model: keras.Layer) -> list[str]:
    """Everything that can be seen of the model. It changes if compiled code may be stale."""
    return [*describe(model), *describe_contents(model)]


def describe(model: keras.Layer, portable: bool = False) -> list[str]:
    """The class and the plain attributes of every layer.

    `portable` leaves out what differs from process to process: names, addresses and private state.
    Stored progress holds a digest of that form, so it must not change.
    """
    seen: set[int] = set()

    def lines(name: str, value: Any) -> Iterator[str]:
        if isinstance(value, bool | int | float | str | None):
            yield f"{name}={value!r}"
        elif isinstance(value, list | tuple):
            for item in value:
                yield from lines(name, item)
        elif isinstance(value, keras.Layer):
            if id(value) not in seen:
                seen.add(id(value))
                yield value.__class__.__qualname__
                for attribute, item in sorted(vars(value).items()):
                    if not (portable and (attribute == "name" or attribute.startswith("_"))):
                        yield from lines(attribute, item)
                yield from lines("layers", getattr(value, "layers", ()))
        elif hasattr(value, "__code__"):
            yield f"{name}={value.__qualname__ if portable else id(value)}"

    return list(lines("model", model))


def describe_contents(model: keras.Layer) -> list[str]:
    """What the layers' own attributes hold: in dicts, arrays, closures and users' objects too.

    It is the same in every process.
    """
    seen: dict[int, Any] = {}

    def lines(value: Any) -> Iterator[str]:
        if isinstance(value, bool | int | float | str | bytes | np.generic | None):
            yield repr(value)
        elif isinstance(value, np.ndarray) or keras.ops.is_tensor(value):
            # A layer may keep a tensor of its last trace, which has no value.
            with contextlib.suppress(TypeError, NotImplementedError):
                yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        elif id(value) not in seen:
            seen[id(value)] = value
            for part in _parts(value):
                yield from lines(part)

    of_any_layer = _attributes_of_any_layer()
    return [
        line
        for layer in shortcuts.all_layers(model)
        for name, value in sorted(vars(layer).items())
        if name not in of_any_layer and not (name.startswith("_") and _is_from_library(layer))
        for line in lines(value)
    ]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.FunctionType):
        if _is_from_library(value):
            return [value.__qualname__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__qualname__, value.__defaults__, value.__kwdefaults__, *cells]
    if isinstance(value, keras.Layer | type | types.ModuleType) or _is_from_library(value):
        return []
    return [getattr(value, "__dict__", None)]


def _is_from_library(value: Any) -> bool:
    return str(getattr(value, "__module__", None)).partition(".")[0] in _LIBRARIES


@functools.cache
def _attributes_of_any_layer() -> frozenset[str]:
    """Keras' own bookkeeping, which holds names and addresses."""
    inputs = keras.Input((1,), name="input")
    model = keras.Model(inputs, keras.layers.Identity(name="identity")(inputs), name="model")
    return frozenset(vars(model)) | frozenset(vars(model.layers[-1]))
