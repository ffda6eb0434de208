"""The default method on random scans, over the better of tv and the FBP with the best blur for each scan."""

import logging
from collections import defaultdict

import numpy as np
import torch
from scipy.ndimage import binary_dilation, binary_fill_holes, gaussian_filter
from scoring import BLURS, arguments, volumes

import sparsect
from sparsect import Method, Scan
from sparsect.geometry.coverage import field_mask
from sparsect.simulation.objects import METAL
from sparsect.simulation.random_scans import Mix, RandomScan, random_scan
from sparsect_bundles import load_method, reconstruct

MATTER = 0.05  # of the main material
HONEST = 0.88  # the least that a 95% interval should cover


def attenuation(scan: Scan, method: Method | str) -> tuple[np.ndarray, np.ndarray | None]:
    """A slice and its standard deviation, per mm."""
    result = reconstruct(scan, method, uncertainty=getattr(method, "estimates_error", False))
    scale, offset = (scan.mu_water / 1000, scan.mu_water) if scan.mu_water else (1, 0)
    return result.values[0] * scale + offset, result.uncertainty.values[0] * scale if result.uncertainty else None


def score(drawn: RandomScan, method: Method) -> tuple[float, float, float]:
    """The method's gain and tv's over FBP in dB, and the share of the object that the 95% interval covers."""
    scan, truth = drawn.scan, drawn.truth[0].numpy()
    # Metal and its rim would be all that counts.
    metal = binary_dilation(truth > METAL[0] * drawn.main, iterations=2)
    body = binary_fill_holes(truth > MATTER * drawn.main) & ~metal & field_mask(scan.geometry)

    def decibels(image: np.ndarray) -> float:
        return -10 * np.log10(np.mean((image.clip(0) - truth.clip(0))[body] ** 2))

    plain, (image, deviation) = attenuation(scan, "fbp")[0], attenuation(scan, method)
    fbp, tv = max(decibels(gaussian_filter(plain, width)) for width in BLURS), decibels(attenuation(scan, "tv")[0])
    return decibels(image) - max(fbp, tv), tv - fbp, np.mean((abs(image - truth) < 1.96 * deviation)[body])


def summary(name: str, rows: list[tuple[float, float, float]]) -> str:
    gain, _, covered = np.transpose(rows)
    cells = (
        f"{np.median(gain):+.1f}",
        f"{gain.min():+.1f}",
        f"{np.median(covered):.0%}",
        f"{np.mean(covered >= HONEST):.0%}",
    )
    return f"| {name} | {len(rows)} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--scans", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # many of these scans are truncated or limited, and say so
    patients = torch.cat([sparsect.to_attenuation(torch.tensor(volume.hu), 1) for _, volume in volumes(options)])
    cascade, groups = load_method("cascade", options.weights), defaultdict(list)
    for number in range(options.scans):
        random = np.random.default_rng([options.seed, number])
        drawn = random_scan(random, Mix(sizes=(128, 256, 256, 512)), patients[random.integers(len(patients)), None])
        row = score(drawn, cascade)
        print(f"{number}: {drawn.label}: {row[0]:+.1f} dB, tv over FBP {row[1]:+.1f}, covers {row[2]:.0%}", flush=True)
        for group in "all", drawn.label.split()[0], *(name for name in ("limited", "truncated") if name in drawn.label):
            groups[group].append(row)
    print(f"| Scans | Count | Median, dB | Worst | Median coverage | Cover {HONEST:.0%} or more |")
    print(*(summary(*group) for group in groups.items()), sep="\n")
