"""Where the samples of the views' spectra fall in the image's Fourier plane, and with what weights.

Interpolating a view linearly repeats its spectrum at every whole number of cycles per bin, under a sinc². Each
repeat is a band, and lies on the view's line through the plane. The pixels' sampling wraps that line around.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len

from ..planar.tables import RayTables
from .patches import TAPS

OVERSAMPLING = 1.5  # cells of the Fourier plane per pixel
KAISER_BETA = 7.75
FITTED_PLACES = 101
TAPS_BEFORE = TAPS // 2 - 1  # those that come before the cell in which a sample lies
# Of the interpolated views' endless spectra, this many cycles per bin are gridded. What is left out is 0.37% (RMS) of
# ramp-filtered white noise, and less of anything smoother.
BANDWIDTH = 6
HIGHEST_BAND = 32  # none beyond it is among the strongest
TILE, APRON = 192, TAPS  # cells
REACH = TAPS / 2 + 0.01  # cells from a sample to the last that it touches, and some room for rounding
FRACTION_BITS, TABLE_BITS = 32, 10  # of a cell: in positions, and in the table of weights
SHORTEST_STEP = 2.0**-FRACTION_BITS

# Consecutive samples of one band of one view, within one tile. Positions are those of a patch's first cell.
RUN = np.dtype(
    [(name, np.int64) for name in ("row", "column", "row_step", "column_step")]
    + [(name, np.int32) for name in ("view", "band", "first", "length")]
    + [(name, np.float32) for name in ("real_sign", "imaginary_sign")]
)


def plane_side(pixels: int) -> int:
    return 2 * next_fast_len(math.ceil(OVERSAMPLING * pixels / 2), real=True)


def view_period(bins: int) -> int:
    """A view with a zero after it may repeat, since no pixel of the field lands further out."""
    return 2 * next_fast_len(bins // 2 + 1, real=True)


def _gain(place: NDArray[np.float64]) -> NDArray[np.float64]:
    """One over the transform of a Kaiser-Bessel window, at a `place` from the image's middle, in periods."""
    root = np.sqrt(KAISER_BETA**2 - (np.pi * TAPS * place) ** 2)
    return root / np.sinh(root) * np.sinh(KAISER_BETA) / KAISER_BETA


def window_table() -> NDArray[np.float64]:
    """(fractions of a cell, taps): the weights that, with that gain, come closest to a plane wave over a disc."""
    across = np.linspace(-1, 1, FITTED_PLACES)[:, None]
    place, weight = across / (2 * OVERSAMPLING), (1 - across**2) ** 0.25
    fractions = (np.arange(1 << TABLE_BITS) + 0.5) / (1 << TABLE_BITS)
    cells, waves = (weight * np.exp(2j * np.pi * place * at) for at in (np.arange(TAPS) - TAPS_BEFORE, fractions))
    return np.ascontiguousarray(np.linalg.lstsq(cells * _gain(place), waves)[0].real.T)


class Axis(NamedTuple):
    """One axis of the image and of its Fourier plane."""

    pixels: int
    cells: int

    def phases(self) -> NDArray[np.complex128]:
        """These move the origin from the image's middle to its first pixel."""
        return np.exp(-1j * np.pi * (self.pixels - 1) * np.arange(self.cells) / self.cells)

    def gain(self) -> NDArray[np.float64]:
        """What makes up for the window's fall towards the image's edges."""
        return _gain((np.arange(self.pixels) - (self.pixels - 1) / 2) / self.cells)


class Bands(NamedTuple):
    shifts: NDArray[np.int64]  # in cycles per bin
    first: NDArray[np.int64]  # the frequencies that are kept, as indices into a view's spectrum
    end: NDArray[np.int64]


def strongest_bands(response: NDArray[np.float64], period: int) -> Bands:
    """The samples that hold the most of white noise that was filtered with `response`."""
    frequency, shifts = np.fft.rfftfreq(period), np.arange(-HIGHEST_BAND, HIGHEST_BAND)
    gain = np.interp(frequency, np.linspace(0, 0.5, len(response)), response)
    power = (gain * np.sinc(frequency + shifts[:, None]) ** 2) ** 2
    kept = power >= np.sort(power, axis=None)[-BANDWIDTH * period]
    # An object is far stronger than noise at low frequencies. Its mean needs no gridding.
    kept[shifts == 0] = frequency > 0
    shifts, kept = shifts[kept.any(1)], kept[kept.any(1)]
    return Bands(shifts, kept.argmax(1), len(frequency) - kept[:, ::-1].argmax(1))


def band_weights(bands: Bands, period: int, centre_bin: float) -> NDArray[np.complex128]:
    """(bands, frequencies): the interpolation's response, and the phase that moves the origin to the axis."""
    frequency = np.fft.rfftfreq(period) + bands.shifts[:, None]
    weights = np.asarray(np.sinc(frequency) ** 2 * np.exp(2j * np.pi * frequency * centre_bin) / period, np.complex128)
    weights[:, -1] /= 2  # it is also the end of another band's mirror image
    return weights


def _cut(lines: dict[str, Any], name: str, axis: Axis, kept_cells: int) -> dict[str, Any]:
    """Cut lines where they leave a tile along the axis `name`, and count their positions from that tile."""
    tiles = math.ceil(axis.cells / TILE)
    ends = lines[name] + lines[f"{name}_step"] * np.stack([lines["first"], lines["end"] - 1])
    turns, rest = np.divmod([ends.min(0) - REACH, ends.max(0) + REACH], axis.cells)
    lowest, highest = (turns * tiles + np.minimum(rest // TILE, tiles - 1)).astype(np.int64)
    counts = highest - lowest + 1
    line = np.repeat(np.arange(len(counts)), counts)
    turn, tile = np.divmod(np.arange(len(line)) + (lowest + counts - np.cumsum(counts))[line], tiles)
    position, step = lines[name][line] - turn * axis.cells - tile * TILE, lines[f"{name}_step"][line]
    last_cell = np.minimum(TILE, kept_cells - tile * TILE) - 1
    crossings = np.stack([-REACH - position, last_cell + REACH - position]) / step
    first = np.maximum(np.ceil(crossings.min(0)), lines["first"][line])
    end = np.minimum(np.floor(crossings.max(0)) + 1, lines["end"][line])
    kept = (first < end) & (last_cell >= 0)
    cut = {key: values[line[kept]] for key, values in lines.items()}
    # With an even side the pixels lie half a step off the origin, and each turn around the plane flips the sign.
    sign = cut["sign"] * (1 - 2 * (turn[kept] * (axis.pixels - 1) % 2))
    return cut | {
        name: position[kept],
        f"{name}_tile": tile[kept],
        "first": first[kept],
        "end": end[kept],
        "sign": sign,
    }


def tile_runs(tables: RayTables, bands: Bands, period: int, x: Axis, y: Axis) -> dict[tuple[int, int], NDArray[Any]]:
    """The runs of each tile by its first cell, in the order of the views. Rows are x, of which half is enough."""
    view, band, mirror = np.mgrid[: tables.geometry.views, : len(bands.shifts), -1:2:2].reshape(3, -1)
    lines = {"view": view, "band": band, "mirror": mirror, "sign": np.ones_like(view)}
    lines |= {"first": bands.first[band], "end": bands.end[band]}
    angles, frame = np.deg2rad(tables.geometry.angles_deg), tables.frame
    cells_per_cycle = np.cos(angles) * frame.pixel_width * x.cells, -np.sin(angles) * frame.pixel_height * y.cells
    for name, cells in zip(("row", "column"), cells_per_cycle, strict=True):
        step = mirror * cells[view] / period
        lines[name] = step * period * bands.shifts[band]
        lines[f"{name}_step"] = np.where(np.abs(step) < SHORTEST_STEP, SHORTEST_STEP, step)
    lines = _cut(_cut(lines, "row", x, x.cells // 2 + 1), "column", y, y.cells)

    runs = np.empty(len(lines["view"]), RUN)
    for name in "row", "column":
        step = lines[f"{name}_step"]
        runs[name] = np.ldexp(lines[name] + step * lines["first"] + APRON - TAPS_BEFORE, FRACTION_BITS)
        runs[f"{name}_step"] = np.ldexp(step, FRACTION_BITS)
    runs["view"], runs["band"], runs["first"] = lines["view"], lines["band"], lines["first"]
    runs["length"] = lines["end"] - lines["first"]
    runs["real_sign"], runs["imaginary_sign"] = lines["sign"], lines["sign"] * lines["mirror"]

    corners = [(top, left) for top in range(0, x.cells // 2 + 1, TILE) for left in range(0, y.cells, TILE)]
    tile = lines["row_tile"] * math.ceil(y.cells / TILE) + lines["column_tile"]
    ends = np.cumsum(np.bincount(tile, minlength=len(corners)))
    return dict(zip(corners, np.split(runs[np.argsort(tile, kind="stable")], ends[:-1]), strict=True))
