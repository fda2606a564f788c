"""Whole commands in processes of their own."""

import signal

import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tests.training import programs
from tf_freqrobust.experiments import demo
from tf_freqrobust.results.directory import PROGRESS_FILE

TINY = ["--epochs=2", "--width=4", "--batch_size=8", "--learning_rate=0.01", "--validation_steps=2"]
DIE_AT_SECOND_SAVE = f"""
import os, signal, sys

def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("{PROGRESS_FILE}"):
        if os.path.exists(arguments[1]):
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
"""


def succeeded(process):
    """The output of a process that must end well, and write nothing to its error stream."""
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    return out


@pytest.mark.jax
@pytest.mark.slow
def test_without_tensorflow_the_commands_run_on_jax(launch, colours, tmp_path):
    absent, data = ["tensorflow", "tensorflow_datasets"], f"--data={colours / 'data.npz'}"
    flags = ["--method=fgsm_rs", "--augment=apr_sp", "--crop=crop_flip", "--output_dir=out"]
    succeeded(launch("train", data, *TINY, *flags, without=absent))
    flags = ["--measures=occlusion,corruptions", "--allow_chance", "--output_dir=seen"]
    succeeded(launch("evaluate", "--model=out/model.keras", data, *flags, without=absent))
    for folder in ("out", "seen"):
        for result in fr.results.load(tmp_path / folder).values():
            assert "jax" in result.provenance["versions"]


@pytest.mark.slow
@pytest.mark.once
def test_the_demo(launch, tmp_path):
    out = succeeded(launch("demo", "--output_dir=out"))
    assert all(column in out for column in ("0-15*", "48-63*", "robust", "corruption error"))
    results = fr.results.load(tmp_path / "out")
    standard, free, mixed, apr = (
        results[f"{name}.adversarial"] for name in ("standard", "free", "lambda_mixed", "apr")
    )
    assert min(run.clean_accuracy for run in (standard, free, mixed, apr)) > 0.75
    assert standard.robust_accuracy + 0.2 < mixed.robust_accuracy < free.robust_accuracy
    assert mixed.provenance["threat"] == fr.Threat("linf", demo.EPSILON).get_config()
    assert (tmp_path / "out/report.html").read_text("utf-8").count("data:image/png") >= 4


@pytest.mark.slow
@pytest.mark.once
def test_an_evaluation_that_is_killed_midway_ends_as_one_left_alone(launch, colours, tmp_path):
    with np.load(colours / "data.npz") as data:
        np.savez(tmp_path / "many.npz", **{k: np.concatenate([data[k]] * 70) for k in data})
    command = ["evaluate", f"--model={colours / 'model.keras'}", "--data=many.npz", "--samples=all"]
    command += ["--measures=adversarial", "--epsilon=10.25/255", "--output_dir=out"]
    assert launch(*command, prelude=DIE_AT_SECOND_SAVE).wait() == -signal.SIGKILL
    with np.load(tmp_path / "out" / PROGRESS_FILE) as progress:
        assert 0 < len(progress["robust"]) < 70 * 90
    assert not (tmp_path / "out/results").exists()

    assert "Resuming" in succeeded(launch(*command))
    expected = np.tile(np.load(colours / "leads.npy") > 20.5, 70)
    np.testing.assert_array_equal(fr.results.load(tmp_path / "out")["adversarial"].robust, expected)


@pytest.mark.slow
@pytest.mark.once
def test_a_stock_model_with_the_default_measures(launch, tmp_path, rng):
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNet((32, 32, 3), alpha=0.25, weights=None, classes=3)
    model.save(tmp_path / "stock.keras")
    images = rng.integers(0, 256, (6, 40, 48, 3), "uint8")
    np.savez(tmp_path / "data.npz", images=images, labels=np.arange(6) % 3)
    flags = ["--preprocess=mobilenet", "--attack=pgd", "--output_dir=out"]
    succeeded(launch("evaluate", "--model=stock.keras", "--data=data.npz", *flags))
    results = fr.results.load(tmp_path / "out")
    assert {"adversarial", "bands", "vulnerability", "corruptions", "grad_cam"} <= results.keys()
    assert "softmax" in " ".join(results["adversarial"].notes)


@pytest.mark.slow
@pytest.mark.once
def test_custom_layers_on_two_replicas(launch, colours, tmp_path):
    source = "import keras\nclass Twice(keras.Layer):\n    def call(self, x): return 2 * x\n"
    (tmp_path / "mine.py").write_text(source)
    defined = {"__name__": "mine"}
    exec(source, defined)
    layers = [
        defined["Twice"](),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(3, kernel_initializer="identity"),
    ]
    keras.Sequential([keras.Input((16, 16, 3)), *layers]).save(tmp_path / "mine.keras")
    flags = ["--model=mine.keras", "--import_module=mine.py", f"--data={colours / 'data.npz'}"]
    flags += ["--epochs=1", "--batch_size=16", "--strategy=mirrored", "--cpu_devices=2"]
    succeeded(launch("train", *flags, "--value_range=-1,1", "--output_dir=out"))
    assert fr.results.load(tmp_path / "out")["adversarial"].count == 9


@pytest.mark.slow
@pytest.mark.tensorflow
def test_of_two_workers_only_the_chief_reports(launch, colours, tmp_path):
    command = ["train", f"--data={colours / 'data.npz'}", *TINY, "--method=fgsm_rs"]
    command += ["--strategy=multi_worker", "--output_dir=out"]
    with programs.loopback_cluster(2) as cluster:
        workers = [launch(*command, **variables) for variables in cluster]
        (chief, errors), (other, _) = (worker.communicate(timeout=600) for worker in workers)
    assert [worker.returncode for worker in workers] == [0, 0], errors
    assert "Report:" in chief and "Report:" not in other
    assert fr.results.load(tmp_path / "out").keys() == {"adversarial", "history"}


INTERRUPT_WHILE_FREEING = """
import gc, signal, time

class Freed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def collect(*_):
    import sys
    if sys._getframe(1).f_code.co_name == "_work":
        Freed()
        time.sleep(1.5)

gc.collect = collect
"""


@pytest.mark.slow
@pytest.mark.once
def test_ctrl_c_stops_a_study_even_while_a_cells_trainer_is_freed(launch, tmp_path):
    command = ["study", "frequency_drop", "--scale=smoke", "--output_dir=out"]
    ready = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = launch(*command, prelude=ready + INTERRUPT_WHILE_FREEING)
    assert "Interrupted" in process.communicate()[1] and process.returncode == 130
    assert len(list(tmp_path.glob("out/cells/*/cell.json"))) == 1
