"""The `freqrobust` commands: the only code that reads flags."""
