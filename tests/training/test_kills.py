"""A killed run ends with the weights of a run left alone."""

import signal

import numpy as np
import pytest

from tests.training import programs

pytestmark = pytest.mark.slow


def test_ten_kills_at_random_moments(tmp_path):
    alone, killed, epochs = tmp_path / "alone", tmp_path / "killed", 40
    programs.run("doomed", alone, epochs, logs=tmp_path)
    rng = np.random.default_rng(0)
    for stem in ("epoch", "last", "history", "last", "epoch"):
        for death in (("time", rng.uniform(0, 2)), ("save", stem)):
            programs.run("doomed", killed, epochs, *death, logs=tmp_path, status=-signal.SIGKILL)
        assert list(killed.rglob(f".{stem}*.partial*"))
    programs.run("doomed", killed, epochs, logs=tmp_path)
    programs.assert_same_run(killed, alone)


@pytest.mark.tensorflow
def test_one_of_two_workers_is_killed(tmp_path):
    alone, killed = tmp_path / "alone", tmp_path / "killed"
    programs.run("doomed", alone, 4, logs=tmp_path, workers=2)
    with programs.launched("doomed", killed, 4, "step", 10, logs=tmp_path, workers=2) as workers:
        assert workers[1].wait(timeout=900) == -signal.SIGKILL
    chief, other = programs.run("doomed", killed, 4, logs=tmp_path, workers=2)
    assert "Resuming from epoch 2" in chief and "Epoch" not in other
    programs.assert_same_run(killed, alone)
