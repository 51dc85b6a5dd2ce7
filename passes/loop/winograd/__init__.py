"""Winograd's convolution: finding one, deciding whether it is safe, and building it."""
