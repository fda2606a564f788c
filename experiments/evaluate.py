"""Shows where a model is fragile, and writes a report.

Usage: freqrobust evaluate --model=FILE.keras --data=SOURCE --output_dir=DIR

By default it takes every measure that the model's size allows, each on a random sample that ends
in minutes. Each measure is saved as it ends. After a kill, the same command resumes.
"""

from __future__ import annotations

import dataclasses
import sys
import time
from typing import Any

import tf_freqrobust as fr

from . import cost, exposure, inputs, measures, options, workspace
from .measures import MEASURES, Step, Subject

REQUIRED = ("model", "data", "output_dir")
ATTACKS = {"triage": "Triage", "autoattack": "AutoAttack", "apgd": "APGD", "pgd": "PGD"}
ATTACKS |= {"fgsm": "FGSM", "fab": "FAB", "square": "Square"}
_ATTACK_SETTINGS = {"effort": "effort", "attack_steps": "steps", "restarts": "restarts"}


def define(add: options.Definer) -> None:
    add.text("model", "A .keras file. It is read in safe mode. Required.")
    options.define_model_file(add)
    options.define_data(add)
    add.text("split", "Which part of the data, if it has parts.", "test")
    options.define_output(add)
    add.parsed("measures", _measure_names, None, f"Some of: {', '.join(MEASURES)}. Or: all.")
    add.parsed(
        "samples",
        _sample_sizes,
        "",
        "Images for each measure: 500, all, or adversarial=all,bands=200. Default: from the "
        "model's size.",
    )
    options.define_threat(add)
    add.choice("attack", ATTACKS, "For adversarial, epsilon_curve and bands. Default: triage.")
    add.number("effort", "For triage: above 1 it searches harder.")
    add.count("attack_steps", "For pgd, apgd and fab.")
    add.count("restarts", "For pgd and apgd.")
    add.numbers("epsilons", "For epsilon_curve. Default: from a quarter to 1.5 times --epsilon.")
    add.text("bands", "For bands and galleries, with semicolons.", "0-15;16-31;32-47;48-63")
    add.choice(
        "restrict",
        ("band", "gradient_band"),
        "What bands and vulnerability restrict: the perturbation, or as in the paper the gradient.",
        "band",
    )
    add.text("ood_data", "For ood: any source of images that belong to none of the classes.")
    add.text(
        "corrupted_data",
        "For corruptions: a published set (CIFAR-10-C files, ImageNet-C folders, "
        "cifar10_corrupted). Default: corruptions of --data are generated.",
    )
    add.boolean("allow_chance", "Go on where clean accuracy is no better than chance.")
    add.count("batch_size", "The most images in one pass. Default: from their size.")
    options.define_seed(add)
    options.define_strategy(add)


def _measure_names(text: str) -> list[str]:
    names = {options.chosen(name, [*MEASURES, "all"]) for name in options.parts(text) or [text]}
    return ["all"] if "all" in names else [name for name in MEASURES if name in names]


def _sample_sizes(text: str) -> dict[str, int]:
    """By measure, with "" for the others."""
    sizes = {}
    for part in options.parts(text):
        name, _, size = part.rpartition("=")
        count = sys.maxsize if size == "all" else options.whole(size)
        sizes[name and options.chosen(name, MEASURES)] = count
    return sizes


def run(call: options.Call) -> None:
    names = _chosen_measures(call)
    strategy = inputs.strategy(call)
    with strategy.scope():
        subject, notes, contents = _subject(call)
        if _is_asked_for(call, "amplitude_phase") and len(set(subject.data.labels.tolist())) < 2:
            raise ValueError("amplitude_phase swaps between classes, but --data holds only one.")
        notes += _check_above_chance(subject, call.flags.allow_chance)
        model = inputs.model_record(call)
        contents |= inputs.contents(model, {"data": subject.data, "ood_data": subject.ood_data})
        output = workspace.Workspace(
            call, call.settings("batch_size") | contents, writes=fr.distribute.is_chief(strategy)
        )
        steps, too_slow = _plan(call, names, subject)
        _announce(subject, steps, too_slow, output)
        for note in notes:
            print(f"Caution: {note}")
        subject = dataclasses.replace(subject, checkpoint=output.path / workspace.PROGRESS_FILE)
        record = {"model": model} | ({"left_out_as_too_slow": too_slow} if too_slow else {})
        with output.publishing():
            for step in steps:
                if step.name not in output.finished:
                    _take(step, subject, output, record, notes, _is_asked_for(call, step.name))


def _chosen_measures(call: options.Call) -> list[str]:
    flags = call.flags
    names = flags.measures
    if names in (None, ["all"]):
        names = [name for name in MEASURES if name != "ood" or flags.ood_data]
    if "ood" in names and not flags.ood_data:
        raise ValueError("The measure ood needs --ood_data: images of none of the model's classes.")
    needs = {"ood_data": {"ood", "embedding"}, "corrupted_data": {"corruptions"}}
    needs |= {"epsilons": {"epsilon_curve"}}
    for flag in call.changed(needs):
        if not needs[flag] & set(names):
            raise ValueError(
                f"--{flag} is for {' or '.join(sorted(needs[flag]))}. Add it to --measures."
            )
    if unused := flags.samples.keys() - {"", *names}:
        raise ValueError(f"--samples names {min(unused)}, which is not among --measures.")
    return names


def _is_asked_for(call: options.Call, name: str) -> bool:
    own_flags = {"epsilon_curve": call.flags.epsilons, "corruptions": call.flags.corrupted_data}
    by_own_flag = bool(own_flags.get(name))
    return name in (call.flags.measures or ()) or name in call.flags.samples or by_own_flag


def _subject(call: options.Call) -> tuple[Subject, list[str], dict[str, Any]]:
    """What to measure, notes for all its results, and the hash of any corrupted set."""
    flags, threat, attack = call.flags, inputs.threat(call), _attack(call)
    bands = [fr.Band.parse(band) for band in options.parts(flags.bands, ";") or [flags.bands]]
    for epsilon in flags.epsilons or ():
        threat.replace(epsilon=epsilon)  # Refuses a bad one now, not after the other measures.
    model, expected = inputs.model_file(call)
    data = inputs.data(call, flags.data, flags.split, expected)
    data, notes = exposure.unseen_part(data, fr.models.training_data(flags.model))
    expected = dataclasses.replace(inputs.like(data), classes=expected.classes)
    ood_data = corrupted_data = corrupted_hash = None
    if flags.ood_data:
        unlabelled = {"labelled": False, "classes": None, "class_names": None}
        ood_data = inputs.data(call, flags.ood_data, "test", expected, **unlabelled)
    if flags.corrupted_data:
        corrupted_data, corrupted_hash = inputs.corrupted_data(call, expected)
    subject = Subject(
        model=model,
        data=data,
        threat=threat,
        attack=attack,
        bands=bands,
        epsilons=flags.epsilons or (),
        ood_data=ood_data,
        corrupted_data=corrupted_data,
        **call.pick("seed", "batch_size", "restrict"),
    )
    return subject, notes, {"--corrupted_data's hash": corrupted_hash}


def _attack(call: options.Call) -> Any:
    name = call.flags.attack or "triage"
    kind, given = getattr(fr.attacks, ATTACKS[name]), call.changed(_ATTACK_SETTINGS)
    fields = {field.name for field in dataclasses.fields(kind) if field.init}
    if foreign := [flag for flag in given if _ATTACK_SETTINGS[flag] not in fields]:
        raise ValueError(f"--{foreign[0]} is not a setting of --attack={name}.")
    return kind(**{_ATTACK_SETTINGS[flag]: call.flags[flag].value for flag in given})


def _check_above_chance(subject: Subject, allow_chance: bool) -> list[str]:
    """Comes first, so that a mistake in the set-up costs seconds and claims no directory.

    Where chance is allowed, it returns the finding as a note.
    """
    from tf_freqrobust.evaluation import sanity

    answers, runner = subject.clean_answers()
    if allow_chance:
        finding = sanity.find_chance(answers, runner.classes)
        return [f"The model does no better than guessing. {finding}"] if finding else []
    try:
        sanity.check_above_chance(answers, runner)
    except ValueError as error:
        raise ValueError(
            f"{error}\nImages are read into [0, 1]. --value_range, --mean and --std, or "
            "--preprocess, then turn them into what the model expects. --class_names orders labels."
        ) from None
    return []


def _plan(call: options.Call, names: list[str], subject: Subject) -> tuple[list[Step], list[str]]:
    """The steps to take, and the default measures that would take too long."""
    flags, steps, too_slow = call.flags, [], []
    model_cost = cost.estimate(subject.model, subject.data.take([0]).arrays()[0])
    for name in names:
        is_picture = MEASURES[name].most <= measures.MOST_PICTURED
        wanted = flags.samples.get(name, None if is_picture else flags.samples.get(""))
        names_attack = name == "bands" and bool(call.changed(["attack", *_ATTACK_SETTINGS]))
        full = names_attack or name in flags.samples
        step = measures.plan(name, model_cost, len(subject.data), wanted, full)
        is_needed = flags.measures or wanted or name == "adversarial" or _is_asked_for(call, name)
        if step.too_slow and not is_needed:
            too_slow.append(name)
        else:
            steps.append(step)
    return steps, too_slow


def _announce(
    subject: Subject, steps: list[Step], too_slow: list[str], output: workspace.Workspace
) -> None:
    data = subject.data
    print(inputs.describe(data))
    print(f"Threat: {subject.threat}.\nImages for each measure (--samples sets them):")
    for step in steps:
        sample = "all" if step.count >= len(data) else f"{step.count:,} at random"
        print(f"  {step.name:17}{sample}{', in a lighter form' * step.light}")
    if too_slow:
        print(f"Left out as too slow for this model (--measures adds them): {', '.join(too_slow)}.")
    if output.finished or (output.path / workspace.PROGRESS_FILE).exists():
        print(f"Resuming. Already done: {', '.join(output.finished) or 'part of adversarial'}.")


def _take(
    step: Step,
    subject: Subject,
    output: workspace.Workspace,
    record: dict[str, Any],
    notes: list[str],
    is_asked_for: bool,
) -> None:
    from tf_freqrobust.data.decoding import UnreadableImage

    start = time.perf_counter()
    print(f"Measuring {step.name}.", flush=True)
    try:
        results = step.run(subject)
    except (ValueError, ImportError) as error:
        if is_asked_for or not MEASURES[step.name].optional or isinstance(error, UnreadableImage):
            raise
        print(f"  Left out: {error}", flush=True)
        return
    results = [result.replace(notes=[*notes, *result.notes]) for result in results]
    output.finish(step.name, results, **record)
    print(f"  Saved after {time.perf_counter() - start:.0f} s.", flush=True)
    for result in results:
        if result.name in ("adversarial", "bands_smaller_epsilon"):
            print(f"\n{result}\n", flush=True)
