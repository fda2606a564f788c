"""Triage: effort goes where it can still change a verdict."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from tf_freqrobust.attacks.attack import Attack, check_positive
from tf_freqrobust.attacks.losses import UNTARGETED
from tf_freqrobust.attacks.pgd import Ascent, AscentState
from tf_freqrobust.attacks.run import Run, stretches
from tf_freqrobust.attacks.search import Search


@dataclasses.dataclass(frozen=True)
class Triage(Attack):
    effort: float = 1.0

    def run(self, search: Search) -> None:
        raise NotImplementedError
