"""What a model is made of, apart from its weights. A compiled graph has all of it built in."""

from collections.abc import Iterator
from typing import Any

import keras


def describe(model: keras.Layer, portable: bool = False) -> list[str]:
    """The class and the plain attributes of every layer.

    `portable` leaves out what differs from process to process: names, addresses and private state.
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
