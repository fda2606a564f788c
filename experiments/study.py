"""Repeats the papers' experiments: trains what they need, measures it, and draws their figures.

Usage: freqrobust study NAME [NAME ...] --scale=smoke|small|paper --output_dir=DIR

NAME is all, or one of: noise_gradients, vulnerability, frequency_drop, band_training,
unequal_epsilon, lambda_tradeoff, apr, band_limited.

Each model and each measurement is a cell in DIR/cells. Finished cells are never run again, by this
study or another. Several processes may share one DIR. After a kill, the same command resumes.
"""

from __future__ import annotations

import gc
import inspect
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

import tf_freqrobust as fr

from . import options
from .studies import catalogue, cells
from .studies.cells import Cell
from .studies.figures import Figure
from .studies.scales import SCALES, SOURCES, Setup
from .studies.sources import Sources
from .studies.store import Store
from .studies.worker import Worker

REQUIRED = ("scale", "output_dir")
_WRITTEN = ("cells/*/*", "figures/*", *(f"{name}.html" for name in catalogue.STUDIES))
_CLAIM_SECONDS = 2

Plan = Mapping[str, Sequence[tuple[Setup, Figure]]]


def define(add: options.Definer) -> None:
    add.choice(
        "scale",
        SCALES,
        "A check in minutes, Fashion-MNIST and the pretrained ImageNet model in hours, or the "
        "papers' own settings. Required.",
    )
    options.define_output(add)
    add.parsed("datasets", options.parts, "", "Only these of the scale's data sets, with commas.")
    add.parsed(
        "data",
        _sources,
        "",
        "Where the data sets are: NAME=SOURCE with commas, or one SOURCE for the first data set. "
        f"Default: TFDS. The names: {', '.join(SOURCES)}.",
    )
    add.text("data_dir", "Where TFDS keeps its data.")
    add.boolean("download", "Let TFDS download a data set that is not on disk.")
    add.boolean("skip_broken", "Leave out unreadable image files, where the default is to stop.")
    add.text(
        "weights",
        "The normal ImageNet model: imagenet (downloaded), a ResNet-18's safetensors file, or a "
        ".keras file that takes [0, 1] images of 224 px.",
        "imagenet",
    )
    add.parsed("shard", _shard, None, "I/N: run only part I of N, counted from 0, and no report.")
    add.parsed("merge", options.parts, "", "Run nothing: report from these DIRs' cells (commas).")
    add.boolean("dry_run", "List the cells, and do nothing.")
    options.define_strategy(add)


def _sources(text: str) -> dict[str, str]:
    sources: dict[str, str] = {}
    for part in options.parts(text):
        name, equals, source = part.partition("=")
        is_named = equals and name.isidentifier()
        sources |= {options.chosen(name, SOURCES): source} if is_named else {"": part}
    return sources


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise ValueError("expected I/N with I from 0 to N - 1, such as 0/4.")
    return int(index), int(count)


def run(call: options.Call) -> None:
    from tf_freqrobust.results.settings import Settings

    flags = call.flags
    if flags.shard and flags.merge:
        raise ValueError("Give --shard to run a part, and --merge afterwards: not both.")
    plan = _plan(call)
    needed = _cells([figure for figures in plan.values() for _, figure in figures])
    mine = cells.shard(needed, *flags.shard) if flags.shard else needed
    store = Store(Path(flags.output_dir).expanduser())
    done = sum(map(store.has, mine))
    if flags.dry_run:
        for cell in mine:
            print(f"{'done ' if store.has(cell) else 'to do'}  {cell.name}: {cell}")
    trainings = sum(isinstance(cell, cells.Training) for cell in mine)
    print(f"{len(mine)} cells, {trainings} of them trainings. Already done: {done}.", flush=True)
    if flags.dry_run:
        return
    # Processes may share a study, so each locks the directory only to claim it, and then a cell.
    with call.directory(_WRITTEN, wait=_CLAIM_SECONDS) as directory:
        directory.claim(Settings(call.pick("scale")))
    if flags.merge:
        store.merge(needed, [Store(Path(folder).expanduser()) for folder in flags.merge])
    else:
        _work(call, mine, store, default_data=_setups(call)[0].name)
    if left := sum(not store.has(cell) for cell in mine):
        print(f"Other processes are running the last {left} cells.")
    elif flags.shard:
        print("This shard is done. With --merge=DIR,DIR,... in place of --shard, it reports.")
    else:
        store.check_inputs(needed, {})
        _publish(call, plan, store)


def _plan(call: options.Call) -> Plan:
    """The figures of each study that was asked for."""
    known = ", ".join(catalogue.STUDIES)
    names = list(catalogue.STUDIES) if "all" in call.arguments else call.arguments
    if not names or not set(call.arguments) <= {*catalogue.STUDIES, "all"}:
        raise ValueError(f"Name some studies: all, {known}. Got {' '.join(call.arguments)!r}.")
    setups = _setups(call)
    plan = {name: [(s, f) for s in setups for f in catalogue.figures(name, s)] for name in names}
    if not any(plan.values()):
        chosen = ", ".join(setup.name for setup in setups)
        raise ValueError(f"At this scale, {', '.join(names)} has nothing on {chosen}.")
    return {name: figures for name, figures in plan.items() if figures}


def _setups(call: options.Call) -> list[Setup]:
    setups = {setup.name: setup for setup in SCALES[call.flags.scale]}
    chosen = call.flags.datasets or list(setups)
    if not set(chosen) <= setups.keys():
        raise ValueError(f"--datasets must be some of {', '.join(setups)}. Got {','.join(chosen)}.")
    return [setups[name] for name in chosen]


def _cells(figures: Sequence[Figure]) -> list[Cell]:
    return cells.with_trainings(cell for figure in figures for cell in figure.cells.values())


def _work(call: options.Call, mine: Sequence[Cell], store: Store, default_data: str) -> None:
    """Runs the unfinished cells. One that fails stops only those that need it."""
    if call.flags.strategy == "multi_worker" or fr.distribute.shard().workers > 1:
        raise ValueError("A study is spread over hosts with --shard, not by a cluster (TF_CONFIG).")
    strategy, sources = options.strategy(call), Sources(call, default_data)
    # Missing data should cost seconds, not show after a day of training.
    with strategy.scope():
        digests = {cell.name: sources.digests(cell) for cell in mine}
    store.check_inputs(mine, {k: v for digest in digests.values() for k, v in digest.items()})
    worker, failed = Worker(store, sources, strategy), dict[str, str]()
    for cell in store.claims(mine, lambda c: c.name in failed or cells.model_of(c).name in failed):
        print(f"\n{cell.name}: {cell}", flush=True)
        start = time.perf_counter()
        try:
            worker.run(cell)
        except Exception as error:
            if isinstance(error, OSError):  # A full disk would fail every other cell too.
                raise
            failed[cell.name] = f"{type(error).__name__}: {error}"
            print(traceback.format_exc() if call.flags.debug else error, file=sys.stderr)
            continue
        seconds = round(time.perf_counter() - start, 1)
        hardware = fr.distribute.hardware()
        store.finish(cell, inputs=digests[cell.name], seconds=seconds, hardware=hardware)
        print(f"Done in {seconds} s: {sum(map(store.has, mine))} of {len(mine)}.", flush=True)
        if isinstance(cell, cells.Training):
            gc.collect()  # A trainer refers to itself, and holds the accelerator's memory.
    if failed:
        name, reason = next(iter(failed.items()))
        raise ValueError(f"{len(failed)} cells failed; the others are kept. {name}: {reason}")


def _publish(call: options.Call, plan: Plan, store: Store) -> None:
    from tf_freqrobust.reporting import studies

    directory, chapters = store.path.parent, []
    for name, figures in plan.items():
        exhibits = [
            studies.exhibit(
                f"{name}.{setup.name}.{figure.name}",
                f"{figure.title} ({setup.title})",
                figure.measure(store.results),
                directory,
                command=call.line,
            )
            for setup, figure in figures
        ]
        work = [
            studies.CellRecord(cell.name, str(cell), record["seconds"], record["hardware"], notes)
            for cell in _cells([figure for _, figure in figures])
            for record, notes in [(store.record(cell), _cautions(cell, store))]
        ]
        claim = " ".join(str(inspect.getdoc(catalogue.STUDIES[name])).split())
        chapters.append(studies.Chapter(name, claim, exhibits, work))
        studies.write(chapters[-1:], directory / f"{name}.html", call.flags.scale, call.line)
        print(f"\n{chapters[-1]}")
    report = studies.write(chapters, directory / "report.html", call.flags.scale, call.line)
    print(f"\nReport: {report}")


def _cautions(cell: Cell, store: Store) -> list[str]:
    return list(dict.fromkeys(n for result in store.results(cell).values() for n in result.notes))
