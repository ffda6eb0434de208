"""Ellipses and ellipsoids with exact projections, worked out from the conventions and not from the package's rays."""

import numpy as np
import torch

import sparsect

# Value, centre, half axes and turn; lengths are fractions of the radius.
ELLIPSES = [(1.0, 0.02, -0.03, 0.85, 0.7, 0.2), (-0.6, 0.3, 0.1, 0.2, 0.35, -0.4), (0.8, -0.35, -0.2, 0.25, 0.12, 1.0)]
DISC = [(1.0, 0.0, 0.0, 0.8, 0.8, 0.0)]


def grid_mm(geometry, fine=1):
    y, x = (
        (np.arange(side * fine) - (side * fine - 1) / 2) * mm / fine
        for side, mm in zip(geometry.shape, geometry.spacing_mm, strict=True)
    )
    return x[None], -y[:, None]


def radius_mm(geometry):
    return min(np.multiply(geometry.shape, geometry.spacing_mm)) / 2


def image(geometry, ellipses=ELLIPSES, fine=4):
    x, y = (axis / radius_mm(geometry) for axis in grid_mm(geometry, fine))
    total = 0
    for value, x0, y0, a, b, turn in ellipses:
        u, v = (x - x0) * np.cos(turn) + (y - y0) * np.sin(turn), (y - y0) * np.cos(turn) - (x - x0) * np.sin(turn)
        total = total + value * ((u / a) ** 2 + (v / b) ** 2 <= 1)
    return torch.tensor(total.reshape(geometry.shape[0], fine, -1, fine).mean((1, 3)), dtype=torch.float32)


def _lines(geometry, offset_mm):
    """A point on each ray and its direction, as complex numbers."""
    across = np.exp(1j * np.deg2rad(geometry.angles_deg))[:, None]
    if isinstance(geometry, sparsect.ParallelBeam):
        return offset_mm * across, 1j * across
    source = -1j * across * geometry.source_origin_mm
    if geometry.detector == "arc":
        return source, 1j * across * np.exp(-1j * offset_mm / geometry.source_detector_mm)
    towards = 1j * across * geometry.source_detector_mm + offset_mm * across
    return source, towards / abs(towards)


def sinogram(geometry, ellipses=ELLIPSES, fine=4):
    bins = (np.arange(geometry.bins * fine) + 0.5) / fine - 0.5
    point, direction = _lines(geometry, (bins - geometry.centre_bin) * geometry.bin_mm)
    total, scale = 0, radius_mm(geometry)
    for value, x0, y0, a, b, turn in ellipses:
        p, d = (point / scale - complex(x0, y0)) * np.exp(-1j * turn), direction * np.exp(-1j * turn)
        p, d = p.real / a + 1j * p.imag / b, d.real / a + 1j * d.imag / b
        total = total + value * scale * 2 * np.sqrt(np.maximum(abs(d) ** 2 - (p * d.conj()).imag ** 2, 0)) / abs(d) ** 2
    return torch.tensor(total.reshape(geometry.views, -1, fine).mean(2), dtype=torch.float32)


def relative_error(ours, truth):
    ours, truth = torch.as_tensor(ours).double(), torch.as_tensor(truth).double()
    return float((ours - truth).norm() / truth.norm())


def body(slices=6, size=64, seed=0):
    """A volume in HU whose ellipses drift from slice to slice."""
    geometry = sparsect.ParallelBeam(angles_deg=[0], bins=size, bin_mm=1)
    shift = np.random.default_rng(seed).uniform(-0.05, 0.05)
    stack = [
        image(geometry, [ELLIPSES[0], *((v, x + shift + 0.01 * n, y, a, b, t) for v, x, y, a, b, t in ELLIPSES[1:])])
        for n in range(slices)
    ]
    return np.rint(torch.stack(stack).numpy() * 1000 - 1000)


def volume(hu, pixel_mm=4.0):
    return sparsect.Volume(hu, (pixel_mm, pixel_mm), sparsect.Placement.regular(len(hu), 2.0))


# Value, centre and half axes in x, y and z; lengths are fractions of the volume's half sides.
ELLIPSOIDS = [
    (1.0, (0.02, -0.03, 0.02), (0.8, 0.7, 0.8)),
    (-0.6, (0.3, 0.1, 0.25), (0.2, 0.35, 0.3)),
    (0.8, (-0.35, -0.2, -0.3), (0.25, 0.2, 0.2)),
]
CYLINDER = [(1.0, (0.05, -0.03, 0.0), (0.8, 0.8, 1e4))]


def _half_sides_mm(geometry):
    return np.multiply(geometry.shape, geometry.spacing_mm)[::-1] / 2


def solid(geometry, ellipsoids=ELLIPSOIDS, fine=3):
    z, y, x = np.ix_(*((np.arange(side * fine) + 0.5) * 2 / (side * fine) - 1 for side in geometry.shape))
    total = np.float32(0)
    for value, (x0, y0, z0), (a, b, c) in ellipsoids:
        total = total + np.float32(value) * (((x - x0) / a) ** 2 + ((-y - y0) / b) ** 2 <= 1 - ((z - z0) / c) ** 2)
    return torch.nn.functional.avg_pool3d(torch.from_numpy(total)[None], fine)[0]


def cone_views(geometry, ellipsoids=ELLIPSOIDS, fine=2):
    """(detector rows, views, bins), each the mean of `fine`² rays."""
    rows, bins = ((np.arange(count * fine) + 0.5) / fine - 0.5 for count in geometry.data_shape[::2])
    offset_mm = (bins - geometry.centre_bin) * geometry.bin_mm
    source, heading = _lines(geometry, offset_mm)
    distance_mm = np.hypot(geometry.source_detector_mm, offset_mm * (geometry.detector == "flat"))
    rise = (rows[:, None, None] - geometry.centre_row) * geometry.row_mm / distance_mm
    point = source.real, source.imag, np.reshape(geometry.source_z_mm, (-1, 1))
    total, half = 0, _half_sides_mm(geometry)
    for value, centre, axes in ellipsoids:
        p = [(at / mm - middle) / axis for at, mm, middle, axis in zip(point, half, centre, axes, strict=True)]
        d = [step / mm / axis for step, mm, axis in zip((heading.real, heading.imag, rise), half, axes, strict=True)]
        dd, pd, pp = (sum(a * b for a, b in zip(*pair, strict=True)) for pair in ((d, d), (p, d), (p, p)))
        total = total + value * 2 * np.sqrt(np.maximum(pd**2 - dd * (pp - 1), 0)) / dd
    rays = (total * np.hypot(1, rise)).reshape(-1, fine, geometry.views, geometry.bins, fine)
    return torch.tensor(rays.mean((1, 4)), dtype=torch.float32)
