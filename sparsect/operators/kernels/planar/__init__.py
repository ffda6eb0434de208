"""Kernels for parallel and fan beams."""
