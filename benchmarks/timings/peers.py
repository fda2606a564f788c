"""Sets the peers up on a subject, for the rows that share them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import torch
import torch_port
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

import tf_freqrobust as fr
from timings.inputs import Subject


def port(subject: Subject, precision: str = "float32", trains: bool = False) -> torch.nn.Module:
    return torch_port.tuned_port(subject.model, subject.images, precision).requires_grad_(trains)


def torch_batches(subject: Subject, size: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    images, labels = torch_port.channels_first(subject.images), torch.tensor(subject.labels).long()
    return list(zip(images.split(size), labels.split(size), strict=True))


def art_classifier(subject: Subject, module: torch.nn.Module, optimizer: Any = None) -> Any:
    from art.estimators.classification import PyTorchClassifier  # Slow to import.

    height, width, channels = subject.images.shape[1:]
    return PyTorchClassifier(
        module,
        torch.nn.CrossEntropyLoss(),
        (channels, height, width),
        subject.model.output_shape[-1],
        optimizer,
        clip_values=(0, 1),
        preprocessing=None,
        device_type="cpu",
    )


def art_pgd(classifier: Any, epsilon: float, attack: fr.attacks.PGD, batch_size: int) -> Any:
    from art.attacks.evasion import ProjectedGradientDescentPyTorch

    return ProjectedGradientDescentPyTorch(
        classifier,
        eps=epsilon,
        eps_step=epsilon * attack.relative_step,
        max_iter=attack.steps,
        num_random_init=1,
        batch_size=batch_size,
        verbose=False,
    )


def cleverhans_survivors(
    subject: Subject,
    attacked: Callable[..., Any],
    judge: Callable[..., Any],
    epsilon: float,
    attack: fr.attacks.PGD,
) -> int:
    """How many images `judge` gets right after CleverHans' PGD on the function `attacked`."""
    survivors, size = 0, subject.peer_batch_size
    for start in range(0, len(subject.images), size):
        images, labels = (array[start : start + size] for array in subject.data)
        found = projected_gradient_descent(
            attacked,
            tf.constant(images),
            epsilon,
            epsilon * attack.relative_step,
            attack.steps,
            np.inf,
            clip_min=0.0,
            clip_max=1.0,
            y=tf.constant(labels),
            rand_init=True,
        )
        survivors += int((np.argmax(judge(found), axis=1) == labels).sum())
    return survivors
