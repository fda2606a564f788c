"""One counted and timed evaluation, by an attack of ours or by the reference AutoAttack."""

import time
from typing import Any, NamedTuple

import keras
import numpy as np
import pyautoattack
import torch
import torch_port

import tf_freqrobust as fr


class Outcome(NamedTuple):
    robust: np.ndarray
    gradients: int
    forwards: int
    seconds: float


def ours(
    model: keras.Model, data: Any, threat: fr.Threat, attack: fr.attacks.Attack, **options: Any
) -> Outcome:
    start = time.perf_counter()
    result = fr.evaluate(model, data, threat, attack, progress=False, **options)
    seconds = time.perf_counter() - start
    return Outcome(result.robust, result.gradient_passes, result.forward_passes, seconds)


def reference(model: keras.Model, data: Any, threat: fr.Threat, batch_size: int) -> Outcome:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    port = torch_port.tuned_port(model, data[0], device=device).requires_grad_(False)
    images = torch_port.channels_first(data[0]).to(device)
    labels = torch.tensor(data[1], dtype=torch.long, device=device)
    passes = {True: 0, False: 0}

    def count(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        passes[inputs[0].requires_grad and torch.is_grad_enabled()] += len(inputs[0])

    hook = port.register_forward_pre_hook(count)
    norm = {"linf": "Linf", "l2": "L2"}[threat.norm]
    suite = pyautoattack.AutoAttack(port, norm=norm, eps=threat.epsilon, seed=0, device=device)
    start = time.perf_counter()
    attacked, _ = suite.run_standard_evaluation(images, labels, batch_size=batch_size)
    seconds = time.perf_counter() - start
    hook.remove()
    robust = (port(attacked).argmax(1) == labels) & (port(images).argmax(1) == labels)
    return Outcome(robust.cpu().numpy(), passes[True], passes[False], seconds)
