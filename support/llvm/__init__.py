"""Running LLVM: its options, and jobs for this process or another."""
