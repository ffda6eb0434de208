"""The cone beam: a fan beam whose detector has rows, on a circle or a helix."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..checks import numbers, positive
from ..errors import InputError
from .angles import distinct_angles
from .beams import MAX_SIDE, DivergentBeam, FanBeam, Window, whole_side
from .helix import Helix, find_helix

ROUNDING = 1e-6  # of a slice or a row, so that an exact fit does not ask for one more
FEWEST_VIEWS_PER_TURN = 8  # from which a pitch can be told with certainty


@dataclass(frozen=True, kw_only=True, eq=False)
class ConeBeam(DivergentBeam):
    """Seen from above, the `FanBeam` with the same arguments. An arc detector is a cylinder around the source.

    z grows with the slice and with the detector row, and is 0 in the middle of the volume. `source_z_mm` is the
    source's height in each view, or one number for a circle; the detector rides with it, and `centre_row` is the row
    level with it. Left out, `slice_mm` is a row's height at the axis, and `slices` spans what the scan covers.
    `wedges_per_half_turn` is the number of directions to which FBP rebins a helix, by default as many as it has views.
    """

    detector_rows: int
    row_mm: float
    slices: Any = None
    slice_mm: Any = None
    centre_row: Any = None
    source_z_mm: Any = None
    wedges_per_half_turn: int | None = None

    def _set_grid(self) -> None:
        super()._set_grid()
        self._set_rows()
        self._set_heights()
        self._set(slice_mm=positive("slice_mm", self.axis_row_mm if self.slice_mm is None else self.slice_mm))
        if not 1 / 64 <= self.slice_mm / self.axis_row_mm <= 64:
            raise InputError("slice_mm and row_mm differ by more than 64 times; give both in the same unit.")
        self._set(slices=whole_side("slices", self._covered_slices() if self.slices is None else self.slices))
        self._set(shape=(self.slices, *self.shape), spacing_mm=(self.slice_mm, *self.spacing_mm))

    def _set_rows(self) -> None:
        self._set(detector_rows=whole_side("detector_rows", self.detector_rows), row_mm=positive("row_mm", self.row_mm))
        # It may lie off the detector, as it does for most blocks of a volume.
        centre = numbers("centre_row", (self.detector_rows - 1) / 2 if self.centre_row is None else self.centre_row)
        if centre.size != 1:
            raise InputError("centre_row must be one number.")
        self._set(centre_row=float(centre[0]))
        if max(np.abs(self.detector_edges_mm)) >= math.tan(math.radians(60)) * self.source_detector_mm:
            raise InputError("The detector reaches more than 60° above or below the source; check row_mm, centre_row.")

    def _set_heights(self) -> None:
        given = 0 if self.source_z_mm is None else self.source_z_mm
        heights = numbers("source_z_mm", given)
        heights.flags.writeable = False
        if np.ndim(given) and heights.size != self.views:
            raise InputError(f"source_z_mm needs one height for each of the {self.views} views, not {heights.size}.")
        self._set(source_z_mm=heights if np.ndim(given) else float(heights[0]))
        if self.wedges_per_half_turn is not None:
            self._set(wedges_per_half_turn=whole_side("wedges_per_half_turn", self.wedges_per_half_turn))

    def __post_init__(self) -> None:
        super().__post_init__()
        # A few views picked from a helix must stay a geometry, though they may look like a steeper one.
        if (helix := self.helix) and FEWEST_VIEWS_PER_TURN <= helix.views_per_turn <= self.views + ROUNDING:
            helix.check_pitch()

    def _covered_slices(self) -> int:
        height_mm = 2 * np.abs(self.helix.covered_mm(0)).max() if self.helix else self.axis_height_mm
        return max(1, math.ceil(height_mm / self.slice_mm - ROUNDING))

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if value is not None}

    def take(self, views: slice | ArrayLike) -> Self:
        heights = self.source_z_mm[views] if np.ndim(self.source_z_mm) else self.source_z_mm
        return replace(self, angles_deg=self.angles_deg[views], source_z_mm=heights)

    def with_angles(self, angles_deg: ArrayLike) -> Self:
        if np.ptp(self.source_heights_mm):
            raise InputError("The views of this scan differ in height, so angles alone do not describe them.")
        return replace(self, angles_deg=angles_deg, source_z_mm=self.source_heights_mm[0])

    def with_slices(self, first: int, end: int) -> Self:
        """The same scan of the slices from `first` up to `end`, which may lie beyond both ends of this volume."""
        middle_mm = (first + end - self.slices) / 2 * self.slice_mm
        return replace(self, slices=end - first, source_z_mm=self.source_z_mm - middle_mm)

    def missing_slices(self, radius_mm: float | None = None) -> tuple[int, int]:
        """How many more slices below and above would hold every ray, within `radius_mm` of the axis or the corners."""
        below, above = self._reach_mm(self.corner_mm if radius_mm is None else radius_mm)
        outer_mm = -(self.source_heights_mm.min() + below), self.source_heights_mm.max() + above
        lower, upper = (max(0, math.ceil(mm / self.slice_mm - (self.slices - 1) / 2 - ROUNDING)) for mm in outer_mm)
        return lower, upper

    def window(self, slices: slice) -> Window:
        """The detector rows and views that meet these slices: fewer rows of a circle, or fewer views of a helix."""
        first, end, step = slices.indices(self.slices)
        if step != 1 or first >= end:
            raise InputError(f"A window needs consecutive slices from 0 to {self.slices}, not {first}:{end}:{step}.")
        block = self.with_slices(first, end)
        # Interpolation carries a voxel as far as the centres of its neighbours.
        half_mm, radius_mm = (block.slices + 1) / 2 * self.slice_mm, self.corner_mm + max(self.spacing_mm[1:])
        if helix := block.helix:
            below, above = self._reach_mm(radius_mm, margin_rows=0.5)
            kept = helix.views_between(-half_mm - above, half_mm - below)
            views = slice(int(kept[0]), int(kept[-1]) + 1) if np.ptp(kept) == len(kept) - 1 else kept
            # The block has to be rebinned as the whole is, however uneven its own views are.
            block = replace(block, wedges_per_half_turn=min(helix.wedges_per_half_turn, MAX_SIDE))
            return Window(slice(0, self.detector_rows), views, block.take(views))
        low, high = block.rows_meeting(-half_mm, half_mm, radius_mm)
        fewest = min(math.ceil(np.ptp(self.source_heights_mm) / self.axis_row_mm) + 1, self.detector_rows)
        low, high = max(min(low, self.detector_rows - fewest), 0), min(max(high, fewest), self.detector_rows)
        block = replace(block, detector_rows=high - low, centre_row=self.centre_row - low)
        return Window(slice(low, high), slice(0, self.views), block)

    def rows_meeting(self, low_mm: float, high_mm: float, radius_mm: float) -> tuple[int, int]:
        """The first and the end of the rows, on the detector or not, around the shadow of a cylinder on the axis."""
        heights = np.array([low_mm - self.source_heights_mm.max(), high_mm - self.source_heights_mm.min()])
        rows = self.centre_row + heights[:, None] / self._scales(radius_mm) / self.row_mm
        return math.floor(rows.min() + ROUNDING), math.ceil(rows.max() - ROUNDING) + 1

    def _scales(self, radius_mm: float) -> NDArray[np.float64]:
        """The least and greatest ratio of a ray's height to its height on the detector, this near to the axis."""
        distances = np.maximum(self.source_origin_mm + np.array([-radius_mm, radius_mm]), ROUNDING * self.bin_mm)
        return distances / self.source_detector_mm

    def _reach_mm(self, radius_mm: float, margin_rows: float = 0) -> tuple[float, float]:
        """The least and greatest height of a ray over the source, this near to the axis."""
        edges = np.add(self.detector_edges_mm, np.array([-margin_rows, margin_rows]) * self.row_mm)
        heights = edges[:, None] * self._scales(radius_mm)
        return float(heights.min()), float(heights.max())

    @cached_property
    def fan(self) -> FanBeam:
        """The scan as it is seen from above."""
        return FanBeam(**{item.name: getattr(self, item.name) for item in fields(FanBeam) if item.init})

    @cached_property
    def helix(self) -> Helix | None:
        """The source's path, if it is a helix."""
        return find_helix(self)

    @property
    def data_shape(self) -> tuple[Any, ...]:
        return self.detector_rows, self.views, self.bins

    @property
    def source_heights_mm(self) -> NDArray[np.float64]:
        """`source_z_mm`, always with one number per view."""
        return np.broadcast_to(self.source_z_mm, self.views)

    @property
    def axis_row_mm(self) -> float:
        """The height of a row as it appears at the rotation axis."""
        return self.row_mm * self.source_origin_mm / self.source_detector_mm

    @property
    def axis_height_mm(self) -> float:
        """The same for the whole detector."""
        return self.detector_rows * self.axis_row_mm

    @property
    def detector_edges_mm(self) -> tuple[float, float]:
        """The heights of the detector's lower and upper edge over the source."""
        return (-0.5 - self.centre_row) * self.row_mm, (self.detector_rows - 0.5 - self.centre_row) * self.row_mm

    def detector_distance_mm(self, fan_angle: NDArray[np.float64]) -> NDArray[np.float64]:
        """From the source to the detector as seen from above, at these fan angles in radians."""
        return self.source_detector_mm / (np.ones_like(fan_angle) if self.detector == "arc" else np.cos(fan_angle))

    def cone_cosines(self, rows: ArrayLike | None = None, bins: ArrayLike | None = None) -> NDArray[np.float64]:
        """(detector rows, bins): the cosine of the angle by which each ray rises."""
        heights = ((np.arange(self.detector_rows) if rows is None else np.asarray(rows)) - self.centre_row)[:, None]
        return 1 / np.hypot(1, heights * self.row_mm / self.detector_distance_mm(self.rays(bins)[0]))

    @property
    def is_offset_scan(self) -> bool:
        """On a helix, the opposite views see other slices."""
        return not self.helix and super().is_offset_scan

    @property
    def directions(self) -> int:
        places = np.c_[distinct_angles(self.angles_deg).of_view, np.rint(self.source_heights_mm / self.axis_row_mm)]
        return len(np.unique(places, axis=0))
