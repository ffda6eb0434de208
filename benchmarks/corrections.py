"""What the default corrections cost on clean scans and win back on faulty ones, and how long they take."""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import torch
from scoring import arguments, case, volumes

import sparsect
from sparsect import Protocol, Scan
from sparsect.quality.metrics import psnr
from sparsect.stack import slab_ranges
from sparsect_bundles import load_method, reconstruct

GAIN_ERROR, BAD_SHARE = 0.02, 5e-4
BAD_VALUES = 0.0, -1.2, 10.6  # as air, saturated, and without counts
SCANS = {
    "noisy45": "noisy45",
    "lowdose240": "lowdose240",
    "fan64": "fan64",
    "720 fan views": Protocol(720, 0.5, photons=2e5, source_ratio=1.6),
}
VIEWS, BINS = 1500, 2048


def spoiled(scan: Scan, seed: int) -> Scan:
    random, views = np.random.default_rng(seed), scan.sinogram.copy()
    views -= np.log1p(GAIN_ERROR * random.standard_normal((len(views), 1, views.shape[2])))
    bad = random.random(views.shape) < BAD_SHARE
    views[bad] = random.choice(BAD_VALUES, bad.sum())
    return replace(scan, stack=views)


def quality(options: argparse.Namespace) -> None:
    print("| Scan | Method | Clean | Clean, corrected | Faulty | Faulty, corrected | Won back |\n|" + "---|" * 7)
    for name, protocol in SCANS.items():
        for method in map(load_method, options.methods):
            scores = []
            for seed, (_, volume) in enumerate(volumes(options)):
                scan, truth = case(volume, protocol)
                cases = [(each, on) for each in (scan, spoiled(scan, seed)) for on in (False, True)]
                images = (reconstruct(each, method, corrections=on, fall_back=False).hu for each, on in cases)
                scores.append([float(psnr(torch.from_numpy(image), truth).mean()) for image in images])
            clean, _, faulty, mended = means = np.mean(scores, 0)
            cells = " | ".join(f"{score:.2f}" for score in means)
            print(f"| {name} | {method.name} | {cells} | {(mended - faulty) / (clean - faulty):.0%} |", flush=True)


def write_counts(path: Path, rows: int) -> None:
    """Data Exchange, chunked by projection, with rings and zingers."""
    random, geometry = (
        np.random.default_rng(0),
        sparsect.ParallelBeam(
            angles_deg=np.arange(VIEWS) * 0.12, bins=BINS, bin_mm=1, centre_bin=1030.3, image_size=128
        ),
    )
    image = random.random((128, 128), np.float32) * (np.hypot(*np.mgrid[:128, :128] - 63.5) < 56)
    transmission = np.exp(-2e-3 * sparsect.project(torch.from_numpy(image), geometry).numpy())
    gains, noise = (
        2e4 * (1 + GAIN_ERROR * random.standard_normal((rows, BINS))),
        random.standard_normal((rows + 97, BINS)),
    )
    with h5py.File(path, "w") as file:
        data = file.create_dataset("exchange/data", (VIEWS, rows, BINS), "u2", chunks=(1, rows, BINS))
        for number, view in enumerate(transmission):
            counts = gains * view
            counts += np.sqrt(counts) * np.roll(noise[number % 97 :][:rows], number * 31)
            counts.flat[random.integers(counts.size, size=round(BAD_SHARE * counts.size))] = 65535
            data[number] = counts
        file["exchange/data_white"], file["exchange/theta"] = np.full((8, rows, BINS), 2e4, "u2"), geometry.angles_deg


def speed(options: argparse.Namespace) -> None:
    print("| Rows | Opening, s | Reading and correcting, s | FBP, s | Peak, GiB |\n|" + "---|" * 5)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            write_counts(path := Path(folder, "scan.h5"), rows)
            started = time.process_time()
            scan = sparsect.read_scan(path)
            opening, reconstructing = time.process_time() - started, 0.0
            for start, stop in slab_ranges(scan.stack.shape, 0, rows):
                views, _ = scan.stack[start:stop], scan.exposure[start:stop]
                before = time.process_time()
                sparsect.fbp(torch.from_numpy(views), scan.geometry)
                reconstructing += time.process_time() - before
            reading = time.process_time() - started - reconstructing
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {rows} | {opening:.1f} | {reading:.1f} | {reconstructing:.1f} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--methods", nargs="+", default=["fbp", "cascade"])
    parser.add_argument("--rows", nargs="+", type=int, default=[64, 256])
    parser.add_argument("--checks", nargs="+", choices=["quality", "speed"], default=["quality", "speed"])
    given = parser.parse_args()
    for check in given.checks:
        {"quality": quality, "speed": speed}[check](given)
