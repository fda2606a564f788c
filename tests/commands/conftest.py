import os
import subprocess
import sys
from typing import NamedTuple

import keras
import numpy as np
import pytest

from tf_freqrobust.experiments import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def freqrobust(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        finished = Finished(main.main(list(map(str, arguments))), *capsys.readouterr())
        assert finished.status == status, finished.err
        if status:
            assert 0 < len(finished.err.splitlines()) <= 4
            assert "Traceback" not in finished.err and "Unexpected" not in finished.err
        return finished

    return run


@pytest.fixture
def launch(tmp_path):
    """Starts a command in a new process. `without` packages cannot be imported.

    `prelude` is code that the process runs first.
    """
    # Whoever builds Matplotlib's font cache warns of it, but only if that takes over 5 s.
    import matplotlib.font_manager  # noqa: F401

    started = []

    def start(*arguments, without=(), prelude="", **variables):
        site = tmp_path / f"site{len(started)}"
        site.mkdir()
        (site / "sitecustomize.py").write_text(
            "from importlib.machinery import PathFinder\n"
            "find = PathFinder.find_spec\n"
            f"PathFinder.find_spec = lambda n, *a: None if n in {list(without)} else find(n, *a)"
            f"\n{prelude}"
        )
        inherited = os.environ.keys() - {"TF_CPP_MIN_LOG_LEVEL", "MPLBACKEND", "KERAS_BACKEND"}
        started.append(
            subprocess.Popen(
                [sys.executable, "-m", main.__name__, *map(str, arguments)],
                cwd=tmp_path,
                env={name: os.environ[name] for name in inherited}
                | {"PYTHONPATH": str(site), **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A folder with 16 px images that are mostly red, green or blue, and models that tell which."""
    folder, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    labels = np.arange(90) % 3
    lead = rng.integers(4, 60, (90, 1)) * np.eye(3, dtype=int)[labels]
    images = (100 + lead[:, None, None] + rng.integers(0, 9, (90, 16, 16, 1))).astype("uint8")
    np.savez(folder / "data.npz", images=images, labels=labels)
    np.savez(folder / "rotated.npz", images=images, labels=(labels + 1) % 3)
    np.savez(folder / "grey.npz", images=np.full((20, 16, 16, 3), 90, "uint8"))
    # The lead of the true channel, in grey levels: an attack closes it from both sides.
    np.save(folder / "leads.npy", lead.max(axis=1))

    pool = keras.layers.GlobalAveragePooling2D
    keras.Sequential([keras.Input((16, 16, 3)), pool()]).save(folder / "model.keras")
    on_bytes = [keras.layers.ReLU(threshold=50.0), pool(), keras.layers.Softmax()]
    keras.Sequential([keras.Input((16, 16, 3)), *on_bytes]).save(folder / "bytes.keras")
    return folder
