"""The 2D scans that are timed, and the clock."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import sparsect

Clock = Callable[[], float]
LONG_CALL = 2  # seconds


def seconds(call: Callable[[], Any], budget: float = 0.25, clock: Clock = time.perf_counter) -> float:
    """The median time of a call after a first one. A long first call is taken as it is."""
    times: list[float] = []
    while not times or (times[0] < LONG_CALL and sum(times[1:]) < budget):
        start = clock()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(clock() - start)
    return statistics.median(times[1:] or times)


def planar_scan(beam: str, size: int, views: int, detector: str = "flat") -> sparsect.Geometry:
    if beam == "parallel":
        return sparsect.ParallelBeam(angles_deg=np.arange(views) * 180 / views, bins=size, bin_mm=1)
    source: dict[str, Any] = {"source_origin_mm": 2 * size, "source_detector_mm": 4 * size}
    return sparsect.FanBeam(angles_deg=np.arange(views) * 360 / views, bins=size, bin_mm=2, detector=detector, **source)
