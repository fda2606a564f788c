"""The whole image's Fourier spectrum: radii, filters, amplitude and phase."""

from typing import Any

from keras import ops

Tensor = Any
Spectrum = tuple[Tensor, Tensor]


def radii(height: Any, width: Any) -> Tensor:
    """Each unshifted FFT bin's distance from zero frequency, in cycles per image."""
    rows, columns = (ops.cast(ops.arange(size), "float32") for size in (height, width))
    rows = ops.minimum(rows, ops.cast(height, "float32") - rows)
    columns = ops.minimum(columns, ops.cast(width, "float32") - columns)
    return ops.sqrt(ops.square(rows)[:, None] + ops.square(columns)[None, :])


def filter_spectrum(images: Tensor, mask: Tensor) -> Tensor:
    """Multiplies each channel's spectrum by a symmetric, unshifted (height, width) mask."""
    real, imaginary = _transform(images, False)
    mask = ops.cast(mask, "float32")
    return _invert((real * mask, imaginary * mask), False)


def recombine(*, amplitude: Tensor, phase: Tensor, across_channels: bool = False) -> Tensor:
    """Images with the Fourier amplitude of `amplitude` and the phase of `phase`."""
    size, _ = _polar(_transform(amplitude, across_channels))
    _, (cosine, sine) = _polar(_transform(phase, across_channels))
    return _invert((size * cosine, size * sine), across_channels)


def _polar(spectrum: Spectrum) -> tuple[Tensor, Spectrum]:
    real, imaginary = spectrum
    power = ops.square(real) + ops.square(imaginary)
    empty = power < 1e-20
    size = ops.sqrt(ops.where(empty, 1.0, power))
    direction = ops.where(empty, 1.0, real / size), ops.where(empty, 0.0, imaginary / size)
    return ops.where(empty, 0.0, size), direction


def _transform(images: Tensor, across_channels: bool) -> Spectrum:
    real = ops.cast(images, "float32")
    imaginary = ops.zeros_like(real)
    if across_channels:
        real, imaginary = ops.fft((real, imaginary))
    return ops.fft2(tuple(ops.transpose(part, (0, 3, 1, 2)) for part in (real, imaginary)))


def _invert(spectrum: Spectrum, across_channels: bool) -> Tensor:
    real, imaginary = (ops.transpose(part, (0, 2, 3, 1)) for part in ops.ifft2(spectrum))
    if across_channels:
        real = ops.fft((real, -imaginary))[0] / ops.cast(ops.shape(real)[-1], "float32")
    return real
