"""Every step from the graph dialect to the LLVM dialect. `pipelines` gives their order."""
