"""Images in: from folders, CSV and `.npz` files, TFDS or memory, checked, in batches."""

from tf_freqrobust.data import checks, digests
from tf_freqrobust.data.loading import load
from tf_freqrobust.data.pipeline import AUGMENTATIONS, TrainingBatches
from tf_freqrobust.data.source import Source
from tf_freqrobust.data.streaming import describe, stream

__all__ = [
    "AUGMENTATIONS",
    "Source",
    "TrainingBatches",
    "checks",
    "describe",
    "digests",
    "load",
    "stream",
]
