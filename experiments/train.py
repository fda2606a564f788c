"""Trains a classifier against a threat, and measures it with every frequency allowed.

Usage: freqrobust train --data=SOURCE --method=free --mix_lambda=0.3 --epochs=N --output_dir=DIR

It leaves model.keras (the best on validation), last.keras, checkpoints/, history.csv and
report.html. After a kill, the same command resumes.
"""

from __future__ import annotations

import functools
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from . import input_flags, inputs, options, setups

if TYPE_CHECKING:
    from tf_freqrobust.data import Source
    from tf_freqrobust.results.directory import RunDirectory
    from tf_freqrobust.training import Outcome

REQUIRED = ("data", "output_dir")
RECIPES = {file.stem: file for file in sorted(Path(__file__).with_name("recipes").glob("*.flags"))}

# The library's own lists need Keras. A test holds these to them.
METHODS = ("standard", "pgd", "fgsm_rs", "n_fgsm", "free", "trades")
AUGMENTATIONS = ("apr_p", "apr_s", "apr_sp", "cutout", "mixup", "cutmix", "augmix", "randaugment")
CROPS = ("crop", "crop_flip", "resized_crop")
SCHEDULES = ("cosine", "piecewise", "triangular", "constant")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")

WRITTEN = ("model.keras", "last.keras", "history.csv", "checkpoints/epoch-*")
_METHODS_OF_FLAG = {
    **dict.fromkeys(setups.RESTRICTIONS, METHODS[1:]),
    **dict.fromkeys(["attack_steps", "relative_step"], ("pgd", "trades")),
    "replays": ("free",),
    "beta": ("trades",),
}
_SMALL_SIDE = 64
_LEARNED_NOTHING = (
    "The model learned nothing, even of its training images, so these figures are not robustness. "
    "{} Try more --epochs, a smaller --batch_size or --epsilon, or another --learning_rate."
)


def define(add: options.Definer) -> None:
    add.choice("recipe", RECIPES, "A paper's settings, which other flags override.")
    input_flags.define_for_training(add)
    options.define_output(add)
    add.count("width", "The filters of the network's first stage.")
    add.text(
        "weights", "For resnet18 and resnet50: imagenet, or a safetensors file, to start from."
    )
    add.choice("method", METHODS, "How to train.", "pgd")
    options.define_threat(add)
    add.count("attack_steps", "For pgd and trades.", 10)
    add.number("relative_step", "The size of those steps, as a share of epsilon.", "0.25")
    add.count("replays", "For free: updates on each batch. Epochs are not divided by it.", 8)
    add.number("beta", "For trades: the weight of the robustness term.", "6")
    add.choice("augment", AUGMENTATIONS, "Randaugment stands in for the paper's AutoAugment.")
    add.boolean(
        "keep_clean", "Also train on the unaugmented batch. Default: for apr_p and apr_sp.", None
    )
    add.text("drop_band", "Frequency-drop training: the band, such as 48-63.")
    add.number("drop_rate", "The chance that each of its frequencies is zeroed.")
    add.choice("crop", ("none", *CROPS), "Random crops and flips.", "none")
    _define_optimizer(add)
    add.count("validation_steps", "The steps of the PGD that validates.", 20, least=2)
    add.count("samples", "Images for the final measurement. Default: from the model's size.")
    add.boolean("tensorboard", "Also write the history for TensorBoard.")
    options.define_seed(add)
    options.define_strategy(add)


def _define_optimizer(add: options.Definer) -> None:
    add.count("epochs", "Passes over the data.", 10)
    add.count("batch_size", "Images a step, over all replicas.", 128)
    add.choice("optimizer", ("sgd", "adam"), "Default: adam for small_cnn and a file, else sgd.")
    add.number("learning_rate", "The highest rate. Default: 0.1 for sgd, 0.003 for adam.")
    add.choice("schedule", SCHEDULES, "The rate over time.", "cosine")
    add.parsed(
        "milestones",
        lambda text: [options.whole(epoch) for epoch in options.parts(text)],
        "",
        "For piecewise: the epochs after which the rate falls. Default: at 1/2 and 3/4.",
    )
    add.number("decay_factor", "What the rate is then multiplied by.", "0.1")
    add.number("momentum", "For sgd.", "0.9")
    add.boolean("nesterov", "For sgd.")
    add.number("weight_decay", "Coupled for sgd, decoupled for adam.", "5e-4")
    add.choice("precision", PRECISIONS, "Of the model's arithmetic.", "float32")


def run(call: options.Call) -> None:
    flags = call.flags
    check_combination(call)
    strategy = options.strategy(call)
    with call.directory(WRITTEN, writes=fr.distribute.is_chief(strategy)) as directory:
        loaded, record, hashes = inputs.for_training(call)
        data, validation = loaded["data"], loaded["validation_data"]
        flags["model"].value = flags.model or _default_model(data)
        _fit_batch_size(call, len(data), strategy.num_replicas_in_sync)
        recipe = setups.recipe(call.pick(*flags))
        flags["optimizer"].value = recipe.optimizer
        if recipe.optimizer != "sgd":
            reason = f"has no effect on {recipe.optimizer}. Add --optimizer=sgd"
            _refuse_unused(call, ["momentum", "nesterov"], reason)
            recipe = setups.recipe(call.pick(*flags))
        directory.claim(call.settings(**hashes))
        labels, model = _augmentation_labels(call), record.get("model", {"name": flags.model})
        directory.provenance |= record | {"model": model, "augmentation": ", ".join(labels) or None}
        if directory.writes:
            goal = "" if flags.method == "standard" else f" against {recipe.threat}"
            print(inputs.describe(data))
            print(f"Training {flags.model}: {' with '.join([flags.method, *labels])}{goal}.")
        outcome = fr.training.train(
            functools.partial(_build_model, call, data),
            data,
            recipe,
            directory.path,
            augment=functools.partial(setups.augmentations, call.pick(*flags), data),
            validation=validation,
            strategy=strategy,
            settings={"model": model},
            tensorboard=flags.tensorboard,
        )
        measured = loaded["test_data"] or validation
        with strategy.scope():
            _measure_best(call, outcome, data, measured, directory)
        if directory.writes:
            print(f"Best model (epoch {outcome.best_epoch}): {outcome.model_path}")
            print(f"To see where it is fragile:\n  {_next_command(call, outcome, measured)}")


def _measure_best(
    call: options.Call, outcome: Outcome, training: Source, data: Source, directory: RunDirectory
) -> None:
    """Triage with no band, since a restricted attack overstates robustness."""
    from tf_freqrobust.assessment import plan, run
    from tf_freqrobust.evaluation import sanity
    from tf_freqrobust.training import exposure

    model = fr.models.load(outcome.model_path, call.flags.import_module)
    threat = setups.threat(call.pick(*call.flags)).unrestricted()
    on = functools.partial(fr.assessment.Subject, model=model, threat=threat, seed=call.flags.seed)
    answers, runner = on(data=training).clean_answers()
    finding = sanity.find_chance(answers, runner.classes)
    notes = [_LEARNED_NOTHING.format(finding)] if finding else []
    directory.finish("history", [outcome.history.replace(notes=[*notes, *outcome.history.notes])])
    notes += exposure.notes(data, exposure.trainings_of(model))
    steps = plan.make(on(data=data), ["adversarial"], call.flags.samples)
    run.carry_out(on(data=data), steps, notes, directory, verbose=directory.writes)


def _next_command(call: options.Call, outcome: Outcome, measured: Source) -> str:
    """Evaluates on the images of the final measurement."""
    flags = {"model": outcome.model_path, "data": measured.name}
    if measured.provenance["split"] == "train":  # Of which `evaluate` takes the held-out part.
        flags["split"] = "train"
    if call.flags.resize != inputs.DEFAULT_RESIZE:
        flags["resize"] = call.flags.resize
    flags |= call.pick(*call.changed(["norm", "epsilon", "interpolation", "data_dir"]))
    if call.flags.import_module:
        flags["import_module"] = ",".join(call.flags.import_module)
    words = [f"--{name}={value}" for name, value in flags.items()]
    if call.flags.skip_broken:
        words.append("--skip_broken")
    folder = outcome.model_path.with_name("evaluate")
    return shlex.join(["freqrobust", "evaluate", *words, f"--output_dir={folder}"])


def check_combination(call: options.Call) -> None:
    """A flag that would have no effect is a mistake, which is cheaper to hear of now."""
    flags = call.flags
    for name, methods in _METHODS_OF_FLAG.items():
        if flags.method not in methods:
            reason = f"has no effect on --method={flags.method}. It is for {', '.join(methods)}"
            _refuse_unused(call, [name], reason)
    if flags.schedule != "piecewise":
        reason = f"has no effect on --schedule={flags.schedule}. It is for piecewise"
        _refuse_unused(call, ["milestones", "decay_factor"], reason)
    if input_flags.is_file(flags.model):
        _refuse_unused(call, ["width", "weights", "precision"], "is only for a model given by name")
    else:
        _refuse_unused(call, input_flags.MODEL_FILE_FLAGS, "is only for --model=FILE.keras")
    if flags.weights and flags.model not in ("resnet18", "resnet50"):
        raise ValueError("--weights needs --model=resnet18 or --model=resnet50.")
    if (flags.drop_band is None) != (flags.drop_rate is None):
        raise ValueError("Frequency drop needs both --drop_band and --drop_rate.")
    if flags.validation_data and flags.validation_size:
        raise ValueError("Give --validation_data or --validation_size, not both.")


def _refuse_unused(call: options.Call, names: Iterable[str], reason: str) -> None:
    """Refuses those of the flags that the user gave. What only a recipe gave is dropped."""
    for name in names:
        if name in call.typed:
            raise ValueError(f"--{name} {reason}.")
        call.flags[name].unparse()


def _fit_batch_size(call: options.Call, images: int, replicas: int) -> None:
    if "batch_size" not in call.typed and replicas <= images < call.flags.batch_size:
        call.flags["batch_size"].value = images - images % replicas
        print(f"With only {images} training images, a batch holds {call.flags.batch_size}.")


def _default_model(data: Source) -> str:
    from tf_freqrobust import backend

    is_small = max(data.image_shape[:2]) <= _SMALL_SIDE and not backend.has_accelerator()
    return "small_cnn" if is_small else "resnet18"


def _build_model(call: options.Call, data: Source) -> Any:
    if input_flags.is_file(call.flags.model):
        return inputs.model_to_train(call, data)
    return setups.network(call.pick(*call.flags), data)


def _augmentation_labels(call: options.Call) -> list[str]:
    from tf_freqrobust.layers import augmentations

    flags = call.flags
    labels = [augmentations.AUGMENTATIONS[flags.augment].label] if flags.augment else []
    if flags.drop_band:
        labels.append(f"frequency drop in {flags.drop_band} at rate {flags.drop_rate:g}")
    return labels
