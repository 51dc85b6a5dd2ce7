"""Gives parts of a graph to back ends: patterns, regions, and the code that back ends write."""
