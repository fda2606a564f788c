"""The errors that a caller may want to tell apart. Any other bad input is a plain `ValueError`."""


class NotApplicable(ValueError):
    """A measure means nothing for this model or data, as Grad-CAM for a model without convolutions.

    `fr.assess` leaves such a measure out, unless it was asked for by name, and its report says why.
    """


class AtChance(ValueError):
    """The model does no better than guessing, which points to a mistake in the set-up."""


class DirectoryInUse(ValueError):
    """Another process is writing to the output directory."""


class GateFailed(Exception):
    """The model did not reach `fail_under`. Everything has been measured and written."""
