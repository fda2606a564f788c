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
from tests.models.exports import to_tflite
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
    leads = np.resize(np.linspace(2, 8, 20), 60)[:, None] * np.eye(3)[labels]
    kernel = np.linalg.pinv(features - mean, rcond=1e-4) @ leads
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

    assert accuracy(measure("trained.keras", "--value_range=0,255")[1]) == 1

    fr.models.with_preprocessing(tutorial(photos), value_range=(0, 255)).save("wrapped.keras")
    flags = "--model=wrapped.keras", f"--data={photos}", "--output_dir=twice"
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


@pytest.mark.slow
def test_every_format_gives_one_robust_count(freqrobust, measure, photos):
    model = with_fitted_head(photos, layers.Rescaling(1 / 255))
    model.save("model.keras")
    model.save("model.h5")
    model.export("saved", verbose=False)
    to_tflite("saved", Path("float.tflite"))
    to_tflite("saved", Path("int8.tflite"), keras_pixels(photos)[0])

    def robust(*flags):
        return round(60 * measure(*flags, "--epsilon=0.035", name="adversarial")[1].robust_accuracy)

    count = robust("model.keras")
    assert 5 < count < 55
    assert robust("model.h5") == count
    assert abs(robust("saved", "--value_range=0,255") - count) <= 1
    assert abs(robust("float.tflite", "--surrogate=model.keras") - count) <= 1

    images, labels = keras_pixels(photos)
    threat = fr.Threat("linf", 0.035, value_range=(0, 255))
    moved = fr.perturb(model, images, labels, threat, fr.attacks.PGD(), progress=False)
    quantised = fr.models.load("int8.tflite")
    right = [np.argmax(quantised(x), axis=1) == labels for x in (images, moved)]
    assert robust("int8.tflite", "--surrogate=model.keras") <= np.sum(right[0] & right[1])

    flags = "--model=saved", f"--data={photos}", "--output_dir=out"
    assert "cannot be trained" in freqrobust("train", *flags, status=1).err


@pytest.mark.slow
def test_a_kerashub_classifier_equals_its_predict(measure, photos):
    hub = pytest.importorskip("keras_hub")
    backbone = hub.models.ViTBackbone((16, 16, 3), 2, 1, 1, 8, 8, use_class_token=False)
    converter = hub.layers.ViTImageConverter(image_size=(16, 16), scale=1 / 127.5, offset=-1.0)
    preprocessor = hub.models.ViTImageClassifierPreprocessor(converter)
    task = hub.models.ViTImageClassifier(backbone, 3, preprocessor, pooling="gap")
    images, _ = keras_pixels(photos)
    task.output_dense.bias.assign(-task.predict(images, verbose=0).mean(axis=0))
    predicted = task.predict(images, verbose=0).argmax(axis=1)
    assert np.bincount(predicted).max() < 45

    task.save("model.keras")
    np.savez("data.npz", images=images / 255, labels=predicted)
    out, result = measure("model.keras", "--image_size=32", data="data.npz")
    assert accuracy(result) == 1 and "by its KerasHub preprocessor" in out
    threat = fr.Threat("linf", 0.1, value_range=(0, 255))
    result = fr.evaluate(task, (images, predicted), threat, fr.attacks.PGD(), progress=False)
    assert result.clean_accuracy == 1 and result.robust_accuracy < 0.5
