import keras
import numpy as np
import pytest

from tf_freqrobust.layers import augmentations

SLOW = {"apr_s", "apr_sp", "augmix", "randaugment"}


def compiled(layer, xla=False):
    """`augment_batch` as a compiled function that carries the layer's seeds from call to call."""

    def step(images, labels):
        return augmentations.augment_batch(layer, images, labels, classes=6)[:2]

    layer.build((None, 16, 16, 3))
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        signature = [tf.TensorSpec((None, 16, 16, 3)), tf.TensorSpec((None,), "int32")]
        return tf.function(step, signature, jit_compile=xla)
    import jax

    @jax.jit
    def stateless(state, *batch):
        with keras.StatelessScope(list(zip(layer.variables, state, strict=True))) as scope:
            outputs = step(*batch)
        return outputs, [scope.get_current_value(variable) for variable in layer.variables]

    def call(*batch):
        outputs, state[:] = stateless(state, *batch)
        return outputs

    state = [variable.value for variable in layer.variables]
    return call


@pytest.mark.parametrize(
    "xla", [False, pytest.param(True, marks=[pytest.mark.tensorflow, pytest.mark.slow])]
)
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
        for name in augmentations.AUGMENTATIONS
    ],
)
def test_every_augmentation_draws_anew_inside_a_compiled_step(rng, name, xla):
    images, labels = rng.random((6, 16, 16, 3), dtype="float32"), np.arange(6, dtype="int32")
    layer = augmentations.create(name, seed=0)
    assert augmentations.mixes_labels(layer) == (name in {"mixup", "cutmix"})
    if xla and not layer.supports_jit:
        assert name in {"mixup", "cutmix", "augmix", "randaugment"}
        return
    step = compiled(layer, xla)
    draws, new_labels = zip(*(step(images, labels) for _ in range(8)), strict=True)
    draws = np.array(draws)
    assert draws.shape == (8, *images.shape)
    assert -1e-6 <= draws.min() <= draws.max() <= 1 + 1e-6
    assert len({draw.tobytes() for draw in draws}) >= 3
    assert np.corrcoef(draws.mean(0).ravel(), images.ravel())[0, 1] > 0.05
    if augmentations.mixes_labels(layer):
        np.testing.assert_allclose(np.sum(new_labels, -1), 1, atol=1e-6)
    else:
        assert (np.array(new_labels) == labels).all()


@pytest.mark.parametrize("name", ["mixup", "cutmix", "augmix", "randaugment"])
def test_models_with_keras_layers_use_xla_on_jax_only(name):
    model = keras.Sequential([augmentations.create(name)])
    if keras.backend.backend() == "jax":
        model.compile()
    else:
        with pytest.warns(UserWarning, match="jit_compile"):
            model.compile(jit_compile=True)
    assert model.jit_compile == (keras.backend.backend() == "jax")


@pytest.mark.once
@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_mixed_labels_and_weights_follow_the_pixels(name):
    labels, weights = np.arange(6), np.array([0, 1, 2, 3, 4, 5], "float32")
    images = np.eye(6, dtype="float32")[:, None, None] * np.ones((1, 64, 64, 1), "float32")
    layer = augmentations.create(name, seed=0)
    mixed, shares, new_weights = augmentations.augment_batch(layer, images, labels, weights, 6)
    seen = np.mean(np.asarray(mixed), axis=(1, 2))
    assert 0.05 < np.trace(seen) / 6 < 0.95
    np.testing.assert_allclose(shares * new_weights[:, None], seen * weights, atol=0.12)


@pytest.mark.once
def test_cutout_greys_a_quarter_of_each_image():
    images = np.zeros((4, 32, 32, 3), "float32")
    outputs = np.asarray(augmentations.create("cutout", (0, 255), seed=0)(images, training=True))
    np.testing.assert_array_equal(np.mean(outputs == 127.5, axis=(1, 2, 3)), 0.25)


@pytest.mark.once
@pytest.mark.parametrize("name", ["apr_p", "cutout", "mixup"])
def test_keeping_the_clean_half_doubles_the_batch(rng, name):
    images, labels = rng.random((6, 16, 16, 3), dtype="float32"), np.eye(6, dtype="float32")
    batch = images, labels, np.arange(1, 7, dtype="float32")
    doubled = augmentations.augment_batch(augmentations.create(name, seed=0), *batch, 6, True)
    alone = augmentations.augment_batch(augmentations.create(name, seed=0), *batch)
    for both, clean, augmented in zip(doubled, batch, alone, strict=True):
        np.testing.assert_array_equal(both, np.concatenate([clean, augmented]))


def test_only_pairing_keeps_the_clean_half_by_default():
    names = ["apr_p", "apr_s", "apr_sp", "cutout"]
    keeps = [augmentations.keeps_clean(augmentations.create(name)) for name in names]
    assert keeps == [True, False, True, False]
