"""The Triton kernels. Both directions gather, so there are no atomics and results repeat exactly.

A program fills a block of columns over a run of z, which is innermost, so its loads coalesce. The work in the plane
is done once per column and in float64, so that both directions find the same rays.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import ArrayLike
from torch import Tensor

from ..planar.gpu import angle_from_half_tangent
from . import layout, tables
from .layout import inside, zero_columns
from .tables import Frame, Tables, WedgeTables

MARGIN = tl.constexpr(layout.MARGIN)
TIE = tl.constexpr(tables.TIE)
TINY = tl.constexpr(tables.TINY)
PI, INFINITY = tl.constexpr(math.pi), tl.constexpr(math.inf)
SUMS_PER_PROGRAM = 1024
MAX_DEPTH = 64
PART_VALUES = 2**26  # filtered or laid out in one go, which bounds the scratch memory

# Kernels get a `Frame` as its counts (slices, rows, columns, detector rows, bins) and an array of its lengths.
# A stack is some columns: their values, their width in columns, their stride, and their length.


@triton.jit
def _lengths(lengths: tl.tensor) -> tl.tuple:
    """Pixel height and width, centre row and bin, the source's distance, and the zoom."""
    height, width, centre_row = tl.load(lengths), tl.load(lengths + 1), tl.load(lengths + 2)
    return height, width, centre_row, tl.load(lengths + 3), tl.load(lengths + 4), tl.load(lengths + 5)


@triton.jit
def _own_block(height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr, DEPTH: tl.constexpr) -> tl.tuple:
    """This program's columns as (BLOCK, 1), and its z as (1, DEPTH). Spare ones repeat the last column."""
    number = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), height * width - 1)[:, None]
    return number // width, number % width, (tl.program_id(1) * DEPTH + tl.arange(0, DEPTH))[None, :]


@triton.jit
def _address(stack: tl.tuple, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return stack[0] + ((row + 1) * (stack[1] + 2) + column + 1).to(tl.int64) * stack[2] + MARGIN


@triton.jit
def _write(stack: tl.tuple, row: tl.tensor, column: tl.tensor, z: tl.tensor, sums: tl.tensor) -> None:
    tl.store(_address(stack, row, column) + z, sums, z < stack[3])


@triton.jit
def _positions(column: tl.tensor, first: tl.tensor, step: tl.tensor, length: tl.tensor, z: tl.tensor) -> tl.tuple:
    """`first + z * step` as an index, which is held within the padding, and the rest."""
    start = first + tl.min(z) * step
    base = tl.floor(start)
    kind = column.dtype.element_ty
    position = (start - base).to(kind) + (z - tl.min(z)).to(kind) * step.to(kind)
    whole = tl.floor(position)
    return tl.clamp(whole + base.to(kind), -2.0, length + 0.0).to(tl.int32), position - whole


@triton.jit
def _linear(column: tl.tensor, index: tl.tensor, fraction: tl.tensor) -> tl.tensor:
    low = tl.load(column + index)
    return low + (tl.load(column + index + 1) - low) * fraction


@triton.jit
def _blend(column: tl.tensor, beside: tl.tensor, share: tl.tensor, index: tl.tensor, fraction: tl.tensor) -> tl.tensor:
    low = _linear(column, index, fraction)
    return low + (_linear(beside, index, fraction) - low) * share.to(low.dtype)


@triton.jit
def _taps(first: tl.tensor, step: tl.tensor, length: tl.tensor, z: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Of samples at `first + n * step`: the first within one of `z`, how far off it is, and how many follow."""
    sample = tl.minimum(tl.maximum(tl.floor((z - 1 - first) / step) + 1, 0), length)
    miss = first + sample * step - z
    count = tl.where(wanted & (sample < length) & (miss < 1), tl.minimum(tl.ceil(2 / step), length), 0)
    return sample.to(tl.int32), miss, tl.max(count).to(tl.int32)


@triton.jit
def _gather(
    column: tl.tensor, first: tl.tensor, step: tl.tensor, length: tl.tensor, z: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """The adjoint of `_linear` at `_positions`: what those samples give to `z`."""
    kind = column.dtype.element_ty
    sample, miss, count = _taps(first, step, length, z, wanted)
    total, miss = tl.zeros(sample.shape, kind), miss.to(kind)
    for tap in range(count):
        values = tl.load(column + sample + tap, wanted & (sample + tap < length), 0)
        total += values * tl.maximum(1 - tl.abs(miss + tap * step.to(kind)), 0)
    return total


@triton.jit
def _view(views: tl.tensor, count: tl.tensor, view: tl.tensor) -> tl.tuple:
    """A view's or a bin's three entries in its table."""
    return tl.load(views + view), tl.load(views + count + view), tl.load(views + 2 * count + view)


@triton.jit
def _ray(
    counts: tl.tuple, sizes: tl.tuple, cos: tl.tensor, sin: tl.tensor, fan_cos: tl.tensor, fan_sin: tl.tensor
) -> tl.tuple:
    """Whether a ray crosses rows, the source's line and place on it, the ray's slope, and its length per line."""
    down, right = -(cos * fan_cos + sin * fan_sin) / sizes[0], (cos * fan_sin - sin * fan_cos) / sizes[1]
    row = (counts[1] - 1) * 0.5 + sizes[4] * cos / sizes[0]
    column = (counts[2] - 1) * 0.5 + sizes[4] * sin / sizes[1]
    steep = tl.abs(down) - tl.abs(right) >= tl.abs(right) * -TIE  # Triton 3.7's interpreter needs the tensor first
    length = 1 / tl.where(steep, down, right)
    return (
        steep,
        tl.where(steep, row, column),
        tl.where(steep, column, row),
        tl.where(steep, right, down) * length,
        length,
    )


@triton.jit
def _turned(
    row: tl.tensor, column: tl.tensor, counts: tl.tuple, sizes: tl.tuple, cos: tl.tensor, sin: tl.tensor
) -> tl.tuple:
    """A column's place across and along a view's central ray."""
    x, y = (column - (counts[2] - 1) * 0.5) * sizes[1], ((counts[1] - 1) * 0.5 - row) * sizes[0]
    return x * cos + y * sin, y * cos - x * sin


@triton.jit
def _locate(across: tl.tensor, along: tl.tensor, sizes: tl.tuple, ARC: tl.constexpr) -> tl.tuple:
    """The bin on which such a place lands, and how much larger it appears than at the axis."""
    depth = tl.maximum(sizes[4] + along, TINY)
    if ARC:
        distance = tl.sqrt(across * across + depth * depth)
        place, scale = angle_from_half_tangent(across / (depth + distance)) * sizes[4], sizes[4] / distance
    else:
        scale = sizes[4] / depth
        place = across * scale
    return place + sizes[3], scale


@triton.jit
def _split(place: tl.tensor, count: tl.tensor) -> tl.tuple:
    """A place among `count` columns and their border, as the first of two and the second's share."""
    place = tl.minimum(tl.maximum(place, -1), count)
    index = tl.minimum(tl.floor(place), count - 1)
    return index.to(tl.int32), place - index


@triton.jit(do_not_specialize=["view_count"])
def project_kernel(
    volume: tl.tuple,
    data: tl.tuple,
    counts: tl.tuple,
    lengths: tl.tensor,
    views: tl.tensor,
    view_count: tl.tensor,
    bins: tl.tensor,
    ARC: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    sizes = _lengths(lengths)
    view, number, z = _own_block(view_count, counts[4], BLOCK, DEPTH)
    cos, sin, level = _view(views, view_count, view)
    fan_cos, fan_sin, spread = _view(bins, counts[4], number)
    steep, source_line, source_across, slope, length = _ray(counts, sizes, cos, sin, fan_cos, fan_sin)
    lines, width = tl.where(steep, counts[1], counts[2]), tl.where(steep, counts[2], counts[1])
    sums = tl.zeros((BLOCK, DEPTH), volume[0].dtype.element_ty)
    for each in range(tl.max(lines)):
        across, step = source_across + (each - source_line) * slope, (each - source_line) * length * spread
        hit, line = (across > -1) & (across < width) & (step > 0) & (each < lines), tl.minimum(each, lines - 1)
        left, share = _split(across, width)
        column = _address(volume, tl.where(steep, line, left), tl.where(steep, left, line))
        beside = _address(volume, tl.where(steep, line, left + 1), tl.where(steep, left + 1, line))
        index, fraction = _positions(column, level - sizes[2] * step, step, counts[0], z)
        sums += tl.where(hit, _blend(column, beside, share, index, fraction), 0)
    _write(data, view, number, z, sums * tl.abs(length).to(sums.dtype))


@triton.jit(do_not_specialize=["view_count"])
def backproject_kernel(
    volume: tl.tuple,
    data: tl.tuple,
    counts: tl.tuple,
    lengths: tl.tensor,
    views: tl.tensor,
    view_count: tl.tensor,
    bins: tl.tensor,
    ARC: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    sizes = _lengths(lengths)
    row, column, z = _own_block(counts[1], counts[2], BLOCK, DEPTH)
    sums = tl.zeros((BLOCK, DEPTH), volume[0].dtype.element_ty)
    for view in range(view_count):
        cos, sin, level = _view(views, view_count, view)
        # A ray with any weight passes between the column's four neighbours.
        low, high = tl.full((BLOCK, 1), INFINITY, tl.float64), tl.full((BLOCK, 1), -INFINITY, tl.float64)
        for side in tl.static_range(4):
            sign = 2 * (side % 2) - 1
            across, along = _turned(row + sign * (side // 2), column + sign * (1 - side // 2), counts, sizes, cos, sin)
            place, _ = _locate(across, along, sizes, ARC)
            low, high = tl.minimum(low, place), tl.maximum(high, place)
        first = tl.minimum(tl.maximum(tl.ceil(low), 0), counts[4]).to(tl.int32)
        end = tl.minimum(tl.maximum(tl.ceil(high), 0), counts[4]).to(tl.int32)
        for tap in range(tl.max(end - first)):
            number = tl.minimum(first + tap, counts[4] - 1)
            fan_cos, fan_sin, spread = _view(bins, counts[4], number)
            steep, source_line, source_across, slope, length = _ray(counts, sizes, cos, sin, fan_cos, fan_sin)
            lines = tl.where(steep, row, column) - source_line
            weight = 1 - tl.abs(source_across + lines * slope - tl.where(steep, column, row))
            step = lines * length * spread
            hit = (first + tap < end) & (weight > 0) & (step > 0)
            step = tl.maximum(step, TINY)
            rays = _gather(_address(data, view, number), level - sizes[2] * step, step, counts[3], z, hit)
            sums += rays * (weight * tl.abs(length)).to(sums.dtype)
    _write(volume, row, column, z, sums)


@triton.jit
def _footprint(
    row: tl.tensor,
    column: tl.tensor,
    view: tl.tensor,
    counts: tl.tuple,
    sizes: tl.tuple,
    beam: tl.tuple,
    ARC: tl.constexpr,
) -> tl.tuple:
    """FBP's bin for a column in a view or a wedge, its weight, its first slice's row, and the rows per slice.

    `beam` is the table of views and their number, and for wedges the path, its length, the lead and the half turn.
    """
    cos, sin = tl.load(beam[0] + view), tl.load(beam[0] + beam[1] + view)
    across, along = _turned(row, column, counts, sizes, cos, sin)
    if len(beam) == 2:
        place, scale = _locate(across, along, sizes, ARC)
        weight, level = scale * scale, tl.load(beam[0] + 2 * beam[1] + view)
    else:
        to_middle = tl.sqrt(tl.maximum(sizes[4] * sizes[4] - across * across, TINY))
        place, scale = across + sizes[3], sizes[4] / tl.maximum(to_middle + along, TINY)
        if not ARC:
            scale *= sizes[4] / to_middle
        travelled = angle_from_half_tangent(across / (to_middle + sizes[4])) * beam[5] / PI + (view + beam[4])
        index, fraction = _split(tl.maximum(travelled, 0), beam[3] - 1)
        weight, level = tl.full(place.shape, 1, tl.float64), _linear(beam[2], index, fraction)
    step = scale * sizes[5]
    return place, weight, sizes[2] - level * step, step


@triton.jit
def _is_covered(covered: tl.tensor, row: tl.tensor, column: tl.tensor, counts: tl.tuple) -> tl.tensor:
    return tl.load(covered + 2 * (row * counts[2] + column) + 1) > 0


@triton.jit
def fbp_kernel(
    volume: tl.tuple,
    data: tl.tuple,
    counts: tl.tuple,
    lengths: tl.tensor,
    beam: tl.tuple,
    covered: tl.tensor,
    row_weights: tl.tensor,
    ARC: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    sizes = _lengths(lengths)
    row, column, z = _own_block(counts[1], counts[2], BLOCK, DEPTH)
    sums = tl.zeros((BLOCK, DEPTH), volume[0].dtype.element_ty)
    period = beam[len(beam) - 1]  # each view of a circle is a direction of its own
    for direction in range(period):
        total, weights = tl.zeros_like(sums), tl.zeros_like(sums)
        for view in range(direction, beam[1], period):
            place, weight, first, step = _footprint(row, column, view, counts, sizes, beam, ARC)
            # Most turns of a helix miss a run of z.
            if (tl.max(first + tl.max(z) * step) > -1) & (tl.min(first + tl.min(z) * step) < counts[3]):
                left, share = _split(place, counts[4])
                rays = _address(data, view, left)
                index, fraction = _positions(rays, first, step, counts[3], z)
                total += _blend(rays, rays + data[2], share, index, fraction) * weight.to(sums.dtype)
                if len(beam) > 2:
                    weights += _linear(row_weights + MARGIN, index, fraction)
        if len(beam) > 2:
            total = tl.where(weights >= TINY, total / tl.maximum(weights, TINY), 0)
        sums += total
    _write(volume, row, column, z, tl.where(_is_covered(covered, row, column, counts), sums, 0))


@triton.jit
def _gather_shares(
    voxels: tl.tensor,
    place: tl.tuple,
    first: tl.tensor,
    step: tl.tensor,
    z: tl.tensor,
    wanted: tl.tensor,
    counts: tl.tuple,
    sizes: tl.tuple,
    beam: tl.tuple,
    row_weights: tl.tensor,
    ARC: tl.constexpr,
) -> tl.tensor:
    """`_gather` for a wedge, with each voxel over the weight of all wedges in that direction."""
    row, column, wedge = place
    kind = voxels.dtype.element_ty
    sample, miss, count = _taps(first, step, counts[0], z, wanted)
    total = tl.zeros(sample.shape, kind)
    for tap in range(count):
        weights = tl.zeros(sample.shape, tl.float64)
        for turn in range(tl.cdiv(beam[1], beam[5])):
            other = wedge % beam[5] + turn * beam[5]
            _, _, its_first, its_step = _footprint(
                row, column, tl.minimum(other, beam[1] - 1), counts, sizes, beam, ARC
            )
            index, fraction = _split(its_first + (sample + tap) * its_step, counts[3])
            weights += tl.where(other < beam[1], _linear(row_weights + MARGIN, index, fraction), 0)
        values = tl.load(voxels + sample + tap, wanted & (sample + tap < counts[0]) & (weights >= TINY), 0)
        total += values * (tl.maximum(1 - tl.abs(miss + tap * step), 0) / tl.maximum(weights, TINY)).to(kind)
    return total


@triton.jit
def fbp_adjoint_kernel(
    volume: tl.tuple,
    data: tl.tuple,
    counts: tl.tuple,
    lengths: tl.tensor,
    beam: tl.tuple,
    covered: tl.tensor,
    row_weights: tl.tensor,
    ARC: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    sizes = _lengths(lengths)
    view, number, z = _own_block(beam[1], counts[4], BLOCK, DEPTH)
    cos, sin = tl.load(beam[0] + view), tl.load(beam[0] + beam[1] + view)
    # Every pixel with any weight lies this near to the bin's ray, which is given by its normal and its distance.
    offset, reach = number - sizes[3], tl.full((), 1, tl.float64)
    if len(beam) == 2:
        if ARC:
            fan_cos, fan_sin = tl.cos(offset / sizes[4]), tl.sin(offset / sizes[4])
        else:
            fan_cos = sizes[4] / tl.sqrt(sizes[4] * sizes[4] + offset * offset)
            fan_sin = offset / sizes[4] * fan_cos
        cos, sin, offset = cos * fan_cos + sin * fan_sin, sin * fan_cos - cos * fan_sin, sizes[4] * fan_sin
        height, width = counts[1] * sizes[0], counts[2] * sizes[1]
        reach += tl.sqrt(height * height + width * width) * 0.5 / sizes[4]
    per_row, per_column = -sin * sizes[0], cos * sizes[1]
    steep = tl.abs(per_column) >= tl.abs(per_row)
    per_line, per_place = tl.where(steep, per_row, per_column), tl.where(steep, per_column, per_row)
    lines, places = tl.where(steep, counts[1], counts[2]), tl.where(steep, counts[2], counts[1])
    half = reach / tl.abs(per_place)
    sums = tl.zeros((BLOCK, DEPTH), volume[0].dtype.element_ty)
    for line in range(tl.max(lines)):
        middle = (places - 1) * 0.5 + (offset - (line - (lines - 1) * 0.5) * per_line) / per_place
        for tap in range(tl.ceil(2 * tl.max(half)).to(tl.int32)):
            across = tl.ceil(middle - half).to(tl.int32) + tap
            hit = (line < lines) & (across >= 0) & (across < places)
            row, column = (
                tl.where(hit, tl.where(steep, line, across), 0),
                tl.where(hit, tl.where(steep, across, line), 0),
            )
            place, weight, first, step = _footprint(row, column, view, counts, sizes, beam, ARC)
            weight *= 1 - tl.abs(place - number)
            hit &= (weight > 0) & _is_covered(covered, row, column, counts)
            voxels = _address(volume, row, column)
            if len(beam) == 2:
                total = _gather(voxels, first, step, counts[0], z, hit)
            else:
                total = _gather_shares(
                    voxels, (row, column, view), first, step, z, hit, counts, sizes, beam, row_weights, ARC
                )
            sums += total * tl.where(hit, weight, 0).to(sums.dtype)
    _write(data, view, number, z, sums)


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, int]
    arguments: tuple[Any, ...]


def _moved(table: ArrayLike, like: Tensor) -> Tensor:
    # A blocking copy would make a solver's loop wait for the GPU at every projection.
    return torch.from_numpy(np.asarray(table)).to(like.device, non_blocking=True)


def _launch(kernel: Any, volume: Tensor, data: Tensor, tables: Tables | WedgeTables, *others: Any) -> Launch:
    frame: Frame = tables.frame
    stacks = (
        (volume, frame.columns, volume.shape[2], frame.slices),
        (data, frame.bins, data.shape[2], frame.detector_rows),
    )
    filled, *_, length = stacks[kernel in (project_kernel, fbp_adjoint_kernel)]
    depth = min(triton.next_power_of_2(length), MAX_DEPTH)
    block = SUMS_PER_PROGRAM // depth
    grid = math.ceil((filled.shape[0] - 2) * (filled.shape[1] - 2) / block), math.ceil(length / depth)
    lengths = _moved(frame[5:], volume)
    return Launch(kernel, grid, (*stacks, frame[:5], lengths, *others, tables.arc, block, depth))


def joseph_launch(volume: Tensor, data: Tensor, tables: Tables, adjoint: bool) -> Launch:
    views, bins = (_moved(table, volume) for table in (tables.views, tables.bins))
    return _launch(backproject_kernel if adjoint else project_kernel, volume, data, tables, views, views.shape[1], bins)


def fbp_launch(volume: Tensor, data: Tensor, tables: Tables | WedgeTables, adjoint: bool) -> Launch:
    moved = partial(_moved, like=volume)
    beam: tuple[Any, ...]
    if isinstance(tables, WedgeTables):
        path = moved(tables.path), len(tables.path), tables.lead
        beam = moved(tables.directions), tables.directions.shape[1], *path, tables.half_turn
        row_weights = torch.nn.functional.pad(moved(tables.row_weights).to(volume), (layout.MARGIN, layout.MARGIN))
    else:
        beam, row_weights = (moved(tables.views), tables.views.shape[1]), volume  # which is not read as such
    kernel = fbp_adjoint_kernel if adjoint else fbp_kernel
    return _launch(kernel, volume, data, tables, beam, moved(tables.covered), row_weights)


def _run(launch: Launch, volume: Tensor) -> None:
    with torch.cuda.device_of(volume):
        launch.kernel[launch.grid](*launch.arguments)


def joseph(volume: Tensor, data: Tensor, tables: Tables, adjoint: bool) -> None:
    """Fill the views with the volume's projection, or with `adjoint` the volume with their backprojection."""
    _run(joseph_launch(volume, data, tables, adjoint), volume)


def feldkamp(volume: Tensor, data: Tensor, tables: Tables | WedgeTables, adjoint: bool) -> None:
    """Fill the volume with FBP's backprojection of filtered views or wedges, or these with its `adjoint`."""
    _run(fbp_launch(volume, data, tables, adjoint), volume)


weighted = feldkamp


def to_columns(part: Callable[[slice], Tensor], shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Columns of the array of `shape` whose `[:, chosen]` is `part(chosen)`."""
    columns = zero_columns(shape, like)
    assemble(part, inside(columns, shape[0], slice(None)))
    return columns


read_columns = inside


def assemble(part: Callable[[slice], Tensor], result: Tensor) -> None:
    """Set each `result[:, chosen]` to `part(chosen)`."""
    depth, count, width = result.shape
    step = max(1, PART_VALUES // (depth * width))
    for chosen in (slice(first, first + step) for first in range(0, count, step)):
        result[:, chosen] = part(chosen)
