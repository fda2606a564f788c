"""Compares finished runs side by side, from their stored results alone.

Usage: freqrobust report DIR DIR ... --output_dir=DIR
"""

import os
from pathlib import Path

import tf_freqrobust as fr

from . import options

REQUIRED = ("output_dir",)
_RUNS = "the list of runs"


def define(add: options.Definer) -> None:
    options.define_output(add)
    add.parsed("labels", options.parts, "", "A name for each DIR, with commas. Default: its own.")
    add.text("title", "The page's heading.")
    add.parsed("import_module", options.parts, "", "Modules or .py files that add kinds of result.")


def run(call: options.Call) -> None:
    from tf_freqrobust.reporting.publishing import publish
    from tf_freqrobust.results.settings import Settings

    for module in call.flags.import_module:
        fr.models.saving.import_module(module)
    directories = [Path(name).expanduser().resolve() for name in call.arguments]
    if not directories or len(set(directories)) < len(directories):
        raise ValueError("Name each run's folder once: freqrobust report A B --output_dir=DIR")
    labels = call.flags.labels or _short_names(directories)
    if not len(labels) == len(set(labels)) == len(directories):
        raise ValueError(f"--labels must be {len(directories)} different names. Got {labels}.")
    runs = {}
    for label, directory in zip(labels, directories, strict=True):
        for inner, results in fr.reporting.runs.unpacked(fr.results.load(directory)).items():
            if inner and len(directories) > 1:
                inner = f"{label}/{inner}"
            runs[inner or label] = results
    with call.directory() as output:
        # The folder gets shared, and an absolute path holds its user's name.
        places = [os.path.relpath(directory, output.path.resolve()) for directory in directories]
        settings = {_RUNS: places, "labels": labels}
        if output.stored and output.stored.values.get(_RUNS) == list(map(str, directories)):
            output.stored.values[_RUNS] = places  # Release 0.1.0 stored absolute paths.
        output.claim(Settings(settings, given=settings))
        print(publish(output, runs, call.flags.title))


def _short_names(directories: list[Path]) -> list[str]:
    """The folders' names, with their parents' where they would not differ."""
    if len({directory.name for directory in directories}) == len(directories):
        return [directory.name for directory in directories]
    common = Path(os.path.commonpath([directory.parent for directory in directories]))
    return [directory.relative_to(common).as_posix() for directory in directories]
