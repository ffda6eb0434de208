"""Times the cone-beam operators against RTK, and prints a Markdown table. Run it on a quiet machine.

`backproject` is held against RTK's projection. RTK has no FBP for a helix. Where it would take too long, it runs on
two small sets of views, and the time for all of them is the line through those two, marked with ≈.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import itk
import numpy as np
import rtk
import torch

import sparsect

CELLS = [
    "64x20",
    "64x1200",
    "64x120h",
    "256x20",
    "256x180",
    "256x1200",
    "256x120h",
    "512x90",
]  # up to 768x180 on request
HELIX_ROWS = 32
WHOLE_RUN, PART_RUN = 256**3 * 180, 256**3 * 10  # voxel-views that RTK gets in full, and otherwise in the smaller set
FEWEST_VIEWS = 3
REPEAT_SECONDS = 1  # a call is repeated until it has had this long

Clock = Callable[[], float]


def scan(cell: str) -> sparsect.ConeBeam:
    """The distances of `cone60`, with a detector that covers the volume; or those of `helix120`."""
    size, views = map(int, cell.removesuffix("h").split("x"))
    scanner = {"bins": size * 17 // 16, "bin_mm": 1.5, "row_mm": 1.5, "image_size": size, "pixel_mm": 1, "slices": size}
    scanner |= {"source_origin_mm": 3 * size, "source_detector_mm": 4.5 * size}
    if not cell.endswith("h"):
        return sparsect.ConeBeam(angles_deg=np.arange(views) * 360 / views, detector_rows=size * 5 // 4, **scanner)
    turns = np.arange(views * (size + HELIX_ROWS) // HELIX_ROWS) / views
    heights = (turns - turns.mean()) * HELIX_ROWS
    return sparsect.ConeBeam(
        angles_deg=turns * 360, source_z_mm=heights, detector_rows=HELIX_ROWS, detector="arc", **scanner
    )


def seconds(prepare: Callable[[], Callable[[], Any]], clock: Clock) -> float:
    """The shortest time of the call that `prepare` gives."""
    times: list[float] = []
    began = clock()
    while not times or clock() - began < REPEAT_SECONDS:
        call, start = prepare(), clock()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(clock() - start)
    return min(times)


def our_seconds(name: str, geometry: sparsect.ConeBeam, device: str, clock: Clock) -> float:
    values = torch.rand(geometry.shape if name == "project" else geometry.data_shape, device=device)
    return seconds(lambda: partial(getattr(sparsect, name), values, geometry), clock)


def rtk_seconds(name: str, geometry: sparsect.ConeBeam, clock: Clock) -> tuple[float, bool]:
    """RTK's time without the conversion of its input, and whether it is an estimate."""

    def timed(count: int) -> float:
        part = geometry.take(((np.arange(count) + 0.5) * geometry.views / count).astype(int))
        operator, shape = (rtk.projection, part.shape) if name == "project" else (rtk.fdk, part.data_shape)
        values = torch.rand(shape).numpy()
        return seconds(lambda: operator(values, part).Update, clock)

    work_per_view = min(geometry.slices, geometry.detector_rows) * math.prod(geometry.shape[1:])
    if geometry.views * work_per_view <= WHOLE_RUN:
        return timed(geometry.views), False
    count = max(math.ceil(PART_RUN / work_per_view), FEWEST_VIEWS)
    few, more = timed(count), timed(2 * count)
    return few + (more - few) * (geometry.views / count - 1), True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cells", nargs="+", default=CELLS, help="SIZExVIEWS, and with an h the views per helical turn"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, which a busy machine changes less")
    parser.add_argument("--device", default="cpu", help="for sparsect; RTK runs on the CPU")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(options.threads)
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(options.threads)

    start = clock()
    for small in scan("16x8"), scan("32x8h"):
        views = sparsect.project(torch.rand(small.shape, device=options.device), small)
        sparsect.backproject(views, small), sparsect.fbp(views, small)
    print(f"The first calls took {clock() - start:.1f} s in all.\n")
    print("| Path | Size | Views | RTK's projection, s | RTK's FDK, s | `project` | `backproject` | `fbp` |")
    print("|---" * 8 + "|")
    for geometry in map(scan, options.cells):
        projection = rtk_seconds("project", geometry, clock)
        fdk = None if geometry.helix else rtk_seconds("fbp", geometry, clock)
        figures = [f"{'≈' * peer[1]}{peer[0]:.3g}" if peer else "" for peer in (projection, fdk)]
        for name, peer in ("project", projection), ("backproject", projection), ("fbp", fdk):
            ours = our_seconds(name, geometry, options.device, clock)
            figures.append(f"{ours:.3g}" + (f" ({peer[0] / ours:.0f}×)" if peer else ""))
        path = "helix" if geometry.helix else "circle"
        print(f"| {path} | {geometry.slices}³ | {geometry.views} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
