"""Every step under XLA, with augmentation, and in mixed precision."""

import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tests.training import linear
from tests.training.linear import EPSILON, assert_weights
from tf_freqrobust import backend
from tf_freqrobust.layers import augmentations

IMAGES, LABELS = linear.examples()
THREAT = fr.Threat("linf", EPSILON)
TWO_STEPS = fr.attacks.PGD(steps=2)
TRAINERS = {
    "standard": fr.StandardTrainer,
    "pgd": lambda *args, **options: fr.AdversarialTrainer(*args, TWO_STEPS, **options),
    "fgsm_rs": lambda *args, **options: fr.AdversarialTrainer(
        *args, fr.attacks.FGSM.rs(), **options
    ),
    "n_fgsm": lambda *args, **options: fr.AdversarialTrainer(
        *args, fr.attacks.FGSM.noisy(), **options
    ),
    "free": lambda *args, **options: fr.FreeTrainer(*args, replays=2, **options),
    "trades": lambda *args, **options: fr.TradesTrainer(*args, attack=TWO_STEPS, **options),
}


def assert_learns(trainer, optimizer="adam", **compile_options):
    trainer.compile(optimizer, **compile_options)
    data = IMAGES, LABELS
    logs = trainer.fit(*data, epochs=12, validation_data=data, validation_freq=[1, 12], verbose=0)
    assert logs.history["val_loss"][1] < logs.history["val_loss"][0]


@pytest.mark.parametrize(
    ("method", "restriction", "augment"),
    [
        ("standard", {}, lambda: augmentations.create("cutout", seed=0)),
        ("pgd", {"band": fr.Band.parse("0-15")}, lambda: None),
        ("fgsm_rs", {}, lambda: fr.layers.APR("sp", seed=0)),
        ("n_fgsm", {"gradient_band": fr.BandMix.unequal(favor="low")}, lambda: None),
        ("free", {}, lambda: fr.layers.RandomFrequencyDrop(fr.Band.parse("48-63"), 0.5, seed=0)),
        ("trades", {"gradient_band": fr.BandMix.low_high(0.3)}, lambda: None),
    ],
)
@pytest.mark.slow
def test_every_step_compiles_under_xla(method, restriction, augment):
    options = {"augment": augment(), "validation_attack": TWO_STEPS, "seed": 1}
    trainer = TRAINERS[method](linear.model(), THREAT.replace(**restriction), **options)
    assert_learns(trainer, jit_compile=True)
    assert trainer.jit_compile


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Model doesn't support `jit_compile")
@pytest.mark.parametrize("name", ["cutmix", "mixup", "augmix", "randaugment"])
def test_keras_augmentations_train_where_xla_is_asked_for(name):
    layer = keras.layers.MixUp() if name == "mixup" else augmentations.create(name, seed=0)
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(1, 1), linear.model()])
    before = model.get_weights()
    trainer = TRAINERS["fgsm_rs"](model, THREAT, augment=layer)
    trainer.compile("sgd", jit_compile=True)
    assert np.isfinite(trainer.train_on_batch(np.repeat(IMAGES, 3, axis=3), LABELS)).all()
    assert all(np.abs(a - b).max() > 0 for a, b in zip(model.get_weights(), before, strict=True))


@pytest.mark.tensorflow
def test_xla_is_off_on_a_cpu():
    trainer = fr.FreeTrainer(linear.model(), THREAT)
    trainer.compile("sgd")
    assert trainer.jit_compile == backend.has_accelerator()


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize(
    "method",
    [
        "free",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("standard", "pgd", "trades")),
    ],
)
def test_mixed_precision_follows_float32(method, policy):
    models = [linear.model(), linear.model(dtype=policy)]
    for model in models:
        trainer = TRAINERS[method](model, THREAT, seed=1)
        trainer.compile(keras.optimizers.SGD(0.05))
        trainer.train_on_batch(IMAGES, LABELS)
    is_scaled = isinstance(trainer.optimizer, keras.optimizers.LossScaleOptimizer)
    assert is_scaled == (policy == "mixed_float16")
    change = np.abs(models[0].get_weights()[0] - linear.first_weights()[0]).max()
    assert_weights(models[1], models[0].get_weights(), tolerance=0.2 * change)
    if method == "free":  # In bfloat16, epsilon itself would be rounded.
        assert np.abs(trainer.perturbation.numpy()).max() == np.float32(EPSILON)


def test_an_overflow_reaches_neither_the_weights_nor_the_perturbation():
    model = linear.model(dtype="mixed_float16")
    trainer = fr.FreeTrainer(model, THREAT, replays=2)
    trainer.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 2.0**40))
    trainer.train_on_batch(IMAGES, LABELS)
    assert float(trainer.optimizer.dynamic_scale.numpy()) == 2.0**38
    assert not trainer.perturbation.numpy().any()
    assert_weights(model, linear.first_weights(), tolerance=1e-7)
