"""The `Threat` that attacks, trainers and analyses share."""

import dataclasses
import math
import numbers
from typing import Any, Self

import numpy as np

from tf_freqrobust.frequency import Band, BandMix, fourier
from tf_freqrobust.threat.geometry import Geometry, GradientBands
from tf_freqrobust.threat.norms import NORMS

# Solver passes for each step inside a band and an L-inf ball. A ring ties all of a channel's
# pixels together, not 64 of them, and so needs more.
_ZIGZAG_PASSES, _RING_PASSES = 20, 40


@dataclasses.dataclass(frozen=True)
class Threat:
    """A ball around each image, and optionally a restriction to some frequencies.

    Args:
        norm: "linf" or "l2".
        epsilon: The ball's radius on the [0, 1] scale, whatever the `value_range`.
        band: The perturbation lies in this band and in the ball. The image is then clipped to
            its range, which can move some energy out of the band.
        gradient_band: Each step follows only this part of the gradient: the paper's DCT-PGD
            (eq. 6-9), or with a `BandMix` its eq. 21-23. Under L-inf the step's sign spreads
            energy, so the perturbation is not confined to the band.
        value_range: The lowest and highest pixel value that the model takes.

    >>> print(Threat("linf", 8 / 255, band=fr.Band.parse("0-15")))
    L-inf 0.03137 (8/255), perturbation in band 0-15
    """

    norm: str
    epsilon: float
    _: dataclasses.KW_ONLY
    band: Band | None = None
    gradient_band: Band | BandMix | None = None
    value_range: tuple[float, float] = (0, 1)

    def __post_init__(self) -> None:
        if not isinstance(self.norm, str) or self.norm not in NORMS:
            raise ValueError(f"`norm` must be 'linf' or 'l2', got {self.norm!r}.")
        if not isinstance(self.epsilon, numbers.Real) or not 0 <= float(self.epsilon) < math.inf:
            raise ValueError(f"`epsilon` must be a number, 0 or more, got {self.epsilon!r}.")
        if self.epsilon >= NORMS[self.norm].whole_range:
            raise ValueError(
                f"An L-inf `epsilon` of {self.epsilon:g} allows any image at all. Epsilon is on "
                f"the [0, 1] scale whatever the `value_range`: write {self.epsilon:g}/255."
            )
        if not isinstance(self.band, Band | None):
            raise ValueError(
                f"`band` must be a Band, such as Band.parse('0-15'), got {self.band!r}. "
                "A BandMix goes in `gradient_band`."
            )
        if not isinstance(self.gradient_band, Band | BandMix | None):
            raise ValueError(
                "`gradient_band` must be a Band, such as Band.parse('0-15'), or a BandMix, "
                f"got {self.gradient_band!r}."
            )
        bounds = np.asarray(self.value_range, "float64")
        if bounds.shape != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise ValueError(
                f"`value_range` must be (low, high) with low < high, got {self.value_range!r}."
            )
        object.__setattr__(self, "epsilon", float(self.epsilon))
        object.__setattr__(self, "value_range", tuple(bounds.tolist()))

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        return dataclasses.replace(self, **changes)

    def unrestricted(self) -> Self:
        """The same ball with every frequency allowed: the threat to measure robustness under."""
        return self.replace(band=None, gradient_band=None)

    @property
    def radius(self) -> float:
        """Epsilon in the units of `value_range`."""
        return self.epsilon * (self.value_range[1] - self.value_range[0])

    @property
    def restriction(self) -> str | None:
        """The restriction to frequencies in words, or None."""
        phrases = [f"perturbation in band {self.band}"] if self.band else []
        if self.gradient_band:
            verb = "mixed as" if isinstance(self.gradient_band, BandMix) else "in band"
            phrases.append(f"gradient {verb} {self.gradient_band}")
        return " and ".join(phrases) or None

    def check_fits(self, height: int, width: int) -> None:
        """Raises if a ring holds no frequency of such images, and so allows no attack at all."""
        for band in self.band, self.gradient_band:
            if not isinstance(band, Band) or band.ring is None:
                continue
            radii = np.asarray(fourier.radii(height, width))
            if not np.any((band.ring[0] <= radii) & (radii < band.ring[1])):
                raise ValueError(
                    f"The band {band} holds no frequency of {height}x{width} images. "
                    "Choose one that they have."
                )

    def geometry(self, pixel_step: float | None = None) -> Geometry:
        """The threat as arrays with methods, for compiled code.

        With `pixel_step`, attacked images differ from the clean ones by whole multiples of it.
        """
        norm = NORMS[self.norm]
        radius = self.radius if pixel_step is None else norm.usable_radius(self.radius, pixel_step)
        gradient_bands = None
        if isinstance(mix := self.gradient_band, BandMix):
            projectors = tuple(band.projector() for band in mix.bands)
            weights = np.array(mix.weights, "float32")
            gradient_bands = GradientBands(projectors, weights, mix.support.projector())
        elif mix is not None:
            gradient_bands = GradientBands(
                (mix.projector(),), np.ones(1, "float32"), mix.projector()
            )
        passes = 0  # A single frequency has one direction in each block, and needs no solver.
        if self.band and len(self.band.indices) != 1:
            passes = _RING_PASSES if self.band.is_radial else _ZIGZAG_PASSES
        return Geometry(
            norm=norm,
            radius=np.float32(radius),
            low=np.float32(self.value_range[0]),
            high=np.float32(self.value_range[1]),
            band=self.band.projector() if self.band else None,
            gradient_bands=gradient_bands,
            passes=np.int32(passes),
            pixel_step=None if pixel_step is None else np.float32(pixel_step),
        )

    def get_config(self) -> dict[str, Any]:
        """The arguments as JSON values. `from_config` is the inverse."""

        def spell(band: Band | BandMix | None) -> Any:
            if isinstance(band, BandMix):
                return {"bands": [str(b) for b in band.bands], "weights": list(band.weights)}
            return band and str(band)

        return {
            "norm": self.norm,
            "epsilon": self.epsilon,
            "band": spell(self.band),
            "gradient_band": spell(self.gradient_band),
            "value_range": list(self.value_range),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        def read(band: Any) -> Any:
            if isinstance(band, dict):
                return BandMix(tuple(map(Band.parse, band["bands"])), band["weights"])
            return band and Band.parse(band)

        return cls(**config | {key: read(config[key]) for key in ("band", "gradient_band")})

    def __str__(self) -> str:
        low, high = self.value_range
        phrases = [f"{NORMS[self.norm].label} {self.epsilon:.4g} ({self.epsilon * 255:.4g}/255)"]
        if (low, high) != (0, 1):
            phrases.append(f"which is {self.radius:.4g} on pixels in [{low:g}, {high:g}]")
        return ", ".join(filter(None, [*phrases, self.restriction]))
