"""What holds for every attack, on a model that is not linear."""

import dataclasses

import keras
import numpy as np
import pytest
import scipy.special

import tf_freqrobust as fr
from tests import linear
from tf_freqrobust import Band, Threat
from tf_freqrobust.attacks import APGD, FAB, FGSM, PGD, Attack, Square, Triage, losses
from tf_freqrobust.classifier import Classifier

ATTACKS = [FGSM(), PGD(relative_step=3), APGD(steps=12), FAB(8, 2), Square(200, 0.05), Triage()]


@pytest.fixture(scope="module")
def net():
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 40, 1)),
            keras.layers.Rescaling(8, -4),
            keras.layers.Conv2D(4, 3, strides=2, activation="tanh"),
            keras.layers.Flatten(),
            keras.layers.Dense(5),
        ]
    )
    images = np.random.default_rng(0).uniform(-0.2, 1.2, (21, 8, 40, 1)).clip(0, 1).astype("f")
    images[0], images[1] = 0, 1
    labels = linear.outputs(model, images).argmax(axis=1)
    labels[2] = (labels[2] + 1) % 5
    return model, images, labels


@pytest.mark.parametrize("attack", ATTACKS, ids=str)
@pytest.mark.parametrize("threat", [Threat("linf", 0.008), Threat("l2", 0.1)], ids=["linf", "l2"])
def test_images_are_in_the_threat_and_bear_out_the_result(net, attack, threat):
    model, images, labels = net
    attacked = fr.perturb(model, images, labels, threat, attack, batch_size=8)
    assert linear.norms(attacked - images, threat.norm).max() <= threat.epsilon * (1 + 1e-4)
    assert 0 <= attacked.min() <= attacked.max() <= 1
    np.testing.assert_array_equal(attacked[2], images[2])

    result = fr.evaluate(model, (images, labels), threat, attack, batch_size=8)
    np.testing.assert_array_equal(
        result.robust, linear.outputs(model, attacked).argmax(1) == labels
    )
    assert 0 < result.robust.sum() < result.correct.sum() == 20
    assert sum(stage.broken for stage in result.stages) == 20 - result.robust.sum()

    in_pairs = fr.evaluate(model, (images, labels), threat, attack, batch_size=2)
    np.testing.assert_array_equal(in_pairs.robust, result.robust)
    assert in_pairs.gradient_passes == pytest.approx(result.gradient_passes, rel=0.05)
    np.testing.assert_array_equal(
        fr.perturb(model, images, labels, Threat("l2", 0), attack), images
    )


@pytest.mark.slow
@pytest.mark.parametrize("attack", ATTACKS, ids=str)
@pytest.mark.parametrize(
    "threat",
    [
        Threat("linf", 0.02, band=Band.parse("16-40")),
        Threat("l2", 0.2, band=Band.radial(2, 9)),
        Threat("l2", 0.2, gradient_band=Band.parse("16-40")),
    ],
    ids=["band", "ring", "gradient_band"],
)
def test_every_attack_honours_the_band_under_xla(net, attack, threat):
    model, images, _ = net
    images = 0.3 + 0.4 * images[3:11]
    labels = linear.outputs(model, images).argmax(axis=1)
    delta = (
        fr.perturb(model, images, labels, threat, attack, jit_compile=True, batch_size=1) - images
    )
    assert 0 < linear.norms(delta, threat.norm).max() <= threat.epsilon * (1 + 1e-4)
    np.testing.assert_allclose(
        (threat.band or threat.gradient_band).filter(delta), delta, atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("attack", ATTACKS, ids=str)
@pytest.mark.parametrize("threat", [Threat("linf", 0.008), Threat("l2", 0.1)], ids=["linf", "l2"])
def test_xla_gives_the_same_verdicts(net, attack, threat):
    plain, compiled = (
        fr.evaluate(net[0], net[1:], threat, attack, jit_compile=xla, batch_size=2).robust
        for xla in (False, True)
    )
    np.testing.assert_array_equal(plain, compiled)


def test_restarts_only_help_and_survivors_come_back_at_their_highest_loss(net):
    model, images, labels = net

    def loss(attack):
        attacked = fr.perturb(model, images, labels, Threat("linf", 0.008), attack, batch_size=8)
        logits = linear.outputs(model, attacked)
        losses = -scipy.special.log_softmax(logits, axis=1)[np.arange(21), labels]
        return np.where(logits.argmax(axis=1) == labels, losses, 99)

    short = PGD(steps=1, relative_step=0.5)
    once, more, longer = (
        loss(short),
        loss(dataclasses.replace(short, restarts=4)),
        loss(PGD(6, 0.5)),
    )
    assert (more >= once - 1e-6).all() and (more > once + 1e-4).any()
    assert (longer >= once - 1e-6).all()


def test_work_stops_on_broken_examples(net):
    result = fr.evaluate(net[0], net[1:], Threat("linf", 0.3), PGD(steps=100), batch_size=8)
    assert result.robust_accuracy == 0
    assert result.gradient_passes <= 20 * 4


def test_an_attack_of_the_users_own_cannot_cheat(net):
    model, images, labels = net

    @dataclasses.dataclass
    class Cheat(Attack):
        size: float

        def run(self, search):
            search.submit(search.survivors, self.size * (1 - 2 * images[search.survivors]))

    attacked = fr.perturb(model, images, labels, Threat("linf", 0.01), Cheat(1), batch_size=8)
    assert np.abs(attacked - images).max() == pytest.approx(0.01, rel=1e-4)
    with pytest.raises(ValueError, match="submitted NaN"):
        fr.evaluate(model, (images, labels), Threat("linf", 0.01), Cheat(np.nan), batch_size=8)


@pytest.mark.slow
def test_triage_is_not_put_off_where_its_short_runs_overshoot():
    """On these networks a full step gains nearly nothing, though 30 shorter ones break through."""
    images = fr.data.load("sample").subset(2).arrays()[0][:, 6:22, 6:22].repeat(3, axis=-1)
    model = fr.models.wide_resnet((16, 16, 3), width=4, depth=10)
    for seed in (54, 146, 284):
        rng = np.random.default_rng(seed)
        for kernel in (layer.kernel for layer in model.layers if hasattr(layer, "kernel")):
            fan_out = np.prod(kernel.shape) / kernel.shape[-2]
            kernel.assign(rng.normal(0, (2 / fan_out) ** 0.5, kernel.shape))
        result = fr.evaluate(model, (images, np.argmax(model(images), 1)), Threat("linf", 0.9))
        assert not result.robust.any()
        assert {stage.name: stage.broken for stage in result.stages}["Long runs"] == 1


@pytest.mark.parametrize("restriction", ["band", "gradient_band"])
def test_an_attack_of_ones_own_gets_gradients_in_the_band(restriction):
    case, band, seen = linear.Case(classes=2, count=8), Band.parse("3-20"), []

    class Look(Attack):
        def run(self, search):
            rows = search.survivors
            seen.append(search.gradients(rows, np.zeros_like(search.images[rows])))

    for threat in (Threat("linf", 0.01), Threat("linf", 0.01, **{restriction: band})):
        fr.perturb(case.model, *case.data, threat, Look())
    np.testing.assert_allclose(seen[1], band.filter(seen[0]), atol=1e-5)


@pytest.mark.parametrize("slip", ["returned a value", "submitted images"])
def test_an_attack_that_hands_in_images_is_refused(slip):
    class Slip(Attack):
        def run(self, search):
            rows = search.survivors.tolist()
            found = search.images[rows] + search.random_starts(rows)
            return found if slip == "returned a value" else search.submit(rows, found)

    case = linear.Case(classes=2, count=8)
    with pytest.raises(ValueError, match=slip):
        fr.evaluate(case.model, case.data, Threat("linf", 0.01), Slip())


@pytest.mark.tensorflow
@pytest.mark.parametrize(("norm", "order", "epsilon"), [("linf", np.inf, 0.03), ("l2", 2, 0.5)])
def test_the_trainers_pgd_is_cleverhans_pgd(net, norm, order, epsilon):
    from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

    model, images, labels = net
    theirs = projected_gradient_descent(
        model, images, epsilon, epsilon / 4, 10, order, clip_min=0.0, clip_max=1.0, y=labels
    )
    ours = PGD(random_start=False).ascend(
        Classifier(model),
        Threat(norm, epsilon).geometry(),
        images,
        losses.cross_entropy_odds(labels),
        seed=None,
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.tensorflow
def test_cleverhans_attacks_are_held_to_the_threat():
    from cleverhans.tf2.attacks import (
        basic_iterative_method,
        fast_gradient_method,
        momentum_iterative_method,
    )

    from tf_freqrobust.attacks import CleverHans

    case = linear.Case(classes=2, count=12)
    epsilon, needed = case.split()
    threat = Threat("linf", epsilon, value_range=(0, 255))
    head = [keras.layers.Softmax()]
    model = linear.linear_model(case.weights / 255, -case.weights.sum((1, 2, 3)) / 2, head)
    iterative = {"eps_iter": epsilon / 2, "nb_iter": 3}
    for attack in [
        CleverHans(fast_gradient_method.fast_gradient_method),
        CleverHans(basic_iterative_method.basic_iterative_method, **iterative),
        CleverHans(momentum_iterative_method.momentum_iterative_method, **iterative),
    ]:
        result = fr.evaluate(model, (255 * case.images, case.labels), threat, attack)
        np.testing.assert_array_equal(result.robust, needed > 1)
        assert result.gradient_passes >= 12

    unbounded = CleverHans(lambda model_fn, x: 1 - x)
    band = Band.parse("0-31")
    delta = (
        fr.perturb(case.model, *case.data, Threat("l2", 0.01, band=band), unbounded) - case.images
    )
    assert linear.norms(delta, "l2").max() == pytest.approx(0.01, rel=1e-3)
    np.testing.assert_allclose(linear.band_filter(delta, band), delta, atol=1e-6)
    with pytest.raises(ValueError, match="come from the threat"):
        CleverHans(fast_gradient_method.fast_gradient_method, eps=0.5)


@pytest.mark.once
@pytest.mark.parametrize(
    "make",
    [
        lambda: PGD(steps=0),
        lambda: PGD(relative_step=-1),
        lambda: PGD(restarts=0),
        lambda: APGD(loss="hinge"),
        lambda: FAB(target_classes=0),
        lambda: Square(queries=1.5),
        lambda: Triage(effort=0),
    ],
)
def test_bad_settings(make):
    with pytest.raises(ValueError, match="must be"):
        make()


def test_n_fgsm_is_refused_as_a_measure(net):
    with pytest.raises(ValueError, match="training only"):
        fr.evaluate(net[0], net[1:], Threat("linf", 0.1), FGSM.noisy(), batch_size=8)
