"""What a run's epochs showed: the best one, a collapse, and the history as a result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_freqrobust import results
from tf_freqrobust.training.checkpoints import Record
from tf_freqrobust.training.recipe import Recipe

_MEASURES = {"clean": "val_accuracy", "robust": "val_robust_accuracy", "training": "accuracy"}


def best_epoch(records: Sequence[Record], recipe: Recipe) -> int:
    """The epoch, from 1, of the highest robust validation accuracy; ties go to the clean one.

    Standard training goes by clean accuracy, or it would keep the least trained model.
    """
    order = ["val_robust_accuracy", "val_accuracy"]
    if recipe.method == "standard":
        order.reverse()
    return int(max(records, key=lambda record: [record[n] for n in (*order, "epoch")])["epoch"])


def find_collapse(
    history: Mapping[str, Sequence[float]], restricted: bool = False, ramp_epochs: float = 0
) -> str | None:
    """Says in words where adversarial training learned to fool its own attack, if it did.

    That is the first epoch whose robust validation accuracy is under half of an earlier best, and
    10 points lower, while accuracy on the training attack holds. Unless training was `restricted`
    to some frequencies, it is also one where that accuracy is four times the robust one and 40
    points higher, once the `ramp_epochs` of a smaller epsilon are over.

    >>> history = {"accuracy": [0.5, 0.6, 0.9], "val_robust_accuracy": [0.4, 0.45, 0.01]}
    >>> find_collapse(history)[:30]
    'Training collapsed in epoch 3:'
    """
    trained, robust = history["accuracy"], history["val_robust_accuracy"]
    findings = {}
    for epoch, (own, now) in enumerate(zip(trained, robust, strict=True)):
        peak = int(np.argmax(robust[: epoch + 1]))
        fell = now < min(robust[peak] / 2, robust[peak] - 0.1) and own > trained[peak] - 0.05
        is_comparable = not restricted and epoch >= ramp_epochs
        if fell or (is_comparable and now < min(own / 4, own - 0.4)):
            earlier = f" ({robust[peak]:.1%} in epoch {peak + 1})" if fell else ""
            findings[epoch] = (
                f"Training collapsed in epoch {epoch + 1}: the model gets {own:.1%} right under "
                f"its training attack, but {now:.1%} under multi-step PGD{earlier}."
            )
    if not findings:
        return None
    first, best = min(findings), max(range(len(robust)), key=lambda epoch: (robust[epoch], epoch))
    if best in findings:
        advice = "No epoch is better, so train again with more attack steps"
    elif best > first:
        return f"{findings[first]} It recovered, and epoch {best + 1} is the best."
    else:
        advice = f"Use the model of epoch {best + 1}, or train again with more attack steps"
    return f"{findings[first]} {advice} (the method pgd), a smaller epsilon or a lower rate."


def collapse_of(records: Sequence[Record], recipe: Recipe) -> str | None:
    """`find_collapse` for a run. Standard training has no attack to fool."""
    if recipe.method == "standard":
        return None
    history = {name: [record[name] for record in records] for name in _MEASURES.values()}
    # TRADES' training accuracy is on clean images, so a gap to the robust one means nothing.
    restricted = bool(recipe.threat.restriction) or recipe.method == "trades"
    return find_collapse(history, restricted, recipe.ramp_epochs)


def as_result(
    records: Sequence[Record], recipe: Recipe, count: int, provenance: Mapping[str, Any]
) -> results.Result:
    """Clean and robust accuracy on `count` validation images, and training accuracy, by epoch."""
    values = np.array([[record[name] for name in _MEASURES.values()] for record in records])
    interval = results.wilson_interval(np.round(values * count), np.array(count))
    interval[:, list(_MEASURES).index("training")] = np.nan
    best, threat = best_epoch(records, recipe), recipe.threat.unrestricted()
    attack = f"PGD-{recipe.validation_steps}"
    return results.Result(
        name="history",
        title="Training history",
        quantity="accuracy",
        fraction=True,
        values=values,
        interval=interval,
        axes=[
            results.Axis("epoch", range(1, len(records) + 1)),
            results.Axis("measure", [*_MEASURES]),
        ],
        count=count,
        setting=f"{threat}, {attack}",
        notes=collapse_of(records, recipe) or (),
        provenance={
            **provenance,
            "threat": threat.get_config(),
            "attack": attack,
            "seed": recipe.seed,
            "recipe": recipe.get_config(),
            "best_epoch": best,
        },
    )


def describe(record: Record, recipe: Recipe) -> str:
    """One line on an epoch."""
    return (
        f"Epoch {record['epoch']:.0f}/{recipe.epochs}: loss {record['loss']:.3f}; validation "
        f"{record['val_accuracy']:.1%} clean, {record['val_robust_accuracy']:.1%} under "
        f"PGD-{recipe.validation_steps}; {record['seconds']:.0f} s"
        + (f"; attack steps: {record['attack_steps']:.0f}" if "attack_steps" in record else "")
    )
