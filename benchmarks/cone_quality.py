"""FBP, tv and the cascade on the cone-beam protocols and on the measured walnut."""

import time
from dataclasses import replace

import numpy as np
import torch
from scoring import arguments

import sparsect
from sparsect.geometry.coverage import field_mask, field_radius_mm
from sparsect.geometry.views import spread_views
from sparsect.quality.metrics import psnr
from sparsect.simulation import benchmark_truth
from sparsect_bundles import load_method, reconstruct

WALNUT_VIEWS = 30

parser = arguments(__doc__)
parser.add_argument("--scans", nargs="+", default=["cone60", "helix120", "walnut"])
parser.add_argument("--methods", nargs="+", default=["fbp", "tv", "cascade"])
options = parser.parse_args()

for name in options.scans:
    if name == "walnut":
        whole = sparsect.read_scan(options.data / "measured/walnut.npz")
        scan, geometry = whole.with_views(WALNUT_VIEWS), whole.geometry
        others = np.setdiff1d(np.arange(geometry.views), spread_views(geometry.angles_deg, WALNUT_VIEWS))
        truth = sparsect.fbp(torch.tensor(whole.sinogram[:, others]), geometry.take(others))
        inside = torch.from_numpy(field_mask(geometry, 0.9 * field_radius_mm(geometry)))
    else:
        volume = sparsect.read_volume(min((options.data / "volumes" / options.part).iterdir()))
        scan, truth = sparsect.simulate(volume, name, benchmark=True), benchmark_truth(torch.tensor(volume.hu))
        scan = replace(scan, stack=scan.sinogram)
    middle = slice(len(truth) // 8, len(truth) - len(truth) // 8)
    for label in options.methods:
        method = load_method(label, options.weights if label == "cascade" else None)
        started = time.process_time()
        result = reconstruct(scan, method, fall_back=False, uncertainty=method.estimates_error)
        seconds, image, note = time.process_time() - started, torch.tensor(result.values), ""
        if name == "walnut":
            wanted = truth[middle][:, inside]
            peak = np.percentile(wanted, 99.9)
            score = 10 * np.log10(peak**2 / float((image[middle][:, inside] - wanted).square().mean()))
        else:
            score = float(psnr(image, truth)[middle].mean())
            if result.uncertainty:
                within = (image - truth).abs() <= 1.96 * torch.tensor(result.uncertainty.values)
                note = f", 95% interval covers {within[middle][truth[middle] > -950].float().mean():.1%}"
        print(f"{name}: {label} {score:.2f} dB, {seconds:.1f} CPU s{note}", *result.warnings, flush=True)
