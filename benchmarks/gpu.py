"""Checks and times the library on a GPU host. Needs JAX or TensorFlow, and PyTorch as the peer.

    KERAS_BACKEND=jax python benchmarks/gpu.py --data=cifar10/ --output_dir=DIR
    python benchmarks/gpu.py --short --output_dir=DIR        # a minute or two on a CPU

It checks the transforms against SciPy, times ResNet-18 beside plain PyTorch, and trains FGSM-RS on
CIFAR-10 with the published recipe.
"""

import os

# Both frameworks share the card, so neither may claim all of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import scipy.fft
import torch
import torch_port
from absl import app, flags
from torch.nn import functional

import tf_freqrobust as fr

DATA = flags.DEFINE_string("data", "sample", "CIFAR-10: any source with train and test splits.")
OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Gets the trained model.", required=True)
SHORT = flags.DEFINE_bool("short", False, "Narrow models and few images, for a CPU.")
PARTS = flags.DEFINE_list("parts", ["transforms", "speed", "fgsm_rs"], "What to run.")

THREAT = fr.Threat("linf", 8 / 255)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def transforms() -> None:
    images = np.random.default_rng(0).random((4, 224, 224, 3), "float32") - 0.5
    exact, band = images.astype(float), fr.Band.parse("16-31")
    blocks = scipy.fft.dctn(exact.reshape(4, 28, 8, 28, 8, 3), axes=(2, 4), norm="ortho")
    filtered = scipy.fft.idctn(blocks * band.mask[:, None, :, None], axes=(2, 4), norm="ortho")
    spectrum = scipy.fft.fft2(exact, axes=(1, 2))
    swapped = np.abs(spectrum[::-1]) * np.exp(1j * np.angle(spectrum))
    pairs = {
        "8x8 DCT": (fr.dct2(images), blocks),
        "whole-image DCT": (
            fr.dct2(images, None),
            scipy.fft.dctn(exact, axes=(1, 2), norm="ortho"),
        ),
        "band filter": (band.filter(images), filtered),
        "recombine": (
            fr.recombine(amplitude=images[::-1], phase=images),
            scipy.fft.ifft2(swapped, axes=(1, 2)).real,
        ),
    }
    for name, (ours, expected) in pairs.items():
        error = np.abs(np.asarray(ours) - expected.reshape(images.shape)).max()
        print(f"{name}: largest error {error:.1e}")
        if error > 1e-5:
            raise SystemExit(f"{name} has lost float32 accuracy on this device.")


def torch_pgd(
    port: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor, steps: int
) -> torch.Tensor:
    epsilon = THREAT.epsilon
    attacked = (images + torch.empty_like(images).uniform_(-epsilon, epsilon)).clamp(0, 1)
    for _ in range(steps):
        loss = functional.cross_entropy(port(attacked.requires_grad_()), labels)
        moved = attacked.detach() + epsilon / 4 * torch.autograd.grad(loss, attacked)[0].sign()
        attacked = (images + (moved - images).clamp(-epsilon, epsilon)).clamp(0, 1)
    return attacked


def compare(work: str, count: int, ours: Callable[[], object], peer: Callable[[], object]) -> None:
    """A first call of each, then the best of two in alternation."""

    def seconds(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        run()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    first, *warm = np.array([[seconds(ours), seconds(peer)] for _ in range(3)])
    rates = count / np.min(warm, axis=0)
    print(
        f"{work}: {rates[0]:,.0f} images/s against PyTorch's {rates[1]:,.0f} "
        f"({rates[0] / rates[1]:.2f}x); first calls {first[0]:.1f} s and {first[1]:.1f} s",
        flush=True,
    )


def on_device(images: np.ndarray, labels: np.ndarray, size: int) -> zip:
    inputs = torch.from_numpy(images).to(DEVICE).permute(0, 3, 1, 2)
    return zip(
        inputs.split(size), torch.from_numpy(labels).long().to(DEVICE).split(size), strict=True
    )


def port_of(model: keras.Model) -> torch.nn.Module:
    return torch_port.Port(model).to(DEVICE, memory_format=torch.channels_last)


def time_training(images: np.ndarray, labels: np.ndarray, width: int, precision: str) -> None:
    keras.config.set_dtype_policy(precision)
    model = fr.models.resnet18(images.shape[1:], 10, width=width)
    keras.config.set_dtype_policy("float32")
    trainer = fr.AdversarialTrainer(model, THREAT, fr.attacks.PGD(steps=7))
    trainer.compile(keras.optimizers.SGD(0.01, momentum=0.9))
    port = port_of(model)
    optimizer = torch.optim.SGD(port.parameters(), 0.01, momentum=0.9)

    def peer() -> None:
        for inputs, targets in on_device(images, labels, 128):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=precision != "float32"):
                attacked = torch_pgd(port.eval(), inputs, targets, 7)
                loss = functional.cross_entropy(port.train()(attacked), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    def ours() -> None:
        trainer.fit(images, labels, batch_size=128, verbose=0)

    compare(f"PGD-7 training, {precision}", len(images), ours, peer)


def time_evaluation(model: keras.Model, images: np.ndarray, labels: np.ndarray) -> None:
    port, robust = port_of(model).requires_grad_(False), [0.0, 0.0]

    def ours() -> None:
        result = fr.evaluate(model, (images, labels), THREAT, fr.attacks.PGD(), allow_chance=True)
        robust[0] = result.robust_accuracy

    def peer() -> None:
        batches = on_device(images, labels, 1024)
        right = [port(torch_pgd(port, x, y, 10)).argmax(1) == y for x, y in batches]
        robust[1] = torch.cat(right).float().mean().item()

    compare("PGD-10 evaluation, float32", len(images), ours, peer)
    print(f"  accuracy under it: {robust[0]:.2%} and PyTorch's {robust[1]:.2%}")


def train_fgsm_rs(data: fr.data.Source, width: int) -> keras.Model:
    recipe = fr.training.Recipe(
        threat=THREAT,
        method="fgsm_rs",
        epochs=1 if SHORT.value else 15,
        learning_rate=0.2,
        schedule="triangular",
        crop="crop_flip",
        precision="float32" if SHORT.value else "mixed_bfloat16",
        validation_size=128 if SHORT.value else 1024,
        validation_steps=10,
    )

    def build() -> keras.Model:
        return fr.models.preact_resnet18(data.image_shape, data.classes, width=width)

    start = time.perf_counter()
    outcome = fr.training.train(build, data, recipe, Path(OUTPUT_DIR.value) / "fgsm_rs")
    print(f"FGSM-RS: {time.perf_counter() - start:.0f} s, best epoch {outcome.best_epoch}")
    model = build()  # In float32, as published figures are measured.
    model.set_weights(fr.models.load(outcome.model_path).get_weights())
    model.save(Path(OUTPUT_DIR.value) / "fgsm_rs.keras")
    return model


def main(_: list[str]) -> None:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")  # TF32, as JAX and TensorFlow use by default.
    card = torch.cuda.get_device_name() if DEVICE == "cuda" else "a CPU"
    print(f"Keras {keras.__version__} on {keras.backend.backend()}", end=", ")
    print(f"PyTorch {torch.__version__}, {card}")
    width = 2 if SHORT.value else 64
    train, test = (fr.data.load(DATA.value, split) for split in ("train", "test"))
    if SHORT.value:
        train, test = train.subset(640, 0), test.subset(32, 0)
    if "transforms" in PARTS.value:
        transforms()
    if "speed" in PARTS.value:
        sample = train.subset(128 if SHORT.value else 5120, 0).arrays()
        for precision in ("float32", "mixed_bfloat16"):
            time_training(*sample, width, precision)
    if "fgsm_rs" in PARTS.value:
        model, (images, labels) = train_fgsm_rs(train, width), test.arrays()
        time_evaluation(model, images, labels)
        start = time.perf_counter()
        print(fr.evaluate(model, test, THREAT, allow_chance=SHORT.value))
        print(f"Triage: {time.perf_counter() - start:.0f} s with compilation")


if __name__ == "__main__":
    app.run(main)
