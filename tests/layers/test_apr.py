import keras
import numpy as np
import pytest
from keras import ops

import tf_freqrobust as fr
from tf_freqrobust import backend
from tf_freqrobust.layers import operations


@pytest.fixture
def images(rng):
    """Low in contrast, so that recombining them needs no clipping."""
    return rng.uniform(0.4, 0.6, (12, 8, 8, 3)).astype("float32")


@pytest.fixture
def levels_seen(monkeypatch):
    """Makes operation k add (k + 1) / 100 to the image, and records the levels it is given."""
    seen = []

    def marker(index):
        def operation(images, levels):
            seen.extend(np.asarray(levels))
            return images + (index + 1) / 100

        return operation

    monkeypatch.setattr(operations, "OPERATIONS", [marker(index) for index in range(9)])
    return seen


def assert_recipes_probabilities(added, atol):
    # The second operation shows when its view gives the amplitude: a quarter of the time.
    once = np.r_[0, np.full(9, 1 / 9), np.zeros(9)]
    expected = 0.75 * once + 0.25 * np.convolve(once, once)[:19]
    counts = np.bincount(added.round().astype(int), minlength=19)
    np.testing.assert_allclose(counts / len(added), expected, atol=atol)


@pytest.mark.once
@pytest.mark.parametrize("across_channels", [True, False])
def test_p_keeps_each_phase_and_permutes_the_amplitudes(images, across_channels):
    layer = fr.layers.APR("p", pair_probability=1, across_channels=across_channels, seed=0)
    axes = (1, 2, 3) if across_channels else (1, 2)
    before, after = (np.fft.fftn(x, axes=axes) for x in (images, layer(images, training=True)))
    partners = np.abs(abs(after)[:, None] - abs(before)).max(axis=(2, 3, 4)).argmin(1)
    assert sorted(partners) == list(range(12)) != list(partners)
    np.testing.assert_allclose(after, abs(before)[partners] * before / abs(before), atol=1e-3)


@pytest.mark.once
def test_p_takes_whole_batches_at_the_papers_rate(images):
    layer = fr.layers.APR("p", seed=0)
    changed = [not np.array_equal(layer(images, training=True), images) for _ in range(150)]
    assert np.mean(changed) == pytest.approx(0.6, abs=0.1)


@pytest.mark.once
def test_s_follows_the_recipes_probabilities(levels_seen):
    images = np.full((4001, 1, 1, 1), 0.5, "float32") + np.arange(4001)[:, None, None, None] / 1e5
    outputs = fr.layers.APR("s", seed=0)(images, training=True)
    added = 100 * (np.asarray(outputs) - images).ravel()
    np.testing.assert_allclose(added, added.round(), atol=1e-3)  # Every image kept its place.
    assert_recipes_probabilities(added, atol=0.012)
    quantiles = np.quantile(np.abs(levels_seen), [0, 0.25, 0.5, 1])
    np.testing.assert_allclose(quantiles, [0.1, 0.825, 1.55, 3], atol=0.06)
    assert np.mean(np.sign(levels_seen)) == pytest.approx(0, abs=0.05)


@pytest.mark.tensorflow
def test_a_lone_image_has_the_same_probabilities(monkeypatch):
    import tensorflow as tf

    markers = [lambda images, levels, k=k: images + k / 100 for k in range(1, 10)]
    monkeypatch.setattr(operations, "OPERATIONS", markers)
    layer = fr.layers.APR("s", seed=0)
    draw = tf.function(lambda: ops.sum(layer(tf.zeros((1, 1, 1, 1)), training=True)))
    assert_recipes_probabilities(np.array([100 * float(draw()) for _ in range(2000)]), atol=0.02)


@pytest.mark.once
def test_single_probability_spares_the_rest(levels_seen):
    images = np.zeros((1000, 1, 1, 1), "float32")
    outputs = fr.layers.APR("s", single_probability=0.9, seed=0)(images, training=True)
    assert np.mean(np.asarray(outputs) == 0) == pytest.approx(0.1, abs=0.03)


@pytest.mark.once
def test_the_clean_half_of_sp_has_been_through_s(images):
    clean, mixed = fr.layers.APR("sp", pair_probability=1, seed=0).halves(images)
    np.testing.assert_array_equal(clean, fr.layers.APR("s", seed=0)(images, training=True))
    assert not np.allclose(clean, mixed, atol=0.01)
    assert 0 <= np.min(mixed) <= np.max(mixed) <= 1


@pytest.mark.once
def test_crops_are_every_window_of_the_padded_image_and_its_mirror(rng):
    image = rng.random((5, 6, 1), dtype="float32")
    layer = fr.layers.APR("p", pair_probability=0, crop_padding=1, seed=0)
    crops = np.asarray(layer(np.stack([image] * 200), training=True))
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    windows = [padded[y : y + 5, x : x + 6] for y in range(3) for x in range(3)]
    windows += [window[:, ::-1] for window in windows]
    assert {crop.tobytes() for crop in crops} == {window.tobytes() for window in windows}


@pytest.mark.once
def test_the_value_range_only_rescales(rng):
    pixels = rng.integers(0, 256, (12, 8, 8, 3), dtype="uint8")
    unit = fr.layers.APR(seed=0)(pixels / 255, training=True)
    wide = fr.layers.APR(value_range=(0, 255), seed=0)(pixels, training=True)
    np.testing.assert_allclose(np.asarray(wide) / 255, unit, atol=1e-3)


@pytest.mark.parametrize("scale", [255, -1, np.nan])
def test_images_outside_the_range_are_refused(images, scale):
    with pytest.raises(ValueError, match=r"`value_range` \(0, 1\), but run from"):
        fr.layers.APR()(scale * images, training=True)


def test_stock_fit_learns(rng):
    keras.utils.set_random_seed(0)
    labels = rng.integers(0, 2, 60)
    images = rng.uniform(0, 0.2, (60, 8, 8, 1)).astype("float32")
    images[labels == 0, :4] += 0.7
    images[labels == 1, 4:] += 0.7
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), fr.layers.APR(), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss)
    model.fit(images, labels, batch_size=20, epochs=5, verbose=0)
    np.testing.assert_array_equal(np.argmax(model(images), 1), labels)


@pytest.mark.slow
def test_a_compiled_step_on_another_scale_gets_what_its_value_range_would_give(rng):
    pixels = rng.integers(0, 256, (12, 8, 8, 3)).astype("float32")
    forgotten = keras.Sequential([keras.Input((8, 8, 3)), fr.layers.APR(seed=0)])
    seeds = [seed.value for seed in forgotten.non_trainable_variables]
    step = backend.compiled(lambda x: forgotten.stateless_call([], seeds, x, training=True)[0])
    right = fr.layers.APR(value_range=(0, 255), seed=0)(pixels, training=True)
    assert np.mean(np.abs(np.asarray(step(pixels)) - np.asarray(right)) < 0.5) > 0.99


@pytest.mark.tensorflow
@pytest.mark.slow
def test_xla_need_not_know_the_batch_size(rng):
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla

    images = rng.random((12, 8, 8, 3), "float32")
    images[10:] = np.nan  # As TPUStrategy pads a batch, with anything.
    layer = fr.layers.APR(pair_probability=1.0, crop_padding=1, seed=0)

    @tf.function(jit_compile=True)
    def step(padded, count):
        batch = xla.set_dynamic_dimension_size(padded, 0, count)
        batch.set_shape((None, 8, 8, 3))
        return layer(batch, training=True)

    augmented = step(images, tf.constant(10)).numpy()
    assert augmented.shape == (10, 8, 8, 3) and 0 <= augmented.min() < augmented.max() <= 1
