"""Layers that go from images to frequencies and back."""

from collections.abc import Sequence
from typing import Any

import keras

from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency import dct, fourier
from tf_freqrobust.layers.base import ImageLayer, register


class _BlockTransform(ImageLayer):
    def __init__(self, block_size: int | None = dct.BLOCK, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.block_size = dct.check_block_size(block_size)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "block_size": self.block_size}


@register
class DCT2D(_BlockTransform):
    """The orthonormal DCT-II of each block, or of the whole image if `block_size` is None.

    >>> round(float(DCT2D()(np.ones((1, 8, 8, 1)))[0, 0, 0, 0]), 4)
    8.0
    """

    def call(self, images: Tensor) -> Tensor:
        return dct.dct2(images, self.block_size)


@register
class IDCT2D(_BlockTransform):
    """The inverse of `DCT2D` with the same `block_size`.

    >>> images = np.ones((1, 12, 20, 3))
    >>> np.allclose(IDCT2D()(DCT2D()(images)), images, atol=1e-5)
    True
    """

    def call(self, coefficients: Tensor) -> Tensor:
        return dct.idct2(coefficients, self.block_size)


@register
class AmplitudePhase(ImageLayer):
    """`(abs(F), angle(F))` for each channel's unshifted Fourier spectrum F, as NumPy scales it.

    >>> amplitude, phase = AmplitudePhase()(np.ones((1, 4, 4, 1)))
    >>> float(amplitude[0, 0, 0, 0]), float(phase[0, 0, 0, 0])
    (16.0, 0.0)
    """

    def call(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return fourier.amplitude_phase(images)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape, input_shape


@register
class Recombine(ImageLayer):
    """Images from `[amplitude, phase]`, the inverse of `AmplitudePhase`.

    With `from_images=True` both inputs are images instead, as for `recombine`: the first lends
    its amplitude and the second its phase.

    >>> images = np.random.default_rng(0).random((2, 8, 8, 3))
    >>> np.allclose(Recombine()(AmplitudePhase()(images)), images, atol=1e-5)
    True
    """

    def __init__(self, from_images: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_images = bool(from_images)
        self.input_spec = [keras.InputSpec(ndim=4), keras.InputSpec(ndim=4)]

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        amplitude, phase = inputs
        if self.from_images:
            return fourier.recombine(amplitude=amplitude, phase=phase)
        return fourier.from_amplitude_phase(amplitude, phase)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_images": self.from_images}
