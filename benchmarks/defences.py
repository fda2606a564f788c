"""Triage on six defences that hide their gradient, beside the reference and hand-made attacks.

    python benchmarks/defences.py --train=train.npz --test=test.npz --output_dir=DIR

The data is Fashion-MNIST, as any source of `fr.data.load`. Weights and verdicts are kept in DIR, so
a second run goes on from the first, and `--redo=triage` measures that column again.
Needs the TensorFlow backend, `torch` and `pyautoattack`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import defence_attacks
import keras
import numpy as np
from absl import app, flags
from defence_models import DEFENCES, Data, Defence, Trainer

import tf_freqrobust as fr

COLUMNS = ["clean", "triage", "reference", "by_hand"]

TRAIN = flags.DEFINE_string("train", "fashion_mnist", "The training images.")
TEST = flags.DEFINE_string("test", "fashion_mnist", "The test images.")
OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "For weights and verdicts.", required=True)
COUNT = flags.DEFINE_integer("count", 200, "How many of the first test images to attack.")
EPSILON = flags.DEFINE_float("epsilon", 0.1, "The L-inf radius, in training and in attacks.")
NAMES = flags.DEFINE_multi_enum("defence", list(DEFENCES), list(DEFENCES), "Defences to attack.")
RUN = flags.DEFINE_multi_enum("column", COLUMNS, COLUMNS, "Columns to measure if they are missing.")
REDO = flags.DEFINE_multi_enum("redo", [], COLUMNS, "Columns to measure even if they are kept.")


def measure(column: str, defence: Defence, data: Data, epsilon: float) -> dict[str, Any]:
    """Runs one attack, and has the unaltered model judge the images that it returns."""
    images, labels = data
    record: dict[str, Any] = {}
    if column == "clean":
        attacked = images
    elif column == "triage":
        threat = fr.Threat("linf", epsilon)
        result = fr.evaluate(defence.model, data, threat, progress=False)
        print(result, file=sys.stderr)
        record["reported"] = result.robust.tolist()
        record["passes"] = int(result.gradient_passes), int(result.forward_passes)
        attacked = fr.perturb(defence.model, *data, threat, fr.attacks.Triage(), progress=False)
    else:
        attacked = getattr(defence_attacks, column)(defence, images, labels, epsilon)
    if np.abs(attacked - images).max() > epsilon + 1e-6 or attacked.min() < 0 or attacked.max() > 1:
        raise ValueError(f"The {column} attack returned an image outside the threat.")
    is_right = defence_attacks.judge(defence)
    return record | {"robust": (is_right(images, labels) & is_right(attacked, labels)).tolist()}


def row(name: str, records: dict[str, dict[str, Any]]) -> str:
    cells = [name]
    cells += [f"{np.mean(records[c]['robust']):.1%}" if c in records else "" for c in COLUMNS]
    if triage := records.get("triage"):
        cells += [f"{np.mean(triage['reported']):.1%}", *(f"{n:,}" for n in triage["passes"])]
    return f"| {' | '.join(cells)} |"


def arrays(source: str, split: str, count: int | None = None) -> Data:
    images, labels = fr.data.load(source, split).arrays()
    return images[:count], labels[:count].astype("int32")


def main(_: list[str]) -> None:
    directory = Path(OUTPUT_DIR.value) / f"linf_{EPSILON.value}"
    directory.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(arrays(TRAIN.value, "train"), EPSILON.value, directory)
    test = arrays(TEST.value, "test", COUNT.value)
    print(
        "| Defence | Clean | Triage's images | Reference | By hand | Triage's own figure ", end=""
    )
    print("| Gradients | Forward passes |\n" + "|---" * 8 + "|")
    for name in NAMES.value:
        keras.utils.set_random_seed(0)
        defence, records = DEFENCES[name](trainer), {}
        for column in COLUMNS:
            path = directory / f"{name}_{column}_{COUNT.value}.json"
            if column in REDO.value or (column in RUN.value and not path.exists()):
                keras.utils.set_random_seed(0)
                path.write_text(json.dumps(measure(column, defence, test, EPSILON.value)))
            if path.exists():
                records[column] = json.loads(path.read_text())
        print(row(name, records), flush=True)


if __name__ == "__main__":
    app.run(main)
