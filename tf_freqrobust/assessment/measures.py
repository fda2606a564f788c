"""What can be measured, and what each measure costs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_freqrobust import analysis
from tf_freqrobust.assessment.cost import Work
from tf_freqrobust.assessment.subject import Subject
from tf_freqrobust.attacks import PGD, Triage
from tf_freqrobust.errors import NotApplicable
from tf_freqrobust.evaluation.adversarial import epsilon_curve, evaluate
from tf_freqrobust.evaluation.corruptions import evaluate_corruptions
from tf_freqrobust.evaluation.ood import evaluate_ood
from tf_freqrobust.results import AdversarialResult, Result
from tf_freqrobust.runner import Runner
from tf_freqrobust.training import exposure

_COARSE_STEPS, _FINE_SIDE = 8, 64
_ONE_PASS = Work(forward_passes=1)


@dataclasses.dataclass(frozen=True)
class Measure:
    """One entry of `MEASURES`.

    Attributes:
        run: Takes a `Subject`, and returns a list of results. It may raise `NotApplicable`.
        work: What one image costs, on a model that resists the attack.
        seconds: The time on two cores that its default sample is sized for.
        least: With fewer images it says too little.
        most: The largest default sample.
        light: The work of a coarser form, for models that leave the full one too few images.
        obstacle: Says why it does not apply to a subject, where that is plain beforehand.
        by_default: Whether it is taken without being named.
    """

    run: Callable[..., Sequence[Result]]
    work: Work = _ONE_PASS
    seconds: float = 30
    least: int = 20
    most: int = 1000
    light: Work | None = None
    obstacle: Callable[[Subject], str | None] = lambda _: None
    by_default: bool = True


# Studies pass these functions further keywords, where a paper's settings differ from the defaults.
# Chance is allowed throughout, since `assess` has checked for it once.


def _clean(s: Subject) -> list[Result]:
    runner, data = Runner(s.model, **s.options()), s.sample
    batches = runner.batches(data, "Clean accuracy")
    right = sum(runner.judge(images).chose(labels).sum() for images, labels in batches)
    fields = {"name": "clean", "title": "Clean accuracy", "quantity": "accuracy"}
    return [Result.from_counts(right, len(data), provenance={"data": data.provenance}, **fields)]


def _adversarial(s: Subject, **changes: Any) -> list[AdversarialResult]:
    options = s.attack_options(attack=s.attack, checkpoint=s.checkpoint) | changes
    result = evaluate(s.model, s.sample, allow_chance=True, **options)
    provenance = dict(result.provenance)
    if trainings := exposure.trainings_of(s.model):
        provenance["recorded_trainings"] = len(trainings)
    return [result.replace(at_chance=s.at_chance or result.at_chance, provenance=provenance)]


def _confirmation(s: Subject) -> list[Result]:
    """Triage on the images of "adversarial". What either attack broke is broken."""
    earlier = s.attacked
    if earlier is None:
        raise NotApplicable("It checks adversarial, so add that to `measures`.")
    same_images = dataclasses.replace(s, count=earlier.count)
    (result,) = _adversarial(same_images, attack=Triage(), checkpoint=None)
    attacked_as = np.array(result.attacked_as)
    missed = result.robust & ~earlier.robust
    attacked_as[missed] = -1 if earlier.attacked_as is None else earlier.attacked_as[missed]
    robust = result.robust & earlier.robust
    return [result.replace(name="adversarial_confirmed", robust=robust, attacked_as=attacked_as)]


def _epsilon_curve(s: Subject) -> list[Result]:
    around = (s.threat.epsilon * share for share in (0.25, 0.5, 0.75, 1, 1.5))
    epsilons = s.epsilons or [size for size in around if size < 1 or s.threat.norm == "l2"]
    options = s.attack_options(epsilons=epsilons, attack=s.attack)
    return [epsilon_curve(s.model, s.sample, allow_chance=True, **options)]


def _sweep(
    s: Subject, sweep: Callable[..., Result], lower_epsilon: bool = True, **changes: Any
) -> list[Result]:
    options = s.attack_options(restrict=s.restrict) | changes
    if lower_epsilon:
        return analysis.lower_epsilon_until_informative(sweep, s.model, s.sample, **options)
    return [sweep(s.model, s.sample, **options)]


def _bands(s: Subject, **changes: Any) -> list[Result]:
    options: dict[str, Any] = {"attack": PGD() if s.light else s.attack, "bands": s.bands}
    return _sweep(s, analysis.band_vulnerability, **options | changes)


def _vulnerability(s: Subject, **changes: Any) -> list[Result]:
    changes.setdefault("attack", PGD(steps=4, relative_step=0.6) if s.light else PGD())
    return _sweep(s, analysis.vulnerability, **changes)


def _noise_gradients(s: Subject, **changes: Any) -> list[Result]:
    return analysis.noise_gradient_views(s.model, s.sample, **s.attack_options() | changes)


def _occlusion(s: Subject) -> list[Result]:
    return [analysis.occlusion(s.model, s.sample, **s.options())]


def _fourier_heatmap(s: Subject, **changes: Any) -> list[Result]:
    side = max(s.data.image_shape[:2])
    steps = _COARSE_STEPS if s.light else 2 * _COARSE_STEPS
    step = 1 if side <= _FINE_SIDE and not s.light else max(1, side // (2 * steps))
    options = s.options(step=step, seed=s.seed) | changes
    return [analysis.fourier_heatmap(s.model, s.sample, **options)]


def _corruptions(s: Subject) -> list[Result]:
    options = s.options(seed=s.seed, allow_chance=True)
    if s.corrupted_data is None:
        return [evaluate_corruptions(s.model, s.sample, **options)]
    corrupted = s.corrupted_data.subset(s.count, s.seed)
    return [evaluate_corruptions(s.model, corrupted, clean_data=s.sample, **options)]


def _ood(s: Subject) -> list[Result]:
    assert s.ood_data is not None
    unknown = s.ood_data.subset(s.count, s.seed)
    return [evaluate_ood(s.model, s.sample, unknown, allow_chance=True, **s.options())]


def _no_ood_data(s: Subject) -> str | None:
    return None if s.ood_data else "It needs `ood_data`: images of none of the model's classes."


def _amplitude_phase(s: Subject) -> list[Result]:
    return [
        analysis.amplitude_phase_swap(s.model, s.sample, seed=s.seed, **s.options()),
        analysis.phase_templates(s.data, seed=s.seed),
    ]


def _one_class(s: Subject) -> str | None:
    has_several = len(set(s.data.labels.tolist())) > 1
    return None if has_several else "It swaps between classes, but `data` holds only one."


def _galleries(s: Subject) -> list[Result]:
    options = s.options(bands=s.bands, seed=s.seed)
    return [analysis.band_gallery(s.model, s.data, count=s.count, **options), _attack_gallery(s)]


def _attack_gallery(s: Subject) -> Result:
    """Shows the images that the report lists as the most fragile, or else random ones."""
    options = s.attack_options(count=s.count)
    if s.attacked is None or not len(chosen := s.attacked.most_fragile(s.count)):
        return analysis.adversarial_gallery(s.model, s.data, **options)
    fragile = s.data.subset(s.attacked.count, s.seed).take(chosen)
    gallery = analysis.adversarial_gallery(s.model, fragile, attack=s.attack, **options)
    data = s.data.provenance  # They are no random subset.
    return gallery.replace(
        title="The most fragile images, attacked",
        population=None,
        provenance={**gallery.provenance, "data": data},
    )


def _grad_cam(s: Subject) -> list[Result]:
    return [analysis.grad_cam(s.model, s.data, count=s.count, seed=s.seed, **s.options())]


def _embedding(s: Subject, **changes: Any) -> list[Result]:
    options = s.attack_options(ood_data=s.ood_data, count=s.count) | changes
    return [analysis.spectrum_embedding(s.model, s.data, **options)]


# A step inside a band and an L-inf ball costs about 30 copies, and a corruption about 10.
MEASURES: dict[str, Measure] = {
    "clean": Measure(_clean, most=10000, by_default=False),
    "adversarial": Measure(_adversarial, Work(60, 30, 200), 400, least=30, most=10000),
    "confirmation": Measure(_confirmation, Work(60, 30, 200), 400, 30, 10000, by_default=False),
    "bands": Measure(_bands, Work(240, 120, 8000), 90, light=Work(40, 8, 1200)),
    "vulnerability": Measure(
        _vulnerability, Work(640, 128, 2000), 150, least=10, light=Work(256, 128, 800)
    ),
    "noise_gradients": Measure(_noise_gradients, Work(11, 1, 40), 30),
    "occlusion": Measure(_occlusion, Work(0, 65, 65), 35, least=10),
    "fourier_heatmap": Measure(
        _fourier_heatmap, Work(0, 600, 600), 35, least=10, light=Work(0, 145, 145)
    ),
    "corruptions": Measure(_corruptions, Work(0, 76, 750), 60, least=10),
    "ood": Measure(_ood, Work(0, 2, 20), 60, least=100, most=10000, obstacle=_no_ood_data),
    "amplitude_phase": Measure(_amplitude_phase, Work(0, 3, 30), 15, obstacle=_one_class),
    "epsilon_curve": Measure(_epsilon_curve, Work(300, 150, 1000), 60, least=30),
    "galleries": Measure(_galleries, Work(10, 12, 60), 10, least=5, most=5),
    "grad_cam": Measure(_grad_cam, Work(5, 10, 50), 10, least=5, most=5),
    "embedding": Measure(_embedding, Work(10, 1, 60), 15, most=100),
}
