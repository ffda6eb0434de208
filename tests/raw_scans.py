"""Counts of exact projections, saved as a beamline does."""

import h5py
import numpy as np
import phantoms

import sparsect

FLAT, DARK = 20000, 100
HALF_TURN = sparsect.ParallelBeam(
    angles_deg=np.arange(120) * 1.5, bins=96, bin_mm=1, centre_bin=49.3, image_size=84, pixel_mm=1
)
FAN = sparsect.FanBeam(
    angles_deg=np.arange(120) * 3,
    bins=110,
    bin_mm=2,
    centre_bin=52.2,
    image_size=84,
    pixel_mm=1,
    source_origin_mm=150,
    source_detector_mm=300,
)


def exact(geometry, ellipses=phantoms.ELLIPSES):
    return 0.02 * phantoms.sinogram(geometry, ellipses).numpy()


def noisy(views, seed=0):
    return sparsect.add_poisson_noise(views, FLAT, seed)


def counts(sinograms, seed=0):
    """(views, rows, bins), from line integrals (rows, views, bins)."""
    return np.random.default_rng(seed).poisson(FLAT * np.exp(-np.swapaxes(sinograms, 0, 1))) + float(DARK)


def flats_like(data):
    return counts(np.zeros((data.shape[1], 12, data.shape[2])), 1)


def exchange(path, data, angles=None, flats=None):
    with h5py.File(path := path / "scan.h5", "w") as file:
        file["exchange/data"], file["exchange/data_white"] = data, flats_like(data) if flats is None else flats
        file["exchange/data_dark"] = np.full((2, *data.shape[1:]), DARK)
        if angles is not None:
            file["exchange/theta"] = angles
    return path
