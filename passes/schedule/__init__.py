"""Schedules: the plan, the steps that change it, the default rules, and the loops it becomes."""
