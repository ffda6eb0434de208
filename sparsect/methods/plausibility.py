"""Whether what a scan says about itself fits its measurements."""

import math

import torch

from ..errors import InputError
from ..geometry.angles import angular_coverage
from ..quality.noise import contradicting_photons
from ..scan import Scan
from ..volume import to_hu
from .material import scan_attenuation
from .method import Method

FULL_ENOUGH_DEG = 170
USUAL_MU_WATER = (0.005, 0.1)  # per mm, from 2 MeV down to 18 keV
# The main material in units of water. An unusual mu_water is believed inside the first range, from foam to steel.
CREDIBLE_MATERIAL, USUAL_MATERIAL = (0.3, 30), (0.15, 7)


def check_scan(scan: Scan, method: Method) -> tuple[float | None, list[str]]:
    """The dose to go by, and warnings. A `mu_water` in another unit is refused."""
    photons, warnings = scan.photons, []
    half_turn = angular_coverage(scan.geometry.angles_deg, 180)
    if not half_turn.complete and (covered := half_turn.shares.sum()) < FULL_ENOUGH_DEG:
        warnings.append(f"The views cover only {covered:.0f}°, so edges along the missing directions are lost.")
    if scan.mu_water:
        warnings += _check_water(scan, scan.mu_water, method)
    if photons and method.fits_measurements:
        apparent = [contradicting_photons(views, photons) for views in torch.tensor(scan.samples)]
        if 2 * len(doses := list(filter(None, apparent))) > len(apparent):
            warnings.append(
                f"photons is {photons:g}, but the noise in the data is that of about {max(doses):.0e}, so the noise "
                "was estimated from the data instead. Check that the sinogram holds -ln(counts / flat), unscaled."
            )
            photons = None
    return photons, warnings


def _check_water(scan: Scan, mu_water: float, method: Method) -> list[str]:
    usual = USUAL_MU_WATER[0] <= mu_water <= USUAL_MU_WATER[1]
    # Only methods that fit the measurements read the samples anyway. Others stream a compressed file in one pass.
    if (usual and not method.fits_measurements) or not scan.samples.any():
        return []
    main = scan_attenuation(scan)
    low, high = USUAL_MATERIAL if usual else CREDIBLE_MATERIAL
    if low <= main / mu_water <= high or math.isnan(main):
        return []
    finding = (
        f"With mu_water {mu_water:g}, the scan's main material ({main:.2g} per mm) is {to_hu(main, mu_water):.0f} HU."
    )
    if usual:
        return [f"{finding} If it is tissue, check that lengths are in mm and that the sinogram was not scaled."]
    raise InputError(f"{finding} mu_water is per mm, not per cm or m: about 0.019 for a medical scan.")
