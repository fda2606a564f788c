"""Times each part of `tf_freqrobust.shortcuts` on and off, on a small and a large model.

    TF_ENABLE_ONEDNN_OPTS=1 python benchmarks/shortcuts.py

Each figure is the time without a part over the time with it, from warm calls taken in turns. The
models have random weights, and epsilon is so small that no image breaks.
"""

import contextlib
import time
from collections.abc import Callable
from unittest import mock

import keras
import numpy as np
from absl import app, flags

import tf_freqrobust as fr

ROUNDS = flags.DEFINE_integer("rounds", 3, "Warm turns of each side.")

PACKAGE = "tf_freqrobust.shortcuts"
SWITCHES = {
    "packed pixels": (f"{PACKAGE}.convolutions._packs", lambda _: False),
    "larger batches for tiny models": (f"{PACKAGE}.values_per_image", lambda _: np.inf),
}
# name: (the model, its images' shape, how many are timed)
MODELS = {
    "small CNN, 28 px": (fr.models.small_cnn, (28, 28, 1), 8192),
    "ResNet-18, 224 px": (fr.models.resnet18, (224, 224, 3), 8),
}


def attack(model: keras.Model, images: np.ndarray) -> Callable[[], object]:
    labels, threat = np.argmax(model(images), axis=1), fr.Threat("linf", 1e-5)
    return lambda: fr.perturb(model, images, labels, threat, fr.attacks.PGD(5), progress=False)


def training(model: keras.Model, images: np.ndarray) -> Callable[[], object]:
    trainer = fr.FreeTrainer(model, fr.Threat("linf", 0.03), replays=1)
    trainer.compile("sgd")
    return lambda: trainer.fit(images, np.arange(len(images)) % 10, batch_size=128, verbose=0)


ROWS = [
    ("packed pixels", attack, ["small CNN, 28 px", "ResNet-18, 224 px"]),
    ("packed pixels", training, ["small CNN, 28 px", "ResNet-18, 224 px"]),
    ("larger batches for tiny models", attack, ["small CNN, 28 px"]),
]


def gain(part: str, work: Callable[..., Callable[[], object]], name: str) -> float:
    build, shape, count = MODELS[name]
    images = np.random.default_rng(0).random((count, *shape), "float32")
    sides = [contextlib.nullcontext(), mock.patch(*SWITCHES[part])]
    calls = [work(build(shape, 10), images) for _ in sides]
    seconds = np.empty((1 + ROUNDS.value, 2))
    for turn, side in np.ndindex(seconds.shape):
        with sides[side]:
            start = time.perf_counter()
            calls[side]()
            seconds[turn, side] = time.perf_counter() - start
    with_it, without = seconds[1:].min(axis=0)
    return without / with_it


def main(_: list[str]) -> None:
    print(fr.distribute.hardware())
    for part, work, names in ROWS:
        for name in names:
            print(f"{part}, {work.__name__}, {name}: {gain(part, work, name):.2f}x", flush=True)


if __name__ == "__main__":
    app.run(main)
