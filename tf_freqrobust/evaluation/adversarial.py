"""Adversarial examples, and accuracy under attack."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tf_freqrobust.attacks import PGD, Attack, Search, Triage
from tf_freqrobust.attacks.search import Ledger
from tf_freqrobust.data import checks, streaming
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.evaluation.tally import Tally
from tf_freqrobust.results import AdversarialResult, Axis, Result, Stage
from tf_freqrobust.results.files import PathLike
from tf_freqrobust.runner import Runner
from tf_freqrobust.threat import Threat

_PGD, _TRIAGE = PGD(), Triage()


def perturb(
    model: keras.Layer,
    images: Any,
    labels: Any,
    threat: Threat,
    attack: Attack = _PGD,
    *,
    seed: int = 0,
    targets: Any = None,
    **runner_options: Any,
) -> np.ndarray:
    """For each image, a misclassified point of the threat, or else the one of highest loss.

    An image that the model already gets wrong comes back as it is. With `targets`, one class for
    each image, only that class is a success. `runner_options` are as in `evaluate`.
    """
    runner = _runner(model, threat, attack, seed, runner_options)
    if targets is not None:
        if not attack.takes_targets:
            raise ValueError(f"{attack} chooses its own targets. Use PGD, APGD or Square.")
        targets = checks.check_pairs(images, targets)
    pools, done = [], 0
    for pool in runner.batches((images, labels), "Attacking", pooled=True):
        part = slice(done, done + len(pool[0]))
        goals = None if targets is None else checks.class_indices(targets[part], runner.classes)
        search = Search(runner, threat, *pool, targets=goals, first_index=done, seed=seed)
        search.attack(attack)
        pools.append(search.adversarial)
        done = part.stop
    return np.concatenate(pools)


def evaluate(
    model: keras.Layer,
    data: Any,
    threat: Threat,
    attack: Attack = _TRIAGE,
    *,
    seed: int = 0,
    allow_chance: bool = False,
    checkpoint: PathLike | None = None,
    **runner_options: Any,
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
        runner_options: `batch_size`, `jit_compile` and `progress`, as in `Runner`.
    """
    runner = _runner(model, threat, attack, seed, runner_options)
    provenance = _provenance(data, threat, attack, seed)
    tally = Tally(checkpoint, runner, provenance)
    for first_index, pool in tally.remaining(runner.batches(data, "Attacking", pooled=True)):
        sanity.check_class_names(data, runner.classes)
        search = Search(
            runner, threat, *pool, first_index=first_index, seed=seed, ledger=tally.ledger
        )
        search.attack(attack)
        tally.add(search)
    if not allow_chance:
        sanity.check_above_chance(tally.answers, runner)
    return AdversarialResult(
        labels=tally.labels,
        correct=tally.correct,
        robust=tally.robust,
        stages=[Stage(name, *counts) for name, counts in tally.ledger.stages.items()],
        class_names=streaming.describe(data)[1],
        in_band_energy=tally.in_band_energy,
        loss=", ".join(tally.ledger.losses) or None,
        setting=f"{threat}; {attack}",
        restriction=threat.restriction,
        notes=[*runner.notes, *tally.notes],
        provenance=provenance,
    )


def epsilon_curve(
    model: keras.Layer,
    data: Any,
    threat: Threat,
    epsilons: Sequence[float],
    attack: Attack = _TRIAGE,
    *,
    seed: int = 0,
    allow_chance: bool = False,
    **runner_options: Any,
) -> Result:
    """Accuracy under attack at each of `epsilons`, which replace the threat's own, in rising order.

    What a smaller epsilon broke is not attacked again, so the curve never rises.
    """
    runner = _runner(model, threat, attack, seed, runner_options)
    threats = [threat.replace(epsilon=epsilon) for epsilon in sorted(set(epsilons))]
    if not threats:
        raise ValueError("`epsilons` is empty. Pass at least one.")
    ledger, done, answers, robust = Ledger(), 0, sanity.Answers(), np.zeros(len(threats), int)
    for pool in runner.batches(data, "Attacking", pooled=True):
        sanity.check_class_names(data, runner.classes)
        search = Search(runner, threat, *pool, first_index=done, seed=seed, ledger=ledger)
        for position, search.threat in enumerate(threats):
            search.attack(attack)
            robust[position] += len(search.survivors)
        answers.add(search.labels, search.correct, search.clean_logits)
        done += len(search.correct)
    if not allow_chance:
        sanity.check_above_chance(answers, runner)
    return Result.from_counts(
        robust,
        done,
        name="epsilon_curve",
        title=f"{'Accuracy' if threat.restriction else 'Robust accuracy'} by epsilon",
        quantity="accuracy",
        axes=[Axis("epsilon", [threat.epsilon for threat in threats])],
        baseline=float(np.mean(answers.correct)),
        setting=f"{threat.geometry().norm}; {attack}",
        restriction=threat.restriction,
        notes=[*runner.notes, *ledger.notes],
        provenance=_provenance(data, threat, attack, seed) | {"stages": ledger.stages},
    )


def _runner(
    model: keras.Layer, threat: Threat, attack: Attack, seed: int, options: dict[str, Any]
) -> Runner:
    if not isinstance(threat, Threat):
        raise ValueError(f"`threat` must be such as fr.Threat('linf', 8 / 255). Got {threat!r}.")
    if not isinstance(attack, Attack):
        raise ValueError(f"`attack` must be such as fr.attacks.PGD(). Got {attack!r}.")
    if "value_range" in options:
        raise ValueError("`value_range` belongs to the threat: fr.Threat(..., value_range=...).")
    checks.check_count("seed", seed, minimum=0)
    return Runner(model, value_range=threat.value_range, **options)


def _provenance(data: Any, threat: Threat, attack: Attack, seed: int) -> dict[str, Any]:
    return {
        "threat": threat.get_config(),
        "attack": repr(attack),
        "seed": int(seed),
        "data": streaming.describe(data)[2],
    }
