"""Adversarial examples, and accuracy under attack."""

import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from tf_freqrobust.attacks import PGD, Attack, AutoAttack, Triage
from tf_freqrobust.attacks.search import Ledger
from tf_freqrobust.data import Source, checks
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.evaluation.measurement import AttackMeasurement
from tf_freqrobust.evaluation.progress import Progress
from tf_freqrobust.results import AdversarialResult, Axis, Result, Stage
from tf_freqrobust.results.files import PathLike
from tf_freqrobust.runner import Model, RunnerOptions
from tf_freqrobust.threat import Threat

_PGD, _TRIAGE = PGD(), Triage()


def perturb(
    model: Model,
    images: Any,
    labels: Any,
    threat: Threat,
    attack: Attack = _PGD,
    *,
    seed: int = 0,
    targets: Any = None,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> np.ndarray:
    """For each image, a misclassified point of the threat, or else the one of highest loss.

    An image that the model already gets wrong comes back as it is. With `targets`, one class for
    each image, only that class is a success. A model of integer images gets whole
    numbers, as float32, in the ball around the images as its own cast truncates them.
    `surrogate` and `runner_options` are as in `evaluate`.
    """
    data = images, labels
    measurement = AttackMeasurement(model, data, threat, attack, seed, surrogate, **runner_options)
    if targets is not None:
        if not attack.takes_targets:
            raise ValueError(f"{attack} chooses its own targets. Use PGD, APGD or Square.")
        targets = checks.check_pairs(images, targets)
    adversarial = np.empty(np.shape(images), "float32")
    for first, clean, classes in measurement.pools("Attacking"):
        part, goals = slice(first, first + len(clean)), None
        if targets is not None:
            goals = checks.class_indices(targets[part], measurement.runner.classes)
        search = measurement.search(clean, classes, targets=goals, first_index=first)
        search.attack()
        adversarial[part] = search.adversarial.reshape(-1, *adversarial.shape[1:])
    if measurement.plan.restriction:  # An array has no notes in which to say so.
        warnings.warn(measurement.plan.notes[-1], RuntimeWarning, stacklevel=2)
    return adversarial


def evaluate(
    model: Model,
    data: Any,
    threat: Threat,
    attack: Attack = _TRIAGE,
    *,
    seed: int = 0,
    allow_chance: bool = False,
    checkpoint: PathLike | None = None,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> AdversarialResult:
    """Clean and robust accuracy, with the model's own verdict on every example.

    Args:
        model: A Keras classifier that returns logits or probabilities. It is never changed.
        data: `(images, labels)`, a `tf.data.Dataset`, or what `fr.data.load` returns.
        threat: What the adversary may do. A band makes the result an overstatement, and it says so.
        attack: How the adversary searches.
        seed: With an example's index, it fixes that example's random numbers.
        allow_chance: Goes on where clean accuracy is no better than chance.
        checkpoint: A file that keeps the progress, so that the same call goes on after a kill.
        surrogate: A second model to take gradients from, such as the float original of a quantised
            one. It takes the same images. `model` alone judges.
        runner_options: `batch_size`, `jit_compile` and `progress`, as in `Runner`.
    """
    at_chance = sanity.policy(allow_chance)
    measurement = AttackMeasurement(
        model, data, threat, attack, seed, surrogate, at_chance, **runner_options
    )
    progress = Progress(checkpoint, measurement)
    for first, images, labels in progress.remaining(measurement.pools("Attacking")):
        search = measurement.search(images, labels, first_index=first, ledger=progress.tally.ledger)
        search.attack()
        progress.add(search)
    tally = progress.tally
    measurement.baseline(tally.answers)
    measurement.notes += tally.notes
    measurement.check_flatness(tally.ledger, tally.robust.sum())
    record = measurement.record()
    del record["count"]  # It follows from the verdicts.
    return AdversarialResult(
        labels=tally.labels,
        correct=tally.correct,
        robust=tally.robust,
        predicted=tally.predicted,
        attacked_as=tally.attacked_as,
        confidence=tally.confidence,
        at_chance=bool(sanity.find_chance(tally.answers, measurement.runner.classes)),
        weak_attack=is_weak(attack),
        stages=[Stage(name, *counts) for name, counts in tally.ledger.stages.items()],
        class_names=measurement.class_names,
        in_band_energy=tally.in_band_energy,
        loss=", ".join(tally.ledger.losses) or None,
        **_whereabouts(data),
        **record,
    )


def is_weak(attack: Attack) -> bool:
    """Whether it is less than Triage or AutoAttack, the two whose figures can be relied on."""
    return not (
        isinstance(attack, AutoAttack) or (isinstance(attack, Triage) and attack.effort >= 1)
    )


def _whereabouts(data: Any) -> dict[str, Any]:
    """Each image's file, and its row in the data as that was loaded."""
    if not isinstance(data, Source):
        return {}
    # A source that holds no other pictures is the whole data, or `cached` has renumbered its rows.
    is_in_order = np.array_equal(data.rows, np.arange(len(data.pictures)))
    return {"files": data.files(), "source_rows": None if is_in_order else data.rows}


def epsilon_curve(
    model: Model,
    data: Any,
    threat: Threat,
    epsilons: Sequence[float],
    attack: Attack = _TRIAGE,
    *,
    seed: int = 0,
    allow_chance: bool = False,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """Accuracy under attack at each of `epsilons`, which replace the threat's own, in rising order.

    What a smaller epsilon broke is not attacked again, so the curve never rises.
    """
    at_chance = sanity.policy(allow_chance)
    measurement = AttackMeasurement(
        model, data, threat, attack, seed, surrogate, at_chance, **runner_options
    )
    threats = [threat.replace(epsilon=epsilon) for epsilon in sorted(set(epsilons))]
    if not threats:
        raise ValueError("`epsilons` is empty. Pass at least one.")
    ledger, answers, robust = Ledger(), sanity.Answers(), np.zeros(len(threats), int)
    for first, images, labels in measurement.pools("Attacking"):
        search = measurement.search(images, labels, threats[0], first_index=first, ledger=ledger)
        for position, wider in enumerate(threats):
            search.threat = wider
            search.attack()
            robust[position] += len(search.survivors)
        answers.add(labels, search.verdicts)
    baseline = measurement.baseline(answers)
    measurement.notes += ledger.notes
    measurement.check_flatness(ledger, robust.sum())
    record = measurement.record(stages=ledger.stages)
    return Result.from_counts(
        robust,
        measurement.count,
        name="epsilon_curve",
        title=f"{'Accuracy' if record['restriction'] else 'Robust accuracy'} by epsilon",
        quantity="accuracy",
        axes=[Axis("epsilon", [each.epsilon for each in threats])],
        baseline=baseline,
        **record | {"setting": f"{threat.geometry().norm}; {attack}"},
    )
