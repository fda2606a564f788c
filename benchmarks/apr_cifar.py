"""Trains with and without APR, and measures clean error, corruption error and OOD detection.

    python benchmarks/apr_cifar.py --train=train.npz --test=test.npz --output_dir=DIR

Some classes are left out of training, and their test images are the unknown ones. The same command
resumes an interrupted run. Each figure is the last epoch's, averaged over the seeds.
"""

import hashlib
from pathlib import Path

import numpy as np
from absl import app, flags

import tf_freqrobust as fr
from tf_freqrobust.evaluation import ood
from tf_freqrobust.layers import augmentations

_TRAIN = flags.DEFINE_string("train", None, "The training images: any source.", required=True)
_TEST = flags.DEFINE_string("test", None, "The test images: any source.", required=True)
_OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Gets a folder a run.", required=True)
_METHODS = flags.DEFINE_list(
    "methods", ["standard", "apr_p", "apr_s", "apr_sp"], "`standard`, or names of `--augment`."
)
_MODEL = flags.DEFINE_enum("model", "resnet18", list(fr.models.BY_NAME), "The classifier.")
_WIDTH = flags.DEFINE_integer("width", 16, "Its width; 0 is the model's own default.")
_EPOCHS = flags.DEFINE_integer("epochs", 30, "The paper trains for 200.")
_SEEDS = flags.DEFINE_list("seeds", ["0"], "One run of each method for each seed.")
_LEARNING_RATE = flags.DEFINE_float("learning_rate", 0.1, "The first rate.")
_PRECISION = flags.DEFINE_enum("precision", "float32", fr.training.PRECISIONS, "For training.")
_UNKNOWN = flags.DEFINE_list("unknown_classes", ["2", "5", "7", "8"], "The labels held out.")
_TRAIN_SIZE = flags.DEFINE_integer("train_size", None, "A random subset; by default all.")
_TEST_SIZE = flags.DEFINE_integer("test_size", None, "Known and unknown images each; or all.")
_CORRUPTED_SIZE = flags.DEFINE_integer("corrupted_size", 1000, "Images for each of the 75 cases.")

_COLUMNS = [
    *("Clean error", "Corruption error"),
    *("AUROC (probability)", "AUROC (logit)", "OSCR (probability)", "OSCR (logit)"),
]


def _at_most(source: fr.data.Source, count: int | None) -> fr.data.Source:
    return source if count is None or count >= len(source) else source.subset(count, 0)


def train(method: str, seed: int, data: fr.data.Source, directory: Path) -> Path:
    """The paper's CIFAR recipe, with its schedule scaled to the epochs. Returns the last model."""
    is_apr = method.startswith("apr")
    recipe = fr.training.Recipe(
        threat=fr.Threat("linf", 8 / 255),
        method="standard",
        epochs=_EPOCHS.value,
        learning_rate=_LEARNING_RATE.value,
        nesterov=True,
        schedule="piecewise",
        milestones=sorted({int(_EPOCHS.value * share) for share in (0.3, 0.6, 0.8, 0.95)} - {0}),
        decay_factor=0.2,
        crop=None if is_apr else "crop_flip",
        precision=_PRECISION.value,
        validation_size=min(256, len(data) // 10),
        validation_steps=2,
        seed=seed,
    )
    build = fr.models.BY_NAME[_MODEL.value]
    outcome = fr.training.train(
        lambda: build(data.image_shape, data.classes, width=_WIDTH.value or None),
        data,
        recipe,
        directory,
        augment=None
        if method == "standard"
        else lambda: augmentations.create(method, seed=seed, crop_padding=4 * is_apr),
        settings={"model": _MODEL.value},
    )
    return outcome.last_path


def measure(model_path: Path, known: fr.data.Source, unknown: fr.data.Source) -> list[float]:
    """One figure for each of `_COLUMNS`. Results are kept beside the model, by test data."""
    corrupted = _at_most(known, _CORRUPTED_SIZE.value)
    origins = repr([source.provenance for source in (known, unknown, corrupted)])
    directory = model_path.parent / f"measured_{hashlib.sha256(origins.encode()).hexdigest()[:8]}"
    results = fr.results.load(directory) if directory.exists() else {}
    if not {"ood", "corruptions"} <= results.keys():
        model = fr.models.load(model_path)
        fr.evaluate_ood(model, known, unknown, allow_chance=True).save(directory)
        fr.evaluate_corruptions(model, corrupted, allow_chance=True).save(directory)
        results = fr.results.load(directory)
    return [
        1 - results["ood"].summary["in-distribution accuracy"],
        results["corruptions"].summary["mean error"],
        *results["ood"].values[:, ood.METRICS.index("AUROC")],
        *results["ood"].values[:, ood.METRICS.index("OSCR")],
    ]


def _cell(over_seeds: np.ndarray) -> str:
    spread = f" ± {100 * over_seeds.std(ddof=1):.1f}" if len(over_seeds) > 1 else ""
    return f"{100 * over_seeds.mean():.1f}{spread}"


def main(_: list[str]) -> None:
    labels = {"standard": "Standard"}
    labels |= {name: each.label for name, each in augmentations.AUGMENTATIONS.items()}
    if wrong := set(_METHODS.value) - set(labels):
        raise app.UsageError(f"--methods takes {', '.join(labels)}; got {', '.join(wrong)}.")
    training, test = fr.data.load(_TRAIN.value, "train"), fr.data.load(_TEST.value, "test")
    held_out = [int(label) for label in _UNKNOWN.value]
    kept = [label for label in range(training.classes) if label not in held_out]
    training = _at_most(training.select_classes(kept), _TRAIN_SIZE.value)
    known, unknown = (
        _at_most(test.select_classes(part), _TEST_SIZE.value) for part in (kept, held_out)
    )

    figures: dict[str, list[list[float]]] = {method: [] for method in _METHODS.value}
    for seed in map(int, _SEEDS.value):
        for method, rows in figures.items():
            directory = Path(_OUTPUT_DIR.value) / f"{method}_seed{seed}"
            rows.append(measure(train(method, seed, training, directory), known, unknown))
            print(directory.name, *(f"{100 * figure:.2f}" for figure in rows[-1]), flush=True)

    print(
        f"\n{_MODEL.value} (width {_WIDTH.value or 'default'}), {_EPOCHS.value} epochs, seeds "
        f"{', '.join(_SEEDS.value)}; {len(training):,} images of {len(kept)} classes for training "
        f"and validation; {len(known):,} known and {len(unknown):,} unknown test images; generated "
        f"corruptions of {min(len(known), _CORRUPTED_SIZE.value):,} images. Percent; ± is the "
        "standard deviation over seeds.\n"
    )
    print("| Training |", " | ".join(_COLUMNS), "|")
    print("|---" * (len(_COLUMNS) + 1) + "|")
    for method, rows in figures.items():
        print(f"| {labels[method]} |", " | ".join(map(_cell, np.transpose(rows))), "|")


if __name__ == "__main__":
    app.run(main)
