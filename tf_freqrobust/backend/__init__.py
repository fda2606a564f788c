"""The few things that `keras.ops` cannot say, once for TensorFlow and once for JAX."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import keras

Tensor: TypeAlias = Any
State = TypeVar("State")

if keras.backend.backend() == "tensorflow":
    from tf_freqrobust.backend import tensorflow as _active
    from tf_freqrobust.backend import tensorflow_graph as _graph
elif keras.backend.backend() == "jax":
    from tf_freqrobust.backend import jax as _active  # type: ignore[no-redef]
    from tf_freqrobust.backend import jax_graph as _graph  # type: ignore[no-redef]
else:
    raise ImportError(
        f"tf_freqrobust runs on TensorFlow and JAX, but Keras uses {keras.backend.backend()!r}. "
        "Set KERAS_BACKEND=tensorflow or KERAS_BACKEND=jax."
    )

ModelGraph = _graph.ModelGraph
Program = _active.Program
as_seed = _active.as_seed
compiled = _active.compiled
exact_matmul = _active.exact_matmul
has_accelerator = _active.has_accelerator
in_graph = _active.in_graph
inference_scope = _active.inference_scope
input_gradient = _active.input_gradient
placement = _active.placement
replica_seed = _active.replica_seed
seed_from = _active.seed_from
uniform = _active.uniform
unify_replicas = _active.unify_replicas


def next_seed(generator: keras.random.SeedGenerator) -> Tensor:
    """Draws a seed that differs from replica to replica, as the generator's own does not."""
    return replica_seed(generator.next())


def outside_trace(model: keras.Layer, function: Callable[[], State]) -> State:
    """Calls `function` on values, even while a step of `model` is being traced.

    A new thread is outside every trace, and outside the scopes of Keras and of a strategy.
    """

    def call() -> State:
        with _active.with_values(model):
            return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def loop(
    start: int | Tensor, stop: int | Tensor, body: Callable[[Tensor, State], State], state: State
) -> State:
    """`ops.fori_loop` for nested states that may hold None."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start == 1:
        return body(start, state)
    leaves = keras.tree.flatten(state)

    def packed(tensors: list[Tensor]) -> State:
        remaining = iter(tensors)
        filled = [None if leaf is None else next(remaining) for leaf in leaves]
        return keras.tree.pack_sequence_as(state, filled)

    def flat_body(iteration: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        moved = keras.tree.flatten(body(iteration, packed(tensors)))
        moved = [tensor for tensor in moved if tensor is not None]
        return [_active.shaped_like(new, old) for new, old in zip(moved, tensors, strict=True)]

    tensors = [leaf for leaf in leaves if leaf is not None]
    return packed(keras.ops.fori_loop(start, stop, _active.loop_body(flat_body), tensors))
