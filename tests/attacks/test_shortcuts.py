"""The cheaper gradients are the model's own, and leave the model as it was."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import keras
import numpy as np
import pytest
from keras import layers, ops

import tf_freqrobust as fr
from tf_freqrobust import backend, shortcuts
from tf_freqrobust.runner import Runner, attributes
from tf_freqrobust.shortcuts.convolutions import _packed_convolution


def gradients(classifier, images, dtype):
    def loss(logits):
        return logits[:, 0] - logits[:, 1]

    if dtype:
        return classifier.replace(gradient_dtype=dtype).gradient(images, loss)
    return backend.input_gradient(lambda x: (loss(z := classifier.logits(x)), z), images)


def shaken(model):
    """Statistics and biases far from their initial values."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            least = 0.5 if "variance" in weight.name else -1
            weight.assign(rng.uniform(least, 1.5, weight.shape))
    return model


def tangled():
    """Shared layers, an output that skips its batch norm, and norms over several axes."""
    images = keras.Input((11, 10, 3))
    first = layers.Conv2D(6, 3, strides=2, padding="same")(images)
    x = layers.BatchNormalization(scale=False)(first) + first
    shared, norm = layers.Conv2D(6, 3, padding="same"), layers.BatchNormalization(center=False)
    x = norm(layers.ReLU()(shared(norm(shared(x)))))
    x = layers.BatchNormalization()(layers.Conv2D(6, 1, activation="tanh")(x))
    inner = [layers.Conv2D(6, 2, dilation_rate=2), layers.BatchNormalization(), layers.ReLU(6.0)]
    x = keras.Sequential([keras.Input(x.shape[1:]), *inner, layers.MaxPooling2D()])(x)
    x = layers.BatchNormalization()(layers.Flatten()(layers.BatchNormalization(axis=1)(x)))
    return keras.Model(images, layers.Dense(3, activation="softmax")(x))


class OwnCall(keras.Sequential):
    def call(self, images, training=None):
        convolution, norm, *rest = self.layers
        x = norm(convolution(images))
        assert keras.backend.standardize_dtype(x.dtype) == "float32"
        return rest[1](rest[0](x))


def own_call():
    body = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Flatten(), layers.Dense(2)]
    return OwnCall([keras.Input((6, 6, 5)), *body])


@pytest.mark.parametrize("build", [tangled, own_call])
def test_gradients_are_the_models_own(build):
    keras.utils.set_random_seed(0)
    model = shaken(build())
    images = np.random.default_rng(0).random((4, *model.input_shape[1:]), "float32")
    runner = Runner(model)
    own, logits = runner.map(gradients, images, None)
    before = attributes.describe(model)
    for dtype, tolerance in (("float32", 1e-4), ("bfloat16", 0.15)):
        gradient, found = runner.map(gradients, images, dtype)
        assert np.linalg.norm(gradient - own) < tolerance * np.linalg.norm(own)
        assert np.linalg.norm(found - logits) < tolerance * np.linalg.norm(logits)
    assert attributes.describe(model) == before


def test_packed_pixels_give_the_same_convolution():
    rng = np.random.default_rng(0)
    cases = itertools.product([(1, 1), (3, 2), (4, 7)], (2, 3), ("same", "valid"))
    for size, stride, padding in cases:
        images = rng.normal(size=(2, *rng.integers(7, 14, 2), 3)).astype("float32")
        kernel = rng.normal(size=(*size, 3, 2)).astype("float32")
        packed = _packed_convolution(*map(ops.array, (images, kernel)), stride, padding)
        np.testing.assert_allclose(packed, ops.conv(images, kernel, stride, padding), atol=1e-4)


def test_new_weights_are_packed_anew():
    model = fr.models.small_cnn((16, 16, 1), 2, width=2)
    images, runner = np.random.default_rng(0).random((2, 16, 16, 1), "float32"), Runner(model)
    runner.map(gradients, images, "float32")
    logits = shaken(model)(images)
    np.testing.assert_allclose(runner.map(gradients, images, "float32")[1], logits, rtol=1e-3)


def test_the_model_itself_judges_a_search_in_bfloat16():
    keras.utils.set_random_seed(0)
    model = fr.models.small_cnn((12, 12, 1), 3, width=6)
    images = np.random.default_rng(0).random((64, 12, 12, 1), "float32")
    labels, threat = np.argmax(model(images), axis=1), fr.Threat("linf", 0.02)
    attack = fr.attacks.PGD(gradient_dtype="bfloat16")
    result = fr.evaluate(model, (images, labels), threat, attack, allow_chance=True)
    found = fr.perturb(model, images, labels, threat, attack)
    np.testing.assert_array_equal(result.robust, np.argmax(model(found), axis=1) == labels)
    assert 0 < result.robust_accuracy < 1 and "bfloat16" in result.setting


def test_a_float32_softmax_in_a_float16_model_keeps_its_gradient():
    images = keras.Input((1, 1, 2))
    head = layers.Dense(2, use_bias=False, dtype="mixed_float16")
    logits = head(layers.Flatten()(images))
    members = [layers.Activation("softmax", dtype="float32")(logits) for _ in range(2)]
    model = keras.Model(images, layers.Average(dtype="float32")(members))
    head.set_weights([100 * np.eye(2)])
    # The second class has a probability of e^-30, which float16 rounds to zero.
    data = np.array([[[[0.6, 0.3]]]], "float32"), [0]
    for dtype in shortcuts.DTYPES:
        attack = fr.attacks.PGD(random_start=False, gradient_dtype=dtype)
        assert fr.evaluate(model, data, fr.Threat("linf", 0.2), attack).robust_accuracy == 0


def test_another_thread_meets_the_model_as_it_is():
    model, images = shaken(tangled()), np.ones((1, 11, 10, 3), "float32")
    expected = np.array(model(images))
    with shortcuts.fast_convolutions(model, "bfloat16"), ThreadPoolExecutor(1) as pool:
        assert np.any(np.array(model(images)) != expected)
        np.testing.assert_array_equal(pool.submit(model, images).result(), expected)
    np.testing.assert_array_equal(model(images), expected)


def test_a_model_with_a_hidden_part_is_not_taken_for_tiny():
    assert shortcuts.values_per_image(fr.models.small_cnn()) < 10_000
    outer = keras.Sequential([keras.Input((6, 6, 5)), own_call()])
    assert shortcuts.values_per_image(outer) == np.inf


def rematerialised(shape, classes):
    with keras.RematScope(mode="full"):
        first = layers.Conv2D(4, 3, strides=2, activation="relu")
    return keras.Sequential([keras.Input(shape), first, layers.Flatten(), layers.Dense(classes)])


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "network",
    [partial(fr.models.small_cnn, width=2), rematerialised],
    ids=["packed pixels", "rematerialised"],
)
def test_training_passes_give_the_weights_of_keras_own(network):
    def build():
        keras.utils.set_random_seed(0)
        return shaken(network((9, 9, 1), 3))

    data = np.random.default_rng(0).random((10, 9, 9, 1), "float32"), np.arange(10) % 3
    ours, theirs = fr.StandardTrainer(build()), build()
    for model in (ours, theirs):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(0.01), loss)
        model.fit(*data, batch_size=6, shuffle=False, verbose=0)
    for found, expected in zip(ours.model.weights, theirs.weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=expected.path)


def test_threads_may_wait_for_each_other_inside_their_scopes():
    model, both = tangled(), threading.Barrier(2, timeout=60)

    def call(_):
        with shortcuts.fast_convolutions(model, "bfloat16"):
            both.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(call, range(2)))
    assert all(layer.autocast and "call" not in vars(layer) for layer in model.layers)
