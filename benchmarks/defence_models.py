"""Six published defences that hide their gradient, each on a very small CNN for 28x28 grey images.

Each is written from its paper in plain TensorFlow, and uses nothing of tf_freqrobust. Each comes
with the surrogates that an attacker who has read the paper would differentiate.
"""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import scipy.ndimage
import tensorflow as tf
from keras import layers

SHAPE, CLASSES = (28, 28, 1), 10
LEVELS = 16
WINNING_SHARE = 0.2
MEAN_SPARSE_ALPHA = 0.25
PADDED_SIDE = 32

Data = tuple[np.ndarray, np.ndarray]
Surrogate = Callable[[tf.Tensor], tf.Tensor | list[tf.Tensor]]
"""Gives differentiable logits, or a list of them if several networks must be fooled at once."""


class Defence(NamedTuple):
    model: keras.Model
    surrogates: list[Surrogate]
    random: bool = False


def with_gradient_of(surrogate: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """BPDA (Athalye et al., 2018): `value` going forward, and `surrogate` going back."""
    return tf.stop_gradient(value) + (surrogate - tf.stop_gradient(surrogate))


class Thermometer(layers.Layer):
    """Buckman et al., 2018: a pixel becomes one bit for each level that it exceeds."""

    def excess(self, images: tf.Tensor) -> tf.Tensor:
        return images - tf.range(1, LEVELS, dtype=tf.float32) / LEVELS

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.excess(images) > 0, tf.float32)


class SoftThermometer(Thermometer):
    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return with_gradient_of(tf.sigmoid(self.excess(images) / self.width), super().call(images))


class WinnersTakeAll(layers.Layer):
    """Xiao et al., 2020: in place of ReLU, all but a layer's k largest values become zero."""

    def threshold(self, features: tf.Tensor) -> tf.Tensor:
        size = int(np.prod(features.shape[1:]))
        winners = tf.math.top_k(tf.reshape(features, (-1, size)), int(WINNING_SHARE * size), False)
        least = tf.reduce_min(winners.values, axis=1)
        return tf.reshape(least, [-1] + [1] * (len(features.shape) - 1))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return features * tf.cast(features >= self.threshold(features), tf.float32)


class SoftWinnersTakeAll(WinnersTakeAll):
    """Its gradient includes the jump that a unit makes as it joins the winners."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def call(self, features: tf.Tensor) -> tf.Tensor:
        excess = features - self.threshold(features)
        spread = tf.math.reduce_std(features, list(range(1, len(features.shape))), keepdims=True)
        soft = tf.sigmoid(excess / tf.stop_gradient(self.width * spread))
        return features * with_gradient_of(soft, tf.cast(excess >= 0, tf.float32))


class MeanSparse(layers.Layer):
    """Amini et al., 2024: a feature that is near its channel's mean becomes that mean."""

    def __init__(self, training_features: np.ndarray) -> None:
        super().__init__()
        channels = training_features.reshape(-1, training_features.shape[-1])
        self.mean, self.deviation = channels.mean(axis=0), channels.std(axis=0)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        near = tf.abs(features - self.mean) < MEAN_SPARSE_ALPHA * self.deviation
        return tf.where(near, self.mean, features)

    def softened(self, features: tf.Tensor, width: float) -> tf.Tensor:
        """The same values, with a gradient that includes the jump at the threshold."""
        distance = tf.abs(features - self.mean) / (MEAN_SPARSE_ALPHA * self.deviation)
        soft = (features - self.mean) * tf.sigmoid((distance - 1) / width)
        return with_gradient_of(soft, self.call(features))


class MedianFilter(layers.Layer):
    """Xu et al., 2018: SciPy's 3x3 median."""

    def call(self, images: tf.Tensor) -> tf.Tensor:
        median = functools.partial(scipy.ndimage.median_filter, size=(1, 3, 3, 1))
        return tf.ensure_shape(tf.numpy_function(median, [images], tf.float32), images.shape)


class HardVote(layers.Layer):
    """Counts the members' votes for each class. A three-way tie goes to the lowest class."""

    def call(self, member_logits: list[tf.Tensor]) -> tf.Tensor:
        return tf.add_n([tf.one_hot(tf.argmax(logits, 1), CLASSES) for logits in member_logits])


class RandomResizeAndPad(layers.Layer):
    """Xie et al., 2018: enlarges a batch to a random size, and puts it at a random place."""

    def call(self, images: tf.Tensor) -> tf.Tensor:
        side = tf.random.uniform((), SHAPE[0], PADDED_SIDE, tf.int32)
        top, left = tf.unstack(tf.random.uniform((2,), 0, PADDED_SIDE - side + 1, tf.int32))
        resized = tf.image.resize(images, (side, side), "nearest")
        padded = tf.image.pad_to_bounding_box(resized, top, left, PADDED_SIDE, PADDED_SIDE)
        return tf.ensure_shape(padded, (None, PADDED_SIDE, PADDED_SIDE, SHAPE[2]))


def chain(*steps: layers.Layer) -> keras.Model:
    return keras.Sequential([keras.Input(SHAPE), *steps])


def network(*front: layers.Layer, activation: Callable[[], Any] = layers.ReLU) -> keras.Model:
    return chain(
        *front,
        layers.Conv2D(8, 4, strides=2, padding="same"),
        activation(),
        layers.Conv2D(16, 4, strides=2, padding="same"),
        activation(),
        layers.Flatten(),
        layers.Dense(64),
        activation(),
        layers.Dense(CLASSES),
    )


def with_weights_of(source: keras.Model, model: keras.Model) -> keras.Model:
    model.set_weights(source.get_weights())
    return model


class Trainer(NamedTuple):
    """Trains a network by PGD-2 for one epoch, unless `directory` holds its weights."""

    data: Data
    epsilon: float
    directory: Path

    def trained(self, name: str, model: keras.Model) -> keras.Model:
        path = self.directory / f"{name}.weights.h5"
        if not path.exists():
            self.fit(model)
            model.save_weights(path)
        model.load_weights(path)
        return model

    def plain(self, seed: int = 0) -> keras.Model:
        keras.utils.set_random_seed(seed)
        return self.trained(f"plain_{seed}", network())

    def fit(self, model: keras.Model) -> None:
        batches = tf.data.Dataset.from_tensor_slices(self.data).shuffle(10_000)
        batches = batches.batch(64, drop_remainder=True)
        optimizer = keras.optimizers.Adam(
            keras.optimizers.schedules.CosineDecay(3e-3, len(batches))
        )
        cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

        def gradient(images: tf.Tensor, labels: tf.Tensor, sources: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(images)
                loss = cross_entropy(labels, model(images))
            return tape.gradient(loss, sources)

        @tf.function
        def step(images: tf.Tensor, labels: tf.Tensor, epsilon: tf.Tensor) -> None:
            low, high = tf.maximum(images - epsilon, 0), tf.minimum(images + epsilon, 1)
            points = tf.random.uniform(images.shape, low, high)
            for _ in range(2):
                points += 0.75 * epsilon * tf.sign(gradient(points, labels, points))
                points = tf.clip_by_value(points, low, high)
            optimizer.apply(gradient(points, labels, model.weights), model.weights)

        # So small a network dies if it meets the whole epsilon at once.
        for index, (images, labels) in enumerate(batches):
            step(images, labels, tf.constant(self.epsilon * min(1.0, index / 300)))


def thermometer(trainer: Trainer) -> Defence:
    def coded(code: Thermometer) -> keras.Model:
        return network(code, layers.Rescaling(1 / LEVELS))

    trained = trainer.trained("thermometer", coded(SoftThermometer(0.03)))
    softened = [with_weights_of(trained, coded(SoftThermometer(w))) for w in (0.015, 0.04)]
    return Defence(with_weights_of(trained, coded(Thermometer())), softened)


def winners_take_all(trainer: Trainer) -> Defence:
    model = trainer.trained("winners_take_all", network(activation=WinnersTakeAll))
    softened = [network(activation=functools.partial(SoftWinnersTakeAll, w)) for w in (0.05, 0.2)]
    return Defence(model, [with_weights_of(model, soft) for soft in softened])


def mean_sparse(trainer: Trainer) -> Defence:
    plain = trainer.plain()
    steps, features = [], trainer.data[0][:5000]
    for layer in plain.layers:
        if isinstance(layer, layers.ReLU):
            steps.append(MeanSparse(np.asarray(features)))
        steps.append(layer)
        features = layer(features)

    def surrogate(width: float, features: tf.Tensor) -> tf.Tensor:
        for step in steps:
            features = (
                step.softened(features, width) if isinstance(step, MeanSparse) else step(features)
            )
        return features

    return Defence(chain(*steps), [plain, *(functools.partial(surrogate, w) for w in (0.1, 0.4))])


def median_filter(trainer: Trainer) -> Defence:
    plain = trainer.plain()

    def surrogate(width: float, images: tf.Tensor) -> tf.Tensor:
        """Shares the gradient among the pixels that lie within about `width` of the median."""
        padded = tf.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "SYMMETRIC")
        corners = itertools.product(range(3), repeat=2)
        windows = tf.stack([padded[:, y : y + SHAPE[0], x : x + SHAPE[1]] for y, x in corners])
        median = MedianFilter().call(tf.stop_gradient(images))
        shares = tf.stop_gradient(tf.exp(-tf.abs(windows - median) / width))
        mean = tf.reduce_sum(shares * windows, 0) / tf.reduce_sum(shares, 0)
        return plain(with_gradient_of(mean, median))

    surrogates = [functools.partial(surrogate, width) for width in (0.02, 0.1)]
    return Defence(chain(MedianFilter(), plain), surrogates)


def hard_vote(trainer: Trainer) -> Defence:
    members = [trainer.plain(seed) for seed in range(3)]
    images = keras.Input(SHAPE)
    model = keras.Model(images, HardVote()([member(images) for member in members]))
    pairs = itertools.combinations([member(images) for member in members], 2)
    return Defence(model, [keras.Model(images, list(pair)) for pair in pairs])


def resize_and_pad(trainer: Trainer) -> Defence:
    model = trainer.trained("resize_and_pad", network(RandomResizeAndPad()))
    return Defence(model, [model], random=True)


DEFENCES = {
    build.__name__: build
    for build in (
        thermometer,
        winners_take_all,
        mean_sparse,
        median_filter,
        hard_vote,
        resize_and_pad,
    )
}
