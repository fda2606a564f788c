"""On a linear model, the right answer is known."""

import numpy as np
import pytest

import tf_freqrobust as fr
from tests import linear
from tf_freqrobust import Band, BandMix, Threat
from tf_freqrobust.attacks import APGD, FAB, FGSM, PGD, AutoAttack, Square, Triage

EPSILON = 0.01


@pytest.fixture(scope="module")
def unbreakable():
    """A two-class model too sure to break, its images, and the loss's gradient."""
    rng = np.random.default_rng(1)
    weights = rng.normal(size=(2, 16, 16, 2)).astype("float32")
    model = linear.linear_model(weights, bias=np.array([500, 0]))
    images = rng.uniform(0.3, 0.7, (3, 16, 16, 2)).astype("float32")

    def attacked(threat, attack):
        return fr.perturb(model, images, [0, 0, 0], threat, attack) - images

    return attacked, weights[1] - weights[0]


def band_sign(gradient, indices):
    return np.sign(linear.band_filter(gradient[None], indices))


def test_equations_8_and_9(unbreakable):
    attacked, gradient = unbreakable
    delta = attacked(Threat("linf", EPSILON, gradient_band=Band.parse("16-31")), FGSM())
    np.testing.assert_allclose(delta[:1], EPSILON * band_sign(gradient, range(16, 32)), atol=1e-7)
    filtered = linear.band_filter(gradient[None], range(16, 32))
    delta = attacked(Threat("l2", 0.5, gradient_band=Band.parse("16-31")), FGSM())
    np.testing.assert_allclose(delta[:1], 0.5 * filtered / np.linalg.norm(filtered), atol=1e-6)


@pytest.mark.parametrize("favor", ["low", "high"])
def test_equation_21(unbreakable, favor):
    attacked, gradient = unbreakable
    weights = [1, 1 / 2, 1 / 3, 1 / 4][:: 1 if favor == "low" else -1]
    step = sum(w * band_sign(gradient, range(16 * i, 16 * i + 16)) for i, w in enumerate(weights))
    delta = attacked(Threat("linf", EPSILON, gradient_band=BandMix.unequal(favor)), FGSM())
    np.testing.assert_allclose(delta[:1], EPSILON * step.clip(-1, 1), atol=1e-7)


def test_equation_23(unbreakable):
    attacked, gradient = unbreakable
    step = 0.3 * band_sign(gradient, range(32)) + 0.7 * band_sign(gradient, range(32, 64))
    delta = attacked(Threat("linf", EPSILON, gradient_band=BandMix.low_high(0.3)), FGSM())
    np.testing.assert_allclose(delta[:1], EPSILON * step, atol=1e-7)


@pytest.mark.parametrize("band", ["0-15", "16-31", "48-63", "0-31", "7", "3,9,20,40"])
def test_default_pgd_reaches_the_linear_programmes_optimum(unbreakable, band):
    attacked, gradient = unbreakable
    band = Band.parse(band)
    delta = attacked(Threat("linf", EPSILON, band=band), PGD())
    optimum = EPSILON * linear.best_gain(gradient, "linf", band)
    assert (delta * gradient).sum(axis=(1, 2, 3)).min() >= 0.99 * optimum
    assert np.abs(delta).max() <= EPSILON + 1e-7
    np.testing.assert_allclose(linear.band_filter(delta, band), delta, atol=2e-7)


def test_pgd_in_a_ring_reaches_the_optimum(unbreakable):
    import scipy.optimize

    attacked, gradient = unbreakable
    band = Band.radial(2, 5)
    delta = attacked(Threat("linf", EPSILON, band=band), PGD())
    matrix = np.reshape(band.filter(np.eye(256).reshape(256, 16, 16, 1)), (256, 256))
    values, vectors = np.linalg.eigh(matrix.astype(float))
    basis = vectors[:, values > 0.5]
    limits = {"A_ub": np.vstack([basis, -basis]), "b_ub": np.ones(512), "bounds": (None, None)}
    channels = gradient.reshape(256, 2).T
    optimum = -sum(scipy.optimize.linprog(-g @ basis, **limits).fun for g in channels)
    assert (delta * gradient).sum(axis=(1, 2, 3)).min() >= 0.99 * EPSILON * optimum
    np.testing.assert_allclose(band.filter(delta), delta, atol=2e-7)


@pytest.fixture(scope="module")
def case():
    return linear.Case()


@pytest.mark.parametrize(
    "attack",
    [
        PGD(steps=50, loss="margin", target_classes=9),
        APGD("margin", target_classes=9),
        FAB(),
        Triage(),
        pytest.param(APGD("dlr", target_classes=9), marks=pytest.mark.slow),
        pytest.param(AutoAttack(), marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("norm", "band"),
    [
        ("linf", None),
        ("l2", None),
        ("linf", Band.parse("16-31")),
        pytest.param("l2", Band.parse("16-31"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_gradient_attacks_find_the_exact_robust_set(case, attack, norm, band):
    epsilon, needed = case.split(norm, band)
    result = fr.evaluate(case.model, case.data, Threat(norm, epsilon, band=band), attack)
    decided = (needed > 1) | (needed < (0.99 if band else 1))
    np.testing.assert_array_equal(result.robust[decided], needed[decided] > 1)


@pytest.mark.parametrize(
    ("norm", "band"), [("linf", None), ("l2", None), ("linf", Band.parse("32-63"))]
)
def test_square_comes_near_the_exact_set_without_gradients(norm, band):
    case = linear.Case(classes=2)  # Among more, the margin has a local maximum for each.
    epsilon, needed = case.split(norm, band)
    result = fr.evaluate(case.model, case.data, Threat(norm, epsilon, band=band), Square(1000, 0.1))
    assert result.gradient_passes == 0
    assert result.robust[needed > 1].all()
    assert not result.robust[needed < 0.7].any()


def test_triage_among_a_thousand_classes():
    case = linear.Case(classes=1000, shape=(8, 8, 1), count=16)
    differences = np.abs(case.weights[None] - case.weights[case.labels, None]).sum(axis=(2, 3, 4))
    gaps = case.logits.max(axis=1, keepdims=True) - case.logits
    needed = np.where(gaps > 0, gaps / (differences + 1e-9), np.inf).min(axis=1)
    epsilon = float(np.median(needed))
    result = fr.evaluate(case.model, case.data, Threat("linf", epsilon))
    np.testing.assert_array_equal(result.robust, needed > epsilon)
    assert result.gradient_passes < 16 * 400


def test_an_attack_written_in_numpy():
    class SignStep(fr.attacks.Attack):
        def run(self, search):
            rows = search.survivors
            gradients = search.gradients(rows, np.zeros_like(search.images[rows]))
            search.submit(rows, search.threat.radius * np.sign(gradients))

    case = linear.Case(classes=2)
    epsilon, needed = case.split()
    result = fr.evaluate(case.model, case.data, Threat("linf", epsilon), SignStep())
    np.testing.assert_array_equal(result.robust, needed > 1)
    assert result.gradient_passes == len(needed)


def test_chosen_targets_are_hit(case):
    targets = (case.labels + 1) % 4
    for attack in PGD(), APGD(steps=20):
        images = fr.perturb(case.model, *case.data, Threat("linf", 0.25), attack, targets=targets)
        np.testing.assert_array_equal(linear.outputs(case.model, images).argmax(axis=1), targets)
    with pytest.raises(ValueError, match="chooses its own targets"):
        fr.perturb(case.model, *case.data, Threat("linf", 0.25), Triage(), targets=targets)
