import os
import platform
import subprocess
import sys

import pytest

from tests.project import sources
from tests.project.sources import ROW, SOURCES, imports, module_name, unit_of

pytestmark = pytest.mark.once

IMPORTS = {path: imports(path) for path in SOURCES}
ONEDNN = "TF_ENABLE_ONEDNN_OPTS"


def importers(top, *, late):
    return {
        module_name(path).removeprefix("tf_freqrobust.")
        for path, found in IMPORTS.items()
        if any(f"{i.name}.".startswith(f"{top}.") and (late or not i.is_late) for i in found)
    }


def test_every_part_has_a_row():
    assert {unit_of(path) for path in SOURCES} == {None, *ROW}


def test_a_module_imports_only_from_the_rows_above_it():
    upward = {
        (module_name(path), found.unit, found.is_late)
        for path in SOURCES
        for found in (IMPORTS[path] if unit_of(path) else ())  # The package exports every row.
        if found.unit not in (None, unit_of(path)) and ROW[found.unit] >= ROW[unit_of(path)]
    }
    assert upward == {("tf_freqrobust.results.result", "reporting", True)}  # `Result.plot`


def test_nothing_comes_from_the_inside_of_keras():
    assert importers("keras", late=True)
    assert not importers("keras.src", late=True)


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_only_its_own_adapter_imports_a_backend_on_import(backend):
    assert importers(backend, late=False) == {
        f"backend.{backend}{part}" for part in ("", "_graph", "_training")
    }


def test_results_and_reports_need_no_keras():
    for path in SOURCES:
        if unit_of(path) in ("results", "reporting", "metrics"):
            assert {found.unit for found in IMPORTS[path]} <= {
                None,
                "errors",
                "results",
                "reporting",
            }, path
            assert "keras" not in {found.distribution for found in IMPORTS[path]}, path


def test_only_the_commands_read_flags():
    assert {name.partition(".")[0] for name in importers("absl.flags", late=True)} == {
        "experiments"
    }


def test_what_is_imported_is_declared():
    setup = sources.setup_arguments()
    required = sources.distributions(setup["install_requires"])
    optional = sources.distributions(setup["extras_require"]["tests"])
    found = [found for listed in IMPORTS.values() for found in listed if found.distribution]
    assert {i.distribution for i in found if not i.is_late} <= {*required, "jax"}
    # IPython is imported only where it is the caller.
    assert {i.distribution for i in found} <= {*required, *optional, "IPython"}


def test_the_install_without_tensorflow_takes_jax(monkeypatch):
    monkeypatch.setenv("FREQROBUST_WITHOUT_TENSORFLOW", "1")
    required = sources.distributions(sources.setup_arguments()["install_requires"])
    assert {"jax", "keras"} <= required
    assert not [name for name in required if "tensorflow" in name]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is asked for on x86 only")
@pytest.mark.parametrize(("chosen", "expected"), [({}, "True"), ({ONEDNN: "0"}, "False")])
def test_commands_use_onednn_unless_the_user_turned_it_off(chosen, expected):
    ask = "from tensorflow.python.framework.test_util import IsMklEnabled; print(IsMklEnabled())"
    others = {name: value for name, value in os.environ.items() if name != ONEDNN}
    start = "from tf_freqrobust.experiments import main; main._import_keras(quietly=True)"
    command = [sys.executable, "-c", f"import sys; sys.orig_argv = ['freqrobust']; {start}; {ask}"]
    assert subprocess.check_output(command, env=others | chosen, text=True).strip() == expected
