"""The 15 common corruptions (Hendrycks and Dietterich, 2019), generated or as published."""

from tf_freqrobust.corruptions.generate import corrupt
from tf_freqrobust.corruptions.published import PublishedSet, load
from tf_freqrobust.corruptions.tables import NAMES, SEVERITIES

__all__ = ["NAMES", "SEVERITIES", "PublishedSet", "corrupt", "load"]
