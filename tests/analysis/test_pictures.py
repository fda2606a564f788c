import tracemalloc
from concurrent import futures

import keras
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import fft

import tf_freqrobust as fr
from tests.analysis.planted import block_pattern, dct_pattern, looking_at, wave
from tests.reporting.runs import Page
from tf_freqrobust import analysis
from tf_freqrobust.evaluation.measurement import draw
from tf_freqrobust.reporting.kinds import KINDS

THREAT = fr.Threat("linf", 0.05)
QUICK = fr.attacks.PGD(steps=2, relative_step=1.0)


class Subclassed(keras.Model):
    def __init__(self, body, head):
        super().__init__()
        self.body, self.head = body, head

    def call(self, images):
        return self.head(keras.ops.mean(self.body(images), axis=(1, 2)))


def test_a_model_of_phase_and_a_model_of_amplitude_are_told_apart(rng):
    shape, signs = (12, 16), np.tile([1, -1], 10)
    by_phase, data = looking_at(wave(shape, (1, 2)), signs * rng.uniform(0.2, 1, 20))
    assert analysis.amplitude_phase_swap(by_phase, data).values.tolist() == [1, 0]

    inputs = keras.Input((*shape, 1))
    contrast = keras.ops.std(keras.layers.Flatten()(inputs), axis=1, keepdims=True)
    by_amplitude = keras.Model(inputs, keras.ops.concatenate([0.1 - contrast, contrast - 0.1], 1))
    labels = np.repeat([0, 1], 10)  # Sorted by class, as a folder is.
    images = 0.5 + rng.uniform(-1, 1, (20, *shape, 1)) * (0.05 + 0.25 * labels)[:, None, None, None]
    result = analysis.amplitude_phase_swap(by_amplitude, (images, labels), batch_size=4)
    assert (result.values.tolist(), result.baseline) == ([0, 1], 1)


@pytest.mark.once
def test_phase_templates_add_up_to_the_fourier_coefficient(rng):
    image, frequencies = rng.random((1, 13, 18, 3)), [(0, 1), (3, -4), (6, 9)]
    sums = analysis.phase_templates(image, frequencies=frequencies).values
    expected = np.fft.fft2(image[0].mean(-1))[tuple(np.transpose(frequencies))]
    np.testing.assert_allclose(sums @ [1, -1, 1j, -1j], expected, atol=1e-4)


def test_the_band_gallery_loses_the_answer_with_the_planted_band():
    model, data = looking_at(block_pattern((16, 16), (4, 1)), [2.0, -2.0])
    result = analysis.band_gallery(model, data)
    sure = {
        view for view, p in zip(result.axes[1].labels, result.values.min(0), strict=True) if p > 0.9
    }
    assert sure == {"original", "only 16-31", "without 0-15", "without 32-47", "without 48-63"}
    np.testing.assert_allclose(result.arrays["images"][:, 0] / 255, data[0], atol=0.5 / 255)


def test_the_adversarial_gallery_shows_correct_images_and_the_real_perturbation():
    model, (images, labels) = looking_at(dct_pattern((12, 20), (2, 7)), [0.1] * 8)
    labels[:6] = 0
    attack = fr.attacks.FGSM()
    result = analysis.adversarial_gallery(model, (images, labels), THREAT, attack, count=2)
    assert result.arrays["predictions"].tolist() == [["class 1", "class 0"]] * 2
    assert result.sample == "a random subset of 2 of 8 images"
    expected = -0.05 * np.sign(dct_pattern((12, 20), (2, 7)))
    np.testing.assert_allclose(result.arrays["perturbations"][0, ..., 0], expected, atol=1e-6)
    spectrum = np.abs(fft.dctn(expected, norm="ortho"))
    np.testing.assert_allclose(result.arrays["spectra"][0], spectrum, atol=1e-5)


@pytest.mark.parametrize("style", ["nested", "subclassed"])
def test_grad_cam_equals_the_class_activation_map_under_average_pooling(style, rng):
    """With average pooling and one dense layer, Grad-CAM is relu(features . class weights)."""
    layers = keras.layers
    first, head = layers.Conv2D(5, 3, activation="relu", name="first"), layers.Dense(3, "softmax")
    body = keras.Sequential(
        [keras.Input((12, 16, 3)), first, layers.Conv2D(6, 3, activation="relu")]
    )
    pooled = keras.Sequential([body, layers.GlobalAveragePooling2D(), head])
    model = pooled if style == "nested" else Subclassed(body, head)
    images, labels = rng.random((3, 12, 16, 3), "float32"), np.array([2, 0, 1])
    model(images)
    head.kernel.assign(np.abs(head.kernel.numpy()) - 0.05)
    before = np.asarray(model(images))

    maps = analysis.grad_cam(model, (images, labels), corruptions=["contrast"]).arrays["maps"]
    expected = np.einsum("nhwk,kn->nhw", body(images), head.kernel.numpy()[:, labels]).clip(0)
    expected /= expected.max(axis=(1, 2), keepdims=True).clip(1e-12)
    np.testing.assert_allclose(maps[:, 0], expected, atol=1e-4)
    assert not np.allclose(maps[:, 1], maps[:, 0])
    earlier = analysis.grad_cam(model, (images, labels), corruptions=[], layer="first")
    assert earlier.arrays["maps"].shape == (3, 1, 10, 14)
    np.testing.assert_equal(np.asarray(model(images)), before)
    assert "call" not in vars(first)


@pytest.mark.once
def test_the_embedding_separates_images_only_in_the_range_where_they_differ(rng):
    pytest.importorskip("sklearn")
    model, _ = looking_at(dct_pattern((16, 16), (1, 1)))
    images = 0.5 + 0.02 * rng.standard_normal((54, 16, 16, 1))
    unknown = images[30:] + wave((16, 16), (7, 7))[..., None]
    data = images[:30], np.zeros(30)
    result = analysis.spectrum_embedding(
        model, data, THREAT, QUICK, ood_data=unknown, corruptions=["gaussian_noise"]
    )
    assert np.isnan(result.values[:, 3, 24:]).all()

    def share_nearest_to_unknown(points):
        both = np.concatenate([points[3, :24], points[0]])
        distances = np.linalg.norm(both[:24, None] - both, axis=-1)
        return np.mean(distances.argsort(axis=1)[:, 1] < 24)

    low, middle, high = map(share_nearest_to_unknown, result.values)
    assert high == 1 and max(low, middle) < 0.8


@pytest.mark.once
def test_a_draw_is_uniform_over_a_long_stream_and_says_it_is_a_subset():
    images, labels = np.zeros((1000, 1, 1, 1)), np.arange(1000)
    draws = [draw((images, labels), 50, (0, 1), seed) for seed in range(40)]
    assert all(len(set(chosen)) == 50 for _, chosen, _ in draws)
    quarters = np.bincount(np.concatenate([chosen for _, chosen, _ in draws]) // 250)
    assert np.all(np.abs(quarters - 500) < 80)
    assert draws[0][2]["subset"] == {"count": 50, "of": 1000, "seed": 0}


@pytest.mark.tensorflow
def test_a_dataset_gives_what_arrays_give(rng):
    import tensorflow as tf

    model, data = looking_at(wave((8, 8), (1, 2)), rng.uniform(-1, 1, 11))
    dataset = tf.data.Dataset.from_tensor_slices(data).batch(3)
    for analyse in (analysis.occlusion, analysis.amplitude_phase_swap, analysis.band_gallery):
        np.testing.assert_allclose(analyse(model, dataset).values, analyse(model, data).values)


@pytest.mark.once
def test_every_analysis_saves_plots_and_goes_into_a_report_and_a_comparison(tmp_path, rng):
    pytest.importorskip("sklearn")
    layers, names = keras.layers, [r"$\not{math$", "<b>"]
    model = keras.Sequential(
        [layers.Conv2D(2, 3), layers.GlobalAveragePooling2D(), layers.Dense(2)]
    )
    data = fr.data.Source.from_arrays(
        rng.random((9, 12, 20, 1)), np.arange(9) % 2, class_names=names
    )
    data, threat = data.subset(8), THREAT.replace(gradient_band=fr.Band.parse("0-9"))
    measured = [
        analysis.band_vulnerability(model, data, threat, QUICK),
        analysis.vulnerability(model, data, threat, QUICK),
        *analysis.noise_gradient_views(model, data, threat, QUICK),
        analysis.occlusion(model, data),
        analysis.fourier_heatmap(model, data),
        analysis.amplitude_phase_swap(model, data),
        analysis.band_gallery(model, data, count=1),
        analysis.adversarial_gallery(model, data, threat, QUICK, count=1),
        analysis.grad_cam(model, data, count=1),
        analysis.spectrum_embedding(model, data, threat, QUICK),
        analysis.phase_templates(data),
    ]
    for result in measured:
        result.save(tmp_path)
    stored = fr.results.load(tmp_path)
    assert len(stored) == len(measured)
    for result in stored.values():
        assert result.kind in KINDS and "a random subset of" in str(result)
        assert bool(result.restriction) == ("threat" in result.provenance)
        figure = result.plot()
        figure.draw_without_rendering()
        assert result.heading in " ".join(figure.get_suptitle().split())
        if result.kind == "fourier_heatmap":
            axes = figure.axes[0]
            assert [*axes.get_xlim(), *axes.get_ylim()] == list(axes.images[0].get_extent())
        pyplot.close(figure)
    other = {name: result for name, result in stored.items() if not KINDS[result.kind].alone}
    path = fr.reporting.write_report({"a": stored, "b": other}, tmp_path / "report.html")
    assert Page(path.read_text("utf-8")).tags.count("img") == len(measured)


class Generated:
    """Pictures that exist only while they are read."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, row):
        return np.full((128, 128, 1), row % 256, "uint8")


class AlwaysAhead(futures.ThreadPoolExecutor):
    """Holds as much as a prefetching thread ever can, however the threads are scheduled."""

    def submit(self, *arguments):
        future = super().submit(*arguments)
        futures.wait([future])
        return future


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize(
    "analyse",
    [
        lambda *given: analysis.band_vulnerability(
            *given, THREAT, QUICK, bands=[fr.Band.parse("1")]
        ),
        lambda *given: analysis.noise_gradients(*given, THREAT, QUICK),
        lambda *given: analysis.fourier_heatmap(*given, max_frequency=1),
        analysis.amplitude_phase_swap,
    ],
)
def test_memory_does_not_grow_with_the_number_of_images(analyse, monkeypatch):
    monkeypatch.setattr("tf_freqrobust.data.streaming.ThreadPoolExecutor", AlwaysAhead)
    model, _ = looking_at(wave((128, 128), (1, 2)))
    peaks = []
    for count in (1024, 4096):
        data = fr.data.Source.from_pictures(Generated(count), np.arange(count) % 2, name="made")
        tracemalloc.start()
        assert analyse(model, data).count == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


class Backbone(keras.Layer):
    """A plain layer, which does not list its parts as a model does."""

    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


def test_grad_cam_finds_the_same_map_however_the_model_is_put_together(rng):
    layers, data = keras.layers, (rng.random((3, 12, 14, 1), "float32"), [0, 1, 2])
    convolution, head = layers.Conv2D(4, 3, 2, activation="relu"), layers.Dense(3)

    def maps(*parts, **options):
        model = keras.Sequential([keras.Input((12, 14, 1)), *parts])
        return fr.analysis.grad_cam(model, data, corruptions=[], **options).arrays["maps"]

    expected = maps(convolution, layers.GlobalAveragePooling2D(), head)
    assert expected.shape[2:] == (5, 6) and expected.any()
    hidden = Backbone([convolution, layers.GlobalAveragePooling2D(), head])
    np.testing.assert_allclose(maps(layers.Rescaling(1.0), hidden), expected, atol=1e-5)
    np.testing.assert_allclose(maps(hidden, layer=convolution.name), expected, atol=1e-5)
    stopped = layers.Lambda(keras.ops.stop_gradient)
    found = maps(convolution, layers.GlobalAveragePooling2D(), stopped, head)
    np.testing.assert_allclose(found, expected, atol=1e-5)

    first = layers.Conv2D(4, 3, 2, activation="relu", data_format="channels_first")
    first.build((None, 1, 12, 14))
    first.set_weights(convolution.get_weights())
    pooling = layers.GlobalAveragePooling2D("channels_first")
    found = maps(layers.Permute((3, 1, 2)), first, pooling, head)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(fr.errors.NotApplicable, match="the model has none"):
        maps(layers.Rescaling(1.0), layers.Flatten(), layers.Dense(3))
