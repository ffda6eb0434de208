"""The cascade beside tv where a mean PSNR says too little: ladders, lesions, a measured scan and hard cases."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import binary_fill_holes, maximum_filter, minimum_filter, uniform_filter
from scoring import arguments, case, cases, mean_psnr, volumes

import sparsect
from sparsect import Method, Protocol, Slab, Volume
from sparsect.methods.measurements import Measurements
from sparsect.quality.metrics import psnr
from sparsect_bundles import load_method, reconstruct

# Diameter in mm, contrast in HU, and the range that the surroundings must stay in.
LESIONS = {"lung": (6, 700, (-950, -600)), "soft tissue": (12, -50, (-20, 200))}
LESIONS_PER_VOLUME = 10


def ladders(options: Namespace, methods: dict[str, Method]) -> None:
    cascade, images = methods["cascade"], [volume for _, volume in volumes(options)]
    for views in 10, 12, 16, 23, 32, 45, 64, 90, 180, 360, 720:
        print(
            f"{views} views: {mean_psnr(cascade, [case(image, Protocol(views, 180 / views)) for image in images]):.2f}"
        )
    for photons in 1e4, 3e4, 1e5, 3e5, 1e6, 1e7, 1e8:
        scored = [case(image, Protocol(45, 4, photons)) for image in images]
        blind = [(replace(scan, photons=None), truth) for scan, truth in scored]
        print(f"{photons:g} photons: {mean_psnr(cascade, scored):.2f} known, {mean_psnr(cascade, blind):.2f} estimated")


@torch.no_grad()
def stages(options: Namespace, methods: dict[str, Method]) -> None:
    cascade = methods["cascade"]
    for protocol in (name for name, each in sparsect.PROTOCOLS.items() if not each.cone):
        rows = []
        for scan, truth in cases(options, protocol):
            wanted = range(len(truth))
            data = Measurements.of(
                Slab(torch.tensor(scan.sinogram), scan.geometry, wanted, scan.photons, scan.mu_water)
            )
            estimates = cascade.estimates(data, wanted, cascade.stage_count(data))
            rows.append(torch.stack([psnr(sparsect.to_hu(estimate.image, 1), truth) for estimate in estimates]))
        print(f"{protocol} by stage:", *(f"{value:.2f}" for value in torch.cat(rows, 1).mean(1)))


def _spheres(volume: Volume, kind: str, random: np.random.Generator) -> np.ndarray:
    diameter, _, (low, high) = LESIONS[kind]
    middle, pixel = len(volume.hu) // 2, volume.spacing_mm[0]
    smooth, size = uniform_filter(volume.hu[middle], 5), round(diameter / pixel)
    fits = (
        (minimum_filter(smooth, size) > low) & (maximum_filter(smooth, size) < high) & binary_fill_holes(smooth > -300)
    )
    z, y, x = np.ogrid[tuple(map(slice, volume.shape))]
    inside = np.zeros(volume.shape, bool)
    for _ in range(LESIONS_PER_VOLUME):
        if fits.any():
            row, column = random.choice(np.argwhere(fits))
            across = ((y - row) ** 2 + (x - column) ** 2) * pixel**2
            inside |= across + ((z - middle) * volume.placement.slice_mm) ** 2 <= (diameter / 2) ** 2
            fits &= across[0] > (2 * diameter) ** 2
    return inside


def lesions(options: Namespace, methods: dict[str, Method]) -> None:
    kept: dict[tuple[str, str], list[np.ndarray]] = {}
    for _, volume in volumes(options):
        random = np.random.default_rng(0)
        masks = {kind: _spheres(volume, kind, random) for kind in LESIONS}
        marked = replace(volume, stack=volume.hu + sum(masks[kind] * LESIONS[kind][1] for kind in masks))
        for name, method in methods.items():
            after, before = (
                reconstruct(case(image, "sparse45")[0], method, fall_back=False).hu for image in (marked, volume)
            )
            for kind, mask in masks.items():
                kept.setdefault((name, kind), []).append((after - before)[mask] / LESIONS[kind][1])
    for (name, kind), shares in kept.items():
        print(f"{name} keeps {np.concatenate(shares).mean():.3f} of the contrast in {kind}")


def measured(options: Namespace, methods: dict[str, Method]) -> None:
    scan = sparsect.read_scan(options.data / "measured/quail.npz")
    unseen = np.arange(scan.geometry.views) % (scan.geometry.views // 60) > 0
    for name, method in (methods | {"fbp": sparsect.Fbp()}).items():
        predicted = sparsect.project(
            torch.tensor(reconstruct(scan.with_views(60), method, fall_back=False).values), scan.geometry
        ).numpy()
        error = np.linalg.norm((predicted - scan.sinogram)[:, unseen]) / np.linalg.norm(scan.sinogram[:, unseen])
        print(f"{name} predicts the quail's other views to {error:.3%}")


def hard_cases(options: Namespace, methods: dict[str, Method]) -> None:
    from pydicom.data import get_testdata_file

    images = [volume for _, volume in volumes(options)]
    y, x = np.ogrid[:512, :512]
    rods = (np.hypot(y - 300, x - 200) < 8) | (np.hypot(y - 300, x - 310) < 8)
    metal = [replace(image, stack=np.where(rods, 20000, image.hu)) for image in images]
    plain = [case(image, "noisy45") for image in images]
    groups = {
        "none, noisy45": plain,
        "metal": [(sparsect.simulate(image, "noisy45"), case(image, "noisy45")[1]) for image in metal],
        "truncation": [
            (
                replace(
                    scan, stack=scan.sinogram[..., 96:-96], geometry=replace(scan.geometry, bins=320, centre_bin=None)
                ),
                truth,
            )
            for scan, truth in plain
        ],
        "120° of views": [case(image, Protocol(45, 120 / 45, 1e6)) for image in images],
        "head": [case(sparsect.read_volume(get_testdata_file("J2K_pixelrep_mismatch.dcm")), "noisy45")],
    }
    for fault, scored in groups.items():
        # Only the part that a truncated detector covers is scored.
        kept = slice(96, -96) if fault == "truncation" else slice(None)
        for name, method in methods.items():
            results = [torch.tensor(reconstruct(scan, method, fall_back=False).hu) for scan, _ in scored]
            if fault == "metal":
                results = [sparsect.simulation.benchmark_truth(result) for result in results]
            scores = [
                psnr(result[:, kept, kept], truth[:, kept, kept])
                for result, (_, truth) in zip(results, scored, strict=True)
            ]
            print(f"{fault}: {name} {torch.cat(scores).mean():.2f}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (ladders, stages, lesions, measured, hard_cases)}
    parser = arguments(__doc__)
    parser.add_argument("--checks", nargs="+", default=list(checks), choices=checks)
    chosen = parser.parse_args()
    for check in chosen.checks:
        checks[check](chosen, {"cascade": load_method("cascade", chosen.weights), "tv": load_method("tv")})
