"""Times the operators against the fastest peer, and prints a Markdown table. Run it on a quiet machine."""

import argparse
import math
import time
import warnings
from functools import partial

import torch
from peers import Peer, peers
from timing import Clock, planar_scan, seconds

import sparsect
from sparsect import Geometry

CELLS = ["128x12", "128x1440", "512x12", "512x180", "512x1440", "2048x12", "2048x180", "2048x1500"]
MEMORY_PIXELS = 2**28  # larger batches are cut down to this
PEER_BATCH = {"cpu": 2**26, "cuda": 2**32}  # pixel-views
PEER_SECONDS = 0.1


def noise(name: str, geometry: Geometry, batch: int, device: str) -> torch.Tensor:
    return torch.rand(batch, *(geometry.shape if name == "project" else geometry.data_shape), device=device)


def fastest(
    rivals: dict[str, Peer], name: str, geometry: Geometry, most: int, device: str, clock: Clock
) -> tuple[float, str]:
    """Peers get their better batch: one slice, or as many as fit a small budget."""
    fitting = PEER_BATCH[device] // (geometry.views * math.prod(geometry.shape))
    return min(
        (seconds(partial(call, noise(name, geometry, batch, device)), PEER_SECONDS, clock) / batch, peer)
        for peer, call in rivals.items()
        for batch in {1, max(1, min(most, fitting))}
    )


def ours(name: str, geometry: Geometry, batch: int, device: str, clock: Clock) -> float:
    batch = min(batch, MEMORY_PIXELS // math.prod(geometry.shape))
    call = partial(getattr(sparsect, name), noise(name, geometry, batch, device), geometry)
    call()  # which may compile
    return seconds(call, clock=clock) / batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", default=CELLS, help="SIZExVIEWS")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--beams", nargs="+", default=["parallel", "fan"])
    parser.add_argument("--operators", nargs="+", default=["project", "backproject", "fbp"])
    parser.add_argument("--peers", nargs="+", default=[""], help="only these, such as algotom")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, which a busy machine changes less")
    parser.add_argument("--device", default="cpu", choices=PEER_BATCH)
    options = parser.parse_args()
    setting = options.device, time.process_time if options.cpu_time else time.perf_counter
    warnings.simplefilter("ignore")
    batches = " | ".join(f"Batch {batch}" for batch in options.batches)
    print(f"| Beam | Size | Views | Operator | Fastest peer, ms | {batches} |")
    print("|---" * (5 + len(options.batches)) + "|")
    for beam in options.beams:
        for size, views in (map(int, cell.split("x")) for cell in options.cells):
            geometry = planar_scan(beam, size, views)
            for name, offered in peers(geometry, options.device).items():
                rivals = {peer: call for peer, call in offered.items() if peer.startswith(tuple(options.peers))}
                if name not in options.operators or not rivals:
                    continue
                best, peer = fastest(rivals, name, geometry, max(options.batches), *setting)
                times = (ours(name, geometry, batch, *setting) for batch in options.batches)
                figures = " | ".join(f"{each * 1e3:.3g} ({best / each:.0f}×)" for each in times)
                print(f"| {beam} | {size} | {views} | {name} | {best * 1e3:.4g} {peer} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
