"""Peak memory and CPU time on long scans: from raw HDF5 to OME-Zarr, or with an image, through `simulate` too."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

import sparsect
from sparsect.stack import LazyStack

AIR_COUNTS, FLATS = 20_000, 4
# (x, y, radius, attenuation), with lengths in half widths of the detector
RODS = [(0, 0, 0.8, 0.6), (0.3, 0.2, 0.15, 1.5), (-0.4, 0.1, 0.1, 2.0)]
# A child's peak starts at its parent's size, so a small process in between starts the command and reports on it.
REPORTER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)
"""


def usage(folder: os.PathLike[str] | str, *arguments: object) -> tuple[float, float]:
    """The CPU seconds of `python` with these arguments, and the GiB of its largest process."""
    command = [sys.executable, "-c", REPORTER, sys.executable, *map(str, arguments)]
    seconds, gib = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    return float(seconds), float(gib)


def write_raw_scan(path: Path, rows: int, views: int, bins: int) -> None:
    """Counts behind three rods, in Data Exchange's layout."""
    angles, across, noise = np.arange(views) * 180 / views, np.linspace(-1, 1, bins), np.random.default_rng(0)

    def frame(integrals: np.ndarray) -> np.ndarray:
        expected = AIR_COUNTS * np.exp(-integrals)
        return (expected + np.sqrt(expected) * noise.standard_normal((rows, bins), np.float32)).astype(np.uint16)

    with h5py.File(path, "w") as file:
        file["exchange/theta"], file["exchange/data_white"] = angles, [frame(0 * across) for _ in range(FLATS)]
        data = file.create_dataset("exchange/data", (views, rows, bins), np.uint16)
        for view, angle in enumerate(np.deg2rad(angles)):
            misses = [across - x * np.cos(angle) - y * np.sin(angle) for x, y, *_ in RODS]
            chords = [2 * np.sqrt((rod[2] ** 2 - miss**2).clip(min=0)) for rod, miss in zip(RODS, misses, strict=True)]
            data[view] = frame(np.array([rod[3] for rod in RODS]) @ chords)


def repeated(source: sparsect.Volume, slices: int) -> sparsect.Volume:
    stack = LazyStack((slices, *source.shape[1:]), lambda low, high: source.hu[np.arange(low, high) % len(source.hu)])
    return sparsect.Volume(stack, source.spacing_mm, sparsect.Placement.regular(slices, source.placement.slice_mm))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, nargs="?", help="a CT volume of 512² slices, repeated as needed")
    parser.add_argument("--slices", nargs="+", type=int, default=[200, 2000])
    parser.add_argument("--views", type=int, default=720, help="of the raw scan")
    parser.add_argument("--bins", type=int, default=256, help="of the raw scan")
    parser.add_argument("--method", default="fbp")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    settings = f"--method {options.method}" + f" --workers {options.workers}" * bool(options.workers)
    for count in options.slices:
        with TemporaryDirectory() as scratch:
            if options.image:
                sparsect.write_volume(Path(scratch, "ct"), repeated(sparsect.read_volume(options.image), count))
                commands = ["simulate ct scan.npz", f"reconstruct scan.npz out.nii.gz {settings}"]
            else:
                write_raw_scan(Path(scratch, "raw.h5"), count, options.views, options.bins)
                commands = [f"reconstruct raw.h5 out.zarr {settings}"]
            for line in commands:
                cpu_s, peak_gib = usage(scratch, "-m", "sparsect_bundles.cli", *line.split())
                print(f"{count} slices, {line}: {cpu_s:.1f} CPU s, {peak_gib:.2f} GiB", flush=True)
