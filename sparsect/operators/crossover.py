"""From what size on FBP is quicker by way of the Fourier plane.

The geometry alone decides, so that neither the batch, the threads nor the CPU shows in the result.
"""

import math

from .kernels.planar.tables import RayTables

# Costs, in additions of one view to one pixel by the direct sum at its best: in a batch, with AVX-512.
RAY_COST, PIXEL_COST = 340, 125
MARGIN = 1.25


def gridding_pays(tables: RayTables) -> bool:
    """For the `tables` of an FBP."""
    frame, (views, bins) = tables.frame, tables.geometry.data_shape
    pixels = frame.rows * frame.columns
    covered = min(pixels, math.pi * frame.radius**2 / (frame.pixel_height * frame.pixel_width))
    # For an image narrower than the detector the samples crowd together, and each waits for the one before.
    crowding = max(1, bins / min(frame.rows * frame.pixel_height, frame.columns * frame.pixel_width))
    return not frame.source and MARGIN * (RAY_COST * views * bins * crowding + PIXEL_COST * pixels) < covered * views
