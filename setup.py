"""Packaging. `experiments/` is installed as `tf_freqrobust.experiments`."""

import os
import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent

CORE = [
    "absl-py>=2.1",
    "filelock>=3.12",
    "h5py>=3.11",
    "huggingface_hub>=0.24",
    "jinja2>=3.1",
    "keras>=3.13.2",
    "matplotlib>=3.9",
    "numpy>=2.0",
    "opencv-python-headless>=4.10.0.84",
    "pillow>=11.0",
    "safetensors>=0.4",
    "scipy>=1.14",
    "simplejpeg>=1.8.2",
    "tqdm>=4.66",
]
TENSORFLOW = [
    "importlib_resources>=6.4",  # tensorflow-datasets needs it and does not declare it.
    "protobuf>=6.31.1",  # tensorflow-metadata 1.21 needs it and declares less.
    "tensorflow>=2.20",
    "tensorflow-datasets>=4.9.10",
]
EXTRAS = {
    "cleverhans": ["cleverhans>=4.0"],
    "jax": ["jax>=0.7.2"],
    "litert": ["ai-edge-litert>=2.0"],
    "sklearn": ["scikit-learn>=1.5", "threadpoolctl>=3.1"],
    "tensorboard": ["tensorboard>=2.20"],
}
TOOLS = ["mypy>=2.5", "pytest>=9.0", "ruff>=0.17,<0.18", "setuptools>=77"]
TOOLS += ["ipykernel>=6.29", "nbclient>=0.10", "nbformat>=5.10"]  # They run the notebooks.
TOOLS += ["keras-hub-nightly"]  # KerasHub's release 0.32 cannot be imported under Keras 3.16.

# An extra can only add dependencies, and JAX runtimes such as Colab's TPUs need one left out.
without_tensorflow = os.environ.get("FREQROBUST_WITHOUT_TENSORFLOW") == "1"

setup(
    name="tf_freqrobust",
    version=re.findall(
        r'__version__ = "(.+)"', (ROOT / "tf_freqrobust/__init__.py").read_text("utf-8")
    )[0],
    description="Shows at which frequencies an image classifier is fragile, and trains it there.",
    license_expression="Apache-2.0",
    python_requires=">=3.11",
    install_requires=CORE + (EXTRAS["jax"] if without_tensorflow else TENSORFLOW),
    extras_require={
        **EXTRAS,
        "tests": TOOLS + [name for extra in EXTRAS.values() for name in extra],
    },
    packages=[
        *find_packages(include=["tf_freqrobust*"]),
        *(f"tf_freqrobust.{name}" for name in find_packages(include=["experiments*"])),
    ],
    package_dir={"tf_freqrobust": "tf_freqrobust", "tf_freqrobust.experiments": "experiments"},
    include_package_data=True,
    entry_points={"console_scripts": ["freqrobust=tf_freqrobust.experiments.main:run"]},
    # Where case is ignored, setuptools' `build/` is the same name as Bazel's `BUILD`.
    options={"build": {"build_base": ".build"}},
)
