"""The adaptive method and Muon, against NumPy and on a model that fools a single step."""

import dataclasses

import keras
import numpy as np
import pytest
from keras import ops

import tf_freqrobust as fr
from tests.training import linear, programs, test_steps
from tests.training.linear import EPSILON, assert_weights, descend, image_gradient
from tests.training.test_steps import IMAGES, LABELS, NOISE, START, THREAT, label_errors
from tf_freqrobust.training import AdaptiveTrainer, Muon, Recipe

known_noise = test_steps.known_noise


def test_one_step_is_n_fgsm_at_the_epsilon_reached_so_far(known_noise):
    model, epsilon = linear.model(), EPSILON / 4
    linear.fit(AdaptiveTrainer(model, THREAT, ramp_updates=4), IMAGES, LABELS)
    noisy = (IMAGES + 2 * epsilon * NOISE).clip(0, 1)
    adversarial = (noisy + epsilon * np.sign(image_gradient(START, label_errors(noisy)))).clip(0, 1)
    assert_weights(model, descend(START, (adversarial, label_errors(adversarial))))


@pytest.mark.slow
def test_two_steps_are_pgd_with_the_threats_mix(known_noise):
    model, threat = linear.model(), THREAT.replace(gradient_band=fr.BandMix.low_high(0.3))
    linear.fit(AdaptiveTrainer(model, threat, first_steps=2), IMAGES, LABELS)
    start = EPSILON * test_steps.in_band(NOISE, np.ones((8, 8), bool))
    adversarial = test_steps.pgd(label_errors, start, 2, 0.75, test_steps.mixed_sign)
    assert_weights(model, descend(START, (adversarial, label_errors(adversarial))))


class Pit(keras.layers.Layer):
    """Wrong only near grey, so that a long step overshoots where short ones settle."""

    def call(self, images):
        distance = ops.mean(ops.abs(images - 0.5), axis=(1, 2, 3))
        return ops.stack([distance - 0.03, 0.03 - distance], axis=1)


def steps_after_a_check(fools_one_step, strategy=None):
    """At epsilon 0.1, N-FGSM ends 0.05 from grey on average, and five short steps 0.015."""
    with (strategy or fr.distribute.engine.current_strategy()).scope():
        first = Pit() if fools_one_step else keras.layers.Flatten()
        head = keras.layers.Dense(2, kernel_initializer="identity")
        model = keras.Sequential([keras.Input(linear.SHAPE), first, head])
        trainer = AdaptiveTrainer(model, fr.Threat("linf", 0.1), seed=0)
        trainer.compile(keras.optimizers.SGD(0.0))
    trainer.fit(np.full((33 * 8, *linear.SHAPE), 0.5), np.zeros(33 * 8), batch_size=8, verbose=0)
    return int(trainer.attack_steps.numpy())


@pytest.mark.parametrize(("fools", "steps"), [(True, 2), (False, 1)])
def test_steps_are_added_only_where_a_single_one_is_fooled(fools, steps):
    assert steps_after_a_check(fools) == steps


def test_muon_turns_hidden_kernels_and_leaves_the_rest_to_adam(rng):
    shapes = {"hidden": (3, 3, 2, 4), "zero": (4, 4), "last": (4, 3)}
    first = {name: rng.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    first["zero"] *= 0
    weights = [keras.Variable(value, name="kernel") for value in first.values()]
    twin, muon, adam = (
        keras.Variable(first["last"]),
        Muon(0.1),
        keras.optimizers.Adam(0.01, 0.9, 0.99),
    )
    for update in range(3):
        gradients = [ops.array(rng.normal(size=shape), "float32") for shape in shapes.values()]
        muon.apply(gradients, weights)
        adam.apply(gradients[2:], [twin])
        if update == 0:
            left, _, right = np.linalg.svd(np.reshape(gradients[0], (18, 4)), full_matrices=False)
            norm = np.linalg.norm(first["hidden"])
            moved = first["hidden"] - 0.1 * norm * (left @ right).reshape(3, 3, 2, 4) / 2
            error = weights[0].numpy() - moved * norm / np.linalg.norm(moved)
            assert np.linalg.norm(error) < 0.25 * 0.1 * norm  # Three iterations are rough.
    assert np.linalg.norm(weights[0].numpy()) == pytest.approx(norm, rel=1e-5)
    assert np.linalg.norm(weights[1].numpy()) > 0.01
    np.testing.assert_allclose(weights[2].numpy(), twin.numpy(), atol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"method": "n_fgsm"}, ("n_fgsm", "sgd", 0.1, "cosine")),
        ({"method": "adaptive"}, ("adaptive", "muon", 0.05, "linear")),
        ({"fine_tune": True}, ("adaptive", "adam", 0.001, "linear")),
        ({"fine_tune": True, "optimizer": "sgd"}, ("adaptive", "sgd", 0.01, "linear")),
    ],
)
def test_defaults_follow_the_method_and_do_not_count_as_chosen(given, expected):
    recipe = Recipe(threat=THREAT, **given)
    assert (recipe.method, recipe.optimizer, recipe.learning_rate, recipe.schedule) == expected
    assert recipe.chosen() == list(given)


@pytest.mark.slow
def test_it_resumes_exactly(tmp_path):
    automatic = {"optimizer": "auto", "schedule": "auto", "learning_rate": None}
    recipe = dataclasses.replace(programs.RECIPE, method="adaptive", epochs=2, **automatic)

    def double_the_steps(epoch, _):
        if epoch == 0:
            doubling.model.attack_steps.assign(2)

    def interrupt(epoch, _):
        if epoch == 1:
            raise KeyboardInterrupt

    doubling = keras.callbacks.LambdaCallback(on_epoch_end=double_the_steps)
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    programs.train(tmp_path / "whole", recipe, callbacks=[doubling])
    with pytest.raises(KeyboardInterrupt):
        programs.train(tmp_path / "cut", recipe, callbacks=[doubling, stop])
    programs.train(tmp_path / "cut", recipe)
    programs.assert_same_run(tmp_path / "cut", tmp_path / "whole")
    assert (tmp_path / "cut/history.csv").read_text().split()[-1].endswith(",2.0")
