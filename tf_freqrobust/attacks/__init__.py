"""Attacks: frozen settings of an algorithm. What they may do is the threat's business."""

from tf_freqrobust.attacks import losses
from tf_freqrobust.attacks.apgd import APGD
from tf_freqrobust.attacks.attack import Attack
from tf_freqrobust.attacks.autoattack import AutoAttack
from tf_freqrobust.attacks.batch import attack_batch
from tf_freqrobust.attacks.cleverhans import CleverHans
from tf_freqrobust.attacks.fab import FAB
from tf_freqrobust.attacks.pgd import FGSM, PGD
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.square import Square
from tf_freqrobust.attacks.triage import Triage

__all__ = [
    "APGD",
    "FAB",
    "FGSM",
    "PGD",
    "Attack",
    "AutoAttack",
    "CleverHans",
    "Search",
    "Square",
    "Triage",
    "attack_batch",
    "losses",
]
