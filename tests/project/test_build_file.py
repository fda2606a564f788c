"""Holds BUILD to the source without Bazel, which cannot fetch its rules offline."""

import pytest

from tests.project import sources
from tests.project.sources import ROOT, SOURCES, imports

pytestmark = pytest.mark.once


def glob(patterns):
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    return [path.relative_to(ROOT).as_posix() for path in paths if path.is_file()]


@pytest.fixture(scope="module")
def targets():
    found = {}

    def rule(name, **attributes):
        found[name] = attributes

    ignored = dict.fromkeys(["load", "package", "exports_files"], lambda *_, **__: None)
    rules = dict.fromkeys(["py_library", "py_binary"], rule)
    exec((ROOT / "BUILD").read_text("utf-8"), {"glob": glob, **ignored, **rules})
    return found


@pytest.mark.parametrize(
    ("target", "folder", "unimported"),
    [
        ("tf_freqrobust", "tf_freqrobust", "@pypi//importlib_resources"),  # For TFDS.
        ("freqrobust", "experiments", ":tf_freqrobust"),
    ],
)
def test_a_target_has_its_files_and_what_they_import(targets, target, folder, unimported):
    files = {file for file in glob([f"{folder}/**/[!.]*"]) if not file.endswith(".pyc")}
    assert set(targets[target]["srcs"]) == {file for file in files if file.endswith(".py")}
    assert set(targets[target]["data"]) == {file for file in files if not file.endswith(".py")}

    paths = [path for path in SOURCES if path.is_relative_to(ROOT / folder)]
    imported = {found.distribution for path in paths for found in imports(path)}
    required = sources.distributions(sources.setup_arguments()["install_requires"])
    labels = {f"@pypi//{name}" for name in imported & required}
    assert set(targets[target]["deps"]) == {*labels, unimported}
