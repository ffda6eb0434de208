"""The Triton kernels. Both directions gather, so there are no atomics and results repeat exactly.

Slices are the innermost axis: one position and weight serves them all, and their loads coalesce.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tables as layout
from .tables import RayTables

FRACTION_BITS = tl.constexpr(layout.FRACTION_BITS)
ONE = tl.constexpr(layout.ONE)
ATAN_SERIES = tl.constexpr(layout.ATAN_SERIES)
ATAN_TERMS = tl.constexpr(len(layout.ATAN_SERIES))
SUMS_PER_PROGRAM = 2048
MAX_SLOTS, MAX_BLOCK = 16, 256

# Triton would compile again for counts that 16 divides.
for_any_scan = triton.jit(do_not_specialize=["views", "bins"])


@triton.jit
def angle_from_half_tangent(half_tangent: tl.tensor) -> tl.tensor:
    series = tl.zeros_like(half_tangent)
    for term in tl.static_range(ATAN_TERMS):
        series = series * half_tangent * half_tangent + ATAN_SERIES[term]
    return 2 * series * half_tangent


@triton.jit
def _locate(
    row: tl.tensor,
    column: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    frame: tl.tuple,
    FAN: tl.constexpr,
    ARC: tl.constexpr,
) -> tl.tuple:
    """Where pixels land on the detector, FBP's weight for them, and the bins they move per unit of length."""
    rows, columns, pixel_height, pixel_width, centre_bin, source, radius = frame
    x, y = (column - (columns - 1) * 0.5) * pixel_width, ((rows - 1) * 0.5 - row) * pixel_height
    at = x * cos + y * sin
    gain = tl.where(x * x + y * y <= radius * radius, 1.0, 0.0)
    zoom = tl.full(at.shape, 1.0, tl.float32)
    if FAN:
        depth = tl.maximum(source - x * sin + y * cos, 1e-3)
        distance = tl.sqrt(at * at + depth * depth)
        pixel = tl.maximum(pixel_height, pixel_width)
        if ARC:
            at, scale = source * angle_from_half_tangent(at / (depth + distance)), source / distance
            zoom = source / tl.maximum(distance - pixel, 1e-3)
        else:
            scale = source / depth
            at, nearest = at * scale, tl.maximum(depth - pixel, 1e-3)
            zoom = source * (distance + pixel) / (nearest * nearest)
        gain *= scale * scale
    return at + centre_bin, gain, zoom


@for_any_scan
def project_kernel(
    images: tl.tensor,
    sinograms: tl.tensor,
    steeps: tl.tensor,
    starts: tl.tensor,
    slopes: tl.tensor,
    lengths_mm: tl.tensor,
    directions: tl.tensor,
    frame: tl.tuple,
    slices: tl.tensor,
    views: tl.tensor,
    bins: tl.tensor,
    reach: tl.tensor,
    JOSEPH: tl.constexpr,
    FAN: tl.constexpr,
    ARC: tl.constexpr,
    BLOCK: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    rows, columns = frame[0], frame[1]
    ray = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.program_id(1) * SLOTS + tl.arange(0, SLOTS)
    real, wanted = ray < views * bins, (slot < slices)[None, :]
    steep = tl.load(steeps + ray, real, 0) != 0
    position, slope = tl.load(starts + ray, real, 0), tl.load(slopes + ray, real, 0)
    cos, sin = tl.load(directions + ray // bins * 2, real, 0), tl.load(directions + ray // bins * 2 + 1, real, 0)
    sums = tl.zeros((BLOCK, SLOTS), images.dtype.element_ty)
    for line in range(tl.maximum(rows, columns)):
        first, upper = (position >> FRACTION_BITS).to(tl.int32), (position & (ONE - 1)).to(tl.float32) / ONE
        for tap in range(1 - reach, reach + 1):
            row, column = tl.where(steep, line, first + tap), tl.where(steep, first + tap, line)
            if JOSEPH:
                weight = tl.where(tap == 0, 1 - upper, upper)
            else:
                at, gain, _ = _locate(row, column, cos, sin, frame, FAN, ARC)
                weight = tl.maximum(1 - tl.abs(at - ray % bins), 0.0) * gain
            inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
            pixel = (row * columns + column).to(tl.int64) * slices
            sums += tl.load(images + pixel[:, None] + slot[None, :], inside[:, None] & wanted, 0) * weight[:, None]
        position += slope
    if JOSEPH:
        sums *= tl.load(lengths_mm + ray, real, 0)[:, None]
    tl.store(sinograms + slot[None, :].to(tl.int64) * views * bins + ray[:, None], sums, real[:, None] & wanted)


@for_any_scan
def backproject_kernel(
    sinograms: tl.tensor,
    images: tl.tensor,
    offsets: tl.tensor,
    lengths_mm: tl.tensor,
    directions: tl.tensor,
    frame: tl.tuple,
    slices: tl.tensor,
    views: tl.tensor,
    bins: tl.tensor,
    reach: tl.tensor,
    JOSEPH: tl.constexpr,
    FAN: tl.constexpr,
    ARC: tl.constexpr,
    BLOCK: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    rows, columns = frame[0], frame[1]
    # Blocks 16 pixels wide meet fewer bins than a run along one row.
    across, member = tl.cdiv(columns, 16), tl.arange(0, BLOCK)
    row = tl.program_id(0) // across * (BLOCK // 16) + member // 16
    column = tl.program_id(0) % across * 16 + member % 16
    slot = tl.program_id(1) * SLOTS + tl.arange(0, SLOTS)
    real, wanted = (row < rows) & (column < columns), (slot < slices)[None, :]
    sums = tl.zeros((BLOCK, SLOTS), sinograms.dtype.element_ty)
    for view in range(views):
        cos, sin = tl.load(directions + 2 * view), tl.load(directions + 2 * view + 1)
        at, gain, zoom = _locate(row, column, cos, sin, frame, FAN, ARC)
        half = reach
        if JOSEPH and FAN:
            half = tl.minimum(tl.max(tl.where(real, zoom, 0.0)) * tl.maximum(frame[2], frame[3]), reach)
        first = tl.floor(tl.clamp(at - half, -2.0 * reach - 2, bins + 0.0)).to(tl.int32) + 1
        for tap in range(tl.ceil(2 * half).to(tl.int32)):
            ray = first + tap
            hit = real & (ray >= 0) & (ray < bins)
            if JOSEPH:
                terms = offsets + view * 3 * bins + ray
                miss = tl.load(terms, hit, 0) * row + tl.load(terms + bins, hit, 0) * column
                miss += tl.load(terms + 2 * bins, hit, 0)
                # Triton 3.7's interpreter needs the tensor first.
                weight = tl.maximum(-tl.abs(miss) + ONE, 0).to(tl.float32) / ONE
                weight = weight.to(sums.dtype) * tl.load(lengths_mm + view * bins + ray, hit, 0)
            else:
                weight = tl.maximum(1 - tl.abs(at - ray), 0.0) * gain
            source = (view * bins + ray).to(tl.int64) * slices
            sums += tl.load(sinograms + source[:, None] + slot[None, :], hit[:, None] & wanted, 0) * weight[:, None]
    target = slot[None, :].to(tl.int64) * rows * columns + (row * columns + column)[:, None]
    tl.store(images + target, sums, real[:, None] & wanted)


def _on_device(tables: RayTables, device: torch.device, to_image: bool) -> list[Tensor]:
    rays = (tables.offsets, tables.rays.length_mm) if to_image else tables.rays
    return [torch.from_numpy(table).to(device) for table in (*rays, tables.directions)]


def launch_arguments(values: Tensor, result: Tensor, tables: RayTables, to_image: bool) -> tuple[Any, ...]:
    """All arguments of `backproject_kernel` (`to_image`) or `project_kernel`; the last two are BLOCK and SLOTS."""
    slots = min(triton.next_power_of_2(len(values)), MAX_SLOTS)
    return (
        values.permute(1, 2, 0).contiguous(),
        result,
        *tables.derived(_on_device, values.device, to_image),
        tuple(tables.frame),
        len(values),
        tables.geometry.views,
        tables.geometry.bins,
        float(tables.bin_reach) if to_image else tables.pixel_reach,
        tables.joseph,
        tables.frame.source > 0,
        tables.arc,
        min(SUMS_PER_PROGRAM // slots, MAX_BLOCK),
        slots,
    )


def _launch(values: Tensor, tables: RayTables, to_image: bool) -> Tensor:
    height, width = tables.geometry.shape if to_image else (tables.geometry.views, tables.geometry.bins)
    result = values.new_empty(len(values), height, width)
    arguments = launch_arguments(values, result, tables, to_image)
    block, slots = arguments[-2:]
    blocks = math.ceil(width / 16) * math.ceil(height * 16 / block) if to_image else math.ceil(height * width / block)
    with torch.cuda.device_of(values):
        (backproject_kernel if to_image else project_kernel)[blocks, math.ceil(len(values) / slots)](*arguments)
    return result


def project(images: Tensor, tables: RayTables) -> Tensor:
    return _launch(images, tables, to_image=False)


def backproject(sinograms: Tensor, tables: RayTables) -> Tensor:
    return _launch(sinograms, tables, to_image=True)
