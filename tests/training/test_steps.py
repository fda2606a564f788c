"""One step of each trainer, against the same step in NumPy."""

import keras
import numpy as np
import pytest
from scipy import fft

import tf_freqrobust as fr
from tests.training import linear
from tests.training.linear import EPSILON, assert_weights, descend, errors, image_gradient
from tf_freqrobust import backend

THREAT = fr.Threat("linf", EPSILON)
IMAGES, LABELS = linear.examples()
START = linear.first_weights()
NOISE = np.random.default_rng(3).uniform(-1, 1, IMAGES.shape).astype("float32")
LOW_HALF = fr.Band.zigzag(range(32)).mask


@pytest.fixture
def known_noise(monkeypatch):
    monkeypatch.setattr(backend, "uniform", lambda *_: keras.ops.array((NOISE + 1) / 2))
    monkeypatch.setattr(keras.random, "normal", lambda *_, **__: keras.ops.array(NOISE))


def in_band(images, mask):
    coefficients = fft.dctn(images, axes=(1, 2), norm="ortho") * mask[:, :, None]
    return fft.idctn(coefficients, axes=(1, 2), norm="ortho")


def low_band_sign(gradient):
    return np.sign(in_band(gradient, LOW_HALF))


def mixed_sign(gradient):
    return 0.3 * low_band_sign(gradient) + 0.7 * np.sign(in_band(gradient, ~LOW_HALF))


def pgd(logit_gradients, delta, steps, size, direction=np.sign):
    images = (IMAGES + delta).clip(0, 1)
    for _ in range(steps):
        images = images + size * EPSILON * direction(image_gradient(START, logit_gradients(images)))
        images = images.clip(0, 1).clip(IMAGES - EPSILON, IMAGES + EPSILON)
    return images


def label_errors(images):
    return errors(START, images, LABELS)


def test_standard_step_with_sample_weights_and_a_regulariser():
    weights = np.array([0, 1, 2, 0.5, 1, 3], "float32")
    model = linear.model(kernel_regularizer=keras.regularizers.L2(0.01))
    logs = linear.fit(fr.StandardTrainer(model), IMAGES, LABELS, sample_weight=weights)
    expected = descend(START, (IMAGES, weights[:, None] * label_errors(IMAGES)))
    expected[0] -= linear.RATE * 0.02 * START[0]
    assert_weights(model, expected)
    chances = linear.probabilities(START, IMAGES)
    loss = np.mean(-weights * np.log(chances[range(6), LABELS])) + 0.01 * np.sum(START[0] ** 2)
    assert logs["loss"] == [pytest.approx(loss, rel=1e-5)]
    assert logs["accuracy"] == [pytest.approx(np.mean(chances.argmax(axis=1) == LABELS))]


@pytest.mark.parametrize(
    ("gradient_band", "direction"),
    [
        (None, np.sign),
        (fr.Band.zigzag(range(32)), low_band_sign),
        (fr.BandMix.low_high(0.3), mixed_sign),
    ],
)
def test_pgd_step(gradient_band, direction):
    model, attack = linear.model(), fr.attacks.PGD(steps=3, relative_step=0.4, random_start=False)
    threat = THREAT.replace(gradient_band=gradient_band)
    linear.fit(fr.AdversarialTrainer(model, threat, attack), IMAGES, LABELS)
    adversarial = pgd(label_errors, 0, 3, 0.4, direction)
    assert_weights(model, descend(START, (adversarial, label_errors(adversarial))))


def test_fgsm_rs_step(known_noise):
    model = linear.model()
    linear.fit(fr.AdversarialTrainer(model, THREAT, fr.attacks.FGSM.rs()), IMAGES, LABELS)
    adversarial = pgd(label_errors, EPSILON * NOISE, 1, 1.25)
    assert_weights(model, descend(START, (adversarial, label_errors(adversarial))))


def test_n_fgsm_step(known_noise):
    model = linear.model()
    linear.fit(fr.AdversarialTrainer(model, THREAT, fr.attacks.FGSM.noisy()), IMAGES, LABELS)
    noisy = IMAGES + 2 * EPSILON * NOISE
    step = EPSILON * np.sign(image_gradient(START, label_errors(noisy.clip(0, 1))))
    adversarial = (noisy + step).clip(0, 1)
    assert_weights(model, descend(START, (adversarial, label_errors(adversarial))))


def test_trades_step(known_noise):
    model, attack = linear.model(), fr.attacks.PGD(steps=3, relative_step=0.4)
    linear.fit(fr.TradesTrainer(model, THREAT, beta=6.0, attack=attack), IMAGES, LABELS)
    clean = linear.probabilities(START, IMAGES)
    adversarial = pgd(lambda x: linear.probabilities(START, x) - clean, 0.001 * NOISE, 3, 0.4)
    attacked = linear.probabilities(START, adversarial)
    log_ratio = np.log(clean / attacked)
    through_clean = clean * (log_ratio - np.sum(clean * log_ratio, axis=1, keepdims=True))
    expected = descend(
        START,
        (IMAGES, label_errors(IMAGES) + 6 * through_clean),
        (adversarial, 6 * (attacked - clean)),
    )
    assert_weights(model, expected)


@pytest.mark.parametrize(
    ("gradient_band", "direction"), [(None, np.sign), (fr.BandMix.low_high(0.3), mixed_sign)]
)
def test_free_carries_its_perturbation_and_a_short_batch_takes_the_first_rows(
    gradient_band, direction
):
    model = linear.model()
    trainer = fr.FreeTrainer(model, THREAT.replace(gradient_band=gradient_band), replays=2)
    linear.fit(trainer, IMAGES, LABELS, batch_size=4)
    weights, delta = START, np.zeros((4, *linear.SHAPE))
    for rows in (slice(0, 4), slice(4, 6)):
        count = len(LABELS[rows])
        for _ in range(2):
            images = (IMAGES[rows] + delta[:count]).clip(0, 1)
            gradients = errors(weights, images, LABELS[rows])
            step = EPSILON * direction(image_gradient(weights, gradients))
            delta[:count] = (delta[:count] + step).clip(-EPSILON, EPSILON)
            weights = descend(weights, (images, gradients))
    assert_weights(model, weights)
    np.testing.assert_allclose(trainer.perturbation.numpy(), delta, atol=1e-6)
    assert int(trainer.optimizer.iterations) == 4


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_free_perturbation_stays_in_the_band_and_the_ball(norm):
    threat = fr.Threat(norm, EPSILON, band=fr.Band.zigzag(range(32)))
    trainer = fr.FreeTrainer(linear.model(), threat, replays=1)
    linear.fit(trainer, IMAGES, LABELS, epochs=2)
    delta = trainer.perturbation.numpy()
    sizes = np.linalg.norm(delta.reshape(6, -1), {"linf": np.inf, "l2": 2}[norm], axis=1)
    assert np.all((sizes > 0.5 * EPSILON) & (sizes < EPSILON + 1e-6))
    np.testing.assert_allclose(in_band(delta, LOW_HALF), delta, atol=1e-6)


@pytest.mark.parametrize(("adversarial", "scale"), [(False, 1.0), (True, 0.5)])
def test_clean_half_adds_its_mean_or_shares_one(adversarial, scale):
    model, options = linear.model(), {"keep_clean": True}
    options["augment"] = keras.layers.Rescaling(-1.0, offset=1.0)
    if adversarial:
        trainer = fr.FreeTrainer(model, THREAT.replace(epsilon=0), replays=1, **options)
    else:
        trainer = fr.StandardTrainer(model, **options)
    linear.fit(trainer, IMAGES, LABELS)
    halves = [(images, scale * label_errors(images)) for images in (IMAGES, 1 - IMAGES)]
    assert_weights(model, descend(START, *halves))


def test_mixup_trains_on_mixed_labels():
    class FixedMix(keras.layers.MixUp):
        def get_random_transformation(self, data, training=True, seed=None):
            return {"mix_weight": np.full(6, 0.75, "float32"), "permutation_order": partners}

    model, partners = linear.model(), np.roll(np.arange(6, dtype="int32"), 1)
    linear.fit(fr.StandardTrainer(model, augment=FixedMix()), IMAGES, LABELS)
    images = 0.75 * IMAGES + 0.25 * IMAGES[partners]
    gradients = 0.75 * label_errors(images) + 0.25 * errors(START, images, LABELS[partners])
    assert_weights(model, descend(START, (images, gradients)))
