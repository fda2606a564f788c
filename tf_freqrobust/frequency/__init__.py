"""The DCT, the Fourier amplitude and phase, and bands of frequencies."""

from tf_freqrobust.frequency.bands import Band, BandMix
from tf_freqrobust.frequency.dct import dct2, idct2
from tf_freqrobust.frequency.fourier import recombine

__all__ = ["Band", "BandMix", "dct2", "idct2", "recombine"]
