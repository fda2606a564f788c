"""Small training programs, and a way to run them in processes of their own.

A backend fixes its devices at first use, so each arrangement of replicas needs a new process.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

import tf_freqrobust as fr
from tests.training import linear

RECIPE = fr.training.Recipe(
    threat=fr.Threat("linf", 0.02, gradient_band=fr.BandMix.low_high(0.3)),
    method="free",
    replays=2,
    batch_size=8,
    attack_steps=2,
    crop="crop_flip",
    validation_size=11,
    validation_steps=2,
)


def source(seed=0):
    labels = np.arange(45) % 3
    images = np.random.default_rng(seed).integers(0, 150, (45, *linear.SHAPE))
    pixels = (images + 50 * labels[:, None, None, None]).astype("uint8")
    return fr.data.Source.from_arrays(pixels, labels, class_names=["a", "b", "c"])


def model_with_state():
    layers = keras.layers
    hidden = [layers.Flatten(), layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2)]
    return keras.Sequential([keras.Input(linear.SHAPE), *hidden, layers.Dense(3)])


def train(directory, recipe, data=None, augment=lambda: fr.layers.APR("p"), **options):
    """A run with every kind of state: momentum, batch norm, dropout, APR, crops, Free's delta."""
    data = data or source()
    return fr.training.train(model_with_state, data, recipe, directory, augment=augment, **options)


def assert_same_run(directory, other):
    for name in ("model.keras", "last.keras"):
        expected = fr.models.load(other / name).get_weights()
        linear.assert_weights(fr.models.load(directory / name), expected, tolerance=0)
    histories = (fr.results.load(folder)["history"].values for folder in (directory, other))
    np.testing.assert_array_equal(*histories)
    assert not list(directory.rglob("*.partial*"))


@contextlib.contextmanager
def loopback_cluster(workers):
    """Each worker's environment variables, with ports that stay reserved during the block.

    A socket that is bound but does not listen keeps the system from handing its port to another
    process or connection. The worker's server can still bind it, as both set SO_REUSEADDR.
    """
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(workers)]
        for each in sockets:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            each.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
        configs = [
            {"cluster": cluster, "task": {"type": "worker", "index": index}} if workers > 1 else {}
            for index in range(workers)
        ]
        yield [{"TF_CONFIG": json.dumps(each), "no_grpc_proxy": "127.0.0.1"} for each in configs]


@contextlib.contextmanager
def launched(module, *arguments, logs, workers=1):
    """Starts `python -m tests.training.MODULE`, as a cluster on loopback if there are `workers`."""
    command = [sys.executable, "-m", f"tests.training.{module}", *map(str, arguments)]
    processes = []
    with loopback_cluster(workers) as cluster:
        try:
            for index, variables in enumerate(cluster):
                with (logs / f"{index}.log").open("w") as log:
                    processes.append(
                        subprocess.Popen(
                            command,
                            env=os.environ | variables | {"CUDA_VISIBLE_DEVICES": ""},
                            cwd=Path(__file__).parents[2],
                            stdout=log,
                            stderr=log,
                        )
                    )
            yield processes
        finally:
            for process in processes:
                process.kill()
                process.wait()


def run(module, *arguments, logs, workers=1, status=0):
    """Runs a program to its end, and returns what each worker printed."""
    with launched(module, *arguments, logs=logs, workers=workers) as processes:
        for index, process in enumerate(processes):
            assert process.wait(timeout=900) == status, (logs / f"{index}.log").read_text()[-6000:]
    return [(logs / f"{index}.log").read_text() for index in range(workers)]
