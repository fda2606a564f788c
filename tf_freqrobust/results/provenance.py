"""What a result records about how it was made."""

import json
import platform
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

import tf_freqrobust


def recorded(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `provenance` as it will read back from disk, with the versions in use."""
    return json.loads(
        json.dumps(
            {**provenance, "versions": provenance.get("versions") or _versions()}, default=_plain
        )
    )


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _versions() -> dict[str, str]:
    versions = {
        "tf_freqrobust": tf_freqrobust.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    # Keras is looked up, not imported: results must stay quick to open without it.
    if keras := sys.modules.get("keras"):
        backend = keras.backend.backend()
        versions |= {"keras": keras.__version__, backend: sys.modules[backend].__version__}
    return versions
