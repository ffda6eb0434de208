"""The cascade, tv and FBP on a few views of three measured scans, against the FBP of all their other views."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from scoring import arguments

import sparsect
from sparsect import Scan
from sparsect.geometry.coverage import field_mask, field_radius_mm
from sparsect_bundles import load_method, reconstruct

EVERY = {"quail.npz": 16, "tooth.h5": 4, "walnut.npz": 8}  # of the views
BLUR = 1  # pixel, for the reference's own noise


def views_of(scan: Scan, chosen: np.ndarray) -> Scan:
    exposure = None if scan.exposure is None else scan.exposure[:][:, chosen]
    return replace(scan, stack=scan.sinogram[:, chosen], geometry=scan.geometry.take(chosen), exposure=exposure)


parser = arguments(__doc__)
parser.add_argument("--scans", nargs="+", default=list(EVERY), choices=EVERY)
parser.add_argument("--methods", nargs="+", default=["fbp", "tv", "cascade"])
parser.add_argument(
    "--pictures", type=Path, help="a folder for each scan's middle slice: the reference, then each method"
)
options = parser.parse_args()

for name in options.scans:
    whole = sparsect.read_scan(options.data / "measured" / name)
    kept = np.arange(whole.geometry.views) % EVERY[name] == 0
    reference, scan = reconstruct(views_of(whole, ~kept), "fbp").values, views_of(whole, kept)
    inside = field_mask(whole.geometry, 0.9 * field_radius_mm(whole.geometry))
    middle, panels = slice(len(reference) // 8, len(reference) - len(reference) // 8), [reference]

    def scored(values: np.ndarray, middle: slice = middle, inside: np.ndarray = inside) -> np.ndarray:
        return gaussian_filter(values[middle], BLUR, axes=(1, 2))[:, inside]

    peak = np.percentile(scored(reference), 99.9)
    for label in options.methods:
        method = load_method(label, options.weights if label == "cascade" else None)
        started = time.process_time()
        result = reconstruct(scan, method, fall_back=False)
        seconds, error = time.process_time() - started, scored(result.values) - scored(reference)
        print(f"{name}: {label} {10 * np.log10(peak**2 / np.mean(error**2)):.2f} dB, {seconds:.1f} CPU s", flush=True)
        panels.append(result.values)
    if options.pictures:
        grey = torch.tensor(np.hstack([panel[len(panel) // 2] for panel in panels]) / peak).clamp(0, 1)
        Image.fromarray((255 * grey).byte().numpy()).save(options.pictures / f"{Path(name).stem}.png")
