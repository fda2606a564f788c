import gc
import weakref

import keras
import numpy as np
import pytest
from keras import layers, ops

from tf_freqrobust import backend
from tf_freqrobust.adapters import adapt

SHAPE = (5, 6, 1)
IMAGES = np.random.default_rng(0).random((3, *SHAPE), dtype=np.float32)
WEIGHTS = np.random.default_rng(1).normal(size=(30, 4)).astype("float32")
SCORES = IMAGES.reshape(3, -1) @ WEIGHTS


def head(x, name=None):
    initializer = keras.initializers.Constant(WEIGHTS)
    return layers.Dense(4, kernel_initializer=initializer, name=name)(layers.Flatten()(x))


def linear(shape=SHAPE, inputs=lambda x: x, outputs=head):
    images = keras.Input(shape, name="picture")
    return keras.Model(inputs(images), outputs(images))


def compiled_scores(layer):
    return ops.convert_to_numpy(backend.compiled(lambda x: layer(x))(ops.array(IMAGES)))


def gradient_of_first_score(layer):
    def gradient(images):
        return backend.input_gradient(lambda x: (layer(x)[:, 0], x), images)[0]

    return ops.convert_to_numpy(backend.compiled(gradient)(ops.array(IMAGES)))[0].ravel()


class Subclass(keras.Model):
    def __init__(self, wrap=lambda scores: scores):
        super().__init__()
        self.wrap = wrap

    def call(self, images):
        return self.wrap(ops.reshape(images, (-1, 30)) @ WEIGHTS)


def test_a_model_that_needs_nothing_is_returned_itself():
    for model in linear(), Subclass(), keras.Sequential([layers.Flatten(), layers.Dense(2)]):
        assert adapt(model, SHAPE) is model


DIFFERENTIABLE = {
    "flat": lambda: linear((30,)),
    "no channel axis": lambda: linear((5, 6)),
    "channels first": lambda: linear((1, 5, 6)),
    "dicts": lambda: linear(inputs=lambda x: {"picture": x}, outputs=lambda x: {"y": head(x)}),
    "lists": lambda: linear(inputs=lambda x: [x], outputs=lambda x: [head(x)]),
    "scores and a map": lambda: linear(outputs=lambda x: [layers.Conv2D(1, 1)(x), head(x)]),
    "scores and classes": lambda: Subclass(lambda y: {"class": ops.argmax(y, 1), "scores": y}),
    "function": lambda: lambda x: ops.reshape(x, (-1, 30)) @ WEIGHTS,
    "function to a dict": lambda: lambda x: {"y": ops.reshape(x, (-1, 30)) @ WEIGHTS},
}


@pytest.mark.parametrize("kind", DIFFERENTIABLE)
def test_scores_and_gradients_are_the_models_own(kind):
    adapter = adapt(DIFFERENTIABLE[kind](), SHAPE)
    np.testing.assert_allclose(compiled_scores(adapter), SCORES, atol=1e-5)
    np.testing.assert_allclose(gradient_of_first_score(adapter), WEIGHTS[:, 0], atol=1e-6)


def in_numpy(images):
    return np.asarray(images, "float64").reshape(len(images), -1) @ WEIGHTS


@pytest.mark.parametrize(
    "make",
    [
        lambda: in_numpy,
        lambda: lambda x: in_numpy(x).tolist(),
        lambda: lambda x: {"image": np.asarray(x), "scores": in_numpy(x)},
        lambda: lambda x, model=linear(): model.predict(x, verbose=0),  # noqa: B008
    ],
    ids=["array", "lists", "dict", "predict"],
)
def test_a_numpy_function_runs_in_compiled_code_without_a_gradient(make):
    adapter = adapt(make(), SHAPE)
    np.testing.assert_allclose(compiled_scores(adapter), SCORES, atol=1e-5)
    assert not gradient_of_first_score(adapter).any()


def test_numpys_random_numbers_are_drawn_anew_at_each_call(rng):
    adapter = adapt(lambda x: ops.reshape(x, (-1, 30)) @ WEIGHTS + rng.normal(), SHAPE)
    call = backend.compiled(lambda x: adapter(x))
    assert not np.allclose(call(ops.array(IMAGES)), call(ops.array(IMAGES)))


@pytest.mark.parametrize("nest", [list, lambda pair: dict(zip(["kind", "age"], pair, strict=True))])
def test_one_of_several_outputs_is_chosen_by_name(nest):
    model = linear(outputs=lambda x: nest([head(x, "kind"), head(x * 2, "age")]))
    np.testing.assert_allclose(adapt(model, SHAPE, "kind")(IMAGES), SCORES, atol=1e-5)
    np.testing.assert_allclose(adapt(model, SHAPE, "age")(IMAGES), 2 * SCORES, atol=1e-5)
    with pytest.raises(ValueError, match=r"'kind' of shape \(None, 4\).*--output=NAME"):
        adapt(model, SHAPE)
    with pytest.raises(ValueError, match=r"no output named 'sex'.*'age'"):
        adapt(model, SHAPE, "sex")


def test_a_kerashub_task_equals_its_predict():
    class Task(keras.Model):  # KerasHub's protocol. test_real_models.py has the real thing.
        def preprocess_samples(self, x):
            return self.preprocessor(x)

    images = keras.Input(SHAPE)
    task = Task(images, head(images))
    task.preprocessor = layers.Rescaling(3)
    np.testing.assert_allclose(compiled_scores(adapt(task, SHAPE)), 3 * SCORES, atol=1e-5)


def two_inputs():
    images, extra = keras.Input(SHAPE), keras.Input((4,))
    return keras.Model([images, extra], head(images) + extra)


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (two_inputs, "takes 2 inputs.*Hold the others fixed"),
        (lambda: linear((5, 2, 3)), "grey and the model takes RGB.*channels=3"),
        (lambda: linear((6, 5, 1)), "`image_size`"),
        (lambda: keras.Sequential([keras.Input((784,)), layers.Dense(2)]), "784 values"),
        (lambda: linear((1, 5, 6, 1)), "not images"),
        (lambda: linear(outputs=lambda x: [x * 2, x * 3]), "must return class scores"),
        (lambda: "model.keras", "got str.*fr.models.load"),
        (lambda: lambda x: np.asarray(x) @ WEIGHTS, "raised ValueError"),
        (lambda: lambda x: in_numpy(x).argmax(axis=1), "must return float scores"),
    ],
)
def test_what_cannot_be_measured_gets_its_cause_and_fix(make, message):
    with pytest.raises(ValueError, match=message):
        adapt(make(), SHAPE)


@pytest.mark.parametrize("make", [DIFFERENTIABLE["flat"], lambda: lambda x: in_numpy(x)])
def test_the_model_goes_with_its_adapter(make):
    model = make()
    compiled_scores(adapt(model, SHAPE))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
