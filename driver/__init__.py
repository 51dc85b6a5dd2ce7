"""Runs the compiler from a source to a program."""
