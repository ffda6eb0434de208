"""Small cone-beam geometries for the tests."""

from dataclasses import replace

import numpy as np

from sparsect import ConeBeam

SCANNER = {"bins": 60, "bin_mm": 1.6, "detector_rows": 50, "row_mm": 1.6, "source_origin_mm": 120}
SCANNER |= {"source_detector_mm": 200, "image_size": 48, "pixel_mm": 1, "slices": 37, "slice_mm": 1}
VARIANTS = {
    "flat": {},
    "arc": {"detector": "arc"},
    "off-centre": {"centre_bin": 31.8, "centre_row": 21.3, "source_z_mm": -2.5},
    "oblong": {"image_size": (35, 50), "pixel_mm": (1.3, 0.9), "slices": 50, "slice_mm": 0.8},
    "thick slices": {"slices": 14, "slice_mm": 2.7},
    "coarse detector": {"bins": 26, "bin_mm": 3.9, "detector_rows": 18, "row_mm": 4.4},
    "close": {"source_origin_mm": 45, "source_detector_mm": 90, "bins": 75, "detector": "arc", "bin_mm": 2},
}
ANGLES = np.r_[0, 45, 90, 360, np.random.default_rng(0).uniform(-200, 500, 3)]
TURN = np.arange(0, 360, 2.0)


def circle(angles=ANGLES, **settings):
    return ConeBeam(angles_deg=angles, **SCANNER | settings)


def helix(pitch=1.0, views_per_turn=120, jitter=0.0, **settings):
    """It passes the whole volume. A negative pitch runs downwards."""
    level = circle(**{"detector_rows": 12} | settings)
    feed = pitch * level.axis_height_mm
    turns = (level.slices * level.slice_mm + level.axis_height_mm) / abs(feed) + 0.4
    steps = np.arange(round(turns * views_per_turn))
    angles = (steps + np.random.default_rng(0).uniform(-jitter, jitter, len(steps))) * 360 / views_per_turn
    return replace(level, angles_deg=angles + 17, source_z_mm=(angles - angles.mean()) / 360 * feed)


def wrapped(geometry):
    return replace(geometry, angles_deg=geometry.angles_deg % 360)


def shuffled(geometry):
    return geometry.take(np.random.default_rng(0).permutation(geometry.views))


GEOMETRIES = {name: circle(**settings) for name, settings in VARIANTS.items()} | {
    "helix": helix(views_per_turn=11),
    "helix, arc and off-centre": helix(-1.2, 10, 0.3, detector="arc", centre_bin=28.1, centre_row=4.4),
    "helix, thick slices": helix(0.7, 9, **VARIANTS["thick slices"]),
}


def finer(geometry, times):
    """The same scanner and volume, in smaller elements."""
    counts = {name: np.multiply(getattr(geometry, name), times) for name in ("image_size", "slices", "detector_rows")}
    sizes = {name: np.divide(getattr(geometry, name), times) for name in ("pixel_mm", "slice_mm", "row_mm")}
    return replace(
        geometry.with_split_bins(times), centre_row=(geometry.centre_row + 0.5) * times - 0.5, **counts, **sizes
    )
