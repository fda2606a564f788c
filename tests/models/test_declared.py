import keras
import pytest
from keras import applications, layers

from tf_freqrobust import models
from tf_freqrobust.models import declared

pytestmark = pytest.mark.once


def chain(*steps, dtype="float32"):
    images = x = keras.Input((8, 8, 3), dtype=dtype)
    for step in steps:
        x = step(x)
    return keras.Model(images, layers.Dense(2)(layers.Flatten()(x)))


def augmentation():
    return keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1)])


def nested(*steps):
    return keras.Sequential([keras.Input((8, 8, 3)), *steps])


CASES = {
    "rescaling": (lambda: chain(layers.Rescaling(1 / 255)), (0, 255)),
    "to [-1, 1]": (lambda: chain(layers.Rescaling(1 / 127.5, -1)), (0, 255)),
    "behind augmentation": (lambda: chain(augmentation(), layers.Rescaling(1 / 255)), (0, 255)),
    "behind resizing": (lambda: chain(layers.Resizing(4, 4), layers.Rescaling(1 / 255)), (0, 255)),
    "nested": (lambda: chain(nested(nested(layers.Rescaling(1 / 255)))), (0, 255)),
    "pipeline": (lambda: chain(layers.Pipeline([layers.Rescaling(1 / 255)])), (0, 255)),
    "normalization": (lambda: chain(layers.Normalization(mean=120, variance=60**2)), (0, 255)),
    "unit normalization": (lambda: chain(layers.Normalization(mean=0.5, variance=0.06)), (0, 1)),
    "division": (lambda: chain(lambda x: x / 255), (0, 255)),
    "mobilenet's function": (lambda: chain(applications.mobilenet_v2.preprocess_input), (0, 255)),
    "resnet's function": (lambda: chain(applications.resnet50.preprocess_input), (0, 255)),
    "densenet's function": (lambda: chain(applications.densenet.preprocess_input), (0, 255)),
    "uint8": (lambda: chain(dtype="uint8"), (0, 255)),
    "ours": (lambda: models.small_cnn((8, 8, 3), 2, width=2), (0, 1)),
    "wrapped": (lambda: models.with_preprocessing(chain(), preprocess="vgg16"), (0, 1)),
    "wrapped rescaling": (
        lambda: models.with_preprocessing(chain(layers.Rescaling(1 / 255)), value_range=(0, 255)),
        (0, 1),
    ),
    "nothing": (chain, None),
    "not leading": (lambda: chain(layers.Conv2D(2, 1), layers.Rescaling(1 / 255)), None),
    "unadapted normalization": (lambda: chain(layers.Normalization()), None),
    "from [-1, 1]": (lambda: chain(layers.Rescaling(127.5, 127.5)), None),
    "a sum of branches": (lambda: chain(lambda x: layers.Add()([x, x])), None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_range_that_a_model_declares(case):
    make, expected = CASES[case]
    assert getattr(declared.pixel_range(make()), "value_range", None) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["EfficientNetV2B0", "MobileNetV3Small", "ConvNeXtTiny"])
def test_the_applications_that_hold_their_preprocessing(name):
    model = getattr(applications, name)(weights=None, input_shape=(32, 32, 3), include_top=False)
    assert declared.pixel_range(model).value_range == (0, 255)


def test_the_size_that_a_model_resizes_to():
    assert declared.own_size(chain(layers.Rescaling(2), nested(layers.Resizing(4, 6)))) == (4, 6)
    assert declared.own_size(chain(layers.Conv2D(2, 1), layers.Resizing(4, 6))) is None
