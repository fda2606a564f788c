"""Lets CleverHans' TF2 attacks run under a threat, with our checks on what they return."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_freqrobust.attacks.attack import Attack
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency import BandMix

_LARGEST_LEAD = 15.0


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class CleverHans(Attack):
    """Runs a function of `cleverhans.tf2.attacks`, given with its own options.

    The function sees images in [0, 1] and logits. Its `eps`, `norm`, `y`, `clip_min` and
    `clip_max` come from the threat and the data, and its gradients are filtered to the threat's
    band. What it returns is projected into the threat before the model judges it. Its random
    numbers are TensorFlow's own, so `keras.utils.set_random_seed` fixes them, and `seed` does not.

        attack = CleverHans(projected_gradient_descent, eps_iter=0.01, nb_iter=40)
    """

    function: Callable[..., Any]
    options: dict[str, Any]

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise ValueError("CleverHans' attacks need KERAS_BACKEND=tensorflow.")
        if taken := {"eps", "norm", "y", "clip_min", "clip_max", "targeted"} & set(options):
            raise ValueError(f"{sorted(taken)} come from the threat and the data. Leave them out.")
        object.__setattr__(self, "function", function)
        object.__setattr__(self, "options", options)

    def run(self, search: Search) -> None:
        import tensorflow as tf

        threat, classifier = search.threat, search.route.classifier
        if not search.plan.routes:
            return
        if isinstance(threat.gradient_band, BandMix):
            raise ValueError("CleverHans' attacks cannot mix bands. Use PGD() for a BandMix.")
        bands = [band for band in (threat.gradient_band, threat.band) if band is not None]
        low, span = threat.value_range[0], threat.value_range[1] - threat.value_range[0]

        # A graph, since only there can the logits be found and their gradient repaired.
        logits = tf.function(
            lambda images: _unsaturated(classifier.repaired_logits(low + span * images)),
            reduce_retracing=True,
        )

        @tf.custom_gradient
        def watched(images: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            def backward(gradient: Tensor) -> Tensor:
                search.spend(gradients=gradient.shape[0] or 0, forwards=-(gradient.shape[0] or 0))
                for band in bands:
                    gradient = band.filter(gradient)
                return gradient

            search.spend(forwards=images.shape[0] or 0)
            return tf.identity(images), backward

        accepted, size = inspect.signature(self.function).parameters, search.runner.batch_size
        for rows in np.split(survivors := search.survivors, range(size, len(survivors), size)):
            clean = (search.images[rows] - low) / span
            known = {
                "eps": threat.epsilon,
                "norm": search.geometry.norm.order,
                "y": tf.constant(search.labels[rows]),
                "clip_min": 0.0,
                "clip_max": 1.0,
                "sanity_checks": False,  # Theirs fail on current NumPy, and ours have run.
            }
            options = {name: known[name] for name in known if name in accepted} | self.options
            found = self.function(lambda x: logits(watched(x)), tf.constant(clean), **options)
            search.submit(rows, (np.asarray(found) - clean) * span)

    def __str__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"CleverHans({getattr(self.function, '__name__', self.function)}{options})"


def _unsaturated(logits: Tensor) -> Tensor:
    """Scales down a lead so large that the gradient of CleverHans' cross-entropy rounds to zero."""
    top = ops.stop_gradient(ops.top_k(logits, 2)[0])
    return logits / ops.maximum((top[:, :1] - top[:, 1:]) / _LARGEST_LEAD, 1.0)
