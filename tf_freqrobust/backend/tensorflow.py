"""Gradients, compilation and replicas on TensorFlow."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_freqrobust.backend.shared import Placement, seed_variables

_OPAQUE_OPS = {
    "PyFuncStateless",
    "PartitionedCall",
    "StatelessIf",
    "StatelessCase",
    "StatelessWhile",
}


def has_accelerator() -> bool:
    """Whether a GPU or TPU is visible. Asking this way does not start the runtime."""
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


def compiled(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Runs eager calls of `function(images, *arrays, **settings)` as one graph for each image size.

    The arrays are float32, and the settings hashable.
    """

    @functools.lru_cache(maxsize=64)
    def graph(shapes: tuple[tuple[int | None, ...], ...], **settings: Any) -> Any:
        traced = tf.function(lambda *arrays: function(*arrays, **settings), autograph=False)
        return traced.get_concrete_function(*map(tf.TensorSpec, shapes))

    @functools.wraps(function)
    def call(images: tf.Tensor, *arrays: Any, **settings: Any) -> tf.Tensor:
        if not tf.executing_eagerly():
            return function(images, *arrays, **settings)
        shapes = (None, *images.shape[1:]), *map(np.shape, arrays)
        return graph(shapes, **settings)(images, *map(tf.constant, arrays))

    return call


def loop_body(body: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps the body a graph of its own. In a cycle, max pooling's gradient misses oneDNN."""
    if tf.executing_eagerly():
        return body
    return tf.function(body, autograph=False, experimental_attributes={"_noinline": True})


def exact_matmul(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """A matrix product with float32 accuracy, which TF32 and TPU products do not have."""
    # TensorFlow has no per-operation precision, only a global switch that is the user's to set.
    on_tpu = isinstance(tf.distribute.get_strategy(), tf.distribute.TPUStrategy)
    dtype = tf.float64 if on_tpu or has_accelerator() else tf.float32
    return tf.cast(tf.matmul(tf.cast(left, dtype), tf.cast(right, dtype)), tf.float32)


def input_gradient(
    function: Callable[[tf.Tensor], tuple[tf.Tensor, Any]], inputs: tf.Tensor
) -> tuple[tf.Tensor, Any]:
    """The gradient of the summed first output, zero where there is none, and the second output."""
    if tf.executing_eagerly():
        return in_graph(functools.partial(input_gradient, function), inputs)
    inputs = tf.identity(inputs)
    losses, auxiliary = function(inputs)
    try:
        # Not a tape, which would not see the operations that a `ModelGraph` adds or reconnects.
        (gradient,) = tf.gradients(losses, inputs, unconnected_gradients="zero")
    except LookupError:  # An operation without a registered gradient, such as a JPEG codec.
        gradient = tf.zeros_like(inputs)
    return shaped_like(tf.convert_to_tensor(gradient), inputs), auxiliary


def in_graph(function: Callable[..., Any], *tensors: tf.Tensor) -> Any:
    """`function(*tensors)` in graph mode, where alone a model's operations can be read."""
    if not tf.executing_eagerly():
        return function(*tensors)
    tensors = tuple(map(tf.convert_to_tensor, tensors))
    return tf.function(function, autograph=False).get_concrete_function(*tensors)(*tensors)


def shaped_like(tensor: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Restores the static shape that a loop's state must keep, and that reshapes can lose."""
    return tf.ensure_shape(tensor, like.shape)


def as_seed(pair: Any) -> tf.Tensor:
    """Two integers as a seed tensor."""
    return tf.cast(tf.stack(pair), tf.int64)


def seed_from(images: tf.Tensor) -> tf.Tensor:
    """A seed that changes with the images."""
    return as_seed([tf.bitcast(tf.reduce_sum(images), tf.int32), 0])


def replica_seed(seed: tf.Tensor) -> tf.Tensor:
    """Mixes the replica's id into a seed. Mirrored generators all hold the same state."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return seed
    replica = tf.cast(context.replica_id_in_sync_group, seed.dtype)
    return tf.bitwise.bitwise_xor(seed, tf.stack([replica * 1_000_003, tf.zeros_like(replica)]))


def uniform(shape: Any, seed: tf.Tensor) -> tf.Tensor:
    """Float32 numbers in [0, 1) from a seed tensor, which `keras.random` does not take."""
    return tf.random.stateless_uniform(shape, tf.cast(seed % (2**31 - 1), tf.int32))


def inference_scope(
    model: keras.Layer, images: tf.Tensor, draw: tf.Tensor
) -> contextlib.AbstractContextManager[Any]:
    """Nothing to do here: seed generators advance by themselves, inside loops too."""
    return contextlib.nullcontext()


def with_values(model: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """Nothing to do: variables always have their values here."""
    return contextlib.nullcontext()


def unify_replicas(model: keras.Layer) -> None:
    """Gives every replica the first one's moving statistics, which are those that `save` writes.

    Under Keras' own `fit`, each replica's batch norm keeps statistics of its own.
    """
    strategy = getattr(model, "distribute_strategy", None)
    if strategy is not None and strategy.num_replicas_in_sync > 1:
        for weight in model.non_trainable_weights:
            first, *others = strategy.experimental_local_results(weight.value)
            for other in others:
                other.assign(first)


def placement(model: keras.Layer, jit_compile: bool | None) -> Placement:
    """The current strategy, or else the one the model was built under. No XLA on a CPU."""
    strategy = tf.distribute.get_strategy()
    if not tf.distribute.has_strategy():
        strategy = getattr(model, "distribute_strategy", None) or strategy
    replicas = strategy.num_replicas_in_sync
    if jit_compile or isinstance(strategy, tf.distribute.TPUStrategy):
        return Placement(strategy, replicas, xla=True)
    # On a CPU, XLA bypasses oneDNN and halves the speed of convolutions.
    xla = jit_compile is None and has_accelerator() and model.supports_jit
    return Placement(strategy, replicas, xla, xla_is_optional=True)


def _is_pure(op: tf.Operation) -> bool:
    draws = "seed" in op.node_def.attr  # Fractional pooling is random, yet marked as stateless.
    has_state = op.op_def.is_stateful and op.type != "ReadVariableOp"
    return not (draws or has_state or op.type in _OPAQUE_OPS)


class Program:
    """`function(rows, shared)` over lists of arrays, with the rows split over the replicas."""

    def __init__(
        self, function: Callable[..., list[tf.Tensor]], model: keras.Layer, placement: Placement
    ) -> None:
        self._function = function
        self._on_replica = tf.function(function, jit_compile=True) if placement.xla else function
        self.uses_xla = placement.xla
        self._placement = placement
        self._seeds = seed_variables(model)
        self._graphs: dict[int | None, Any] = {}

    def __call__(
        self, rows: Sequence[np.ndarray], shared: Sequence[np.ndarray], draw: int
    ) -> list[np.ndarray]:
        try:
            return self._call(rows, shared, draw)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if not (self.uses_xla and self._placement.xla_is_optional):
                raise
        # XLA lacks some kernels, such as bicubic resizing and JPEG. Only compiling finds that out.
        self.uses_xla, self._on_replica, self._graphs = False, self._function, {}
        return self._call(rows, shared, draw)

    def _call(
        self, rows: Sequence[np.ndarray], shared: Sequence[np.ndarray], draw: int
    ) -> list[np.ndarray]:
        size = len(rows[0]) if self.uses_xla else None
        if size not in self._graphs:
            self._graphs[size] = tf.function(self._run, autograph=False).get_concrete_function(
                [tf.TensorSpec((size, *array.shape[1:]), array.dtype) for array in rows],
                [tf.TensorSpec(array.shape, array.dtype) for array in shared],
            )
        states = [seed.numpy() for seed in self._seeds]
        try:
            for seed, state in zip(self._seeds, states, strict=True):
                seed.assign(state ^ np.array([draw, 0], state.dtype))
            outputs = self._graphs[size](
                [tf.constant(array) for array in rows], [tf.constant(array) for array in shared]
            )
        finally:
            for seed, state in zip(self._seeds, states, strict=True):
                seed.assign(state)
        return [np.asarray(memoryview(output)) for output in outputs]

    @property
    def is_pure(self) -> bool:
        """Whether what has been traced is known to depend on its inputs and weights alone."""
        graphs = [traced.graph for traced in self._graphs.values()]
        return not self._seeds and all(_is_pure(op) for g in graphs for op in g.get_operations())

    def _run(self, rows: list[tf.Tensor], shared: list[tf.Tensor]) -> list[tf.Tensor]:
        strategy, replicas = self._placement.distribution, self._placement.replicas
        if replicas == 1 and not isinstance(strategy, tf.distribute.TPUStrategy):
            return self._on_replica(rows, shared)
        pieces = [tf.split(array, replicas) for array in rows]
        shards = strategy.experimental_distribute_values_from_function(
            lambda context: [piece[context.replica_id_in_sync_group] for piece in pieces]
        )
        # Collective gathers carry no booleans, so programs return numbers only.
        outputs = strategy.run(self._on_replica, (shards, shared))
        return [strategy.gather(output, axis=0) for output in outputs]
