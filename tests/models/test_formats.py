import shutil
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from tests.models.exports import WEIGHTS, linear_saved_model, to_tflite
from tf_freqrobust import backend, models
from tf_freqrobust.models import declared, saving

IMAGES = np.random.default_rng(0).random((7, 5, 6, 1), dtype=np.float32)
SCORES = IMAGES.reshape(7, -1) @ WEIGHTS


def scores(model, images=IMAGES):
    return ops.convert_to_numpy(backend.compiled(lambda x: model(x))(ops.array(images)))


def gradients(model):
    def gradient(images):
        return backend.input_gradient(lambda x: (model(x)[:, 2], x), images)[0]

    return ops.convert_to_numpy(backend.compiled(gradient)(ops.array(IMAGES))).reshape(7, 30)


def linear():
    model = keras.Sequential([keras.Input((5, 6, 1)), layers.Flatten(), layers.Dense(4)])
    model.layers[-1].kernel.assign(WEIGHTS)
    return model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return linear_saved_model(tmp_path_factory.mktemp("saved"))


def test_an_h5_file(tmp_path):
    linear().save(tmp_path / "model.h5")
    np.testing.assert_allclose(scores(models.load(tmp_path / "model.h5")), SCORES, atol=1e-5)
    assert models.class_names(tmp_path / "model.h5") is None
    assert models.training_data(tmp_path / "model.h5") == []


def test_an_h5_file_with_arithmetic_on_tensors(tmp_path):
    images = keras.Input((5, 6, 1))
    keras.Model(images, linear()(layers.Add()([images / 4, images * 2 + 1]) - 1)).save(
        tmp_path / "model.h5"
    )
    loaded = models.load(tmp_path / "model.h5")
    np.testing.assert_allclose(scores(loaded), 2.25 * SCORES, atol=1e-4)


def test_an_h5_file_of_keras_2_gives_the_scores_that_keras_2_gave():
    # As in its transfer learning tutorial: augmentation, `preprocess_input` and nested models.
    folder = Path(__file__).with_name("saved_by_keras_2")
    model, example = models.load(folder / "model.h5"), np.load(folder / "example.npz")
    predicted = model.predict(example["images"], verbose=0)
    np.testing.assert_allclose(predicted, example["scores"], atol=1e-5)
    assert declared.pixel_range(model).value_range == (0, 255)


@pytest.mark.once
def test_an_h5_file_cannot_read_other_files_into_its_weights(tmp_path):
    linear().save(tmp_path / "model.h5")
    (tmp_path / "other").write_bytes(bytes(16))
    with h5py.File(tmp_path / "model.h5", "a") as file:
        file.create_dataset("bias", (4,), "float32", external=[(str(tmp_path / "other"), 0, 16)])
    with pytest.raises(ValueError, match="'bias' points to data outside the file"):
        models.load(tmp_path / "model.h5")


@pytest.mark.parametrize("batch", [None, 3])
def test_a_saved_model_takes_any_batch_and_has_its_gradient(tmp_path, batch):
    model = models.load(linear_saved_model(tmp_path, batch=batch))
    np.testing.assert_allclose(scores(model), SCORES, atol=1e-5)
    np.testing.assert_allclose(gradients(model), np.tile(WEIGHTS[:, 2], (7, 1)), atol=1e-6)
    assert (models.class_names(tmp_path), models.training_data(tmp_path)) == (None, [])


@pytest.mark.parametrize("batch", [None, 3])
def test_a_float_tflite_file_takes_any_batch(tmp_path, batch):
    model = models.load(to_tflite(linear_saved_model(tmp_path, batch=batch), tmp_path / "m.tflite"))
    np.testing.assert_allclose(scores(model), SCORES, atol=1e-5)
    assert not gradients(model).any()


@pytest.mark.parametrize(("dtype", "top"), [(tf.int8, 1), (tf.uint8, 255)])
def test_an_8_bit_tflite_file_takes_and_returns_real_numbers(saved, tmp_path, dtype, top):
    model = models.load(to_tflite(saved, tmp_path / "m.tflite", IMAGES * top, dtype))
    assert declared.pixel_range(model).value_range == (0, top)
    error = np.abs(scores(model, IMAGES * top) / top - SCORES).max()
    assert 0 < error < 0.02 * np.ptp(SCORES)


def test_exports_keep_their_integer_input_and_the_names_of_their_outputs(tmp_path):
    folder = linear_saved_model(tmp_path, dtype="uint8", outputs=lambda y: {"b": y, "a": -y})
    pixels = np.round(IMAGES * 255)
    for path in folder, to_tflite(folder, tmp_path / "m.tflite"):
        model = models.with_preprocessing(models.load(path), output="b")
        expected = pixels.reshape(7, -1) @ WEIGHTS
        np.testing.assert_allclose(scores(model, pixels / 255), expected, atol=1e-2)


def behind_tfsm_layer(folder, path, *more):
    keras.Sequential([keras.Input((5, 6, 1)), layers.TFSMLayer(str(folder)), *more]).save(path)
    return path


@pytest.mark.tensorflow
def test_a_tfsm_layer_loads_and_moves_with_its_saved_model(tmp_path):
    (first := tmp_path / "first").mkdir()
    head = layers.Dense(2, use_bias=False)
    behind_tfsm_layer(linear_saved_model(first / "saved"), first / "model.keras", head)
    path = first.rename(tmp_path / "second") / "model.keras"
    expected = SCORES @ head.kernel.numpy()
    np.testing.assert_allclose(scores(models.load(path)), expected, atol=1e-5)

    before = saving.digest(path)
    linear_saved_model(path.with_name("saved"), outputs=tf.negative)
    assert saving.digest(path) != before
    shutil.rmtree(path.with_name("saved"))
    with pytest.raises(ValueError, match="Put it beside the file"):
        models.load(path)


@pytest.mark.tensorflow
def test_a_tfsm_layer_does_not_open_the_door_to_code(saved, tmp_path):
    note = str(tmp_path / "note")
    effects = {
        "WriteFile": lambda: tf.io.write_file(note, "text"),
        "SaveV2": lambda: tf.raw_ops.SaveV2(
            prefix=note, tensor_names=["x"], shape_and_slices=[""], tensors=[tf.ones(1)]
        ),
    }
    for name, effect in effects.items():
        folder = linear_saved_model(tmp_path / name, effect=effect)
        with pytest.raises(ValueError, match=f"does more than compute: it holds {name}"):
            models.load(behind_tfsm_layer(folder, tmp_path / "model.keras"))
    path = behind_tfsm_layer(saved, tmp_path / "model.keras", layers.Lambda(lambda x: x + 1))
    with pytest.raises(ValueError, match="safe mode does not run"):
        models.load(path)
