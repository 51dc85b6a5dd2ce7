"""Passes that decide where code runs and where buffers live."""
