"""Shows at which frequencies an image classifier is fragile, and trains it to be robust there."""

import importlib
import pathlib
import sys
from typing import Any

__version__ = "0.1.0"

_MODULES = [
    *("analysis", "attacks", "corruptions", "data", "distribute", "layers", "metrics", "models"),
    *("errors", "reporting", "results", "training"),
]
_NAMES = {
    "frequency": ["Band", "BandMix", "dct2", "idct2", "recombine"],
    "threat": ["Threat"],
    "training": ["AdversarialTrainer", "FreeTrainer", "StandardTrainer", "TradesTrainer"],
    "evaluation.adversarial": ["epsilon_curve", "evaluate", "perturb"],
    "evaluation.corruptions": ["evaluate_corruptions"],
    "evaluation.ood": ["evaluate_ood"],
    "evaluation.png": ["save_pngs"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _is_own_command() -> bool:
    # The script, or the module after `-m`.
    launched = "".join(sys.orig_argv[-len(sys.argv) :][:1])
    return pathlib.Path(launched).stem == "freqrobust" or launched.startswith(f"{__name__}.")


# Importing the package registers its layers, so that Keras can load models that hold them.
# The commands put that off: they answer `--help` and silence TensorFlow before Keras is imported.
if not _is_own_command():
    importlib.import_module(f"{__name__}.layers")
