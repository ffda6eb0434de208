"""Scan geometries: immutable, validated once, in millimetres."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..checks import numbers, positive
from ..errors import InputError, unknown_name
from .angles import angular_coverage, covered_arcs, distinct_angles
from .redundancy import gap_weights, offset_weights, parker_weights

MAX_SIDE = 16_384
MAX_RAYS = 2**27
NEARLY_FULL_DEG = 340
OFFSET_BINS = 16  # a detector lopsided by more than this, over a full turn, is there to widen the field


def whole_side(name: str, value: Any) -> int:
    side = positive(name, value)
    if side != int(side) or side > MAX_SIDE:
        raise InputError(f"{name} must be a whole number up to {MAX_SIDE}, not {side:g}.")
    return int(side)


def _pair(name: str, value: Any) -> tuple[float, float]:
    array = numbers(name, value)
    if array.size not in (1, 2):
        raise InputError(f"{name} must be one number, or two for rows and columns.")
    return positive(name, array[0]), positive(name, array[-1])


class Window(NamedTuple):
    """The part `data[..., rows, views, :]` of a scan that meets a block of slices, and that part's geometry."""

    rows: slice
    views: slice | NDArray[np.intp]
    geometry: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry(ABC):
    """What every beam shares. Build a `ParallelBeam`, a `FanBeam` or a `ConeBeam`.

    `image_size` and `pixel_mm` are one number, or (rows, columns). Left out, they span the detector
    as it appears at the rotation axis. `centre_bin` is the bin that the axis projects to.
    """

    angles_deg: Any
    bins: int
    bin_mm: float
    image_size: Any = None
    pixel_mm: Any = None
    centre_bin: Any = None

    # Both are ([slices,] rows, columns).
    shape: tuple[Any, ...] = field(init=False, repr=False)
    spacing_mm: tuple[Any, ...] = field(init=False, repr=False)
    views: int = field(init=False, repr=False)
    # The settings as text, which is how a geometry passes through torch's dispatcher.
    key: str = field(init=False, repr=False)

    # The turn after which a view runs along the same lines as before.
    period_deg: ClassVar[int]
    # Whether every view of an object has the same sum, and its centre of mass where the object's projects to.
    conserves_mass: ClassVar[bool]

    def __post_init__(self) -> None:
        angles = numbers("angles_deg", self.angles_deg)
        angles.flags.writeable = False
        self._set(angles_deg=angles, views=angles.size)
        self._set(bins=whole_side("bins", self.bins), bin_mm=positive("bin_mm", self.bin_mm))
        if not 0 < self.views * self.bins <= MAX_RAYS:
            raise InputError(f"A slice needs 1 to {MAX_RAYS} rays, not {self.views} views of {self.bins} bins.")
        centre = numbers("centre_bin", (self.bins - 1) / 2 if self.centre_bin is None else self.centre_bin)
        if centre.size != 1 or not 0 <= centre[0] <= self.bins - 1:
            raise InputError(f"centre_bin must be one bin number from 0 to {self.bins - 1}.")
        self._set(centre_bin=float(centre[0]))
        self._set_grid()
        self._set(key=json.dumps(self.settings(), default=np.ndarray.tolist))

    def _set_grid(self) -> None:
        width_mm = self.bins * self.axis_bin_mm
        size, pixel = self.image_size, self.pixel_mm
        if size is None:
            size = self.bins if pixel is None else np.ceil(width_mm / np.array(_pair("pixel_mm", pixel)) - 1e-6)
        rows, columns = (whole_side("image_size", side) for side in _pair("image_size", size))
        height, width = _pair("pixel_mm", width_mm / max(rows, columns) if pixel is None else pixel)
        if not 1 / 64 <= min(height, width) / self.axis_bin_mm <= max(height, width) / self.axis_bin_mm <= 64:
            raise InputError("pixel_mm and bin_mm differ by more than 64 times; give both in the same unit.")
        self._set(shape=(rows, columns), image_size=rows if rows == columns else (rows, columns))
        self._set(spacing_mm=(height, width), pixel_mm=height if height == width else (height, width))

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def settings(self) -> dict[str, Any]:
        """The arguments that rebuild this geometry through `make_geometry`."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def take(self, views: slice | ArrayLike) -> Self:
        """The scan of these views alone, given as a slice, their numbers or a mask."""
        return self.with_angles(self.angles_deg[views])

    def window(self, slices: slice) -> Window:
        """The detector rows and views that meet these slices. In 2D, each slice has its own row."""
        return Window(slices, slice(None), self)

    def with_angles(self, angles_deg: ArrayLike) -> Self:
        """The same scanner at other angles. To choose among the views that it has, use `take`."""
        return replace(self, angles_deg=angles_deg)

    def with_split_bins(self, parts: int) -> Self:
        """The same detector, with each bin cut into `parts`."""
        centre = (self.centre_bin + 0.5) * parts - 0.5
        return replace(self, bins=self.bins * parts, bin_mm=self.bin_mm / parts, centre_bin=centre)

    def in_pixels(self) -> Self:
        """The same scan with the pixel as its unit of length, rounded so that the old unit leaves no trace."""
        unit = math.sqrt(math.prod(self.spacing_mm[-2:]))
        lengths = {name: value for name, value in self.settings().items() if name.endswith("_mm")}
        return replace(self, **{name: np.round(np.divide(value, unit), 6) for name, value in lengths.items()})

    @property
    def data_shape(self) -> tuple[Any, ...]:
        """Of one sinogram: ([detector rows,] views, bins)."""
        return self.views, self.bins

    @property
    def corner_mm(self) -> float:
        """The distance from the axis to the image's corners."""
        return math.hypot(*np.multiply(self.shape, self.spacing_mm)[-2:]) / 2

    def rays(self, bins: ArrayLike | None = None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each bin's angle to the central ray in radians, and its ray's signed distance from the axis."""
        offset_mm = ((np.arange(self.bins) if bins is None else np.asarray(bins)) - self.centre_bin) * self.bin_mm
        return self._rays_at(offset_mm)

    @property
    def detector_reach_mm(self) -> tuple[float, float]:
        """How far from the axis the rays to the detector's two ends pass."""
        low, high = np.abs(self.rays([-0.5, self.bins - 0.5])[1]).tolist()
        return low, high

    @property
    def off_centre_bins(self) -> float:
        """How many more bins lie after the axis than before it."""
        return self.bins - 1 - 2 * self.centre_bin

    @property
    def is_offset_scan(self) -> bool:
        """Whether opposite views make up for a detector that reaches further to one side."""
        return abs(self.off_centre_bins) > OFFSET_BINS and (
            (turn := angular_coverage(self.angles_deg)).complete or float(turn.shares.sum()) >= NEARLY_FULL_DEG
        )

    @property
    def directions(self) -> int:
        """How many views show something that no other does."""
        return len(distinct_angles(self.angles_deg, self.period_deg).angles_deg)

    def redundancy_weights(self) -> NDArray[np.float64]:
        """(views, bins or 1): the angle in radians that each ray stands for, so that each line counts once."""
        if not self.is_offset_scan:
            return self._centred_weights()
        shares = np.deg2rad(angular_coverage(self.angles_deg, bridge=True).shares)
        return shares[:, None] * offset_weights(self.rays()[1], *self.detector_reach_mm)

    @property
    def mirrors_at_half_turn(self) -> bool:
        """Whether the view at θ + 180° is the view at θ with its bins reversed."""
        return self.period_deg == 180 and abs(self.off_centre_bins) < 1e-3

    @property
    def arc_step(self) -> float:
        """The angle between the bins of an arc detector in radians, and zero for a flat one."""
        return 0.0

    @property
    @abstractmethod
    def source_radius_mm(self) -> float:
        """Of the source's circle, which the image has to stay inside. It is infinite for parallel rays."""

    @property
    @abstractmethod
    def axis_bin_mm(self) -> float:
        """The width of a bin as it appears at the rotation axis."""

    @abstractmethod
    def _rays_at(self, offset_mm: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """`rays`, for places on the detector."""

    @abstractmethod
    def _centred_weights(self) -> NDArray[np.float64]:
        """`redundancy_weights`, for a detector that reaches about as far to both sides."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ParallelBeam(Geometry):
    """Parallel rays: at angle θ the point (x, y) lands at x cos θ + y sin θ."""

    period_deg = 180
    conserves_mass = True

    @property
    def source_radius_mm(self) -> float:
        return math.inf

    @property
    def axis_bin_mm(self) -> float:
        return self.bin_mm

    def _rays_at(self, offset_mm: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return np.zeros_like(offset_mm), offset_mm

    def _centred_weights(self) -> NDArray[np.float64]:
        shares = angular_coverage(self.angles_deg, self.period_deg).shares[:, None]
        return shares * math.pi / shares.sum()


@dataclass(frozen=True, kw_only=True, eq=False)
class DivergentBeam(Geometry):
    """What a fan and a cone share, which is all that is seen from above."""

    source_origin_mm: float
    source_detector_mm: float
    detector: str = "flat"

    period_deg = 360  # opposite views share only their central ray
    conserves_mass = False

    def __post_init__(self) -> None:
        self._set(source_origin_mm=positive("source_origin_mm", self.source_origin_mm))
        self._set(source_detector_mm=positive("source_detector_mm", self.source_detector_mm))
        if self.detector not in ("flat", "arc"):
            raise unknown_name("detector", str(self.detector), ("flat", "arc"))
        if self.source_detector_mm < self.source_origin_mm:
            raise InputError("source_detector_mm is below source_origin_mm; both are measured from the source.")
        super().__post_init__()
        if self.source_origin_mm <= self.corner_mm:
            raise InputError(
                f"The source, {self.source_origin_mm:g} mm from the axis, passes through the image, "
                f"whose corners are {self.corner_mm:g} mm from it."
            )
        if np.abs(self.rays()[0]).max() >= math.radians(80):
            raise InputError("The detector reaches more than 80° from the central ray; check bin_mm.")

    @property
    def arc_step(self) -> float:
        return self.bin_mm / self.source_detector_mm if self.detector == "arc" else 0.0

    @property
    def source_radius_mm(self) -> float:
        return self.source_origin_mm

    @property
    def axis_bin_mm(self) -> float:
        return self.bin_mm * self.source_origin_mm / self.source_detector_mm

    def _rays_at(self, offset_mm: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        ratio = offset_mm / self.source_detector_mm
        fan_angle = ratio if self.detector == "arc" else np.arctan(ratio)
        return fan_angle, self.source_origin_mm * np.sin(fan_angle)

    def _centred_weights(self) -> NDArray[np.float64]:
        turn, fan_angle = angular_coverage(self.angles_deg), self.rays()[0]
        shares = np.deg2rad(turn.shares)[:, None]
        if len(arcs := covered_arcs(self.angles_deg)) > 1:
            # A view next to a wedge stands for its own step, and not for half of the wedge.
            step = np.median(shares)
            return np.where(shares > 2 * step, step, shares) * gap_weights(self.angles_deg, fan_angle, arcs)
        if turn.complete:
            return shares / 2
        arc = shares.sum()
        if arc <= math.pi - 2 * np.abs(fan_angle).max():  # no line is measured twice
            return shares * math.pi / arc
        return shares * parker_weights(np.deg2rad(turn.travelled), fan_angle, arc) * max(1, math.pi / arc)


@dataclass(frozen=True, kw_only=True, eq=False)
class FanBeam(DivergentBeam):
    """Rays from a source at (sin θ, -cos θ) × `source_origin_mm` to a flat detector, or an arc around the source."""
