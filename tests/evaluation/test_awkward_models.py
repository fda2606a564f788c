"""Models that hide their weakness from a careless evaluation. Each has a known robust set."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import tf_freqrobust as fr
from tests import linear
from tests.wrapped import Wrapped
from tf_freqrobust import backend
from tf_freqrobust.attacks import APGD, PGD, Square, Triage
from tf_freqrobust.runner import Runner

EXACT = PGD(loss="margin", target_classes=3)


@pytest.fixture(scope="module")
def case():
    return linear.Case(count=24)


def run(case, model, *attack, **options):
    epsilon, needed = case.split()
    threat = fr.Threat("linf", epsilon)
    return fr.evaluate(model, case.data, threat, *attack, batch_size=3, **options), needed


def saturated(case, activation):
    model = linear.linear_model(case.weights * 10_000)
    model.layers[-1].activation = keras.activations.get(activation)
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda case: saturated(case, "softmax"),
        lambda case: keras.Sequential(
            [keras.Sequential([saturated(case, None), layers.Softmax()])]
        ),
        lambda case: Wrapped(saturated(case, None), after=ops.softmax),
    ],
    ids=["activation", "nested layer", "subclassed"],
)
def test_a_saturated_softmax_is_looked_through(case, build):
    result, needed = run(case, build(case), EXACT)
    np.testing.assert_array_equal(result.robust, needed > 1)
    assert "softmax" in result.notes[0]


@pytest.mark.parametrize("scale", [1e4, 1e-6])
def test_scaled_logits(case, scale):
    result, needed = run(case, linear.linear_model(case.weights * scale))
    np.testing.assert_array_equal(result.robust, needed > 1)


def test_mean_probabilities_are_attacked_by_their_logarithms(case):
    inputs = keras.Input((8, 16, 1))
    members = [linear.linear_model(case.weights * n, head=[layers.Softmax()]) for n in (1, 2)]
    model = keras.Model(inputs, layers.Average()([member(inputs) for member in members]))
    result, needed = run(case, model, EXACT)
    np.testing.assert_array_equal(result.robust, needed > 1)
    assert "logarithms" in result.notes[0]


def test_an_ensemble_that_saturates_only_on_later_images_is_refused():
    inputs, means = keras.Input((8, 8, 2)), np.eye(2)[:, None, None] * np.ones((8, 8, 1)) / 64
    members = [linear.linear_model(means * n) for n in (200, 300)]
    model = keras.Model(inputs, layers.Average()([ops.softmax(each(inputs)) for each in members]))
    images = np.array([[0.51, 0.49]] * 20 + [[0.9, 0.1]])[:, None, None] * np.ones((8, 8, 1))
    with pytest.raises(ValueError, match="exactly 0 and 1"):
        fr.evaluate(model, (images, [0] * 21), fr.Threat("linf", 0.004), PGD())


@pytest.mark.parametrize(
    ("scale", "after"),
    [
        (1, None),
        (1e4, ops.sigmoid),
        (1e4, lambda z: ops.sigmoid(z[:, 0])),
        (1, lambda z: (ops.tanh(z[:, 0] / 9) + 1) / 2),
    ],
    ids=["logit", "sigmoid", "flat sigmoid", "probability"],
)
def test_one_output(scale, after):
    case = linear.Case(classes=2, count=24)
    single = linear.linear_model(scale * (case.weights[1:] - case.weights[:1]))
    result, needed = run(case, Wrapped(single, after=after), APGD("dlr", steps=10))
    np.testing.assert_array_equal(result.robust, needed > 1)
    assert result.loss == "margin"


class Noise(layers.Layer):
    def __init__(self, deviation):
        super().__init__()
        self.deviation, self.generator = deviation, keras.random.SeedGenerator(0)

    def call(self, images):
        noise = keras.random.normal(ops.shape(images), seed=self.generator)
        return images + self.deviation * noise


def test_a_random_model_is_noticed_averaged_and_left_as_it_was(case):
    model = keras.Sequential([keras.Input((8, 16, 1)), Noise(0.005), case.model])
    before = [variable.numpy() for variable in model.variables]
    result, needed = run(case, model, EXACT)
    clear = np.abs(needed - 1) > 0.1
    np.testing.assert_array_equal(result.robust[clear], needed[clear] > 1)
    assert "random at inference" in result.notes[0]
    for variable, value in zip(model.variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)


@pytest.mark.tensorflow
@pytest.mark.parametrize("source", ["operation", "pooling", "python", "nested python"])
def test_randomness_without_a_seed_generator_is_noticed(case, rng, source):
    import tensorflow as tf

    def in_python(images):
        noisy = tf.numpy_function(lambda x: x + rng.random(), [images], tf.float32, stateful=False)
        return tf.ensure_shape(noisy, images.shape)

    def pooled(images):
        return tf.image.resize(tf.nn.fractional_max_pool(images, [1, 1.4, 1.4, 1])[0], (8, 16))

    sources = {
        "operation": lambda images: images + tf.random.uniform(()),
        "pooling": pooled,
        "python": in_python,
        "nested python": tf.function(in_python),
    }
    runner = Runner(Wrapped(case.model, sources[source]))
    assert runner.judge(case.images[:2]).draws.shape == (2, 20)


def test_batch_norm_dropout_and_mixed_precision_are_left_as_they_were(case):
    inputs = keras.Input((None, None, 1))
    features = layers.Conv2D(6, 3, dtype="mixed_bfloat16")(inputs)
    features = layers.Dropout(0.5)(layers.BatchNormalization(dtype="mixed_bfloat16")(features))
    model = keras.Model(inputs, layers.GlobalMaxPooling2D(dtype="mixed_bfloat16")(features))
    before = [variable.numpy() for variable in model.variables]
    labels = linear.outputs(model, case.images).argmax(axis=1)
    threat = fr.Threat("linf", 0.0011)
    attacked = fr.perturb(model, case.images, labels, threat, batch_size=3)
    assert np.abs(attacked - case.images).max() == pytest.approx(0.0011, rel=1e-3)
    for variable, value in zip(model.variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)


def test_nan_logits_are_never_robust(case):
    def spoil(images):  # NaN as soon as the first pixel leaves its value.
        return images + 0 * ops.sqrt(1e-6 - ops.abs(images[:, :1, :1] - 0.5))

    images = case.images.copy()
    images[1:, 0, 0] = 0.5
    data = images, linear.outputs(case.model, images).argmax(axis=1)
    result = fr.evaluate(Wrapped(case.model, spoil), data, fr.Threat("linf", 1e-4), PGD())
    assert result.correct.tolist() == [False] + [True] * 23
    assert not result.robust.any()


def test_a_change_to_the_model_is_not_hidden_by_compiled_code(case):
    model = linear.linear_model(case.weights, head=[layers.Rescaling(1)])
    assert run(case, model, PGD())[0].clean_accuracy == 1
    model.layers[-1].scale = -1
    assert run(case, model, PGD())[0].clean_accuracy == 0


@pytest.mark.parametrize(
    "before",
    [
        lambda x: ops.where(np.arange(16)[:, None] < 6, ops.round(x * 4096) / 4096, x),
        lambda x: x + 1e-3 * ops.sin(3000 * x),
    ],
    ids=["partly rounded", "rippled"],
)
@pytest.mark.slow
def test_a_misleading_gradient_that_is_not_repaired_widens_the_black_box(monkeypatch, before):
    monkeypatch.setattr("tf_freqrobust.runner.repairs.find_repairs", lambda *_: None)
    case = linear.Case(classes=10, count=64)
    model, threat = Wrapped(case.model, before), fr.Threat("linf", case.split()[0])
    triage, square = (fr.evaluate(model, case.data, threat, a) for a in (Triage(), Square()))
    assert triage.robust.sum() <= square.robust.sum()
    assert "black-box search broke" in triage.notes[0]


@pytest.mark.parametrize(
    "after",
    [
        lambda z: ops.softmax(ops.softmax(z)),
        lambda z: ops.clip(ops.softmax(z), 1e-7, 1 - 1e-7),
        lambda z: ops.reshape(ops.cast(ops.softmax(z[:, None]), "float16"), (-1, 4)),
    ],
    ids=["twice", "clipped", "cast and reshaped"],
)
def test_a_softmax_is_found_behind_later_operations(case, after):
    result, needed = run(case, Wrapped(saturated(case, None), after=after), EXACT)
    np.testing.assert_array_equal(result.robust, needed > 1)


def test_a_squash_that_does_not_give_the_outputs_is_left_alone(case):
    result, needed = run(case, Wrapped(case.model, after=lambda z: z + ops.sigmoid(0 * z)), EXACT)
    np.testing.assert_array_equal(result.robust, needed > 1)
    assert not result.notes


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "after",
    [lambda z: ops.log(ops.softmax(z) + 1e-8), lambda z: ops.log(2 * ops.softmax(z))],
    ids=["floored", "infinite"],
)
def test_flat_outputs_are_looked_through_however_alike_the_images(classes, after):
    case = linear.Case(classes=classes, count=24)
    model = Wrapped(saturated(case, None), after=after)
    (images, labels), (epsilon, needed) = case.data, case.split()
    for rows in (slice(None), labels == labels[0], slice(1)):
        result = fr.evaluate(model, (images[rows], labels[rows]), fr.Threat("linf", epsilon), EXACT)
        np.testing.assert_array_equal(result.robust, needed[rows] > 1)


@pytest.mark.parametrize("classes", [2, 4])
def test_rounding_errors_do_not_hide_flat_outputs(classes):
    def after(logits):
        """As a softmax with a fast reciprocal: uneven in its last bit, with a stray gradient."""
        uneven = 1 - 1e-7 * ops.cast(ops.arange(ops.shape(logits)[0]) % 2, "float32")[:, None]
        stray = 1e-7 * (ops.stop_gradient(logits) - logits)
        return 5 * ops.softmax(logits) * uneven + stray

    case = linear.Case(classes=classes, count=24)
    model = Wrapped(saturated(case, None), after=after)
    result, needed = run(case, model, EXACT)
    np.testing.assert_array_equal(result.robust, needed > 1)


@pytest.mark.parametrize("restrict", ["band", "gradient_band"])
@pytest.mark.parametrize("heads", [1, 2], ids=["softmax", "ensemble"])
def test_two_classes_that_ignore_a_band_are_not_taken_for_saturated(rng, restrict, heads):
    inputs = keras.Input((16, 16, 1))
    means = layers.Flatten()(layers.AveragePooling2D(8)(inputs))
    answers = [layers.Dense(2, "softmax")(means) for _ in range(heads)]
    model = keras.Model(inputs, layers.Average()(answers) if heads > 1 else answers[0])
    images = rng.uniform(0.1, 0.9, (3, 16, 16, 1)).astype("float32")[[0, 0, 1, 2]]
    data = images, linear.outputs(model, images).argmax(axis=1)
    threat = fr.Threat("linf", 0.01, **{restrict: fr.Band.parse("32-63")})
    assert fr.evaluate(model, data, threat, PGD(random_start=False)).robust_accuracy == 1


@pytest.mark.parametrize("waking", [0, 1], ids=["constant", "dead units"])
def test_a_collapsed_model_is_measured_and_headed_as_flat(case, waking):
    def after(logits):
        return waking * ops.relu(logits[:, :2] - 100) + np.array([2, 0], "float32")

    model = Wrapped(case.model, after=after)
    data = case.images[:4], [0, 0, 0, 1]
    result = fr.evaluate(model, data, fr.Threat("linf", 0.01), PGD())
    assert (result.robust_accuracy, result.restriction) == (0.75, "gradient hidden")


def test_every_measure_repairs_a_missing_gradient(case):
    model, threat = Wrapped(case.model, ops.stop_gradient), fr.Threat("linf", case.split()[0])
    curve = fr.epsilon_curve(model, case.data, threat, [threat.epsilon], EXACT)
    assert curve.values[0] == 0.5 and "BPDA" in curve.notes[0]
    logs = []
    for each in model, case.model:
        trainer = fr.StandardTrainer(each, threat)
        trainer.compile("sgd")
        logs.append(trainer.evaluate(*case.data, return_dict=True, verbose=0))
    assert logs[0] == logs[1] and 0.5 <= logs[0]["robust_accuracy"] < 0.7
    assert fr.evaluate(trainer, case.data, threat, PGD()).clean_accuracy == 1


def test_a_change_that_only_the_gradient_shows_is_not_hidden(case, tmp_path):
    model = Wrapped(case.model, ops.stop_gradient)
    assert run(case, model, EXACT, checkpoint=tmp_path / "progress.npz")[0].notes
    model.before = ops.copy
    result, needed = run(case, model, EXACT)
    np.testing.assert_array_equal(result.robust, needed > 1)
    with pytest.raises(ValueError, match="another evaluation"):
        run(case, model, EXACT, checkpoint=tmp_path / "progress.npz")


def test_an_untrained_logit_does_not_pass_for_a_probability():
    case = linear.Case(classes=2, count=24)
    model = linear.linear_model(np.zeros_like(case.weights[:1]), bias=np.array([0.5]))
    trainer = fr.StandardTrainer(model, fr.Threat("linf", case.split()[0]))
    trainer.compile("sgd")
    model.set_weights(linear.linear_model(case.weights[1:] - case.weights[:1]).get_weights())
    logs = trainer.evaluate(*case.data, return_dict=True, verbose=0)
    assert (logs["accuracy"], logs["robust_accuracy"]) == (1, 0.5)
    assert run(case, model, PGD())[0].robust_accuracy == 0.5


def test_randomness_is_noticed_behind_a_saturated_softmax(case):
    model = keras.Sequential([keras.Input((8, 16, 1)), Noise(1e-4), saturated(case, "softmax")])
    assert "random at inference" in fr.evaluate(model, case.data, fr.Threat("l2", 0)).notes[1]


@pytest.mark.tensorflow
def test_a_model_that_learns_at_inference_is_refused_and_left_as_it_was(case):
    norm = layers.BatchNormalization()
    norm.build((None, 4))
    model = Wrapped(case.model, after=lambda z: norm(z, training=True))
    model.norm = norm
    model(case.images)
    before = norm.moving_mean.numpy()
    with pytest.raises(ValueError, match="training=True"):
        run(case, model, PGD())
    np.testing.assert_array_equal(norm.moving_mean.numpy(), before)


def test_models_that_cannot_work_are_refused(case):
    with pytest.raises(ValueError, match="Name the one that holds the class scores"):
        run(case, Wrapped(case.model, after=lambda z: {"a": z, "b": z}))
    with pytest.raises(ValueError, match="must be a Keras model"):
        run(case, "model.keras")


@pytest.mark.tensorflow
@pytest.mark.skipif(backend.has_accelerator(), reason="only oneDNN minds")
def test_no_image_goes_through_the_model_alone(case):
    def batch_size_as_pixels(images):
        return 0 * images + ops.cast(ops.shape(images)[0], "float32")

    model = Wrapped(layers.Flatten(), batch_size_as_pixels)
    assert Runner(model, batch_size=4).judge(case.images[:5]).logits[:, 0].tolist() == [4] * 4 + [2]
