"""The CPU kernels.

On an upright detector a column of voxels lands on one detector column, and its row is linear in z. So the work in
the plane is done once per column, and the lanes run along z, where a register shuffle does the look-up. Each kernel
lists the columns that meet in bundles, and hands these to `_interpolate` or, unless `adjoint` is None, to
`_distribute`. Arrays are flat columns (see `layout.py`). The order of each sum is the same however work is divided.

Numba's cache notices changes to this file only: touch it after editing `lanes.py`, `layout.py` or `tables.py`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compilation import helper, inlined, kernel
from ..lanes import (
    LANES,
    doubles,
    floats,
    highest,
    ints,
    keep_where_positive,
    lane,
    lane_numbers,
    load,
    muladd,
    pick,
    prefetch,
    root,
    store,
    transpose,
)
from ..memory import aligned_zeros
from ..planar.tables import ATAN_SERIES
from .layout import MARGIN
from .tables import TIE, TINY, Frame

VIEW_GROUP = 16  # views that cross a strip of the volume while it is in cache
TILE = 16  # side of the tiles of columns whose part of some views stays in cache
WINDOW = 2 * LANES  # values that one shuffle picks from
ROUNDING = 0.01  # of a position in a window, and far above float32's
AHEAD = 3 * LANES  # values; a bundle reads more columns at once than the CPU would fetch ahead by itself

# Where the scratch arrays hold a vector with one lane per member of a bundle. BASE and START have one for each
# vector along z, and are filled ahead of the sums, so that these do not wait for their addresses.
COLUMN, BASE = 0, LANES
WEIGHT, WEIGHT_BESIDE, STEP, INVERSE, START = range(0, 5 * LANES, LANES)


class Scratch(NamedTuple):
    numbers: Any
    terms: Any


def new_scratch(frame: Frame) -> Scratch:
    size = START + max(frame.slices, frame.detector_rows) + LANES
    return Scratch(aligned_zeros(size, np.int32), aligned_zeros(size, np.float32))


class Columns(NamedTuple):
    values: Any
    stride: int
    length: int


class _Bundle(NamedTuple):
    """Up to LANES blends of two columns, along each of which sample n lies at `first + n * step`."""

    columns: Columns
    beside: int  # from the first column of a blend to the second, in values
    members: int
    first: Any
    step: Any
    numbers: Any
    terms: Any


@helper
def _bundle(columns: Columns, blends: Any, members: int, first: Any, step: Any, scratch: Scratch) -> _Bundle:
    """`blends` are each one's first column, the columns to its second, its weight, and the second's share of that."""
    column, beside, weight, share = blends
    store(scratch.numbers, COLUMN, column)
    store(scratch.terms, WEIGHT, floats(weight - share * weight))
    store(scratch.terms, WEIGHT_BESIDE, floats(share * weight))
    store(scratch.terms, STEP, floats(step))
    return _Bundle(columns, beside * columns.stride, members, first, step, scratch.numbers, scratch.terms)


@helper
def _floor(position: Any, least: int) -> Any:
    return ints(position - least) + least


@helper
def _span(low: float, high: float, count: int) -> tuple[int, int]:
    """The whole numbers below `count` that lie between `low` and `high`, as a first and an end."""
    return int(min(max(low + 1, 0.0), count)), math.ceil(min(max(high, 0.0), count))


@helper
def _vectors(low: Any, high: Any, count: int) -> Any:
    """The same for any lane, as the starts of whole vectors."""
    begin, end = _span(-highest(0 - low), highest(high), count)
    return range(begin & -LANES, end if begin < end else 0, LANES)


@helper
def _note_start(bundle: _Bundle, z: int, start: Any, base: Any) -> None:
    store(bundle.numbers, BASE + z, base)
    store(bundle.terms, START + z, floats(start - base))


@helper
def _place_windows(bundle: _Bundle, z: int, start: Any, reach: Any, length: int) -> None:
    """Note each member's window on the values from `start` to `reach` further on. One off the column holds zeros."""
    start = min(max(start, -MARGIN), length)
    # Loads are twice as fast from the start of a cache line, and mostly a window that begins there is long enough.
    base = max(_floor(start, -MARGIN) & -LANES, _floor(start + reach + ROUNDING, -MARGIN) + (1 - WINDOW))
    _note_start(bundle, z, start, base)


@helper
def _fits_windows(bundle: _Bundle) -> bool:
    return highest(bundle.step) * (LANES - 1) < WINDOW - 2 - 2 * ROUNDING


@inlined
def _sampled(bundle: _Bundle, count: int, window: Any) -> Any:
    """The vectors of samples that meet the bundle, ready for `_places`."""
    inverse = 1 / bundle.step
    vectors = _vectors((-1 - bundle.first) * inverse, (bundle.columns.length - bundle.first) * inverse, count)
    for sample in vectors:
        start = muladd(bundle.step, sample, bundle.first)
        if window:
            _place_windows(bundle, sample, start, muladd(bundle.step, LANES - 1, 1), bundle.columns.length)
        else:
            _note_start(bundle, sample, start, ints(start) - 1)
    return vectors


@inlined
def _places(bundle: _Bundle, sample: int, member: int, window: Any) -> Any:
    """Where the samples lie in a member's columns: a base, the whole values from there, and the rest."""
    position = muladd(
        floats(lane_numbers()), bundle.terms[STEP + member], bundle.terms[np.uintp(START + sample + member)]
    )
    base, index = np.int64(bundle.numbers[np.uintp(BASE + sample + member)]), ints(position)
    fraction = position - index
    if not window:
        base, index = np.int64(0), min(max(index + base, -2), bundle.columns.length)
    return MARGIN + base, index, fraction


@inlined
def _linear(values: Any, at: int, index: Any, fraction: Any, window: Any) -> Any:
    low = pick(values, at, index, window)
    return muladd(pick(values, at, index + 1, window) - low, fraction, low)


@inlined
def _interpolate_with(bundle: _Bundle, samples: Columns, out: int, window: Any) -> None:
    values, terms = bundle.columns.values, bundle.terms
    for sample in _sampled(bundle, samples.length, window):
        # Two sums, so that neither waits for the other.
        total, total_beside = load(samples.values, out + sample), load(values, 0)
        for member in range(bundle.members):
            at, index, fraction = _places(bundle, sample, member, window)
            at += bundle.numbers[COLUMN + member] * bundle.columns.stride
            prefetch(values, at + AHEAD)
            prefetch(values, at + bundle.beside + AHEAD)
            total = muladd(_linear(values, at, index, fraction, window), terms[WEIGHT + member], total)
            beside = _linear(values, at + bundle.beside, index, fraction, window)
            total_beside = muladd(beside, terms[WEIGHT_BESIDE + member], total_beside)
        store(samples.values, out + sample, total + total_beside)


@helper
def _interpolate(bundle: _Bundle, samples: Columns, out: int) -> None:
    """Add the blends to the samples at `out`, linear between their values. This may overrun into the padding."""
    if _fits_windows(bundle):
        _interpolate_with(bundle, samples, out, 2)
    else:
        _interpolate_with(bundle, samples, out, 0)


@inlined
def _distribute_with(bundle: _Bundle, samples: Columns, source: tuple[int, int], vectors: Any, taps: int) -> None:
    values, terms, inverse = bundle.columns.values, bundle.terms, 1 / bundle.step
    store(terms, INVERSE, floats(inverse))
    for first in vectors:
        # Rounded down, this is the first sample that has any weight.
        start = muladd(first - 1 - bundle.first, inverse, 1)
        _place_windows(bundle, first, start, muladd(inverse, LANES - 1, taps - 1), samples.length)
    for first in vectors:
        for member in range(bundle.members):
            position = muladd(floats(lane_numbers()), terms[INVERSE + member], terms[np.uintp(START + first + member)])
            at, index = source[0] + member * source[1] + bundle.numbers[np.uintp(BASE + first + member)], ints(position)
            step = terms[STEP + member]
            # The weight is a tent, the lower of its rising and its falling side.
            rising = muladd(floats(index) - position, step, step)
            falling = 2 - rising
            total = pick(samples.values, at, index, 2) * max(min(rising, falling), 0)
            for tap in range(1, taps):
                index, rising, falling = index + 1, rising + step, falling - step
                weight = falling if tap == taps - 1 else min(rising, falling)
                total = muladd(pick(samples.values, at, index, 2), max(weight, 0), total)
            out = bundle.numbers[COLUMN + member] * bundle.columns.stride + MARGIN + first
            store(values, out, muladd(total, terms[WEIGHT + member], load(values, out)))
            prefetch(values, out + WINDOW)
            out += bundle.beside
            prefetch(values, out + WINDOW)
            store(values, out, muladd(total, terms[WEIGHT_BESIDE + member], load(values, out)))


@helper
def _distribute_singly(bundle: _Bundle, samples: Columns, source: tuple[int, int]) -> None:
    values = bundle.columns.values
    for member in range(bundle.members):
        first, step, at = lane(bundle.first, member), lane(bundle.step, member), source[0] + member * source[1]
        out = bundle.numbers[COLUMN + member] * bundle.columns.stride + MARGIN
        begin, end = _span(first - 1, first + (samples.length - 1) * step + 1, bundle.columns.length)
        for n in range(begin, end):
            low, high = _span((n - 1 - first) / step, (n + 1 - first) / step, samples.length)
            total = 0.0
            for sample in range(low, high):
                total += samples.values[at + sample] * (1 - abs(first + sample * step - n))
            values[out + n] += total * bundle.terms[WEIGHT + member]
            values[out + bundle.beside + n] += total * bundle.terms[WEIGHT_BESIDE + member]


@helper
def _distribute(bundle: _Bundle, samples: Columns, source: tuple[int, int]) -> None:
    """The adjoint of `_interpolate`: each value of a blend gathers the samples that lie within one of it.

    `source` is where the first member's samples are, and how far it is to the next member's.
    """
    vectors = _vectors(
        bundle.first - 1, muladd(bundle.step, samples.length - 1, bundle.first + 1), bundle.columns.length
    )
    shortest = -highest(0 - bundle.step)
    if shortest * (WINDOW - 4 - 2 * ROUNDING) < LANES - 1:
        _distribute_singly(bundle, samples, source)
    elif shortest >= 1:
        _distribute_with(bundle, samples, source, vectors, 2)
    elif shortest >= 2 / 3:
        _distribute_with(bundle, samples, source, vectors, 3)
    else:
        _distribute_with(bundle, samples, source, vectors, 4)


@helper
def _transfer(bundle: _Bundle, samples: Columns, column: int, adjoint: Any) -> None:
    if adjoint is None:
        _interpolate(bundle, samples, column * samples.stride + MARGIN)
    else:
        _distribute(bundle, samples, (column * samples.stride + MARGIN, 0))


@helper
def _column(row: Any, column: Any, width: int) -> Any:
    return (row + 1) * (width + 2) + column + 1


@helper
def _list_rays(frame: Frame, views: Any, bins: Any, group: Any, steep: bool, rays: Any) -> int:
    """Fill `rays` with those of the views in `group` that cross rows (`steep`) or columns, and count them.

    Each has its view and bin, where it crosses line 0 and its slope, and its distance there and per line.
    """
    count, per_row, per_column = 0, -1 / frame.pixel_height, 1 / frame.pixel_width
    for view in group:
        cos, sin = views[0, view], views[1, view]
        source_row = (frame.rows - 1) / 2 - frame.source * cos * per_row
        source_column = (frame.columns - 1) / 2 + frame.source * sin * per_column
        source_line, source_across = (source_row, source_column) if steep else (source_column, source_row)
        for ray in range(frame.bins):
            down = (cos * bins[0, ray] + sin * bins[1, ray]) * per_row
            right = (cos * bins[1, ray] - sin * bins[0, ray]) * per_column
            if (abs(down) >= abs(right) * (1 - TIE)) == steep:
                length = 1 / (down if steep else right)
                slope = (right if steep else down) * length
                rays[count, 0], rays[count, 1] = view, ray
                rays[count, 2], rays[count, 3] = source_across - source_line * slope, slope
                rays[count, 4], rays[count, 5] = -source_line * length, length
                count += 1
    return count


@helper
def _misses(ray: Any, line: int, width: int) -> bool:
    return not (-1 < ray[2] + line * ray[3] < width and ray[4] + line * ray[5] > 0)


@kernel
def joseph(
    volume: Columns,
    data: Columns,
    frame: Frame,
    scratch: Scratch,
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

    A bundle is one ray in LANES lines, of which `strip` columns fit in the cache. Lengths are those seen from above.
    """
    width = frame.columns if steep else frame.rows
    per_line, beside = (frame.columns + 2, 1) if steep else (1, frame.columns + 2)
    for first_view in range(chosen[0], chosen[1], VIEW_GROUP):
        count = _list_rays(frame, views, bins, range(first_view, min(first_view + VIEW_GROUP, chosen[1])), steep, rays)
        for top in range(lines[0], lines[1], LANES):
            for left in range(-LANES, width + LANES, strip):
                for n in range(count):
                    ray = rays[n]
                    if not left <= ray[2] + (top + LANES // 2) * ray[3] < left + strip:
                        continue
                    begin, end = top, min(top + LANES, lines[1])
                    while begin < end and _misses(ray, begin, width):
                        begin += 1
                    while begin < end and _misses(ray, end - 1, width):
                        end -= 1
                    if begin == end:
                        continue
                    view, number, line = int(ray[0]), int(ray[1]), min(lane_numbers() + begin, end - 1)
                    across = muladd(doubles(line), ray[3], ray[2])
                    index = min(_floor(across, -1), width - 1)
                    step = max(muladd(doubles(line), ray[5], ray[4]) * bins[2, number], TINY)
                    column = line * per_line + index * beside + _column(0, 0, frame.columns)
                    blends = column, beside, abs(ray[5]), across - index
                    first = muladd(step, -frame.centre_row, views[2, view])
                    bundle = _bundle(volume, blends, end - begin, first, step, scratch)
                    _transfer(bundle, data, _column(view, number, frame.bins), adjoint)


@helper
def _tile(tile: int, frame: Frame) -> Any:
    across = -(-frame.columns // TILE)
    top, left = tile // across * TILE, tile % across * TILE
    return range(top, min(top + TILE, frame.rows)), range(left, min(left + TILE, frame.columns))


@helper
def _turned(row: int, column: int, frame: Frame, views: Any, view: int) -> Any:
    """A column's place across and along the central rays of the views from this one on."""
    x, y = (column - (frame.columns - 1) / 2) * frame.pixel_width, ((frame.rows - 1) / 2 - row) * frame.pixel_height
    cos, sin = load(views[0], view), load(views[1], view)
    return muladd(cos, x, sin * y), muladd(cos, y, sin * -x)


@helper
def _angle(opposite: Any, adjacent: Any, hypotenuse: Any) -> Any:
    half_tangent, series = opposite / (adjacent + hypotenuse), doubles(0)
    for term in ATAN_SERIES:
        series = muladd(series, half_tangent * half_tangent, term)
    return series * half_tangent * 2


@helper
def _detector_blends(view: int, across: Any, weight: Any, frame: Frame) -> Any:
    place = min(max(across + frame.centre_bin, -1), frame.bins)
    index = min(_floor(place, -1), frame.bins - 1)
    return _column(lane_numbers() + view, index, frame.bins), 1, weight, place - index


@kernel
def feldkamp(
    volume: Columns,
    data: Columns,
    frame: Frame,
    scratch: Scratch,
    chosen: tuple[int, int],
    tiles: tuple[int, int],
    covered: Any,
    arc: bool,
    views: Any,
    adjoint: Any,
) -> None:
    """FDK's backprojection of the `chosen` views into the covered columns of some `tiles`. A bundle is LANES views."""
    for view in range(chosen[0], chosen[1], LANES):
        for tile in range(tiles[0], tiles[1]):
            rows, columns = _tile(tile, frame)
            for row in rows:
                for column in columns:
                    if not covered[row, column, 1]:
                        continue
                    across, along = _turned(row, column, frame, views, view)
                    depth = along + frame.source
                    if arc:
                        distance = root(muladd(across, across, depth * depth))
                        across, scale = _angle(across, depth, distance) * frame.source, frame.source / distance
                    else:
                        scale = frame.source / depth
                        across = across * scale
                    blends, step = _detector_blends(view, across, scale * scale, frame), scale * frame.zoom
                    first = frame.centre_row - load(views[2], view) * step
                    bundle = _bundle(data, blends, min(chosen[1] - view, LANES), first, step, scratch)
                    _transfer(bundle, volume, _column(row, column, frame.columns), adjoint)


@helper
def _wedge_bundle(place: Any, wedges: Any, data: Columns, frame: Frame, helix: Any, scratch: Scratch) -> _Bundle:
    """A column at `place` in a run of wedges, which is given as its first and its length."""
    arc, directions, path, lead, per_radian = helix
    across, along = _turned(place[0], place[1], frame, directions, wedges[0])
    to_middle = root(frame.source**2 - across * across)
    step = (frame.zoom * frame.source) / (to_middle + along)
    if not arc:
        step = step * frame.source / to_middle
    travelled = muladd(_angle(across, to_middle, frame.source), per_radian, lane_numbers() + (wedges[0] + lead))
    travelled = min(max(travelled, 0), len(path) - 2)
    level = _linear(path, 0, ints(travelled), travelled - ints(travelled), 0)
    blends = _detector_blends(wedges[0], across, 1.0, frame)
    return _bundle(data, blends, wedges[1], frame.centre_row - level * step, step, scratch)


@inlined
def _add_wedges(bundle: _Bundle, row_weights: Any, sums: Columns, adjoint: Any, window: Any) -> None:
    """Add each member's weight to a column of `sums`, and (unless `adjoint`) its blend to the next."""
    values, terms = bundle.columns.values, bundle.terms
    for sample in _sampled(bundle, sums.length, window):
        for member in range(bundle.members):
            at, index, fraction = _places(bundle, sample, member, window)
            out = 2 * member * sums.stride + MARGIN + sample
            store(sums.values, out, load(sums.values, out) + _linear(row_weights, at, index, fraction, window))
            if adjoint is None:
                at += bundle.numbers[COLUMN + member] * bundle.columns.stride
                total = load(sums.values, out + sums.stride)
                total = muladd(_linear(values, at, index, fraction, window), terms[WEIGHT + member], total)
                beside = _linear(values, at + bundle.beside, index, fraction, window)
                store(sums.values, out + sums.stride, muladd(beside, terms[WEIGHT_BESIDE + member], total))


@helper
def _normalise(volume: Columns, column: int, sums: Columns, members: int, adjoint: Any) -> None:
    """Add each member's sum over its weight to a column, or for the `adjoint` set the sum to the column over it."""
    zero = load(sums.values, 0)
    for z in range(MARGIN, MARGIN + volume.length, LANES):
        total = load(volume.values, column * volume.stride + z)
        for at in range(z, z + 2 * members * sums.stride, 2 * sums.stride):
            weight = load(sums.values, at)
            store(sums.values, at, zero)
            if adjoint is None:
                total = total + keep_where_positive(load(sums.values, at + sums.stride) / weight, weight - TINY)
                store(sums.values, at + sums.stride, zero)
            else:
                # The padding has to stay zero.
                real = keep_where_positive(weight, floats(MARGIN + volume.length - 1 - z - lane_numbers()))
                store(sums.values, at + sums.stride, keep_where_positive(total / weight, real - TINY))
        if adjoint is None:
            store(volume.values, column * volume.stride + z, total)


@kernel
def weighted(
    volume: Columns,
    data: Columns,
    frame: Frame,
    scratch: Scratch,
    chosen: tuple[int, int],
    tiles: tuple[int, int],
    covered: Any,
    helix: Any,
    counts: tuple[int, int],
    row_weights: Any,
    sums: Columns,
    adjoint: Any,
) -> None:
    """For each `chosen` direction, add the weighted mean of its wedges to the covered columns of some `tiles`.

    `counts` are the wedges in all and per half turn. A bundle is LANES of them, and each has two columns in `sums`.
    """
    for direction in range(chosen[0], chosen[1], LANES):
        members, firsts = min(chosen[1] - direction, LANES), range(direction, counts[0], counts[1])
        for tile in range(tiles[0], tiles[1]):
            rows, columns = _tile(tile, frame)
            for row in rows:
                for column in columns:
                    if not covered[row, column, 1]:
                        continue
                    for first in firsts:
                        wedges = first, min(members, counts[0] - first)
                        bundle = _wedge_bundle((row, column), wedges, data, frame, helix, scratch)
                        if _fits_windows(bundle):
                            _add_wedges(bundle, row_weights, sums, adjoint, 2)
                        else:
                            _add_wedges(bundle, row_weights, sums, adjoint, 0)
                    _normalise(volume, _column(row, column, frame.columns), sums, members, adjoint)
                    if adjoint is not None:
                        for first in firsts:
                            wedges = first, min(members, counts[0] - first)
                            bundle = _wedge_bundle((row, column), wedges, data, frame, helix, scratch)
                            _distribute(bundle, sums, (sums.stride + MARGIN, 2 * sums.stride))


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
