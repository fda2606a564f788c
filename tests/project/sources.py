"""The project's source files, and what each imports."""

import ast
import runpy
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

ROOT = Path(__file__).parents[2]
PACKAGE = "tf_freqrobust"
SOURCES = sorted([*(ROOT / PACKAGE).rglob("*.py"), *(ROOT / "experiments").rglob("*.py")])

ROWS = [
    ["backend", "errors"],
    ["frequency", "results", "metrics", "shortcuts", "adapters"],
    ["threat", "layers", "data", "distribute", "classifier"],
    ["runner", "models", "corruptions"],
    ["attacks"],
    ["evaluation"],
    ["training", "analysis"],
    ["reporting"],
    ["assessment"],
    ["hardening"],
    ["experiments"],
]
ROW = {unit: row for row, units in enumerate(ROWS) for unit in units}

DISTRIBUTIONS = {"absl": "absl_py", "cv2": "opencv_python_headless", "PIL": "pillow"}
DISTRIBUTIONS |= {"sklearn": "scikit_learn"}


class Import(NamedTuple):
    name: str
    is_late: bool
    """Whether it lies in a function or under TYPE_CHECKING, and so does not run on import."""

    @property
    def unit(self):
        """Which of the package's parts it names, if any."""
        top, *rest = self.name.split(".")
        return rest[0] if top == PACKAGE and rest and rest[0] in ROW else None

    @property
    def distribution(self):
        """The third-party package that it needs, if any."""
        top = self.name.partition(".")[0]
        return None if top in {PACKAGE, *sys.stdlib_module_names} else DISTRIBUTIONS.get(top, top)


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join([PACKAGE] * (parts[0] != PACKAGE) + list(parts)).removesuffix(".__init__")


def unit_of(path):
    """The part of the package that a file belongs to; None for the package's `__init__.py`."""
    return [*module_name(path).split("."), None][1]


def imports(path):
    """Every absolute import. `from a import b` is "a.b"."""

    def walk(node, is_late):
        if isinstance(node, ast.Import):
            yield from (Import(alias.name, is_late) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (Import(f"{node.module}.{alias.name}", is_late) for alias in node.names)
        for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for child in ast.iter_child_nodes(node):
            yield from walk(child, is_late or for_types or isinstance(node, ast.FunctionDef))

    return list(walk(ast.parse(path.read_text("utf-8")), False))


def setup_arguments():
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path(str(ROOT / "setup.py"))
    return setup.call_args.kwargs


def distributions(requirements):
    return {line.partition(">")[0].replace("-", "_") for line in requirements}
