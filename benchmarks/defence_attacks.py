"""The attacks that Triage is compared with on a defence, and the one judge of all their images."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyautoattack
import tensorflow as tf
import torch
from defence_models import CLASSES, SHAPE, Defence, Surrogate

IMAGES = tf.TensorSpec((None, *SHAPE))
STEPS, TARGETS = 100, 5
GRADIENT_DRAWS, VERDICT_DRAWS = 10, 201
UNTARGETED = -1


def judge(defence: Defence) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Says which images the model gets right: a random model, in most of its draws."""
    predict = tf.function(lambda images: defence.model(images), input_signature=[IMAGES])
    draws = VERDICT_DRAWS if defence.random else 1

    def is_right(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        answers = np.array([predict(images).numpy().argmax(axis=1) for _ in range(draws)])
        return (answers == labels).mean(axis=0) > 0.5

    return is_right


def reference(
    defence: Defence, images: np.ndarray, labels: np.ndarray, epsilon: float
) -> np.ndarray:
    """The reference AutoAttack, given the model's own gradient, or zero where it has none."""
    predict = tf.function(lambda points: defence.model(points), input_signature=[IMAGES])

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, points: torch.Tensor) -> torch.Tensor:
            context.points = tf.constant(points.detach().permute(0, 2, 3, 1).numpy())
            # The tape keeps a random model's draw for the backward pass.
            with tf.GradientTape() as context.tape:
                if context.needs_input_grad[0]:
                    context.tape.watch(context.points)
                context.scores = predict(context.points)
            return torch.tensor(context.scores.numpy())

        @staticmethod
        def backward(context: Any, upstream: torch.Tensor) -> torch.Tensor:
            gradient = context.tape.gradient(
                context.scores, context.points, tf.constant(upstream.numpy()), "zero"
            )
            return torch.tensor(gradient.numpy()).permute(0, 3, 1, 2).contiguous()

    version = "rand" if defence.random else "standard"
    suite = pyautoattack.AutoAttack(Bridge.apply, norm="Linf", eps=epsilon, seed=0, version=version)
    attacked, _ = suite.run_standard_evaluation(
        torch.tensor(images).permute(0, 3, 1, 2).contiguous(), torch.tensor(labels).long()
    )
    return attacked.permute(0, 2, 3, 1).numpy()


def by_hand(defence: Defence, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """PGD with momentum through each surrogate: untargeted, then toward the likeliest classes."""
    is_right, random = judge(defence), np.random.default_rng(0)
    attacked, standing = images.copy(), is_right(images, labels)
    low, high = (images - epsilon).clip(0, 1), (images + epsilon).clip(0, 1)
    draws = GRADIENT_DRAWS if defence.random else 1
    for surrogate in defence.surrogates:
        gradient = margin_gradient(surrogate)
        logits = np.sum(tf.nest.flatten(surrogate(tf.constant(images))), axis=0)
        logits[np.arange(len(labels)), labels] = -np.inf
        likeliest = np.argsort(-logits, axis=1)[:, :TARGETS].astype("int32")
        for targets in np.full_like(labels, UNTARGETED), *likeliest.T:
            rows = np.flatnonzero(standing)
            points = random.uniform(low, high).astype("float32")
            momentum = np.zeros_like(points)
            for step in range(STEPS):
                if not len(rows):
                    break
                aimed = points[rows], labels[rows], targets[rows]
                ascent = sum(gradient(*aimed).numpy() for _ in range(draws))
                ascent /= np.abs(ascent).mean(axis=(1, 2, 3), keepdims=True) + 1e-20
                momentum[rows] = 0.75 * momentum[rows] + ascent
                size = epsilon * (0.02 + 0.5 * (1 - step / STEPS) ** 2)
                points = (points + size * np.sign(momentum)).clip(low, high)
                # A random model's verdict is dear, and a narrow win might not survive new draws.
                if not defence.random or step == STEPS - 1:
                    broken = rows[~is_right(points[rows], labels[rows])]
                    attacked[broken], standing[broken] = points[broken], False
                    rows = np.flatnonzero(standing)
    return attacked


def margin_gradient(surrogate: Surrogate) -> Callable[..., tf.Tensor]:
    """Of the target's lead over the label. Among several networks, the least fooled weighs most."""
    classes = tf.TensorSpec((None,), tf.int32)

    @tf.function(input_signature=[IMAGES, classes, classes])
    def gradient(points: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        label = tf.one_hot(labels, CLASSES)
        rivals = tf.where(targets[:, None] == UNTARGETED, 1 - label, tf.one_hot(targets, CLASSES))
        with tf.GradientTape() as tape:
            tape.watch(points)
            logits = tf.stack(tf.nest.flatten(surrogate(points)))
            rival = tf.reduce_max(tf.where(rivals > 0, logits, -np.inf), axis=2)
            margins = rival - tf.reduce_sum(label * logits, axis=2)
            soft_minimum = -tf.reduce_logsumexp(-10 * margins, axis=0)
        return tape.gradient(soft_minimum, points)

    return gradient
