"""Trains a classifier against a threat, and measures it with every frequency allowed.

Usage: freqrobust train --data=SOURCE --method=free --mix_lambda=0.3 --epochs=N --output_dir=DIR

It leaves model.keras (the best on validation), last.keras, checkpoints/, history.csv and
report.html. After a kill, the same command resumes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from . import assessment, exposure, inputs, options, workspace

if TYPE_CHECKING:
    from tf_freqrobust.data import Source
    from tf_freqrobust.results import Result
    from tf_freqrobust.training import Recipe

REQUIRED = ("data", "output_dir")
RECIPES = {file.stem: file for file in sorted(Path(__file__).with_name("recipes").glob("*.flags"))}

# The library's own lists need Keras. A test holds these to them.
MODELS = (
    *("small_cnn", "resnet18", "preact_resnet18", "resnet50", "wide_resnet", "resnext29", "vgg16"),
    *("all_conv_net", "densenet"),
)
METHODS = ("standard", "pgd", "fgsm_rs", "n_fgsm", "free", "trades")
AUGMENTATIONS = ("apr_p", "apr_s", "apr_sp", "cutout", "mixup", "cutmix", "augmix", "randaugment")
CROPS = ("crop", "crop_flip", "resized_crop")
SCHEDULES = ("cosine", "piecewise", "triangular", "constant")
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")

WRITTEN = ("model.keras", "last.keras", "history.csv", "checkpoints/epoch-*")
_METHODS_OF_FLAG = {
    **dict.fromkeys(inputs.RESTRICTIONS, METHODS[1:]),
    **dict.fromkeys(["attack_steps", "relative_step"], ("pgd", "trades")),
    "replays": ("free",),
    "beta": ("trades",),
}
_FILE_FLAGS = (*inputs.PREPROCESSING_FLAGS, "import_module")
_SMALL_SIDE = 64


def define(add: options.Definer) -> None:
    add.choice("recipe", RECIPES, "A paper's settings, which other flags override.")
    options.define_data(add)
    add.text("validation_data", "Chooses the best epoch. Default: a part of --data is held out.")
    add.number("validation_size", "That part, as a count or a share. Default: 0.1, at most 1000.")
    add.text("test_data", "For the final measurement. Default: the test split of --data.")
    options.define_output(add)
    add.parsed(
        "model",
        lambda name: (
            name if name.endswith(".keras") else options.chosen(name, [*MODELS, "FILE.keras"])
        ),
        None,
        f"One of {', '.join(MODELS)}; or a .keras file to train further. Default: small_cnn for "
        "images of up to 64 px on a CPU, and else resnet18.",
    )
    add.count("width", "The filters of the network's first stage.")
    add.text(
        "weights", "For resnet18 and resnet50: imagenet, or a safetensors file, to start from."
    )
    options.define_model_file(add)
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
    strategy = inputs.strategy(call)
    expected = inputs.model_file(call)[1] if _is_file(flags.model) else inputs.Expected()
    data = inputs.data(call, flags.data, "train", expected)
    expected = dataclasses.replace(inputs.like(data), classes=expected.classes or data.classes)
    validation = _held_out(call, "validation_data", data, expected)
    test = _held_out(call, "test_data", data, expected) or _test_split(call, data, expected)
    name = flags.model or _default_model(data)
    if (optimizer := _optimizer(call, name)) != "sgd":
        _idle(call, ["momentum", "nesterov"], f"has no effect on {optimizer}. Add --optimizer=sgd")
    training = data
    if validation is None:
        training, validation = data.split(flags.validation_size, flags.seed)
    _fit_batch_size(call, len(training), strategy.num_replicas_in_sync)
    recipe, augment = recipe_of(call, name), augmentation(call, data)
    model = inputs.model_record(call) if _is_file(name) else {"name": name}
    sources = {"data": data, "validation_data": validation, "test_data": test}
    output = workspace.Workspace(
        call,
        call.settings() | inputs.contents(model, sources),
        writes=fr.distribute.is_chief(strategy),
        also_written=WRITTEN,
    )
    earlier = fr.models.training_data(name) if _is_file(name) else []
    trainings = [*earlier, exposure.record(data, validation)]

    def build() -> Any:
        built = build_model(call, name, data)
        fr.models.set_training_data(built, trainings)
        return built

    labels = _augmentation_labels(call)
    if output.writes:
        goal = "" if flags.method == "standard" else f" against {recipe.threat}"
        print(inputs.describe(data))
        print(f"Training {name}: {' with '.join([flags.method, *labels])}{goal}.", flush=True)
    outcome = fr.training.train(
        build,
        training,
        recipe,
        output.path,
        augment=augment,
        validation=validation,
        strategy=strategy,
        settings={"model": model},
        tensorboard=flags.tensorboard,
    )
    record: dict[str, Any] = {"model": model, "augmentation": ", ".join(labels) or None}
    measured = test or validation
    with strategy.scope(), output.publishing():
        subject = assessment.best_model(call, outcome, recipe, training, output.path)
        notes = assessment.notes_on_learning(subject)

        def noted(result: Result, images: Source) -> list[Result]:
            seen = exposure.seen_earlier(images, earlier)
            return [result.replace(notes=[*notes, *seen, *result.notes])]

        output.save(noted(outcome.history, validation), **record)
        if "adversarial" not in output.finished:
            result = assessment.measure(call, outcome, subject, measured)
            output.finish("adversarial", noted(result, measured), **record)
    if output.writes:
        command = assessment.next_command(call, outcome, measured, output.path)
        print(f"Best model (epoch {outcome.best_epoch}): {outcome.model_path}")
        print(f"To see where it is fragile:\n  {command}")


def _is_file(model: str | None) -> bool:
    return bool(model) and model not in MODELS


def check_combination(call: options.Call) -> None:
    """A flag that would have no effect is a mistake, which is cheaper to hear of now."""
    flags = call.flags
    for name, methods in _METHODS_OF_FLAG.items():
        if flags.method not in methods:
            reason = f"has no effect on --method={flags.method}. It is for {', '.join(methods)}"
            _idle(call, [name], reason)
    if flags.schedule != "piecewise":
        reason = f"has no effect on --schedule={flags.schedule}. It is for piecewise"
        _idle(call, ["milestones", "decay_factor"], reason)
    if _is_file(flags.model):
        _idle(call, ["width", "weights", "precision"], "is only for a model given by name")
    else:
        _idle(call, _FILE_FLAGS, "is only for --model=FILE.keras")
    if flags.weights and flags.model not in ("resnet18", "resnet50"):
        raise ValueError("--weights needs --model=resnet18 or --model=resnet50.")
    if (flags.drop_band is None) != (flags.drop_rate is None):
        raise ValueError("Frequency drop needs both --drop_band and --drop_rate.")
    if flags.validation_data and flags.validation_size:
        raise ValueError("Give --validation_data or --validation_size, not both.")


def _idle(call: options.Call, names: Iterable[str], reason: str) -> None:
    """Refuses those of the flags that the user gave. What only a recipe gave is dropped."""
    for name in names:
        if name in call.typed:
            raise ValueError(f"--{name} {reason}.")
        call.flags[name].unparse()


def _fit_batch_size(call: options.Call, images: int, replicas: int) -> None:
    if "batch_size" not in call.typed and replicas <= images < call.flags.batch_size:
        call.flags["batch_size"].value = images - images % replicas
        print(f"With only {images} training images, a batch holds {call.flags.batch_size}.")


def _optimizer(call: options.Call, model: str) -> str:
    # At SGD's usual rate, a network without batch norm often learns nothing under attack.
    return call.flags.optimizer or ("sgd" if model in MODELS[1:] else "adam")


def _held_out(
    call: options.Call, flag: str, data: Source, expected: inputs.Expected
) -> Source | None:
    if not (source := call.flags[flag].value):
        return None
    images = inputs.data(call, source, "test", expected)
    if images.fingerprint() == data.fingerprint():
        raise ValueError(f"--{flag} holds the training images. Leave it out, or give others.")
    return images


def _test_split(call: options.Call, data: Source, expected: inputs.Expected) -> Source | None:
    from tf_freqrobust.data.decoding import UnreadableImage

    if data.provenance["split"] is None:
        return None  # Data without splits would come back whole: the training images.
    try:
        return inputs.data(call, call.flags.data, "test", expected)
    except UnreadableImage:
        raise
    except ValueError as error:
        print(f"The final measurement will use the validation images. {error}")
        return None


def _default_model(data: Source) -> str:
    from tf_freqrobust import backend

    is_small = max(data.image_shape[:2]) <= _SMALL_SIDE and not backend.has_accelerator()
    return "small_cnn" if is_small else "resnet18"


def build_model(call: options.Call, name: str, data: Source) -> Any:
    if _is_file(name):
        return inputs.model_file(call)[0]
    given = call.pick(*call.changed(["width", "weights"]))
    return fr.models.BY_NAME[name](input_shape=data.image_shape, classes=data.classes, **given)


def _apr_crops(call: options.Call) -> bool:
    """The paper crops between APR's two stages, so the layer does it and not the pipeline."""
    return call.flags.crop == "crop_flip" and call.flags.augment in ("apr_s", "apr_sp")


def recipe_of(call: options.Call, model: str) -> Recipe:
    flags = call.flags
    names = [field.name for field in dataclasses.fields(fr.training.Recipe)]
    settings: dict[str, Any] = call.pick(*(name for name in names if name in flags)) | {
        "threat": inputs.threat(call),
        "crop": None if flags.crop == "none" or _apr_crops(call) else flags.crop,
        "optimizer": _optimizer(call, model),
    }
    return fr.training.Recipe(**settings)


def augmentation(call: options.Call, data: Source) -> Callable[[], list[Any]]:
    """The layers must be made under the strategy, so this returns their maker."""
    flags = call.flags
    setting = "imagenet" if flags.crop == "resized_crop" else "cifar"

    def make() -> list[Any]:
        from tf_freqrobust.data.augmentation import default_padding
        from tf_freqrobust.layers import augmentations

        layers = []
        if flags.augment:
            layer = augmentations.create(
                flags.augment,
                seed=flags.seed,
                recipe=setting if flags.method == "standard" else "adversarial",
                crop_padding=default_padding(data.image_shape) * _apr_crops(call),
            )
            layers.append(layer)
        if flags.drop_band:
            band = fr.Band.parse(flags.drop_band)
            layers.append(fr.layers.RandomFrequencyDrop(band, flags.drop_rate, seed=flags.seed + 1))
        return layers

    return make


def _augmentation_labels(call: options.Call) -> list[str]:
    from tf_freqrobust.layers import augmentations

    flags = call.flags
    labels = [augmentations.AUGMENTATIONS[flags.augment].label] if flags.augment else []
    if flags.drop_band:
        labels.append(f"frequency drop in {flags.drop_band} at rate {flags.drop_rate:g}")
    return labels
