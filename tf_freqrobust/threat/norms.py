"""The L-inf and L2 balls: a start, a direction and a projection for each."""

import abc
import math
from typing import Any, ClassVar

import numpy as np
from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency import projectors
from tf_freqrobust.frequency.projectors import Projector
from tf_freqrobust.threat import polytope
from tf_freqrobust.threat.rows import divisor, dot, largest, per_row

_BISECTIONS, _MOST_ENLARGEMENT = 12, 256.0


class Norm(abc.ABC):
    """Sizes are per example, and shaped (n, 1, 1, 1) so that they broadcast."""

    label: ClassVar[str]
    order: ClassVar[float]
    """As in `numpy.linalg.norm`."""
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

    @abc.abstractmethod
    def round(self, vectors: Tensor) -> Tensor:
        """Nearby vectors of whole numbers, in any ball of a `usable_radius` that holds these."""

    def usable_radius(self, radius: float, step: float) -> float:
        """The radius of the smallest ball that holds the same multiples of `step`."""
        return radius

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
    label, order, whole_range, needs_solver = "L-inf", math.inf, 1.0, True

    def size(self, vectors: Tensor) -> Tensor:
        return largest(vectors)

    def steepest(self, gradient: Tensor) -> Tensor:
        return ops.sign(gradient)

    def project(self, vectors: Tensor, radius: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(vectors, -radius), radius)

    def sample(self, uniform: Tensor) -> Tensor:
        return uniform

    def round(self, vectors: Tensor) -> Tensor:
        return ops.round(vectors)

    def usable_radius(self, radius: float, step: float) -> float:
        return step * math.floor(radius / step + 1e-4)

    def steepest_in_band(
        self, band: Projector, gradient: Tensor, memory: Any, passes: Tensor
    ) -> tuple[Tensor, Any]:
        return polytope.furthest(band, filter_gradient(band, gradient), memory, passes)

    def project_in_band(self, band: Projector, vectors: Tensor, radius: Tensor) -> Tensor:
        return polytope.shrink(band, vectors, radius)


class _L2(Norm):
    label, order, whole_range, needs_solver = "L2", 2, math.inf, False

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

    def round(self, vectors: Tensor) -> Tensor:
        # Plain rounding could leave the ball, or wipe out a perturbation that is spread thin. So
        # bisection finds the largest scale at which the rounded vector is no longer than the given
        # one. Half always is. Uneven weights break the ties between values of one size.
        uneven = np.random.default_rng(0).uniform(0.97, 1, vectors.shape[1:]).astype("float32")
        longest, weighted = self.size(vectors), vectors * uneven
        scale = 0.5 * ops.ones_like(longest)
        for halving in range(_BISECTIONS):
            larger = scale * _MOST_ENLARGEMENT ** (0.5 ** (halving + 1))
            scale = ops.where(self.size(ops.round(larger * weighted)) <= longest, larger, scale)
        return ops.round(scale * weighted)


NORMS: dict[str, Norm] = {"linf": _LInf(), "l2": _L2()}


def filter_gradient(band: Projector, gradient: Tensor) -> Tensor:
    """The gradient's part in the band, without the rounding noise that a step would magnify."""
    filtered = projectors.project(band, gradient / divisor(largest(gradient)))
    return ops.where(largest(filtered) > 2e-6, filtered, 0.0)
