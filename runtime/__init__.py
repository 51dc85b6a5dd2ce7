"""Loads and calls compiled programs. Imports neither xDSL nor the compiler."""
