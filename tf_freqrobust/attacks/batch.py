"""The attack inside a training step: tensors in and out, and every step on every example."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.attacks.losses import cross_entropy_odds
from tf_freqrobust.attacks.pgd import FGSM, PGD
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.runner import Runner
from tf_freqrobust.threat import Geometry, Threat

_PGD = PGD()
_EXAMINED_IMAGES = 8


def attack_batch(
    model: keras.Model,
    images: Tensor,
    labels: Tensor,
    threat: Threat,
    attack: PGD | FGSM = _PGD,
    seed: int | keras.random.SeedGenerator | Tensor | None = None,
) -> Tensor:
    """Adversarial images for your own `train_step`, eager or compiled. The trainers do the same.

    The attack takes every step on every example, with the model in inference mode, and no gradient
    flows back through it. The model is examined and its gradient repaired as in `evaluate`, on
    noise, since a step's images have no values while it is traced.

    Args:
        model: A built Keras classifier. On JAX, call this inside a `keras.StatelessScope` that
            holds the step's values of its variables.
        images: A batch in the threat's `value_range`, with a known height, width and depth.
        labels: Class indices shaped (n,) or (n, 1), or one-hot or soft rows.
        threat: What the adversary may do, with any `band` or `gradient_band`.
        attack: A `PGD` or an `FGSM`.
        seed: Of the random starts. A `SeedGenerator` gives new ones at each call. With None they
            are drawn from the images themselves, and so differ from batch to batch.

    >>> model = keras.Sequential([keras.Input((1, 1, 2)), keras.layers.Flatten()])
    >>> attacked = attack_batch(model, np.full((1, 1, 1, 2), 0.5), [0], fr.Threat("linf", 0.25))
    >>> np.ravel(attacked).tolist()
    [0.25, 0.75]
    """
    check_runs_in_step("attack", attack)
    if not isinstance(threat, Threat):
        raise ValueError(f"`threat` must be such as fr.Threat('linf', 8 / 255). Got {threat!r}.")
    images, labels = (
        ops.cast(ops.convert_to_tensor(images), "float32"),
        ops.convert_to_tensor(labels),
    )
    shape = tuple(images.shape[1:])
    if len(shape) != 3 or None in shape:
        raise ValueError(
            "`images` must have a known shape of (batch, height, width, channels). Got "
            f"{tuple(images.shape)}. Resize them to one size in the input pipeline."
        )
    noise = np.random.default_rng(0).uniform(*threat.value_range, (_EXAMINED_IMAGES, *shape))
    runner = Runner(model, threat=threat, progress=False)
    backend.outside_trace(model, lambda: runner.examine(noise))
    geometry = runner.training_geometry(threat)
    classifier = runner.gradient.routes[0].replace(model=runner.model).single_draw

    is_one_hot = len(labels.shape) == 2 and labels.shape[1] != 1
    labels = ops.cast(labels, "float32") if is_one_hot else ops.reshape(labels, (-1,))
    seed = _seed_tensor(seed, images)
    return backend.in_graph(
        lambda *batch: attack_examined(classifier, geometry, attack, *batch), images, labels, seed
    )


def attack_examined(
    classifier: Classifier,
    geometry: Geometry,
    attack: PGD | FGSM,
    images: Tensor,
    labels: Tensor,
    seed: Tensor,
) -> Tensor:
    """`attack_batch` for a model that has been examined."""
    return attack.ascend(classifier, geometry, images, cross_entropy_odds(labels), seed)


def runs_in_step(attack: Any) -> bool:
    """Whether the attack can take every step on every example, on any loss that it is given."""
    is_plain_pgd = isinstance(attack, PGD) and attack.loss == "ce" and not attack.target_classes
    return is_plain_pgd or isinstance(attack, FGSM)


def check_runs_in_step(name: str, attack: Any) -> None:
    if not runs_in_step(attack):
        raise ValueError(
            f"`{name}` runs inside the compiled step, so it must be a PGD or FGSM with the default "
            f"`loss` and `target_classes`. Received: {attack!r}."
        )


def _seed_tensor(seed: Any, images: Tensor) -> Tensor:
    if isinstance(seed, keras.random.SeedGenerator):
        return backend.next_seed(seed)
    if seed is None:
        return backend.seed_from(images)
    return backend.replica_seed(backend.as_seed(seed if getattr(seed, "shape", ()) else [seed, 0]))
