"""Upstream MLIR as a source: `importer` reads it, and a conversion takes it to Lamina's IR."""
