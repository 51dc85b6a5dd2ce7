"""Runs programs whose kernels are for a GPU. The bindings are imported when one first runs."""
