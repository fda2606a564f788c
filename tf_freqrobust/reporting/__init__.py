"""Plots and the HTML report. They see results, and never a model or Keras."""

from tf_freqrobust.reporting.findings import Finding
from tf_freqrobust.reporting.headlines import Tile
from tf_freqrobust.reporting.kinds import KINDS, Kind
from tf_freqrobust.reporting.overview import summary
from tf_freqrobust.reporting.plots import plot
from tf_freqrobust.reporting.report import write_report
from tf_freqrobust.reporting.tables import Table

__all__ = ["KINDS", "Finding", "Kind", "Table", "Tile", "plot", "summary", "write_report"]
