"""The `freqrobust` commands: the only code that reads flags.

Modules here reach the library as `fr.NAME` inside functions. That import is lazy, so `--help` and a
mistyped flag are answered before Keras is loaded.
"""
