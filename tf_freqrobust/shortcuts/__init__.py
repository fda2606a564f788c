"""Cheaper passes through a model. No copy is made: its stock layers get another `call` to trace."""

from tf_freqrobust.shortcuts.gradients import DTYPES, Scope, prepare
from tf_freqrobust.shortcuts.swap import swapped
from tf_freqrobust.shortcuts.training import fused_training
from tf_freqrobust.shortcuts.wiring import all_layers, values_per_image

__all__ = [
    "DTYPES",
    "Scope",
    "all_layers",
    "fused_training",
    "prepare",
    "swapped",
    "values_per_image",
]
