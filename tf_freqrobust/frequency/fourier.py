"""The whole image's Fourier spectrum: radii, filters, amplitude and phase."""

import numpy as np
from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency.blocks import Size, as_images

Spectrum = tuple[Tensor, Tensor]  # Real and imaginary parts, (planes, batch, height, width).

# A bin this far below the image's mean power holds rounding error, and so has no phase.
_NOISE_FLOOR = 1e-12
_TINY_POWER = 1e-20


def radii(height: Size, width: Size) -> Tensor:
    """Each unshifted FFT bin's distance from zero frequency, in cycles per image."""
    rows, columns = (
        ops.cast(ops.minimum(ops.arange(size), size - ops.arange(size)), "float32")
        for size in (height, width)
    )
    return ops.sqrt(ops.square(rows)[:, None] + ops.square(columns)[None, :])


def filter_spectrum(images: Tensor, mask: Tensor) -> Tensor:
    """Multiplies each channel's spectrum by an unshifted mask that is symmetric about zero.

    The mask is (height, width), or (batch, height, width) to give each image its own.
    """
    real, imaginary = _transform(as_images(images))
    mask = ops.cast(mask, "float32")
    return _invert((real * mask, imaginary * mask))


def amplitude_phase(images: Tensor) -> tuple[Tensor, Tensor]:
    """`abs` and `angle` of each channel's unshifted, unnormalised FFT, in the images' shape.

    An empty bin has phase 0, so black and constant images give finite values and gradients.

    >>> amplitude, phase = amplitude_phase(np.ones((1, 4, 4, 1)))
    >>> float(amplitude[0, 0, 0, 0])
    16.0
    """
    spectrum = _transform(as_images(images))
    power = _power(spectrum)
    (real, imaginary), _ = _fill_empty_bins(spectrum, power)
    return _to_images(_root(power)), _to_images(ops.arctan2(imaginary, real))


def from_amplitude_phase(amplitude: Tensor, phase: Tensor) -> Tensor:
    """The inverse of `amplitude_phase`: the real part of `ifft2(amplitude * exp(i phase))`."""
    amplitude, phase = (_to_planes(part) for part in _as_pair(amplitude, phase))
    return _invert((amplitude * ops.cos(phase), amplitude * ops.sin(phase)))


def recombine(*, amplitude: Tensor, phase: Tensor, across_channels: bool = False) -> Tensor:
    """Images with the Fourier amplitude of one batch of images and the phase of another.

    `ifft(|fft(amplitude)| * exp(i angle(fft(phase))))`, unclipped and in float32 (Chen et al.,
    2021, "Amplitude-Phase Recombination"). Each channel is transformed by itself, unless
    `across_channels` makes the channel axis a third axis of the transform.

    >>> images = np.random.default_rng(0).random((2, 8, 8, 3))
    >>> np.allclose(recombine(amplitude=2 * images, phase=images), 2 * images, atol=1e-5)
    True
    """
    amplitude, phase = _as_pair(amplitude, phase)
    joint_channels = phase.shape[-1] if across_channels else None
    spectrum = _transform(phase, joint_channels)
    wanted = _power(_transform(amplitude, joint_channels))
    return _invert(_with_power(spectrum, _power(spectrum), wanted), joint_channels)


def swap_amplitudes(images: Tensor, partners: Tensor, across_channels: bool = False) -> Tensor:
    """`recombine(amplitude=images[partners], phase=images)`, with one transform fewer."""
    images = as_images(images)
    joint_channels = images.shape[-1] if across_channels else None
    spectrum = _transform(images, joint_channels)
    power = _power(spectrum)
    return _invert(_with_power(spectrum, power, ops.take(power, partners, axis=1)), joint_channels)


def _as_pair(amplitude: Tensor, phase: Tensor) -> tuple[Tensor, Tensor]:
    amplitude, phase = as_images(amplitude, "amplitude"), as_images(phase, "phase")
    for sizes in zip(amplitude.shape, phase.shape, strict=True):
        if None not in sizes and sizes[0] != sizes[1]:
            raise ValueError(
                "`amplitude` and `phase` must have the same shape, got "
                f"{tuple(amplitude.shape)} and {tuple(phase.shape)}. Resize or repeat one of them."
            )
    return amplitude, phase


def _power(spectrum: Spectrum) -> Tensor:
    return ops.square(spectrum[0]) + ops.square(spectrum[1])


def _root(power: Tensor) -> Tensor:
    return ops.sqrt(power + _TINY_POWER)  # The slope of a bare square root is infinite at 0.


def _fill_empty_bins(spectrum: Spectrum, power: Tensor) -> tuple[Spectrum, Tensor]:
    """Puts 1 into the bins that have no phase, and returns the new spectrum and power."""
    mean_power = ops.mean(ops.mean(power, axis=(2, 3), keepdims=True), axis=0, keepdims=True)
    empty = ops.cast(power < _NOISE_FLOOR * mean_power + _TINY_POWER, "float32")
    return (spectrum[0] + empty, spectrum[1]), power + empty


def _with_power(spectrum: Spectrum, power: Tensor, wanted: Tensor) -> Spectrum:
    (real, imaginary), power = _fill_empty_bins(spectrum, power)
    gain = _root(wanted / power)
    return real * gain, imaginary * gain


def _to_planes(images: Tensor) -> Tensor:
    return ops.transpose(images, (3, 0, 1, 2))


def _to_images(planes: Tensor) -> Tensor:
    return ops.transpose(planes, (1, 2, 3, 0))


def _transform(images: Tensor, joint_channels: int | None = None) -> Spectrum:
    """The FFT of each channel, or of the half of the channels' own FFT that is not redundant."""
    if joint_channels is None:
        planes = _to_planes(images)
        return _fft2((planes, ops.zeros_like(planes)))
    batch, height, width, _ = ops.shape(images)
    basis = np.fft.rfft(np.eye(joint_channels), axis=0)
    parts = backend.exact_matmul(
        np.vstack([basis.real, basis.imag]).astype("float32"),
        ops.transpose(ops.reshape(images, (-1, joint_channels))),
    )
    parts = ops.reshape(parts, (2, len(basis), batch, height, width))
    return _fft2((parts[0], parts[1]))


def _invert(spectrum: Spectrum, joint_channels: int | None = None) -> Tensor:
    planes, batch, height, width = ops.shape(spectrum[0])
    scale = 1 / ops.cast(height * width, "float32")
    # With the two parts swapped before and after, the forward transform is the inverse.
    imaginary, real = _fft2(spectrum[::-1])
    if joint_channels is None:
        return _to_images(real) * scale
    basis = np.fft.irfft(np.vstack([np.eye(planes), 1j * np.eye(planes)]), joint_channels)
    parts = ops.reshape(ops.concatenate([real, imaginary]), (2 * planes, -1))
    pixels = backend.exact_matmul(ops.transpose(parts), scale * basis.astype("float32"))
    return ops.reshape(pixels, (batch, height, width, joint_channels))


def _fft2(spectrum: Spectrum) -> Spectrum:
    # Planes and batch as one axis: XLA's CPU FFT fails where a later axis is split over devices.
    shape = ops.shape(spectrum[0])
    real, imaginary = ops.fft2(tuple(ops.reshape(part, (-1, *shape[2:])) for part in spectrum))
    return ops.reshape(real, shape), ops.reshape(imaginary, shape)
