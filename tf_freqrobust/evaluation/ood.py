"""How well a classifier's confidence tells its own classes from unknown ones."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Unpack

import numpy as np

from tf_freqrobust import metrics
from tf_freqrobust.data import checks, describe
from tf_freqrobust.data.streaming import Batch
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.evaluation.measurement import Measurement
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, Runner, RunnerOptions

SCORES = ("maximum probability", "maximum logit")
METRICS = ("AUROC", "OSCR", "FPR at 95% TPR", "AUPR in", "AUPR out")


class _Scored(NamedTuple):
    """One entry an image. Scores are NaN where the model's output is."""

    log_odds: np.ndarray
    top_logit: np.ndarray
    correct: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    image_shape: tuple[int, ...]


def evaluate_ood(
    model: Model,
    data: Any,
    ood_data: Any,
    *,
    value_range: checks.ValueRange = (0, 1),
    allow_chance: bool = False,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """Measures out-of-distribution detection by maximum probability and by maximum logit.

    The scores are those of Hendrycks and Gimpel (2017) and of Hendrycks et al. (2022). See
    `fr.metrics` for the formulas. In-distribution is the positive class, except in "AUPR out".

    Args:
        model: A Keras classifier. A final softmax is looked through.
        data: Labelled images of the model's classes: (images, labels), a `tf.data.Dataset`, or
            what `fr.data.load` returns.
        ood_data: Images of other things, in any of those forms or bare. Labels are ignored.
        value_range: The range of pixel values that the model takes.
        allow_chance: Goes on where clean accuracy is no better than chance.
        runner_options: `batch_size`, `jit_compile` and `progress`, as in `Runner`.

    Returns:
        The result "ood": `.values[score, metric]` as fractions, in the order of `SCORES` and
        `METRICS`. `.arrays` has each image's `in_scores`, `out_scores` and `in_correct`.

    >>> model = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    >>> primaries, greys = np.eye(3).reshape(3, 1, 1, 3), np.full((5, 1, 1, 3), 0.5)
    >>> fr.evaluate_ood(model, (primaries, np.arange(3)), greys).values[0].tolist()
    [1.0, 1.0, 0.0, 1.0, 1.0]
    """
    origins = {"data": describe(data)[2], "ood_data": describe(ood_data)[2]}
    at_chance = sanity.policy(allow_chance)
    measurement = Measurement(model, data, value_range, at_chance=at_chance, **runner_options)
    runner = measurement.runner
    inside = _score(runner, measurement.batches(data, "Known classes"))
    answers = (part.tolist() for part in (inside.labels, inside.correct, inside.predicted))
    measurement.baseline(sanity.Answers(*answers))
    outside = _score(runner, runner.batches(ood_data, "Unknown classes", labelled=False), inside)
    notes, information = list(runner.notes), list(runner.notes)

    # A single output z stands for the logits 0 and z. Its confidence is |z|, not max(0, z).
    single = runner.examination.columns == 1
    in_scores, out_scores = (
        np.stack([part.log_odds, part.log_odds if single else part.top_logit])
        for part in (inside, outside)
    )
    if failures := int(np.isnan(in_scores[0]).sum() + np.isnan(out_scores[0]).sum()):
        notes.append(
            f"The model's output was not a number on {failures:,} images. Each counted against "
            "it: as wrong and rejected if in-distribution, and as accepted if not."
        )
    in_scores[:, np.isnan(in_scores[0])] = -np.inf
    out_scores[:, np.isnan(out_scores[0])] = np.inf

    pairs = zip(in_scores, out_scores, strict=True)
    values = np.array([_metrics(known, inside.correct, unknown) for known, unknown in pairs])
    classifier = runner.examination.classifier
    if classifier.probabilities and classifier.head is None and not single:
        values[1] = in_scores[1] = out_scores[1] = np.nan
        notes.append("Probabilities do not give the logits back, so there is no maximum logit.")
        information.append(notes[-1])

    unknown = origins["ood_data"]
    drawn = f" drawn at random from {unknown['subset']['of']:,}" if "subset" in unknown else ""
    return Result(
        name="ood",
        title="Out-of-distribution detection",
        quantity="value",
        values=values,
        axes=[Axis("score", SCORES), Axis("metric", METRICS)],
        count=len(inside.correct),
        fraction=True,
        summary={"in-distribution accuracy": inside.correct.mean()},
        arrays={"in_scores": in_scores, "out_scores": out_scores, "in_correct": inside.correct},
        setting=(
            f"against {len(outside.correct):,} unknown images{drawn} ({unknown['name']}); "
            "in-distribution is the positive class, except in AUPR out"
        ),
        notes=notes,
        information=information,
        provenance={**origins, "ood_count": len(outside.correct), "value_range": value_range},
    )


def _score(runner: Runner, batches: Iterable[Batch], known: _Scored | None = None) -> _Scored:
    parts = []
    for images, labels in batches:
        # A model that takes any size could tell the two sets apart by their size alone.
        if known is not None and images.shape[1:] != known.image_shape:
            raise ValueError(
                f"`ood_data` must have the image shape of `data`, {known.image_shape}. Got "
                f"{images.shape[1:]}. Resize it, or pass `image_size` and `channels` to "
                "`fr.data.load`."
            )
        verdicts = runner.judge(images)
        logits = verdicts.logits.astype(np.float64)
        log_odds = np.where((verdicts.draws < 0).any(axis=1), np.nan, _top_log_odds(logits))
        correct = verdicts.chose(labels) & ~np.isnan(log_odds)
        scores = log_odds, logits.max(axis=1)
        parts.append((*scores, correct, labels, logits.argmax(axis=1)))
    return _Scored._make([*map(np.concatenate, zip(*parts, strict=True)), images.shape[1:]])


def _top_log_odds(logits: np.ndarray) -> np.ndarray:
    """log(p / (1 - p)) of the likeliest class. It ranks like p, but never rounds to a tie."""
    ordered = np.partition(logits, -1, axis=1)
    with np.errstate(invalid="ignore"):
        return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)


def _metrics(known: np.ndarray, correct: np.ndarray, unknown: np.ndarray) -> list[float]:
    return [
        metrics.auroc(known, unknown),
        metrics.oscr(known, correct, unknown),
        metrics.fpr_at_tpr(known, unknown),
        metrics.aupr(known, unknown, positive="in"),
        metrics.aupr(known, unknown, positive="out"),
    ]
