"""A CPU's default schedules, and its part of their lowering."""
