"""A training run that kills itself: `doomed DIRECTORY EPOCHS [save N | time SECONDS | step N]`."""

import dataclasses
import itertools
import os
import signal
import sys
import threading

import tf_freqrobust as fr
from tests.training import programs
from tf_freqrobust.training.inputs import Guard


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def arrange_death(cause, when):
    calls = itertools.count()

    def tear_file(descriptor):
        if next(calls) == when:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            die()

    def start_timer(*_, **__):
        # From the second step, when the compiling is over.
        if next(calls) == 1:
            threading.Timer(when, die).start()

    def kill_second_worker(*_, **__):
        if next(calls) == when and not fr.distribute.is_chief():
            die()

    if cause == "save":
        os.fsync = tear_file
    else:
        Guard.on_train_batch_begin = start_timer if cause == "time" else kill_second_worker


if __name__ == "__main__":
    strategy = fr.distribute.strategy("auto")
    directory, epochs, *death = sys.argv[1:]
    if death:
        arrange_death(death[0], float(death[1]))
    if not fr.distribute.is_chief(strategy):
        os.fsync = None  # Every write syncs, so a worker that wrote would fail.
    recipe = dataclasses.replace(programs.RECIPE, epochs=int(epochs))
    programs.train(directory, recipe, strategy=strategy)
    if death:
        die()
