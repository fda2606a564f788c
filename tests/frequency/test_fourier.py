import numpy as np
import pytest
from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.frequency import fourier

SHAPES = [(2, 16, 16, 3), (1, 9, 14, 1)]
RARE_SHAPES = [
    pytest.param(shape, marks=pytest.mark.once)
    for shape in [(2, 7, 5, 4), (1, 1, 6, 2), (1, 224, 224, 3)]
]


def numpy_recombine(amplitude, phase, across_channels):
    axes = (1, 2, 3) if across_channels else (1, 2)
    amplitude, phase = (np.fft.fftn(np.float64(each), axes=axes) for each in (amplitude, phase))
    return np.fft.ifftn(np.abs(amplitude) * np.exp(1j * np.angle(phase)), axes=axes).real


@pytest.mark.parametrize("across_channels", [False, True])
@pytest.mark.parametrize("shape", [*SHAPES, *RARE_SHAPES], ids=str)
def test_recombine_matches_numpy(rng, shape, across_channels):
    first, second = rng.random((2, *shape), dtype="float32")
    mixed = fourier.recombine(amplitude=first, phase=second, across_channels=across_channels)
    np.testing.assert_allclose(mixed, numpy_recombine(first, second, across_channels), atol=1e-5)
    same = fourier.recombine(amplitude=first, phase=first, across_channels=across_channels)
    np.testing.assert_allclose(same, first, atol=2e-6)


@pytest.mark.parametrize("across_channels", [False, True])
def test_swapping_amplitudes_is_recombining_with_partners(rng, across_channels):
    images, partners = rng.random(SHAPES[0], dtype="float32"), np.array([1, 0])
    swapped = fourier.swap_amplitudes(images, partners, across_channels)
    expected = numpy_recombine(images[partners], images, across_channels)
    np.testing.assert_allclose(swapped, expected, atol=1e-5)


@pytest.mark.parametrize("across_channels", [False, True])
@pytest.mark.parametrize("kind", ["black", "constant", "grey"])
def test_empty_bins_have_phase_zero_and_moderate_gradients(rng, kind, across_channels):
    textured, weights = rng.random((2, *SHAPES[0]), dtype="float32")
    plain = {
        "black": np.zeros_like(textured),
        "constant": np.full_like(textured, 0.3),
        "grey": weights[..., :1].repeat(3, -1),
    }[kind]

    def mix(amplitude, phase):
        return fourier.recombine(amplitude=amplitude, phase=phase, across_channels=across_channels)

    expected = numpy_recombine(textured, plain, across_channels)
    np.testing.assert_allclose(mix(textured, plain), expected, atol=1e-4)
    np.testing.assert_allclose(mix(plain, plain), plain, atol=1e-6)

    def loss(images):
        outputs = mix(images, textured) + mix(textured, images) + mix(images, images)
        return ops.sum(weights * (outputs + sum(fourier.amplitude_phase(images)))), None

    gradient, _ = backend.input_gradient(loss, plain)
    assert np.abs(gradient).max() < 1e4


@pytest.mark.parametrize("across_channels", [False, True])
def test_gradient_matches_finite_differences_of_numpy(rng, across_channels):
    images, other, weights, direction = rng.random((4, *SHAPES[0]), dtype="float32")

    def loss(x):
        mixed = fourier.recombine(amplitude=x * other, phase=x, across_channels=across_channels)
        return ops.sum(weights * mixed), None

    ahead, behind = (
        np.sum(weights * numpy_recombine(x * other, x, across_channels))
        for x in (images + step * np.float64(direction) for step in (1e-6, -1e-6))
    )
    gradient, _ = backend.input_gradient(loss, images)
    assert np.sum(gradient * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-3)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_amplitude_and_phase_match_numpy_and_invert(rng, shape):
    images = rng.random(shape, dtype="float32")
    amplitude, phase = (np.asarray(part) for part in fourier.amplitude_phase(images))
    spectrum = np.fft.fft2(np.float64(images), axes=(1, 2))
    np.testing.assert_allclose(amplitude * np.exp(1j * phase), spectrum, atol=1e-4)
    np.testing.assert_allclose(fourier.from_amplitude_phase(amplitude, phase), images, atol=1e-5)


def test_radii_and_filter_match_numpy(rng):
    images = rng.random(SHAPES[1], dtype="float32")
    radii = np.hypot(np.fft.fftfreq(9, 1 / 9)[:, None], np.fft.fftfreq(14, 1 / 14))
    np.testing.assert_allclose(fourier.radii(9, 14), radii, atol=1e-6)
    mask = radii < 3.5
    expected = np.fft.ifft2(np.fft.fft2(images, axes=(1, 2)) * mask[..., None], axes=(1, 2)).real
    np.testing.assert_allclose(fourier.filter_spectrum(images, mask), expected, atol=1e-5)


def test_shapes_that_differ_are_refused():
    with pytest.raises(ValueError, match="same shape"):
        fourier.recombine(amplitude=np.ones((1, 8, 8, 3)), phase=np.ones((1, 8, 8, 1)))
