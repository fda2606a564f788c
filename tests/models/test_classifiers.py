import json
import zipfile

import keras
import numpy as np
import pytest

from tf_freqrobust import backend, data, models

SHALLOW = {"densenet": {"depth": 10}, "wide_resnet": {"depth": 10}}


def trainable_count(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


@pytest.mark.once
@pytest.mark.parametrize("name", models.BY_NAME)
def test_every_classifier_has_logits_and_gradients_and_saves_as_stock_layers(name, tmp_path, rng):
    keras.utils.set_random_seed(0)
    model = models.BY_NAME[name]((13, 18, 1), 3, width=4, **SHALLOW.get(name, {}))
    images = rng.random((2, 13, 18, 1), dtype=np.float32)

    def first_logit(x):
        logits = model(x)
        return logits[:, 0], logits

    gradient, logits = backend.input_gradient(first_logit, keras.ops.convert_to_tensor(images))
    assert tuple(logits.shape) == (2, 3)
    assert 0 < np.abs(gradient).max() < np.inf
    assert model.layers[-1].activation is keras.activations.linear
    models.save(model, tmp_path / "model.keras", ["a", "b", "c"])
    config = json.loads(zipfile.ZipFile(tmp_path / "model.keras").read("config.json"))
    assert {layer["module"] for layer in config["config"]["layers"]} == {"keras.layers"}


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        # torchvision's counts.
        ("resnet18", {"input_shape": (224, 224, 3), "classes": 1000}, 11_689_512),
        ("resnet50", {"input_shape": (224, 224, 3), "classes": 1000}, 25_557_032),
        # The usual CIFAR-10 forms.
        ("resnet18", {}, 11_173_962),
        ("preact_resnet18", {}, 11_172_170),
        ("wide_resnet", {}, 2_243_546),
        ("wide_resnet", {"depth": 28, "width": 160}, 36_479_194),
        ("densenet", {}, 769_162),
        # Less the convolutions' biases, which batch norm cancels.
        ("vgg16", {}, 14_728_266 - 4_224),
        # Summed by hand over the layers that the AugMix repository defines.
        ("all_conv_net", {}, 1_409_674 - 1_440),
        ("resnext29", {}, 6_807_882),
    ],
)
def test_parameter_counts(name, arguments, expected):
    assert trainable_count(models.BY_NAME[name](**arguments)) == expected


def test_the_stem_follows_the_image_size():
    def last_map(size, **options):
        return models.resnet18((size, size, 3), width=1, **options).layers[-2].input.shape[1]

    assert (last_map(64), last_map(224), last_map(64, stem="imagenet")) == (8, 7, 2)
    assert last_map(None) is None


def test_mixed_precision_keeps_the_first_and_last_steps_in_float32():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model = models.small_cnn()
    finally:
        keras.config.set_dtype_policy("float32")
    dtypes = [layer.compute_dtype for layer in model.layers[1:]]
    assert (dtypes[0], dtypes[1], dtypes[-1]) == ("float32", "bfloat16", "float32")


def test_the_small_cnn_learns_the_sample():
    keras.utils.set_random_seed(0)
    model = models.small_cnn()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss)
    batches = data.TrainingBatches(data.load("sample", "train"), 100)
    model.fit(batches.repeat(), steps_per_epoch=len(batches), epochs=2, shuffle=False, verbose=0)
    images, labels = data.load("sample").arrays()
    assert (model.predict_on_batch(images).argmax(axis=1) == labels).mean() > 0.75


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("small_cnn", {"input_shape": (28, 28)}, "`input_shape`"),
        ("small_cnn", {"input_shape": (None, None, 3)}, "height and width"),
        ("small_cnn", {"classes": 1}, "`classes`"),
        ("small_cnn", {"width": 0}, "`width`"),
        ("resnet18", {"stem": "cifar"}, "`stem`"),
        ("resnet18", {"weights": "imagenet", "width": 8}, "width=64"),
        ("resnet18", {"weights": "imagenet", "input_shape": (28, 28, 1)}, "three channels"),
        ("resnext29", {"cardinality": 3}, "`cardinality`"),
        ("wide_resnet", {"depth": 30}, "`depth`"),
        ("densenet", {"depth": 121}, "`depth`"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        models.BY_NAME[name](**arguments)
