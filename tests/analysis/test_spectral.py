import keras
import numpy as np
import pytest
from scipy import fft, stats

import tf_freqrobust as fr
from tests.analysis.planted import (
    SIZES,
    ZIGZAG_OF,
    block_pattern,
    dct_pattern,
    linear,
    looking_at,
    wave,
)
from tf_freqrobust import analysis

PLANTED = list(zip(SIZES, ZIGZAG_OF, strict=True))
WAVES = list(zip(SIZES, [(2, 5), (-3, 7), (6, 1)], strict=True))
THREAT = fr.Threat("linf", 0.05)
QUICK = fr.attacks.PGD(steps=4, relative_step=0.5)


class Traced(keras.layers.Layer):
    calls = 0

    def call(self, images):
        Traced.calls += 1
        return images


@pytest.mark.parametrize(("shape", "cell"), PLANTED)
def test_noise_gradients_peak_at_the_planted_frequency(shape, cell):
    model, data = looking_at(dct_pattern(shape, cell))
    result = analysis.noise_gradients(model, data, THREAT, QUICK)
    expected = np.zeros(shape)
    expected[cell] = 1
    np.testing.assert_allclose(result.values, expected, atol=1e-5)
    peak = result.arrays["radii"][result.arrays["profile"].argmax()]
    assert peak == pytest.approx(np.hypot(*np.divide(cell, shape)) / 2, abs=0.25 / max(shape))


@pytest.mark.parametrize(("shape", "cell"), PLANTED)
def test_block_analyses_peak_at_the_planted_frequency(shape, cell):
    model, data = looking_at(block_pattern(shape, cell))
    planted = np.arange(64) == ZIGZAG_OF[cell]
    blocks = analysis.noise_gradients(model, data, THREAT, QUICK, block_size=8).values
    assert np.argwhere(blocks > 1e-5).tolist() == [list(cell)]
    np.testing.assert_allclose(analysis.occlusion(model, data).values, 0.1 * planted, atol=1e-5)
    np.testing.assert_equal(analysis.vulnerability(model, data, THREAT, QUICK).values, ~planted)
    by_band = analysis.band_vulnerability(model, data, THREAT, QUICK).values
    np.testing.assert_equal(by_band, np.arange(4) != ZIGZAG_OF[cell] // 16)


@pytest.mark.parametrize(("shape", "cycles"), WAVES)
def test_the_fourier_heatmap_peaks_at_the_planted_wave_and_its_mirror(shape, cycles):
    model, data = looking_at(wave(shape, cycles), [0.5] * 60)
    values = analysis.fourier_heatmap(model, data, epsilon=0.51).values
    centre = np.array(shape) // 2
    assert values.shape == shape
    assert {*map(tuple, np.argwhere(values))} == {tuple(centre + cycles), tuple(centre - cycles)}
    assert 0.3 < values.max() < 0.7  # Only one of the two signs does harm.
    assert not analysis.fourier_heatmap(model, data, epsilon=0.49).values.any()


def test_a_smaller_heatmap_is_a_part_of_the_whole_and_can_repeat_the_nyquist_line():
    model, data = looking_at(wave((16, 16), (8, 4)), [0.5] * 20)
    result = analysis.fourier_heatmap(model, data, 0.6, max_frequency=99, step=4)
    assert result.axes[0].labels == result.axes[1].labels == (-8, -4, 0, 4, 8)
    assert np.argwhere(result.values).tolist() == [[0, 1], [0, 3], [4, 1], [4, 3]]
    batched = analysis.fourier_heatmap(model, data, 0.6, max_frequency=99, step=4, batch_size=3)
    np.testing.assert_equal(batched.values, result.values)


def test_vulnerability_follows_the_closed_form_in_l2():
    """The image breaks if epsilon times the pattern's norm within the band exceeds its margin."""
    shares = {(1, 2): 0.8, (5, 6): 0.6}
    pattern = sum(share * block_pattern((16, 16), cell) for cell, share in shares.items())
    margins = np.linspace(0.025, 0.475, 10)
    model, (images, labels) = looking_at(pattern, margins)
    labels[-1] = 0
    threat = fr.Threat("l2", 0.5)
    result = analysis.band_vulnerability(model, (images, labels), threat, fr.attacks.PGD(30))
    expected = [np.sum(margins[:-1] > 0.5 * share) / 10 for share in (0.8, 0, 0, 0.6)]
    np.testing.assert_allclose(result.values, expected)
    assert result.baseline == 0.9
    assert result.heading.endswith("(restricted: perturbation held to one band at a time)")


def test_the_papers_gradient_band_leaks_out_of_the_band_and_says_so():
    model, data = looking_at(block_pattern((16, 16), (1, 2)))
    bands = [fr.Band.parse("7")]
    held, paper = (
        analysis.band_vulnerability(model, data, THREAT, QUICK, bands=bands, restrict=restrict)
        for restrict in ("band", "gradient_band")
    )
    assert held.arrays["in_band_energy"] > 0.999 > paper.arrays["in_band_energy"]
    assert "gradient held" in paper.heading


def test_a_sweep_over_64_frequencies_traces_no_more_than_one_frequency():
    core, data = looking_at(block_pattern((8, 8), (1, 2)), [0.6] * 4)
    model = keras.Sequential([keras.Input((8, 8, 1)), Traced(), core])
    analysis.band_vulnerability(model, data, THREAT, QUICK, bands=[fr.Band.parse("3")])
    Traced.calls = 0
    assert analysis.vulnerability(model, data, THREAT, QUICK).values.all()
    assert Traced.calls <= 1  # The runner checks once, eagerly, that the model has not changed.


def test_wrong_and_broken_images_are_not_attacked():
    model, (images, labels) = looking_at(block_pattern((8, 8), (1, 2)))
    labels[0] = 1 - labels[0]
    offered = []

    class Watch(fr.attacks.Attack):
        def run(self, search):
            offered.append(search.survivors.tolist())

    analysis.band_vulnerability(model, (images, labels), THREAT, Watch())
    assert offered == [[1, 2, 3]] * 4


def test_where_every_band_reads_zero_it_measures_again_at_a_smaller_epsilon():
    cells = [(1, 2), (4, 1), (4, 4), (5, 6)]
    pattern = sum(w * block_pattern((16, 16), c) for w, c in zip([7, 1, 1, 1], cells, strict=True))
    model, data = looking_at(pattern / np.linalg.norm(pattern), [0.02, -0.02])
    measure = analysis.lower_epsilon_until_informative
    first, again = measure(
        analysis.band_vulnerability, model, data, fr.Threat("l2", 1.0), attack=QUICK
    )
    assert first.values.tolist() == [0, 0, 0, 0] and again.values.tolist() == [0, 1, 1, 1]
    assert (again.name, again.provenance["threat"]["epsilon"]) == ("bands_smaller_epsilon", 1 / 16)
    assert "Every band read 0% at L2 1 " in again.notes[-1] == first.notes[-1]
    assert (
        len(measure(analysis.band_vulnerability, model, data, fr.Threat("l2", 0.05), attack=QUICK))
        == 1
    )


def test_occlusion_matches_scipy_in_any_value_range(rng):
    weights, images = rng.normal(size=(8, 8, 3, 3)), rng.random((9, 8, 8, 3))
    labels = np.arange(9) % 3
    products = fft.dctn(images, axes=(1, 2), norm="ortho") * np.moveaxis(
        fft.dctn(weights, axes=(0, 1), norm="ortho")[..., labels], -1, 0
    )
    scores = np.abs(products.sum(axis=-1))
    data = 2 * images - 1, labels
    result = analysis.occlusion(linear(weights / 2), data, value_range=(-1, 1), batch_size=4)
    np.testing.assert_allclose(result.values[result.arrays["layout"]], scores.mean(0), rtol=1e-3)
    interval = stats.ttest_1samp(scores[:, 1, 2], 0).confidence_interval()
    np.testing.assert_allclose(result.interval[7], np.clip(interval, 0, None), rtol=1e-3)


def test_noise_gradients_by_class_match_scipy_through_softmax_and_value_range(rng):
    weights, labels = rng.normal(size=(8, 12, 3, 4)), np.array([3, 0, 0, 3, 0])
    data = 255 * rng.random((5, 8, 12, 3)), labels
    model, threat = (
        linear(weights / 255, activation="softmax"),
        THREAT.replace(value_range=(0, 255)),
    )
    whole, _, by_class = analysis.noise_gradient_views(model, data, threat, QUICK, batch_size=2)
    expected = np.abs(fft.dctn(weights, axes=(0, 1), norm="ortho")).mean(2).transpose(2, 0, 1)
    assert by_class.axes[0].labels == ("class 0", "class 3")
    np.testing.assert_allclose(by_class.values, expected[[0, 3]], rtol=1e-3)
    np.testing.assert_allclose(whole.values, expected[labels].mean(0), rtol=1e-3)


def test_noise_gradients_take_every_step_even_on_wrong_images():
    """The true logit is -|x|^2 / 2, so its gradient shows where the attack ended."""
    inputs = keras.Input((8, 8, 1))
    energy = keras.ops.sum(keras.ops.square(inputs), axis=(1, 2)) / 2
    model = keras.Model(inputs, keras.ops.concatenate([-energy, energy], axis=1))
    data = np.full((2, 8, 8, 1), 0.25), [0, 0]
    attack = fr.attacks.PGD(steps=3, random_start=False)
    result = analysis.noise_gradients(model, data, fr.Threat("linf", 0.2), attack)
    assert result.values[0, 0] == pytest.approx(8 * (0.25 + 3 * 0.05))


def test_a_single_sigmoid_output_has_a_gradient_for_both_classes():
    pattern = block_pattern((8, 8), (1, 2))
    model = linear(pattern[..., None, None], activation="sigmoid")
    _, data = looking_at(pattern)
    spectra = analysis.noise_gradients(model, data, THREAT, QUICK, per_class=True).values
    np.testing.assert_allclose(spectra[:, 1, 2], 1, rtol=1e-4)
    assert analysis.occlusion(model, data).values[7] == pytest.approx(0.1, rel=1e-4)


@pytest.mark.slow
def test_noise_gradients_under_autoattack_in_l2():
    model, data = looking_at(dct_pattern((16, 16), (3, 9)))
    result = analysis.noise_gradients(model, data, fr.Threat("l2", 0.5), fr.attacks.AutoAttack())
    assert np.argwhere(result.values > 1e-5).tolist() == [[3, 9]]
    assert "stops at an image's first wrong answer" in result.notes[-1]


def test_a_missing_gradient_and_accuracy_at_chance_are_noted():
    model, (images, labels) = looking_at(np.zeros((8, 8)), [0.1, -0.1] * 50)
    gradients = analysis.noise_gradients(model, (images, labels), THREAT, QUICK)
    assert "The gradient is zero on 100 of the images" in gradients.notes[-1]
    assert "chance is 50.0%" in analysis.fourier_heatmap(model, (images, labels), step=4).notes[-1]


@pytest.mark.once
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *given: analysis.vulnerability(*given, THREAT, restrict="both"), "`restrict`"),
        (lambda *given: analysis.vulnerability(*given, 8 / 255), "`threat`"),
        (lambda *given: analysis.band_vulnerability(*given, THREAT, bands=["0-15"]), "`bands`"),
        (lambda *given: analysis.band_gallery(*given, bands=fr.Band.parse("0-15")), "`bands`"),
        (lambda *given: analysis.band_gallery(*given, count=0), "`count`"),
        (lambda *given: analysis.noise_gradients(*given, THREAT, block_size=4), "`block_size`"),
        (lambda *given: analysis.fourier_heatmap(*given, epsilon=-1), "`epsilon`"),
        (lambda *given: analysis.fourier_heatmap(*given, step=0), "`step`"),
        (lambda *given: analysis.occlusion(*given, value_range=(0, 0.1)), "value_range"),
        (lambda *given: analysis.grad_cam(*given, corruptions=()), "feature map"),
        (
            lambda model, data: analysis.amplitude_phase_swap(model, (data[0], [1] * 4)),
            "two classes",
        ),
        (lambda model, data: analysis.occlusion(model, (data[0], [2] * 4)), "`labels`"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(*looking_at(block_pattern((8, 8), (1, 2))))
