"""Everything that must hold across replicas, in one program: `replicas STRATEGY DIRECTORY`."""

import contextlib
import dataclasses
import sys
from unittest import mock

import keras
import numpy as np
from keras import ops

import tf_freqrobust as fr
from tests.training import linear, programs, test_adaptive
from tf_freqrobust.attacks import pgd
from tf_freqrobust.runner import Runner
from tf_freqrobust.training.batches import from_all_replicas

# Batches of 8 leave one example for the last, and so one replica without any.
IMAGES, LABELS = linear.examples(17)
THREAT = fr.Threat("linf", 0.02)
QUICK = fr.attacks.PGD(steps=2, relative_step=0.6, random_start=False)
TRAINERS = {
    "standard": lambda model: fr.StandardTrainer(model, THREAT, validation_attack=QUICK),
    "pgd": lambda model: fr.AdversarialTrainer(model, THREAT, QUICK),
    "fgsm_rs": lambda model: fr.AdversarialTrainer(model, THREAT, fr.attacks.FGSM.rs()),
    "n_fgsm": lambda model: fr.AdversarialTrainer(model, THREAT, fr.attacks.FGSM.noisy()),
    "free": lambda model: fr.FreeTrainer(model, THREAT, replays=2),
    "trades": lambda model: fr.TradesTrainer(model, THREAT, attack=QUICK),
    "trades_l2": lambda model: fr.TradesTrainer(model, fr.Threat("l2", 0.16), attack=QUICK),
}
NOISES = {
    "start": lambda model: fr.AdversarialTrainer(model, THREAT, fr.attacks.FGSM.noisy()),
    "trades": lambda model: fr.TradesTrainer(model, THREAT, attack=QUICK),
    "apr": lambda model: fr.StandardTrainer(
        model, augment=fr.layers.APR("sp", seed=0), keep_clean=False
    ),
    "drop": lambda model: fr.StandardTrainer(
        model, augment=fr.layers.RandomFrequencyDrop(fr.Band.parse("0-63"), 0.5)
    ),
    "dropout": lambda model: fr.StandardTrainer(
        keras.Sequential([keras.Input(linear.SHAPE), keras.layers.Dropout(0.5), model])
    ),
}


class Spy(keras.layers.Layer):
    """Keeps the last global batch that was trained on."""

    def build(self, shape):
        self.seen = self.add_weight((8, 64), "zeros", trainable=False)

    def call(self, images, training=False):
        if training:
            rows = from_all_replicas(ops.reshape(ops.stop_gradient(images), (-1,)))
            self.seen.assign(ops.reshape(rows, (8, 64)))
        return images


@contextlib.contextmanager
def without_randomness():
    """TRADES starts ten times further out: near the image, rounding steers its first gradient."""
    with (
        mock.patch.object(pgd, "_noise", lambda geometry, images, *_: geometry.radius * images),
        mock.patch.object(keras.random, "normal", lambda shape, **_: 10 * ops.ones(shape)),
    ):
        yield


def trained(strategy, make, optimizer, model=linear.model, data=(IMAGES, LABELS), **options):
    with strategy.scope():
        trainer = make(model())
        trainer.compile(optimizer())
    logs = trainer.fit(*data, batch_size=8, shuffle=False, verbose=0, **options).history
    return trainer, np.concatenate([*map(np.ravel, trainer.get_weights()), *logs.values()])


def comparable(strategy, directory):
    """Arrays that must not depend on the number of replicas."""
    found = {}

    def sgd():
        return keras.optimizers.SGD(0.1, momentum=0.9)

    def regularised():
        return linear.model(kernel_regularizer=keras.regularizers.L2(0.01))

    def two_layers():
        head = keras.layers.Dense(3, kernel_initializer="identity")
        return keras.Sequential([keras.Input(linear.SHAPE), linear.model(), head])

    with without_randomness():
        for name, make in TRAINERS.items():
            options = {"epochs": 2, "sample_weight": np.linspace(0.5, 2, 17)}
            options["validation_data"] = (IMAGES, LABELS) if name == "standard" else None
            trainer, found[name] = trained(strategy, make, sgd, regularised, **options)
            if name == "standard":
                found["one_short_batch"] = trainer.evaluate(IMAGES, LABELS, verbose=0)
        _, found["clipped"] = trained(
            strategy, TRAINERS["standard"], lambda: keras.optimizers.SGD(global_clipnorm=0.1)
        )
        _, found["muon"] = trained(strategy, TRAINERS["pgd"], fr.training.Muon, two_layers)
        found["adaptive_steps"] = test_adaptive.steps_after_a_check(True, strategy)
        recipe = dataclasses.replace(programs.RECIPE, epochs=2)
        outcome = fr.training.train(
            linear.model, programs.source(), recipe, directory, strategy=strategy, verbose=False
        )
        found["run"] = outcome.history.values
        found["run_weights"] = fr.models.load(outcome.last_path).get_weights()[0]

    # The examples of the second replica overflow, those of the first do not.
    _, overflowed = trained(
        strategy,
        TRAINERS["free"],
        lambda: keras.optimizers.SGD(0.1),
        lambda: linear.model(dtype="mixed_float16"),
        (IMAGES[:8], LABELS[:8]),
        sample_weight=np.repeat([0.01, 1e6], 4),
    )
    found["overflow"] = overflowed[:-2]

    with strategy.scope():
        model = linear.model()
    labels = linear.probabilities(linear.first_weights(), IMAGES).argmax(axis=1)
    attack = fr.attacks.PGD(steps=3, relative_step=0.5)
    found["verdicts"] = fr.evaluate(model, (IMAGES, labels), THREAT, attack, batch_size=8).robust
    found["occlusion"] = fr.analysis.occlusion(model, (IMAGES, labels), batch_size=8).values
    return found


def statistics_by_replica(strategy, model):
    mean = next(weight for weight in model.weights if weight.name == "moving_mean")
    if keras.backend.backend() == "jax":
        return np.stack([shard.data for shard in mean.value.addressable_shards])
    return np.stack(strategy.experimental_local_results(mean.value))


def random_and_stateful(strategy):
    """What the replicas trained on, given the same image throughout; and batch norm's state."""
    found = {}
    same = np.repeat(IMAGES[:1], 8, axis=0), np.zeros(8, "int32")

    def spied():
        return keras.Sequential([keras.Input(linear.SHAPE), Spy(), linear.model()])

    for name, make in NOISES.items():
        trainer, _ = trained(strategy, make, keras.optimizers.SGD, spied, same)
        found[f"noise_{name}"] = next(w for w in trainer.get_weights() if w.shape == (8, 64))
    trainer, found["batch_norm"] = trained(
        strategy, TRAINERS["free"], keras.optimizers.SGD, programs.model_with_state
    )
    found["statistics"] = statistics_by_replica(strategy, trainer.model)
    if fr.distribute.shard(strategy).workers == 1:  # Keras' own `fit` lets the replicas drift.
        with strategy.scope():
            drifted = programs.model_with_state()
            drifted.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        drifted.fit(IMAGES[:16], LABELS[:16], batch_size=8, shuffle=False, verbose=0)
        forward, backward = (Runner(drifted).judge(IMAGES[:16][::way]).logits for way in (1, -1))
        found["either_order"] = np.stack([forward, backward[::-1]])
    with strategy.scope():
        stock = linear.model()
        stock.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        stock.fit(IMAGES[:8], LABELS[:8], batch_size=8, shuffle=False, verbose=0)
    found["stock_fit"] = stock.get_weights()[0]
    return found


if __name__ == "__main__":
    name, directory = sys.argv[1:]
    strategy = fr.distribute.strategy(name, cpu_devices=2 if name == "mirrored" else None)
    assert strategy.num_replicas_in_sync == 2
    arrays = comparable(strategy, f"{directory}/run") | random_and_stateful(strategy)
    np.savez(f"{directory}/{fr.distribute.shard(strategy).worker}.npz", **arrays)
