"""FBP, tv and the cascade on the cone-beam protocols."""

import time
from dataclasses import replace

import torch
from scoring import arguments

import sparsect
from sparsect.quality.metrics import psnr
from sparsect.simulation import benchmark_truth
from sparsect_bundles import load_method, reconstruct

parser = arguments(__doc__)
parser.add_argument("--scans", nargs="+", default=["cone60", "helix120"])
parser.add_argument("--methods", nargs="+", default=["fbp", "tv", "cascade"])
options = parser.parse_args()

for name in options.scans:
    volume = sparsect.read_volume(min((options.data / "volumes" / options.part).iterdir()))
    scan, truth = sparsect.simulate(volume, name, benchmark=True), benchmark_truth(torch.tensor(volume.hu))
    scan = replace(scan, stack=scan.sinogram)
    middle = slice(len(truth) // 8, len(truth) - len(truth) // 8)
    for label in options.methods:
        method = load_method(label, options.weights if label == "cascade" else None)
        started = time.process_time()
        result = reconstruct(scan, method, fall_back=False, uncertainty=method.estimates_error)
        seconds, image, note = time.process_time() - started, torch.tensor(result.values), ""
        if result.uncertainty:
            within = (image - truth).abs() <= 1.96 * torch.tensor(result.uncertainty.values)
            note = f", 95% interval covers {within[middle][truth[middle] > -950].float().mean():.1%}"
        score = float(psnr(image, truth)[middle].mean())
        print(f"{name}: {label} {score:.2f} dB, {seconds:.1f} CPU s{note}", *result.warnings, flush=True)
