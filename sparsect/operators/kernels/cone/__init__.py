"""Kernels for cone beams. They work on columns: runs of values along z, in the volume and on the detector."""
