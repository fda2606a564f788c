"""From plain values, named as the flags are, to the library's threats, recipes and layers.

The commands and the studies share these. A value that is missing or None takes its default.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from .input_flags import MODELS

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.data import Source

Values = Mapping[str, Any]

ATTACKS = {"triage": "Triage", "autoattack": "AutoAttack", "apgd": "APGD", "pgd": "PGD"}
ATTACKS |= {"fgsm": "FGSM", "fab": "FAB", "square": "Square"}
RESTRICTIONS = ("band", "gradient_band", "mix_lambda", "unequal")
_DEFAULT_EPSILON = {"linf": 8 / 255, "l2": 0.5}


def threat(values: Values) -> fr.Threat:
    given = {name: value for name, value in values.items() if value is not None}
    steering: dict[str, Any] = {
        "gradient_band": fr.Band.parse,
        "mix_lambda": fr.BandMix.low_high,
        "unequal": fr.BandMix.unequal,
    }
    if len(names := [name for name in steering if name in given]) > 1:
        raise ValueError(f"--{names[0]} and --{names[1]} both steer the gradient. Give only one.")
    norm = given.get("norm", "linf")
    return fr.Threat(
        norm,
        given.get("epsilon", _DEFAULT_EPSILON[norm]),
        band=fr.Band.parse(given["band"]) if "band" in given else None,
        gradient_band=steering[names[0]](given[names[0]]) if names else None,
    )


def recipe(values: Values) -> fr.training.Recipe:
    names = [field.name for field in dataclasses.fields(fr.training.Recipe)]
    settings = {name: values[name] for name in names if values.get(name) is not None}
    if settings.get("crop") == "none" or _apr_crops(values):
        del settings["crop"]
    # At SGD's usual rate, a network without batch norm often learns nothing under attack.
    has_batch_norm = values["model"] in MODELS and values["model"] != "small_cnn"
    settings.setdefault("optimizer", "sgd" if has_batch_norm else "adam")
    return fr.training.Recipe(threat=threat(values), **settings)


def network(values: Values, data: Source) -> keras.Model:
    given = {name: values[name] for name in ("width", "weights") if values.get(name)}
    return fr.models.BY_NAME[values["model"]](data.image_shape, data.classes, **given)


def augmentations(values: Values, data: Source) -> list[keras.Layer]:
    from tf_freqrobust.data.augmentation import default_padding

    layers, seed = [], values.get("seed", 0)
    if values.get("augment"):
        task = "imagenet" if values.get("crop") == "resized_crop" else "cifar"
        layer = fr.layers.augmentations.create(
            values["augment"],
            seed=seed,
            recipe=task if values["method"] == "standard" else "adversarial",
            crop_padding=default_padding(data.image_shape) if _apr_crops(values) else 0,
        )
        layers.append(layer)
    if values.get("drop_band"):
        band = fr.Band.parse(values["drop_band"])
        layers.append(fr.layers.RandomFrequencyDrop(band, values["drop_rate"], seed=seed + 1))
    return layers


def _apr_crops(values: Values) -> bool:
    """The paper crops between APR's two stages, so the layer does it and not the pipeline."""
    return values.get("crop") == "crop_flip" and values.get("augment") in ("apr_s", "apr_sp")
