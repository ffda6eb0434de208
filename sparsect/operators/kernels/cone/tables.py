"""A geometry as the small tables from which every back end works out its rays: by view, by bin and by pixel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ....geometry import ConeBeam

TIE = 1e-9  # a ray this near to 45° crosses rows, however its direction was rounded
TINY = 1e-6  # no step along a column is shorter, as it would be at the source itself, and no weight is smaller


class Frame(NamedTuple):
    """The volume's grid and the detector, with lengths in bins at the axis."""

    slices: int
    rows: int
    columns: int
    detector_rows: int
    bins: int
    pixel_height: float
    pixel_width: float
    centre_row: float
    centre_bin: float
    source: float  # distance from the axis
    zoom: float  # rows per slice at the axis


class Tables(NamedTuple):
    """One linear map between volumes and views."""

    frame: Frame
    arc: bool
    views: NDArray[np.float64]  # (3, views): the angle's cosine and sine, and the slice level with the source
    # (3, bins): the fan angle's cosine and sine, and the slices by which rows part per unit of distance
    bins: NDArray[np.float64]
    covered: NDArray[np.int32]  # (rows, columns, 2): the first slice that FBP fills, and the end


class WedgeTables(NamedTuple):
    """The same for FBP from wedges. They are views of parallel rays, whose source rises from bin to bin."""

    frame: Frame
    arc: bool
    half_turn: int  # wedges
    directions: NDArray[np.float64]  # (2, wedges): the angle's cosine and sine
    path: NDArray[np.float64]  # the slice level with the source, in steps of one wedge
    lead: int  # the first wedge's place on the path
    covered: NDArray[np.int32]
    row_weights: NDArray[np.float64]  # (detector rows), which the wedges carry already


def frame_of(geometry: ConeBeam) -> Frame:
    _, height, width = (mm / geometry.axis_bin_mm for mm in geometry.spacing_mm)
    detector = geometry.centre_row, geometry.centre_bin, geometry.source_origin_mm / geometry.axis_bin_mm
    zoom = geometry.slice_mm / geometry.axis_row_mm
    slices, rows, columns = geometry.shape
    return Frame(slices, rows, columns, geometry.detector_rows, geometry.bins, height, width, *detector, zoom)


def subdivided(frame: Frame, slices: int = 1, rows: int = 1, bins: int = 1) -> Frame:
    """The same volume and detector, with each slice, detector row and bin cut into so many parts."""
    return frame._replace(
        slices=frame.slices * slices,
        detector_rows=frame.detector_rows * rows,
        bins=frame.bins * bins,
        pixel_height=frame.pixel_height * bins,
        pixel_width=frame.pixel_width * bins,
        centre_row=(frame.centre_row + 0.5) * rows - 0.5,
        centre_bin=(frame.centre_bin + 0.5) * bins - 0.5,
        source=frame.source * bins,
        zoom=frame.zoom * rows / slices,
    )


def part_centres(count: int, parts: int) -> NDArray[np.float64]:
    """Where the parts of `count` rows or bins lie among them."""
    return (np.arange(count * parts) + 0.5) / parts - 0.5


def level_slices(frame: Frame, heights_mm: ArrayLike, slice_mm: float) -> NDArray[np.float64]:
    """The slices of `frame` at these heights."""
    return (frame.slices - 1) / 2 + np.divide(heights_mm, slice_mm)


def directions(angles_deg: ArrayLike) -> NDArray[np.float64]:
    angles = np.deg2rad(angles_deg)
    return np.stack([np.cos(angles), np.sin(angles)])


def tables_of(geometry: ConeBeam, frame: Frame, slice_mm: float, covered: NDArray[np.int32] | None = None) -> Tables:
    """For the views of `geometry` on `frame`, whose slices are `slice_mm` thick."""
    fan_angle = np.arange(frame.bins) / frame.source - frame.centre_bin / frame.source
    fan_angle = fan_angle if geometry.arc_step else np.arctan(fan_angle)
    spread = geometry.source_detector_mm / geometry.detector_distance_mm(fan_angle) / frame.source / frame.zoom
    return Tables(
        frame,
        geometry.arc_step > 0,
        np.vstack([directions(geometry.angles_deg), level_slices(frame, geometry.source_heights_mm, slice_mm)]),
        np.vstack([np.cos(fan_angle), np.sin(fan_angle), spread]),
        np.zeros((0, 0, 2), np.int32) if covered is None else covered,
    )
