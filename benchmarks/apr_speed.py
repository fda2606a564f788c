"""Times APR-SP against the same recipe done image by image with Pillow and NumPy.

python benchmarks/apr_speed.py
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image, ImageOps

_CASES = flags.DEFINE_list("cases", ["128x32", "32x224"], "Batch size x image size.")
_ROUNDS = flags.DEFINE_integer("rounds", 5, "Turns that each side gets; the median counts.")
_WORKERS = flags.DEFINE_integer("workers", os.cpu_count(), "Processes of the parallel peer.")
_XLA = flags.DEFINE_bool("xla", False, "Compile with XLA on TensorFlow, as JAX always does.")


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


_OPERATIONS: list[Callable[[Image.Image, float], Image.Image]] = [
    lambda image, level: ImageOps.autocontrast(image),
    lambda image, level: ImageOps.equalize(image),
    lambda image, level: ImageOps.posterize(image, 4 - int(0.4 * abs(level))),
    lambda image, level: ImageOps.solarize(image, 256 - int(25.6 * abs(level))),
    lambda image, level: image.rotate(int(3 * level), Image.Resampling.BILINEAR),
    lambda image, level: _affine(image, 1, 0.03 * level, 0, 0, 1, 0),
    lambda image, level: _affine(image, 1, 0, 0, 0.03 * level, 1, 0),
    lambda image, level: _affine(image, 1, 0, int(level * image.width / 30), 0, 1, 0),
    lambda image, level: _affine(image, 1, 0, 0, 0, 1, int(level * image.height / 30)),
]


def _operate(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    level = rng.uniform(0.1, 3) * (1 if rng.random() < 0.5 else -1)
    return _OPERATIONS[rng.integers(len(_OPERATIONS))](image, level)


def _invert(amplitude: np.ndarray, phase: np.ndarray) -> np.ndarray:
    spectrum = np.abs(amplitude) * np.exp(1j * np.angle(phase))
    return np.fft.ifftn(spectrum).real.clip(0, 255)


def peer_batch(pixels: np.ndarray, pair: bool, seed: int) -> np.ndarray:
    """APR-SP on uint8 images. Each spectrum of the pairing stage is computed only once."""
    rng = np.random.default_rng(seed)
    views = []
    for image in pixels:
        first = _operate(Image.fromarray(image), rng)
        if rng.random() < 0.5:
            views.append(np.asarray(first))
            continue
        spectra = [np.fft.fftn(np.asarray(view)) for view in (first, _operate(first, rng))]
        views.append(_invert(*(spectra if rng.random() < 0.5 else spectra[::-1])).astype("uint8"))
    if pair:
        spectra = [np.fft.fftn(view) for view in views]
        partners = rng.permutation(len(views))
        views = [_invert(spectra[j], spectra[i]) for i, j in enumerate(partners)]
    return np.array(views, "float32") / 255


def _peer_work(pixels: np.ndarray, pairings: list[bool]) -> None:
    for seed, pair in enumerate(pairings):
        peer_batch(pixels, pair, seed)


def _compiled_layer(pair: bool) -> Callable[[Any], Any]:
    # Imported late, so that the peer's worker processes do not load Keras.
    import keras

    import tf_freqrobust as fr

    layer = fr.layers.APR("sp", pair_probability=float(pair), seed=0)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.function(lambda images: layer(images, training=True), jit_compile=_XLA.value)

    import jax

    layer.build(None)
    state = [variable.value for variable in layer.non_trainable_variables]
    step = jax.jit(lambda state, images: layer.stateless_call([], state, images, training=True))

    def call(images: Any) -> Any:
        outputs, state[:] = step(state, images)
        return outputs.block_until_ready()

    return call


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(batch: int, size: int, pool: Any) -> str:
    """One row of the table. Both sides pair exactly 3 batches in 5, the recipe's 0.6."""
    from keras import ops

    pixels = np.random.default_rng(0).integers(0, 256, (batch, size, size, 3), dtype="uint8")
    images = ops.convert_to_tensor(pixels / 255, "float32")
    layers = {pair: _compiled_layer(pair) for pair in (False, True)}
    pairings = [True, False, True, False, True]
    shards = [(shard, pairings) for shard in np.array_split(pixels, _WORKERS.value)]
    sides: list[Callable[[], Any]] = [
        lambda: [layers[pair](images) for pair in pairings],
        lambda: _peer_work(pixels, pairings),
        lambda: pool.starmap(_peer_work, shards, chunksize=1),
    ]
    _warm_up, *rounds = ([_seconds(side) for side in sides] for _ in range(_ROUNDS.value + 1))
    ours, serial, parallel = (
        batch * len(pairings) / statistics.median(times) for times in zip(*rounds, strict=True)
    )
    return (
        f"| {batch} images of {size} px | {ours:,.0f} | {serial:,.0f} ({ours / serial:.1f}x) "
        f"| {parallel:,.0f} ({ours / parallel:.1f}x) |"
    )


def main(_: list[str]) -> None:
    print(f"| Images/s | `APR` | Peer, 1 process | Peer, {_WORKERS.value} processes |")
    print("|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(_WORKERS.value) as pool:
        for case in _CASES.value:
            batch, size = (int(number) for number in case.split("x"))
            print(measure(batch, size, pool), flush=True)


if __name__ == "__main__":
    app.run(main)
