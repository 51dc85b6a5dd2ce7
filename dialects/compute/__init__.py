"""The structured compute op as plain data, which passes analyse and rebuild."""
