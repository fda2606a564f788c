"""What editors and mypy see of the package."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import tf_freqrobust as fr
from tests.project.sources import ROOT

pytestmark = pytest.mark.once

PROGRAM = """\
import tf_freqrobust as fr

data = fr.data.load("sample")
model = fr.models.small_cnn(data.image_shape, data.classes)
threat = fr.Threat("linf", 0.1, band=fr.Band.parse("0-15"))
accuracy: float = fr.evaluate(model, data, threat, fr.attacks.PGD(steps=5)).robust_accuracy
results = fr.assess(model, data, threat, measures=["adversarial"], samples="all")
fr.reporting.write_report(results, "report.html")
fr.assess(model, data, threat, mesures=["adversarial"])
fr.asess(model, data, threat)
text: str = fr.evaluate(model, data, threat).robust_accuracy
"""


def test_the_names_that_type_checkers_see_are_those_that_run():
    tree = ast.parse(Path(fr.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    homes = {a.name: node.module for node in imports for a in node.names if node.module != "typing"}
    assert homes.keys() == set(fr.__all__)
    for name, home in homes.items():
        assert getattr(fr, name) is getattr(importlib.import_module(home), name)
    assert Path(fr.__file__).with_name("py.typed").exists()


@pytest.mark.slow
def test_mypy_catches_the_mistakes_in_a_users_program_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [
        sys.executable,
        "-m",
        "mypy",
        str(tmp_path / "program.py"),
        "--follow-imports=silent",
    ]
    out = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    errors = [line.partition("program.py:")[2] for line in out.splitlines() if ": error:" in line]
    assert [error.partition(":")[0] for error in errors] == ["9", "10", "11"], out
    assert 'Unexpected keyword argument "mesures"' in errors[0]
