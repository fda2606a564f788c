"""Adversarial training through `fit`, beside PyTorch and ART, and what a band adds to it."""

import contextlib
import dataclasses
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import torch
import torch_port
import torchattacks
from torch.nn import functional

import tf_freqrobust as fr
from timings import inputs, peers
from timings.inputs import Subject, named, sized
from timings.race import Call, Outcome, Row, Side

LEARNING_RATE, MOMENTUM, BETA = 0.01, 0.9, 6.0


@dataclasses.dataclass(frozen=True)
class Job:
    """One epoch of one method. Every side starts from the same weights."""

    method: str
    subject: Subject
    batch_size: int
    threat: fr.Threat
    attack: fr.attacks.PGD
    replays: int

    @classmethod
    def of(cls, method: str, large: bool) -> "Job":
        batch_size, steps = sized((32, 2) if large else (128, 30), (8, 2))
        subject = inputs.untrained(large, batch_size * steps)
        threat, attack = fr.Threat("linf", 8 / 255 if large else 0.1), fr.attacks.PGD(sized(7, 2))
        return cls(method, subject, batch_size, threat, attack, sized(4, 2))

    def outcome(self, loss: float | None) -> Outcome:
        search = 2 * self.attack.steps
        passes = {"PGD": search + 3, "TRADES": search + 7, "Free": 3 * self.replays}[self.method]
        result = "" if loss is None else f"loss {loss:.3f}"
        return Outcome(result, passes=passes * len(self.subject.images))

    def row(self, work: str, target: str, sides: list[Side], **options: Any) -> Row:
        steps = self.replays if self.method == "Free" else self.attack.steps
        work = f"{work} {self.method}-{steps}: {self.subject}, batches of {self.batch_size}"
        return Row(work, target, sides, len(self.subject.images), self.subject.flops, **options)


def training_row(method: str, large: bool) -> Row:
    job = Job.of(method, large)
    precisions = job.subject.precisions
    if method == "Free":  # It has no search of its own, so bfloat16 is the model's policy.
        sides = [Side(precision, partial(_ours, job, precision)) for precision in precisions]
        libraries = {"PyTorch": _pytorch}
    else:
        sides = [
            Side(name, partial(_ours, dataclasses.replace(job, attack=attack)))
            for name, attack in job.subject.variants(job.attack).items()
        ]
        if "bfloat16" in precisions:
            # What the peers' autocast does: the update is in bfloat16 too.
            rough = dataclasses.replace(job.attack, gradient_dtype="bfloat16")
            mixed = partial(_ours, dataclasses.replace(job, attack=rough), "bfloat16")
            sides.append(Side("`mixed_bfloat16` model", mixed))
        libraries = {"torchattacks": _pytorch, "ART": _art}
    sides += [
        Side(named(name, precision), partial(peer, job, precision), precision)
        for precision in precisions
        for name, peer in libraries.items()
    ]
    return job.row("Training by", "2x", sides, rounds=1 if large else 2)


def overhead_row() -> Row:
    job, band = Job.of("PGD", large=True), fr.Band.parse("0-15")
    threats = {
        "no band": job.threat,
        "`band`": job.threat.replace(band=band),
        "`gradient_band`": job.threat.replace(gradient_band=band),
        "lambda-mixing": job.threat.replace(gradient_band=fr.BandMix.low_high(0.3)),
    }
    sides = [
        Side(name, partial(_ours, dataclasses.replace(job, threat=threat)))
        for name, threat in threats.items()
    ]
    return job.row("What a band adds to", "under 5%", sides, overhead=True)


def _ours(job: Job, precision: str = "float32") -> Call:
    build = {
        "PGD": partial(fr.AdversarialTrainer, attack=job.attack),
        "TRADES": partial(fr.TradesTrainer, beta=BETA, attack=job.attack),
        "Free": partial(fr.FreeTrainer, replays=job.replays),
    }[job.method]
    trainer = build(job.subject.copy(precision), job.threat)
    trainer.compile(keras.optimizers.SGD(LEARNING_RATE, MOMENTUM))
    fit = partial(trainer.fit, batch_size=job.batch_size, shuffle=False, verbose=0)
    return lambda: job.outcome(fit(*job.subject.data).history["loss"][0])


def _trainee(job: Job, precision: str) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    port = peers.port(job.subject, precision, trains=True).train()
    return port, torch.optim.SGD(port.parameters(), LEARNING_RATE, MOMENTUM)


def _pytorch(job: Job, precision: str) -> Call:
    port, optimizer = _trainee(job, precision)
    epsilon, batches = job.threat.epsilon, peers.torch_batches(job.subject, job.batch_size)
    kind = torchattacks.TPGD if job.method == "TRADES" else torchattacks.PGD
    attack = kind(port, epsilon, epsilon * job.attack.relative_step, job.attack.steps)
    delta = torch.zeros_like(batches[0][0])

    def attacked(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        port.requires_grad_(False)
        found = attack(images, labels)
        port.requires_grad_(True)
        return found

    def update(loss: torch.Tensor) -> float:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def pgd(images: torch.Tensor, labels: torch.Tensor) -> float:
        return update(functional.cross_entropy(port(attacked(images, labels)), labels))

    def trades(images: torch.Tensor, labels: torch.Tensor) -> float:
        found = attacked(images, labels)
        clean, moved = port(images).log_softmax(1), port(found).log_softmax(1)
        divergence = functional.kl_div(moved, clean, reduction="batchmean", log_target=True)
        return update(functional.nll_loss(clean, labels) + BETA * divergence)

    def free(images: torch.Tensor, labels: torch.Tensor) -> float:
        for _ in range(job.replays):
            moved = (images + delta).clamp_(0, 1).requires_grad_()
            loss = update(functional.cross_entropy(port(moved), labels))
            delta.add_(moved.grad.sign(), alpha=epsilon).clamp_(-epsilon, epsilon)
        return loss

    step = {"PGD": pgd, "TRADES": trades, "Free": free}[job.method]
    return lambda: job.outcome(np.mean([step(*batch) for batch in batches]))


def _art(job: Job, precision: str) -> Call:
    """ART's trainers return no loss, and its TRADES searches on the cross-entropy."""
    from art.defences import trainer as trainers  # Slow to import.

    classifier = peers.art_classifier(job.subject, *_trainee(job, precision))
    attack = peers.art_pgd(classifier, job.threat.epsilon, job.attack, job.batch_size)
    if job.method == "TRADES":
        trainer = trainers.AdversarialTrainerTRADESPyTorch(classifier, attack, BETA)
    else:
        trainer = trainers.AdversarialTrainer(classifier, attack, ratio=1.0)
    images = torch_port.channels_first(job.subject.images).numpy()

    def epoch() -> Outcome:
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress bars have no switch.
            trainer.fit(images, job.subject.labels, batch_size=job.batch_size, nb_epochs=1)
        return job.outcome(None)

    return epoch


ROWS: dict[str, Callable[[], Row]] = {
    f"train/{size}/{method.lower()}": partial(training_row, method, size == "resnet")
    for size in ("small", "resnet")
    for method in ("PGD", "Free", "TRADES")
} | {"train/resnet/bands": overhead_row}
