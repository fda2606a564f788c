"""Shows at which frequencies an image classifier is fragile, and trains it to be robust there."""

__version__ = "0.1.0"
