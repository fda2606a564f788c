"""What every attack is."""

import abc
import dataclasses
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

    @abc.abstractmethod
    def run(self, search: Search) -> None:
        """Attacks `search.survivors`, of which there is at least one."""

    def __str__(self) -> str:
        """The name, and the settings that differ from the defaults."""
        fields = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        values = ((field, getattr(self, field.name)) for field in fields)
        changed = [f"{field.name}={value!r}" for field, value in values if value != field.default]
        return f"{type(self).__name__}({', '.join(changed)})"


def check_positive(name: str, value: float) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a number above 0. Got {value!r}.")
