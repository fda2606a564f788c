"""What the adversary may do. All norm geometry lives here."""

from tf_freqrobust.threat.geometry import Geometry, Position
from tf_freqrobust.threat.threat import Threat

__all__ = ["Geometry", "Position", "Threat"]
