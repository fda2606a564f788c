"""What `evaluate` can measure, what each measure costs, and how many images it gets."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from .cost import Cost, Work

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.attacks import Attack
    from tf_freqrobust.data import Source
    from tf_freqrobust.evaluation.sanity import Answers
    from tf_freqrobust.frequency import Band
    from tf_freqrobust.results import Result
    from tf_freqrobust.runner import Runner
    from tf_freqrobust.threat import Threat

_ROUND_COUNTS = (5, 10, 15, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10000)
_ENOUGH_FOR_FULL_FORM = 100
_MOST_OVERRUN = 2
_CHANCE_CHECK_IMAGES = 300
_COARSE_STEPS, _FINE_SIDE = 8, 64
MOST_PICTURED = 100
"""Measures up to this size draw each image, so one size for all measures passes them by."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subject:
    """A model that takes [0, 1] images, its data, and how to measure it."""

    model: keras.Model
    data: Source
    threat: Threat
    attack: Attack
    seed: int
    batch_size: int | None = None
    checkpoint: Path | None = None
    bands: Sequence[Band] = ()
    restrict: str = "band"
    epsilons: Sequence[float] = ()
    ood_data: Source | None = None
    corrupted_data: Any = None

    def clean_answers(self) -> tuple[Answers, Runner]:
        """The model's answers on a few images. Classes take turns, so that rare ones show."""
        import numpy as np

        from tf_freqrobust.evaluation import sanity
        from tf_freqrobust.runner import Runner

        labels = self.data.labels
        tickets = np.random.default_rng(self.seed).random(len(labels))
        by_class = np.lexsort((tickets, labels))
        turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
        chosen = by_class[np.argsort(turn + tickets[by_class])[:_CHANCE_CHECK_IMAGES]]
        runner, answers = Runner(self.model, batch_size=self.batch_size), sanity.Answers()
        for batch in runner.batches(self.data.take(chosen), "Checking the model"):
            sanity.check_class_names(self.data, runner.classes)
            answers.ask(runner, *batch)
        return answers, runner

    def measure(self, analysis: Callable[..., Any], count: int, *args: Any, **options: Any) -> Any:
        """Runs an analysis of the library on `count` random images."""
        images = self.data.subset(count, self.seed)
        return analysis(self.model, images, *args, batch_size=self.batch_size, **options)


@dataclasses.dataclass(frozen=True)
class Measure:
    """One entry of --measures.

    Attributes:
        run: Takes the subject, the number of images, and whether to take the light form.
        work: What one image costs, on a model that resists the attack.
        seconds: The time on two cores that its default sample is sized for.
        least: With fewer images it says too little.
        most: The largest default sample.
        light: The work of a coarser form, for models that leave the full one too few images.
        optional: Whether a default run goes on if it does not apply to the model or the data.
    """

    run: Callable[[Subject, int, bool], Sequence[Result]]
    work: Work
    seconds: float
    least: int = 20
    most: int = 1000
    light: Work | None = None
    optional: bool = False


@dataclasses.dataclass(frozen=True)
class Step:
    """A measure with its sample size."""

    name: str
    count: int
    light: bool
    too_slow: bool

    def run(self, subject: Subject) -> Sequence[Result]:
        return MEASURES[self.name].run(subject, self.count, self.light)


def plan(
    name: str, cost: Cost, available: int, wanted: int | None = None, full: bool = False
) -> Step:
    """Gives a measure `wanted` images, or else the largest round number that fits its time.

    >>> plan("occlusion", Cost(forward_pass=0.008, copy=0.0), available=50_000).count
    50
    """
    measure = MEASURES[name]
    work, light = measure.work, False
    enough = min(_ENOUGH_FOR_FULL_FORM, available)
    if measure.light and not full and enough * cost.seconds(work) > measure.seconds:
        work, light = measure.light, True
    affordable = measure.seconds / cost.seconds(work)
    if wanted is None:
        fitting = [count for count in (*_ROUND_COUNTS, available) if count <= affordable]
        wanted = min(max([measure.least, *fitting]), measure.most, available)
    return Step(name, wanted, light, too_slow=wanted > _MOST_OVERRUN * affordable)


def _adversarial(s: Subject, count: int, _: bool) -> Sequence[Result]:
    options = {"seed": s.seed, "checkpoint": s.checkpoint, "allow_chance": True}
    return [s.measure(fr.evaluate, count, s.threat, s.attack, **options)]


def _epsilon_curve(s: Subject, count: int, _: bool) -> Sequence[Result]:
    around = (s.threat.epsilon * share for share in (0.25, 0.5, 0.75, 1, 1.5))
    epsilons = s.epsilons or [size for size in around if size < 1 or s.threat.norm == "l2"]
    options = {"seed": s.seed, "allow_chance": True}
    return [s.measure(fr.epsilon_curve, count, s.threat, epsilons, s.attack, **options)]


def _sweep(s: Subject, analysis: Any, count: int, **options: Any) -> Sequence[Result]:
    def informative(*args: Any, **kwargs: Any) -> Sequence[Result]:
        return fr.analysis.lower_epsilon_until_informative(analysis, *args, **kwargs)

    return s.measure(informative, count, s.threat, restrict=s.restrict, seed=s.seed, **options)


def _bands(s: Subject, count: int, light: bool) -> Sequence[Result]:
    attack = fr.attacks.PGD() if light else s.attack
    return _sweep(s, fr.analysis.band_vulnerability, count, attack=attack, bands=s.bands)


def _vulnerability(s: Subject, count: int, light: bool) -> Sequence[Result]:
    attack = fr.attacks.PGD(steps=4, relative_step=0.6) if light else fr.attacks.PGD()
    return _sweep(s, fr.analysis.vulnerability, count, attack=attack)


def _noise_gradients(s: Subject, count: int, _: bool) -> Sequence[Result]:
    return s.measure(fr.analysis.noise_gradient_views, count, s.threat, seed=s.seed)


def _fourier_heatmap(s: Subject, count: int, light: bool) -> Sequence[Result]:
    side = max(s.data.image_shape[:2])
    steps = _COARSE_STEPS if light else 2 * _COARSE_STEPS
    step = 1 if side <= _FINE_SIDE and not light else max(1, side // (2 * steps))
    return [s.measure(fr.analysis.fourier_heatmap, count, step=step, seed=s.seed)]


def _corruptions(s: Subject, count: int, _: bool) -> Sequence[Result]:
    options: dict[str, Any] = {"seed": s.seed, "allow_chance": True}
    if s.corrupted_data is None:
        return [s.measure(fr.evaluate_corruptions, count, **options)]
    options |= {"clean_data": s.data.subset(count, s.seed), "batch_size": s.batch_size}
    return [fr.evaluate_corruptions(s.model, s.corrupted_data.subset(count, s.seed), **options)]


def _ood(s: Subject, count: int, _: bool) -> Sequence[Result]:
    assert s.ood_data is not None
    return [s.measure(fr.evaluate_ood, count, s.ood_data.subset(count, s.seed), allow_chance=True)]


def _occlusion(s: Subject, count: int, _: bool) -> Sequence[Result]:
    return [s.measure(fr.analysis.occlusion, count)]


def _amplitude_phase(s: Subject, count: int, _: bool) -> Sequence[Result]:
    return [
        s.measure(fr.analysis.amplitude_phase_swap, count, seed=s.seed),
        fr.analysis.phase_templates(s.data, seed=s.seed),
    ]


def _drawing(s: Subject, analysis: Any, count: int, *args: Any, **options: Any) -> Result:
    """Runs an analysis that draws its own images."""
    options |= {"count": count, "seed": s.seed, "batch_size": s.batch_size}
    return analysis(s.model, s.data, *args, **options)


def _galleries(s: Subject, count: int, _: bool) -> Sequence[Result]:
    return [
        _drawing(s, fr.analysis.band_gallery, count, bands=s.bands),
        _drawing(s, fr.analysis.adversarial_gallery, count, s.threat),
    ]


def _grad_cam(s: Subject, count: int, _: bool) -> Sequence[Result]:
    return [_drawing(s, fr.analysis.grad_cam, count)]


def _embedding(s: Subject, count: int, _: bool) -> Sequence[Result]:
    return [_drawing(s, fr.analysis.spectrum_embedding, count, s.threat, ood_data=s.ood_data)]


# A step inside a band and an L-inf ball costs about 30 copies, and a corruption about 10.
MEASURES: Mapping[str, Measure] = {
    "adversarial": Measure(_adversarial, Work(60, 30, 200), 400, least=30, most=10000),
    "bands": Measure(_bands, Work(240, 120, 8000), 90, light=Work(40, 8, 1200)),
    "vulnerability": Measure(
        _vulnerability, Work(640, 128, 2000), 150, 10, light=Work(256, 128, 800)
    ),
    "noise_gradients": Measure(_noise_gradients, Work(11, 1, 40), 30, optional=True),
    "occlusion": Measure(_occlusion, Work(0, 65, 65), 35, least=10),
    "fourier_heatmap": Measure(
        _fourier_heatmap, Work(0, 600, 600), 35, 10, light=Work(0, 145, 145)
    ),
    "corruptions": Measure(_corruptions, Work(0, 76, 750), 60, least=10, optional=True),
    "ood": Measure(_ood, Work(0, 2, 20), 60, least=100, most=10000),
    "amplitude_phase": Measure(_amplitude_phase, Work(0, 3, 30), 15, optional=True),
    "epsilon_curve": Measure(_epsilon_curve, Work(300, 150, 1000), 60, least=30),
    "galleries": Measure(_galleries, Work(10, 12, 60), 10, least=5, most=5, optional=True),
    "grad_cam": Measure(_grad_cam, Work(5, 10, 50), 10, least=5, most=5, optional=True),
    "embedding": Measure(_embedding, Work(10, 1, 60), 15, most=100, optional=True),
}
