"""The cascade beside tv where a mean PSNR says too little: ladders, lesions, limited angles and hard cases."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import binary_fill_holes, maximum_filter, minimum_filter, uniform_filter
from scoring import arguments, case, cases, mean_psnr, volumes
from torch import Tensor
from torch.nn.functional import avg_pool2d

import sparsect
from cascade_bundle.estimate import binned
from sparsect import FanBeam, Method, Protocol, Scan, Slab, Volume
from sparsect.methods.measurements import Measurements
from sparsect.quality.metrics import psnr
from sparsect.simulation import measure
from sparsect.simulation.flaws import Detector, hardened
from sparsect_bundles import load_method, reconstruct

# Diameter in mm, contrast in HU, and the range that the surroundings must stay in.
LESIONS = {"lung": (6, 700, (-950, -600)), "soft tissue": (12, -50, (-20, 200)), "faint": (6, 20, (-20, 200))}
LESIONS_PER_VOLUME = 10
DISCS, DISC_SIDE, DISC_PIXEL_MM = 6, 512, 0.148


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
            images = (binned(estimate.image, truth.shape) for estimate in cascade.estimates(data, wanted))
            rows.append(torch.stack([psnr(sparsect.to_hu(image, 1), truth) for image in images]))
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
    """Under noisy45, with the same noise in the scans with and without them."""
    kept: dict[tuple[str, str], list[np.ndarray]] = {}
    for _, volume in volumes(options):
        random = np.random.default_rng(0)
        masks = {kind: _spheres(volume, kind, random) for kind in LESIONS}
        scan, added = case(volume, "noisy45")[0], sum(masks[kind] * LESIONS[kind][1] for kind in masks)
        rays = measure(torch.tensor(added * scan.mu_water / 1000).float(), scan.geometry).numpy()
        for name, method in methods.items():
            after, before = (
                reconstruct(each, method, fall_back=False).hu
                for each in (replace(scan, stack=scan.sinogram + rays), scan)
            )
            for kind, mask in masks.items():
                kept.setdefault((name, kind), []).append((after - before)[mask] / LESIONS[kind][1])
    for (name, kind), shares in kept.items():
        print(f"{name} keeps {np.concatenate(shares).mean():.3f} of the contrast in {kind}")


def _disc_with_holes(random: np.random.Generator) -> Tensor:
    """70 mm of acrylic on a grid twice as fine as the image, with round, oval and square holes."""
    y, x = (np.mgrid[: 2 * DISC_SIDE, : 2 * DISC_SIDE] + 0.5 - DISC_SIDE) * DISC_PIXEL_MM / 2
    solid = np.hypot(x, y) < 35
    for _ in range(random.integers(6, 16)):
        (left, top), angle, sides = random.uniform(-21, 21, 2), random.uniform(0, np.pi), random.uniform(2, 9, 2)
        turned = (x - left + 1j * (y - top)) * np.exp(1j * angle)
        solid &= np.linalg.norm([turned.real / sides[0], turned.imag / sides[1]], random.choice([2, np.inf]), 0) > 1
    return torch.tensor(solid | (abs(np.hypot(x, y) - 34) < 1)).float()


def limited_angle(options: Namespace, methods: dict[str, Method]) -> None:
    """The Helsinki Tomography Challenge's kind of scan: 90° of a fan, with beam hardening and a blurring detector."""
    correlations: dict[str, list[float]] = {}
    for seed in range(DISCS):
        random = np.random.default_rng([options.part == "test", seed])
        disc, angles = _disc_with_holes(random), random.uniform(0, 360) + np.arange(181) / 2
        grid = {"image_size": DISC_SIDE, "pixel_mm": DISC_PIXEL_MM, "angles_deg": angles}
        geometry = FanBeam(bins=560, bin_mm=0.2, source_origin_mm=411, source_detector_mm=554, **grid)
        rays = hardened(measure(0.033 * disc[None], geometry, 2).double().numpy(), 0.1)
        scan, truth = (
            Scan(Detector(3e4, glare=0.6, gain_error=0.002)(rays, random), geometry),
            avg_pool2d(disc[None], 2),
        )
        for name, method in methods.items():
            image = reconstruct(scan, method).values
            threshold = image.mean()
            for _ in range(20):  # half way between the two classes
                threshold = (image[image > threshold].mean() + image[image <= threshold].mean()) / 2
            correlations.setdefault(name, []).append(
                np.corrcoef((image > threshold).flat, (truth > 0.5).flatten())[0, 1]
            )
    for name, values in correlations.items():
        print(f"discs from 90°: {name} {np.mean(values):.3f}, at worst {min(values):.3f}")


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
    checks = {check.__name__: check for check in (ladders, stages, lesions, limited_angle, hard_cases)}
    parser = arguments(__doc__)
    parser.add_argument("--checks", nargs="+", default=list(checks), choices=checks)
    chosen = parser.parse_args()
    for check in chosen.checks:
        checks[check](chosen, {"cascade": load_method("cascade", chosen.weights), "tv": load_method("tv")})
