"""What `train` does with its best model: measures it, and says how to examine it further."""

from __future__ import annotations

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import tf_freqrobust as fr

from . import cost, exposure, measures, options, workspace

if TYPE_CHECKING:
    from tf_freqrobust.data import Source
    from tf_freqrobust.results import Result
    from tf_freqrobust.training import Outcome, Recipe

_LEARNED_NOTHING = (
    "The model learned nothing, even of its training images, so these figures are not robustness. "
    "{} Try more --epochs, a smaller --batch_size or --epsilon, or another --learning_rate."
)


def best_model(
    call: options.Call, outcome: Outcome, recipe: Recipe, training: Source, folder: Path
) -> measures.Subject:
    """The best model under Triage, with no band: a restricted attack overstates robustness."""
    return measures.Subject(
        model=fr.models.load(outcome.model_path, call.flags.import_module),
        data=training,
        threat=recipe.threat.unrestricted(),
        attack=fr.attacks.Triage(),
        seed=recipe.seed,
        checkpoint=folder / workspace.PROGRESS_FILE,
    )


def notes_on_learning(subject: measures.Subject) -> list[str]:
    from tf_freqrobust.evaluation import sanity

    answers, runner = subject.clean_answers()
    finding = sanity.find_chance(answers, runner.classes)
    return [_LEARNED_NOTHING.format(finding)] if finding else []


def measure(
    call: options.Call, outcome: Outcome, subject: measures.Subject, data: Source
) -> Result:
    model_cost = cost.estimate(subject.model, data.take([0]).arrays()[0])
    step = measures.plan("adversarial", model_cost, len(data), call.flags.samples)
    count = min(step.count, len(data))
    print(f"Measuring the model of epoch {outcome.best_epoch} on {count:,} images.", flush=True)
    (result,) = step.run(dataclasses.replace(subject, data=data))
    if data.fingerprint() == outcome.validation.fingerprint():
        return result.replace(notes=[*result.notes, exposure.CHOSE_EPOCH])
    return result


def next_command(call: options.Call, outcome: Outcome, measured: Source, folder: Path) -> str:
    """Evaluates on the images of the final measurement."""
    flags = {"model": outcome.model_path, "data": measured.name}
    if measured.provenance["split"] == "train":  # Of which `evaluate` takes the held-out part.
        flags["split"] = "train"
    if measured.resizing.method != "crop":  # As --crop=resized_crop makes it, unasked.
        flags["resize"] = measured.resizing.method
    flags |= call.pick(*call.changed(["norm", "epsilon", "resize", "interpolation", "data_dir"]))
    if call.flags.import_module:
        flags["import_module"] = ",".join(call.flags.import_module)
    words = [f"--{name}={value}" for name, value in flags.items()]
    words += ["--skip_broken"] * call.flags.skip_broken
    return shlex.join(["freqrobust", "evaluate", *words, f"--output_dir={folder / 'evaluate'}"])
