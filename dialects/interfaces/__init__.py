"""What an op, a type or an attribute tells the passes about itself.

Lamina's own dialects implement these as an outside author would.
"""
