"""GPU kernels as PTX."""
