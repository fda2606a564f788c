"""Triage, the default attack. `schedule` holds its budgets and thresholds, in the order of use."""

from tf_freqrobust.attacks.triage.triage import Triage

__all__ = ["Triage"]
