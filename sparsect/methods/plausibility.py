"""Whether what a scan says about itself fits its measurements."""

import math

import numpy as np
import torch

from ..errors import InputError
from ..geometry.angles import angular_coverage, covered_arcs, missing_wedge_deg
from ..geometry.beams import OFFSET_BINS
from ..geometry.coverage import field_radius_mm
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
    warnings = _check_coverage(scan)
    if scan.mu_water:
        warnings += _check_water(scan, scan.mu_water, method)
    if not method.fits_measurements:
        return scan.photons, warnings
    photons, doubts = credible_photons(scan)
    return photons, warnings + doubts


def credible_photons(scan: Scan) -> tuple[float | None, list[str]]:
    """The scan's dose, or else none and a warning if its noise says otherwise."""
    if not (photons := scan.photons):
        return None, []
    samples = torch.tensor(scan.samples)
    if scan.exposure is not None:  # fewer photons going in are as noisy as more being absorbed
        shares = torch.tensor(scan.sample_rows(scan.exposure))
        samples -= shares.where(shares > 0, 1).log()
    apparent = [contradicting_photons(views, photons) for views in samples]
    if 2 * len(doses := list(filter(None, apparent))) <= len(apparent):
        return photons, []
    return None, [
        f"photons is {photons:g}, but the noise in the data is that of about {max(doses):.0e}, so the noise "
        "was estimated from the data instead. Check that the sinogram holds -ln(counts / flat), unscaled."
    ]


def _check_coverage(scan: Scan) -> list[str]:
    geometry, warnings = scan.geometry, []
    turn, fan_deg = angular_coverage(geometry.angles_deg), math.degrees(float(np.ptp(geometry.rays()[0])))
    if (covered := 180 - missing_wedge_deg(geometry.angles_deg)) < FULL_ENOUGH_DEG:
        warnings.append(f"The views cover only {covered:.0f}°, so edges along the missing directions are lost.")
    elif (
        not turn.complete
        and turn.shares.sum() < FULL_ENOUGH_DEG + fan_deg
        and len(covered_arcs(geometry.angles_deg)) < 2
    ):
        warnings.append(
            f"The views cover {turn.shares.sum():.0f}° of the {180 + fan_deg:.0f}° that this fan needs, so some edges "
            "away from the axis are lost."
        )
    if scan.needs_extension:
        lopsided = abs(geometry.off_centre_bins) > OFFSET_BINS and not geometry.is_offset_scan
        warnings.append(
            f"The object reaches beyond the field of view, {2 * field_radius_mm(geometry):.4g} "
            f"{'mm' if scan.calibrated else 'bins'} across, so its outer part is missing "
            "and grey values are approximate." + " An offset detector covers more only over a full turn." * lopsided
        )
    return warnings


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
