"""Times the input pipelines beside the same work in TensorFlow's own operations.

python benchmarks/input_pipeline.py --photos=FOLDER_OF_JPEG_CLASS_FOLDERS
"""

import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags

from tf_freqrobust import data

PHOTOS = flags.DEFINE_string("photos", None, "Class folders of JPEG photographs.", required=True)
ROUNDS = flags.DEFINE_integer("rounds", 3, "Alternating rounds; the best of each is reported.")

AUTOTUNE = tf.data.AUTOTUNE
Pass = Callable[[], Iterable[Any]]


def compare(title: str, passes: dict[str, Pass]) -> None:
    best = dict.fromkeys(passes, 0.0)
    for _ in range(ROUNDS.value):
        for name, batches in passes.items():
            start = time.perf_counter()
            count = sum(len(labels) for _, labels in batches())
            best[name] = max(best[name], count / (time.perf_counter() - start))
    print(title, *(f"  {name}: {rate:,.0f} images/s" for name, rate in best.items()), sep="\n")


def mapped(rows: Any, labels: np.ndarray, prepare: Callable[[Any], Any], batch_size: int) -> Any:
    dataset = tf.data.Dataset.from_tensor_slices((rows, labels)).shuffle(len(labels))
    dataset = dataset.map(lambda row, label: (prepare(row), label), num_parallel_calls=AUTOTUNE)
    return dataset.batch(batch_size, drop_remainder=True).prefetch(AUTOTUNE)


def compare_training(title: str, batches: data.TrainingBatches, peer: Any) -> None:
    dataset = batches.dataset(epochs=1)
    compare(
        title,
        {"NumPy": lambda: batches.epoch(0), "tf.data": lambda: dataset, "tf.image": lambda: peer},
    )


def time_crop_flip() -> None:
    def crop_flip(image: Any) -> Any:
        image = tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), (32, 32, 3))
        return tf.cast(tf.image.random_flip_left_right(image), tf.float32) / 255

    pixels = np.random.default_rng(0).integers(0, 256, (20_000, 32, 32, 3), dtype=np.uint8)
    source = data.Source.from_arrays(pixels, np.zeros(len(pixels)))
    compare_training(
        "Pad, crop and flip, 32 px, in memory",
        data.TrainingBatches(source, 128, augment="crop_flip"),
        mapped(pixels, source.labels, crop_flip, 128),
    )


def time_resized_crop(files: list[Path]) -> None:
    def resized_crop(file: Any) -> Any:
        encoded = tf.io.read_file(file)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(encoded),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([corner[:2], size[:2]], axis=0)
        image = tf.io.decode_and_crop_jpeg(encoded, window, channels=3)
        image = tf.image.resize(image, (224, 224), antialias=True)
        return tf.image.random_flip_left_right(image) / 255

    compare_training(
        "Random resized crop, 224 px, from JPEG files",
        data.TrainingBatches(data.load(PHOTOS.value, "train", 224), 32, augment="resized_crop"),
        mapped([os.fspath(file) for file in files], np.zeros(len(files)), resized_crop, 32),
    )


def time_growth(files: list[Path]) -> None:
    print("Streaming a folder at 224 px")
    with tempfile.TemporaryDirectory() as root:
        for copies in (1, 10):
            for copy in range(copies):
                folder = Path(root, str(copies), str(copy))
                folder.mkdir(parents=True)
                for number, file in enumerate(files[:200]):
                    shutil.copy(file, folder / f"{number}.jpg")
            start = time.perf_counter()
            source = data.load(Path(root, str(copies)), image_size=224, resize="imagenet")
            count = sum(len(labels) for _, labels in data.stream(source, 32))
            seconds = time.perf_counter() - start
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # KiB on Linux
            print(f"  {count:,} images: {seconds:.2f} s, the process's peak memory {peak:.0f} MiB")


def main(_: list[str]) -> None:
    files = sorted(Path(PHOTOS.value).rglob("*.[jJ][pP]*[gG]"))
    time_growth(files)  # first, while the peak memory is still its own
    time_crop_flip()
    time_resized_crop(files)


if __name__ == "__main__":
    app.run(main)
