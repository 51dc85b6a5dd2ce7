"""Schedules for a CPU's matrix unit, which multiplies tiles of narrow numbers."""
