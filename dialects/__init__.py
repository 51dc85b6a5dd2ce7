"""Lamina's dialects, and the plain data that their ops stand for."""
