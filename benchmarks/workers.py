"""How much faster two workers are than one, with a thread each. It needs two quiet cores and under two minutes."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from pydicom.data import get_testdata_file

import sparsect
from sparsect_bundles import prepare, reconstruct_to
from sparsect_bundles.cli.demo import SLICE

SLAB_SIZE = 2


def repeated(scan: sparsect.Scan, slices: int) -> sparsect.Scan:
    return sparsect.Scan(scan.sinogram.repeat(slices, 0), scan.geometry, mu_water=scan.mu_water, simulated=True)


def slice_seconds(scan: sparsect.Scan, method: str) -> float:
    job = prepare(repeated(scan, SLAB_SIZE), method, device="cpu")
    job.collect()  # compiles
    started = time.perf_counter()
    job.collect()
    return (time.perf_counter() - started) / SLAB_SIZE


def run(scan: Path, output: Path, method: str, workers: int) -> tuple[float, float]:
    """The seconds in all, with the cluster's start and end, and for each slice once every worker has begun."""
    torch.set_num_threads(workers)  # which they share
    job, ends = prepare(scan, method, device="cpu", slab_size=SLAB_SIZE), []
    started = time.perf_counter()
    reconstruct_to(output, job, progress=lambda _: ends.append(time.perf_counter()), workers=workers)
    return time.perf_counter() - started, (ends[-1] - ends[workers - 1]) / (len(ends) - workers) / SLAB_SIZE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="tv")
    parser.add_argument("--seconds", type=float, default=50, help="of work for one worker")
    options = parser.parse_args()
    torch.set_num_threads(1)
    one_slice = sparsect.simulate(sparsect.read_volume(get_testdata_file(SLICE, download=False)))
    pairs_of_blocks = max(2, int(options.seconds / slice_seconds(one_slice, options.method) / (2 * SLAB_SIZE)))
    count = pairs_of_blocks * 2 * SLAB_SIZE
    with TemporaryDirectory() as scratch:
        sparsect.write_scan(path := Path(scratch, "scan.npz"), repeated(one_slice, count))
        outputs = {workers: Path(scratch, f"{workers}.zarr") for workers in (1, 2)}
        one, two = (run(path, output, options.method, workers) for workers, output in outputs.items())
        same = np.array_equal(*(sparsect.read_volume(output).values for output in outputs.values()))
    print(f"{options.method}, {count} slices of 512² from 45 views, to OME-Zarr; the same voxels: {same}")
    print("| | One worker | Two workers | Speed-up |\n|---|---|---|---|")
    print(f"| In all, with starting them | {one[0]:.1f} s | {two[0]:.1f} s | {one[0] / two[0]:.2f} |")
    print(f"| Per slice, once they run | {one[1] * 1e3:.0f} ms | {two[1] * 1e3:.0f} ms | {one[1] / two[1]:.2f} |")
