"""Bare kernels. Each family has a CPU and a GPU back end, which read the same tables."""
