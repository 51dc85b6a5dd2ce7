"""Upstream's `func`, `arith`, `math`, `tensor`, `linalg` and `scf` on tensors, as a graph."""
