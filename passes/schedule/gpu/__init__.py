"""A GPU's steps, rules and default schedules, and its part of their lowering."""
