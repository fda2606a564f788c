"""What both backends need to know about a model and its devices."""

from typing import Any, NamedTuple

import keras


class Placement(NamedTuple):
    """Where and how evaluation programs run."""

    distribution: Any
    replicas: int
    xla: bool
    xla_is_optional: bool = False
    """Whether a program that XLA cannot compile may run without it."""


def seed_variables(model: keras.Layer) -> list[keras.Variable]:
    """The states of the model's seed generators: its pairs of integers that are no weights."""
    weights = {id(weight) for weight in model.weights}
    others = (variable for variable in model.variables if id(variable) not in weights)
    return [variable for variable in others if "int" in variable.dtype and variable.shape == (2,)]
