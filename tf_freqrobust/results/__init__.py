"""Measurements as labelled arrays that print, plot, save and load. Needs NumPy only."""

from tf_freqrobust.results.adversarial import AdversarialResult, Stage
from tf_freqrobust.results.files import write_atomically
from tf_freqrobust.results.intervals import wilson_interval
from tf_freqrobust.results.result import BLACK_BOX_ONLY, GRADIENT_HIDDEN, Axis, Result
from tf_freqrobust.results.storage import FORMAT_VERSION, load
from tf_freqrobust.results.text import csv_text

__all__ = [
    "BLACK_BOX_ONLY",
    "FORMAT_VERSION",
    "GRADIENT_HIDDEN",
    "AdversarialResult",
    "Axis",
    "Result",
    "Stage",
    "csv_text",
    "load",
    "wilson_interval",
    "write_atomically",
]
