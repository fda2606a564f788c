"""Layers that keep or drop a band of frequencies."""

from typing import Any

from keras import ops

from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency import Band, dct, fourier
from tf_freqrobust.frequency.bands import FREQUENCIES
from tf_freqrobust.frequency.blocks import as_images
from tf_freqrobust.layers.base import ImageLayer, RandomLayer, check_probability, register


class _BandLayer(ImageLayer):
    def __init__(self, band: Band | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(band, Band | str):
            raise ValueError(
                f"`band` must be a Band, or text such as '0-15,40'; got {band!r}. "
                "Use Band.zigzag(indices) for a list of frequencies."
            )
        self.band = Band.parse(band) if isinstance(band, str) else band

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "band": str(self.band)}


@register
class FrequencyMask(_BandLayer):
    """Zeroes the coefficients of `DCT2D()` that lie outside a zigzag band.

    >>> int(np.sum(FrequencyMask(fr.Band.parse("0-15"))(np.ones((1, 8, 8, 1)))))
    16
    """

    def __init__(self, band: Band | str, **kwargs: Any) -> None:
        super().__init__(band, **kwargs)
        if self.band.is_radial:
            raise ValueError(
                f"`band` must be a zigzag band, since the mask acts on DCT coefficients; got "
                f"{self.band}. Use BandFilter on the images for a radial band."
            )

    def call(self, coefficients: Tensor) -> Tensor:
        return _scale_frequencies(as_images(coefficients), self.band.projector()[0])


@register
class BandFilter(_BandLayer):
    """Keeps one band of the images: `DCT2D`, `FrequencyMask` and `IDCT2D` in one matrix product.

    It takes radial bands too. The result is not clipped to the images' range.

    >>> flat = np.ones((1, 8, 8, 1))
    >>> np.allclose(BandFilter(fr.Band.parse("1-63"))(flat), 0, atol=1e-5)
    True
    """

    def call(self, images: Tensor) -> Tensor:
        return self.band.filter(images)


@register
class RandomFrequencyDrop(_BandLayer, RandomLayer):
    """In training, zeroes each frequency of the band with probability `rate`.

    `idct2(mask * dct2(images))`, eq. 17-19 of Maiya et al., 2021, "A Frequency Perspective of
    Adversarial Robustness". Each image draws its own mask, which all its blocks and channels
    share. In a radial band a frequency is a Fourier bin and its mirror image. The result is not
    clipped.

    >>> drop = RandomFrequencyDrop(fr.Band.parse("0-15"), rate=1.0)
    >>> np.allclose(drop(np.ones((1, 8, 8, 1)), training=True), 0, atol=1e-5)
    True
    """

    def __init__(
        self, band: Band | str, rate: float, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(band, seed=seed, **kwargs)
        self.rate = check_probability(rate, "rate")

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        images = as_images(images)
        if not training:
            return images
        return self._drop_in_ring(images) if self.band.is_radial else self._drop_in_blocks(images)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate}

    def _drop_in_blocks(self, images: Tensor) -> Tensor:
        draws = self._uniform(ops.shape(images)[0], FREQUENCIES)
        kept = self._kept(draws, self.band.projector()[0])
        return dct.idct2(_scale_frequencies(dct.dct2(images), kept))

    def _drop_in_ring(self, images: Tensor) -> Tensor:
        batch, height, width, _ = ops.shape(images)
        draws = self._uniform(batch, height, width)
        mirrored = ops.take(ops.take(draws, -ops.arange(height), 1), -ops.arange(width), 2)
        # Still uniform, and now the same for a bin and its mirror image.
        draws = ops.mod(draws + mirrored, 1.0)
        inner, outer = self.band.ring or (0, 0)
        radii = fourier.radii(height, width)
        in_ring = ops.cast(ops.logical_and(radii >= inner, radii < outer), "float32")
        return fourier.filter_spectrum(images, self._kept(draws, in_ring))

    def _kept(self, draws: Tensor, in_band: Tensor) -> Tensor:
        return 1 - ops.cast(draws < self.rate, "float32") * in_band


def _scale_frequencies(coefficients: Tensor, factors: Tensor) -> Tensor:
    """Multiplies block coefficients by a factor for each zigzag frequency, (64,) or (batch, 64)."""
    _, height, width, _ = ops.shape(coefficients)
    mask = ops.take(factors, dct.block_frequencies(height, width), axis=len(factors.shape) - 1)
    return coefficients * ops.expand_dims(mask, -1)
