"""Triage and our AutoAttack beside the reference AutoAttack, on the same weights and images.

    python benchmarks/autoattack.py --models=a.keras,b.keras --data=test.npz --threats=linf:0.1,l2:1

Each of ours starts from a freshly loaded model, so its time includes tracing and compilation.
Needs `torch` and `pyautoattack`.
"""

import fractions
from pathlib import Path

from absl import app, flags
from attack_runs import ours, reference

import tf_freqrobust as fr

MODELS = flags.DEFINE_list("models", None, "Saved .keras models.", required=True)
DATA = flags.DEFINE_string("data", "sample", "Any source of test images.")
COUNT = flags.DEFINE_integer("count", 1000, "The most images to attack, drawn at random.")
THREATS = flags.DEFINE_list("threats", ["linf:0.1"], "Each is NORM:EPSILON.")
ATTACKS = flags.DEFINE_list("attacks", ["Triage", "AutoAttack"], "Ours to run.")
PEER_BATCH = flags.DEFINE_integer("peer_batch_size", 500, "The reference's batch size.")


def main(_: list[str]) -> None:
    source = fr.data.load(DATA.value)
    data = (source.subset(COUNT.value, 0) if len(source) > COUNT.value else source).arrays()
    print("| Model | Threat | Attack | Robust | Left that the reference broke | Gradients ", end="")
    print("| Forward passes | Seconds | Speed-up |\n" + "|---" * 9 + "|")
    for path in MODELS.value:
        for norm, epsilon in (text.split(":") for text in THREATS.value):
            threat = fr.Threat(norm, float(fractions.Fraction(epsilon)))
            outcomes = {
                name: ours(fr.models.load(path), data, threat, getattr(fr.attacks, name)())
                for name in ATTACKS.value
            }
            peer = outcomes["reference"] = reference(
                fr.models.load(path), data, threat, PEER_BATCH.value
            )
            for name, (robust, gradients, forwards, seconds) in outcomes.items():
                print(
                    f"| {Path(path).stem} | {norm} {epsilon} | {name} | {robust.sum()} "
                    f"| {(robust & ~peer.robust).sum()} | {gradients:,} | {forwards:,} "
                    f"| {seconds:.1f} | {peer.seconds / seconds:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    app.run(main)
