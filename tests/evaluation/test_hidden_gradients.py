"""Models whose gradient is missing or misleading. Each hides a linear model, whose robust set is
known in closed form."""

import keras
import numpy as np
import pytest
import scipy.special
from keras import layers, ops

import tf_freqrobust as fr
from tests import linear
from tests.wrapped import Wrapped, in_numpy
from tf_freqrobust.attacks import PGD, AutoAttack, Triage
from tf_freqrobust.errors import NotApplicable
from tf_freqrobust.runner import Runner

EXACT = PGD(loss="margin", target_classes=3)
SHAPE = (8, 16, 1)


@pytest.fixture(scope="module")
def case():
    return linear.Case(count=24)


def run(case, model, attack=EXACT, **options):
    epsilon, needed = case.split()
    return fr.evaluate(model, case.data, fr.Threat("linf", epsilon), attack, **options), needed


def assert_as_the_bare_model(result, needed, tolerance=0.1):
    clear = np.abs(needed - 1) > tolerance
    np.testing.assert_array_equal(result.robust[clear], needed[clear] > 1)
    assert result.restriction is None


def sawtooth(logits):
    top = ops.top_k(logits, 2)[0]
    lead = top[:, :1] - top[:, 1:]
    return logits + ops.one_hot(ops.argmax(logits, 1), 4) * (2 * ops.floor(lead) + 2 - 2 * lead)


@ops.custom_gradient
def reverse_gradient(images):
    def backward(*arguments, upstream=None):
        return -(arguments[-1] if upstream is None else upstream)

    return ops.copy(images), backward


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


BEFORE = {
    "integer arithmetic": lambda x: ops.cast(ops.cast(x * 8192, "int32") // 2, "float32") / 4096,
    "numpy": in_numpy(np.copy),
    "ripple": lambda x: x + 1e-4 * ops.sin(1e6 * x),
    "stop_gradient": slow(ops.stop_gradient),
    "rounding": slow(lambda x: ops.round(x * 4096) / 4096),
    "half rounded": slow(
        lambda x: ops.where(np.arange(16)[:, None] < 6, ops.round(x * 4096) / 4096, x)
    ),
    "half stopped": slow(lambda x: ops.concatenate([x[:, :2], ops.stop_gradient(x[:, 2:])], 1)),
    "lookup table": slow(
        lambda x: ops.take(np.linspace(0, 1, 4097, dtype="float32"), ops.cast(x * 4096, "int32"))
    ),
    "steep stairs": slow(
        lambda x: ops.mean(
            ops.sigmoid(1e6 * (x - np.linspace(0, 1, 2048, dtype="float32"))), -1, True
        )
    ),
    "reversed": slow(lambda x: 2 * ops.stop_gradient(x) - x),
    "custom gradient": slow(reverse_gradient),
    "inverted in numpy": slow(lambda x: 1 - in_numpy(lambda a: 1 - a)(x)),
    "flipped in numpy": slow(lambda x: ops.flip(in_numpy(lambda a: a[:, :, ::-1])(x), 2)),
    "shrunk in numpy": slow(
        lambda x: in_numpy(lambda a: a[:, ::2], SHAPE)(ops.repeat(x, 2, axis=1))
    ),
    "thermometer": slow(
        lambda x: ops.mean(
            ops.cast(x > np.linspace(0, 1, 2048, dtype="float32"), "float32"), -1, True
        )
    ),
}
AFTER = {
    "sawtooth": sawtooth,
    "log of a confident softmax": lambda z: ops.log(ops.softmax(100 * z)),
    "floored log": slow(lambda z: ops.log(ops.softmax(1e4 * z) + 1e-7)),
    "percent": slow(lambda z: 100 * ops.softmax(1e4 * z)),
    "two decimals": slow(lambda z: ops.round(100 * ops.softmax(z)) / 100),
    "integer scores": slow(lambda z: ops.cast(255 * ops.softmax(z), "uint8")),
    "label only": slow(lambda z: ops.one_hot(ops.argmax(z, 1), 4)),
    "mean of softmaxes": slow(lambda z: (ops.softmax(1e4 * z) + ops.softmax(2e4 * z)) / 2),
    "softmax in numpy": slow(in_numpy(lambda z: scipy.special.softmax(1e4 * z, axis=1))),
}


@pytest.mark.parametrize("before", BEFORE.values(), ids=BEFORE)
def test_a_step_before_the_model_is_passed_through(case, before):
    result, needed = run(case, Wrapped(case.model, before))
    assert_as_the_bare_model(result, needed)
    assert "passed straight through" in result.notes[0] and "'wrapped" in result.notes[0]


@pytest.mark.parametrize("after", AFTER.values(), ids=AFTER)
def test_the_logits_behind_a_head_are_attacked(case, after):
    result, needed = run(case, Wrapped(case.model, after=after))
    assert_as_the_bare_model(result, needed)
    assert "logits" in result.notes[0]


def test_a_head_that_moves_the_boundary_is_not_skipped(case):
    prior = np.array([1, 30, 1, 1], "float32")
    model = Wrapped(case.model, after=lambda z: ops.softmax(z) * prior)
    shifted = linear.outputs(case.model, case.images) + np.log(prior)
    needed = linear.breaking_epsilons(case.weights, shifted, "linf")
    threat = fr.Threat("linf", float(np.median(needed)))
    result = fr.evaluate(model, (case.images, shifted.argmax(1)), threat, EXACT)
    assert_as_the_bare_model(result, needed / threat.epsilon)


class QuantisedDense(layers.Layer):
    """Rounds between its own two matrix products, so no layer's edge lies at the rounding."""

    def __init__(self, weights):
        super().__init__(name="quantised")
        self.table = weights.reshape(len(weights), -1).T

    def call(self, images):
        hidden = ops.matmul(ops.reshape(images - 0.5, (-1, len(self.table))), self.table)
        return ops.matmul(ops.round(hidden * 256) / 256, np.eye(4, dtype="float32"))


def test_triage_repairs_the_inside_of_a_nested_layer_at_the_bare_models_cost(case):
    model = keras.Sequential([keras.Input(SHAPE), keras.Sequential([QuantisedDense(case.weights)])])
    (result, needed), (bare, _) = run(case, model, Triage()), run(case, case.model, Triage())
    assert_as_the_bare_model(result, needed)
    assert "layer 'quantised'" in result.notes[0]
    assert result.gradient_passes < 1.5 * bare.gradient_passes
    assert result.forward_passes < 1.5 * bare.forward_passes


@pytest.mark.tensorflow
def test_the_inside_of_a_saved_model_is_repaired(case, tmp_path):
    hidden = Wrapped(case.model, BEFORE["integer arithmetic"], lambda z: ops.softmax(1e4 * z))
    images = keras.Input(SHAPE)
    keras.Model(images, hidden(images)).export(tmp_path / "saved", verbose=False)
    model = keras.Sequential([keras.Input(SHAPE), layers.TFSMLayer(tmp_path / "saved")])
    assert_as_the_bare_model(*run(case, model))


class Ensemble(keras.Model):
    def __init__(self, members, combine):
        super().__init__()
        self.members, self.combine = members, combine

    def call(self, images):
        return self.combine([member(images) for member in self.members])


def vote(logits):
    return sum(ops.one_hot(ops.argmax(each, 1), each.shape[1]) for each in logits)


@pytest.mark.parametrize(
    "combine",
    [vote, lambda logits: layers.Maximum()([ops.softmax(each) for each in logits])],
    ids=["vote", "maximum"],
)
def test_the_whole_ensemble_is_attacked(combine):
    # Each member looks at its own third of the pixels, so breaking one does nothing to the others.
    case = linear.Case(classes=2, shape=(6, 16, 1), count=48)
    thirds = [np.abs(case.weights) * (np.arange(6) // 2 == n)[:, None, None] for n in range(3)]
    members = [linear.linear_model(w * np.array([-1, 1])[:, None, None, None]) for w in thirds]
    model, images = Ensemble(members, combine), case.images + 0.03
    # Every member rises with every pixel, so darkening them all is the best attack.
    expected = linear.outputs(model, images - 0.03).argmax(1) == 1
    expected &= linear.outputs(model, images).argmax(1) == 1
    result = fr.evaluate(model, (images, np.ones(48)), fr.Threat("linf", 0.03), allow_chance=True)
    assert 5 < expected.sum() < result.correct.sum() - 5
    np.testing.assert_array_equal(result.robust, expected)


def opaque(case):
    """The linear model in NumPy, as a runtime for quantised models would hold it."""
    table = case.weights.reshape(4, -1).T
    return Wrapped(
        layers.Identity(), in_numpy(lambda x: (x - 0.5).reshape(len(x), -1) @ table, (4,))
    )


@pytest.mark.parametrize("attack", [PGD(), slow(Triage())], ids=str)
def test_without_any_gradient_the_figure_is_black_box_only(case, attack):
    result, needed = run(case, opaque(case), attack)
    assert not result.robust[needed < 0.9].any()
    assert result.forward_passes >= 5000 * result.robust.sum() > 0
    for shown in result.heading, result.per_class().heading, result.to_csv():
        assert "black-box only" in shown


def test_sweeps_and_trainers_refuse_a_model_without_any_gradient(case):
    model, threat = opaque(case), fr.Threat("linf", 0.01)
    model.inner = layers.Dense(4, kernel_initializer="identity")
    for analysis in fr.analysis.vulnerability, fr.analysis.noise_gradients:
        with pytest.raises(NotApplicable, match=rf"layer '{model.name}'.*surrogate"):
            analysis(model, case.data, threat)
    trainer = fr.FreeTrainer(model, threat)
    trainer.compile("sgd")
    with pytest.raises(ValueError, match=rf"layer '{model.name}'.*Keras' operations"):
        trainer.fit(*case.data, verbose=0)


@pytest.mark.parametrize("part", ["numpy", slow("comparison")])
def test_a_part_without_a_gradient_heads_the_figure_and_stops_training(case, part):
    other, convolutions = linear.Case(seed=1).model, [layers.Conv2D(1, 1) for _ in range(2)]

    def scores(images):
        if part == "numpy":
            return opaque(case).before(images) + 1e-3 * other(images)
        first, second = (convolve(images - 0.5) for convolve in convolutions)
        return case.model(images + 1e-3 * ops.cast(first > second, "float32"))

    model = Wrapped(layers.Identity(), after=scores)
    model.parts = [case.model, other, *convolutions]
    result, _ = run(case, model, PGD(2), allow_chance=True)
    assert result.restriction in ("gradient hidden", "black-box only")
    trainer = fr.AdversarialTrainer(model, fr.Threat("linf", 0.01))
    trainer.compile("sgd")
    with pytest.raises(ValueError, match="needs a gradient"):
        trainer.fit(*case.data, verbose=0)


def test_a_surrogate_never_displaces_a_better_gradient(case):
    loose = linear.linear_model(case.weights + 1.5 * linear.Case(seed=1).weights)
    assert_as_the_bare_model(*run(case, case.model, surrogate=loose), tolerance=0)


def test_progress_is_not_reused_for_a_function_whose_answers_have_changed(tmp_path):
    case = linear.Case(count=8)

    def function(images):
        return case.model(images)

    run(case, function, PGD(1), checkpoint=tmp_path / "progress.npz")
    case.model.set_weights([-weight for weight in case.model.get_weights()])
    with pytest.raises(ValueError, match="another evaluation"):
        run(case, function, PGD(1), checkpoint=tmp_path / "progress.npz")


def test_a_surrogate_lends_its_gradient_and_never_judges(case):
    # It has the model's gradient, but is sure of another class on every image.
    surrogate = linear.linear_model(case.weights, bias=np.array([0, 0, 0, 50.0]))
    model = opaque(case)
    result, needed = run(case, model, Triage(), surrogate=surrogate)
    assert_as_the_bare_model(result, needed, tolerance=0)
    assert result.clean_accuracy == 1 and "surrogate" in result.notes[0]
    threat, options = fr.Threat("l2", case.split("l2")[0]), {"bands": fr.Band.split(2)}
    found = fr.analysis.band_vulnerability(
        model, case.data, threat, EXACT, surrogate=surrogate, **options
    )
    bare = fr.analysis.band_vulnerability(case.model, case.data, threat, EXACT, **options)
    np.testing.assert_array_equal(found.values, bare.values)


def test_a_useless_surrogate_is_not_trusted(case):
    unrelated = linear.Case(seed=1).model
    with pytest.warns(RuntimeWarning, match="only a black-box search"):
        fr.perturb(opaque(case), *case.data, fr.Threat("linf", 0.5), surrogate=unrelated)
    with pytest.raises(ValueError, match="model's 4 classes"):
        run(case, opaque(case), surrogate=linear.Case(classes=3).model)


@pytest.mark.slow
@pytest.mark.parametrize(
    "hide", [{"before": ops.stop_gradient}, {"after": sawtooth}], ids=["before", "after"]
)
def test_autoattack_repairs_nothing_and_says_that_it_overstates(case, hide):
    result, _ = run(case, Wrapped(case.model, **hide), AutoAttack())
    assert "gradient hidden" in result.heading
    assert "overstates" in result.notes[-1] or "overstates" in result.notes[-2]
    assert not any("BPDA" in note for note in result.notes)
    assert run(case, case.model, AutoAttack())[0].restriction is None


def integer_model(case, dtype="uint8"):
    return keras.Sequential(
        [keras.Input(SHAPE, dtype=dtype), layers.Rescaling(1 / 255), case.model]
    )


@pytest.mark.parametrize(("norm", "levels"), [("linf", 3.7), ("l2", 9.0), slow("l2", 40.0)])
def test_a_model_of_integers_is_attacked_with_integers_inside_the_ball(case, norm, levels):
    images = np.round(case.images * 255).astype("uint8")
    model, threat = integer_model(case), fr.Threat(norm, levels / 255, value_range=(0, 255))
    logits = linear.outputs(model, images)
    labels = logits.argmax(1)
    attacked = fr.perturb(model, images, labels, threat, EXACT)
    np.testing.assert_array_equal(attacked, np.round(attacked))
    sizes = linear.norms(attacked - images, norm)
    reach = 3 if norm == "linf" else levels
    assert sizes.max() <= reach and np.median(sizes) > 0.9 * reach
    needed = 255 * linear.breaking_epsilons(case.weights, logits, norm) / reach
    broken = linear.outputs(model, attacked.astype("uint8")).argmax(1) != labels
    assert broken[needed < 0.85].all() and not broken[needed > 1].any() and broken.any()


def test_integer_models_get_a_fitting_range_and_a_word_on_tiny_threats(case):
    with pytest.raises(ValueError, match=r"uint8.*value_range=\(0, 255\)"):
        run(case, integer_model(case))
    data = np.round(case.images * 255), case.labels
    result = fr.evaluate(integer_model(case), data, fr.Threat("linf", 0.002, value_range=(0, 255)))
    assert result.robust_accuracy == result.clean_accuracy and "less than one" in result.notes[-1]


def test_trainers_keep_wide_integers_and_refuse_a_threat_under_one_step(case):
    front = [keras.Input(SHAPE, dtype="uint16"), layers.Rescaling(1 / 65535)]
    model, data = (
        keras.Sequential([*front, case.model]),
        (np.round(case.images * 65535), case.labels),
    )
    trainer = fr.StandardTrainer(model)
    trainer.compile("sgd")
    assert trainer.evaluate(*data, return_dict=True, verbose=0)["accuracy"] == 1
    with pytest.raises(ValueError, match="less than one step"):
        fr.attack_batch(model, *data, fr.Threat("linf", 1e-6, value_range=(0, 65535)))


def test_sweeps_give_the_bare_models_values(case):
    threat = fr.Threat("linf", 6 * case.split()[0])
    found, bare = (
        fr.analysis.vulnerability(model, case.data, threat, PGD(1, 2))
        for model in (Wrapped(case.model, ops.stop_gradient), case.model)
    )
    np.testing.assert_array_equal(found.values, bare.values)
    assert bare.values.max() < bare.baseline and "BPDA" in found.notes[0]


def test_an_attack_of_ones_own_gets_the_repaired_gradient():
    class OneStep(fr.attacks.Attack):
        def run(self, search):
            rows = search.survivors
            gradients = search.gradients(rows, np.zeros_like(search.images[rows]))
            search.submit(rows, search.threat.radius * np.sign(gradients))

    case = linear.Case(classes=2, count=24)
    attacks = [OneStep()]
    if keras.backend.backend() == "tensorflow":
        from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method

        attacks.append(fr.attacks.CleverHans(fast_gradient_method))
    model = Wrapped(case.model, in_numpy(np.copy), lambda z: 100 * ops.softmax(1e4 * z))
    for attack in attacks:
        result, needed = run(case, model, attack)
        assert_as_the_bare_model(result, needed, tolerance=0)
        assert "BPDA" in result.notes[1]


TRAINERS = {
    "pgd": lambda model, threat: fr.AdversarialTrainer(model, threat, PGD(2, 0.5, False)),
    "free": lambda model, threat: fr.FreeTrainer(model, threat, replays=2),
}


@pytest.mark.parametrize("wrap", TRAINERS.values(), ids=TRAINERS)
def test_a_model_of_integers_trains_as_the_float_model_does(wrap):
    def trained(dtype, wrap):
        case = linear.Case(count=16)
        model = integer_model(case, dtype)
        trainer = wrap(model, fr.Threat("linf", 8 / 255, value_range=(0, 255)))
        trainer.compile(keras.optimizers.SGD(0.05))
        trainer.fit(np.round(255 * case.images), case.labels, 8, shuffle=False, verbose=0)
        return model.get_weights()[0]

    integers, floats = trained("uint8", wrap), trained("float32", wrap)
    plain = trained("float32", fr.StandardTrainer)
    assert np.linalg.norm(integers - floats) < 0.2 * np.linalg.norm(plain - floats)


@pytest.mark.slow
def test_trades_trains_through_a_stopped_gradient_as_without_it():
    weights = []
    for before in ops.stop_gradient, None:
        case = linear.Case(count=16)
        model = Wrapped(case.model, before)
        trainer = fr.TradesTrainer(model, fr.Threat("linf", 0.03), attack=PGD(2, 1), seed=0)
        trainer.compile(keras.optimizers.SGD(0.05))
        trainer.fit(*case.data, 8, shuffle=False, verbose=0)
        weights.append(case.model.get_weights()[0])
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_a_weight_that_is_not_a_number_is_refused_by_name(case):
    weights = case.weights.copy()
    weights[0, 0, 0] = np.nan
    model = linear.linear_model(weights, bias=np.zeros(4))
    with pytest.raises(ValueError, match=f"{model.layers[-1].name}/kernel holds NaN"):
        run(case, model)


def test_a_sigmoid_for_each_class_is_called_that(case):
    result, needed = run(case, Wrapped(case.model, after=ops.sigmoid))
    assert_as_the_bare_model(result, needed)
    assert "a sigmoid for each class" in result.notes[0]


class Settings:
    def __init__(self):
        self.hide = False


@pytest.mark.parametrize("kind", ["dict", slow("array"), slow("object")])
def test_an_attribute_that_changes_only_the_gradient_is_never_stale(case, tmp_path, kind):
    class Switched(layers.Layer):
        def call(self, images):
            hide = self.state.hide if kind == "object" else self.state[0]
            return ops.stop_gradient(images) if hide else images

    switch = Switched()
    switch.state = {"dict": {0: False}, "array": np.zeros(1), "object": Settings()}[kind]
    model, progress = Wrapped(case.model, switch), tmp_path / "progress.npz"
    assert not run(case, model, checkpoint=progress)[0].notes
    if kind == "object":
        switch.state.hide = True
    else:
        switch.state[0] = True
    assert "BPDA" in run(case, model)[0].notes[0]
    with pytest.raises(ValueError, match="another evaluation"):
        run(case, model, checkpoint=progress)


@pytest.mark.tensorflow
@pytest.mark.parametrize("step", ["bicubic", slow("nearest"), slow("jpeg")])
def test_what_xla_cannot_compile_runs_without_it(case, monkeypatch, step):
    import tensorflow as tf

    def jpeg(images):
        coded = tf.map_fn(lambda image: tf.image.adjust_jpeg_quality(image, 100), images)
        return tf.ensure_shape(coded, images.shape)

    monkeypatch.setattr("tf_freqrobust.backend.tensorflow.has_accelerator", lambda: True)
    before = jpeg if step == "jpeg" else layers.Resizing(8, 16, interpolation=step)
    model = Wrapped(linear.linear_model(case.weights), before)
    result, needed = run(case, model)
    assert result.robust.sum() <= np.sum(needed > 1) + 2  # JPEG moves the images a little.
    trainer = fr.AdversarialTrainer(model, fr.Threat("linf", 0.01), PGD(1))
    trainer.compile("sgd")
    trainer.jit_compile = True  # As Keras chooses where there is a GPU.
    assert np.isfinite(trainer.fit(*case.data, verbose=0).history["loss"][0])


def test_an_ordinary_network_is_examined_by_forward_passes_alone(monkeypatch):
    images = keras.Input((8, 8, 3))
    x = layers.BatchNormalization()(layers.Conv2D(4, 3)(layers.RandomFlip()(images)))
    for activation in ("relu", "gelu", "silu", "leaky_relu", "hard_silu"):
        x = layers.Activation(activation)(x)
    x = layers.Reshape((-1, 4))(layers.LayerNormalization()(layers.MaxPooling2D()(x)))
    x = layers.Flatten()(x + layers.MultiHeadAttention(2, 2)(x, x))
    model = keras.Model(images, layers.Dense(3, "softmax")(x))
    monkeypatch.delattr("tf_freqrobust.backend.input_gradient")
    runner = Runner(model, threat=fr.Threat("linf", 8 / 255))
    found = runner.examine(np.random.default_rng(0).random((4, 8, 8, 3)))
    assert found.gradient.routes == (found.classifier,)
