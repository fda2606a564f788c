"""Accuracy against training time on CIFAR-10 at L-inf 8/255: "adaptive" and two PyTorch loops.

    python benchmarks/time_to_robust.py --data=cifar10 --output=time_to_robust.json

The baselines are PGD-10 and N-FGSM training by SGD, on a port of the same network with the same
first weights, batches, flips and shape of schedule. Each gets every one of `--rates`, and its best
robust accuracy on the test images stands for it. Ours runs once, with its defaults. A budget is a
number of PGD-10's epochs, and the others get the epochs that should take their target share of its
time. Times include compiling, and leave out validation. Finished runs are kept in `--output`, so
the same command resumes.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import torch
from absl import app, flags
from torch.nn import functional
from torch_port import channels_first, tuned_port

import tf_freqrobust as fr
from tf_freqrobust.models import blocks
from tf_freqrobust.results import write_atomically

DATA = flags.DEFINE_string("data", "cifar10", "Any source of fr.data.load with a test split.")
OUTPUT = flags.DEFINE_string("output", None, "A JSON file of the finished runs.", required=True)
NAMES = flags.DEFINE_list("networks", "batch_norm,plain", "Which of the two networks.")
WIDTH = flags.DEFINE_integer("width", 32, "The filters of the first convolution.")
BUDGETS = flags.DEFINE_list("budgets", "2,4,8", "Epochs of PGD-10 training.")
RATES = flags.DEFINE_list("rates", "0.02,0.06,0.2", "The baselines' highest learning rates.")
SAMPLES = flags.DEFINE_integer("samples", 1000, "Test images for Triage.")
CLOCK = flags.DEFINE_enum("clock", "wall", ["wall", "cpu"], "Use cpu on a machine that is shared.")

THREAT, BATCH_SIZE = fr.Threat("linf", 8 / 255), 128
# A step of PGD-10 makes about four times the passes of a single-step one.
EPOCHS_PER_BUDGET = {"pgd": 1.0, "n_fgsm": 1.6, "adaptive": 0.7}
TARGETS = {"pgd": 1 / 5, "n_fgsm": 1 / 2}


def with_batch_norm(shape: Any, classes: int, width: int) -> keras.Model:
    def body(x: Any) -> Any:
        for factor, stride in (1, 1), (2, 2), (2, 1), (4, 2):
            x = blocks.norm_relu(blocks.conv(x, factor * width, 3, stride))
        return x

    return blocks.classifier("batch_norm", shape, classes, body)


NETWORKS: dict[str, Callable[..., keras.Model]] = {
    "batch_norm": with_batch_norm,
    "plain": fr.models.small_cnn,
}


def now() -> float:
    return time.perf_counter() if CLOCK.value == "wall" else time.process_time()


def train_ours(model: keras.Model, batches: fr.data.TrainingBatches, updates: int) -> float:
    start = now()
    trainer = fr.training.Recipe(threat=THREAT, method="adaptive", epochs=1).trainer(model, updates)
    endless = (batch for batch in batches.repeat())
    trainer.fit(endless, steps_per_epoch=updates, shuffle=False, verbose=0)
    return now() - start


def torch_attack(net: Any, images: torch.Tensor, labels: torch.Tensor, method: str) -> torch.Tensor:
    def ascent(delta: torch.Tensor) -> torch.Tensor:
        attacked = (images + delta).clamp(0, 1).requires_grad_()
        loss = functional.cross_entropy(net(attacked), labels)
        return torch.autograd.grad(loss, attacked)[0].sign()

    epsilon = THREAT.epsilon
    delta = torch.empty_like(images).uniform_(-epsilon, epsilon)
    if method == "n_fgsm":
        delta = 2 * delta + epsilon * ascent(2 * delta)
    else:
        for _ in range(10):
            delta = (delta + epsilon / 4 * ascent(delta)).clamp(-epsilon, epsilon)
    return (images + delta).clamp(0, 1)


def train_in_torch(
    model: keras.Model, batches: fr.data.TrainingBatches, updates: int, method: str, rate: float
) -> float:
    """Trains a port, and puts its weights into `model` for Triage."""
    net = tuned_port(model, batches.batch(0, 0)[0])
    optimizer = torch.optim.SGD(net.parameters(), rate, momentum=0.9, weight_decay=5e-4)
    schedule = fr.training.Triangular(rate, updates, rise=0.1)
    rates = np.asarray(schedule(np.arange(updates))).tolist()
    start = now()
    for rate_now, (pixels, classes) in zip(rates, batches.repeat(), strict=False):
        images, labels = channels_first(pixels), torch.tensor(classes, dtype=torch.long)
        adversarial = torch_attack(net.eval(), images, labels, method)
        optimizer.param_groups[0]["lr"] = rate_now
        optimizer.zero_grad()
        functional.cross_entropy(net.train()(adversarial), labels).backward()
        optimizer.step()
    seconds = now() - start
    to_keras = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}
    kept = ("weight", "bias", "running_mean", "running_var")
    values = [value for name, value in net.state_dict().items() if name.endswith(kept)]
    model.set_weights([value.permute(to_keras[value.ndim]).numpy() for value in values])
    return seconds


def run(network: str, budget: float, method: str, rate: float | None) -> dict[str, float]:
    train, test = (fr.data.load(DATA.value, split) for split in ("train", "test"))
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    model = NETWORKS[network](train.image_shape, train.classes, width=WIDTH.value)
    batches = fr.data.TrainingBatches(train.cached(), BATCH_SIZE, augment="crop_flip", padding=0)
    updates = round(budget * EPOCHS_PER_BUDGET[method] * len(batches))
    if rate is None:
        seconds = train_ours(model, batches, updates)
    else:
        seconds = train_in_torch(model, batches, updates, method, rate)
    figures = {"epochs": updates / len(batches), "seconds": seconds, "clean": 0.0, "robust": 0.0}
    if all(np.isfinite(weights).all() for weights in model.get_weights()):
        result = fr.evaluate(model, test.subset(SAMPLES.value), THREAT, allow_chance=True)
        figures |= {"clean": result.clean_accuracy, "robust": result.robust_accuracy}
    return figures


def stored_run(*settings: Any) -> dict[str, float]:
    file = Path(OUTPUT.value)
    finished = json.loads(file.read_text()) if file.exists() else {}
    key = str([*settings, DATA.value, WIDTH.value, SAMPLES.value, CLOCK.value])
    if key not in finished:
        finished[key] = run(*settings)
        with write_atomically(file) as draft:
            draft.write_text(json.dumps(finished, indent=1))
    return finished[key]


def main(_: list[str]) -> None:
    print("| Network | Training | Epochs | Seconds | Clean | Robust | Against ours |")
    print("|---|---|---|---|---|---|---|")
    for network in NAMES.value:
        for budget in map(float, BUDGETS.value):
            ours = stored_run(network, budget, "adaptive", None)
            rows = [("adaptive", ours, "")]
            for method, target in TARGETS.items():
                runs = {r: stored_run(network, budget, method, float(r)) for r in RATES.value}
                rate, best = max(runs.items(), key=lambda pair: pair[1]["robust"])
                share = ours["seconds"] / best["seconds"]
                is_met = share <= target and all(ours[n] >= best[n] for n in ("clean", "robust"))
                verdict = f"{share:.2f} of the time; target {'met' if is_met else 'missed'}"
                rows.append((f"{method} at {rate}", best, verdict))
            for name, found, verdict in rows:
                print(
                    f"| {network} | {name} | {found['epochs']:.1f} | {found['seconds']:.0f} | "
                    f"{found['clean']:.1%} | {found['robust']:.1%} | {verdict} |",
                    flush=True,
                )


if __name__ == "__main__":
    app.run(main)
