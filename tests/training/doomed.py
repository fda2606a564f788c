"""A run that kills itself: `doomed DIRECTORY EPOCHS [save STEM | time SECONDS | step N]`."""

import dataclasses
import itertools
import os
import signal
import sys
import threading
from pathlib import Path

import tf_freqrobust as fr
from tests.training import programs
from tf_freqrobust.training.inputs import Guard

MOST_TIMED_STEPS = 27  # Five epochs and a bit: a fast machine must not finish the run early.


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def arrange_death(directory, cause, when):
    steps = itertools.count()

    def tear_file(descriptor):
        written = os.fstat(descriptor)
        drafts = Path(directory).rglob(f".{when}*.partial*")
        if any(os.path.samestat(written, draft.stat()) for draft in drafts):
            os.ftruncate(descriptor, written.st_size // 2)
            die()

    def await_save(*_, **__):
        os.fsync = tear_file

    def start_timer(*_, **__):
        step = next(steps)
        if step == 1:  # From the second step, when the compiling is over.
            threading.Timer(float(when), die).start()
        if step == MOST_TIMED_STEPS:
            die()

    def kill_second_worker(*_, **__):
        if next(steps) == int(when) and not fr.distribute.is_chief():
            die()

    hooks = {"save": await_save, "time": start_timer, "step": kill_second_worker}
    Guard.on_train_batch_begin = hooks[cause]


if __name__ == "__main__":
    strategy = fr.distribute.strategy("auto")
    directory, epochs, *death = sys.argv[1:]
    if death:
        arrange_death(directory, *death)
    if not fr.distribute.is_chief(strategy):
        os.fsync = None  # Every write syncs, so a worker that wrote would fail.
    recipe = dataclasses.replace(programs.RECIPE, epochs=int(epochs))
    programs.train(directory, recipe, strategy=strategy)
    if death:
        die()
