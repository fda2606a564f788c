import numpy as np
import pytest
import scipy.fft

import tf_freqrobust as fr

BAND = fr.Band.parse("0-15,40")


def block_dct(images):
    count, height, width, channels = images.shape
    blocks = np.asarray(images).reshape(count, height // 8, 8, width // 8, 8, channels)
    return scipy.fft.dctn(blocks, axes=(2, 4), norm="ortho").transpose(0, 1, 3, 5, 2, 4)


@pytest.mark.once
@pytest.mark.parametrize("shape", [(2, 16, 8, 3), (1, 13, 21, 1)], ids=str)
def test_band_filter_is_the_three_layers_in_one(rng, shape):
    images = rng.random(shape, dtype="float32")
    masked = fr.layers.FrequencyMask(BAND)(fr.layers.DCT2D()(images))
    np.testing.assert_allclose(
        fr.layers.BandFilter(BAND)(images), fr.layers.IDCT2D()(masked), atol=1e-5
    )


@pytest.mark.once
def test_recombine_takes_spectra_or_images(rng):
    first, second = rng.random((2, 2, 8, 6, 3), dtype="float32")
    expected = fr.recombine(amplitude=first, phase=second)
    split = fr.layers.AmplitudePhase()
    from_spectra = fr.layers.Recombine()([split(first)[0], split(second)[1]])
    np.testing.assert_allclose(from_spectra, expected, atol=1e-5)
    np.testing.assert_array_equal(fr.layers.Recombine(from_images=True)([first, second]), expected)


@pytest.mark.parametrize("rate", [0.0, 0.3, 1.0])
def test_drop_zeroes_band_frequencies_at_its_rate(rng, rate):
    images = rng.random((200, 16, 8, 2), dtype="float32")
    outputs = fr.layers.RandomFrequencyDrop(BAND, rate, seed=0)(images, training=True)
    before, after = block_dct(images), block_dct(outputs)
    dropped = np.abs(after).max(axis=(1, 2, 3)) < 1e-5
    np.testing.assert_allclose(after, before * ~dropped[:, None, None, None], atol=1e-5)
    assert not dropped[:, ~BAND.mask].any()
    # Every frequency is near the rate, which a mask shared by the batch would not be.
    np.testing.assert_allclose(dropped[:, BAND.mask].mean(0), rate, atol=0.11 * (0 < rate < 1))


@pytest.mark.once
def test_drop_in_a_ring_zeroes_whole_fourier_bins(rng):
    images = rng.random((200, 9, 8, 1), dtype="float32")
    layer = fr.layers.RandomFrequencyDrop(fr.Band.radial(2, 4.5), 0.3, seed=0)
    before, after = (np.fft.fft2(each[..., 0]) for each in (images, layer(images, training=True)))
    dropped = np.abs(after) < 1e-4
    np.testing.assert_allclose(after, before * ~dropped, atol=1e-4)
    radii = np.hypot(np.fft.fftfreq(9, 1 / 9)[:, None], np.fft.fftfreq(8, 1 / 8))
    np.testing.assert_allclose(dropped.mean(0), 0.3 * ((radii >= 2) & (radii < 4.5)), atol=0.11)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fr.layers.FrequencyMask(fr.Band.radial(1, 4)), "Use BandFilter"),
        (lambda: fr.layers.BandFilter([0, 1]), "`band`"),
        (lambda: fr.layers.RandomFrequencyDrop(BAND, 30), "`rate`"),
        (lambda: fr.layers.DCT2D(block_size=0), "`block_size`"),
        (lambda: fr.layers.APR("ps"), "`mode`"),
        (lambda: fr.layers.APR(value_range=(1, 0)), "`value_range`"),
        (lambda: fr.layers.APR(value_range=255), "`value_range`"),
        (lambda: fr.layers.APR(pair_probability=60), "`pair_probability`"),
        (lambda: fr.layers.APR(crop_padding=-1), "`crop_padding`"),
        (lambda: fr.layers.augmentations.create("autoaugment"), "randaugment"),
        (lambda: fr.layers.augmentations.create("mixup", crop_padding=4), "APR alone"),
    ],
)
def test_bad_arguments_are_refused_at_construction(build, message):
    with pytest.raises(ValueError, match=message):
        build()
