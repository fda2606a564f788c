"""Cheaper passes through a model. No copy is made: its stock layers get another `call` to trace."""

from tf_freqrobust.shortcuts.convolutions import DTYPES, fast_convolutions
from tf_freqrobust.shortcuts.swap import swapped
from tf_freqrobust.shortcuts.wiring import all_layers, values_per_image

__all__ = ["DTYPES", "all_layers", "fast_convolutions", "swapped", "values_per_image"]
