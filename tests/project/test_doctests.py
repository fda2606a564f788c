"""Runs the examples in the source's docstrings, which may use `np`, `keras` and `fr`."""

import doctest
import importlib

import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tests.project.sources import SOURCES, module_name

pytestmark = pytest.mark.once

WITH_EXAMPLES = [module_name(path) for path in SOURCES if ">>> " in path.read_text("utf-8")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    names = {"np": np, "keras": keras, "fr": fr}
    outcome = doctest.testmod(importlib.import_module(name), extraglobs=names, verbose=False)
    assert outcome.attempted and not outcome.failed
