"""The CPU kernels.

On an upright detector a column of voxels lands on one detector column, and its row is linear in z. So the work in
the plane is done once per column, and the lanes run along z, where a register shuffle does the look-up. Each kernel
lists the columns that meet, and hands them to `_interpolate` or, if `adjoint` is not None, to `_distribute`.
Arrays are flat columns (see `layout.py`). Sums run in an order that does not depend on how the work is divided.

Numba's cache notices changes to this file only: touch it after editing `lanes.py`, `layout.py` or `tables.py`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compilation import helper, inlined, kernel
from ..lanes import LANES, floats, keep_where_positive, lane_numbers, load, muladd, pick, store, transpose
from ..planar.tables import ATAN_SERIES, FRACTION_BITS, ONE
from .layout import MARGIN
from .tables import TIE, Frame

BAND = 16  # lines of the volume that a ray crosses in one go
VIEW_GROUP = 16  # views that cross a part of a band while it is in cache
TILE = 16  # side of the tiles of columns that stay in cache while FBP adds all views
WALK_BITS = 40  # fraction bits of a position that is stepped along a whole column
WALK_ONE = float(1 << WALK_BITS)
NEAREST = 1e-6  # no step along a column is shorter; it would be at the source itself


class _Blend(NamedTuple):
    """The weighted sum of two neighbouring columns."""

    values: Any
    at: int
    beside: int
    length: int
    weight: float
    weight_beside: float


class _Samples(NamedTuple):
    """A column whose n-th value lies at `first + n * step` along a `_Blend`."""

    values: Any
    at: int
    length: int
    first: float
    step: float


@helper
def _span(low: float, high: float, count: int) -> tuple[int, int]:
    """The whole numbers below `count` that lie between `low` and `high`, as a first and an end."""
    return int(min(max(low + 1, 0.0), count)), math.ceil(min(max(high, 0.0), count))


@helper
def _ramp(step: float) -> Any:
    return lane_numbers() * np.int32(step * ONE + 0.5)


@helper
def _split(ramp: Any, walk: int) -> Any:
    """The lanes' positions, as an index from the first lane's and a fraction of `ONE`."""
    position = ramp + (np.int32(walk >> (WALK_BITS - FRACTION_BITS)) & (ONE - 1))
    return position >> FRACTION_BITS, floats(position & (ONE - 1))


@inlined
def _interpolate_lanes(blend: _Blend, samples: _Samples, begin: int, end: int, window: Any) -> None:
    begin &= -LANES
    ramp, advance = _ramp(samples.step), int(samples.step * (LANES * WALK_ONE))
    walk = int((samples.first + begin * samples.step) * WALK_ONE)
    values, weight, weight_beside = blend.values, blend.weight / ONE, blend.weight_beside / ONE
    for out in range(samples.at + begin, samples.at + end, LANES):
        index, fraction = _split(ramp, walk)
        at, beside = blend.at + (walk >> WALK_BITS), blend.beside + (walk >> WALK_BITS)
        low = muladd(pick(values, at, index, window), weight, pick(values, beside, index, window) * weight_beside)
        index = index + 1
        high = muladd(pick(values, at, index, window), weight, pick(values, beside, index, window) * weight_beside)
        store(samples.values, out, muladd(high - low, fraction, muladd(low, ONE, load(samples.values, out))))
        walk += advance


@helper
def _interpolate(blend: _Blend, samples: _Samples) -> None:
    """Add the blend to the samples, linear between its values. The samples' column may overrun into its padding."""
    inverse = 1 / samples.step
    begin, end = _span((-1 - samples.first) * inverse, (blend.length - samples.first) * inverse, samples.length)
    if begin >= end:
        return
    if samples.step * (LANES - 1) < LANES - 2.01:
        _interpolate_lanes(blend, samples, begin, end, 1)
    elif samples.step < 1.99:
        _interpolate_lanes(blend, samples, begin, end, 2)
    else:
        for n in range(begin, end):
            position = samples.first + n * samples.step
            index = math.floor(position)
            low = blend.values[blend.at + index] * blend.weight
            low += blend.values[blend.beside + index] * blend.weight_beside
            high = blend.values[blend.at + index + 1] * blend.weight
            high += blend.values[blend.beside + index + 1] * blend.weight_beside
            samples.values[samples.at + n] += low + (high - low) * (position - index)


@inlined
def _distribute_lanes(blend: _Blend, samples: _Samples, begin: int, end: int, taps: int, window: Any) -> None:
    begin &= -LANES
    inverse, step = 1 / samples.step, np.float32(samples.step)
    ramp, advance = _ramp(inverse), int(inverse * (LANES * WALK_ONE))
    # Rounded down, this is the first sample that has any weight.
    walk = int(((begin - 1 - samples.first) * inverse + 1) * WALK_ONE)
    for out in range(begin, end, LANES):
        index, fraction = _split(ramp, walk)
        at, miss = samples.at + (walk >> WALK_BITS), muladd(fraction, step * np.float32(-1 / ONE), step - np.float32(1))
        total = pick(samples.values, at, index, window) * max(min(1 - miss, 1 + miss), 0)
        for _ in range(taps - 1):
            index, miss = index + 1, miss + step
            total = muladd(pick(samples.values, at, index, window), max(min(1 - miss, 1 + miss), 0), total)
        store(blend.values, blend.at + out, muladd(total, blend.weight, load(blend.values, blend.at + out)))
        beside = blend.beside + out
        store(blend.values, beside, muladd(total, blend.weight_beside, load(blend.values, beside)))
        walk += advance


@helper
def _distribute(blend: _Blend, samples: _Samples) -> None:
    """The adjoint of `_interpolate`. Each value of the blend gathers the samples that lie within one of it."""
    step = samples.step
    begin, end = _span(samples.first - 1, samples.first + (samples.length - 1) * step + 1, blend.length)
    if begin >= end:
        return
    if step >= 1:
        _distribute_lanes(blend, samples, begin, end, 2, 2)
    elif step >= 2 / 3:
        _distribute_lanes(blend, samples, begin, end, 3, 2)
    elif step * (2 * LANES - 4.01) > LANES - 1:
        _distribute_lanes(blend, samples, begin, end, 4, 2)
    else:
        for n in range(begin, end):
            low, high = _span((n - 1 - samples.first) / step, (n + 1 - samples.first) / step, samples.length)
            total = 0.0
            for m in range(low, high):
                total += samples.values[samples.at + m] * (1 - abs(samples.first + m * step - n))
            blend.values[blend.at + n] += total * blend.weight
            blend.values[blend.beside + n] += total * blend.weight_beside


@helper
def _transfer(blend: _Blend, samples: _Samples, adjoint: Any) -> None:
    if adjoint is None:
        _interpolate(blend, samples)
    else:
        _distribute(blend, samples)


@helper
def _column(row: int, column: int, width: int, stride: int) -> int:
    return ((row + 1) * (width + 2) + column + 1) * stride + MARGIN


@helper
def _list_rays(frame: Frame, views: Any, bins: Any, group: Any, steep: bool, rays: Any) -> int:
    """Fill `rays` with those of the views in `group` that cross rows (`steep`) or columns, and count them.

    Each has its view and bin, where it crosses line 0 and its slope, its distance there and per line, and its spread.
    """
    count, per_row, per_column = 0, -1 / frame.pixel_height, 1 / frame.pixel_width
    for view in group:
        cos, sin = views[view, 0], views[view, 1]
        source_row = (frame.rows - 1) / 2 - frame.source * cos * per_row
        source_column = (frame.columns - 1) / 2 + frame.source * sin * per_column
        source_line, source_across = (source_row, source_column) if steep else (source_column, source_row)
        for ray in range(frame.bins):
            down = (cos * bins[ray, 0] + sin * bins[ray, 1]) * per_row
            right = (cos * bins[ray, 1] - sin * bins[ray, 0]) * per_column
            if (abs(down) >= abs(right) * TIE) == steep:
                length = 1 / (down if steep else right)
                slope = (right if steep else down) * length
                rays[count, 0], rays[count, 1] = view, ray
                rays[count, 2], rays[count, 3] = source_across - source_line * slope, slope
                rays[count, 4], rays[count, 5] = -source_line * length, length
                count += 1
    return count


@kernel
def joseph(
    volume: Any,
    data: Any,
    strides: tuple[int, int],
    frame: Frame,
    views: Any,
    bins: Any,
    chosen: tuple[int, int],
    steep: bool,
    lines: tuple[int, int],
    strip: int,
    rays: Any,
    adjoint: Any,
) -> None:
    """Joseph's method for the `chosen` views' rays that cross rows (`steep`) or columns, over some of these `lines`.

    Lengths are those seen from above. `strip` columns of a band fit in the cache, and `rays` is scratch.
    """
    width, row_stride = frame.columns if steep else frame.rows, (frame.columns + 2) * strides[0]
    per_line, beside = (row_stride, strides[0]) if steep else (strides[0], row_stride)
    origin = _column(0, 0, frame.columns, strides[0])
    for first_view in range(chosen[0], chosen[1], VIEW_GROUP):
        count = _list_rays(frame, views, bins, range(first_view, min(first_view + VIEW_GROUP, chosen[1])), steep, rays)
        for top in range(lines[0], lines[1], BAND):
            for left in range(-BAND, width + BAND, strip):
                for n in range(count):
                    start, slope = rays[n, 2], rays[n, 3]
                    if not left <= start + (top + BAND // 2) * slope < left + strip:
                        continue
                    view, ray, length = int(rays[n, 0]), int(rays[n, 1]), abs(rays[n, 5])
                    first_step, growth = rays[n, 4] * bins[ray, 2], rays[n, 5] * bins[ray, 2]
                    out, level = _column(view, ray, frame.bins, strides[1]), views[view, 2]
                    for line in range(top, min(top + BAND, lines[1])):
                        across, step = start + line * slope, first_step + line * growth
                        if -1 < across < width and step > NEAREST:
                            index = math.floor(across)
                            at, upper = origin + line * per_line + index * beside, (across - index) * length
                            _transfer(
                                _Blend(volume, at, at + beside, frame.slices, length - upper, upper),
                                _Samples(data, out, frame.detector_rows, level - frame.centre_row * step, step),
                                adjoint,
                            )


@helper
def _coordinates(row: int, column: int, frame: Frame) -> tuple[float, float]:
    return (column - (frame.columns - 1) / 2) * frame.pixel_width, ((frame.rows - 1) / 2 - row) * frame.pixel_height


@helper
def _locate(x: float, y: float, cos: float, sin: float, source: float, arc: bool) -> tuple[float, float]:
    """Where a point lands in bins from the central ray, and how much larger it appears than at the axis."""
    across, depth = x * cos + y * sin, source - x * sin + y * cos
    if not arc:
        scale = source / depth
        return across * scale, scale
    distance = math.sqrt(across * across + depth * depth)
    half_tangent, series = across / (depth + distance), 0.0
    for term in ATAN_SERIES:
        series = series * (half_tangent * half_tangent) + term
    return 2 * source * series * half_tangent, source / distance


@helper
def _tile(tile: int, frame: Frame) -> Any:
    across = -(-frame.columns // TILE)
    top, left = tile // across * TILE, tile % across * TILE
    return range(top, min(top + TILE, frame.rows)), range(left, min(left + TILE, frame.columns))


@kernel
def feldkamp(
    volume: Any,
    data: Any,
    strides: tuple[int, int],
    frame: Frame,
    chosen: tuple[int, int],
    tiles: tuple[int, int],
    covered: Any,
    views: Any,
    arc: bool,
    adjoint: Any,
) -> None:
    """FDK's backprojection of the `chosen` views into the covered columns of some `tiles`."""
    for tile in range(tiles[0], tiles[1]):
        rows, columns = _tile(tile, frame)
        for view in range(chosen[0], chosen[1]):
            for row in rows:
                for column in columns:
                    x, y = _coordinates(row, column, frame)
                    place, scale = _locate(x, y, views[view, 0], views[view, 1], frame.source, arc)
                    place += frame.centre_bin
                    if covered[row, column, 1] and -1 < place < frame.bins:
                        index, step = math.floor(place), frame.zoom * scale
                        at, upper = _column(view, index, frame.bins, strides[1]), (place - index) * scale * scale
                        out = _column(row, column, frame.columns, strides[0])
                        _transfer(
                            _Blend(data, at, at + strides[1], frame.detector_rows, scale * scale - upper, upper),
                            _Samples(volume, out, frame.slices, frame.centre_row - views[view, 2] * step, step),
                            adjoint,
                        )


@helper
def _between(table: Any, index: int, upper: float) -> float:
    return table[index] + (table[index + 1] - table[index]) * upper


@helper
def _locate_in_wedge(across: float, along: float, wedge: int, frame: Frame, bins: Any, path: Any) -> Any:
    """A column's bin and the share of the next one, then the row of its first slice and the rows per slice."""
    place = min(max(across + frame.centre_bin, 0.0), frame.bins - 1.0)
    index = min(int(place), frame.bins - 2)
    upper = place - index
    travelled = wedge + _between(bins[:, 0], index, upper)
    step = _between(bins[:, 2], index, upper) / max(_between(bins[:, 1], index, upper) + along, NEAREST)
    level = _between(path, int(travelled), travelled - int(travelled))
    return index, upper, frame.centre_row - level * step, step


@kernel
def weighted(
    volume: Any,
    data: Any,
    strides: tuple[int, int],
    frame: Frame,
    chosen: tuple[int, int],
    tiles: tuple[int, int],
    covered: Any,
    half_turn: int,
    first_wedge: int,
    directions: Any,
    bins: Any,
    path: Any,
    row_weights: Any,
    sums: Any,
    weights: Any,
    adjoint: Any,
) -> None:
    """For each `chosen` direction, add the weighted mean of its wedges to the covered columns of some `tiles`.

    `row_weights` is one column. `sums` and `weights` are scratch columns, which come and go as zeros.
    """
    for tile in range(tiles[0], tiles[1]):
        rows, columns = _tile(tile, frame)
        for direction in range(chosen[0], chosen[1]):
            wedges = range((direction - first_wedge) % half_turn, len(directions), half_turn)
            for row in rows:
                for column in columns:
                    if not covered[row, column, 1]:
                        continue
                    x, y = _coordinates(row, column, frame)
                    out = _column(row, column, frame.columns, strides[0])
                    for wedge in wedges:
                        cos, sin = directions[wedge, 0], directions[wedge, 1]
                        index, upper, first, step = _locate_in_wedge(
                            x * cos + y * sin, y * cos - x * sin, wedge, frame, bins, path
                        )
                        _interpolate(
                            _Blend(row_weights, MARGIN, MARGIN, frame.detector_rows, 1.0, 0.0),
                            _Samples(weights, MARGIN, frame.slices, first, step),
                        )
                        if adjoint is None:
                            at = _column(wedge, index, frame.bins, strides[1])
                            _interpolate(
                                _Blend(data, at, at + strides[1], frame.detector_rows, 1 - upper, upper),
                                _Samples(sums, MARGIN, frame.slices, first, step),
                            )
                    for z in range(0, frame.slices, LANES):
                        weight = load(weights, MARGIN + z)
                        share = keep_where_positive(1 / weight, weight - NEAREST)
                        store(weights, MARGIN + z, weight * 0)
                        if adjoint is None:
                            store(volume, out + z, muladd(load(sums, MARGIN + z), share, load(volume, out + z)))
                            store(sums, MARGIN + z, weight * 0)
                        else:
                            store(sums, MARGIN + z, load(volume, out + z) * share)
                    if adjoint is not None:
                        for wedge in wedges:
                            cos, sin = directions[wedge, 0], directions[wedge, 1]
                            index, upper, first, step = _locate_in_wedge(
                                x * cos + y * sin, y * cos - x * sin, wedge, frame, bins, path
                            )
                            at = _column(wedge, index, frame.bins, strides[1])
                            _distribute(
                                _Blend(data, at, at + strides[1], frame.detector_rows, 1 - upper, upper),
                                _Samples(sums, MARGIN, frame.slices, first, step),
                            )


@kernel
def transpose_planes(source: Any, target: Any) -> None:
    """Copy `source[a, b, c]` to `target[c, b, a]`. Both are contiguous along their last axis."""
    height, planes, width = source.shape
    given, made = source.strides, target.strides
    size = source.itemsize
    for plane in range(planes):
        for top in range(0, height, LANES):
            for left in range(0, width, LANES):
                if top + LANES <= height and left + LANES <= width:
                    at, out = (top * given[0] + plane * given[1]) // size, (left * made[0] + plane * made[1]) // size
                    transpose(source, at + left, given[0] // size, target, out + top, made[0] // size)
                else:
                    for row in range(top, min(top + LANES, height)):
                        for column in range(left, min(left + LANES, width)):
                            target[column, plane, row] = source[row, plane, column]
