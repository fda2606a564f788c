"""Everything that is measured of a model, behind `fr.assess`. `MEASURES` takes yours too."""

from tf_freqrobust.assessment.cost import Work
from tf_freqrobust.assessment.measures import MEASURES, Measure
from tf_freqrobust.assessment.run import assess
from tf_freqrobust.assessment.subject import Subject

__all__ = ["MEASURES", "Measure", "Subject", "Work", "assess"]
