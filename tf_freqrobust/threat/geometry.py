"""A threat inside compiled code: where perturbations start, how they step, and where they end."""

from typing import NamedTuple

from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency import projectors
from tf_freqrobust.frequency.projectors import Projector
from tf_freqrobust.threat import polytope
from tf_freqrobust.threat.norms import Norm, filter_gradient


class Position(NamedTuple):
    """Perturbations, and what their steps remember: a solver's state under a band and L-inf."""

    delta: Tensor
    memory: Tensor | None


class GradientBands(NamedTuple):
    projectors: tuple[Projector, ...]
    weights: Tensor
    support: Projector


class Geometry(NamedTuple):
    """Made by `Threat.geometry()`. Every number is an array, so graphs are shared among threats.

    Tensors are float32 batches of images, in the units of the threat's `value_range`.
    """

    norm: Norm
    radius: Tensor
    low: Tensor
    high: Tensor
    band: Projector | None
    gradient_bands: GradientBands | None
    passes: Tensor
    pixel_step: Tensor | None

    @property
    def support(self) -> Projector | None:
        """The frequencies that the threat is restricted to, if it is."""
        return self.band or (self.gradient_bands.support if self.gradient_bands else None)

    @property
    def remembers(self) -> bool:
        """Whether positions have a `memory`."""
        return self.band is not None and self.norm.needs_solver

    @property
    def spreads_steps(self) -> bool:
        """Whether pixels compete for a plain step's length, so that `useful` makes it stronger."""
        return self.support is None and not self.norm.needs_solver

    def position(self, delta: Tensor) -> Position:
        """The position from which to start stepping."""
        return Position(delta, ops.zeros_like(delta) if self.remembers else None)

    def apply(self, images: Tensor, delta: Tensor) -> Tensor:
        """The perturbed images as the model gets them: in range, and in whole steps if need be."""
        if self.pixel_step is not None:
            delta = self.pixel_step * self.norm.round(self.clip(images, delta) / self.pixel_step)
        return ops.minimum(ops.maximum(images + delta, self.low), self.high)

    def clip(self, images: Tensor, delta: Tensor) -> Tensor:
        """The part of each perturbation that keeps its image in range."""
        return ops.minimum(ops.maximum(images + delta, self.low), self.high) - images

    def project(self, delta: Tensor, images: Tensor | None = None) -> Tensor:
        """Brings perturbations into the threat. Given `images`, no budget is spent out of range."""
        if self.band is not None:
            return self.norm.project_in_band(self.band, delta, self.radius)
        if images is not None:
            delta = self.clip(images, delta)
        return self.norm.project(delta, self.radius)

    def random_start(self, uniform: Tensor, to_surface: bool = False) -> Tensor:
        """Random perturbations in the threat, made from uniform numbers in [-1, 1]."""
        noise = self.norm.sample(uniform)
        if self.support is not None:
            noise = projectors.project(self.support, noise)
        if to_surface:
            noise = ops.divide_no_nan(noise, self.norm.size(noise))
        return self.project(noise * self.radius)

    def direction(self, gradient: Tensor, memory: Tensor | None) -> Position:
        """The steepest step of size 1 that the threat allows: eq. 5-9, 21 and 23."""
        gradient = ops.where(ops.isfinite(gradient), gradient, 0.0)
        if self.gradient_bands is not None:
            bands, weights, _ = self.gradient_bands
            gradient = sum(
                weights[i] * self.norm.steepest(filter_gradient(band, gradient))
                for i, band in enumerate(bands)
            )
        if self.band is not None:
            return Position(*self.norm.steepest_in_band(self.band, gradient, memory, self.passes))
        mixed = self.gradient_bands is not None
        return Position(gradient if mixed else self.norm.steepest(gradient), memory)

    def useful(self, gradient: Tensor, delta: Tensor, images: Tensor) -> Tensor:
        """The gradient without its pushes on pixels that are already at the end of their range."""
        pixels = images + delta
        has_room = (gradient > 0) & (pixels < self.high) | (gradient < 0) & (pixels > self.low)
        return gradient * ops.cast(has_room, "float32")  # On a CPU, `where` takes twice as long.

    def step(
        self,
        position: Position,
        gradient: Tensor,
        relative_step: Tensor,
        images: Tensor | None = None,
    ) -> Position:
        """One projected step of `relative_step` times epsilon up the gradient."""
        delta, length = position.delta, relative_step * self.radius
        if self.band is not None and images is not None:
            # Pixels of a band move together, so a wasted push would hold the others back.
            gradient = self.useful(gradient, delta, images)
        direction, memory = self.direction(gradient, position.memory)
        if self.band is not None and self.remembers:
            goals = direction * self.radius
            return Position(polytope.approach(self.band, delta, goals, length), memory)
        return Position(self.project(delta + length * direction, images), memory)
