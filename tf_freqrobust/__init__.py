"""Shows at which frequencies an image classifier is fragile, and trains it to be robust there."""

import importlib
import pathlib
import sys
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

__all__ = [
    "AdversarialTrainer",
    "Band",
    "BandMix",
    "FreeTrainer",
    "StandardTrainer",
    "Threat",
    "TradesTrainer",
    "analysis",
    "assess",
    "assessment",
    "attack_batch",
    "attacks",
    "corruptions",
    "data",
    "dct2",
    "distribute",
    "epsilon_curve",
    "errors",
    "evaluate",
    "evaluate_corruptions",
    "evaluate_ood",
    "harden",
    "idct2",
    "layers",
    "metrics",
    "models",
    "perturb",
    "recombine",
    "reporting",
    "results",
    "save_pngs",
    "training",
]

if TYPE_CHECKING:
    from tf_freqrobust import (
        analysis,
        assessment,
        attacks,
        corruptions,
        data,
        distribute,
        errors,
        layers,
        metrics,
        models,
        reporting,
        results,
        training,
    )
    from tf_freqrobust.assessment import assess
    from tf_freqrobust.attacks import attack_batch
    from tf_freqrobust.evaluation.adversarial import epsilon_curve, evaluate, perturb
    from tf_freqrobust.evaluation.corruptions import evaluate_corruptions
    from tf_freqrobust.evaluation.ood import evaluate_ood
    from tf_freqrobust.evaluation.png import save_pngs
    from tf_freqrobust.frequency import Band, BandMix, dct2, idct2, recombine
    from tf_freqrobust.hardening import harden
    from tf_freqrobust.threat import Threat
    from tf_freqrobust.training import (
        AdversarialTrainer,
        FreeTrainer,
        StandardTrainer,
        TradesTrainer,
    )
else:
    # The same imports, made at first use so that `freqrobust --help` needs no Keras.
    _NAMES = {
        "assessment": ["assess"],
        "attacks": ["attack_batch"],
        "evaluation.adversarial": ["epsilon_curve", "evaluate", "perturb"],
        "evaluation.corruptions": ["evaluate_corruptions"],
        "evaluation.ood": ["evaluate_ood"],
        "evaluation.png": ["save_pngs"],
        "frequency": ["Band", "BandMix", "dct2", "idct2", "recombine"],
        "hardening": ["harden"],
        "threat": ["Threat"],
        "training": ["AdversarialTrainer", "FreeTrainer", "StandardTrainer", "TradesTrainer"],
    }

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        if name in __all__:
            return importlib.import_module(f"{__name__}.{name}")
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
