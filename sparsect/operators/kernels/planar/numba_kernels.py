"""The CPU kernels.

Neighbouring rays meet neighbouring pixels. So a vector of rays reads one short run of an image line,
a 4-wide block of pixels reads one short run of a view, and a register shuffle does the look-up. Both
directions gather, so threads never share an output. Positions and weights serve several slices at once:
`slots` has room for them, and its length is fixed at compile time. An argument that may be None
(`source`, `arc`, `offsets`, `fbp`) likewise compiles its branch away.

Numba's cache notices changes to this file only: touch it after editing `lanes.py` or `tables.py`.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from ..lanes import (
    LANES,
    add_picks,
    floats,
    ints,
    keep_where_positive,
    lane,
    lane_numbers,
    load,
    load_each,
    muladd,
    pick,
    root,
    store_each,
    store_quads,
)
from .tables import ATAN_SERIES, FRACTION_BITS, ONE, Frame

BAND = 32  # image lines that stay in cache while all rays cross them
TILE = 64  # side of the pixel tiles that stay in cache while all views are added
VIEW_CHUNK = 16
BLOCK_ROWS = LANES // 4
ANCHOR = 5 if LANES == 16 else 1  # the lane nearest to a block's middle
ANCHOR_REACH = math.hypot(2, BLOCK_ROWS // 2)  # pixels from it to the farthest lane

# Without Numba's runtime nothing can be allocated, and no reference counting slows the inner loops.
kernel: Any = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
helper: Any = njit(forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@helper
def _locate(x: Any, y: Any, cos: Any, sin: Any, centre: Any, source: Any, arc: Any) -> Any:
    """Where points land on the detector, in bins, and FBP's distance weight for them."""
    if source is None:
        return muladd(x, cos, muladd(y, sin, centre)), floats(1)
    across = muladd(x, cos, y * sin)
    depth = max(muladd(x, -sin, muladd(y, cos, source)), 1e-3)
    if arc is None:
        gain = source / depth
        return muladd(across, gain, centre), gain * gain
    squared = muladd(across, across, depth * depth)
    half_tangent = across / (depth + root(squared))
    square, series = half_tangent * half_tangent, floats(0)
    for term in ATAN_SERIES:
        series = muladd(series, square, term)
    return muladd(series * half_tangent, 2 * source, centre), source * source / squared


@helper
def _coordinates(row: Any, column: Any, frame: Frame) -> Any:
    x = (floats(column) - (frame.columns - 1) / 2) * frame.pixel_width
    return x, ((frame.rows - 1) / 2 - floats(row)) * frame.pixel_height


@helper
def _inside(x: Any, y: Any, frame: Frame) -> Any:
    return frame.radius * frame.radius - muladd(x, x, y * y)


@njit(nogil=True, cache=True)
def pack_rays(steep: Any, start: Any, slope: Any, rows: int, columns: int, reach: int) -> Any:
    """Group each view's rays into packets that stay within two vectors of pixels on every line.

    A row of the result is (first ray, rays, first line, end line). Rays that miss the image are in none.
    """
    views, bins = start.shape
    packets = np.empty((views * bins, 4), np.int32)
    count = 0
    for view in range(views):
        first, begin, end = -1, 0, 0
        for ray in range(bins):
            lines, width = (rows, columns) if steep[view, ray] else (columns, rows)
            rate = slope[view, ray] + 1e-3
            enter, leave = (-reach * ONE - start[view, ray]) / rate, ((width + reach) * ONE - start[view, ray]) / rate
            low, high = int(max(min(enter, leave), 0.0)), int(min(max(enter, leave, -1.0) + 1, lines))
            if low >= high:
                first = -1
                continue
            if first >= 0:
                begin, end = min(begin, low), max(end, high)
                gap, drift = start[view, ray] - start[view, first], np.int64(slope[view, ray]) - slope[view, first]
                near, far = gap + drift * begin, gap + drift * (end - 1)
                crossed = (near > 0) != (far > 0)
                fits = not crossed and max(abs(near), abs(far)) < (2 * LANES - 3) * ONE
                if not (fits and ray - first < LANES and steep[view, ray] == steep[view, first]):
                    first = -1
            if first < 0:
                first, begin, end = ray, low, high
                count += 1
            packets[count - 1, 0], packets[count - 1, 1] = view * bins + first, ray - first + 1
            packets[count - 1, 2], packets[count - 1, 3] = begin, end
    return packets[:count].copy()


@helper
def _copy_band(images: Any, band: Any, top: int, lines: int, margin: int, steep: bool) -> None:
    for slot in range(len(images)):
        if steep:
            for line in range(lines):
                target, values = band[line, slot, margin:], images[slot, top + line]
                for column in range(len(values)):
                    target[column] = values[column]
        else:
            for row in range(images.shape[1]):
                values = images[slot, row, top:]
                for line in range(lines):
                    band[line, slot, np.uint64(margin + row)] = values[line]


@kernel
def project(
    images: Any,
    sinograms: Any,
    slots: Any,
    frame: Frame,
    steep: bool,
    packets: Any,
    lane_starts: Any,
    lane_slopes: Any,
    length_mm: Any,
    band: Any,
    totals: Any,
    directions: Any,
    fbp: Any,
    source: Any,
    arc: Any,
) -> None:
    """Sum `images` along the rays of `packets`, which all cross rows (`steep`) or all cross columns.

    `fbp` is None for Joseph's weights, and otherwise the pixel reach. `band` and `totals` are zeroed scratch.
    """
    lines, width = (frame.rows, frame.columns) if steep else (frame.columns, frame.rows)
    stride, bins = band.shape[2], sinograms.shape[1] // len(directions)
    margin = (stride - width) // 2
    for top in range(0, lines, BAND):
        _copy_band(images, band, top, min(BAND, lines - top), margin, steep)
        for number in range(len(packets)):
            begin, end = max(top, packets[number, 2]), min(top + BAND, packets[number, 3])
            if begin >= end:
                continue
            slope = load(lane_slopes, number * LANES)
            position = load(lane_starts, number * LANES) + slope * begin
            # The packet's lowest ray in 64 bits says where its run of pixels begins.
            edge_slope = packets[number, 5]
            edge = packets[number, 4] + edge_slope * begin
            sums = load_each(totals, number * len(slots) * LANES, slots)
            for line in range(begin, end):
                first = edge >> FRACTION_BITS
                index = ((position >> FRACTION_BITS) - first) & 255
                offset = (line - top) * len(slots) * stride + margin + first
                if fbp is None:
                    upper = floats(position & (ONE - 1))
                    sums = add_picks(band, offset, stride, index, 2, ONE - upper, sums)
                    sums = add_picks(band, offset, stride, index + 1, 2, upper, sums)
                else:
                    view, ray = divmod(packets[number, 0], bins)
                    for tap in range(1 - fbp, fbp + 1):
                        pixel = index + (first + tap)
                        x, y = (
                            _coordinates(ints(line), pixel, frame) if steep else _coordinates(pixel, ints(line), frame)
                        )
                        at, gain = _locate(
                            x, y, directions[view, 0], directions[view, 1], frame.centre_bin, source, arc
                        )
                        miss = at - floats(lane_numbers() + ray)
                        weight = keep_where_positive(max(min(1 - miss, 1 + miss), 0) * gain, _inside(x, y, frame))
                        sums = add_picks(band, offset + tap, stride, index, 2, weight, sums)
                position, edge = position + slope, edge + edge_slope
            store_each(totals, number * len(slots) * LANES, sums)
    for slot in range(len(sinograms)):
        flat = sinograms[slot]
        for number in range(len(packets)):
            for member in range(packets[number, 1]):
                ray = np.uint64(packets[number, 0] + member)
                flat[ray] = totals[number, slot, member] * (length_mm[ray] * np.float32(1 / ONE) if fbp is None else 1)


@helper
def _magnification(x: float, y: float, radius: float, cos: float, sin: float, source: Any, arc: Any) -> float:
    """A bound on how many bins a point within `radius` of (x, y) moves per unit of its own movement."""
    if source is None:
        return 1.0
    depth = source - x * sin + y * cos
    distance = math.sqrt(depth * depth + (x * cos + y * sin) ** 2)
    if arc is None:
        return source * (distance + radius) / max(depth - radius, 1e-3) ** 2
    return source / max(distance - radius, 1e-3)


@njit(inline="always")
def _add_view(
    padded: Any,
    view: int,
    base: int,
    index: Any,
    window: Any,
    taps: int,
    pixels: Any,
    offsets: Any,
    source: Any,
    sums: Any,
) -> Any:
    """Add the rays at `base + index` and the `taps - 1` after them, with Joseph's weights."""
    stride, (row, column) = padded.shape[2], pixels
    terms = view * 3 * stride + base
    for _ in range(taps):
        if source is None:  # parallel rays share one slope
            miss = row * offsets[view, 0, 0] + column * offsets[view, 1, 0]
        else:
            miss = pick(offsets, terms, index, window) * row + pick(offsets, terms + stride, index, window) * column
        miss = miss + pick(offsets, terms + 2 * stride, index, window)
        weight = floats(max(ONE - max(miss, 0 - miss), 0))
        sums = add_picks(padded, view * len(sums) * stride + base, stride, index, window, weight, sums)
        index = index + 1
    return sums


@kernel
def pad_views(sinograms: Any, padded: Any, length_mm: Any) -> None:
    """Copy (slices, views, bins) into the middle of (views, slices, bins and margins)."""
    slices, views, bins = sinograms.shape
    margin = (padded.shape[2] - bins) // 2
    for view in range(views):
        for slot in range(slices):
            target, values = padded[view, slot, margin:], sinograms[slot, view]
            for ray in range(bins):
                if length_mm is None:
                    target[ray] = values[ray]
                else:
                    target[ray] = values[ray] * (length_mm[view, ray] * np.float32(1 / ONE))


@kernel
def backproject(
    padded: Any,
    images: Any,
    slots: Any,
    frame: Frame,
    part: int,
    parts: int,
    totals: Any,
    reaches: Any,
    taps: Any,
    backs: Any,
    bins: int,
    bin_reach: float,
    directions: Any,
    offsets: Any,
    source: Any,
    arc: Any,
) -> None:
    """Add up all views at each pixel of every `parts`-th tile. Without `offsets` the weights are FBP's."""
    views, _, stride = padded.shape
    margin = (stride - bins) // 2
    pixel = max(frame.pixel_height, frame.pixel_width)
    tile_radius = (TILE / math.sqrt(2) + 1) * pixel
    lowest, highest = np.float32(margin - 2 * bin_reach - 2), np.float32(margin + bins)
    across = -(-frame.columns // TILE)
    for tile in range(part, across * -(-frame.rows // TILE), parts):
        top, left = tile // across * TILE, tile % across * TILE
        bottom, right = min(top + TILE, frame.rows), min(left + TILE, frame.columns)
        middle_x = (left + (TILE - frame.columns) / 2) * frame.pixel_width
        middle_y = ((frame.rows - TILE) / 2 - top) * frame.pixel_height
        widest = 0
        for view in range(views):
            cos, sin = directions[view, 0], directions[view, 1]
            zoom = _magnification(middle_x, middle_y, tile_radius, cos, sin, source, arc)
            reaches[view] = 1 if offsets is None else min(zoom * pixel, bin_reach)
            taps[view] = math.ceil(2 * reaches[view])
            backs[view] = int(min(zoom * pixel * ANCHOR_REACH, 1e3) + 1.001)
            widest = max(widest, 2 * backs[view] + taps[view])
        totals[:] = 0
        for chunk in range(0, views, VIEW_CHUNK):
            last = min(chunk + VIEW_CHUNK, views)
            at_block = 0
            for block_top in range(top, bottom, BLOCK_ROWS):
                for block_left in range(left, right, 4):
                    row, column = (lane_numbers() >> 2) + block_top, (lane_numbers() & 3) + block_left
                    x, y = _coordinates(row, column, frame)
                    sums = load_each(totals, at_block, slots)
                    anchor_distance = math.sqrt(lane(x, ANCHOR) ** 2 + lane(y, ANCHOR) ** 2)
                    for view in range(chunk, last if anchor_distance < frame.radius + 3 * pixel else 0):
                        at, gain = _locate(
                            x, y, directions[view, 0], directions[view, 1], frame.centre_bin, source, arc
                        )
                        if offsets is None:
                            at = min(max(at + margin, lowest), highest)
                            index = ints(at)
                            upper = (at - floats(index)) * gain
                            offset = view * len(slots) * stride
                            if widest <= LANES:
                                base = lane(index, ANCHOR) - (LANES // 2 - 1)
                                index = index - base
                                sums = add_picks(padded, offset + base, stride, index, 1, gain - upper, sums)
                                sums = add_picks(padded, offset + base, stride, index + 1, 1, upper, sums)
                            else:
                                sums = add_picks(padded, offset, stride, index, 0, gain - upper, sums)
                                sums = add_picks(padded, offset, stride, index + 1, 0, upper, sums)
                        else:
                            index = ints(min(max(at + (margin + 1 - reaches[view]), lowest), highest))
                            base, span = lane(index, ANCHOR) - backs[view], 2 * backs[view] + taps[view]
                            if span <= LANES and taps[view] == 2:  # the usual case, unrolled
                                sums = _add_view(
                                    padded, view, base, index - base, 1, 2, (row, column), offsets, source, sums
                                )
                            elif span <= LANES:
                                sums = _add_view(
                                    padded,
                                    view,
                                    base,
                                    index - base,
                                    1,
                                    taps[view],
                                    (row, column),
                                    offsets,
                                    source,
                                    sums,
                                )
                            elif span <= 2 * LANES:
                                sums = _add_view(
                                    padded,
                                    view,
                                    base,
                                    index - base,
                                    2,
                                    taps[view],
                                    (row, column),
                                    offsets,
                                    source,
                                    sums,
                                )
                            else:
                                sums = _add_view(
                                    padded, view, 0, index, 0, taps[view], (row, column), offsets, source, sums
                                )
                    store_each(totals, at_block, sums)
                    if last == views:
                        _write_block(images, totals, at_block, block_top, block_left, _inside(x, y, frame))
                    at_block += len(slots) * LANES


@helper
def _write_block(images: Any, totals: Any, at_block: int, top: int, left: int, inside: Any) -> None:
    slices, rows, columns = images.shape
    for slot in range(slices):
        values = keep_where_positive(load(totals, at_block + slot * LANES), inside)
        if top + BLOCK_ROWS <= rows and left + 4 <= columns:
            store_quads(images, (slot * rows + top) * columns + left, columns, values)
        else:
            for row in range(min(BLOCK_ROWS, rows - top)):
                for column in range(min(4, columns - left)):
                    images[slot, top + row, left + column] = lane(values, 4 * row + column)
