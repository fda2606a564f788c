"""`fr.attack_batch` inside a `train_step` that a user writes, as Keras' guides do."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import tf_freqrobust as fr
from tests import linear
from tests.wrapped import Wrapped

THREAT = fr.Threat("linf", 0.02)
ATTACK = fr.attacks.PGD(2, 0.5, random_start=False)
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


class OnTensorFlow(keras.Model):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def call(self, images, training=False):
        return self.classifier(images, training=training)

    def train_step(self, data):
        import tensorflow as tf

        images, labels = data
        images = fr.attack_batch(self.classifier, images, labels, THREAT, ATTACK)
        with tf.GradientTape() as tape:
            loss = LOSS(labels, self(images, training=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


class OnJax(OnTensorFlow):
    def train_step(self, state, data):
        import jax

        (trainable, others, moments, metrics), (images, labels) = state, data
        variables = self.trainable_variables + self.non_trainable_variables
        with keras.StatelessScope(list(zip(variables, trainable + others, strict=True))):
            images = fr.attack_batch(self.classifier, images, labels, THREAT, ATTACK)

        def loss_of(trainable):
            logits, updated = self.stateless_call(trainable, others, images, training=True)
            return LOSS(labels, logits), updated

        (loss, others), gradients = jax.value_and_grad(loss_of, has_aux=True)(trainable)
        trainable, moments = self.optimizer.stateless_apply(moments, gradients, trainable)
        return {"loss": loss}, (trainable, others, moments, metrics)


@pytest.mark.parametrize("before", [None, ops.stop_gradient], ids=["plain", "hidden gradient"])
def test_it_trains_as_our_trainer_does(before):
    own = OnJax if keras.backend.backend() == "jax" else OnTensorFlow
    weights = []
    for wrap in own, lambda model: fr.AdversarialTrainer(model, THREAT, ATTACK):
        case = linear.Case(count=16)
        trainer = wrap(Wrapped(case.model, before))
        trainer.compile(keras.optimizers.SGD(0.1))
        trainer.fit(*case.data, batch_size=8, epochs=2, shuffle=False, verbose=0)
        weights.append(case.model.get_weights()[0])
    np.testing.assert_allclose(*weights, atol=1e-5)
    assert np.abs(weights[0] - case.weights.reshape(4, -1).T).max() > 0.01


def test_it_reaches_the_closed_form_on_a_model_like_the_tutorials():
    case = linear.Case(classes=2, count=4)
    front = [keras.Input((8, 16, 1)), layers.RandomFlip(), layers.Rescaling(1 / 255)]
    model = keras.Sequential([*front, case.model, layers.Softmax()])
    threat, images = THREAT.replace(value_range=(0, 255)), 255 * case.images
    toward = np.sign(case.weights[1 - case.labels] - case.weights[case.labels])
    for labels in case.labels, case.labels[:, None], np.eye(2)[case.labels]:
        attacked = fr.attack_batch(model, images, labels, threat)
        np.testing.assert_allclose(attacked, images + threat.radius * toward, atol=1e-3)


def test_its_random_starts_follow_the_seed():
    case, generator = linear.Case(count=2), keras.random.SeedGenerator(0)
    attack = fr.attacks.FGSM(relative_step=0.01, random_start=True)
    seeds = 1, 1, 2, generator, generator
    found = [np.asarray(fr.attack_batch(case.model, *case.data, THREAT, attack, s)) for s in seeds]
    assert len({each.tobytes() for each in found}) == 4
    with pytest.raises(ValueError, match="must be a PGD or FGSM"):
        fr.attack_batch(case.model, *case.data, THREAT, fr.attacks.Triage())
