import keras
import numpy as np
import pytest

from tf_freqrobust import models

IMAGES = np.random.default_rng(0).random((2, 5, 6, 3), dtype=np.float32)


def spy(*shape):
    """A model whose output is its input."""
    return keras.Sequential([keras.Input(shape), keras.layers.Identity()])


def seen_by(model, images=IMAGES):
    return keras.ops.convert_to_numpy(model(images))


@pytest.mark.parametrize("name", sorted(set(models.PREPROCESSING) - {"torchvision"}))
def test_each_family_matches_its_own_preprocess_input(name):
    expected = getattr(keras.applications, name).preprocess_input(IMAGES * 255)
    wrapped = models.with_preprocessing(spy(5, 6, 3), preprocess=name)
    np.testing.assert_allclose(seen_by(wrapped), expected, rtol=1e-5, atol=5e-5)


@pytest.mark.once
def test_every_family_of_keras_applications_is_covered():
    members = vars(keras.applications).items()
    families = {name for name, member in members if hasattr(member, "preprocess_input")}
    assert families - {"imagenet_utils"} <= set(models.PREPROCESSING)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"value_range": (0, 255)}, IMAGES * 255),
        ({"value_range": (-1, 1)}, IMAGES * 2 - 1),
        ({"value_range": (1, 2), "std": 4}, (IMAGES + 1) / 4),
        ({"mean": (0.1, 0.2, 0.3), "std": 0.5}, (IMAGES - [0.1, 0.2, 0.3]) * 2),
        ({"value_range": (0, 255), "mean": 99, "std": (1, 2, 4)}, (IMAGES * 255 - 99) / [1, 2, 4]),
    ],
)
def test_range_then_mean_then_std(arguments, expected):
    wrapped = models.with_preprocessing(spy(None, None, 3), **arguments)
    np.testing.assert_allclose(seen_by(wrapped), expected, rtol=1e-5, atol=5e-5)


def test_other_layouts_get_their_images_their_way():
    first, flat, plain = spy(3, 5, 6), spy(5, 6), spy(5, 6, 3)
    assert [models.image_shape(model) for model in (first, flat)] == [(5, 6, 3), (5, 6, 1)]
    np.testing.assert_array_equal(
        seen_by(models.with_preprocessing(first)), IMAGES.transpose(0, 3, 1, 2)
    )
    np.testing.assert_array_equal(
        seen_by(models.with_preprocessing(flat), IMAGES[..., :1]), IMAGES[..., 0]
    )
    assert models.with_preprocessing(plain, value_range=(0, 1)) is plain


def test_flat_inputs_are_square_images_unless_their_shape_is_given():
    shapes = [models.image_shape(spy(count)) for count in (784, 3072, 90)]
    assert shapes == [(28, 28, 1), (32, 32, 3), (None, None, None)]
    wrapped = models.with_preprocessing(spy(90), value_range=(0, 2), input_shape=(5, 6, 3))
    np.testing.assert_array_equal(seen_by(wrapped), 2 * IMAGES.reshape(2, 90))


@pytest.mark.parametrize(("dtype", "lowest"), [("uint8", 0), ("int32", 0), ("int8", -128)])
def test_an_integer_input_gets_exactly_the_levels_of_an_8_bit_image(dtype, lowest):
    model = keras.Sequential([keras.Input((16, 16, 1), dtype=dtype), keras.layers.Flatten()])
    levels = np.arange(256, dtype="float32").reshape(1, 16, 16, 1)
    for images in (levels / 255, np.nextafter(levels / 255, 0, dtype="float32")):
        seen = seen_by(models.with_preprocessing(model), images)
        np.testing.assert_array_equal(seen[0], np.arange(256) + lowest)


def test_a_subclassed_model():
    class Doubler(keras.Model):
        def __init__(self):
            super().__init__()
            self.double = keras.layers.Rescaling(2)

        def call(self, images):
            return self.double(images)

    model = Doubler()
    assert models.image_shape(model) == (None, None, None)
    model(IMAGES)
    assert models.image_shape(model) == (5, 6, 3)
    wrapped = models.with_preprocessing(model, mean=0.5)
    np.testing.assert_allclose(seen_by(wrapped), IMAGES * 2 - 1, atol=1e-6)


def test_a_wrapped_model_saves_and_loads_in_plain_keras(tmp_path):
    wrapped = models.with_preprocessing(spy(5, 6, 3), preprocess="ResNet50")
    wrapped.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(seen_by(loaded), seen_by(wrapped))


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preprocess": "alexnet"}, "'vgg16'"),
        ({"preprocess": "vgg16", "mean": 0.5}, "Omit those"),
        ({"value_range": (1, 0)}, "low < high"),
        ({"std": 0}, "positive"),
        ({"std": float("nan")}, "finite"),
        ({"mean": (0.5, 0.5)}, "3 channels"),
        ({"mean": 123.7}, "in units of"),
        ({"value_range": (0, 255), "mean": 0.485, "std": 0.229}, "in units of"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        models.with_preprocessing(spy(5, 6, 3), **arguments)
