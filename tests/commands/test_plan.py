import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tf_freqrobust.assessment import MEASURES, cost
from tf_freqrobust.assessment.plan import size_sample

RESNET18 = cost.Cost(forward_pass=0.008, copy=0.0006)


def seconds(model, side):
    return cost.estimate(model, np.zeros((1, side, side, 3), "float32")).forward_pass


def test_the_cost_sees_through_nesting_and_follows_the_image_size():
    def body():
        convolutions = [keras.layers.Conv2D(256, 3, padding="same") for _ in range(2)]
        return [keras.Input((None, None, 3)), *convolutions]

    flat, nested = keras.Sequential(body()), keras.Sequential([body()[0], keras.Sequential(body())])
    assert seconds(flat, 8) == pytest.approx(seconds(nested, 8))
    assert seconds(flat, 16) == pytest.approx(4 * seconds(flat, 8))


@pytest.mark.once
def test_resnet18_gets_all_but_the_curve_and_a_full_adversarial_measure():
    model_cost = cost.estimate(fr.models.resnet18((224, 224, 3), 1000), np.zeros((1, 224, 224, 3)))
    sized = {name: size_sample(measure, model_cost, 200) for name, measure in MEASURES.items()}
    assert [name for name, (_, too_slow) in sized.items() if too_slow] == ["epsilon_curve"]
    assert sized["adversarial"][0].size == 200
    assert sized["bands"][0].light and sized["bands"][0].size >= 30


@pytest.mark.once
@pytest.mark.parametrize("name", MEASURES)
def test_a_dearer_model_never_gets_more_images_in_the_same_form(name):
    measure, costs = MEASURES[name], [cost.Cost(10.0**power, 1e-6) for power in range(-6, 2)]
    counts = [size_sample(measure, each, 50_000, full=True)[0].size for each in costs]
    assert counts == sorted(counts, reverse=True)
    assert counts[-1] == measure.least
    assert size_sample(measure, costs[0], available=3)[0].size == 3
    assert size_sample(measure, RESNET18, 50_000, wanted=777)[0].size == 777


class Encoder(keras.Layer):
    """A transformer block that pools its tokens, so its own output does not show their number."""

    def __init__(self, width):
        super().__init__()
        self.attention = keras.layers.MultiHeadAttention(4, width // 4)
        self.mlp = [keras.layers.Dense(4 * width), keras.layers.Dense(width)]

    def call(self, tokens):
        return keras.ops.mean(self.mlp[1](self.mlp[0](self.attention(tokens, tokens))), axis=1)


def test_a_transformer_costs_its_multiplications():
    width, tokens = 512, 256
    patches = [keras.layers.Conv2D(width, 2, 2), keras.layers.Reshape((tokens, width))]
    model = keras.Sequential([keras.Input((32, 32, 3)), *patches, Encoder(width)])
    products = 12 * tokens * width**2 + 2 * tokens**2 * width
    assert seconds(model, 32) == pytest.approx(products * 3.5e-12, rel=0.15)


@pytest.mark.once
def test_a_model_whose_layers_cannot_be_seen_is_taken_for_a_resnet18():
    def function(images):
        return keras.ops.mean(images, axis=(1, 2))

    wrapped = keras.Sequential([keras.Input((224, 224, 3)), keras.layers.Lambda(function)])
    for model in (function, wrapped):
        assert seconds(model, 224) == pytest.approx(RESNET18.forward_pass + RESNET18.copy, rel=0.01)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_so_is_a_saved_model(tmp_path):
    fr.models.small_cnn((224, 224, 3), width=2).export(tmp_path, verbose=False)
    assert seconds(fr.models.load(tmp_path), 224) == pytest.approx(0.0086, rel=0.05)
