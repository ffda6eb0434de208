"""The CPU kernels.

Neighbouring rays meet neighbouring pixels. So a vector of rays reads one short run of an image line,
a 4-wide block of pixels reads one short run of a view, and a register shuffle does the look-up. Both
directions gather, so threads never share an output. Positions and weights serve several slices at once:
`slots` has room for them, and its length is fixed at compile time. An argument that may be None
(`source`, `arc`, `offsets`, `fbp`) likewise compiles its branch away.

Numba's cache notices changes to this file only: touch it after editing `lanes.py` or `tables.py`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..compilation import helper, inlined, kernel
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
    store,
    store_each,
    store_quads,
)
from .tables import ATAN_SERIES, FRACTION_BITS, ONE, Frame

BAND = 32  # image lines that stay in cache while all rays cross them
BLOCK_ROWS = LANES // 4  # a block of pixels is one vector, 4 pixels wide
BLOCK_DIAGONAL = math.hypot(3, BLOCK_ROWS - 1)
TILE = 4 * LANES  # side of the pixel tiles that stay in cache while all views are added
VIEW_CHUNK = 16
VIEW_MARGIN = 3 * LANES  # zeros on each side of a view, beyond those that a pixel's rays reach
ROUNDING = 0.01  # bins by which float32 may misplace a pixel
ANCHOR = 5 if LANES == 16 else 1  # the lane nearest to a block's middle
ANCHOR_REACH = math.hypot(2, BLOCK_ROWS // 2)  # pixels from it to the farthest lane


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


@helper
def _footprint(x: float, y: float, radius: float, cos: float, sin: float, frame: Frame, source: Any, arc: Any) -> Any:
    """Three bounds in bins, for the pixels within `radius` of (x, y).

    They are how far apart neighbours land, how far from a pixel a ray with Joseph's weight can pass, and how far the
    places where a block lands bend away from a plane.
    """
    pixel = max(frame.pixel_height, frame.pixel_width)
    if source is None:
        return pixel, max(abs(cos) * frame.pixel_width, abs(sin) * frame.pixel_height), 0.0
    across, depth = x * cos + y * sin, source - x * sin + y * cos
    distance = max(math.sqrt(across * across + depth * depth), 1e-3)
    nearest = max((depth if arc is None else distance) - radius, 1e-3)
    zoom = source / nearest * (math.sqrt(1 + ((abs(across) + radius) / nearest) ** 2) if arc is None else 1)
    # A tent along a row or a column looks narrower to a slanted ray.
    width = max(abs(y + source * cos) * frame.pixel_width, abs(x - source * sin) * frame.pixel_height) / distance
    width = min(width + pixel * radius / nearest, pixel)
    # A plane through three corners is off by at most 5/8 of the second derivative times the squared diagonal.
    bend = 5 / 8 * (2 * zoom / nearest) * (BLOCK_DIAGONAL * pixel) ** 2
    return zoom * pixel, zoom * width, bend


class _Strip(NamedTuple):
    """One row of a tile's blocks, with what is needed to add views to it."""

    top: int
    left: int
    blocks: int
    totals: Any  # its running sums, as (blocks, slots, lanes)
    slots: Any
    frame: Frame
    padded: Any
    margin: int
    directions: Any


@helper
def _block(top: int, left: int) -> Any:
    """The row and the column of each lane."""
    return (lane_numbers() >> 2) + top, (lane_numbers() & 3) + left


@helper
def _locate_in_view(strip: _Strip, view: int, x: Any, y: Any, source: Any, arc: Any) -> Any:
    """`_locate`, counted along the padded view."""
    cos, sin = strip.directions[np.uint64(view), 0], strip.directions[np.uint64(view), 1]
    at, gain = _locate(x, y, cos, sin, strip.frame.centre_bin, source, arc)
    return at + strip.margin, gain


@helper
def _add_filtered_views(
    strip: _Strip, views: Any, narrow: bool, bases: Any, planes: Any, source: Any, arc: Any
) -> None:
    """Add `views` to a strip with FBP's weights. If `narrow`, each block lands within one vector of bins.

    Short loops that fill `bases` and `planes` come first: in one long loop the CPU would mostly wait for results.
    """
    top, left, blocks, totals, slots, frame, padded, _, _ = strip
    stride, pixel = padded.shape[2], max(frame.pixel_height, frame.pixel_width)
    # With one lane per block: where its window on each view begins.
    x, y = _coordinates(ints(top + ANCHOR // 4), lane_numbers() * 4 + (left + ANCHOR % 4), frame)
    for number, view in enumerate(views):
        at, _ = _locate_in_view(strip, view, x, y, source, arc)
        store(bases, number * LANES, ints(min(max(at, LANES), stride - LANES)) - (LANES // 2 - 1))
    for block in range(blocks):
        row, column = _block(top, left + 4 * block)
        x, y = _coordinates(row, column, frame)
        if math.sqrt(lane(x, ANCHOR) ** 2 + lane(y, ANCHOR) ** 2) > frame.radius + (ANCHOR_REACH + 1) * pixel:
            continue
        if source is not None:
            for number, view in enumerate(views):
                store_each(planes, 2 * number * LANES, _locate_in_view(strip, view, x, y, source, arc))
        sums = load_each(totals, block * len(slots) * LANES, slots)
        for number, view in enumerate(views):
            if source is None:
                at, gain = _locate_in_view(strip, view, x, y, source, arc)
            else:
                at, gain = load(planes, 2 * number * LANES), load(planes, (2 * number + 1) * LANES)
            at = at if narrow else min(max(at, LANES), stride - LANES)
            index = ints(at)
            upper = (at - floats(index)) * gain
            offset = view * len(slots) * stride
            if narrow:
                base = bases[np.uint64(number), np.uint64(block)]
                index = index - base
                # Only pixels outside the field can leave the window.
                sums = add_picks(padded, offset + base, stride, index & (LANES - 1), 1, gain - upper, sums)
                sums = add_picks(padded, offset + base, stride, (index + 1) & (LANES - 1), 1, upper, sums)
            else:
                sums = add_picks(padded, offset, stride, index, 0, gain - upper, sums)
                sums = add_picks(padded, offset, stride, index + 1, 0, upper, sums)
        store_each(totals, block * len(slots) * LANES, sums)


@helper
def _first_rays(strip: _Strip, view: int, taps: int, rows: Any, columns: Any, source: Any, arc: Any) -> Any:
    """Rounded down, this is the first of the `taps` rays around each pixel, counted along the padded view."""
    x, y = _coordinates(rows, columns, strip.frame)
    centre = strip.frame.centre_bin + strip.margin + 1 - taps / 2
    return _locate(x, y, strip.directions[view, 0], strip.directions[view, 1], centre, source, arc)[0]


@helper
def _find_windows(strip: _Strip, view: int, taps: int, bases: Any, planes: Any, source: Any, arc: Any) -> None:
    """With one lane per block: where its window on the view begins, and `_first_rays` in that window as a plane."""
    rows, columns = ints(strip.top), lane_numbers() * 4 + strip.left
    corner = _first_rays(strip, view, taps, rows, columns, source, arc)
    right = _first_rays(strip, view, taps, rows, columns + 3, source, arc) - corner
    down = _first_rays(strip, view, taps, rows + (BLOCK_ROWS - 1), columns, source, arc) - corner
    lowest = min(right, 0) + min(down, 0)
    # A block that misses the detector reads the zeros at its ends.
    first = min(max(corner + lowest, 0), strip.padded.shape[2] - VIEW_MARGIN)
    store(bases, 0, ints(first))
    store(planes, 0, first - floats(ints(first)) - lowest)
    store(planes, LANES, right * (1 / 3))
    store(planes, 2 * LANES, down * (1 / (BLOCK_ROWS - 1)))


@inlined
def _add_view(strip: _Strip, windows: Any, window: Any, taps: int, offsets: Any, source: Any, arc: Any) -> None:
    """Add one view to a strip with Joseph's weights, trying `taps` consecutive rays for each pixel."""
    padded, totals, slots = strip.padded, strip.totals, strip.slots
    view, bases, planes, indices = windows
    stride, per_row, per_column = padded.shape[2], offsets[view, 0, 0], offsets[view, 1, 0]
    down, right = floats(lane_numbers() >> 2), floats(lane_numbers() & 3)
    row, column = _block(strip.top, strip.left)
    sloped = row * per_row + column * per_column
    # Apart from the sums, which then have less to wait for.
    for block in range(strip.blocks):
        place = muladd(down, planes[2, block], muladd(right, planes[1, block], planes[0, block]))
        store(indices, block * LANES, ints(place))
    for block in range(strip.blocks):
        if window:
            base, index = bases[block], load(indices, block * LANES)
        else:  # near the source no plane fits
            first = _first_rays(strip, view, taps, row, column, source, arc)
            base, index = 0, ints(min(max(first, 0), stride - taps))
        sums = load_each(totals, block * len(slots) * LANES, slots)
        terms = view * 3 * stride + base
        for _ in range(taps):
            if source is None:  # parallel rays share one slope
                miss = sloped
            else:
                miss = pick(offsets, terms, index, window) * row + pick(offsets, terms + stride, index, window) * column
            miss = miss + pick(offsets, terms + 2 * stride, index, window)
            weight = floats(max(ONE - max(miss, 0 - miss), 0))
            sums = add_picks(padded, view * len(slots) * stride + base, stride, index, window, weight, sums)
            index = index + 1
        store_each(totals, block * len(slots) * LANES, sums)
        column, sloped = column + 4, sloped + 4 * per_column


@kernel
def backproject(
    padded: Any,
    images: Any,
    slots: Any,
    frame: Frame,
    part: int,
    parts: int,
    totals: Any,
    bases: Any,
    planes: Any,
    indices: Any,
    taps: Any,
    spans: Any,
    bins: int,
    bin_reach: float,
    directions: Any,
    offsets: Any,
    source: Any,
    arc: Any,
) -> None:
    """Add up all views at each pixel of every `parts`-th tile. Without `offsets` the weights are FBP's.

    `totals` to `spans` are scratch. A view's span is the number of its bins that one block can meet.
    """
    views, _, stride = padded.shape
    margin = (stride - bins) // 2
    tile_radius = (TILE / math.sqrt(2) + 1) * max(frame.pixel_height, frame.pixel_width)
    across = -(-frame.columns // TILE)
    for tile in range(part, across * -(-frame.rows // TILE), parts):
        tile_top, left = tile // across * TILE, tile % across * TILE
        blocks = min(-((left - frame.columns) // 4), LANES)
        middle_x = (left + (TILE - frame.columns) / 2) * frame.pixel_width
        middle_y = ((frame.rows - TILE) / 2 - tile_top) * frame.pixel_height
        narrow = True
        for view in range(views):
            cos, sin = directions[view, 0], directions[view, 1]
            pitch, reach, bend = _footprint(middle_x, middle_y, tile_radius, cos, sin, frame, source, arc)
            taps[view] = math.ceil(2 * (min(reach, bin_reach) + min(bend, LANES)))
            spans[view] = math.ceil(min(pitch * BLOCK_DIAGONAL + 2 * bend + ROUNDING, 2 * LANES)) + taps[view]
            narrow &= pitch * ANCHOR_REACH + ROUNDING < LANES // 2 - 1
        totals[:] = 0
        for first in range(0, views, VIEW_CHUNK):
            chunk = range(first, min(first + VIEW_CHUNK, views))
            for top in range(tile_top, min(tile_top + TILE, frame.rows), BLOCK_ROWS):
                sums = totals[(top - tile_top) * TILE * len(slots) :]
                strip = _Strip(top, left, blocks, sums, slots, frame, padded, margin, directions)
                if offsets is None:
                    _add_filtered_views(strip, chunk, narrow, bases, planes, source, arc)
                else:
                    # Ahead of the sums, so that these do not wait for their addresses.
                    for view in chunk:
                        _find_windows(strip, view, taps[view], bases[view - first], planes[view - first], source, arc)
                    for view in chunk:
                        windows = view, bases[view - first], planes[view - first], indices
                        if spans[view] <= LANES and taps[view] == 2:  # the usual cases, unrolled
                            _add_view(strip, windows, 1, 2, offsets, source, arc)
                        elif spans[view] <= LANES and taps[view] == 3:
                            _add_view(strip, windows, 1, 3, offsets, source, arc)
                        elif spans[view] <= LANES:
                            _add_view(strip, windows, 1, taps[view], offsets, source, arc)
                        elif spans[view] <= 2 * LANES:
                            _add_view(strip, windows, 2, taps[view], offsets, source, arc)
                        else:
                            _add_view(strip, windows, 0, taps[view], offsets, source, arc)
                if first + VIEW_CHUNK >= views:
                    # Slice by slice, since the same place in each of them competes for one cache set.
                    for slot in range(len(images)):
                        for block in range(blocks):
                            _write_block(images, strip, slot, block)


@helper
def _write_block(images: Any, strip: _Strip, slot: int, block: int) -> None:
    _, rows, columns = images.shape
    top, left = strip.top, strip.left + 4 * block
    lane_rows, lane_columns = _block(top, left)
    x, y = _coordinates(lane_rows, lane_columns, strip.frame)
    sums = load(strip.totals, (block * len(strip.slots) + slot) * LANES)
    values = keep_where_positive(sums, _inside(x, y, strip.frame))
    if top + BLOCK_ROWS <= rows and left + 4 <= columns:
        store_quads(images, (slot * rows + top) * columns + left, columns, values)
    else:
        for row in range(min(BLOCK_ROWS, rows - top)):
            for column in range(min(4, columns - left)):
                images[slot, top + row, left + column] = lane(values, 4 * row + column)
