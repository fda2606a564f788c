import json
import sys

import numpy as np
import pytest
from PIL import Image

from tf_freqrobust import data
from tf_freqrobust.data.resizing import METHODS, Resizing

pytestmark = pytest.mark.once

SIZE = (24, 30)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Noisy pictures that are larger than SIZE, smaller, and of that very size."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    turned = Image.Exif()
    turned[0x0112] = 6
    cases = [
        ("jpeg/a.jpg", (97, 130), "RGB", {}),
        ("jpeg/b.jpg", (11, 17), "RGB", {"subsampling": 0}),
        ("jpeg/c.jpg", SIZE, "RGB", {"progressive": True}),
        ("jpeg/d.jpg", (64, 40), "RGB", {"exif": turned}),
        ("jpeg/e.jpg", (24, 51), "L", {}),
        ("png/a.png", (50, 30), "RGBA", {}),
        ("png/b.png", (33, 9), "P", {"exif": turned}),
        ("png/c.png", SIZE, "L", {}),
    ]
    for name, size, mode, options in cases:
        (root / name).parent.mkdir(exist_ok=True)
        noise = Image.fromarray(rng.integers(0, 256, (*size, 3), dtype=np.uint8))
        noise.convert(mode).save(root / name, **options)
    whole = (root / "jpeg/a.jpg").read_bytes()
    (root / "jpeg/stray bytes.jpg").write_bytes(whole[:-2] + bytes(50) + whole[-2:])
    return root


@pytest.mark.tensorflow
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("channels", "color_mode"), [(3, "rgb"), (1, "grayscale")])
def test_the_pixels_are_those_of_keras_loader(photos, interpolation, channels, color_mode):
    import keras

    options = {"image_size": SIZE, "interpolation": interpolation}
    theirs = keras.utils.image_dataset_from_directory(
        photos, color_mode=color_mode, shuffle=False, **options
    )
    expected, expected_labels = next(theirs.as_numpy_iterator())
    images, labels = data.load(photos, channels=channels, resize="keras", **options).arrays(
        (0, 255)
    )
    np.testing.assert_array_equal(labels, expected_labels)
    error = abs(images - expected.clip(0, 255))
    assert error[labels == 0].max() < 0.001
    # libpng rounds down when it turns colour into grey, and Pillow rounds to the nearest level.
    assert error[labels == 1].max() < (0.001 if channels == 3 else 1.5)


@pytest.mark.tensorflow
def test_any_size_is_resized_as_by_tensorflow(rng):
    import tensorflow as tf

    for interpolation in ["bilinear", "bicubic"] * 50:
        shape, size = rng.integers(1, 60, (2, 2)).tolist()
        picture = rng.random((*shape, 3), np.float32)
        resized = Resizing(tuple(size), None, "keras", interpolation).apply(picture)
        expected = tf.image.resize(picture, size, interpolation).numpy().clip(0, 1)
        assert resized.dtype == np.float32
        np.testing.assert_allclose(resized, expected, atol=1e-5)


def test_tensorflow_is_not_needed(photos, monkeypatch):
    expected = data.load(photos, image_size=SIZE, resize="keras").pixels()
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    source = data.load(photos, image_size=SIZE, resize="keras")
    np.testing.assert_array_equal(source.cached().pixels(), expected)
    images, _ = data.TrainingBatches(source, 4, augment="resized_crop").batch(0, 0)
    assert images.shape == (4, *SIZE, 3)


def test_a_jpeg_that_is_cut_short_is_named(photos, tmp_path):
    (tmp_path / "ant").mkdir()
    (tmp_path / "ant/cut.jpg").write_bytes((photos / "jpeg/a.jpg").read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"cut\.jpg.*truncated"):
        data.load(tmp_path, resize="keras")


@pytest.mark.parametrize("method", METHODS)
def test_the_config_reads_the_same_images_again(photos, method):
    first = data.load(photos, image_size=SIZE, channels=1, resize=method, interpolation="bicubic")
    config = json.loads(json.dumps(first.resizing.get_config()))
    assert Resizing.from_config(config) == first.resizing
    np.testing.assert_array_equal(data.load(photos, **config).pixels(), first.pixels())


def test_keras_decoding_is_recorded_where_nothing_is_resized(tmp_path):
    (tmp_path / "ant").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "ant/a.jpg")
    assert data.load(tmp_path).provenance["resizing"] == "none"
    assert "Keras" in data.load(tmp_path, resize="keras").provenance["resizing"]
