import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tf_freqrobust.experiments import cost, measures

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
    steps = {name: measures.plan(name, model_cost, 200) for name in measures.MEASURES}
    assert [name for name, step in steps.items() if step.too_slow] == ["epsilon_curve"]
    assert steps["adversarial"].count == 200
    assert steps["bands"].light and steps["bands"].count >= 30


@pytest.mark.once
@pytest.mark.parametrize("name", measures.MEASURES)
def test_a_dearer_model_never_gets_more_images_in_the_same_form(name):
    costs = [cost.Cost(10.0**power, 1e-6) for power in range(-6, 1)]
    counts = [measures.plan(name, each, 50_000, full=True).count for each in costs]
    assert counts == sorted(counts, reverse=True)
    assert counts[-1] == measures.MEASURES[name].least
    assert measures.plan(name, costs[0], available=3).count == 3
    assert measures.plan(name, RESNET18, 50_000, wanted=777).count == 777
