"""`fr.harden`, on models as Keras' tutorials write them."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import tf_freqrobust as fr
from tf_freqrobust.training.copies import copy_model

THREAT = fr.Threat("linf", 8 / 255, value_range=(0, 255))


def pictures(count=80):
    """Red tells the class by two grey levels, which an attack undoes, and green by a hundred."""
    labels = np.arange(count) % 2
    images = np.random.default_rng(0).integers(0, 2, (count, 8, 8, 3)) + np.array([127, 77, 127])
    return (images + labels[:, None, None, None] * np.array([2, 100, 0])).astype("uint8"), labels


def transfer_model():
    """Its frozen backbone sees red alone, so that no head can make it robust."""
    kernel = keras.initializers.Constant(np.reshape([0.05, 0, 0], (1, 1, 3, 1)))
    backbone = keras.Sequential(
        [layers.Conv2D(1, 1, kernel_initializer=kernel), layers.BatchNormalization(epsilon=1e-8)]
    )
    photo = keras.Input((8, 8, 3), name="photo")
    x = layers.Rescaling(1 / 4, offset=-128.5 / 4)(layers.RandomFlip()(photo))
    x = layers.GlobalAveragePooling2D()(backbone(x, training=False))
    head = layers.Dense(2, "softmax", kernel_initializer=keras.initializers.Constant([[-1, 1]]))
    backbone.trainable = False
    return keras.Model(photo, {"kind": head(x)})


def robust_accuracy(model):
    return fr.evaluate(model, pictures(20), THREAT, fr.attacks.PGD(steps=5)).robust_accuracy


def test_a_frozen_transfer_model_becomes_robust_and_is_left_as_it_was(capsys):
    model = transfer_model()
    weights = model.get_weights()
    robust = fr.harden(model, pictures(), THREAT, epochs=3, batch_size=4, validation_steps=2)
    assert "4 of the model's weight tensors were frozen" in capsys.readouterr().out
    assert (robust_accuracy(model), robust_accuracy(robust)) == (0, 1)
    assert all(map(np.array_equal, weights, model.get_weights()))
    assert robust.input.name == "photo" and list(robust.output) == ["kind"]
    assert [w.trainable for w in robust.weights] == [w.trainable for w in model.weights]


@pytest.mark.slow
@pytest.mark.tensorflow
def test_it_takes_a_dataset_and_can_keep_layers_frozen(capsys):
    import tensorflow as tf

    model, data = transfer_model(), tf.data.Dataset.from_tensor_slices(pictures()).batch(32)
    robust = fr.harden(model, data, THREAT, epochs=1, keep_frozen=True, validation_steps=2)
    assert "stay frozen" in capsys.readouterr().out
    same = list(map(np.array_equal, model.get_weights(), robust.get_weights()))
    assert all(same[:6]) and not same[6]


@pytest.mark.once
def test_a_forgotten_range_is_refused_before_training():
    source = fr.data.Source.from_arrays(*pictures())
    with pytest.raises(ValueError, match=r"0,255.*give the threat that `value_range`"):
        fr.harden(transfer_model(), source, fr.Threat("linf", 8 / 255))


@pytest.mark.slow
@pytest.mark.once
def test_a_model_that_learns_nothing_is_not_returned():
    blank = np.full((80, 8, 8, 3), 100, "uint8"), pictures()[1]
    with pytest.raises(fr.errors.AtChance, match="learned nothing"):
        fr.harden(transfer_model(), blank, THREAT, epochs=1, validation_steps=2, verbose=False)


class Unregistered(keras.Model):
    def __init__(self, units, **options):
        super().__init__(**options)
        self.dense = layers.Dense(units)

    def get_config(self):
        return {"units": self.dense.units}

    def call(self, images):
        return self.dense(ops.mean(images, axis=(1, 2)))


def doubled(x):
    return 2 * x


def with_custom_parts():
    normalise = layers.Normalization()
    normalise.adapt(pictures()[0])
    steps = [
        normalise,
        layers.Lambda(lambda x: ops.tanh(x)),
        layers.Conv2D(2, 1, activation=doubled),
    ]
    model = keras.Sequential([keras.Input((8, 8, 3)), *steps, Unregistered(2)])
    model.compile(loss=lambda labels, outputs: outputs)
    return model


@pytest.mark.once
@pytest.mark.parametrize("make", [with_custom_parts, lambda: Unregistered(2)])
def test_a_copy_gives_the_same_outputs_from_weights_of_its_own(make):
    model, images = make(), pictures(4)[0].astype("float32")
    expected = model(images)
    copy = copy_model(model, (8, 8, 3))
    np.testing.assert_array_equal(copy(images), expected)
    assert not set(map(id, copy.weights)) & set(map(id, model.weights))
