"""Trainers that wrap a Keras classifier, and a whole training run that can be resumed."""

from tf_freqrobust.training.adaptive import AdaptiveTrainer
from tf_freqrobust.training.adversarial import AdversarialTrainer, FreeTrainer, TradesTrainer
from tf_freqrobust.training.history import find_collapse
from tf_freqrobust.training.muon import Muon
from tf_freqrobust.training.optimizers import OPTIMIZERS, SCHEDULES, CoupledSGD, Triangular
from tf_freqrobust.training.recipe import METHODS, PRECISIONS, Recipe
from tf_freqrobust.training.run import Outcome, train
from tf_freqrobust.training.trainer import StandardTrainer

__all__ = [
    "METHODS",
    "OPTIMIZERS",
    "PRECISIONS",
    "SCHEDULES",
    "AdaptiveTrainer",
    "AdversarialTrainer",
    "CoupledSGD",
    "FreeTrainer",
    "Muon",
    "Outcome",
    "Recipe",
    "StandardTrainer",
    "TradesTrainer",
    "Triangular",
    "find_collapse",
    "train",
]
