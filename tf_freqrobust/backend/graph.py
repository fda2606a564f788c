"""One call of a model as a graph of operations, in the same form on both backends."""

import abc
import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from keras import ops


class Kind(enum.Enum):
    """How far an operation's gradient can be trusted."""

    LINEAR = enum.auto()
    NETWORK = enum.auto()
    """A convolution or a matrix product. Its gradient is always trusted."""
    CONTINUOUS = enum.auto()
    """Its gradient is correct, but misleads where the function is steep or flat."""
    UNUSUAL = enum.auto()
    """Anything else. It may have jumps, or no gradient, or a gradient of its own."""


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    """An operation whose result depends on the graph's input. Tensors are known by number.

    Attributes:
        scope: The names of the layers around it, with slashes between them.
        inputs: Those of its inputs that depend on the graph's input. Weights are not listed.
        apply: Computes it again from other values of `inputs`.
    """

    name: str
    kind: Kind
    scope: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    apply: Callable[[list[Any]], Sequence[Any]]


class Bypass(NamedTuple):
    """Makes the gradient of `operations` that of `stand_in(source)`. No value changes."""

    source: int
    operations: Sequence[Operation]
    stand_in: Callable[[Any], Any] | None
    """None gives a gradient of zero."""

    def joined(self, source: Any, target: Any) -> Any:
        """`target`, with the stand-in's gradient."""
        target = ops.stop_gradient(target)
        if self.stand_in is None:
            return target
        stand_in = ops.reshape(self.stand_in(ops.cast(source, "float32")), ops.shape(target))
        return target + ops.cast(stand_in - ops.stop_gradient(stand_in), target.dtype)


class Graph(abc.ABC):
    """Tensor 0 is the input. Every tensor has a higher number than those that it is made from.

    Attributes:
        operations: In the order of their execution.
        shapes: The shape of each float tensor. None for other types, and for unknown shapes.
        dtypes: The name of each tensor's type.
        output: The tensor that the call returns. None if that does not depend on the input.
    """

    operations: list[Operation]
    shapes: list[tuple[int | None, ...] | None]
    dtypes: list[str]
    output: int | None

    @abc.abstractmethod
    def evaluate(
        self, bypasses: Mapping[int, Bypass], differentiated: Sequence[int | None] = ()
    ) -> tuple[Any, list[Any]]:
        """What the call returns, and the value of each tensor. Call it once.

        Args:
            bypasses: By the tensor at which each ends.
            differentiated: The tensors whose gradient may be taken.
        """

    def leading_to(self, tensors: Iterable[int | None]) -> list[Operation]:
        """The operations that these tensors are made by, in order."""
        needed, found = set(tensors), []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                found.append(operation)
        return found[::-1]


def replay(operations: Iterable[Operation], source: int, value: Any) -> dict[int, Any]:
    """The tensors of `operations`, which depend only on `source`, when that has another value."""
    values = {source: value}
    for operation in operations:
        results = operation.apply([values[tensor] for tensor in operation.inputs])
        values.update(zip(operation.outputs, results, strict=True))
    return values
