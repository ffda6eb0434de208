"""How many stages a scan gets, on which grids, and with steps of what size."""

import numpy as np
from torch import Tensor

from sparsect.methods.measurements import Block, Measurements

from .estimate import Estimate

FEWEST_STAGES = 6
SETTLED_STAGE = 3  # from which the edges in a dense scan no longer need large steps
TRUNCATED_STAGES = 3  # more, since the mass outside the field of view settles slowly
SPARSEST = 21  # pixels of width per direction, from which a scan gets all stages
# No grid as coarse as the detector can fit an object's sharp edges. So a small image gets one more stage, and the last
# ones work on quarters of its pixels.
WIDEST_SPLIT, SPLIT_STAGES = 320, 4
NARROW_BIN = 1.6  # pixels; behind wider bins the grid is fine enough as it is
# Pixels of width per direction, over which a pair of settings goes from one value to the other.
DENSE_TO_SPARSE = (4, 11)


def by_sparsity(values: tuple[float, float], data: Measurements) -> float:
    return float(np.interp(data.sparsity, DENSE_TO_SPARSE, values))


def gains_by_splitting(data: Measurements) -> bool:
    small = max(data.covered.shape) <= WIDEST_SPLIT
    return small and data.geometry.axis_bin_mm < NARROW_BIN and not isinstance(data, Block)


def is_dense(data: Measurements) -> bool:
    return data.sparsity < DENSE_TO_SPARSE[0] and not data.split


def step_unit(data: Measurements, estimate: Estimate, stage: int) -> Tensor:
    return (estimate.quiet() if stage >= SETTLED_STAGE and is_dense(data) else estimate).typical(data.unseen)


def stage_grids(data: Measurements, most: int, split: bool) -> list[Measurements]:
    """Denser scans settle sooner, and their corrections cost more."""
    needed = max(FEWEST_STAGES, round(most * (data.sparsity / SPARSEST) ** 0.4))
    count = min(most, needed + split + TRUNCATED_STAGES * (data.unseen is not None))
    return [data.subdivided if split and left <= SPLIT_STAGES else data for left in range(count, 0, -1)]
