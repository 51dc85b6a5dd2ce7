"""Inlining, specializing and outlining, for the functions and calls of any dialect."""
