"""Training steps, weight updates and data parallelism on JAX."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras


class Steps(keras.Model):
    """Runs `learn` and `validate`, which assign to variables, as JAX's pure steps."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._home_distribution = keras.distribution.distribution()

    def train_step(self, state: Any, data: Any) -> tuple[dict[str, jax.Array], Any]:
        groups = [self.trainable_variables, self.non_trainable_variables, self.optimizer.variables]
        return _purely(self.learn, [*groups, self.metrics_variables], state, data)

    def test_step(self, state: Any, data: Any) -> tuple[dict[str, jax.Array], Any]:
        groups = [self.trainable_variables, self.non_trainable_variables]
        return _purely(self.validate, [*groups, self.metrics_variables], state, data)

    def as_batches(self, arrays: Sequence[Any], batch_size: int, shuffle: bool) -> Any:
        """None: here `fit` batches arrays well by itself."""

    def home_scope(self) -> contextlib.AbstractContextManager[Any]:
        """The scope of the distribution under which this model was made."""
        if self._home_distribution is None:
            return contextlib.nullcontext()
        return self._home_distribution.scope()

    def running_scope(self) -> contextlib.AbstractContextManager[Any]:
        """What `fit` needs around it. Outside the scope, every device would do all the work."""
        return self.home_scope()


def _purely(
    step: Callable[..., Any], groups: list[list[keras.Variable]], state: Any, data: Any
) -> tuple[Any, Any]:
    mapping = [
        pair
        for variables, values in zip(groups, state, strict=True)
        for pair in zip(variables, values, strict=True)
    ]
    with keras.StatelessScope(mapping):
        logs = step(*keras.utils.unpack_x_y_sample_weight(data))
        return logs, tuple(_values(variables) for variables in groups)


def update_weights(
    trainer: keras.Model,
    objective: Callable[[jax.Array], tuple[jax.Array, Any]],
    inputs: jax.Array,
    differentiate_inputs: bool,
) -> tuple[Any, jax.Array | None]:
    """One backward pass and one optimiser step on `objective(inputs) -> (loss, auxiliary)`.

    Returns the auxiliary output and, on request, the input's gradient times the loss scale.
    """
    optimizer, weights = trainer.optimizer, trainer.trainable_variables
    others = trainer.non_trainable_variables

    def scaled_loss(values: list[jax.Array], inputs: jax.Array) -> tuple[jax.Array, Any]:
        mapping = list(zip(weights + others, values + _values(others), strict=True))
        with keras.StatelessScope(mapping, collect_losses=True):
            loss, auxiliary = objective(inputs)
            after = _values(others)
        return optimizer.scale_loss(loss), (auxiliary, after)

    differentiate = jax.grad(scaled_loss, (0, 1) if differentiate_inputs else (0,), has_aux=True)
    (gradients, *of_inputs), (auxiliary, after) = differentiate(_values(weights), inputs)
    updated, moments = optimizer.stateless_apply(
        _values(optimizer.variables), gradients, _values(weights)
    )
    for variable, value in zip(
        [*weights, *others, *optimizer.variables], [*updated, *after, *moments], strict=True
    ):
        variable.assign(value)
    return auxiliary, of_inputs[0] if of_inputs else None


def _values(variables: Sequence[keras.Variable]) -> list[jax.Array]:
    return [variable.value for variable in variables]


def replica_count() -> int:
    """One: a step is written for the global batch, and the compiler spreads it over the devices."""
    return 1


def replica_index() -> int:
    """Zero, for the same reason."""
    return 0


def replica_sum(values: Any) -> Any:
    """The values themselves, for the same reason."""
    return values


def first_batch(dataset: Any) -> Any:
    """The first batch of a dataset."""
    return next(iter(dataset), None)


def check_can_feed(strategy: Any) -> None:
    """Nothing to check: every device is on this host."""


def feed(strategy: Any, batches: Any, epoch: int) -> Any:
    """One epoch of a `TrainingBatches` as input for `fit`, which spreads it over the devices."""
    return (batch for batch in batches.epoch(epoch))


class DataParallel(keras.distribution.DataParallel):
    """Keras' data parallelism, with a strategy's replica count and with uneven batches."""

    @property
    def num_replicas_in_sync(self) -> int:
        return int(self.device_mesh.devices.size)

    def get_data_layout(self, data_shape: Sequence[int]) -> keras.distribution.TensorLayout:
        if data_shape[0] % self.num_replicas_in_sync:  # Every device takes the whole batch.
            return keras.distribution.TensorLayout([None] * len(data_shape), self.device_mesh)
        return super().get_data_layout(data_shape)


class OneDevice:
    """What `strategy("auto")` gives where there is nothing to distribute."""

    num_replicas_in_sync = 1

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()


def split_cpu(count: int) -> None:
    """Makes `count` devices of the CPU."""
    jax.config.update("jax_num_cpu_devices", count)


def auto_strategy() -> DataParallel | OneDevice:
    """All the devices of this host."""
    return DataParallel() if jax.device_count() > 1 else OneDevice()


def mirrored_strategy() -> DataParallel:
    """The accelerators of this host, or the parts of a split CPU."""
    if jax.default_backend() == "cpu" and jax.device_count() == 1:
        raise LookupError("JAX sees no GPU")
    return DataParallel()


def multi_worker_strategy() -> DataParallel:
    """Not on this backend."""
    raise LookupError("several hosts need KERAS_BACKEND=tensorflow")


def tpu_strategy(address: str | None) -> DataParallel:
    """The TPU chips of this host."""
    if address is not None:
        raise LookupError("JAX takes no tpu_address; run the program on the TPU's own host")
    if jax.default_backend() != "tpu":
        raise LookupError("JAX sees no TPU")
    return DataParallel()


def current_strategy() -> Any:
    """The distribution whose scope this is."""
    distribution = keras.distribution.distribution()
    return OneDevice() if distribution is None else DataParallel(distribution.device_mesh)


def worker_position(strategy: Any) -> tuple[int, int]:
    """This process is the only worker."""
    return 0, 1


def worker_values(strategy: Any, value: int) -> list[int]:
    """The only worker's value."""
    return [value]
