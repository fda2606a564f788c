"""Muon for convolutions. Keras' own leaves every kernel of more than two axes to Adam."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tf_freqrobust.backend import Tensor

_NEWTON_SCHULZ_STEPS = 3
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ADAM_DECAYS = (0.9, 0.99)
_TINY = 1e-12
# A kernel of a smaller norm, as one that starts at zero, moves as if it had this one and may grow.
_LEAST_NORM = 0.1


@keras.saving.register_keras_serializable("tf_freqrobust")
class Muon(keras.optimizers.Optimizer):
    """Moves hidden kernels along their orthogonalised momentum (Jordan et al., 2024).

    Each such kernel keeps its norm, and a step is a share of that norm, so one rate suits layers
    of any size, with or without batch norm. Adam moves the last kernel, depthwise ones and all
    other weights.

    Args:
        learning_rate: The share of its norm by which a hidden kernel moves.
        adam_share: Adam's rate as a share of that.
        momentum: Nesterov's, for the hidden kernels.

    >>> hidden, last = (keras.Variable(np.eye(2, dtype="float32"), name="kernel") for _ in "ab")
    >>> Muon(0.1).apply([keras.ops.ones((2, 2))] * 2, [hidden, last])
    >>> round(float(np.square(hidden.numpy()).sum()), 4), round(float(last[0, 0]), 4)
    (2.0, 0.99)
    """

    def __init__(
        self,
        learning_rate: Any = 0.1,
        adam_share: float = 0.1,
        momentum: float = 0.8,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.adam_share, self.momentum = adam_share, momentum

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        kernels = [index for index, weight in enumerate(variables) if weight.name == "kernel"]
        hidden = {index for index in kernels[:-1] if variables[index].shape[-1] > 1}
        self._momenta = [self.add_variable_from_reference(w, "momentum") for w in variables]
        self._mean_squares = {
            index: self.add_variable_from_reference(weight, "mean_square")
            for index, weight in enumerate(variables)
            if index not in hidden
        }

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        gradient = ops.cast(ops.convert_to_tensor(gradient), variable.dtype)
        rate = ops.cast(learning_rate, variable.dtype)
        if index in self._mean_squares:
            self.assign_sub(variable, self.adam_share * rate * self._adam_step(gradient, index))
            return
        momentum = self.momentum * self._momenta[index] + gradient
        self.assign(self._momenta[index], momentum)
        direction = _orthogonalised(gradient + self.momentum * momentum)
        kernel = ops.convert_to_tensor(variable)
        norm = _norm(kernel)
        moved = kernel - rate * ops.maximum(norm, _LEAST_NORM) * direction / _norm(direction)
        self.assign(variable, moved * ops.where(norm > _LEAST_NORM, norm / _norm(moved), 1.0))

    def _adam_step(self, gradient: Tensor, index: int) -> Tensor:
        updates = ops.cast(self.iterations + 1, gradient.dtype)
        states = self._momenta[index], self._mean_squares[index]
        unbiased = []
        for state, decay, power in zip(states, _ADAM_DECAYS, (gradient, gradient**2), strict=True):
            mean = decay * state + (1 - decay) * power
            self.assign(state, mean)
            unbiased.append(mean / (1 - ops.power(decay, updates)))
        return unbiased[0] / (ops.sqrt(unbiased[1]) + 1e-7)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"adam_share": self.adam_share, "momentum": self.momentum}


def _orthogonalised(kernel: Tensor) -> Tensor:
    """The kernel, as a matrix with a column for each filter, with singular values near 1."""
    matrix = ops.reshape(kernel / _norm(kernel), (-1, kernel.shape[-1]))
    is_tall = matrix.shape[0] > matrix.shape[1]
    matrix = ops.transpose(matrix) if is_tall else matrix
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = ops.matmul(matrix, ops.transpose(matrix))
        matrix = a * matrix + ops.matmul(b * gram + c * ops.matmul(gram, gram), matrix)
    return ops.reshape(ops.transpose(matrix) if is_tall else matrix, kernel.shape)


def _norm(tensor: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(tensor))) + _TINY
