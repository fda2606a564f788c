"""Batches, compiles and distributes the work of every attack and analysis."""

from tf_freqrobust.runner.runner import COHORT, Runner, Verdicts

__all__ = ["COHORT", "Runner", "Verdicts"]
