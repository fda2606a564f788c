"""Trains four small models on the embedded images, and compares their robustness.

Usage: freqrobust demo --output_dir=DIR

A standard, a Free, a lambda-mixed and an APR model are each attacked in four bands and in none,
and tested on corrupted images. It needs no network, and takes about a minute on two cores.
"""

from __future__ import annotations

import functools
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from . import options, train

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.data import Source
    from tf_freqrobust.reporting.advice import Step
    from tf_freqrobust.results import Result
    from tf_freqrobust.results.directory import RunDirectory

REQUIRED = ("output_dir",)
EPSILON, MIX_LAMBDA = 0.1, 0.3


def define(add: options.Definer) -> None:
    options.define_output(add, "runs/demo")
    options.define_seed(add)


def run(call: options.Call) -> None:
    from tf_freqrobust.reporting.publishing import publish

    written = [f"{name}/{file}" for name in _trainings() for file in (*train.WRITTEN, "results/*")]
    with call.directory(written) as directory:
        directory.claim(call.settings())
        _train_and_measure(directory, call.flags.seed)
        runs = {name: fr.results.load(directory.path / name) for name in _trainings()}
        title = "Four ways to train a small CNN on Fashion-MNIST"
        print(publish(directory, runs, title, steps=[_next_step(Path(call.flags.output_dir))]))


def _next_step(folder: Path) -> Step:
    from tf_freqrobust.reporting.advice import Step

    flags = [f"--model={folder / 'standard' / 'model.keras'}", "--data=sample"]
    flags += [f"--epsilon={EPSILON}", f"--output_dir={folder / 'standard' / 'evaluate'}"]
    return Step(
        "See where one model is fragile.",
        "This writes the full report of the standard model, with the commands that harden it. For a"
        " model of your own, change --model and --data, and choose an --epsilon.",
        shlex.join(["freqrobust", "evaluate", *flags]),
    )


def _train_and_measure(directory: RunDirectory, seed: int) -> None:
    data, test = fr.data.load("sample", "train"), fr.data.load("sample", "test")
    print(f"Fashion-MNIST: {len(data):,} training and {len(test):,} test images.", flush=True)
    # Each model's weights go into this one in turn, so that the attacks are compiled once.
    examined = fr.models.small_cnn(data.image_shape, data.classes)
    for name, settings in _trainings().items():
        if directory.finished(name):
            print(f"{name}: already done.")
            continue
        start = time.perf_counter()
        print(f"\nTraining the {name} model.", flush=True)
        outcome = _train(data, directory.path / name, seed, **settings)
        examined.set_weights(fr.models.load(outcome.model_path).get_weights())
        directory.finish(name, _measure(examined, test, seed), folder=name)
        print(f"Trained and measured in {time.perf_counter() - start:.0f} s.", flush=True)


def _trainings() -> dict[str, dict[str, Any]]:
    threat = fr.Threat("linf", EPSILON)
    mixed = threat.replace(gradient_band=fr.BandMix.low_high(MIX_LAMBDA))
    free = {"method": "free", "replays": 4, "epochs": 5}
    standard = {"method": "standard", "threat": threat, "epochs": 5}
    return {
        "standard": standard,
        "free": {"threat": threat, **free},
        "lambda_mixed": {"threat": mixed, **free},
        "apr": {"augment": lambda: fr.layers.APR("sp"), **standard},
    }


def _train(data: Source, folder: Path, seed: int, augment: Any = None, **settings: Any) -> Any:
    recipe = fr.training.Recipe(
        optimizer="adam",
        batch_size=64,
        validation_size=256,
        validation_steps=10,
        seed=seed,
        **settings,
    )
    build = functools.partial(fr.models.small_cnn, data.image_shape, data.classes)
    return fr.training.train(build, data, recipe, folder, augment=augment)


def _measure(model: keras.Model, test: Source, seed: int) -> list[Result]:
    threat = fr.Threat("linf", EPSILON)
    return [
        fr.evaluate(model, test, threat, seed=seed),
        fr.analysis.band_vulnerability(model, test, threat, fr.attacks.PGD(), seed=seed),
        fr.evaluate_corruptions(model, test, seed=seed),
    ]
