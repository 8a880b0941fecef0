"""The numba decorators, the kernel cache, and small kernels that every other package uses."""
