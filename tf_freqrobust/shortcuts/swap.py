"""Gives layers another `call`, in one thread, for as long as a scope lasts."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

Call = Callable[..., Any]

# Never held while a model runs: a strategy's replicas are threads that wait for each other there.
_BOOKKEEPING = threading.Lock()


class _Switch:
    """Stands in for a layer's `call`. Threads without one of their own get the layer's."""

    def __init__(self, layer: keras.Layer) -> None:
        self.own_call, self.own_autocast = layer.call, layer.autocast
        self.calls: dict[int, Call] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.calls.get(threading.get_ident(), self.own_call)(*args, **kwargs)


@contextlib.contextmanager
def swapped(calls: Iterable[tuple[keras.Layer, Call]], autocast: bool = True) -> Iterator[None]:
    """Without `autocast`, the layers take their inputs in whatever dtype they come."""
    thread, taken = threading.get_ident(), []
    try:
        with _BOOKKEEPING:
            for layer, call in calls:
                switch = vars(layer).setdefault("call", _Switch(layer))
                # A user may have set a `call` too, and shared layers are listed more than once.
                if isinstance(switch, _Switch) and thread not in switch.calls:
                    switch.calls[thread] = call
                    vars(layer)["autocast"] &= autocast
                    taken.append((vars(layer), switch))
        yield
    finally:
        with _BOOKKEEPING:
            for attributes, switch in taken:
                del switch.calls[thread]
                if not switch.calls:
                    attributes["autocast"] = switch.own_autocast
                    del attributes["call"]
