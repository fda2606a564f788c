"""The optimiser and the schedule of the papers' recipes, where Keras' own differ or are missing."""

from typing import Any

import keras
from keras import ops

from tf_freqrobust.backend import Tensor

OPTIMIZERS = ("sgd", "adam", "muon")
SCHEDULES = ("cosine", "piecewise", "triangular", "linear", "constant")


@keras.saving.register_keras_serializable("tf_freqrobust")
class CoupledSGD(keras.optimizers.SGD):
    """SGD that adds `l2` times each weight to its gradient, which the papers call weight decay.

    Keras' `weight_decay` bypasses the momentum, and so acts a tenth as strongly at momentum 0.9.

    >>> weight = keras.Variable([2.0])
    >>> CoupledSGD(learning_rate=1.0, l2=0.25).apply([keras.ops.zeros(1)], [weight])
    >>> weight.numpy().tolist()
    [1.5]
    """

    def __init__(self, learning_rate: Any = 0.1, l2: float = 5e-4, **options: Any) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.l2 = l2

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        decayed = ops.convert_to_tensor(gradient) + self.l2 * ops.convert_to_tensor(variable)
        super().update_step(decayed, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"l2": self.l2}


@keras.saving.register_keras_serializable("tf_freqrobust")
class Triangular(keras.optimizers.schedules.LearningRateSchedule):
    """A rate that rises in a line to `peak` over the share `rise` of `steps`, and falls to zero.

    >>> [float(Triangular(1.0, steps=4)(step)) for step in range(5)]
    [0.25, 0.75, 0.75, 0.25, 0.0]
    """

    def __init__(self, peak: float, steps: int, rise: float = 0.5) -> None:
        self.peak, self.steps, self.rise = peak, steps, rise

    def __call__(self, step: Tensor) -> Tensor:
        # Taken at the middle of each step, so that none has a rate of zero.
        progress = (ops.cast(step, "float32") + 0.5) / self.steps
        height = ops.minimum(progress / self.rise, (1 - progress) / (1 - self.rise))
        return self.peak * ops.maximum(height, 0.0)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "steps": self.steps, "rise": self.rise}
