"""The rows of `speed.py`, and how they are timed and shown."""
