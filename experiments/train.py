"""Trains a classifier against a threat, and measures it with every frequency allowed.

Usage: freqrobust train --data=SOURCE --method=free --mix_lambda=0.3 --epochs=N --output_dir=DIR
       freqrobust train --model=FILE.keras --data=SOURCE --epsilon=4/255 --output_dir=DIR

It leaves model.keras (the best on validation), last.keras, checkpoints/, history.csv and
report.html. After a kill, the same command resumes. The models take what FILE.keras takes.
"""

from __future__ import annotations

import dataclasses
import functools
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from . import input_flags, inputs, options, setups

if TYPE_CHECKING:
    from tf_freqrobust.assessment import Subject
    from tf_freqrobust.data import Source
    from tf_freqrobust.results.directory import RunDirectory
    from tf_freqrobust.training import Outcome, Recipe

REQUIRED = ("data", "output_dir")
RECIPES = {file.stem: file for file in sorted(Path(__file__).with_name("recipes").glob("*.flags"))}

# The library's own lists need Keras. A test holds these to them.
METHODS = ("standard", "pgd", "fgsm_rs", "n_fgsm", "free", "trades", "adaptive")
AUGMENTATIONS = ("apr_p", "apr_s", "apr_sp", "cutout", "mixup", "cutmix", "augmix", "randaugment")
CROPS = ("crop", "crop_flip", "resized_crop")
OPTIMIZERS = ("sgd", "adam", "muon")
SCHEDULES = ("cosine", "piecewise", "triangular", "linear", "constant")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")

WRITTEN = ("model.keras", "last.keras", "history.csv", "checkpoints/epoch-*")
_METHODS_OF_FLAG = {
    **dict.fromkeys(setups.RESTRICTIONS, METHODS[1:]),
    **dict.fromkeys(["attack_steps", "relative_step"], ("pgd", "trades")),
    "replays": ("free",),
    "beta": ("trades",),
}
_SMALL_SIDE = 64
_MAY_HAVE_SEEN = (
    "These images were held out of --data, but the model file may have been trained on them. If "
    "so, the figures are too high. Give others as --test_data."
)


def define(add: options.Definer) -> None:
    add.choice("recipe", RECIPES, "A paper's settings, which other flags override.")
    input_flags.define_for_training(add)
    options.define_output(add)
    add.count("width", "The filters of the network's first stage.")
    add.text(
        "weights", "For resnet18 and resnet50: imagenet, or a safetensors file, to start from."
    )
    add.boolean(
        "fine_tune", "The model is trained already. Default: for a file or --weights.", None
    )
    add.boolean("keep_frozen", "In fine-tuning, leave the model's frozen layers as they are.")
    add.choice("method", METHODS, "How to train. Default: adaptive in fine-tuning, else pgd.")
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
    add.count("batch_size", "Images a step, over all replicas. In fine-tuning, 64.", 128)
    add.choice(
        "optimizer",
        OPTIMIZERS,
        "Default: adam in fine-tuning; else muon for adaptive, adam for small_cnn, or sgd.",
    )
    add.number(
        "learning_rate",
        "The highest rate. Default: 0.1 for sgd, 0.003 for adam, 0.05 for muon; in fine-tuning "
        "0.01, 0.001 and 0.01.",
    )
    add.choice(
        "schedule",
        SCHEDULES,
        "The rate over time. Default: linear in fine-tuning and for adaptive, else cosine.",
    )
    add.parsed(
        "milestones",
        lambda text: [options.whole(epoch) for epoch in options.parts(text)],
        "",
        "For piecewise: the epochs after which the rate falls. Default: at 1/2 and 3/4.",
    )
    add.number("decay_factor", "What the rate is then multiplied by.", "0.1")
    add.number("momentum", "For sgd.", "0.9")
    add.boolean("nesterov", "For sgd.")
    add.number("weight_decay", "Coupled for sgd, else decoupled.", "5e-4")
    add.choice("precision", PRECISIONS, "Of the model's arithmetic.", "float32")


def run(call: options.Call) -> None:
    flags = call.flags
    check_combination(call)
    strategy = options.strategy(call)
    with call.directory(WRITTEN, writes=fr.distribute.is_chief(strategy)) as directory:
        if directory.stored and not flags["fine_tune"].present:  # Release 0.1.0 never fine-tuned.
            flags["fine_tune"].value = directory.stored.values.get("fine_tune", False)
        loaded, record, hashes = inputs.for_training(call)
        data, validation = loaded["data"], loaded["validation_data"]
        flags["model"].value = flags.model or _default_model(data)
        _fit_batch_size(call, len(data), strategy.num_replicas_in_sync)
        recipe = _recipe(call)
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
            preprocessing=_preprocessing(call),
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


def _recipe(call: options.Call) -> Recipe:
    """The flags keep what was chosen for them, so that the run resumes with the same."""
    flags = call.flags
    if flags.optimizer is None and (flags.fine_tune or flags.method == "adaptive"):
        flags["optimizer"].value = "auto"
    recipe = setups.recipe(call.pick(*flags))
    flags["optimizer"].value, flags["schedule"].value = recipe.optimizer, recipe.schedule
    if recipe.optimizer != "sgd":
        reason = f"has no effect on {recipe.optimizer}. Add --optimizer=sgd"
        _refuse_unused(call, ["momentum", "nesterov"], reason)
    return setups.recipe(call.pick(*flags))


def _measure_best(
    call: options.Call, outcome: Outcome, training: Source, data: Source, directory: RunDirectory
) -> None:
    """Triage with no band, since a restricted attack overstates robustness.

    A model that learned nothing is an error, once the report has been written.
    """
    from tf_freqrobust import hardening
    from tf_freqrobust.assessment import plan, run
    from tf_freqrobust.training import exposure

    flags, is_file = call.flags, input_flags.is_file(call.flags.model)
    model = _on_unit_range(call, outcome.model_path, data)
    threat = setups.threat(call.pick(*flags)).unrestricted()
    failure = hardening.find_nothing_learned(model, training, threat, flags.seed)
    notes = ["The model learned nothing, so these figures are not robustness."] if failure else []
    directory.finish("history", [outcome.history.replace(notes=[*notes, *outcome.history.notes])])
    notes += exposure.notes(data, exposure.trainings_of(model))
    is_from_data = data.provenance["digest"] == training.provenance["digest"]
    if is_file and is_from_data and not fr.models.training_data(flags.model):
        notes.append(_MAY_HAVE_SEEN)
    subject = fr.assessment.Subject(model=model, data=data, threat=threat, seed=flags.seed)
    steps = plan.make(subject, ["adversarial"], flags.samples)
    after = run.carry_out(subject, steps, notes, directory, directory.writes)["adversarial"]
    if is_file:
        _compare_with_file(call, dataclasses.replace(subject, count=after.count), after, directory)
    if failure:
        raise fr.errors.AtChance(failure)


def _compare_with_file(
    call: options.Call, subject: Subject, after: Any, directory: RunDirectory
) -> None:
    """Measures the model as it came on the same images, and keeps that result in `before/`."""
    found: Any = directory.finished("before")
    if found is None:
        original = _on_unit_range(call, call.flags.model, subject.data)
        measure = fr.assessment.MEASURES["adversarial"]
        results = measure.run(dataclasses.replace(subject, model=original))
        found = directory.finish("before", results, folder="before")
    if directory.writes:
        print(f"\nOn the same {after.count:,} held-out images, by Triage:")
        for name, result in ("Before", found[0]), ("After", after):
            print(
                f"  {name:7}{result.clean_accuracy:7.1%} clean{result.robust_accuracy:7.1%} robust"
            )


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
    _choose_method(call)
    for name, methods in _METHODS_OF_FLAG.items():
        if flags.method not in methods:
            reason = f"has no effect on --method={flags.method}. It is for {', '.join(methods)}"
            _refuse_unused(call, [name], reason)
    if flags.schedule != "piecewise":
        reason = "has no effect without --schedule=piecewise"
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


def _choose_method(call: options.Call) -> None:
    flags = call.flags
    if flags.fine_tune is None:
        flags["fine_tune"].value = input_flags.is_file(flags.model) or bool(flags.weights)
    if flags.method is None:
        asks_for_pgd = {"attack_steps", "relative_step"} & call.typed
        flags["method"].value = "adaptive" if flags.fine_tune and not asks_for_pgd else "pgd"


def _refuse_unused(call: options.Call, names: Iterable[str], reason: str) -> None:
    """Refuses those of the flags that the user gave. What only a recipe gave is dropped."""
    for name in names:
        if name in call.typed:
            raise ValueError(f"--{name} {reason}.")
        call.flags[name].unparse()


def _fit_batch_size(call: options.Call, images: int, replicas: int) -> None:
    from tf_freqrobust.training import fine_tuning

    is_open = not call.flags["batch_size"].present and "batch_size" not in call.inherited
    if is_open and call.flags.fine_tune:
        call.flags["batch_size"].value = fine_tuning.BATCH_SIZE
    if "batch_size" not in call.typed and replicas <= images < call.flags.batch_size:
        call.flags["batch_size"].value = images - images % replicas
        print(f"With only {images} training images, a batch holds {call.flags.batch_size}.")


def _default_model(data: Source) -> str:
    from tf_freqrobust import backend

    is_small = max(data.image_shape[:2]) <= _SMALL_SIDE and not backend.has_accelerator()
    return "small_cnn" if is_small else "resnet18"


def _build_model(call: options.Call, data: Source) -> Any:
    if input_flags.is_file(call.flags.model):
        return fr.models.load(call.flags.model, call.flags.import_module)
    return setups.network(call.pick(*call.flags), data)


def _preprocessing(call: options.Call) -> dict[str, Any] | None:
    """How a model file is fed. The files that training saves are fed in the same way."""
    if not input_flags.is_file(call.flags.model):
        return None
    return call.pick(*input_flags.PREPROCESSING_FLAGS, "output")


def _on_unit_range(call: options.Call, path: Path | str, data: Source) -> Any:
    model = fr.models.load(path, call.flags.import_module)
    # The best model of a run that release 0.1.0 began may hold its preprocessing.
    if (preprocessing := _preprocessing(call)) is None or fr.models.preprocessing.is_wrapped(model):
        return model
    return fr.models.with_preprocessing(model, **preprocessing, input_shape=data.image_shape)


def _augmentation_labels(call: options.Call) -> list[str]:
    from tf_freqrobust.layers import augmentations

    flags = call.flags
    labels = [augmentations.AUGMENTATIONS[flags.augment].label] if flags.augment else []
    if flags.drop_band:
        labels.append(f"frequency drop in {flags.drop_band} at rate {flags.drop_rate:g}")
    return labels
