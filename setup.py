"""Packaging. `experiments/` is installed as `tf_freqrobust.experiments`."""

from setuptools import find_packages, setup

setup(
    name="tf_freqrobust",
    version="0.1.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["tf_freqrobust*"]), "tf_freqrobust.experiments"],
    package_dir={"tf_freqrobust": "tf_freqrobust", "tf_freqrobust.experiments": "experiments"},
    entry_points={"console_scripts": ["freqrobust=tf_freqrobust.experiments.main:run"]},
    # Where case is ignored, setuptools' `build/` is the same name as Bazel's `BUILD`.
    options={"build": {"build_base": ".build"}},
)
