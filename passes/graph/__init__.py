"""Passes on immutable tensors."""
