"""From a model and its data to the results and their report."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

from tf_freqrobust import distribute
from tf_freqrobust.assessment import plan as planning
from tf_freqrobust.assessment.measures import MEASURES
from tf_freqrobust.assessment.plan import Plan, Sample, Samples
from tf_freqrobust.assessment.subject import QUARTERS, Subject, as_source
from tf_freqrobust.attacks import Attack, Triage
from tf_freqrobust.corruptions import PublishedSet
from tf_freqrobust.data import checks
from tf_freqrobust.errors import GateFailed, NotApplicable
from tf_freqrobust.evaluation import sanity
from tf_freqrobust.evaluation.adversarial import is_weak
from tf_freqrobust.frequency import Band
from tf_freqrobust.reporting.gate import Gate, judge
from tf_freqrobust.reporting.publishing import publish, summary_with_remarks
from tf_freqrobust.results import AdversarialResult, Result
from tf_freqrobust.results.directory import PROGRESS_FILE, RunDirectory
from tf_freqrobust.results.files import PathLike
from tf_freqrobust.results.settings import Settings
from tf_freqrobust.runner import Runner
from tf_freqrobust.threat import Threat
from tf_freqrobust.training import exposure

Say = Callable[[str], None]


def assess(
    model: Any,
    data: Any,
    threat: Threat,
    measures: Sequence[str] | str | None = None,
    samples: Samples = None,
    output_dir: PathLike | RunDirectory | None = None,
    *,
    attack: Attack | None = None,
    surrogate: Any = None,
    bands: Sequence[Band] = QUARTERS,
    restrict: str = "band",
    epsilons: Sequence[float] = (),
    ood_data: Any = None,
    corrupted_data: PublishedSet | None = None,
    seed: int = 0,
    allow_chance: bool = False,
    fail_under: float | None = None,
    batch_size: int | None = None,
    verbose: bool = True,
) -> dict[str, Result]:
    """Everything that `freqrobust evaluate` measures, as results by name.

    Args:
        model: A classifier. If `fr.training.train` saved it and `fr.models.load` opened it, it is
            not measured on its training images without a note.
        data: A `Source`; or `(images, labels)` or a dataset, in the threat's `value_range`. Those
            are read into memory.
        threat: What the adversary may do.
        measures: Names of `fr.assessment.MEASURES`, or "all". By default, all that are not too
            slow for this model. One that does not apply is left out, unless it is named.
        samples: The images for each measure: a count, "all", or a mapping of measures to those, in
            which "" stands for the others. By default they follow from the model's size.
        output_dir: Where to save each measure as it ends, and the report. The same call resumes.
        attack: For "adversarial", "epsilon_curve" and "bands". By default `Triage()`.
        surrogate: A second model that gives the attacks their gradients. `model` alone judges.
        bands: For "bands" and "galleries".
        restrict: What "bands" and "vulnerability" restrict: "band" or "gradient_band".
        epsilons: For "epsilon_curve". By default from a quarter to 1.5 times the threat's.
        ood_data: For "ood" and "embedding": images of none of the model's classes.
        corrupted_data: For "corruptions": a published set. By default they are generated.
        seed: Decides all that is random.
        allow_chance: Goes on where clean accuracy is no better than chance.
        fail_under: Raises `GateFailed`, after writing everything, if robust accuracy is below this
            fraction or is known to overstate robustness.
        batch_size: The most images in one pass.
        verbose: Prints the plan, the progress and the summary.

    >>> model = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    >>> primaries = np.eye(3).reshape(3, 1, 1, 3) * np.ones((8, 8, 1)), np.arange(3)
    >>> results = assess(model, primaries, fr.Threat("linf", 0.1), ["clean"], verbose=False)
    >>> float(results["clean"].values)
    1.0
    """
    _check(threat, attack, bands, restrict, epsilons)
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise ValueError(
            f"`fail_under` must be a fraction, such as 0.3 for 30%. Got {fail_under:g}."
        )
    is_chief = distribute.is_chief()
    say = _printer(verbose and is_chief)
    opened: contextlib.AbstractContextManager[RunDirectory | None]
    if output_dir is None or isinstance(output_dir, RunDirectory):
        opened = contextlib.nullcontext(output_dir)  # The command has opened and claimed its own.
    else:
        opened = RunDirectory.open(output_dir, "fr.assess", writes=is_chief)
    with opened as directory:
        whole, trainings = as_source(data, threat.value_range), exposure.trainings_of(model)
        subject = Subject(
            model=model,
            data=exposure.unseen_part(whole, trainings),
            threat=threat,
            attack=attack or Triage(),
            surrogate=surrogate,
            bands=bands,
            restrict=restrict,
            epsilons=tuple(map(float, epsilons)),
            ood_data=None if ood_data is None else as_source(ood_data, threat.value_range, False),
            corrupted_data=corrupted_data,
            seed=checks.check_count("seed", seed, minimum=0),
            batch_size=batch_size,
        )
        if len(subject.data) < len(whole):
            say(f"The model was trained on {whole.name}, so only its held-out images are used.")
        guessing = _check_chance(subject, allow_chance)
        notes = exposure.notes(subject.data, trainings) + guessing
        subject = dataclasses.replace(subject, at_chance=bool(guessing))
        plan = planning.make(subject, measures, samples, names_attack=attack is not None)
        if fail_under is not None:
            plan.add_gate(fail_under, subject)
        if directory and directory is not output_dir:
            chosen = {"measures": measures, "samples": samples, "attack": attack and repr(attack)}
            directory.claim(Settings(chosen | _identity(subject)))
            directory.provenance["model"] = {"name": getattr(model, "name", type(model).__name__)}
        return carry_out(subject, plan, notes, directory, verbose and is_chief)


def _printer(verbose: bool) -> Say:
    return lambda message: print(message, flush=True) if verbose else None


def _check(
    threat: Threat, attack: Any, bands: Sequence[Band], restrict: str, epsilons: Sequence[float]
) -> None:
    """Refuses now what a measure would refuse only after the others have run."""
    if not isinstance(threat, Threat) or not isinstance(attack, Attack | None):
        raise ValueError(
            "`threat` must be such as fr.Threat('linf', 8 / 255), and `attack` such as "
            f"fr.attacks.PGD(). Got {threat!r} and {attack!r}."
        )
    if not bands or not all(isinstance(band, Band) for band in bands):
        raise ValueError(f"`bands` must be a list such as Band.split(4). Got {bands!r}.")
    checks.check_choice("restrict", restrict, ("band", "gradient_band"))
    for epsilon in epsilons:
        threat.replace(epsilon=epsilon)


def _check_chance(subject: Subject, allow_chance: bool) -> list[str]:
    """Comes first, so that a mistake in the set-up costs seconds. If allowed, it gives a note."""
    answers, runner = subject.clean_answers()
    if not allow_chance:
        sanity.check_above_chance(answers, runner)
    finding = sanity.find_chance(answers, runner.classes)
    return [f"The model does no better than guessing. {finding}"] if finding else []


def _identity(s: Subject) -> dict[str, Any]:
    """All that decides the results, with models and data by their contents."""
    sources = {"data": s.data, "ood_data": s.ood_data}
    return {
        "model": _model_digest(s.model, s),
        "surrogate": None if s.surrogate is None else _model_digest(s.surrogate, s),
        **{
            k: v and v.fingerprint() | {"contents": exposure.contents(v)}
            for k, v in sources.items()
        },
        "corrupted_data": s.corrupted_data and s.corrupted_data.digest(whole=True),
        "threat": s.threat.get_config(),
        "bands": [str(band) for band in s.bands],
        **{"restrict": s.restrict, "epsilons": s.epsilons, "seed": s.seed},
    }


def _model_digest(model: Any, subject: Subject) -> str:
    runner = Runner(model, value_range=subject.threat.value_range)
    runner.examine(subject.data.subset(16).arrays(runner.value_range)[0])
    return runner.fingerprint()[:12]


def _hides_its_gradient(subject: Subject) -> bool:
    runner = Runner(subject.model, threat=subject.threat, batch_size=subject.batch_size)
    return not runner.examine(subject.data.subset(16).arrays(runner.value_range)[0]).is_plain


def carry_out(
    subject: Subject,
    plan: Plan,
    notes: Sequence[str],
    directory: RunDirectory | None,
    verbose: bool,
) -> dict[str, Result]:
    """Takes the measures that `directory` lacks, and writes its report. Results get the `notes`."""
    say = _printer(verbose)
    done: dict[str, list[Result]] = {}
    if directory:
        # A later release may size samples differently, but a resumed run keeps its own.
        plan.samples |= {n: Sample(*s) for n, s in directory.samples.items() if n in MEASURES}
        plan.left_out = {n: why for n, why in plan.left_out.items() if n not in plan.samples}
        directory.samples |= plan.samples
        directory.write_state()
        done = {n: found for n in plan.samples if (found := directory.finished(n)) is not None}
        if directory.finished_by_0_1 and _hides_its_gradient(subject):
            say("Release 0.1.0 overstated the robustness of such models, so it is measured again.")
            done = {n: found for n, found in done.items() if n not in directory.finished_by_0_1}
        subject = dataclasses.replace(subject, checkpoint=directory.path / PROGRESS_FILE)
    _announce(subject, plan, notes, list(done), say)
    try:
        for name in [name for name in plan.samples if name not in done]:
            subject = dataclasses.replace(subject, attacked=_attacked(done))
            if (results := _take(name, subject, plan, say)) is not None:
                results = [result.replace(notes=[*notes, *result.notes]) for result in results]
                done[name] = directory.finish(name, results) if directory else results
    except Exception:
        with contextlib.suppress(Exception):  # The first failure is the one to tell of.
            _conclude(done, plan, directory, say, _gate(done, plan, subject, notes))
        raise
    gate = _gate(done, plan, subject, notes)
    concluded = _conclude(done, plan, directory, say, gate)
    if gate and not gate.passed:
        raise GateFailed(str(gate))
    if gate:
        say(str(gate))
    return concluded


def _attacked(done: dict[str, list[Result]]) -> AdversarialResult | None:
    return next((r for r in done.get("adversarial", ()) if isinstance(r, AdversarialResult)), None)


def _gate(
    done: dict[str, list[Result]], plan: Plan, subject: Subject, notes: Sequence[str]
) -> Gate | None:
    if plan.fail_under is None:
        return None
    run = {result.name: result for results in done.values() for result in results}
    if attacked := _attacked(done):  # One that release 0.1.0 stored records neither.
        at_chance = attacked.at_chance or subject.at_chance
        run[attacked.name] = attacked.replace(
            weak_attack=is_weak(subject.attack), at_chance=at_chance
        )
    saw_images = exposure.TRAINED_ON in notes or exposure.CHANGED in notes
    return judge(run, plan.fail_under, saw_images)


def _announce(s: Subject, plan: Plan, notes: Sequence[str], done: list[str], say: Say) -> None:
    say(f"Threat: {s.threat}.\nImages for each measure:")
    for name, (size, light) in plan.samples.items():
        sample = "all" if size >= len(s.data) else f"{size:,} at random"
        say(f"  {name:17}{sample}{', in a lighter form' if light else ''}")
    if plan.left_out:
        say(f"Left out, for reasons given at the end: {', '.join(plan.left_out)}.")
    if done or (s.checkpoint and s.checkpoint.exists()):
        say(f"Resuming. Already done: {', '.join(done) or 'part of adversarial'}.")
    for note in notes:
        say(f"Caution: {note}")


def _take(name: str, subject: Subject, plan: Plan, say: Say) -> Sequence[Result] | None:
    start, (count, light) = time.perf_counter(), plan.samples[name]
    say(f"Measuring {name}.")
    try:
        results = MEASURES[name].run(dataclasses.replace(subject, count=count, light=light))
    except NotApplicable as error:
        plan.leave_out(name, str(error))
        say(f"  Left out: {error}")
        return None
    say(f"  Done after {time.perf_counter() - start:.0f} s.")
    for result in results:
        if result.name in ("adversarial", "bands_smaller_epsilon"):
            say(f"\n{result}\n")
    return results


def _conclude(
    done: dict[str, list[Result]],
    plan: Plan,
    directory: RunDirectory | None,
    say: Say,
    gate: Gate | None,
) -> dict[str, Result]:
    """Each result records what was left out, so that any report of it can say so."""
    results = {r.name: r for name in plan.samples for r in done.get(name, ())}
    for name, result in results.items():
        if result.provenance.get("left_out", {}) != plan.left_out:
            provenance = {**result.provenance, "left_out": plan.left_out}
            results[name] = result.replace(provenance=provenance)
            if directory and directory.writes:
                results[name].save(directory.path)
    if directory and directory.writes:
        say(publish(directory, gate=gate))
    elif results:
        say(f"\n{summary_with_remarks({'': results})}")
    return results
