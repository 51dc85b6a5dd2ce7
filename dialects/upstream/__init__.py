"""Upstream MLIR's dialects, as `mlir-opt` prints them. Only a source that uses one imports it.

An op is xDSL's where that reads the same text, and is defined here where xDSL's is missing or
differs.
"""
