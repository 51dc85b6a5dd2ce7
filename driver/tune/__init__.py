"""`lm.tune`: a search for faster schedules."""
