"""Passes for a GPU target. Each does nothing for any other."""
