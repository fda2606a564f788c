"""A classifier's error under the common corruptions, published or generated."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from tf_freqrobust.corruptions import NAMES, SEVERITIES, PublishedSet, published, tables
from tf_freqrobust.corruptions.generate import corrupt, quantise
from tf_freqrobust.data import Source, checks, describe, streaming
from tf_freqrobust.data.source import scale_pixels
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.evaluation.measurement import Measurement
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, Runner, RunnerOptions

IMAGENET_IMAGES, IMAGENET_CLASSES = 50_000, 1000
_GENERATED = "The corruptions were generated. Do not compare with figures on a published set."

Case = tuple[str, int]


@dataclasses.dataclass
class _Tally:
    """The verdicts on one set of images. An output of NaN is wrong."""

    images: int = 0
    wrong: int = 0
    nan: int = 0
    answers: sanity.Answers | None = None

    def add(self, runner: Runner, images: np.ndarray, labels: np.ndarray) -> None:
        verdicts = runner.judge(images)
        if self.answers is not None:
            self.answers.add(labels, verdicts)
        self.images += len(labels)
        self.wrong += int((~verdicts.chose(labels)).sum())
        self.nan += int((verdicts.draws < 0).any(axis=1).sum())


@dataclasses.dataclass
class _Measured:
    tallies: list[_Tally]
    setting: str
    notes: list[str]
    provenance: dict[str, Any]
    relative_name: str | None = None
    """What to call the error relative to AlexNet's, if it means anything on this data."""


def evaluate_corruptions(
    model: Model,
    data: Any,
    *,
    corruptions: Iterable[str] = NAMES,
    severities: Iterable[int] = SEVERITIES,
    clean_data: Any = None,
    seed: int = 0,
    value_range: checks.ValueRange = (0, 1),
    allow_chance: bool = False,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """Measures the error under each corruption and severity (Hendrycks and Dietterich, 2019).

    The mean error is the plain mean over all cases. mCE, the mean over corruptions of the error
    divided by AlexNet's, is given for the whole of ImageNet-C only.

    Args:
        model: A Keras classifier.
        data: A published set from `fr.corruptions.load`; or clean images, whose corruptions are
            generated: (images, labels), a `tf.data.Dataset`, or what `fr.data.load` returns.
        corruptions: Which corruptions. By default all 15.
        severities: Which severities. By default all 5.
        clean_data: With a published set, the clean images, if the clean error is wanted too.
        seed: Seeds generated corruptions.
        value_range: The range of pixel values that the model takes.
        allow_chance: Goes on where clean accuracy is no better than chance.
        runner_options: `batch_size`, `jit_compile` and `progress`, as in `Runner`.

    Returns:
        The result "corruptions": errors as `.values[corruption, severity]`, the clean error as
        `.baseline`, and "mean error" and "mCE" in `.summary`. All are fractions.

    >>> model = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    >>> primaries = np.eye(3).reshape(3, 1, 1, 3) * np.ones((32, 32, 1))
    >>> result = fr.evaluate_corruptions(model, (primaries, np.arange(3)))
    >>> result.values.shape, result.summary
    ((15, 5), {'mean error': 0.0})
    """
    names, levels = tables.checked_selection(corruptions, severities)
    cases = list(itertools.product(names, levels))
    if isinstance(data, PublishedSet):
        data.require(cases)
    elif clean_data is None:
        clean_data = data
    else:
        raise ValueError(
            "`clean_data` goes with a published set from `fr.corruptions.load`. Got clean images "
            "as `data` too, whose clean error is measured anyway; leave `clean_data` out."
        )
    at_chance = sanity.policy(allow_chance)
    measurement = Measurement(
        model, clean_data, value_range, seed, at_chance=at_chance, **runner_options
    )
    # The clean images come first, so that a mistake in the set-up stops the run before 75 passes.
    clean = _Tally()
    if clean_data is not None:
        answers = sanity.Answers()
        clean = _tally(measurement, clean_data, "Clean", answers)
        measurement.baseline(answers)
    if isinstance(data, PublishedSet):
        measured = _measure_published(measurement, data, cases)
    else:
        measured = _measure_generated(measurement.runner, data, cases, measurement.seed)
    return _result(measurement.runner, measured, clean, names, levels)


def _measure_generated(runner: Runner, data: Any, cases: list[Case], seed: int) -> _Measured:
    """Reads each batch once, and corrupts it for the next case while the model judges the last."""
    tallies = [_Tally() for _ in cases]

    def corrupted(batch: streaming.Batch, first_index: int, case: Case) -> streaming.Batch:
        pixels = corrupt(batch[0], *case, seed=seed, first_index=first_index)
        return scale_pixels(pixels, runner.value_range), batch[1]

    for images, labels in runner.batches(data, "Corruptions"):
        batch = quantise(images, runner.value_range), labels
        versions = streaming.prefetch(functools.partial(corrupted, batch, tallies[0].images), cases)
        for tally, version in zip(tallies, versions, strict=True):
            tally.add(runner, *version)

    table = tables.table_size(*images.shape[1:3])
    return _Measured(
        tallies,
        setting=f"generated corruptions, with the settings for {table} px",
        notes=[_GENERATED],
        provenance={"origin": "generated", "table": table, "seed": seed, "data": describe(data)[2]},
    )


def _measure_published(
    measurement: Measurement, data: PublishedSet, cases: list[Case]
) -> _Measured:
    first = data.open(*cases[0])
    tallies, sizes = [], set()
    for case in cases:
        source = first if case == cases[0] else data.open(*case)
        if source.class_names != first.class_names:
            raise ValueError(
                f"Every case must have the same classes, but {source.name} and {first.name} "
                "differ. Unpack the set again, or give the model's `class_names` to `load`."
            )
        sizes.add(_whole_size(source))
        tallies.append(_tally(measurement, source, "{} {}".format(*case)))

    notes, stored_shape = [], first.pictures[0].shape
    if altered := stored_shape != first.image_shape:
        notes.append(
            f"The images were converted from {stored_shape} to {first.image_shape}, which can "
            "weaken their corruption. Do not compare with other figures on this set."
        )
    if len(sizes) > 1:
        notes.append(
            f"The cases hold from {min(sizes):,} to {max(sizes):,} images, so some are incomplete."
        )
    if data.name == published.TFDS_IMAGENET:
        notes.append(
            "TFDS makes this set anew from ImageNet, so it differs from the authors' files."
        )
    relative_name = None
    if first.classes == IMAGENET_CLASSES and sizes == {IMAGENET_IMAGES} and not altered:
        relative_name = "mCE" if len(first) == IMAGENET_IMAGES else "error relative to AlexNet"
    origin = first.provenance | {"name": data.name, "format": data.format}
    return _Measured(
        tallies,
        setting=f"published corruptions ({data.name})",
        notes=notes,
        provenance={"origin": "published", "data": origin},
        relative_name=relative_name,
    )


def _tally(
    measurement: Measurement, data: Any, description: str, answers: sanity.Answers | None = None
) -> _Tally:
    tally = _Tally(answers=answers)
    for images, labels in measurement.batches(data, description):
        tally.add(measurement.runner, images, labels)
    return tally


def _whole_size(source: Source) -> int:
    return source.origin.get("subset", {}).get("of", len(source))


def _result(
    runner: Runner, measured: _Measured, clean: _Tally, names: Sequence[str], levels: Sequence[int]
) -> Result:
    counts = [(tally.wrong, tally.images) for tally in measured.tallies]
    wrong, images = np.transpose(counts).reshape(2, len(names), len(levels))
    errors = (wrong / images).mean(axis=1)
    summary = {"mean error": errors.mean()}
    setting, notes = measured.setting, [*measured.notes, *runner.notes]

    complete = (names, levels) == (NAMES, SEVERITIES)
    if not complete:
        setting += f", only {wrong.size} of the {len(NAMES) * len(SEVERITIES)} cases"
        notes.append("This is a partial run: the mean covers the cases shown, not the benchmark.")
    elif measured.relative_name:
        summary[measured.relative_name] = np.mean(errors / list(tables.ALEXNET_ERRORS.values()))
    if nan := sum(tally.nan for tally in [clean, *measured.tallies]):
        notes.append(
            f"The model's output was not a number {nan:,} times. Each counted as an error."
        )

    return Result.from_counts(
        wrong,
        images,
        name="corruptions",
        title="Error under corruptions",
        quantity="error",
        axes=[Axis("corruption", names), Axis("severity", levels)],
        baseline=clean.wrong / clean.images if clean.images else None,
        summary=summary,
        setting=setting,
        notes=notes,
        information=[_GENERATED, *runner.notes],
        provenance=measured.provenance | {"complete": complete, "value_range": runner.value_range},
    )
