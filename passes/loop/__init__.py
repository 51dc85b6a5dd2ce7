"""Passes on buffers and loops."""
