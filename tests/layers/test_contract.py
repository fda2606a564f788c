"""What every layer promises."""

import pathlib
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

import tf_freqrobust as fr
from tf_freqrobust import backend

BAND, RING = fr.Band.parse("0-15,40"), fr.Band.radial(1, 4)
STORED = pathlib.Path(__file__).with_name("stored_0_1")
SHAPE = (3, 12, 10, 3)

# Each entry makes a chain of layers that takes images and returns images.
CHAINS = {
    "dct": lambda: [fr.layers.DCT2D(), fr.layers.FrequencyMask(BAND), fr.layers.IDCT2D()],
    "whole_dct": lambda: [fr.layers.DCT2D(None), fr.layers.IDCT2D(4)],
    "filter": lambda: [fr.layers.BandFilter(BAND), fr.layers.BandFilter(RING)],
    "fourier": lambda: [fr.layers.AmplitudePhase(), fr.layers.Recombine()],
    "drop": lambda: [fr.layers.RandomFrequencyDrop(BAND, 0.5, seed=1)],
    "ring_drop": lambda: [fr.layers.RandomFrequencyDrop(RING, 0.5, seed=1)],
    "apr": lambda: [fr.layers.APR("sp", (-1, 1), 1.0, 0.9, crop_padding=2, seed=1)],
}
RANDOM = ["drop", "ring_drop", "apr"]
each_chain = pytest.mark.parametrize("chain", CHAINS)
# JAX compiles each of APR's operations by itself when it is called eagerly.
if keras.backend.backend() == "jax":
    cases = [pytest.param(name, marks=[pytest.mark.slow] * (name == "apr")) for name in CHAINS]
    each_chain = pytest.mark.parametrize("chain", cases)


@pytest.fixture
def images(rng):
    return rng.random(SHAPE, dtype="float32")


def apply(layers, inputs, **kwargs):
    for layer in layers:
        inputs = layer(inputs, **kwargs)
    return inputs


def functional(layers, shape=SHAPE[1:]):
    inputs = keras.Input(shape)
    return keras.Model(inputs, apply(layers, inputs))


def compiled_training_call(model, images, xla):
    if keras.backend.backend() == "jax":
        import jax

        state = [variable.value for variable in model.non_trainable_variables]
        return jax.jit(lambda x: model.stateless_call([], state, x, training=True)[0])(images)
    import tensorflow as tf

    signature = [tf.TensorSpec(model.input_shape)]
    return tf.function(lambda x: model(x, training=True), signature, jit_compile=xla)(images)


def test_every_public_layer_is_covered():
    covered = {type(layer).__name__ for build in CHAINS.values() for layer in build()}
    assert covered == set(fr.layers.__all__) - {"augmentations"}


@each_chain
def test_graphs_of_unknown_size_equal_eager_calls(chain, images):
    model = functional(CHAINS[chain](), (None, None, 3))
    assert model.output_shape == (None, None, None, 3)
    expected = apply(CHAINS[chain](), images, training=True)
    np.testing.assert_allclose(compiled_training_call(model, images, False), expected, atol=1e-4)


@pytest.mark.tensorflow
@each_chain
def test_xla_equals_eager_calls(chain, images):
    outputs = compiled_training_call(functional(CHAINS[chain]()), images, True)
    if chain in RANDOM:  # XLA draws other numbers from the same seed.
        assert outputs.shape == SHAPE
        assert 0.01 < np.abs(outputs - images).mean() < 1
    else:
        np.testing.assert_allclose(outputs, apply(CHAINS[chain](), images), atol=1e-5)


@each_chain
def test_sequential_models_keep_float32_under_mixed_precision(chain, images):
    expected = apply(CHAINS[chain](), images, training=True)
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        layers = [keras.Input(SHAPE[1:]), *CHAINS[chain]()]
        model = keras.Sequential(layers)
        outputs = model(images, training=True)
    finally:
        keras.config.set_dtype_policy("float32")
    np.testing.assert_allclose(outputs, expected, atol=1e-6)


@each_chain
def test_gradients_flow_and_stay_finite_on_black_images(chain, images):
    layers = CHAINS[chain]()  # Their variables cannot be made while a gradient is traced.

    def loss(inputs):
        return ops.sum(ops.square(apply(layers, inputs, training=True) - 0.5)), None

    images[0] = 0
    gradient = np.asarray(backend.input_gradient(loss, images)[0])
    assert np.isfinite(gradient).all()
    assert np.abs(gradient).max() > 0


@pytest.mark.once
@pytest.mark.parametrize("chain", RANDOM)
def test_random_layers_rest_at_inference_and_draw_anew_in_training(chain, images):
    (layer,) = CHAINS[chain]()
    np.testing.assert_array_equal(layer(images), images)
    assert not np.allclose(layer(images, training=True), layer(images, training=True))


@each_chain
def test_saving_keeps_every_setting(chain, images, tmp_path):
    model = functional(CHAINS[chain]())
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(images, training=True), model(images, training=True))


@each_chain
def test_images_without_a_batch_axis_are_refused(chain, images):
    with pytest.raises(ValueError, match="ndim=4"):
        apply(CHAINS[chain](), images[0])


def test_a_file_of_release_0_1_opens_in_a_new_process(tmp_path):
    """The stored file holds every layer. Never regenerate it: add another beside it."""
    script = (
        "import sys, tf_freqrobust, keras, numpy as np;"
        "model = keras.saving.load_model(sys.argv[1]);"
        "np.save(sys.argv[3], model(np.load(sys.argv[2])['images']))"
    )
    paths = [STORED / "model.keras", STORED / "example.npz", tmp_path / "outputs.npy"]
    subprocess.run([sys.executable, "-c", script, *paths], check=True)
    np.testing.assert_allclose(np.load(paths[2]), np.load(paths[1])["outputs"], atol=1e-5)


def test_a_file_of_release_0_1_keeps_its_training_settings():
    model = keras.saving.load_model(STORED / "model.keras")
    apr, drop = model.layers[1:3]
    assert (apr.mode, apr.value_range, apr.crop_padding) == ("sp", (-1, 1), 2)
    assert (apr.pair_probability, apr.single_probability) == (1.0, 0.9)
    assert (drop.band, drop.rate) == (BAND, 0.5)


@pytest.mark.tensorflow
def test_a_replicas_batch_may_be_empty(images):
    for chain in RANDOM:
        assert apply(CHAINS[chain](), images[:0], training=True).shape == (0, *SHAPE[1:])


@pytest.mark.slow
@pytest.mark.tensorflow
def test_replicas_draw_differently():
    script = """
import numpy as np, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, tf_freqrobust as fr
keras.utils.set_random_seed(0)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
images = np.random.default_rng(0).random((8, 8, 8, 3), dtype="float32")
with strategy.scope():
    layers = [fr.layers.APR("p", pair_probability=1), fr.layers.RandomFrequencyDrop("0-63", 0.5)]
for layer in layers:
    first, second = strategy.run(lambda: layer(images, training=True)).values
    assert not np.allclose(first, second, atol=1e-3), layer
"""
    subprocess.run([sys.executable, "-c", script], check=True)
