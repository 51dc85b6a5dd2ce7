"""The state of the process and its threads: stacks, forks, the collector, the float mode."""
