"""APR and the baselines of its paper by name, and how a trainer applies any of them."""

import dataclasses
from collections.abc import Callable

import keras
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.layers.apr import APR
from tf_freqrobust.layers.compiled_keras import AugMix, declare_xla_support
from tf_freqrobust.layers.value_range import check_value_range

ValueRange = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings that the papers change with the task."""

    pair_probability: float
    single_probability: float
    mixup_alpha: float
    crop_padding: int = 0


RECIPES = {
    "cifar": Recipe(pair_probability=0.6, single_probability=1.0, mixup_alpha=1.0),
    "imagenet": Recipe(pair_probability=0.5, single_probability=1.0, mixup_alpha=0.2),
    "adversarial": Recipe(pair_probability=0.16, single_probability=0.9, mixup_alpha=1.0),
}


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A name for reports, and a function of (value range, recipe, seed) that builds the layer."""

    label: str
    build: Callable[[ValueRange, Recipe, int | None], keras.Layer]


def _apr(mode: str) -> Augmentation:
    return Augmentation(
        f"APR-{mode.upper()}",
        lambda value_range, recipe, seed: APR(
            mode,
            value_range,
            recipe.pair_probability,
            recipe.single_probability,
            crop_padding=recipe.crop_padding,
            seed=seed,
        ),
    )


AUGMENTATIONS = {
    "apr_p": _apr("p"),
    "apr_s": _apr("s"),
    "apr_sp": _apr("sp"),
    "cutout": Augmentation(
        "Cutout",
        lambda value_range, _, seed: keras.layers.RandomErasing(
            factor=(1.0, 1.0),
            scale=(0.25, 0.25),
            fill_value=sum(value_range) / 2,
            value_range=value_range,
            seed=seed,
            dtype="float32",
        ),
    ),
    "mixup": Augmentation(
        "Mixup",
        lambda _, recipe, seed: keras.layers.MixUp(recipe.mixup_alpha, seed=seed, dtype="float32"),
    ),
    "cutmix": Augmentation(
        "CutMix",
        lambda _, __, seed: keras.layers.CutMix(factor=(1.0, 1.0), seed=seed, dtype="float32"),
    ),
    "augmix": Augmentation(
        "AugMix",
        lambda value_range, _, seed: AugMix(value_range, all_ops=False, seed=seed, dtype="float32"),
    ),
    "randaugment": Augmentation(
        "RandAugment (standing in for AutoAugment)",
        lambda value_range, _, seed: keras.layers.RandAugment(
            value_range, seed=seed, dtype="float32"
        ),
    ),
}


def create(
    name: str,
    value_range: ValueRange = (0, 1),
    seed: int | None = None,
    recipe: str = "cifar",
    crop_padding: int = 0,
) -> keras.Layer:
    """The layer of one of `AUGMENTATIONS`, set as in one of `RECIPES`.

    `crop_padding` is for APR alone, which can crop and flip between its two stages.

    >>> create("apr_sp", recipe="adversarial").pair_probability
    0.16
    """
    for argument, value, known in (("name", name, AUGMENTATIONS), ("recipe", recipe, RECIPES)):
        if value not in known:
            raise ValueError(f"`{argument}` must be one of {', '.join(known)}; got {value!r}.")
    settings = dataclasses.replace(RECIPES[recipe], crop_padding=crop_padding)
    layer = AUGMENTATIONS[name].build(check_value_range(value_range), settings, seed)
    if crop_padding and not isinstance(layer, APR):
        raise ValueError(f"`crop_padding` is for APR alone, got {name!r}. Crop in the pipeline.")
    return declare_xla_support(layer)


def mixes_labels(layer: keras.Layer) -> bool:
    """Whether the layer blends images of different classes, and so their labels."""
    known = isinstance(layer, keras.layers.MixUp | keras.layers.CutMix)
    return known or getattr(layer, "mixes_labels", False)


def keeps_clean(layer: keras.Layer) -> bool:
    """Whether the layer's paper trains on the clean images beside the augmented ones."""
    return isinstance(layer, APR) and "p" in layer.mode


def augment_batch(
    layer: keras.Layer,
    images: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    classes: int | None = None,
    keep_clean: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Applies an augmentation layer to a training batch, and returns images, labels and weights.

    Labels keep their spelling, but a layer that `mixes_labels` returns (batch, `classes`) shares.
    `keep_clean` doubles the batch: the clean half, then the augmented one.
    """
    if mixes_labels(layer):
        labels = _as_shares(labels, classes)
        augmented = _mix(layer, images, labels, weights)
    elif isinstance(layer, APR):
        images, changed = layer.halves(images)
        augmented = changed, labels, weights
    else:
        augmented = layer(images, training=True), labels, weights
    if not keep_clean:
        return augmented
    images, labels, weights = (
        None if clean is None else ops.concatenate([clean, changed])
        for clean, changed in zip((images, labels, weights), augmented, strict=True)
    )
    return images, labels, weights


def _as_shares(labels: Tensor, classes: int | None) -> Tensor:
    if len(labels.shape) == 2 and labels.shape[1] != 1:
        return ops.cast(labels, "float32")
    if classes is None:
        raise ValueError("`classes` is needed to mix integer labels. Give it, or one-hot labels.")
    return ops.one_hot(ops.cast(ops.reshape(labels, (-1,)), "int32"), classes, dtype="float32")


def _mix(
    layer: keras.Layer, images: Tensor, shares: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if weights is None:
        mixed = layer({"images": images, "labels": shares}, training=True)
        return mixed["images"], mixed["labels"], None
    # Each source's label counts by its own weight, so a weight of 0 keeps it out of the loss.
    weighted = shares * ops.reshape(ops.cast(weights, "float32"), (-1, 1))
    mixed = layer({"images": images, "labels": weighted}, training=True)
    total = ops.sum(mixed["labels"], axis=1, keepdims=True)
    shares = ops.where(total > 0, ops.divide_no_nan(mixed["labels"], total), shares)
    return mixed["images"], shares, ops.reshape(total, ops.shape(weights))
