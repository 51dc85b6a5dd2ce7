"""From the LLVM dialect to text, optimized text, assembly and object code."""
