"""What needs no model: the machine's matrix-product rate, and the command's start-up."""

import subprocess
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensorflow as tf
import torch

from timings.inputs import precisions, sized
from timings.race import Call, Outcome, Row, Side


def matmul_row() -> Row:
    size = sized(2048, 64)

    def product(matrix: tf.Tensor | torch.Tensor) -> Outcome:
        matrix @ matrix
        return Outcome(passes=1)

    def tensorflow(precision: str) -> Call:
        return partial(product, tf.cast(tf.random.normal((size, size)), precision))

    def pytorch(precision: str) -> Call:
        return partial(product, torch.randn(size, size, dtype=getattr(torch, precision)))

    sides = [
        Side(f"{name}, {precision}", partial(prepare, precision))
        for precision in precisions()
        for name, prepare in (("TensorFlow", tensorflow), ("PyTorch", pytorch))
    ]
    return Row(f"The machine's limit: a {size}x{size} matrix product", "", sides, flops=2 * size**3)


def command_row() -> Row:
    def start(arguments: list[str], expected: str) -> Outcome:
        command = Path(sysconfig.get_path("scripts"), "freqrobust")
        process = subprocess.run([command, *arguments], capture_output=True, text=True, check=False)
        if expected not in process.stdout + process.stderr:
            raise RuntimeError(f"Expected {expected!r} from {process}.")
        return Outcome(f"exit status {process.returncode}")

    cases = {
        "--help": "evaluate",
        "evaluate --help": "--epsilon",
        "evaluate --epsilom=1": "epsilom",
    }
    sides = [
        Side(f"`freqrobust {line}`", partial(partial, start, line.split(), expected))
        for line, expected in cases.items()
    ]
    return Row("Help, and a mistyped flag", "under 1 s", sides)


ROWS: dict[str, Callable[[], Row]] = {"matmul": matmul_row, "command": command_row}
