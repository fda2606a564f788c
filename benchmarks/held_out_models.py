"""Trains the models on which Triage is compared with AutoAttack. None was used to tune it.

    python benchmarks/held_out_models.py --grey=fashion_train.npz --colour=cifar10_train.npz \
        --output_dir=models
"""

from pathlib import Path

import keras
from absl import app, flags
from keras import layers

import tf_freqrobust as fr

GREY = flags.DEFINE_string("grey", "sample", "Fashion-MNIST's training images.")
COLOUR = flags.DEFINE_string("colour", None, "CIFAR-10's training images.", required=True)
OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Gets NAME.keras.", required=True)
COUNT = flags.DEFINE_integer("count", 20_000, "Training images.")

TENTH = fr.Threat("linf", 0.1)
FGSM_RS = fr.attacks.FGSM.rs()
# name: (the trainer around a model, epochs)
RECIPES = {
    "standard": (fr.StandardTrainer, 4),
    "pgd": (lambda model: fr.AdversarialTrainer(model, TENTH, fr.attacks.PGD(5, 0.4)), 3),
    "trades": (lambda model: fr.TradesTrainer(model, TENTH, attack=fr.attacks.PGD(5, 0.4)), 3),
    "free": (lambda model: fr.FreeTrainer(model, TENTH, replays=4), 3),
    "collapsed": (
        lambda model: fr.AdversarialTrainer(model, fr.Threat("linf", 0.3), fr.attacks.FGSM()),
        10,
    ),
    "smooth": (lambda model: fr.AdversarialTrainer(model, TENTH, FGSM_RS), 3),
    "colour": (lambda model: fr.AdversarialTrainer(model, fr.Threat("linf", 4 / 255), FGSM_RS), 5),
}


def network(shape: tuple[int, ...], smooth: bool) -> keras.Model:
    model = keras.Sequential([keras.Input(shape), layers.Rescaling(2, -1)])
    for filters, size in ((16, 5), (24, 3)):
        model.add(layers.Conv2D(filters, size, strides=2))
        if smooth:
            model.add(layers.BatchNormalization(momentum=0.9))
        model.add(layers.Activation("silu" if smooth else "relu"))
    for layer in layers.Flatten(), layers.Dense(96, "silu" if smooth else "relu"), layers.Dense(10):
        model.add(layer)
    return model


def main(_: list[str]) -> None:
    directory = Path(OUTPUT_DIR.value)
    directory.mkdir(parents=True, exist_ok=True)
    for seed, (name, (trainer_for, epochs)) in enumerate(RECIPES.items()):
        if (path := directory / f"{name}.keras").exists():
            continue
        keras.utils.set_random_seed(seed)
        source = fr.data.load(COLOUR.value if name == "colour" else GREY.value, split="train")
        images, labels = source.subset(min(COUNT.value, len(source)), seed).arrays()
        # Without batch norm, this network learns to give every colour image one class.
        model = network(images.shape[1:], smooth=name in ("smooth", "colour"))
        trainer = trainer_for(model)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.compile(optimizer=keras.optimizers.Adam(2e-3), loss=loss)
        trainer.fit(images, labels, batch_size=128, epochs=epochs, verbose=0)
        model.save(path)


if __name__ == "__main__":
    app.run(main)
