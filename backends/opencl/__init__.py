"""GPU kernels as OpenCL C."""
