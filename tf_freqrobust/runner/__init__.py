"""Examines a model, then batches, compiles and distributes the work of attacks and analyses."""

from tf_freqrobust.runner.examination import Examination, Gradient
from tf_freqrobust.runner.runner import COHORT, Model, Runner, RunnerOptions, Verdicts

__all__ = ["COHORT", "Examination", "Gradient", "Model", "Runner", "RunnerOptions", "Verdicts"]
