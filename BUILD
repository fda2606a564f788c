# The enclosing workspace provides rules_python (1.3 or later) and a pip hub named "pypi".
# Checked by buildifier and by tests/project/test_build_file.py, not by a Bazel build.

load("@rules_python//python:defs.bzl", "py_binary", "py_library")

package(default_visibility = ["//visibility:public"])

exports_files(["LICENSE"])

py_library(
    name = "tf_freqrobust",
    srcs = glob(["tf_freqrobust/**/*.py"]),
    data = glob([
        "tf_freqrobust/data/sample/*",
        "tf_freqrobust/reporting/templates/*",
    ]) + ["tf_freqrobust/py.typed"],
    imports = ["."],
    deps = [
        "@pypi//filelock",
        "@pypi//h5py",
        "@pypi//huggingface_hub",
        "@pypi//importlib_resources",
        "@pypi//jinja2",
        "@pypi//keras",
        "@pypi//matplotlib",
        "@pypi//numpy",
        "@pypi//opencv_python_headless",
        "@pypi//pillow",
        "@pypi//safetensors",
        "@pypi//scipy",
        "@pypi//simplejpeg",
        "@pypi//tensorflow",
        "@pypi//tensorflow_datasets",
        "@pypi//tqdm",
    ],
)

py_binary(
    name = "freqrobust",
    srcs = glob(["experiments/**/*.py"]),
    data = glob(["experiments/recipes/*"]),
    main_module = "experiments.main",
    deps = [
        ":tf_freqrobust",
        "@pypi//absl_py",
        "@pypi//keras",
    ],
)
