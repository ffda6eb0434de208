"""How well a measured scan's images predict the views that they were not made from, in percent."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparsect import ConeBeam, Scan, project
from sparsect.geometry.coverage import covered_slices, field_radius_mm
from sparsect.scan import kept_views
from sparsect.simulation.rays import RaySums
from sparsect.stack import Slices, read_part, slab_ranges

TINY = 1e-30


def _attenuation(images: Slices, mu_water: float | None) -> Tensor:
    """Unlike `to_attenuation`, it keeps what lies below air, which is part of the image's fit."""
    return torch.tensor(mu_water * (1 + images / 1000) if mu_water else images)


def _compared(whole: Scan, rows: slice, views: NDArray[np.intp], predicted: Slices) -> tuple[Slices, Slices]:
    """What the prediction misses, and what was measured. Unmeasured rays count in neither."""
    measured = whole.read(rows, views)
    counts = True if whole.exposure is None else read_part(whole.exposure, rows.start, rows.stop, views) > 0
    return (predicted - measured) * counts, measured * counts


def _by_slice(whole: Scan, unseen: NDArray[np.intp], slabs: Iterable[Slices]) -> Iterator[float]:
    geometry, done = whole.geometry.take(unseen), 0
    for images in slabs:
        predicted = project(_attenuation(images, whole.mu_water), geometry).numpy()
        missed, measured = _compared(whole, slice(done, done + len(images)), unseen, predicted)
        errors, sizes = (np.linalg.norm(values, axis=(1, 2)) for values in (missed, measured))
        yield from (100 * errors / sizes.clip(min=TINY)).tolist()
        done += len(images)


def _stay_inside(geometry: ConeBeam, used: ConeBeam) -> NDArray[np.bool_]:
    """(detector rows, views): the rays that cross only slices which the `used` views cover."""
    first, end = covered_slices(used)
    ends = np.array([first.max(), end[end > 0].min(initial=used.slices)])
    low_mm, high_mm = (ends - used.slices / 2) * used.slice_mm
    slopes = (np.arange(geometry.detector_rows) - geometry.centre_row) * geometry.row_mm / geometry.source_detector_mm
    distances_mm = geometry.source_origin_mm + np.array([-1, 1]) * field_radius_mm(geometry)
    heights_mm = np.multiply.outer(distances_mm, slopes)[..., None] + geometry.source_heights_mm
    return ((low_mm <= heights_mm) & (heights_mm <= high_mm)).all(0)


def _by_volume(whole: Scan, used: ConeBeam, unseen: NDArray[np.intp], slabs: Iterable[Slices]) -> Iterator[float]:
    """One figure, since a ray belongs to no slice. The object may go on where the volume ends."""
    geometry, done = whole.geometry.take(unseen), 0
    assert isinstance(geometry, ConeBeam)
    predicted, inside, squares = RaySums(geometry), _stay_inside(geometry, used), np.zeros(2)
    for images in slabs:
        predicted.add(done, _attenuation(images, whole.mu_water))
        done += len(images)
    for low, high in slab_ranges(geometry.data_shape, 0, geometry.detector_rows):
        missed, measured = _compared(whole, slice(low, high), unseen, predicted.read(low, high))
        squares += [np.square(values[inside[low:high]]).sum(dtype=np.float64) for values in (missed, measured)]
    if inside.any():
        yield 100 * float(np.sqrt(squares[0] / max(squares[1], TINY)))


def unseen_errors(whole: Scan, used: Scan, slabs: Iterable[Slices]) -> list[float]:
    """`slabs` are the images from `used`, which is `whole` with fewer views."""
    unseen = np.setdiff1d(np.arange(whole.geometry.views), kept_views(whole.geometry, used.geometry.views))
    if isinstance(used.geometry, ConeBeam):
        return list(_by_volume(whole, used.geometry, unseen, slabs))
    return list(_by_slice(whole, unseen, slabs))
