"""Keras layers that transform, filter and augment images by frequency."""

from tf_freqrobust.layers import augmentations
from tf_freqrobust.layers.apr import APR
from tf_freqrobust.layers.bands import BandFilter, FrequencyMask, RandomFrequencyDrop
from tf_freqrobust.layers.transforms import DCT2D, IDCT2D, AmplitudePhase, Recombine

__all__ = [
    "APR",
    "DCT2D",
    "IDCT2D",
    "AmplitudePhase",
    "BandFilter",
    "FrequencyMask",
    "RandomFrequencyDrop",
    "Recombine",
    "augmentations",
]
