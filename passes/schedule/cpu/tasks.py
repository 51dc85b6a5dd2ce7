"""How finely the default rules cut work for a CPU's threads."""

FEW_THREADS = 4
"""Up to this many, the blocks that suit the caches also keep every thread busy."""
TASKS_PER_THREAD = 4
"""With this many, the threads that end first wait for little of the whole time."""
