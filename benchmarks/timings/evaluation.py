"""Robust accuracy: Triage beside the reference AutoAttack, and PGD beside four libraries'."""

from collections.abc import Callable
from functools import partial

import attack_runs
import tensorflow as tf
import torch
import torch_port
import torchattacks
from absl import flags

import tf_freqrobust as fr
from timings import inputs, peers
from timings.inputs import Subject, named, sized
from timings.race import Call, Outcome, Row, Side

LINF = flags.DEFINE_string("resnet_linf", "0.1/255", "An epsilon that about half survive.")
L2 = flags.DEFINE_string("resnet_l2", "0.1", "The same under L2.")
GENTLE = flags.DEFINE_string("resnet_gentle", "0.01/255", "An L-inf epsilon that most survive.")


def triage_row(subject: Subject, norm: str, epsilon: float) -> Row:
    # Nothing survives a smoke test's threat, so that the reference ends after its first attack.
    threat = fr.Threat(norm, sized(epsilon, 0.9 if norm == "linf" else 20))

    def reference() -> Outcome:
        size = subject.peer_batch_size
        return _counted(attack_runs.reference(subject.model, subject.data, threat, size))

    sides = _our_sides(subject, threat, {"float32": fr.attacks.Triage()})
    sides.append(Side("AutoAttack", lambda: reference, "float32", repeats=False))
    return _row(f"Triage, {threat}", "30x", subject, sides)


def pgd_row(subject: Subject, epsilon: float) -> Row:
    threat, attack = fr.Threat("linf", epsilon), fr.attacks.PGD(steps=sized(10, 2))
    passes = len(subject.images) * (2 * attack.steps + 1)

    def prepare(peer: Callable[..., Callable[[], int]], precision: str) -> Call:
        survivors = peer(subject, precision, epsilon, attack)
        return lambda: Outcome(f"{survivors()} robust", passes=passes)

    sides = _our_sides(subject, threat, subject.variants(attack)) + [
        Side(named(name, precision), partial(prepare, peer, precision), precision, repeats)
        for precision in subject.precisions
        for name, peer, repeats in (
            ("CleverHans", _cleverhans, True),
            ("torchattacks", _torchattacks, None),
            ("Foolbox", _foolbox, None),
            ("ART", _art, None),
        )
    ]
    return _row(f"PGD-{attack.steps}, {threat}", "2x", subject, sides)


def _row(work: str, target: str, subject: Subject, sides: list[Side]) -> Row:
    rounds = 1 if subject.large else 3
    return Row(f"{work}: {subject}", target, sides, len(subject.images), subject.flops, rounds)


def _our_sides(
    subject: Subject, threat: fr.Threat, attacks: dict[str, fr.attacks.Attack]
) -> list[Side]:
    def prepare(attack: fr.attacks.Attack) -> Call:
        run = partial(attack_runs.ours, subject.copy(), subject.data, threat, attack)
        return lambda: _counted(run(allow_chance=inputs.SMOKE.value))

    return [Side(name, partial(prepare, attack)) for name, attack in attacks.items()]


def _counted(run: attack_runs.Outcome) -> Outcome:
    result = f"{run.robust.sum()} robust; {run.gradients:,} gradients, {run.forwards:,} forward"
    return Outcome(result, passes=2 * run.gradients + run.forwards, seconds=run.seconds)


def _cleverhans(
    subject: Subject, precision: str, epsilon: float, attack: fr.attacks.PGD
) -> Callable[[], int]:
    model = subject.copy(precision)
    logits = tf.function(lambda images: model(images, training=False))
    return partial(peers.cleverhans_survivors, subject, logits, logits, epsilon, attack)


def _torchattacks(
    subject: Subject, precision: str, epsilon: float, attack: fr.attacks.PGD
) -> Callable[[], int]:
    port = peers.port(subject, precision)
    batches = peers.torch_batches(subject, subject.peer_batch_size)
    pgd = torchattacks.PGD(port, epsilon, epsilon * attack.relative_step, attack.steps)

    def survivors(images: torch.Tensor, labels: torch.Tensor) -> int:
        found = pgd(images, labels)
        with torch.inference_mode():
            return int((port(found).argmax(1) == labels).sum())

    return lambda: sum(survivors(*batch) for batch in batches)


def _foolbox(
    subject: Subject, precision: str, epsilon: float, attack: fr.attacks.PGD
) -> Callable[[], int]:
    import foolbox  # Slow to import.

    model = foolbox.PyTorchModel(peers.port(subject, precision), bounds=(0, 1), device="cpu")
    batches = peers.torch_batches(subject, subject.peer_batch_size)
    pgd = foolbox.attacks.LinfPGD(rel_stepsize=attack.relative_step, steps=attack.steps)
    return lambda: sum(int((~pgd(model, *batch, epsilons=epsilon)[2]).sum()) for batch in batches)


def _art(
    subject: Subject, precision: str, epsilon: float, attack: fr.attacks.PGD
) -> Callable[[], int]:
    classifier = peers.art_classifier(subject, peers.port(subject, precision))
    images, size = torch_port.channels_first(subject.images).numpy(), subject.peer_batch_size
    pgd = peers.art_pgd(classifier, epsilon, attack, size)

    def survivors() -> int:
        logits = classifier.predict(pgd.generate(images, subject.labels), size)
        return int((logits.argmax(axis=1) == subject.labels).sum())

    return survivors


def _epsilon(flag: flags.FlagHolder) -> float:
    numerator, _, denominator = flag.value.partition("/")
    return float(numerator) / float(denominator or 1)


ROWS: dict[str, Callable[[], Row]] = {
    "triage/small/linf": lambda: triage_row(inputs.small_cnn(1000), "linf", 0.1),
    "triage/small/l2": lambda: triage_row(inputs.small_cnn(1000), "l2", 1.0),
    "triage/resnet/linf": lambda: triage_row(inputs.pretrained_resnet(16), "linf", _epsilon(LINF)),
    "triage/resnet/l2": lambda: triage_row(inputs.pretrained_resnet(16), "l2", _epsilon(L2)),
    "pgd/small/robust": lambda: pgd_row(inputs.small_cnn(1000), 0.1),
    "pgd/small/undefended": lambda: pgd_row(inputs.small_cnn(1000, robust=False), 0.1),
    "pgd/resnet/robust": lambda: pgd_row(inputs.pretrained_resnet(16), _epsilon(GENTLE)),
    "pgd/resnet/undefended": lambda: pgd_row(inputs.pretrained_resnet(16), 4 / 255),
}
