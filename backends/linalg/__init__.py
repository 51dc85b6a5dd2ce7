"""Writes the graph dialect as upstream MLIR's `linalg` on tensors, for other tools to take."""
