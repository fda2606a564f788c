import numpy as np
import pytest

from tests import linear
from tf_freqrobust import Band, BandMix


@pytest.mark.parametrize("shape", [(2, 16, 8, 3), (1, 28, 13, 1), (1, 3, 7, 2)])
def test_filter_is_scipys_orthogonal_projection(rng, shape):
    images = rng.random(shape, "float32")
    band = Band.zigzag(rng.choice(64, 20, replace=False))
    filtered = np.asarray(band.filter(images))
    np.testing.assert_allclose(filtered, linear.band_filter(images, band), atol=1e-5)
    np.testing.assert_allclose(band.filter(filtered), filtered, atol=1e-5)
    assert np.vdot(filtered, images - filtered) == pytest.approx(0, abs=1e-4)


def test_single_frequencies_sum_to_the_identity_at_any_size(rng):
    images = rng.random((1, 11, 6, 1), "float32")
    total = sum(np.asarray(band.filter(images)) for band in Band.split(64))
    np.testing.assert_allclose(total, images, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 16, 16, 3), (2, 9, 14, 1)])
def test_ring_matches_numpy_and_excludes_its_outer_radius(rng, shape):
    images = rng.random(shape, "float32")
    rows, columns = (np.rint(np.fft.fftfreq(side) * side) for side in shape[1:3])
    radii = np.hypot(rows[:, None], columns)[..., None]
    spectrum = np.fft.fft2(images, axes=(1, 2)) * ((radii >= 2) & (radii < 5))
    expected = np.fft.ifft2(spectrum, axes=(1, 2)).real
    np.testing.assert_allclose(Band.radial(2, 5).filter(images), expected, atol=1e-5)


@pytest.mark.once
def test_text_round_trip_and_set_operations(rng):
    assert Band.parse(" 0 - 15, 40 ") == Band.zigzag([*range(16), 40])
    assert Band.parse(str(Band.radial(8, 16.5))) == Band.radial(8, 16.5)
    for _ in range(20):
        first, second = ({0, *rng.choice(63, 30).tolist()} for _ in range(2))
        a, b = Band.zigzag(iter(first)), Band.zigzag(second)
        assert Band.parse(str(a)) == a
        assert (set(a | b), set(a & b)) == (first | second, first & second)
        assert (set(a - b), set(a ^ b)) == (first - second, first ^ second)
        assert set(~a) == set(range(64)) - first
        np.testing.assert_array_equal(a.mask, np.isin(linear.ZIGZAG, list(first)))
    assert [str(band) for band in Band.split(4)] == ["0-15", "16-31", "32-47", "48-63"]


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Band.zigzag([64]), "0 to 63"),
        (lambda: Band.zigzag([1.5]), "integers"),
        (lambda: Band.zigzag([]), "empty"),
        (lambda: Band.zigzag(5), "iterable"),
        (lambda: Band.parse("15-0"), "rising"),
        (lambda: Band.parse("low"), "'low'"),
        (lambda: Band.parse("0-64"), "0 to 63"),
        (lambda: Band.radial(8, 8), "inner < outer"),
        (lambda: Band.split(5), "divide"),
        (lambda: Band.parse("0") | Band.radial(0, 4), "ring"),
        (lambda: Band.radial(0, 4) & Band.parse("0"), "ring"),
        (lambda: BandMix.low_high(1.1), "between 0 and 1"),
        (lambda: BandMix.unequal("middle"), "'low' or 'high'"),
        (lambda: BandMix(Band.split(2), (1,)), "one for each band"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
