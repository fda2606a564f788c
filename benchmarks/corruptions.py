"""Compares the generated corruptions with the `imagecorruptions-imaug` package's, at 224 px.

    pip install imagecorruptions-imaug
    python benchmarks/corruptions.py --data=PHOTOS --measure=change|speed|error

`change` is the root mean square change of a pixel, in grey levels. `speed` is milliseconds an
image. `error` is that of the pretrained ResNet-18, and needs ImageNet's class folders.
"""

import time
from collections.abc import Callable

import imagecorruptions
import numpy as np
from absl import app, flags

from tf_freqrobust import corruptions, data

DATA = flags.DEFINE_string("data", None, "A folder of photographs.", required=True)
MEASURE = flags.DEFINE_enum("measure", "change", ["change", "speed", "error"], "What to compare.")
COUNT = flags.DEFINE_integer("count", 200, "How many of the photographs, drawn at random.")
NAMES = flags.DEFINE_list("corruptions", list(corruptions.NAMES), "Which corruptions.")
SEVERITIES = flags.DEFINE_list("severities", list("12345"), "Which severities.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "A timing is the best of this many.")

Corrupt = Callable[[np.ndarray, str, int], np.ndarray]


def peer(images: np.ndarray, name: str, severity: int) -> np.ndarray:
    return np.stack(
        [imagecorruptions.corrupt(image, severity, corruption_name=name) for image in images]
    )


def one_thread(images: np.ndarray, name: str, severity: int) -> np.ndarray:
    return corruptions.corrupt(images, name, severity, threads=1)


def compare(images: np.ndarray, severities: list[int], figure: Callable[..., float]) -> None:
    """Prints `figure(corrupted images)` as ours / the peer's, for each case."""
    print_row("ours / peer", *map(str, severities), "mean")
    means = []
    for name in NAMES.value:
        pairs = [
            [figure(corrupt(images, name, severity)) for corrupt in (corruptions.corrupt, peer)]
            for severity in severities
        ]
        means.append(np.mean(pairs, axis=0))
        print_row(name, *(f"{ours:.1f} / {theirs:.1f}" for ours, theirs in [*pairs, means[-1]]))
    print_row("all", *[""] * len(severities), "{:.1f} / {:.1f}".format(*np.mean(means, axis=0)))


def compare_speed(images: np.ndarray, severities: list[int]) -> None:
    def milliseconds(corrupt: Corrupt, name: str) -> float:
        start = time.perf_counter()
        for severity in severities:
            corrupt(images, name, severity)
        return 1000 * (time.perf_counter() - start) / (len(images) * len(severities))

    def report(name: str, times: np.ndarray) -> None:
        ratios = (f"{times[0] / ours:.1f}x" for ours in times[1:])
        print_row(name, *(f"{value:.2f}" for value in times), *ratios)

    print_row("ms an image", "peer", "one thread", "all cores", "one thread", "all cores")
    contenders = peer, one_thread, corruptions.corrupt
    best = []
    for name in NAMES.value:
        for corrupt in contenders:  # Compiles the peer's Numba code and fills our tables.
            for severity in severities:
                corrupt(images[:1], name, severity)
        rounds = [[milliseconds(each, name) for each in contenders] for _ in range(ROUNDS.value)]
        best.append(np.min(rounds, axis=0))
        report(name, best[-1])
    report("all", np.mean(best, axis=0))


def print_row(*cells: str) -> None:
    print(f"| {cells[0]:18}", *(f"{cell:>11}" for cell in cells[1:]), sep=" | ", end=" |\n")


def main(_: list[str]) -> None:
    labelled = MEASURE.value == "error"
    source = data.load(DATA.value, image_size=224, resize="imagenet", labelled=labelled)
    source = source.subset(COUNT.value)
    images, severities = source.pixels(), [int(severity) for severity in SEVERITIES.value]
    np.random.seed(0)  # noqa: NPY002 (the peer draws from NumPy's global generator)
    if MEASURE.value == "speed":
        compare_speed(images, severities)
    elif MEASURE.value == "change":
        clean = images.astype(np.float32)
        compare(images, severities, lambda changed: np.sqrt(np.square(changed - clean).mean()))
    else:
        from tf_freqrobust import models  # Keras' threads would disturb the timings.

        model = models.resnet18(weights="imagenet")

        def error(changed: np.ndarray) -> float:
            logits = model.predict(changed / np.float32(255), verbose=0)
            return 100 * np.mean(logits.argmax(axis=1) != source.labels)

        compare(images, severities, error)


if __name__ == "__main__":
    app.run(main)
