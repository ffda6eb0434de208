"""The few rows of a scan from which all is decided that must hold for the whole of it."""

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from ..geometry import Geometry
from ..quality.noise import NORMAL_MEDIAN
from ..stack import Slices, Stack, read_part, spread_numbers
from .air import Air, find_air
from .bad_rays import Mask, find_bad_frames, find_bad_rays, interpolate_rays, largest_line_integral
from .detector_rows import DetectorRows, view_order
from .rotation_axis import Axis, find_axis
from .tilt import upright

ROWS, ENOUGH_ROWS, MOST_ROWS = 7, 12, 600
OBJECT_SHARE, OBJECT_DEVIATIONS = 0.15, 5  # of the strongest row's contrast, and of the noise from bin to bin


def _contrast(views: Slices) -> float:
    """Between the object and air, and zero for noise or stripes alone."""
    some = views[spread_numbers(len(views), 32)]
    contrast = float(np.median(np.ptp(np.percentile(some, (2, 98), axis=1), axis=0)))
    noise = np.median(np.abs(np.diff(some))) / NORMAL_MEDIAN if some.shape[1] > 1 else 0
    return contrast * (contrast > OBJECT_DEVIATIONS * noise)


class Survey:
    """`lit` and `solid` hold (views, bins) by row number: all rows that were read, and those that hold the object.

    With `persistent`, more rows are read until enough hold it.
    """

    def __init__(self, stack: Stack, geometry: Geometry, persistent: bool) -> None:
        self.geometry, self.order, rows = geometry, view_order(geometry), DetectorRows(stack, geometry)
        self._rows = rows
        self.air: Air | None = None
        self.lit: dict[int, Slices] = {}
        self.given: dict[int, Slices] = {}  # the same rows, before their NaN were filled in
        self.unlit: list[int] = []
        contrasts: dict[int, float] = {}
        count = ROWS
        while True:
            for row in sorted(set(spread_numbers(len(stack), count).tolist()) - contrasts.keys()):
                views = rows.corrected(given := read_part(stack, row, row + 1), row)[0]
                contrasts[row] = 0 if rows.is_dead(row) else _contrast(views)
                if rows.is_dead(row):
                    self.unlit.append(row)
                elif len(self.lit) < ROWS or contrasts[row]:
                    self.lit[row], self.given[row] = views, given[0]
            solid = sorted(
                row for row, contrast in contrasts.items() if contrast > OBJECT_SHARE * max(contrasts.values())
            )
            if (self.lit and not persistent) or len(solid) >= ENOUGH_ROWS or count >= min(len(stack), MOST_ROWS):
                break
            count = 2 * count - 1  # which keeps those read so far
        self.solid = {solid[rank]: self.lit[solid[rank]] for rank in spread_numbers(len(solid), 2 * ENOUGH_ROWS)}
        self.largest = max(map(largest_line_integral, self.lit.values()), default=0.0)

    def shared_frames(self) -> Mask:
        """The bad frames in `view_order`, by the verdict of most rows."""
        verdicts = [find_bad_frames(views[self.order]) for views in (self.solid or self.lit).values()]
        return np.mean(verdicts, 0) > 0.5 if len(verdicts) > 1 else np.zeros(len(self.order), bool)

    def find_air(self, by_row: bool) -> None:
        self.air = find_air([views[self.order] for views in self.lit.values()], by_row)

    def _mend(self, given: Slices) -> Slices:
        """Without its worst faults, as far as they can be told before the axis is known."""
        views = given[self.order]
        if self.air:
            views -= self.air.level(views)
        interpolate_rays(views, np.repeat(find_bad_frames(views)[:, None], views.shape[1], 1), self.geometry)
        interpolate_rays(views, find_bad_rays(views, self.geometry, self.largest), self.geometry)
        return views[np.argsort(self.order)]

    @cached_property
    def mended(self) -> dict[int, Slices]:
        return {row: self._mend(views) for row, views in self.solid.items()}

    def axis(self, geometry: Geometry) -> Axis | None:
        stack = self._rows.stacks()[0]

        @lru_cache(1)  # it holds the rows that the next one needs again
        def turned(axis: Axis) -> Stack:
            return upright(stack, replace(geometry, centre_bin=axis.centre_bin), axis.bins_per_row)

        return find_axis(
            self.mended, geometry, len(stack), lambda row, axis: self._mend(turned(axis)[row : row + 1][0])
        )
