"""Batches, compiles and distributes the work of every attack and analysis."""

from tf_freqrobust.runner.runner import Runner, Verdicts

__all__ = ["Runner", "Verdicts"]
