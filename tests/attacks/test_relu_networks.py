"""On small ReLU networks, SciPy finds the nearest misclassified point exactly.

Each image is moved toward that point until it lies at a known distance. An attack whose epsilon
is barely larger must then find what is almost the only way to break it.
"""

import functools

import keras
import numpy as np
import pytest
import scipy.optimize

import tf_freqrobust as fr
from tests import linear
from tf_freqrobust.attacks import APGD, FAB, Square

SHAPE, PIXELS, UNITS, COUNT = (6, 6, 1), 36, 8, 32


class Network:
    """Class 1 wins where `relu(x @ weights + biases) @ signs` passes `threshold`."""

    def __init__(self, signs, threshold):
        self.signs, self.threshold = np.array(signs, float), threshold
        self.weights = np.random.default_rng(0).normal(size=(PIXELS, UNITS))
        self.biases = -self.weights.sum(axis=0) / 2
        hidden, head = keras.layers.Dense(UNITS, "relu"), keras.layers.Dense(2)
        self.model = keras.Sequential([keras.Input(SHAPE), keras.layers.Flatten(), hidden, head])
        hidden.set_weights([self.weights, self.biases])
        head.set_weights([np.outer(self.signs, [0, 1]), np.array([threshold, 0])])

    def nearest_in_linf(self, image):
        """A mixed-integer programme in pixels, units, the units' switches and the distance."""
        pixels, units, switches, distance = np.split(
            np.eye(PIXELS + 2 * UNITS + 1), np.cumsum([PIXELS, UNITS, UNITS])
        )
        added = units - self.weights.T @ pixels
        largest = np.abs(self.weights).sum(axis=0) / 2
        gates = largest[:, None] * switches
        constraints = [
            (pixels, 0, 1),
            (switches, 0, 1),
            (pixels - distance, -np.inf, image),
            (pixels + distance, image, np.inf),
            (added, self.biases, np.inf),
            (added + gates, -np.inf, self.biases + largest),
            (units - gates, -np.inf, 0),
            (self.signs @ units, self.threshold, np.inf),
        ]
        # Only a unit that helps the adversary needs its switch to be whole.
        whole = (self.signs > 0) @ switches
        return scipy.optimize.milp(distance[0], constraints=constraints, integrality=whole).x[
            :PIXELS
        ]

    def nearest_in_l2(self, image):
        """A quadratic programme in pixels and units, which is exact if no sign is positive."""
        pixels, units = np.split(np.eye(PIXELS + UNITS), [PIXELS])
        solution = scipy.optimize.minimize(
            lambda point: np.sum((pixels @ point - image) ** 2),
            image @ pixels,
            jac=lambda point: 2 * (pixels @ point - image) @ pixels,
            method="SLSQP",
            bounds=[(0, 1)] * PIXELS + [(0, None)] * UNITS,
            constraints=[
                scipy.optimize.LinearConstraint(units - self.weights.T @ pixels, self.biases),
                scipy.optimize.LinearConstraint(self.signs @ units, self.threshold),
            ],
            tol=1e-10,
        )
        assert solution.success
        return solution.x[:PIXELS]


@functools.cache
def case(norm):
    """A model, images of class 0, and the distance from every one of them to class 1."""
    if norm == "linf":
        network, distance = Network([2] + [-0.5] * (UNITS - 1), 4), 0.1
    else:
        network, distance = Network([-1] * UNITS, -0.1), 0.5
    random, images = np.random.default_rng(1), []
    while len(images) < COUNT:
        # A third of the pixels start at an end of the range, which is then in the way.
        image = random.uniform(-0.25, 1.25, PIXELS).clip(0, 1)
        nearest = getattr(network, f"nearest_in_{norm}")(image)
        (found,) = linear.norms([image - nearest], norm)
        if found > distance:
            images.append(nearest + (image - nearest) * distance / found)
    return network.model, np.reshape(images, (-1, *SHAPE)).clip(0, 1).astype("float32"), distance


def broken(norm, attack, slack):
    model, images, distance = case(norm)
    threat = fr.Threat(norm, distance * (1 + slack))
    result = fr.evaluate(model, (images, np.zeros(COUNT, int)), threat, attack)
    assert result.clean_accuracy == 1
    return COUNT - result.robust.sum()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_nothing_breaks_just_short_of_the_oracles_distance(norm):
    assert broken(norm, APGD(), slack=-0.002) == 0


# Each bound lies between what the attack breaks, and what it breaks with a fault in its step sizes,
# its projection or its proposals.
@pytest.mark.parametrize(
    ("attack", "norm", "slack", "least"),
    [
        (APGD(), "linf", 0.01, 26),
        (APGD(), "l2", 0.003, 25),
        (FAB(), "linf", 0.03, 28),
        (FAB(), "l2", 0.03, 29),
        (Square(1000), "linf", 0.05, 28),
        (Square(1000), "l2", 0.8, 23),
    ],
    ids=str,
)
def test_attacks_break_what_can_barely_be_broken(attack, norm, slack, least):
    assert broken(norm, attack, slack) >= least
