"""Readable C99 for any region or kernel."""

from .backend import CBackend

__all__ = ["CBackend"]
