"""`harden`: a robust copy of a user's own model."""

import hashlib
import tempfile
from collections.abc import Callable
from typing import Any

import keras

from tf_freqrobust import models, training
from tf_freqrobust.assessment.subject import Subject, as_source
from tf_freqrobust.data import Source
from tf_freqrobust.errors import AtChance
from tf_freqrobust.evaluation import conventions, sanity
from tf_freqrobust.results.files import PathLike
from tf_freqrobust.threat import Threat
from tf_freqrobust.training import exposure, fine_tuning
from tf_freqrobust.training.copies import copy_model


def harden(
    model: keras.Model,
    data: Any,
    threat: Threat,
    epochs: int | None = None,
    *,
    validation: Any = None,
    augment: Callable[[], Any] | None = None,
    output_dir: PathLike | None = None,
    verbose: bool = True,
    **settings: Any,
) -> keras.Model:
    """A copy of `model`, trained to be robust. It has the same inputs and outputs.

    `model` is left as it is. The copy is that of the epoch with the best robust accuracy on the
    validation images. Measure it with `fr.evaluate`, on images that neither model has seen.

    Args:
        model: A trained Keras classifier, or a pretrained one with a new head.
        data: The training images: a `Source`; or `(images, labels)` or a dataset, in the threat's
            `value_range`. Those are read into memory, once.
        threat: What to train against. Its `value_range` is the range that the model takes.
        epochs: Passes over the data; by default 10.
        validation: Images like `data`. By default a tenth of it is held out, at most 1,000.
        augment: Returns a layer or a list of layers, which get the images before the attack.
        output_dir: Where to keep the run, so that the same call resumes it.
        verbose: Shows progress, and prints a line for each epoch.
        **settings: Those of `fr.training.Recipe`, such as `keep_frozen`, `crop` or `seed`.

    Raises:
        ValueError: The model expects other pixel values than the threat's.
        AtChance: The copy does no better than guessing, even on its training images.

    >>> model = fr.models.small_cnn((8, 8, 1), classes=2)
    >>> data = np.arange(16).reshape(16, 1, 1, 1) % 2 * np.ones((8, 8, 1)), np.arange(16) % 2
    >>> harden(model, data, fr.Threat("linf", 0.1), epochs=1, verbose=False).input_shape
    (None, 8, 8, 1)
    """
    if not isinstance(model, keras.Model) or not isinstance(threat, Threat):
        raise ValueError(
            "`model` must be a Keras model, and `threat` such as fr.Threat('linf', 8 / 255). "
            f"Received: {model!r} and {threat!r}."
        )
    if unknown := settings.keys() - training.Recipe(threat=threat).get_config().keys():
        raise ValueError(f"`{min(unknown)}` is neither an argument nor a setting of a Recipe.")
    data = as_source(data, threat.value_range)
    validation = None if validation is None else as_source(validation, threat.value_range)
    _check_pixels(model, data, threat)
    held_in = data if validation is not None else data.split(settings.get("validation_size"))[0]
    settings.setdefault("fine_tune", True)
    settings.setdefault("batch_size", min(fine_tuning.BATCH_SIZE, len(held_in)))
    if epochs is not None:
        settings["epochs"] = epochs
    recipe = training.Recipe(threat=threat, **settings)

    def copy() -> keras.Model:
        twin = copy_model(model, data.image_shape)
        models.set_training_data(twin, exposure.trainings_of(model))
        return twin

    first_weights = hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights()))
    with tempfile.TemporaryDirectory() as scratch:
        outcome = training.train(
            copy,
            data,
            recipe,
            output_dir or scratch,
            augment=augment,
            validation=validation,
            settings={"model": first_weights.hexdigest()[:12]},
            verbose=verbose,
        )
        robust = copy()
        robust.load_weights(outcome.model_path)
        models.records.read(outcome.model_path, robust)
    if finding := find_nothing_learned(robust, data, threat, recipe.seed):
        raise AtChance(finding)
    return robust


def find_nothing_learned(model: keras.Model, data: Source, threat: Threat, seed: int) -> str | None:
    """Says so if the model only guesses on its own training images."""
    answers, runner = Subject(model=model, data=data, threat=threat, seed=seed).clean_answers()
    finding = sanity.find_chance(answers, runner.classes)
    return finding and (
        f"The model learned nothing, even of its training images. {finding} Try more `epochs`, a "
        "smaller `batch_size` or `epsilon`, or another `learning_rate`."
    )


def _check_pixels(model: keras.Model, data: Source, threat: Threat) -> None:
    """Training on the wrong range would throw away all that the model knows."""
    on_unit_range = models.with_preprocessing(
        model, value_range=threat.value_range, input_shape=data.image_shape
    )
    try:
        conventions.check_convention(on_unit_range, data, threat.value_range, seed=0)
    except ValueError as error:
        raise ValueError(
            f"{error} In Python, give the threat that `value_range`, or wrap the model with "
            "fr.models.with_preprocessing."
        ) from None
