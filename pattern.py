"""Patterns over graphs, for back ends and for rewrites. `docs/back-ends.md` describes them."""

from .passes.graph.rewrite import rewrite, rewriter
from .passes.patterns import Pattern, constant, op, wildcard

__all__ = ["Pattern", "constant", "op", "rewrite", "rewriter", "wildcard"]
