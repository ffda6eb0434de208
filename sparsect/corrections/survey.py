"""The few rows of a scan from which all is decided that must hold for the whole of it."""

import numpy as np

from ..geometry import Geometry
from ..quality.noise import NORMAL_MEDIAN
from ..stack import Slices, Stack, spread_numbers
from .bad_rays import find_bad_frames, find_bad_rays, interpolate_rays, largest_line_integral
from .detector_rows import DetectorRows, view_order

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
        self.lit: dict[int, Slices] = {}
        self.unlit: list[int] = []
        contrasts: dict[int, float] = {}
        count = ROWS
        while True:
            for row in sorted(set(spread_numbers(len(stack), count).tolist()) - contrasts.keys()):
                views = rows.read(row, row + 1)[0]
                contrasts[row] = 0 if rows.is_dead(row) else _contrast(views)
                if rows.is_dead(row):
                    self.unlit.append(row)
                elif count == ROWS or contrasts[row]:
                    self.lit[row] = views
            solid = sorted(
                row for row, contrast in contrasts.items() if contrast > OBJECT_SHARE * max(contrasts.values())
            )
            if not persistent or len(solid) >= ENOUGH_ROWS or count >= min(len(stack), MOST_ROWS):
                break
            count = 2 * count - 1  # which keeps those read so far
        self.solid = {solid[rank]: self.lit[solid[rank]] for rank in spread_numbers(len(solid), 2 * ENOUGH_ROWS)}
        self.largest = max(map(largest_line_integral, self.lit.values()), default=0.0)

    def shared_frames(self) -> np.ndarray:
        """The bad frames in `view_order`, by the verdict of most rows."""
        verdicts = [find_bad_frames(views[self.order]) for views in (self.solid or self.lit).values()]
        return np.mean(verdicts, 0) > 0.5 if len(verdicts) > 1 else np.zeros(len(self.order), bool)

    def mend(self) -> None:
        """Take the worst faults out of the `solid` rows, as far as that is possible before the axis is known."""
        for row, given in self.solid.items():
            views = given[self.order]
            interpolate_rays(views, np.repeat(find_bad_frames(views)[:, None], views.shape[1], 1), self.geometry)
            interpolate_rays(views, find_bad_rays(views, self.geometry, self.largest), self.geometry)
            self.solid[row] = views[np.argsort(self.order)]
