"""Accuracy under an attack that is held to one frequency, or one band, at a time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from tf_freqrobust.attacks import PGD, Attack, Triage
from tf_freqrobust.data import checks
from tf_freqrobust.evaluation.measurement import AttackMeasurement
from tf_freqrobust.evaluation.tally import Tally
from tf_freqrobust.frequency import Band
from tf_freqrobust.frequency.dct import ZIGZAG
from tf_freqrobust.results import Axis, Result
from tf_freqrobust.runner import Model, RunnerOptions
from tf_freqrobust.threat import Threat

QUARTERS = Band.split(4)
_PGD, _TRIAGE = PGD(), Triage()
_HELD = {"band": "perturbation", "gradient_band": "gradient"}
_SHRINK, _MOST_TRIES = 4, 4


def vulnerability(
    model: Model,
    data: Any,
    threat: Threat,
    attack: Attack = _PGD,
    *,
    restrict: str = "band",
    seed: int = 0,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """Accuracy under attack at each of the 64 frequencies, in zigzag order.

    This is section 5.1 of the frequency paper. Each frequency in turn becomes the threat's `band`,
    or with `restrict="gradient_band"` its `gradient_band`, which is the paper's DCT-PGD. Any
    restriction that the threat came with is dropped. Only correct images are attacked, each until
    it breaks, and one compiled graph serves all frequencies.

    >>> model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2)])
    >>> data = np.full((2, 8, 8, 1), 0.5), [0, 1]
    >>> vulnerability(model, data, fr.Threat("linf", 8 / 255)).values.shape
    (64,)
    """
    measurement = AttackMeasurement(model, data, threat, attack, seed, surrogate, **runner_options)
    singles = Band.split(ZIGZAG.size)
    result = _sweep(measurement, singles, restrict, Axis("frequency", range(len(singles))))
    return result.replace(
        name="vulnerability", kind="vulnerability", arrays={**result.arrays, "layout": ZIGZAG}
    )


def band_vulnerability(
    model: Model,
    data: Any,
    threat: Threat,
    attack: Attack = _TRIAGE,
    *,
    bands: Iterable[Band] = QUARTERS,
    restrict: str = "band",
    seed: int = 0,
    surrogate: Model | None = None,
    **runner_options: Unpack[RunnerOptions],
) -> Result:
    """As `vulnerability`, for each of `bands`: by default 0-15, 16-31, 32-47 and 48-63."""
    bands = check_bands(bands)
    measurement = AttackMeasurement(model, data, threat, attack, seed, surrogate, **runner_options)
    result = _sweep(measurement, bands, restrict, Axis("band", [str(band) for band in bands]))
    if any(band.is_radial for band in bands):
        return result
    noise = np.random.default_rng(0).standard_normal((1, 16, 48, 1), "float32")
    examples = np.stack([np.asarray(band.filter(noise))[0, ..., 0] for band in bands])
    return result.replace(arrays={**result.arrays, "examples": examples})


def lower_epsilon_until_informative(
    analysis: Callable[..., Result], model: Model, data: Any, threat: Threat, **options: Any
) -> list[Result]:
    """Runs `vulnerability` or `band_vulnerability`, and again if every value reads 0%.

    Zeros all round say nothing about where a model is weakest. Epsilon is then divided by 4, up to
    four times, until some image survives. Returns the first result and, if it was needed, the
    last, which is named `NAME_smaller_epsilon`. `options` go to `analysis`.
    """
    first = last = analysis(model, data, threat, **options)
    if first.values.any() or not first.baseline:
        return [first]
    # Below one step of its pixels, a model of integer images cannot be attacked at all.
    least = first.provenance.get("least_epsilon", 0.0)
    if threat.epsilon <= least:
        return [first]
    smaller = threat
    for _ in range(_MOST_TRIES):
        smaller = smaller.replace(epsilon=max(smaller.epsilon / _SHRINK, least))
        last = analysis(model, data, smaller, **options)
        if last.values.any() or smaller.epsilon == least:
            break
    note = (
        f"Every {first.axes[0].name} read 0% at {threat.unrestricted()}, so it was measured again"
        f" at {smaller.unrestricted()}."
    )
    again = last.replace(
        name=f"{last.name}_smaller_epsilon",
        title=f"{last.title}, at a smaller epsilon",
        notes=[*last.notes, note],
        information=[*last.information, note],
        provenance={**last.provenance, "first_threat": first.provenance["threat"]},
    )
    return [
        first.replace(notes=[*first.notes, note], information=[*first.information, note]),
        again,
    ]


def check_bands(bands: Iterable[Band]) -> tuple[Band, ...]:
    """Returns the bands as a tuple, if there is at least one and they all differ."""
    listed = tuple(bands) if isinstance(bands, Iterable) and not isinstance(bands, Band) else ()
    if not listed or not all(isinstance(b, Band) for b in listed) or len(set(listed)) < len(listed):
        raise ValueError(
            f"`bands` must be a list of different bands, such as Band.split(4). Got {bands!r}."
        )
    return listed


def _sweep(
    measurement: AttackMeasurement, bands: Sequence[Band], restrict: str, axis: Axis
) -> Result:
    checks.check_choice("restrict", restrict, _HELD)
    measurement.threat = measurement.threat.unrestricted()
    tallies = [Tally() for _ in bands]
    for first, images, labels in measurement.pools(f"Attacking each {axis.name}"):
        if measurement.attack.uses_gradients:
            measurement.require_gradient(f"Attacking each {axis.name}")
        verdicts = measurement.runner.judge(images)
        for band, tally in zip(bands, tallies, strict=True):
            threat = measurement.threat.replace(**{restrict: band})
            search = measurement.search(
                images, labels, threat, first_index=first, ledger=tally.ledger, verdicts=verdicts
            )
            search.attack()
            tally.add(search)

    noted: dict[str, list[str]] = {}
    for band, tally in zip(bands, tallies, strict=True):
        for note in tally.notes:
            noted.setdefault(note, []).append(str(band))
    for note, where in noted.items():
        everywhere = len(where) == len(bands)
        measurement.notes.append(note if everywhere else f"In {', '.join(where)}: {note}")
    shares = np.array([tally.in_band_energy for tally in tallies], float)
    known = shares[np.isfinite(shares)]
    baseline = measurement.baseline(tallies[0].answers)
    grid = measurement.runner.examination.classifier.grid
    least = {"least_epsilon": grid.step / measurement.span} if grid else {}
    record = measurement.record(restrict=restrict, **least)
    restrictions = [record["restriction"], f"{_HELD[restrict]} held to one {axis.name} at a time"]
    return Result.from_counts(
        [tally.robust.sum() for tally in tallies],
        measurement.count,
        name="bands",
        title=f"Accuracy under attack, by {axis.name}",
        quantity="accuracy",
        axes=[axis],
        baseline=baseline,
        summary={"least share of the attack's energy in its band": known.min()}
        if known.size
        else {},
        arrays={"in_band_energy": shares},
        **record | {"restriction": "; ".join(filter(None, restrictions))},
    )
