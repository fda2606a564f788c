"""Training steps, weight updates and strategies on TensorFlow."""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class Steps(keras.Model):
    """Hands Keras' steps to `learn` and `validate`, which are the same on both backends."""

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self.learn(*keras.utils.unpack_x_y_sample_weight(data))

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self.validate(*keras.utils.unpack_x_y_sample_weight(data))

    def home_scope(self) -> contextlib.AbstractContextManager[Any]:
        """The scope of the strategy under which this model was made."""
        if tf.distribute.has_strategy():
            return contextlib.nullcontext()
        return self.distribute_strategy.scope()

    def running_scope(self) -> contextlib.AbstractContextManager[Any]:
        """What `fit` needs around it: nothing, since Keras remembers the strategy."""
        return contextlib.nullcontext()

    def as_batches(self, arrays: Sequence[Any], batch_size: int, shuffle: bool) -> Any:
        """NumPy arrays as `fit` would batch them, or None to leave that to it.

        Keras' own dataset is autotuned, and at an epoch's end TensorFlow waits for the tuner, whose
        sleeps double in length. That can take as long again as the epoch.
        """
        is_plain = all(isinstance(a, np.ndarray) and a.dtype.kind in "iuf" for a in arrays)
        is_spread = self.distribute_strategy.num_replicas_in_sync > 1
        if not is_plain or is_spread or len(set(map(len, arrays))) > 1:
            return None
        whole = tuple(np.asarray(a, "float32" if a.dtype.kind == "f" else None) for a in arrays)
        rows, options = tf.data.Dataset.range(count := len(arrays[0])), tf.data.Options()
        rows = (rows.shuffle(count) if shuffle else rows).batch(batch_size, count % batch_size == 0)
        options.autotune.enabled = False
        pairs = tf.data.Dataset.zip(rows, tf.data.Dataset.from_tensors(whole).repeat())
        batches = pairs.map(lambda picked, parts: tuple(tf.gather(p, picked) for p in parts))
        return batches.prefetch(1).with_options(options)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # Keras would average the replicas' first batches, which fails where their sizes differ.
        super()._maybe_symbolic_build(data_batch=data_batch or self.example_batch())


def update_weights(
    trainer: keras.Model,
    objective: Callable[[tf.Tensor], tuple[tf.Tensor, Any]],
    inputs: tf.Tensor,
    differentiate_inputs: bool,
) -> tuple[Any, tf.Tensor | None]:
    """One backward pass and one optimiser step on `objective(inputs) -> (loss, auxiliary)`.

    Returns the auxiliary output and, on request, the input's gradient times the loss scale.
    """
    optimizer, weights = trainer.optimizer, trainer.trainable_weights
    with tf.GradientTape() as tape:
        tape.watch([weight.value for weight in weights])  # Also those that were made frozen.
        if differentiate_inputs:
            tape.watch(inputs)
        loss, auxiliary = objective(inputs)
        loss = optimizer.scale_loss(loss)
    gradients, *of_inputs = tape.gradient(
        loss, [weights, inputs] if differentiate_inputs else [weights], unconnected_gradients="zero"
    )
    if replica_count() > 1 and _inspects_gradients(optimizer):
        # Keras clips, and looks for overflow, before it sums over the replicas. So one replica
        # hands in the whole sum, and the others zeros, which turn to NaN if the sum overflowed.
        is_first = tf.equal(replica_index(), 0)
        gradients = [total * tf.cast(is_first, total.dtype) for total in replica_sum(gradients)]
    optimizer.apply(gradients, weights)
    return auxiliary, of_inputs[0] if of_inputs else None


def _inspects_gradients(optimizer: keras.Optimizer) -> bool:
    clips = optimizer.clipnorm or optimizer.global_clipnorm or optimizer.clipvalue
    return bool(clips) or isinstance(optimizer, keras.optimizers.LossScaleOptimizer)


def replica_count() -> int:
    """Into how many parts a step's batch has been cut."""
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def replica_index() -> tf.Tensor:
    """Which of those parts this step sees."""
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def replica_sum(values: Any) -> Any:
    """Sums tensors over the replicas, inside a step."""
    if replica_count() == 1:
        return values
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, values)


def first_batch(dataset: Any) -> Any:
    """The first global batch of a dataset, which may be distributed."""
    batch = next(iter(dataset), None)
    if not isinstance(dataset, tf.distribute.DistributedDataset) or not isinstance(batch, tuple):
        return batch
    return tuple(tf.distribute.get_strategy().gather(part, axis=0) for part in batch)


def check_can_feed(strategy: tf.distribute.Strategy) -> None:
    """`feed` makes its batches in this Python process, which a TPU's remote host cannot call."""
    resolver = strategy.cluster_resolver
    is_tpu = isinstance(resolver, tf.distribute.cluster_resolver.TPUClusterResolver)
    if is_tpu and resolver.master() not in ("", "local"):
        raise ValueError(
            "Training reads its images in this process, so it cannot feed a TPU on another host. "
            "Run it on the TPU's own host, without `tpu_address`."
        )


def feed(strategy: tf.distribute.Strategy, batches: Any, epoch: int) -> Any:
    """One epoch of a `TrainingBatches` as input for `fit` or `evaluate`."""
    dataset = batches.dataset(epoch, epoch + 1)
    if worker_position(strategy)[1] == 1:
        return dataset
    if batches.shard[1] == 1:  # Each worker reads whole batches, and TensorFlow picks its part.
        options = tf.data.Options()
        policy = tf.data.experimental.AutoShardPolicy.DATA
        options.experimental_distribute.auto_shard_policy = policy
        options.autotune.enabled = False
        return tf.data.Dataset.from_generator(
            lambda: batches.epoch(epoch), output_signature=dataset.element_spec
        ).with_options(options)
    # Each worker reads its own shard only, and hands a piece to each of its replicas.
    size = batches.batch_size // strategy.num_replicas_in_sync
    return strategy.distribute_datasets_from_function(
        lambda _: dataset.rebatch(size, drop_remainder=True)
    )


class MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """Accepts what Keras' `fit` passes to `reduce`: nested batches, and scalars with an axis."""

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        def reduce_one(part: Any) -> tf.Tensor:
            is_scalar = tf.convert_to_tensor(self.experimental_local_results(part)[0]).shape == ()
            return reduce(reduce_op, part, None if is_scalar else axis)

        reduce = super().reduce
        return tf.nest.map_structure(reduce_one, value)


def split_cpu(count: int) -> None:
    """Makes `count` devices of the CPU."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * count
    )


def auto_strategy() -> tf.distribute.Strategy:
    """Everything that is visible from here. Nothing is looked up."""
    if _cluster_size() > 1:
        return multi_worker_strategy()
    if tf.config.list_physical_devices("TPU"):
        return tpu_strategy("local")
    return mirrored_strategy() if len(_local_devices()) > 1 else tf.distribute.get_strategy()


def mirrored_strategy() -> tf.distribute.Strategy:
    """The GPUs of this host, or the parts of a split CPU."""
    devices = _local_devices()
    if len(devices) == 1 and devices[0].device_type == "CPU":
        raise LookupError("TensorFlow sees no GPU")
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def multi_worker_strategy() -> tf.distribute.Strategy:
    """The cluster of TF_CONFIG. Waits until all its workers have started."""
    if _cluster_size() == 0:
        raise LookupError("the environment variable TF_CONFIG names no workers")
    return MultiWorkerStrategy()


def tpu_strategy(address: str | None) -> tf.distribute.Strategy:
    """The TPU at `address`, or else the one attached to this host."""
    if address is None and not tf.config.list_physical_devices("TPU"):
        raise LookupError("TensorFlow sees no TPU on this host, and no tpu_address was given")
    # Without a name, the resolver would ask the cloud's metadata server for one.
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=address or "local")
    tf.config.experimental_connect_to_cluster(resolver)
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return tf.distribute.TPUStrategy(resolver)


def current_strategy() -> tf.distribute.Strategy:
    """The strategy whose scope this is."""
    return tf.distribute.get_strategy()


def worker_position(strategy: tf.distribute.Strategy | None) -> tuple[int, int]:
    """This process's index among the workers, and their number. The chief is 0."""
    if strategy is not None and not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return 0, 1
    if _cluster_size() <= 1:
        return 0, 1
    config = _cluster_config()
    task = config.get("task", {})
    chiefs = len(config["cluster"].get("chief", [])) if task.get("type") == "worker" else 0
    return chiefs + int(task.get("index", 0)), _cluster_size()


def worker_values(strategy: tf.distribute.Strategy, value: int) -> list[int]:
    """Every worker's `value`. Returns once they have all called this."""
    worker, workers = worker_position(strategy)
    if workers == 1:
        return [value]
    mine = strategy.experimental_distribute_values_from_function(
        lambda _: value * tf.one_hot(worker, workers)
    )
    totals = strategy.reduce("SUM", mine, axis=None) / len(strategy.extended.worker_devices)
    return [round(total) for total in totals.numpy().tolist()]


def _local_devices() -> list[tf.config.LogicalDevice]:
    return tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")


def _cluster_config() -> dict[str, Any]:
    try:
        return dict(json.loads(os.environ.get("TF_CONFIG") or "{}"))
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The environment variable TF_CONFIG must be a JSON object ({error}). "
            f"Received: {os.environ['TF_CONFIG']!r}."
        ) from None


def _cluster_size() -> int:
    cluster = _cluster_config().get("cluster", {})
    return len(cluster.get("chief", [])) + len(cluster.get("worker", []))
