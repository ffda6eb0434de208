"""Scores `sparsect restore` on FBP images, on imitated pairs of quarter and full dose, and on clean images."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scoring import arguments, case, volumes
from torch import Tensor

import sparsect
from sparsect import Protocol, Scan, Volume
from sparsect.quality.image_noise import noise_level, quiet_level
from sparsect.quality.metrics import SOFT_TISSUE_HU, psnr, rmse, soft_tissue_bias
from sparsect_bundles import load_restorer, restore

# Training's kernels are of another family than these filters, and its noise is Gaussian where theirs is Poisson.
SCANS = {
    "Quarter dose": (Protocol(720, 0.25, photons=2.5e4), ["shepp-logan", "cosine", "hann"]),
    "Quarter of a high dose": (Protocol(720, 0.25, photons=1e5), ["shepp-logan", "hann"]),
    "`lowdose240`": ("lowdose240", ["shepp-logan", "hann"]),
    "90 views": (Protocol(90, 2), ["ramp", "hann"]),
}
# Thickness in mm, the quarter-dose image's noise in HU, and the filter.
PAIRS = [(3, 22, "hann"), (3, 30, "cosine"), (1, 42, "hann"), (1, 55, "cosine")]
PAIR_SCANNER = Protocol(1152, 360 / 1152, source_ratio=1.7, detector="arc")
SLICE_PROFILE = (0.2, 1, 0.2)  # by which neighbours share noise, as in a helical scan
BOWTIE = 2.0  # its line integral at the edge of the field
BLURS = (0, 0.4, 0.5, 0.6, 0.7, 0.85, 1, 1.2, 1.5, 2)  # pixels
BODY_HU = -950

Images = tuple[Volume, Tensor]  # one to restore, and its truth

parser = arguments(__doc__)
parser.add_argument("--strength", type=float, default=1.0)
parser.add_argument("--each", action="store_true", help="also a row for each patient")
parser.add_argument("--tables", nargs="+", default=["scans", "pairs", "clean"])
options = parser.parse_args()
network, patients = load_restorer(options.weights), dict(volumes(options))


def fbp_image(volume: Volume, scan: Scan, truth: Tensor, filter: str) -> Images:
    image = sparsect.to_hu(sparsect.fbp(torch.tensor(scan.sinogram), scan.geometry, filter))
    return replace(volume, stack=image.numpy()), truth


def own_noise(volume: Volume) -> float:
    return float(noise_level(torch.tensor(volume.hu[volume.shape[0] // 2]).clamp(min=-1024)))


def dose_pair(volume: Volume, thickness_mm: float, noise_hu: float, filter: str) -> Images:
    """The quarter-dose image has the full-dose image's noise, the patient's own included, and √3 times that on top."""
    hu, geometry = torch.tensor(volume.hu).clamp(min=-1024), PAIR_SCANNER.geometry(volume.shape[1:], volume.spacing_mm)
    paths = sparsect.project(sparsect.to_attenuation(hu), geometry)
    paths += BOWTIE * torch.linspace(-1, 1, geometry.bins).square()
    white = torch.randn(2, len(hu) + 2, *geometry.data_shape, generator=torch.Generator().manual_seed(0))
    shared = sum(weight * white[:, first : first + len(hu)] for first, weight in enumerate(SLICE_PROFILE))
    noise = sparsect.fbp(shared * (paths / 2).exp(), geometry, filter)
    noise /= quiet_level(noise[0, len(hu) // 2], hu[len(hu) // 2], 0.5)
    full = hu + noise[0] * math.sqrt((noise_hu / 2) ** 2 - own_noise(volume) ** 2)
    full, quarter = full.clamp(min=-1024), (full + noise[1] * math.sqrt(3) * noise_hu / 2).clamp(min=-1024)
    return replace(volume, stack=quarter.numpy(), study={"SliceThickness": str(thickness_mm)}), full


def figures(given: Volume, truth: Tensor) -> list[float]:
    result = restore(given, options.strength, network, uncertainty=True)
    before, after = torch.tensor(given.hu), torch.tensor(result.hu)
    blurred = (torch.tensor(gaussian_filter(given.hu, (0, blur, blur))) for blur in BLURS)
    start, end, *blurs = (psnr(image, truth, SOFT_TISSUE_HU).mean() for image in (before, after, *blurred))
    covered = ((after - truth).abs() <= 1.96 * torch.tensor(result.uncertainty.values))[truth > BODY_HU]
    left = [
        rmse(after, truth, *window).mean() / rmse(before, truth, *window).mean() for window in ([SOFT_TISSUE_HU], [])
    ]
    bias = (soft_tissue_bias(after, truth) - soft_tissue_bias(before, truth)).mean()
    share = np.mean([verdict.share for verdict in result.verdicts])
    return [start, max(blurs) - start, end - start, *left, bias, covered.float().mean(), share]


def report(title: str, images: dict[str, Images]) -> None:
    rows = {name: figures(*each) for name, each in images.items()}
    shown = {title: np.mean(list(rows.values()), 0)} | (rows if options.each else {})
    for name, row in shown.items():
        print(
            f"| {name} | " + "{:.1f} | {:+.1f} | {:+.1f} | {:.2f} | {:.2f} | {:+.1f} | {:.1%} | {:.0%} |".format(*row)
        )


def report_clean() -> None:
    """Soft tissue is where the image itself lies within the window."""
    print("\n| Clean image | Noise found | Change in soft tissue, RMS | In its worst slice |\n" + "|---" * 4 + "|")
    clean = dict(patients)
    for path in sorted((options.data / "formats").glob("*")) if options.part == "test" else ():
        try:
            clean[path.name] = sparsect.read_volume(path)
        except sparsect.InputError:
            continue  # a file that is there to be refused
    for name, volume in clean.items():
        result, soft = restore(volume, options.strength, network), np.clip(volume.hu, *SOFT_TISSUE_HU) == volume.hu
        squares, counts = (np.sum(each, (1, 2)) for each in ((result.hu - volume.hu) ** 2 * soft, soft))
        overall, worst = math.sqrt(squares.sum() / counts.sum()), math.sqrt(max(squares / counts.clip(min=1)))
        print(
            f"| {name} | {np.median([each.noise_hu for each in result.verdicts]):.0f} | {overall:.1f} | {worst:.1f} |"
        )


if {"scans", "pairs"} & set(options.tables):
    print(
        "| Image | Soft-tissue PSNR | Best blur gains | Restore gains | Error left, soft tissue | Error left, all "
        "| Shift in HU | 95% interval covers | Share taken |\n" + "|---" * 9 + "|"
    )
for title, (protocol, filters) in SCANS.items() if "scans" in options.tables else ():
    scanned = {name: (volume, *case(volume, protocol)) for name, volume in patients.items()}
    for filter in filters:
        report(f"{title}, {filter}", {name: fbp_image(*each, filter) for name, each in scanned.items()})
for thickness_mm, noise_hu, filter in PAIRS if "pairs" in options.tables else ():
    quiet = {name: volume for name, volume in patients.items() if own_noise(volume) < noise_hu / 2}
    if pairs := {name: dose_pair(volume, thickness_mm, noise_hu, filter) for name, volume in quiet.items()}:
        report(f"Pair, {thickness_mm} mm, {noise_hu} HU, {filter}, {len(pairs)} patient(s)", pairs)
if "clean" in options.tables:
    report_clean()
