"""The L-inf and L2 balls: a start, a direction and a projection for each."""

import abc
import math
from typing import Any, ClassVar

from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency import projectors
from tf_freqrobust.frequency.projectors import Projector
from tf_freqrobust.threat import polytope
from tf_freqrobust.threat.rows import divisor, dot, largest, per_row


class Norm(abc.ABC):
    """Sizes are per example, and shaped (n, 1, 1, 1) so that they broadcast."""

    label: ClassVar[str]
    whole_range: ClassVar[float]
    """The epsilon from which a threat is surely a mistake of units."""
    needs_solver: ClassVar[bool]
    """Whether a step inside a band is solved for, and keeps the solver's state."""

    @abc.abstractmethod
    def size(self, vectors: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The point of the unit ball that is furthest along the gradient."""

    @abc.abstractmethod
    def project(self, vectors: Tensor, radius: Tensor) -> Tensor:
        """The nearest point of the ball."""

    @abc.abstractmethod
    def sample(self, uniform: Tensor) -> Tensor:
        """Turns independent uniform numbers in [-1, 1] into a random point of the unit ball."""

    def steepest_in_band(
        self, band: Projector, gradient: Tensor, memory: Any, passes: Tensor
    ) -> tuple[Tensor, Any]:
        """As `steepest`, among the points that lie in the band."""
        return self.steepest(filter_gradient(band, gradient)), memory

    def project_in_band(self, band: Projector, vectors: Tensor, radius: Tensor) -> Tensor:
        """A nearby point of both the band and the ball. Such points stay where they are."""
        return self.project(projectors.project(band, vectors), radius)

    def __repr__(self) -> str:
        return self.label


class _LInf(Norm):
    label, whole_range, needs_solver = "L-inf", 1.0, True

    def size(self, vectors: Tensor) -> Tensor:
        return largest(vectors)

    def steepest(self, gradient: Tensor) -> Tensor:
        return ops.sign(gradient)

    def project(self, vectors: Tensor, radius: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(vectors, -radius), radius)

    def sample(self, uniform: Tensor) -> Tensor:
        return uniform

    def steepest_in_band(
        self, band: Projector, gradient: Tensor, memory: Any, passes: Tensor
    ) -> tuple[Tensor, Any]:
        return polytope.furthest(band, filter_gradient(band, gradient), memory, passes)

    def project_in_band(self, band: Projector, vectors: Tensor, radius: Tensor) -> Tensor:
        return polytope.shrink(band, vectors, radius)


class _L2(Norm):
    label, whole_range, needs_solver = "L2", math.inf, False

    def size(self, vectors: Tensor) -> Tensor:
        return per_row(ops.sqrt(dot(vectors, vectors)))

    def steepest(self, gradient: Tensor) -> Tensor:
        # Scaling first keeps the squares of tiny gradients from vanishing, so they get a full step.
        scaled = gradient / divisor(largest(gradient))
        return scaled / divisor(self.size(scaled))

    def project(self, vectors: Tensor, radius: Tensor) -> Tensor:
        return vectors * ops.minimum(radius / divisor(self.size(vectors)), 1.0)

    def sample(self, uniform: Tensor) -> Tensor:
        # At an image's dimension, nearly all of a ball's volume lies at its surface.
        return self.steepest(ops.erfinv(uniform * (1 - 1e-6)))


NORMS: dict[str, Norm] = {"linf": _LInf(), "l2": _L2()}


def filter_gradient(band: Projector, gradient: Tensor) -> Tensor:
    """The gradient's part in the band, without the rounding noise that a step would magnify."""
    filtered = projectors.project(band, gradient / divisor(largest(gradient)))
    return ops.where(largest(filtered) > 2e-6, filtered, 0.0)
