"""Products with narrow operands: weights that stay small, and the targets' dot instructions."""
