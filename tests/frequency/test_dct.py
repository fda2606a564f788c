import keras
import numpy as np
import pytest
import scipy.fft

import tf_freqrobust as fr
from tests import linear
from tf_freqrobust.frequency import dct

SHAPES = [(2, 16, 24, 3), (1, 1, 1, 1), (2, 28, 13, 1), (1, 5, 40, 2)]
SHAPES += [(1, *np.random.default_rng(seed).integers(1, 50, 2).tolist(), 1) for seed in range(2)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("block_size", [8, None])
def test_matches_scipy_keeps_energy_and_inverts(rng, shape, block_size):
    images = rng.random(shape, "float32")
    coefficients = np.asarray(fr.dct2(images, block_size))
    np.testing.assert_allclose(coefficients, linear.block_dct(images, block_size or 99), atol=1e-5)
    assert np.linalg.norm(coefficients) == pytest.approx(np.linalg.norm(images), rel=1e-5)
    np.testing.assert_allclose(fr.idct2(coefficients, block_size), images, atol=1e-5)


@pytest.mark.parametrize("block_size", [8, None])
@pytest.mark.parametrize("shape", [(1, 3, 301, 3), (1, 51, 9, 6)], ids=["wide", "many channels"])
def test_large_axes(rng, shape, block_size):
    images = rng.random(shape, "float32")
    expected = linear.block_dct(images, block_size or 999)
    np.testing.assert_allclose(fr.dct2(images, block_size), expected, atol=1e-5)


@pytest.mark.parametrize("block_size", [3, 16])
def test_other_block_sizes(rng, block_size):
    images = rng.random((1, 20, 16, 1), "float32")
    expected = linear.block_dct(images, block_size)
    np.testing.assert_allclose(fr.dct2(images, block_size), expected, atol=1e-5)


def test_whole_image_at_224_pixels(rng):
    images = rng.random((1, 224, 224, 3), "float32") - 0.5
    expected = scipy.fft.dctn(images.astype(float), axes=(1, 2), norm="ortho")
    np.testing.assert_allclose(fr.dct2(images, None), expected, atol=1e-5)


def test_float32_under_a_mixed_policy(rng):
    images = rng.random((1, 8, 8, 1), "float32")
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        np.testing.assert_allclose(fr.dct2(images), linear.block_dct(images), atol=1e-5)
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.once
def test_frequencies_follow_jpeg_and_short_blocks_take_the_nearest():
    for height in range(1, 18):
        np.testing.assert_array_equal(
            dct.block_frequencies(height, 11), linear.frequencies(height, 11)
        )


@pytest.mark.tensorflow
def test_sizes_unknown_until_the_graph_runs(rng):
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((None, None, None, 2))])
    def transforms(images):
        return fr.dct2(images), fr.dct2(images, None), fr.Band.parse("3-20").filter(images)

    for shape in [(2, 16, 8, 2), (1, 5, 19, 2)]:
        images = rng.random(shape, "float32")
        blocks, whole, filtered = transforms(images)
        np.testing.assert_allclose(blocks, linear.block_dct(images), atol=1e-5)
        np.testing.assert_allclose(whole, linear.block_dct(images, 99), atol=1e-5)
        np.testing.assert_allclose(filtered, linear.band_filter(images, range(3, 21)), atol=1e-5)


@pytest.mark.tensorflow
def test_the_accelerator_route_is_as_accurate(rng, monkeypatch):
    monkeypatch.setattr("tf_freqrobust.backend.tensorflow.has_accelerator", lambda: True)
    images = rng.random((1, 12, 8, 1), "float32")
    np.testing.assert_allclose(fr.dct2(images), linear.block_dct(images), atol=1e-5)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"batch, height, width, channels.*\(8, 8, 3\)"):
        fr.dct2(np.zeros((8, 8, 3)))
    with pytest.raises(ValueError, match="block_size"):
        fr.idct2(np.zeros((1, 8, 8, 3)), block_size=0)
