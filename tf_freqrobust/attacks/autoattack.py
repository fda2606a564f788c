"""The standard AutoAttack suite."""

import dataclasses
from typing import ClassVar

from tf_freqrobust.attacks.apgd import APGD
from tf_freqrobust.attacks.attack import Attack
from tf_freqrobust.attacks.fab import FAB
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.square import Square

_STANDARD = {
    "APGD-CE": APGD("ce"),
    "APGD-T": APGD("dlr", target_classes=9),
    "FAB-T": FAB(),
    "Square": Square(),
}
_FOR_RANDOM_MODELS = {"APGD-CE": APGD("ce"), "APGD-DLR": APGD("dlr")}


@dataclasses.dataclass(frozen=True)
class AutoAttack(Attack):
    """AutoAttack (Croce and Hein, 2020): APGD-CE, APGD-T, FAB-T and Square, each on the survivors.

    A model that is random at inference gets the suite's own variant for that: APGD-CE and APGD-DLR
    with averaged gradients. No gradient is repaired, so that figures compare with published ones.
    If the model hides its gradient, the result says that it overstates.
    """

    takes_repairs: ClassVar[bool] = False
    searches_black_box: ClassVar[bool] = True

    def run(self, search: Search) -> None:
        for name, attack in (_STANDARD if search.draws == 1 else _FOR_RANDOM_MODELS).items():
            search.begin(name)
            if len(search.survivors):
                attack.run(search)
                search.settle()
