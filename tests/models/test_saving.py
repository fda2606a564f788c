import runpy
import sys
import zipfile

import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tf_freqrobust import models
from tf_freqrobust.data.resizing import Resizing
from tf_freqrobust.models import records

IMAGES = np.random.default_rng(0).random((2, 8, 8, 1), dtype=np.float32)
NAMES = ("<b>", "=1+1", "T-shirt/top é")
CUSTOM_CODE = """
import keras

class Triple(keras.layers.Layer):
    def call(self, x):
        return 3 * x

def cube(x):
    return x**3
"""


def sequential(*layers):
    return keras.Sequential([keras.Input((8, 8, 1)), *layers])


def test_the_class_list_travels_inside_a_file_that_plain_keras_loads(tmp_path):
    model, path = models.small_cnn((8, 8, 1), 3, width=2), tmp_path / "model.keras"
    models.save(model, path, NAMES)
    assert list(tmp_path.iterdir()) == [path]
    assert models.class_names(path) == NAMES
    for loaded in (models.load(path), keras.saving.load_model(path)):
        np.testing.assert_array_equal(loaded(IMAGES), model(IMAGES))
    model.save(path)
    assert models.class_names(path) is None
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("class_names.json", "[1,")
    with pytest.raises(ValueError, match="damaged"):
        models.class_names(path)


def test_the_record_of_the_inputs_survives_loading_and_saving(tmp_path):
    model = sequential(keras.layers.Flatten())
    records.set_inputs(model, (0, 255), Resizing((8, 8), 1, "stretch", "bicubic"))
    models.save(model, tmp_path / "first.keras")
    models.save(models.load(tmp_path / "first.keras"), tmp_path / "second.keras")
    record = records.inputs(tmp_path / "second.keras")
    assert record["value_range"] == [0, 255]
    assert Resizing.from_config(record) == Resizing((8, 8), 1, "stretch", "bicubic")


def test_what_is_saved_under_a_tilde_loads_from_there(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    models.save(sequential(keras.layers.Flatten()), "~/model.keras", NAMES)
    assert models.class_names("~/model.keras") == NAMES


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    model, path = sequential(keras.layers.Flatten()), tmp_path / "model.keras"
    models.save(model, path, NAMES)
    monkeypatch.setattr(model, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        models.save(model, path)
    assert models.class_names(path) == NAMES


@pytest.mark.parametrize("spelling", ["users_layers", "users_layers.py"])
def test_custom_layers_load_after_an_import(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "users_layers.py").write_text(CUSTOM_CODE)
    code = runpy.run_path("users_layers.py", run_name="training_script")
    sequential(code["Triple"](), keras.layers.Activation(code["cube"])).save("model.keras")
    with pytest.raises(ValueError, match=r"'Triple'.*--import_module") as refusal:
        models.load("model.keras")
    assert len(str(refusal.value)) < 300
    loaded = models.load("model.keras", import_modules=[spelling])
    del sys.modules["users_layers"]
    np.testing.assert_allclose(loaded(IMAGES), (3 * IMAGES) ** 3, rtol=1e-5)
    with pytest.raises(ValueError, match="Cannot import nowhere"):
        models.load("model.keras", "nowhere")


def test_our_own_layers_need_no_import(tmp_path):
    model = sequential(fr.layers.BandFilter(fr.Band.zigzag(range(10))))
    models.save(model, tmp_path / "model.keras")
    np.testing.assert_array_equal(models.load(tmp_path / "model.keras")(IMAGES), model(IMAGES))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_code_in_a_model_file_is_not_run(tmp_path, name):
    sequential(keras.layers.Lambda(lambda x: x + 1)).save(tmp_path / name)
    with pytest.raises(ValueError, match=r"Lambda layer.*safe mode does not run"):
        models.load(tmp_path / name)


def test_a_custom_loss_does_not_stand_in_the_way(tmp_path):
    def unregistered_loss(labels, logits):
        return logits

    model = sequential(keras.layers.Flatten())
    model.compile("sgd", unregistered_loss)
    model.save(tmp_path / "model.keras")
    assert models.load(tmp_path / "model.keras").output_shape == (None, 64)


@pytest.mark.once
def test_files_that_are_not_models(tmp_path):
    (tmp_path / "model.onnx").touch()
    (tmp_path / "empty.h5").touch()
    (tmp_path / "empty.tflite").write_bytes(b"nothing of the kind")
    sequential(keras.layers.Dense(1)).save_weights(tmp_path / "only.weights.h5")
    (tmp_path / "short.keras").write_bytes(b"PK\x03\x04")
    zipfile.ZipFile(tmp_path / "empty.keras", "w").close()
    for name, message in [
        ("gone.keras", "does not exist"),
        ("model.onnx", r"must be a \.keras, \.h5 or \.tflite file"),
        ("", r"folder that holds a saved_model\.pb"),
        ("empty.h5", "Cannot load"),
        ("empty.tflite", "Cannot load"),
        ("only.weights.h5", "weights but no model"),
        ("short.keras", "cut short"),
        ("empty.keras", r"Cannot load .*config\.json"),
    ]:
        with pytest.raises(ValueError, match=message):
            models.load(tmp_path / name)
    with pytest.raises(ValueError, match=r"end in \.keras"):
        models.save(sequential(keras.layers.Flatten()), tmp_path / "model.h5")
