"""Gradients, compilation and devices on JAX."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from tf_freqrobust.backend.shared import Placement, seed_variables


def has_accelerator() -> bool:
    """Whether a GPU or TPU does the computing."""
    return jax.default_backend() != "cpu"


def compiled(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`function(images, *arrays, **settings)` as one program. The settings are hashable."""
    return jax.jit(function, static_argnames=inspect.getfullargspec(function).kwonlyargs)


def loop_body(body: Callable[..., Any]) -> Callable[..., Any]:
    """The body itself."""
    return body


def exact_matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """A matrix product with float32 accuracy, which TF32 and TPU products do not have."""
    return jnp.matmul(jnp.float32(left), jnp.float32(right), precision="highest")


def input_gradient(
    function: Callable[[jax.Array], tuple[jax.Array, Any]], inputs: jax.Array
) -> tuple[jax.Array, Any]:
    """The gradient of the summed first output, zero where there is none, and the second output."""
    try:
        losses, pull_back, auxiliary = jax.vjp(function, jnp.asarray(inputs), has_aux=True)
        return pull_back(jnp.ones_like(losses))[0], auxiliary
    except (ValueError, NotImplementedError):
        # A callback or a while loop has no gradient. Any other error is raised again by this call.
        return jnp.zeros_like(inputs), function(inputs)[1]


def in_graph(function: Callable[..., Any], *tensors: jax.Array) -> Any:
    """`function(*tensors)`. JAX can read a model's operations in eager mode too."""
    return function(*tensors)


def shaped_like(tensor: jax.Array, like: jax.Array) -> jax.Array:
    """The tensor itself: JAX never loses a shape."""
    return tensor


def as_seed(pair: Any) -> jax.Array:
    """Two integers as a seed tensor."""
    return jnp.asarray(pair, jnp.uint32)


def seed_from(images: jax.Array) -> jax.Array:
    """A seed that changes with the images."""
    total = jax.lax.stop_gradient(images).sum(dtype=jnp.float32)
    return as_seed([jax.lax.bitcast_convert_type(total, jnp.uint32), 0])


def replica_seed(seed: jax.Array) -> jax.Array:
    """The seed itself: one draw covers the global batch, so each device gets its own part."""
    return seed


def uniform(shape: Any, seed: jax.Array) -> jax.Array:
    """Float32 numbers in [0, 1) from a seed tensor."""
    return jax.random.uniform(seed, shape, jnp.float32)


def inference_scope(
    model: keras.Layer, images: jax.Array, draw: jax.Array
) -> contextlib.AbstractContextManager[Any]:
    """Gives the model's seed generators a state that depends on `images` and `draw`.

    Their own state cannot advance inside a compiled loop, where every pass would draw the same.
    """
    salt = seed_from(images) ^ as_seed([0, jnp.uint32(draw) << 16])
    weights = [(weight, weight.value) for weight in model.weights]
    seeds = [(seed, seed.value ^ salt) for seed in seed_variables(model)]
    return keras.StatelessScope(weights + seeds)


@contextlib.contextmanager
def with_values(model: keras.Layer) -> Iterator[None]:
    """Gives untrained values to the variables that `fit` has emptied while it holds their state."""
    emptied = [variable for variable in model.variables if variable._value is None]
    random = np.random.default_rng(0)
    try:
        for variable in emptied:
            if variable.ndim > 1:
                fan_in = np.prod(variable.shape[:-1])
                variable.assign(random.normal(0, fan_in**-0.5, variable.shape))
            else:
                is_offset = variable.name in ("bias", "beta", "moving_mean")
                variable.assign(np.full(variable.shape, 0 if is_offset else 1))
        yield
    finally:
        for variable in emptied:
            variable._value = None


def unify_replicas(model: keras.Layer) -> None:
    """Nothing to do: a variable has one value here, on however many devices."""


def placement(model: keras.Layer, jit_compile: bool | None) -> Placement:
    """The devices that hold the model's weights, or else those of Keras' distribution."""
    sharding = model.weights[0].value.sharding if model.weights else None
    distribution = keras.distribution.distribution()
    if isinstance(sharding, jax.sharding.NamedSharding):
        mesh = sharding.mesh
    elif distribution is not None:
        mesh = distribution.device_mesh.backend_mesh
    else:
        return Placement(None, 1, xla=True)
    over_batch = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(mesh.axis_names[0]))
    return Placement(over_batch, mesh.axis_sizes[0], xla=True)


class Program:
    """`function(rows, shared)` over lists of arrays, with the rows split over the devices."""

    is_pure = False  # Not known to be: a callback could hide a random draw.
    uses_xla = True

    def __init__(
        self, function: Callable[..., list[jax.Array]], model: keras.Layer, placement: Placement
    ) -> None:
        self._weights = weights = model.weights
        self._seeds = seeds = seed_variables(model)
        self._sharding = placement.distribution

        def stateless(values: list[jax.Array], rows: Any, shared: Any) -> list[jax.Array]:
            with keras.StatelessScope(list(zip(weights + seeds, values, strict=True))):
                return function(rows, shared)

        self._compiled = jax.jit(stateless)

    def __call__(
        self, rows: Sequence[np.ndarray], shared: Sequence[np.ndarray], draw: int
    ) -> list[np.ndarray]:
        values = [weight.value for weight in self._weights]
        values += [seed.numpy() ^ np.array([draw, 0], np.uint32) for seed in self._seeds]
        return jax.device_get(self._compiled(values, jax.device_put(rows, self._sharding), shared))
