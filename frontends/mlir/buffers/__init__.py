"""Upstream MLIR on buffers: `memref`, `scf`, `affine`, `cf`, and `linalg` on memrefs."""
