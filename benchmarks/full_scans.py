"""The cascade, tv and FBP on scans with many noisy views: LoDoPaB-CT's recipe, and a ladder of views and doses."""

import time
from argparse import Namespace

import numpy as np
import torch
from scipy.ndimage import binary_fill_holes, gaussian_filter
from scoring import BLURS, arguments, volumes

import sparsect
from sparsect import Method, ParallelBeam, Scan
from sparsect_bundles import load_method, reconstruct

# LoDoPaB-CT: the middle of a slice, taken as 260 mm wide, and projected from a finer grid.
SIDE, FINE_SIDE, WIDTH_MM, VIEWS, BINS, PHOTONS = 362, 1000, 260, 1000, 513, 4096
MU_WATER, MU_AIR, MU_MAX, ZERO_COUNT = 0.02, 2e-5, 0.08135858, 0.1


def _lodopab_case(hu: np.ndarray, random: np.random.Generator) -> tuple[Scan, np.ndarray]:
    margin = (len(hu) - SIDE) // 2
    truth = (MU_WATER + hu[margin:-margin, margin:-margin] * (MU_WATER - MU_AIR) / 1000).clip(0, MU_MAX)
    fine, coarse = (
        ParallelBeam(
            angles_deg=(np.arange(VIEWS) + 0.5) * 180 / VIEWS,
            bins=BINS,
            bin_mm=WIDTH_MM * 2**0.5 / BINS,
            image_size=side,
            pixel_mm=WIDTH_MM / side,
        )
        for side in (FINE_SIDE, SIDE)
    )
    enlarged = torch.nn.functional.interpolate(torch.tensor(truth)[None, None], FINE_SIDE, mode="bilinear")[0]
    counts = random.poisson(PHOTONS * np.exp(-sparsect.project(enlarged, fine).numpy())).clip(ZERO_COUNT)
    return Scan(np.log(PHOTONS / counts), coarse, photons=PHOTONS, mu_water=MU_WATER), truth


def lodopab(options: Namespace, methods: dict[str, Method]) -> None:
    random = np.random.default_rng(0)
    scored = [_lodopab_case(hu, random) for _, volume in volumes(options) for hu in volume.hu]
    for name, method in (methods | {"fbp": sparsect.Fbp("hann")}).items():
        reconstruct(scored[0][0], method)  # compiles the kernels
        started = time.process_time()
        images = [MU_WATER * (1 + reconstruct(scan, method, fall_back=False).hu[0] / 1000) for scan, _ in scored]
        seconds = (time.process_time() - started) / len(scored)
        squares = [
            np.mean((image - truth) ** 2) / np.ptp(truth) ** 2 for image, (_, truth) in zip(images, scored, strict=True)
        ]
        print(f"lodopab: {name} {-10 * np.log10(squares).mean():.2f} dB, {seconds:.1f} CPU s per slice", flush=True)


def ladder(options: Namespace, methods: dict[str, Method]) -> None:
    """RMSE in HU inside the body, for each method and then for the best blurred FBP."""
    volume = dict(volumes(options))[options.patient]
    volume = volume.part(0, 1)
    truth = volume.hu[0].clip(-1000)
    body = binary_fill_holes(truth > -500)

    def rmse(image: np.ndarray) -> float:
        return float(np.sqrt(np.mean((image - truth)[body] ** 2)))

    for beam, protocol in {"parallel": "sparse45", "fan": "fan64"}.items():
        for photons in 1e4, 6e4, 1e6:
            cells = []
            for views in 20, 60, 150, 400, 1000:
                scan = sparsect.simulate(volume, sparsect.PROTOCOLS[protocol].changed(views, photons=photons))
                plain = reconstruct(scan, "fbp").hu[0]
                errors = [rmse(reconstruct(scan, method, fall_back=False).hu[0]) for method in methods.values()]
                errors.append(min(rmse(gaussian_filter(plain, width)) for width in BLURS))
                cells.append(" / ".join(f"{error:.1f}" for error in errors))
            print(f"| {beam} | {photons:,.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (lodopab, ladder)}
    parser = arguments(__doc__)
    parser.add_argument("--checks", nargs="+", default=["lodopab"], choices=checks)
    parser.add_argument("--patient", help="the folder whose slice the ladder uses")
    parser.set_defaults(slices=1)
    chosen = parser.parse_args()
    for check in chosen.checks:
        checks[check](chosen, {"cascade": load_method("cascade", chosen.weights), "tv": load_method("tv")})
