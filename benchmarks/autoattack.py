"""Triage and our AutoAttack beside the reference AutoAttack, on the same weights and images.

    python benchmarks/autoattack.py --models=a.keras,b.keras --data=test.npz --threats=linf:0.1,l2:1

Each of ours starts from a freshly loaded model, so its time includes tracing and compilation.
Needs `torch` and `pyautoattack`.
"""

import fractions
import time
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import pyautoattack
import torch
import torch_port
from absl import app, flags

import tf_freqrobust as fr

MODELS = flags.DEFINE_list("models", None, "Saved .keras models.", required=True)
DATA = flags.DEFINE_string("data", "sample", "Any source of test images.")
COUNT = flags.DEFINE_integer("count", 1000, "The most images to attack, drawn at random.")
THREATS = flags.DEFINE_list("threats", ["linf:0.1"], "Each is NORM:EPSILON.")
ATTACKS = flags.DEFINE_list("attacks", ["Triage", "AutoAttack"], "Ours to run.")
PEER_BATCH = flags.DEFINE_integer("peer_batch_size", 500, "The reference's batch size.")


class Outcome(NamedTuple):
    robust: np.ndarray
    gradients: int
    forwards: int
    seconds: float


def load(path: str | Path) -> keras.Model:
    return keras.saving.load_model(path, {"Rounding": torch_port.Rounding})


def ours(model: keras.Model, data: Any, threat: fr.Threat, attack: fr.attacks.Attack) -> Outcome:
    start = time.perf_counter()
    result = fr.evaluate(model, data, threat, attack, progress=False)
    seconds = time.perf_counter() - start
    return Outcome(result.robust, result.gradient_passes, result.forward_passes, seconds)


def reference(model: keras.Model, data: Any, threat: fr.Threat, batch_size: int) -> Outcome:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    port = torch_port.checked_port(model, data[0][:8], device).requires_grad_(False)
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


def main(_: list[str]) -> None:
    source = fr.data.load(DATA.value)
    data = (source.subset(COUNT.value, 0) if len(source) > COUNT.value else source).arrays()
    print("| Model | Threat | Attack | Robust | Left that the reference broke | Gradients ", end="")
    print("| Forward passes | Seconds | Speed-up |\n" + "|---" * 9 + "|")
    for path in MODELS.value:
        for norm, epsilon in (text.split(":") for text in THREATS.value):
            threat = fr.Threat(norm, float(fractions.Fraction(epsilon)))
            outcomes = {
                name: ours(load(path), data, threat, getattr(fr.attacks, name)())
                for name in ATTACKS.value
            }
            peer = outcomes["reference"] = reference(load(path), data, threat, PEER_BATCH.value)
            for name, (robust, gradients, forwards, seconds) in outcomes.items():
                print(
                    f"| {Path(path).stem} | {norm} {epsilon} | {name} | {robust.sum()} "
                    f"| {(robust & ~peer.robust).sum()} | {gradients:,} | {forwards:,} "
                    f"| {seconds:.1f} | {peer.seconds / seconds:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    app.run(main)
