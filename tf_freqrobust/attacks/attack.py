"""What every attack is."""

import abc
import math
import numbers
from typing import ClassVar

from tf_freqrobust.attacks.search import Search


class Attack(abc.ABC):
    """Proposes perturbations. The `Search` holds them to the threat, and the model judges them.

    >>> class Noise(fr.attacks.Attack):
    ...     def run(self, search):
    ...         rows = search.survivors
    ...         search.submit(rows, search.random_starts(rows, to_surface=True))
    """

    takes_targets: ClassVar[bool] = False
    """Whether it can aim at classes that the caller chooses."""
    uses_gradients: ClassVar[bool] = True
    takes_repairs: ClassVar[bool] = True
    """Whether it follows a repaired gradient, or runs on the model as it is."""
    searches_black_box: ClassVar[bool] = False
    """Whether it makes a black-box search by itself. If not, one is added where it is needed."""

    @abc.abstractmethod
    def run(self, search: Search) -> None:
        """Attacks `search.survivors`, of which there is at least one."""

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        """The name, and the settings that differ from the defaults."""
        settings = {name: repr(value) for name, value in vars(self).items()}
        defaults = {name: repr(getattr(type(self), name, None)) for name in settings}
        changed = [f"{name}={value}" for name, value in settings.items() if value != defaults[name]]
        return f"{type(self).__name__}({', '.join(changed)})"


def check_positive(name: str, value: float) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a number above 0. Got {value!r}.")
