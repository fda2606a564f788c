"""Trainers behave as Keras models do, and refuse what would train on nonsense."""

import keras
import numpy as np
import pytest
from scipy.special import expit

import tf_freqrobust as fr
from tests import linear as linear_cases
from tests.training import linear
from tests.training.linear import EPSILON, assert_weights, descend, errors

THREAT = fr.Threat("linf", EPSILON)
IMAGES, LABELS = linear.examples()
START = linear.first_weights()
ONE_HOT = np.eye(3)[LABELS]
FGSM = fr.attacks.FGSM()
QUICK = fr.attacks.PGD(steps=2, relative_step=2.0)


def after_fgsm_step(example_weights=1.0):
    signs = np.sign(linear.image_gradient(START, errors(START, IMAGES, LABELS)))
    images = (IMAGES + EPSILON * signs).clip(0, 1)
    return descend(START, (images, example_weights * errors(START, images, LABELS)))


@pytest.mark.parametrize(
    ("activation", "labels", "loss"),
    [
        ("softmax", LABELS.astype("uint8"), "sparse_categorical_crossentropy"),
        ("softmax", ONE_HOT, "categorical_crossentropy"),
        (None, LABELS[:, None] * 1.0, keras.losses.SparseCategoricalCrossentropy(from_logits=True)),
    ],
)
def test_softmax_and_the_spelling_of_labels_change_nothing(activation, labels, loss):
    model = linear.model(activation=activation)
    linear.fit(fr.AdversarialTrainer(model, THREAT, FGSM), IMAGES, labels, loss)
    assert_weights(model, after_fgsm_step())


def test_class_weights():
    model = linear.model()
    trainer = fr.AdversarialTrainer(model, THREAT, FGSM)
    linear.fit(trainer, IMAGES, LABELS, class_weight={0: 0.0, 1: 1.0, 2: 3.0})
    assert_weights(model, after_fgsm_step(np.array([0, 1, 3])[LABELS, None]))


@pytest.mark.parametrize(("activation", "loss"), [("sigmoid", "binary_crossentropy"), (None, None)])
def test_one_output(activation, loss):
    model, labels = linear.model(1, activation=activation), LABELS % 2
    logs = linear.fit(fr.StandardTrainer(model), IMAGES, labels, loss)
    kernel, bias = start = linear.first_weights(1)
    chances = expit(IMAGES.reshape(6, -1) @ kernel + bias)
    assert_weights(model, descend(start, (IMAGES, chances - labels[:, None])))
    assert logs["accuracy"] == [pytest.approx(np.mean((chances[:, 0] > 0.5) == labels))]


@pytest.mark.parametrize(
    "loss",
    [
        keras.losses.CategoricalHinge(reduction="sum"),
        keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2),
    ],
)
def test_other_losses_activity_penalties_and_metrics_match_stock_fit(loss):
    models = [linear.model(activity_regularizer=keras.regularizers.L2(0.01)) for _ in range(2)]
    logs = []
    for model in (models[0], fr.StandardTrainer(models[1])):
        top_two = keras.metrics.TopKCategoricalAccuracy(2)
        model.compile("sgd", loss, metrics=["accuracy", top_two], weighted_metrics=["accuracy"])
        weights = np.arange(6.0) / 3
        found = model.train_on_batch(IMAGES, ONE_HOT, weights, return_dict=True)
        logs.append({name: float(value) for name, value in found.items()})
    assert_weights(models[1], models[0].get_weights())
    assert logs[1] == pytest.approx(logs[0], rel=1e-5)


def test_validation_attacks_every_frequency_and_training_reports_no_robust_accuracy():
    images, _ = linear.examples(41)
    model, (kernel, bias) = linear.model(1), linear.first_weights(1)
    logits = (images.reshape(41, -1) @ kernel + bias)[:, 0]
    labels = (logits > 0) ^ (np.arange(41) < 5)
    signs = np.where(labels, 1, -1)
    worst = (images.reshape(41, -1) - EPSILON * signs[:, None] * np.sign(kernel.T)).clip(0, 1)
    robust = np.mean(signs * (worst @ kernel + bias)[:, 0] > 0)
    threat = THREAT.replace(band=fr.Band.zigzag([63]))
    trainer = fr.AdversarialTrainer(model, threat, FGSM, validation_attack=QUICK)
    trainer.compile(keras.optimizers.SGD(0.0))
    data = images, labels.astype("int32")
    logs = trainer.fit(*data, batch_size=41, validation_data=data, verbose=0).history
    assert set(logs) == {"loss", "accuracy", "val_loss", "val_accuracy", "val_robust_accuracy"}
    assert 0 < robust < logs["accuracy"][0]
    assert logs["val_accuracy"] == [pytest.approx(36 / 41)]
    assert logs["val_robust_accuracy"] == [pytest.approx(robust)]
    assert trainer.evaluate(*data, batch_size=41, verbose=0)[1:] == pytest.approx([36 / 41, robust])


def test_looking_at_a_generator_loses_no_batch():
    def batches():
        return ((IMAGES[row : row + 2], LABELS[row : row + 2]) for row in range(0, 6, 2))

    trainer = fr.StandardTrainer(linear.model())
    trainer.compile(keras.optimizers.SGD(0.0))
    logs = trainer.fit(batches(), validation_data=batches(), shuffle=False, verbose=0).history
    loss = -np.log(linear.probabilities(START, IMAGES)[range(6), LABELS]).mean()
    assert logs["loss"] + logs["val_loss"] == pytest.approx([loss, loss], rel=1e-5)


def test_batch_norm_moves_once_a_step_and_callbacks_save_the_classifier(tmp_path):
    layers = [keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input(linear.SHAPE), *layers, linear.model()])
    threat = THREAT.replace(epsilon=0)
    trainer = fr.AdversarialTrainer(model, threat, QUICK, validation_attack=QUICK)
    path = tmp_path / "best.keras"
    callbacks = [
        keras.callbacks.ModelCheckpoint(
            path, "val_robust_accuracy", mode="max", save_best_only=True
        ),
        keras.callbacks.EarlyStopping("val_robust_accuracy", mode="max", restore_best_weights=True),
    ]
    linear.fit(trainer, IMAGES, LABELS, validation_data=(IMAGES, LABELS), callbacks=callbacks)
    np.testing.assert_allclose(layers[0].moving_mean.numpy(), IMAGES.mean() / 2, rtol=1e-5)
    saved = keras.saving.load_model(path)
    assert type(saved) is keras.Sequential
    assert_weights(saved, model.get_weights(), tolerance=0)
    trainer.set_weights([0 * weights for weights in model.get_weights()])
    trainer.load_weights(path)
    assert_weights(saved, model.get_weights(), tolerance=0)


def test_subclassed_model_that_is_not_yet_built():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3, "softmax", kernel_initializer="zeros")

        def call(self, images):
            return self.dense(keras.ops.reshape(images, (-1, 64)))

    model, zeros = Net(), [np.zeros((64, 3)), np.zeros(3)]
    trainer = fr.FreeTrainer(model, THREAT, replays=1)
    linear.fit(trainer, IMAGES, LABELS, "sparse_categorical_crossentropy")
    assert_weights(model, descend(zeros, (IMAGES, errors(zeros, IMAGES, LABELS))))


def test_a_probability_loss_on_logits_is_refused():
    trainer = fr.FreeTrainer(linear.model(), THREAT)
    for loss in (
        "sparse_categorical_crossentropy",
        "crossentropy",
        "kl_divergence",
        keras.losses.CategoricalCrossentropy(),
        keras.losses.categorical_focal_crossentropy,
    ):
        with pytest.raises(ValueError, match="from_logits=True"):
            trainer.compile("sgd", loss)


def test_bad_arrays_are_refused_before_any_update():
    model = linear.model()
    trainer = fr.AdversarialTrainer(model, THREAT)
    trainer.compile("sgd")
    for data, message in [
        ({"x": IMAGES * 255, "y": LABELS}, "from 0 to 255. Divide"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "NaN"),
        ({"x": IMAGES, "y": LABELS + 1}, "from 0 to 2"),
        ({"x": IMAGES, "y": np.eye(4)[LABELS]}, "3 classes"),
        ({"x": IMAGES}, "needs labels"),
        ({"x": IMAGES[:, :4], "y": LABELS}, "takes images of shape"),
        ({"x": IMAGES, "y": LABELS, "validation_data": (IMAGES - 1, LABELS)}, "value_range"),
        ({"x": (batch for batch in [(IMAGES * 255, LABELS)])}, "value_range"),
        ({"x": (batch for batch in [])}, "yielded nothing"),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer.fit(**data, verbose=0)
    assert_weights(model, START, tolerance=1e-7)


@pytest.mark.parametrize(
    "kind", ["generator", pytest.param("tf.data", marks=pytest.mark.tensorflow)]
)
def test_a_later_bad_batch_is_refused_under_xla(kind):
    def stream(images, labels):
        pairs = (
            np.stack([IMAGES, IMAGES, images, IMAGES]),
            np.stack([LABELS, LABELS, labels, LABELS]),
        )
        if kind == "generator":
            return (batch for batch in zip(*pairs, strict=True))
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices(pairs)

    trainer = fr.AdversarialTrainer(linear.model(), THREAT, FGSM, validation_attack=QUICK)
    trainer.compile("sgd", jit_compile=True)
    for images, labels, message in [
        (IMAGES * 255, LABELS, "from 0 to 255"),
        (IMAGES * np.nan, LABELS, "NaN"),
        (IMAGES, LABELS + 1, "labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer.fit(stream(images, labels), shuffle=False, verbose=0)
        with pytest.raises(ValueError, match=message):
            trainer.evaluate(stream(images, labels), verbose=0)
    assert all(np.isfinite(weights).all() for weights in trainer.get_weights())
    trainer.fit(stream(IMAGES, LABELS), shuffle=False, verbose=0)


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda model: fr.AdversarialTrainer(model, None), "`threat`"),
        (lambda model: fr.AdversarialTrainer("model.keras", THREAT), "`model`"),
        (lambda model: fr.AdversarialTrainer(model, THREAT, fr.attacks.Square()), "`attack`"),
        (
            lambda model: fr.TradesTrainer(model, THREAT, attack=fr.attacks.PGD(loss="dlr")),
            "`attack`",
        ),
        (lambda model: fr.TradesTrainer(model, THREAT, beta=-1), "`beta`"),
        (lambda model: fr.FreeTrainer(model, THREAT, replays=0), "`replays`"),
        (lambda model: fr.FreeTrainer(model, THREAT, validation_attack=FGSM), "several steps"),
        (lambda model: fr.StandardTrainer(model, augment="apr"), "`augment`"),
        (lambda model: fr.StandardTrainer(model, keep_clean=True), "`keep_clean`"),
        (
            lambda model: fr.FreeTrainer(model, THREAT, augment=fr.layers.APR("p", (0, 255))),
            "one `value_range`",
        ),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make(linear.model())


@pytest.mark.tensorflow
def test_arrays_are_shuffled_anew_for_each_epoch_and_keep_their_labels_and_weights():
    seen = []

    class Watched(fr.StandardTrainer):
        def learn(self, images, labels, weights):
            seen.append([np.ravel(part) for part in (images, labels, weights)])
            return super().learn(images, labels, weights)

    trainer = Watched(keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(11)]))
    trainer.compile("sgd", run_eagerly=True)
    rows = np.arange(11)
    images = rows.reshape(-1, 1, 1, 1) / 16
    trainer.fit(images, rows, sample_weight=rows + 1.0, batch_size=4, epochs=2, verbose=0)
    assert [len(labels) for _, labels, _ in seen] == [4, 4, 3] * 2
    pixels, labels, weights = map(np.concatenate, zip(*seen, strict=True))
    np.testing.assert_array_equal([16 * pixels, weights - 1], [labels, labels])
    first, second = labels.reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == rows.tolist() and first != second


@pytest.mark.parametrize("monitor", ["val_accuracy", "val_robust_accuracy"])
def test_callbacks_that_monitor_an_accuracy_keep_the_highest(tmp_path, monitor):
    case = linear_cases.Case(count=16)
    trainer = fr.FreeTrainer(case.model, fr.Threat("linf", case.split()[0]), replays=1)
    trainer.compile(keras.optimizers.SGD(30.0))  # Each epoch is then worse than the start.
    best = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", monitor, save_best_only=True)
    stop = keras.callbacks.EarlyStopping(monitor, patience=9)
    slow_down = keras.callbacks.ReduceLROnPlateau(monitor, patience=9)
    callbacks = [best, stop, slow_down]
    fitted = trainer.fit(*case.data, 4, 4, 0, callbacks, validation_data=case.data)
    scores = fitted.history[monitor]
    assert len(set(scores)) > 1
    assert best.best == stop.best == slow_down.best == max(scores)


def test_the_overshoot_of_keras_bicubic_loader_is_clipped():
    case = linear_cases.Case(count=8)
    images = np.clip(case.images * 3 - 1, 0, 1)
    weights = []
    for low, high in (0, 1), (-0.016, 1.01):
        images[0, 0, :2, 0] = low, high
        model = linear_cases.linear_model(case.weights)
        trainer = fr.StandardTrainer(model, fr.Threat("linf", 0.01))
        trainer.compile("sgd")
        trainer.fit(images, case.labels, shuffle=False, verbose=0)
        weights.append(model.get_weights()[0])
    np.testing.assert_array_equal(*weights)
