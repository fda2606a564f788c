"""Which measures to take, and how many images each gets."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from tf_freqrobust.assessment import cost
from tf_freqrobust.assessment.measures import MEASURES, Measure
from tf_freqrobust.assessment.subject import Subject
from tf_freqrobust.data.checks import check_choice, check_count
from tf_freqrobust.errors import NotApplicable
from tf_freqrobust.evaluation.adversarial import is_weak

Size = int | Literal["all"]
Samples = Size | Mapping[str, Size] | None

_ROUND_COUNTS = (5, 10, 15, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10000)
_ENOUGH_FOR_FULL_FORM, _MOST_OVERRUN = 100, 2
_MOST_PICTURED = 100
# The first measure counts as asked for when the argument is given.
_MEASURES_OF_ARGUMENT = {
    "ood_data": ("ood", "embedding"),
    "corrupted_data": ("corruptions",),
    "epsilons": ("epsilon_curve",),
}
_TOO_SLOW = "It is too slow for this model. Name it in `measures` to take it."


class Sample(NamedTuple):
    """A measure's number of images, and whether it takes its lighter form."""

    size: int
    light: bool


@dataclasses.dataclass
class Plan:
    """Each measure's sample, why others are left out, which must not be, and the gate."""

    samples: dict[str, Sample]
    left_out: dict[str, str]
    asked_for: set[str]
    fail_under: float | None = None

    def add_gate(self, fail_under: float, subject: Subject) -> None:
        """A weak attack's figure never passes, so Triage then confirms it."""
        if "adversarial" not in self.samples:
            raise ValueError("`fail_under` judges robust accuracy. Add adversarial to `measures`.")
        self.fail_under = fail_under
        if is_weak(subject.attack) and not subject.threat.restriction:
            self.samples["confirmation"] = self.samples["adversarial"]

    def leave_out(self, name: str, reason: str) -> None:
        if name in self.asked_for:
            raise NotApplicable(f"Cannot measure {name}. {reason}")
        self.left_out[name] = reason


def make(
    subject: Subject,
    measures: Sequence[str] | str | None,
    samples: Samples,
    names_attack: bool = False,
) -> Plan:
    """Takes the arguments of `assess`. With `names_attack`, "bands" keeps the subject's attack."""
    named = [measures] if isinstance(measures, str) else list(measures or ())
    for name in named:
        check_choice("measures", name, [*MEASURES, "all"])
    if measures is not None and not named:
        raise ValueError("`measures` is empty. Name some, or leave it out.")
    takes_all = not named or "all" in named
    names = [n for n, m in MEASURES.items() if n in named or (takes_all and m.by_default)]
    sizes = _sizes(samples)
    if unused := sizes.keys() - {"", *names}:
        raise ValueError(f"`samples` names {min(unused)}, which is not among `measures`.")
    plan = Plan({}, {}, {"adversarial", *named, *sizes})
    for argument, users in _MEASURES_OF_ARGUMENT.items():
        if getattr(subject, argument):
            if not set(users) & set(names):
                raise ValueError(f"`{argument}` is for {' or '.join(users)}. Add it to `measures`.")
            plan.asked_for.add(users[0])

    image, _ = subject.data.take([0]).arrays(subject.threat.value_range)
    model_cost = cost.estimate(subject.model, image)
    for name in names:
        measure = MEASURES[name]
        # Small measures draw each of their images, so one size for all passes them by.
        wanted = sizes.get(name, sizes.get("") if measure.most > _MOST_PICTURED else None)
        full = name in sizes or (name == "bands" and names_attack)
        sample, too_slow = size_sample(measure, model_cost, len(subject.data), wanted, full)
        if reason := measure.obstacle(subject):
            plan.leave_out(name, reason)
        elif too_slow and not (named or wanted or name in plan.asked_for):
            plan.leave_out(name, _TOO_SLOW)
        else:
            plan.samples[name] = sample
    return plan


def _sizes(samples: Samples) -> dict[str, int]:
    """By measure, with "" for the others."""
    sizes = samples if isinstance(samples, Mapping) else {} if samples is None else {"": samples}
    return {n: sys.maxsize if s == "all" else check_count("samples", s) for n, s in sizes.items()}


def size_sample(
    measure: Measure,
    model_cost: cost.Cost,
    available: int,
    wanted: int | None = None,
    full: bool = False,
) -> tuple[Sample, bool]:
    """`wanted` images or the largest round number that fits, and whether that takes too long.

    >>> size_sample(MEASURES["occlusion"], cost.Cost(forward_pass=0.008, copy=0.0), 50_000)
    (Sample(size=50, light=False), False)
    """
    work, light = measure.work, False
    enough = min(_ENOUGH_FOR_FULL_FORM, available)
    if measure.light and not full and enough * model_cost.seconds(work) > measure.seconds:
        work, light = measure.light, True
    affordable = measure.seconds / model_cost.seconds(work)
    if wanted is None:
        fitting = [count for count in (*_ROUND_COUNTS, available) if count <= affordable]
        wanted = min(max([measure.least, *fitting]), measure.most, available)
    return Sample(wanted, light), wanted > _MOST_OVERRUN * affordable
