"""Patterns over graphs, for back ends and for rewrites. `docs/back-ends.md` describes them."""

from .passes.partition.patterns import Pattern, constant, op, wildcard
from .passes.partition.rewrite import rewrite

__all__ = ["Pattern", "constant", "op", "rewrite", "wildcard"]
