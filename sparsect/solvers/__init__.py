"""Iterative solvers. They know only a projector and tensors."""
