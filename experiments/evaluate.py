"""Shows where a model is fragile, and writes a report.

Usage: freqrobust evaluate --model=FILE.keras --data=SOURCE --output_dir=DIR

By default it takes every measure that the model's size allows, each on a random sample that ends
in minutes. Each measure is saved as it ends. After a kill, the same command resumes.
"""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path
from typing import Any

import tf_freqrobust as fr

from . import input_flags, inputs, options, setups

REQUIRED = ("model", "data", "output_dir")
# The library's own list needs Keras. A test holds this one to it.
MEASURES = (
    *("clean", "adversarial", "confirmation", "bands", "vulnerability", "noise_gradients"),
    *("occlusion", "fourier_heatmap", "corruptions", "ood", "amplitude_phase", "epsilon_curve"),
    *("galleries", "grad_cam", "embedding"),
)
_ATTACK_SETTINGS = {"effort": "effort", "attack_steps": "steps", "restarts": "restarts"}


def define(add: options.Definer) -> None:
    input_flags.define_for_evaluation(add)
    options.define_output(add)
    add.parsed("measures", _measure_names, None, f"Some of: {', '.join(MEASURES)}. Or: all.")
    add.parsed(
        "samples",
        _sample_sizes,
        "",
        "Images for each measure: 500, all, or adversarial=all,bands=200. Default: from the "
        "model's size.",
    )
    options.define_threat(add)
    add.choice(
        "attack", setups.ATTACKS, "For adversarial, epsilon_curve and bands. Default: triage."
    )
    add.number("effort", "For triage: above 1 it searches harder.")
    add.count("attack_steps", "For pgd, apgd and fab.")
    add.count("restarts", "For pgd and apgd.")
    add.numbers("epsilons", "For epsilon_curve. Default: from a quarter to 1.5 times --epsilon.")
    add.text("bands", "For bands and galleries, with semicolons.", "0-15;16-31;32-47;48-63")
    add.choice(
        "restrict",
        ("band", "gradient_band"),
        "What bands and vulnerability restrict: the perturbation, or as in the paper the gradient.",
        "band",
    )
    add.number("fail_under", "End with status 3 if robust accuracy is below this, such as 0.3.")
    add.boolean("allow_chance", "Go on where clean accuracy is no better than chance.")
    add.count("batch_size", "The most images in one pass. Default: from their size.")
    options.define_seed(add)
    options.define_strategy(add)
    add.check(["measures", "samples", "import_module"], _check_measure_names)


def _measure_names(text: str) -> list[str]:
    """In one order, so that the same measures make the same run."""
    names = set(options.parts(text.lower()) or [text])
    known = [name for name in MEASURES if name in names]
    return ["all"] if names - set(known) == {"all"} else known + sorted(names - set(known))


def _sample_sizes(text: str) -> dict[str, int]:
    """By measure, with "" for the others."""
    pairs = (part.lower().rpartition("=") for part in options.parts(text))
    return {name: sys.maxsize if size == "all" else options.whole(size) for name, _, size in pairs}


def _check_measure_names(values: dict[str, Any]) -> None:
    if not values["import_module"]:  # A module may add measures, and then the library checks.
        for name in [*(values["measures"] or ()), *filter(None, values["samples"])]:
            options.chosen(name, [*MEASURES, "all"])


def run(call: options.Call) -> None:
    flags, strategy = call.flags, options.strategy(call)
    with call.directory(writes=fr.distribute.is_chief(strategy)) as directory, strategy.scope():
        threat, attack = setups.threat(call.pick(*flags)), _attack(call)
        bands = [fr.Band.parse(band) for band in options.parts(flags.bands, ";") or [flags.bands]]
        loaded, record, hashes = inputs.for_evaluation(call)
        directory.claim(call.settings("batch_size", "fail_under", **hashes))
        directory.provenance |= record
        if training_data := _training_data_beside(flags.data):
            directory.provenance["training_data"] = training_data
        print(inputs.describe(loaded["data"]))
        try:
            fr.assess(
                **loaded,
                **call.pick(
                    "measures", "samples", "restrict", "seed", "allow_chance", "batch_size"
                ),
                fail_under=flags.fail_under,
                threat=threat,
                attack=attack,
                bands=bands,
                epsilons=flags.epsilons or (),
                output_dir=directory,
            )
        except fr.errors.AtChance as error:
            raise ValueError(
                f"{error}\nImages are read into [0, 1]. --value_range, --mean and --std, or "
                "--preprocess, then turn them into what the model expects. "
                "--class_names orders labels."
            ) from None


def _training_data_beside(data: str) -> str | None:
    """`photos/train` for `photos/test`, which the report's advice then trains on."""
    from tf_freqrobust.data.folders import SPLIT_OF_FOLDER

    path = Path(data)
    if SPLIT_OF_FOLDER.get(path.name.lower(), "train") == "train":
        return None
    for folder in sorted(path.expanduser().parent.glob("*/")):
        if SPLIT_OF_FOLDER.get(folder.name.lower()) == "train":
            return str(path.with_name(folder.name))
    return None


def _attack(call: options.Call) -> Any:
    """None leaves the choice to the library."""
    name, given = call.flags.attack or "triage", call.changed(_ATTACK_SETTINGS)
    if not (call.flags.attack or given):
        return None
    kind = getattr(fr.attacks, setups.ATTACKS[name])
    fields = {field.name for field in dataclasses.fields(kind) if field.init}
    if foreign := [flag for flag in given if _ATTACK_SETTINGS[flag] not in fields]:
        raise ValueError(f"--{foreign[0]} is not a setting of --attack={name}.")
    return kind(**{_ATTACK_SETTINGS[flag]: call.flags[flag].value for flag in given})
