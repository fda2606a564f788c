import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.project.sources import ROOT

pytestmark = [pytest.mark.once, pytest.mark.slow]


def test_the_wheel_holds_the_whole_package_under_one_name(tmp_path):
    copy, expected = tmp_path / "source", set()
    for folder, home in [("tf_freqrobust", ""), ("experiments", "tf_freqrobust/")]:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
        files = (path for path in (copy / folder).rglob("*") if path.is_file())
        expected |= {home + path.relative_to(copy).as_posix() for path in files}
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "LICENSE", "BUILD"):
        shutil.copy(ROOT / name, copy)

    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)

    with zipfile.ZipFile(next((copy / "dist").glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)
    assert "build" not in [path.name for path in copy.iterdir()]  # It would collide with BUILD.
