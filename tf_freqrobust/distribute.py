"""Chooses the devices and hosts that training and evaluation run on."""

import os
import platform
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import keras

if keras.backend.backend() == "jax":
    from tf_freqrobust.backend import jax_training as engine
else:
    from tf_freqrobust.backend import tensorflow_training as engine  # type: ignore[no-redef]

__all__ = ["STRATEGIES", "Shard", "Strategy", "engine", "hardware", "is_chief", "shard", "strategy"]

STRATEGIES = ("auto", "mirrored", "multi_worker", "tpu")

Strategy: TypeAlias = Any
"""A `tf.distribute.Strategy`; on JAX, an object with its `scope()` and `num_replicas_in_sync`."""


class Shard(NamedTuple):
    """This process is worker number `worker` of `workers`. The chief is number 0."""

    worker: int
    workers: int


def strategy(
    name: str = "auto", *, cpu_devices: int | None = None, tpu_address: str | None = None
) -> Strategy:
    """Returns the strategy under whose `scope()` to build, wrap and compile a model.

    Call it before anything else uses the backend, which fixes its devices at first use.

    Args:
        name: "mirrored" is all the GPUs of this host, "multi_worker" the cluster that the
            environment variable TF_CONFIG describes, and "tpu" a TPU. "auto" takes the cluster if
            there is one, or else whatever this host has, down to one CPU.
        cpu_devices: Splits the CPU into this many devices, to try replicas out without GPUs.
        tpu_address: The name or address of a TPU on another host (TensorFlow only).

    Raises:
        ValueError: What was asked for is not there. Only "auto" ever settles for the CPU.

    >>> with fr.distribute.strategy("auto").scope():
    ...     model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten()])
    """
    if name not in STRATEGIES:
        raise ValueError(
            f"The strategy must be one of {', '.join(STRATEGIES)}. Received: {name!r}."
        )
    if tpu_address is not None and name != "tpu":
        raise ValueError(f'`tpu_address` goes with the strategy "tpu". Received: {name!r}.')
    if cpu_devices is not None and cpu_devices < 1:
        raise ValueError(f"`cpu_devices` must be at least 1. Received: {cpu_devices!r}.")
    try:
        if cpu_devices is not None:
            engine.split_cpu(cpu_devices)
        if name == "tpu":
            return engine.tpu_strategy(tpu_address)
        if name == "multi_worker":
            return engine.multi_worker_strategy()
        return engine.mirrored_strategy() if name == "mirrored" else engine.auto_strategy()
    except LookupError as absence:
        raise ValueError(
            f'The strategy "{name}" is not available: {absence}. "auto" runs on what is there.'
        ) from None
    except RuntimeError as error:
        raise ValueError(
            f'The strategy "{name}" could not be set up: {error} '
            "Choose the strategy before creating any model or tensor."
        ) from error


def shard(strategy: Strategy | None = None) -> Shard:
    """This process's place among the workers of `strategy`, or by default of TF_CONFIG."""
    return Shard(*engine.worker_position(strategy))


def is_chief(strategy: Strategy | None = None) -> bool:
    """Whether this is the one process that writes files."""
    return shard(strategy).worker == 0


def hardware() -> str:
    """The accelerators, the processor and the backend, in one line."""
    if keras.backend.backend() == "jax":
        import jax

        chips = [device.device_kind for device in jax.devices() if device.platform != "cpu"]
    else:
        from tensorflow import config

        chips = [
            config.experimental.get_device_details(device).get("device_name", device.device_type)
            for device in config.get_visible_devices()
            if device.device_type != "CPU"
        ]
    listing = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = [f"{chips.count(chip)} x {chip}" for chip in dict.fromkeys(chips)]
    parts.append(f"{cores} core{'s' * (cores != 1)} of {names[0] if names else platform.machine()}")
    return f"{', '.join(parts)}; Keras on {keras.backend.backend()}"
