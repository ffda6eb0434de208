"""The level of air, which is zero unless the beam was brighter or dimmer than in the flat field."""

from typing import NamedTuple

import numpy as np

from ..stack import Slices

MARGIN = 1 / 24  # of the detector, at each end
FLAT_MARGIN = 0.4  # the rise that a margin's slope would give by the middle, over the rise that there is
LEAST_OFFSET = 0.02
LARGEST_DRIFT = 0.3  # beyond which a view is a bad frame, or has the object in both margins
ROW_OFFSET = 0.2  # without flats, how much dimmer than the others a row may be


class Air(NamedTuple):
    offset: float
    drift: Slices  # from view to view
    by_row: bool  # whether each row has an offset of its own

    def level(self, views: Slices) -> Slices:
        """(views, 1), for one row's (views, bins)."""
        own = float(np.median(_margins(views)[0], 1).min()) if self.by_row else self.offset
        return (own if own < self.offset + ROW_OFFSET else self.offset) + self.drift[:, None]


def _margins(views: Slices) -> tuple[Slices, Slices]:
    """(2 ends, views) twice: the level in the margin, and in the bins next to it."""
    width = max(1, round(MARGIN * views.shape[1]))
    ends = np.stack([views[:, : 2 * width], views[:, ::-1][:, : 2 * width]])
    return ends[..., :width].mean(2), ends[..., -width:].mean(2)


def _spread(values: Slices) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def find_air(sinograms: list[Slices], by_row: bool) -> Air | None:
    """From some finite (views, bins). It is None if the flat field is right, or if the detector's ends see no air."""
    outer, inner = np.stack([_margins(views) for views in sinograms], 1)  # (rows, ends, views)
    end = int(np.median(outer, (0, 2)).argmin())
    offset, means = float(np.median(outer[:, end])), np.stack([views.mean(1) for views in sinograms])
    rise = max(float(np.median(views[:: 1 + len(views) // 32], 0).max()) for views in sinograms) - offset
    if offset > 0 and np.median((inner - outer)[:, end]) / (2 * MARGIN) > FLAT_MARGIN * rise:
        return None
    drift = np.median(outer.min(1) - np.median(outer.min(1), 1, keepdims=True), 0)
    drift *= np.abs(drift) < LARGEST_DRIFT
    # A drift shows in the whole view, and an object that passes through the margins does not.
    total = np.median(means - np.median(means, 1, keepdims=True), 0)
    steadier = len(drift) > 2 and any(
        _spread(np.diff(total - drift, n)) < _spread(np.diff(total, n)) / 2 for n in (0, 2)
    )
    offset *= by_row or steadier or abs(offset) > LEAST_OFFSET
    return Air(offset, drift * steadier, by_row) if offset or steadier or by_row else None
