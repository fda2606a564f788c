"""Trains small CNNs on Fashion-MNIST at L-inf 0.1, and attacks them with PGD-50.

    python benchmarks/fashion_training.py --train=train.npz --test=test.npz --output_dir=runs

The data is any source of `fr.data.load`. The script fails if the PGD-trained model keeps less than
68% or the standard one 10% or more.
"""

import time
from pathlib import Path

from absl import app, flags

import tf_freqrobust as fr

TRAIN = flags.DEFINE_string("train", "fashion_mnist", "The 60,000 training images.")
TEST = flags.DEFINE_string("test", "fashion_mnist", "The 10,000 test images.")
OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Gets a run for each method.", required=True)
METHODS = flags.DEFINE_list("methods", "standard,pgd,free", "Which of the three to run.")

THREAT = fr.Threat("linf", 0.1)
SETTINGS = {
    "standard": {"epochs": 4},
    "pgd": {"epochs": 3, "attack_steps": 5, "relative_step": 0.4},
    "free": {"epochs": 3, "replays": 4},
}
BOUNDS = {"standard": (0.0, 0.1), "pgd": (0.68, 1.0)}


def main(_: list[str]) -> None:
    train, test = fr.data.load(TRAIN.value, "train"), fr.data.load(TEST.value, "test")
    for method in METHODS.value:
        recipe = fr.training.Recipe(
            threat=THREAT,
            method=method,
            optimizer="adam",
            learning_rate=0.004,
            schedule="triangular",
            weight_decay=0,
            **SETTINGS[method],
        )
        start = time.process_time()
        outcome = fr.training.train(
            fr.models.small_cnn, train, recipe, Path(OUTPUT_DIR.value, method)
        )
        seconds = time.process_time() - start
        attack = fr.attacks.PGD(steps=50, relative_step=0.1)
        result = fr.evaluate(fr.models.load(outcome.model_path), test, THREAT, attack)
        print(
            f"{method}: {result.clean_accuracy:.1%} clean, {result.robust_accuracy:.1%} under "
            f"PGD-50, of {len(test)} images; {seconds:.0f} CPU seconds of training"
        )
        low, high = BOUNDS.get(method, (0.0, 1.0))
        if not low <= result.robust_accuracy < high:
            raise SystemExit(f"Expected {method} to keep from {low:.0%} to below {high:.0%}.")


if __name__ == "__main__":
    app.run(main)
