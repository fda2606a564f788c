import os

import pytest

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # As the commands do.
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_collection_modifyitems(config, items):
    on_jax = os.environ["KERAS_BACKEND"] == "jax"
    elsewhere = {"tensorflow", "once"} if on_jax else {"jax"}
    left_out = [item for item in items if elsewhere & {mark.name for mark in item.iter_markers()}]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Seeds initial weights and unseeded layers, for each test and for the fixtures it sets up."""
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture
def rng():
    import numpy as np

    return np.random.default_rng(0)
