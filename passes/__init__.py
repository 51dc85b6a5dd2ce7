"""Every step from the graph dialect to the LLVM dialect. `order` gives their order."""
