"""Checks the central column of a DICOM-CT-PD scan against its opposite rays, since GE's is stated from the far end."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...geometry import ConeBeam
from ...stack import LazyStack, read_part

CHUNK_VIEWS = 256
SECTORS = 12  # of the views, which each judge for themselves
CONFIDENCE = 4  # standard errors by which another centre has to fit better than the stated one
SMOOTHING = 1.0  # in views and bins, so that interpolation does not lower the noise for one centre more than another


def _along_rows(stack: LazyStack, views: NDArray[np.intp], rows: NDArray[np.float64]) -> NDArray[np.float32]:
    """(views, bins), each bin from its own fractional row."""
    rows = rows.clip(0, len(stack) - 1)
    low, high = int(rows.min()), int(np.ceil(rows.max())) + 1
    weights = np.maximum(1 - np.abs(np.arange(low, high)[:, None] - rows), 0).astype(np.float32)
    chunks = np.array_split(views, len(views) // CHUNK_VIEWS + 1)
    sinogram = np.concatenate([np.einsum("rvb,rb->vb", read_part(stack, low, high, part), weights) for part in chunks])
    return ndimage.gaussian_filter(sinogram, SMOOTHING)


def best_centre(stack: LazyStack, geometry: ConeBeam, candidates: list[float]) -> int:
    """Which of these centre bins fits the middle turn. It is the first, unless another is clearly better."""
    views = np.argsort(geometry.angles_deg)
    views = views[np.abs(geometry.angles_deg[views] - np.median(geometry.angles_deg)) <= 180]
    angles, bins = np.deg2rad(geometry.angles_deg[views]), np.arange(geometry.bins)
    feed = np.diff(geometry.source_heights_mm[views[[0, -1]]]) / np.ptp(angles)
    # On a helix, a ray and its opposite cross where they pass the axis, halfway between their sources' heights.
    fan = geometry.rays()[0]
    rows_per_mm = geometry.detector_distance_mm(fan) / (geometry.source_origin_mm * np.cos(fan) * geometry.row_mm)
    rise, fall = (feed * (np.pi / 2 + side * fan) * rows_per_mm for side in (-1, 1))
    first, second = (_along_rows(stack, views, geometry.centre_row + rows) for rows in (rise, -fall))
    misfits, usable = [], np.ones(first.shape, bool)
    for centre in candidates:
        later = angles[:, None] + np.pi - 2 * geometry.rays(bins + geometry.centre_bin - centre)[0]
        places = np.broadcast_arrays(np.interp(later, angles, np.arange(len(views)), right=-1), 2 * centre - bins)
        opposite = ndimage.map_coordinates(second, places, order=1, cval=np.nan)
        # Weighted by the photons that get through, or the noise of the darkest rays drowns half a bin.
        misfits.append(np.square(first - opposite) * np.exp(-(first + opposite) / 2))
        usable &= np.isfinite(opposite)
    by_view = np.where(usable, misfits, 0).sum(2)[:, usable.any(1)]
    if by_view.shape[1] < SECTORS:
        return 0
    by_sector = np.stack([part.sum(1) for part in np.array_split(by_view, SECTORS, 1)], 1)
    gains = (by_sector[0] - by_sector) / (by_sector[0] + by_sector + np.finfo(float).tiny)
    best = int(gains.mean(1).argmax())
    return best if gains[best].mean() > CONFIDENCE * gains[best].std(ddof=1) / np.sqrt(SECTORS) else 0
