"""Sets of frequencies, and weighted mixes of them."""

import dataclasses
import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency.blocks import as_images
from tf_freqrobust.frequency.dct import ZIGZAG
from tf_freqrobust.frequency.projectors import Projector, RingProjector, ZigzagProjector, project

FREQUENCIES = ZIGZAG.size


@dataclasses.dataclass(frozen=True, repr=False)
class Band:
    """Frequencies of the 8x8 block DCT, or a ring of the whole image's Fourier spectrum.

    Build one with `zigzag`, `radial`, `parse` or `split`. Zigzag bands combine like sets.

    >>> Band.zigzag(range(16)) | Band.parse("40")
    Band.parse('0-15,40')
    >>> [str(band) for band in (~Band.parse("0-31")).parts(2)]
    ['32-47', '48-63']
    """

    indices: tuple[int, ...] = ()
    ring: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.ring is not None:
            if self.indices or not 0 <= self.ring[0] < self.ring[1]:
                raise ValueError(
                    f"A radial band needs 0 <= inner < outer and no indices, got {self.ring}."
                )
            return
        if not self.indices:
            raise ValueError("A band needs at least one frequency, but this one would be empty.")
        for index in self.indices:
            if not isinstance(index, numbers.Integral) or not 0 <= int(index) < FREQUENCIES:
                raise ValueError(f"Zigzag indices are integers from 0 to 63, got {index!r}.")
        object.__setattr__(self, "indices", tuple(sorted({int(i) for i in self.indices})))

    @classmethod
    def zigzag(cls, indices: Iterable[int]) -> Self:
        """The frequencies with these JPEG zigzag indices: 0 is the block's mean, 63 the finest."""
        if not isinstance(indices, Iterable) or isinstance(indices, str):
            raise ValueError(
                f"`indices` must be an iterable of integers, got {indices!r}. "
                "Use Band.zigzag([5]) for one frequency, or Band.parse('0-15') for text."
            )
        return cls(tuple(indices))

    @classmethod
    def radial(cls, inner: float, outer: float = math.inf) -> Self:
        """The Fourier frequencies with `inner <= r < outer`, in cycles per image."""
        return cls(ring=(float(inner), float(outer)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads inclusive zigzag ranges such as "0-15,40", or a ring such as "radial:8-16"."""
        compact = re.sub(r"\s*([-,:])\s*", r"\1", str(text).strip().replace("\N{EN DASH}", "-"))
        if ring := re.fullmatch(r"radial:(\d+\.?\d*)-(\d+\.?\d*|inf)", compact):
            return cls.radial(float(ring[1]), float(ring[2]))
        indices: list[int] = []
        for piece in compact.split(","):
            span = re.fullmatch(r"(\d+)(?:-(\d+))?", piece)
            if not span or not int(span[1]) <= int(span[2] or span[1]) < FREQUENCIES:
                raise ValueError(
                    f"Cannot read {piece!r} in the band {text!r}. Write rising ranges of 0 to 63 "
                    "such as '0-15,40', or a ring such as 'radial:8-16'."
                )
            indices += range(int(span[1]), int(span[2] or span[1]) + 1)
        return cls.zigzag(indices)

    @classmethod
    def split(cls, count: int) -> tuple["Band", ...]:
        """The 64 frequencies as `count` equal bands, from low to high."""
        return cls.zigzag(range(FREQUENCIES)).parts(count)

    def parts(self, count: int) -> tuple["Band", ...]:
        """This band as `count` equal bands, from low to high."""
        if not isinstance(count, numbers.Integral) or count < 1 or len(self) % count:
            raise ValueError(f"`count` must divide the band's {len(self)} frequencies: {count!r}.")
        return tuple(Band.zigzag(part) for part in np.split(np.array(self.indices), count))

    @property
    def is_radial(self) -> bool:
        return self.ring is not None

    @property
    def mask(self) -> np.ndarray:
        """Which coefficients of an 8x8 block belong to the band."""
        return np.isin(ZIGZAG, list(self))

    def projector(self) -> Projector:
        """The band as arrays, for compiled code."""
        if self.ring is not None:
            return RingProjector(np.float32(self.ring[0]), np.float32(self.ring[1]))
        kept = np.zeros(FREQUENCIES, "float32")
        kept[list(self.indices)] = 1
        return ZigzagProjector(kept)

    def filter(self, images: Tensor) -> Tensor:
        """The orthogonal projection of the images onto the band, in float32."""
        projector = self.projector()
        return _filter(as_images(images), *projector, kind=type(projector))

    def __iter__(self) -> Iterator[int]:
        if self.is_radial:
            raise ValueError(
                f"The band {self} is a ring of the Fourier spectrum, so it has no zigzag "
                "frequencies to list, mask or combine. Use its `filter`, or a zigzag band."
            )
        return iter(self.indices)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True

    def __or__(self, other: "Band") -> "Band":
        return self._combine(set.union, other)

    def __and__(self, other: "Band") -> "Band":
        return self._combine(set.intersection, other)

    def __sub__(self, other: "Band") -> "Band":
        return self._combine(set.difference, other)

    def __xor__(self, other: "Band") -> "Band":
        return self._combine(set.symmetric_difference, other)

    def __invert__(self) -> "Band":
        return Band.zigzag(range(FREQUENCIES)) - self

    def _combine(self, operation: Callable[..., set[int]], other: "Band") -> "Band":
        return Band.zigzag(operation(set(self), set(other)))

    def __str__(self) -> str:
        if self.ring is not None:
            return "radial:" + "-".join(np.format_float_positional(r, trim="-") for r in self.ring)
        groups = itertools.groupby(enumerate(self.indices), lambda pair: pair[1] - pair[0])
        spans = [[index for _, index in group] for _, group in groups]
        return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)

    def __repr__(self) -> str:
        return f"Band.parse('{self}')"


@dataclasses.dataclass(frozen=True)
class BandMix:
    """A step that is a weighted sum of steps, each along the gradient's part in one band.

    >>> print(BandMix.low_high(0.3))
    0.3 x 0-31 + 0.7 x 32-63
    """

    bands: tuple[Band, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "bands", tuple(self.bands))
        object.__setattr__(self, "weights", tuple(float(weight) for weight in self.weights))
        if not all(isinstance(band, Band) and not band.is_radial for band in self.bands):
            raise ValueError(f"`bands` must all be zigzag bands, got {self.bands}.")
        usable = all(0 <= weight < math.inf for weight in self.weights) and any(self.weights)
        if len(self.weights) != len(self.bands) or not usable:
            raise ValueError(
                f"`weights` must be {len(self.bands)} numbers, one for each band, none negative "
                f"and not all zero; got {self.weights}."
            )

    @classmethod
    def low_high(cls, mix_lambda: float) -> Self:
        """Lambda-mixing (eq. 23): `mix_lambda` on frequencies 0-31 and the rest on 32-63."""
        if not 0 <= mix_lambda <= 1:
            raise ValueError(f"`mix_lambda` must lie between 0 and 1, got {mix_lambda!r}.")
        return cls(Band.split(2), (mix_lambda, 1 - mix_lambda))

    @classmethod
    def unequal(cls, favor: str = "low", count: int = 4) -> Self:
        """Unequal epsilon (eq. 21-22): weights 1, 1/2, 1/3, ... starting at the favoured end."""
        if favor not in ("low", "high"):
            raise ValueError(f"`favor` must be 'low' or 'high', got {favor!r}.")
        bands = Band.split(count)
        weights = tuple(1 / rank for rank in range(1, count + 1))
        return cls(bands, weights if favor == "low" else weights[::-1])

    @property
    def support(self) -> Band:
        """Every frequency that has some weight."""
        return Band.zigzag(itertools.chain(*itertools.compress(self.bands, self.weights)))

    def __str__(self) -> str:
        terms = zip(self.weights, self.bands, strict=True)
        return " + ".join(f"{weight:.3g} x {band}" for weight, band in terms)


@backend.compiled
def _filter(images: Tensor, *fields: Tensor, kind: type[Projector]) -> Tensor:
    return project(kind(*fields), images)
