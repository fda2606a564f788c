"""A model file and a folder, with no other flag, against what Keras itself makes of them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import tf_freqrobust as fr
from tf_freqrobust.experiments import input_flags

pytestmark = pytest.mark.once

SIZE = 32


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """JPEGs of many sizes. They are so noisy that their pixels depend much on the resizing."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(60):
        (folder / f"class{number % 3}").mkdir(exist_ok=True)
        pixels = rng.integers(0, 256, (*rng.integers(40, 90, 2), 3), dtype="uint8")
        Image.fromarray(pixels).save(folder / f"class{number % 3}/{number}.jpg")
    return folder


def keras_pixels(folder):
    options = {"image_size": (SIZE, SIZE), "batch_size": 100, "shuffle": False, "verbose": False}
    return next(keras.utils.image_dataset_from_directory(folder, **options).as_numpy_iterator())


def with_fitted_head(photos, *steps, size=SIZE, prepare=lambda x: x, dtype="float32"):
    """A softmax classifier that knows Keras' pixels of the photos by heart, and no others."""
    images, labels = keras_pixels(photos)
    body = keras.Sequential([keras.Input((size, size, 3), dtype=dtype), *steps])
    features = np.asarray(body(prepare(images.copy()), training=False), float).reshape(60, -1)
    mean = features.mean(axis=0)
    kernel = np.linalg.pinv(features - mean, rcond=1e-4) @ (8 * np.eye(3)[labels])
    head = layers.Dense(3, "softmax")
    model = keras.Sequential([keras.Input((size, size, 3), dtype=dtype), *steps, layers.Flatten()])
    model.add(head)
    head.set_weights([kernel, -mean @ kernel])
    return model


def tutorial(photos):
    augmentation = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1)])
    return with_fitted_head(photos, augmentation, layers.Rescaling(1 / 255))


@pytest.fixture
def measure(freqrobust, photos):
    """Evaluates a model file, and returns the console's text and the result."""
    runs = iter(range(100))

    def run(model, *flags, data=photos, name="clean"):
        folder = f"run{next(runs)}"
        flags = [f"--model={model}", f"--data={data}", f"--measures={name}", *flags]
        out = freqrobust("evaluate", *flags, f"--output_dir={folder}").out
        return out, fr.results.load(folder)[name]

    return run


def accuracy(result):
    return float(np.ravel(result.values)[0])


def test_the_flags_know_every_resize_method():
    assert set(input_flags.RESIZE_METHODS) == set(fr.data.resizing.METHODS)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_the_tutorials_model_needs_no_flag(measure, photos, name):
    tutorial(photos).save(name)
    out, result = measure(name)
    assert accuracy(result) == 1
    line = result.provenance["model_inputs"]
    assert "takes pixels in [0, 255], by its leading Rescaling" in line
    assert f"Model: {line}" in out


@pytest.mark.slow
def test_flags_override_what_is_read(measure, photos):
    tutorial(photos).save("model.keras")
    assert accuracy(measure("model.keras", "--resize=crop", "--allow_chance")[1]) < 0.8
    out, result = measure("model.keras", "--value_range=0,1", "--allow_chance")
    assert accuracy(result) < 0.8 and "as --value_range=0,1 says" in out


@pytest.mark.slow
def test_a_model_that_resizes_gets_its_own_size(measure, photos):
    steps = layers.Resizing(SIZE, SIZE), layers.Rescaling(1 / 255)
    with_fitted_head(photos, *steps, size=None).save("model.keras")
    assert accuracy(measure("model.keras")[1]) == 1


@pytest.mark.parametrize("command", ["evaluate", "train"])
def test_a_forgotten_normalisation_stops_the_command(freqrobust, measure, photos, command):
    caffe = keras.applications.resnet50.preprocess_input
    with_fitted_head(photos, layers.Identity(), prepare=caffe).save("model.keras")
    flags = "--model=model.keras", f"--data={photos}", "--output_dir=out"
    assert "Add --preprocess=resnet50," in freqrobust(command, *flags, status=1).err
    assert not list(Path().glob("out/**/*.npz"))
    assert accuracy(measure("model.keras", "--preprocess=resnet50")[1]) == 1


@pytest.mark.slow
def test_flat_inputs_and_several_outputs(freqrobust, measure, photos):
    head = tutorial(photos).layers[-1]
    flat = keras.Input((SIZE * SIZE * 3,))
    keras.Model(flat, {"kind": head(flat), "age": layers.Dense(1)(flat)}).save("model.keras")
    flags = "--model=model.keras", f"--data={photos}", "--output_dir=out"
    assert "--output=NAME" in freqrobust("evaluate", *flags, status=1).err
    assert accuracy(measure("model.keras", "--output=kind")[1]) == 1


@pytest.mark.slow
def test_a_csv_leads_outside_its_folder_only_when_asked(freqrobust, measure, photos):
    tutorial(photos).save("model.keras")
    rows = [f"{file},{file.parent.name}" for file in photos.glob("*/*.jpg")]
    Path("labels.csv").write_text("\n".join(["file,label", *rows]))
    flags = "--model=model.keras", "--data=labels.csv", "--output_dir=out"
    assert "allow_outside" in freqrobust("evaluate", *flags, status=1).err
    assert accuracy(measure("model.keras", "--allow_outside", data="labels.csv")[1]) == 1


@pytest.mark.slow
def test_a_trained_file_is_read_as_it_was_trained_and_scaled_once(freqrobust, measure, photos):
    tutorial(photos).save("model.h5")
    brief = "--method=standard", "--epochs=1", "--learning_rate=1e-9", "--validation_steps=2"
    flags = "--model=model.h5", f"--data={photos}", "--samples=2", "--output_dir=out"
    assert "by its leading Rescaling" in freqrobust("train", *flags, *brief).out
    shutil.move("out/model.keras", "trained.keras")
    out, result = measure("trained.keras")
    assert accuracy(result) == 1 and "by its record" in out

    flags = "--model=trained.keras", f"--data={photos}", "--output_dir=twice"
    refusal = freqrobust("evaluate", *flags, "--value_range=0,255", status=1)
    assert "Leave out --value_range" in refusal.err


@pytest.mark.slow
def test_a_file_of_release_0_1_is_read_as_that_release_trained_it(measure, photos):
    model = fr.models.with_preprocessing(tutorial(photos), value_range=(0, 255))
    fr.models.save(model, "model.keras", ["class0", "class1", "class2"])
    assert "centre crop" in measure("model.keras", "--allow_chance")[0]
    settings = {"resize": "stretch", "interpolation": "bicubic"}
    Path("freqrobust.json").write_text(json.dumps({"command": "train", "settings": settings}))
    assert "stretched to 32x32 (bicubic)" in measure("model.keras", "--allow_chance")[0]
