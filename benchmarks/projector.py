"""Times the operators against the fastest peer, and prints a Markdown table. Run it on a quiet machine."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from peers import peers

import sparsect

CELLS = ["128x12", "128x1440", "512x12", "512x180", "512x1440", "2048x12", "2048x180"]
MEMORY_PIXELS = 2**28  # larger batches are cut down to this


def seconds(call: Callable[[], Any], budget: float = 0.25) -> float:
    """The median time of a call after a first one. A first call of over two seconds is taken as it is."""
    times: list[float] = []
    while (len(times) < 2 and sum(times) < 2) or (sum(times[1:]) < budget and times[0] < 2):
        start = time.perf_counter()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def scan(beam: str, size: int, views: int) -> sparsect.Geometry:
    if beam == "parallel":
        return sparsect.ParallelBeam(angles_deg=np.arange(views) * 180 / views, bins=size, bin_mm=1)
    source = {"source_origin_mm": 2 * size, "source_detector_mm": 4 * size}
    return sparsect.FanBeam(angles_deg=np.arange(views) * 360 / views, bins=size, bin_mm=2, **source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", default=CELLS, help="SIZExVIEWS")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 256])
    parser.add_argument("--beams", nargs="+", default=["parallel", "fan"])
    parser.add_argument("--operators", nargs="+", default=["project", "backproject", "fbp"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| Beam | Size | Views | Operator | Fastest peer, ms | "
        + " | ".join(f"Batch {n}" for n in options.batches)
        + " |"
    )
    print("|---" * (5 + len(options.batches)) + "|")
    for beam in options.beams:
        for size, views in (map(int, cell.split("x")) for cell in options.cells):
            geometry = scan(beam, size, views)
            for name, rivals in peers(geometry, options.device).items():
                if name not in options.operators:
                    continue
                noise = partial(torch.rand, device=options.device)
                shape = (size, size) if name == "project" else (views, size)
                # Peers get their better batch: one slice, or as many as fit a small budget.
                counts = {
                    1,
                    max(
                        1,
                        min(
                            max(options.batches), 2**32 // 2 ** (6 * (options.device == "cpu")) // (size * size * views)
                        ),
                    ),
                }
                best, peer = min(
                    (seconds(partial(call, noise(count, *shape)), 0.1) / count, peer)
                    for peer, call in rivals.items()
                    for count in counts
                )
                figures = []
                for batch in (min(batch, MEMORY_PIXELS // size**2) for batch in options.batches):
                    ours = partial(getattr(sparsect, name), noise(batch, *shape), geometry)
                    getattr(sparsect, name)(noise(min(batch, 2), *shape), geometry)
                    each = seconds(ours) / batch
                    figures.append(f"{each * 1e3:.3g} ({best / each:.0f}×)")
                print(
                    f"| {beam} | {size} | {views} | {name} | {best * 1e3:.3g} {peer} | {' | '.join(figures)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
