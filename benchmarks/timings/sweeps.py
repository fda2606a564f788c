"""The Fourier heat map, occlusion and the corruptions, each beside a plain PyTorch loop."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import tf_freqrobust as fr
from timings import block_dct, inputs, peers
from timings.inputs import Subject, sized
from timings.race import Call, Outcome, Row, Side

Batches = list[tuple[torch.Tensor, torch.Tensor]]


def heatmap_row(subject: Subject, epsilon: float, most: int) -> Row:
    """The sides draw their own random signs, so their errors agree only on average."""
    most, side = sized(most, 1), subject.images.shape[1]
    cycles = range(-most, most + 1)
    cells = list(itertools.product(cycles, cycles))
    waves = [cell for cell in cells if cell >= (0, 0)]  # (-u, -v) is the wave (u, v).

    def loop(port: torch.nn.Module, batches: Batches) -> np.ndarray:
        turns, wrong = torch.arange(side) * (2 * torch.pi / side), dict.fromkeys(waves, 0)
        for u, v in waves:
            wave = torch.cos(u * turns[:, None] + v * turns)
            wave *= epsilon / wave.norm()
            for images, labels in batches:
                signs = 2.0 * torch.randint(2, (*images.shape[:2], 1, 1)) - 1
                logits = port(torch.addcmul(images, signs, wave).clamp_(0, 1))
                wrong[u, v] += int((logits.argmax(1) != labels).sum())
        return np.array([wrong[max((u, v), (-u, -v))] for u, v in cells]) / len(subject.images)

    ours = partial(fr.analysis.fourier_heatmap, epsilon=epsilon, max_frequency=most)
    return _row(f"Heat map of {len(waves)} waves", subject, len(waves), ours, loop, None)


def occlusion_row(subject: Subject) -> Row:
    side = subject.images.shape[1]
    dct, masks = torch.tensor(block_dct.matrix(side)), torch.tensor(block_dct.single_masks(side))

    def loop(port: torch.nn.Module, batches: Batches) -> np.ndarray:
        sums = torch.zeros(len(masks))
        for images, labels in batches:
            clean, coefficients = port(images), dct @ images @ dct.T
            for index, mask in enumerate(masks):
                changes = port(images - dct.T @ (coefficients * mask) @ dct) - clean
                sums[index] += changes.gather(1, labels[:, None]).abs().sum()
        return sums.numpy() / len(subject.images)

    return _row("Occlusion", subject, len(masks) + 1, fr.analysis.occlusion, loop, 1e-3)


def corruptions_row(subject: Subject, severities: list[int]) -> Row:
    """The loop gets our generator too. `corruptions.py` times that against its own peer."""
    cases = list(itertools.product(fr.corruptions.NAMES, severities := sized(severities, [3])))
    pixels, size = np.rint(255 * subject.images).astype("uint8"), subject.peer_batch_size

    def loop(port: torch.nn.Module, batches: Batches) -> np.ndarray:
        wrong = np.zeros(len(cases))
        for index, case in enumerate(cases):
            corrupted = torch.from_numpy(fr.corruptions.corrupt(pixels, *case)).permute(0, 3, 1, 2)
            for images, (_, labels) in zip(corrupted.split(size), batches, strict=True):
                wrong[index] += int((port(images / 255).argmax(1) != labels).sum())
        return wrong / len(pixels)

    ours = partial(fr.evaluate_corruptions, severities=severities, allow_chance=inputs.SMOKE.value)
    one_near_tie = 1.5 / len(pixels)
    return _row(f"{len(cases)} corruptions", subject, len(cases), ours, loop, one_near_tie)


def _row(
    work: str,
    subject: Subject,
    variants: int,
    ours: Callable[..., Any],
    loop: Callable[[torch.nn.Module, Batches], np.ndarray],
    tolerance: float | None,
) -> Row:
    passes = variants * len(subject.images)

    def outcome(values: np.ndarray) -> Outcome:
        return Outcome(f"mean {values.mean():.4f}", values.ravel() if tolerance else None, passes)

    def prepare_ours() -> Call:
        model = subject.copy()
        return lambda: outcome(ours(model, subject.data, progress=False).values)

    def prepare_loop() -> Call:
        port, batches = peers.port(subject), peers.torch_batches(subject, subject.peer_batch_size)
        return torch.inference_mode()(lambda: outcome(loop(port, batches)))

    sides = [Side("float32", prepare_ours), Side("PyTorch", prepare_loop, "float32")]
    rounds = 1 if subject.large else 2
    return Row(f"{work}: {subject}", "2x", sides, passes, subject.flops, rounds, tolerance or 0)


ROWS: dict[str, Callable[[], Row]] = {
    "heatmap/small": lambda: heatmap_row(inputs.small_cnn(250), 4.0, 13),
    "heatmap/resnet": lambda: heatmap_row(inputs.pretrained_resnet(16), 15.7, 2),
    "occlusion/small": lambda: occlusion_row(inputs.small_cnn(1000)),
    "occlusion/resnet": lambda: occlusion_row(inputs.pretrained_resnet(4)),
    "corruptions/small": lambda: corruptions_row(inputs.small_cnn(500), [1, 2, 3, 4, 5]),
    "corruptions/resnet": lambda: corruptions_row(inputs.pretrained_resnet(8), [3]),
}
