"""Plots and the HTML report. They see results, and never a model or Keras."""

from tf_freqrobust.reporting.plots import plot
from tf_freqrobust.reporting.report import write_report
from tf_freqrobust.reporting.tables import Table, summary

__all__ = ["Table", "plot", "summary", "write_report"]
