"""A look at a scan before its volume is reconstructed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sparsect import ConeBeam, FanBeam, Fbp, InputError, Reconstruction, Scan
from sparsect.corrections.correction import AxisNotFoundError
from sparsect.devices import Device
from sparsect.files.atomic import free_name, staged
from sparsect.stack import ALL, Slices, Views, spread_numbers

from .console import say
from .methods import prepare
from .scoring import unlogged_warnings

SHIFTS = np.array([-3, -1, 0, 1, 3])  # of the axis, in steps
BINS_PER_STEP, BLIND_BINS_PER_STEP = 500, 30  # of the detector's width, if the axis was found and if it was not
SHOWN_ROWS = 256
WINDOW_PERCENTILES = 0.5, 99.7


def _describe(scan: Scan) -> list[str]:
    geometry, (rows, views, bins) = scan.geometry, scan.stack.shape
    beam = "Fan beam" if isinstance(geometry, FanBeam) else "Parallel beam"
    if isinstance(geometry, ConeBeam):
        beam = f"Helix of pitch {geometry.helix.pitch:.2g}" if geometry.helix else "Cone beam"
    first, last = geometry.angles_deg[[0, -1]] + 0
    size = f" of {geometry.bin_mm:.4g} mm" * scan.calibrated
    voxel = f" of {geometry.spacing_mm[-1]:.4g} mm" * scan.calibrated
    return [
        f"{beam}: {views} views from {first:.5g}° to {last:.5g}°, {rows} rows, {bins} bins{size}, "
        f"axis at bin {geometry.centre_bin:.2f}.",
        "The volume would have {} slices of {} × {} pixels{}, in {}.".format(*scan.shape, voxel, scan.unit),
    ]


def _show(axes: Axes, title: str, values: Slices, like: Slices | None = None, **settings: Any) -> None:
    low, high = np.percentile(values if like is None else like, WINDOW_PERCENTILES)
    axes.imshow(values, cmap="gray", vmin=low, vmax=high, **settings)
    axes.set_title(title)


def _slice_at(scan: Scan, number: int, centre_bin: float, device: Device) -> Slices:
    moved = replace(scan, geometry=replace(scan.geometry, centre_bin=centre_bin))
    return Reconstruction(moved, Fbp("shepp-logan"), device, slices=slice(number, number + 1)).collect().values[0]


def _figure(scan: Scan, plain: Scan, number: int, step: float, device: Device) -> Figure:
    geometry, figure = scan.geometry, Figure((18, 8.6), dpi=110, layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False)[:, 0]
    projection, before, after = above.subplots(1, 3)
    rows, row = len(scan.stack), number
    views: Views = ALL
    if isinstance(geometry, ConeBeam):
        met, views, _ = geometry.window(slice(number, number + 1))
        row = (met.start + met.stop - 1) // 2
    view = np.arange(geometry.views)[views]
    view = view[len(view) // 2 * scan.is_cone_beam :][:1]
    picture = np.concatenate([plain.read(slice(n, n + 1), view)[:, 0] for n in spread_numbers(rows, SHOWN_ROWS)])
    extent = -0.5, geometry.bins - 0.5, -0.5, rows - 0.5
    _show(projection, f"View {view[0]}", picture, origin="lower", extent=extent, aspect="auto")
    projection.axhline(row, color="tab:orange", linewidth=0.8)
    projection.set(xlabel="Bin", ylabel="Detector row")
    sinograms = [each.read(slice(row, row + 1), views)[0] for each in (plain, scan)]
    for axes, state, sinogram in zip((before, after), ("as measured", "as reconstructed"), sinograms, strict=True):
        _show(axes, f"Row {row}, {state}", sinogram, sinograms[1], aspect="auto")
        axes.set(xlabel="Bin", ylabel="View")
    after.axvline(geometry.centre_bin, color="tab:orange", linewidth=0.8, linestyle=":")
    centres = (geometry.centre_bin + step * SHIFTS).clip(0, geometry.bins - 1)
    images = [_slice_at(scan, number, centre, device) for centre in centres]
    for axes, shift, centre, image in zip(below.subplots(1, len(SHIFTS)), SHIFTS, centres, images, strict=True):
        title = f"Axis at bin {centre:.2f}" if shift else f"Slice {number}, axis at bin {centre:.2f}"
        _show(axes, title, image, images[len(images) // 2])
        axes.set_axis_off()
    return figure


def inspect_scan(scan: Path, picture: Path | None, slice: int | None, overwrite: bool, **options: Any) -> None:
    """Print what `prepare` finds with these `options`, and save the picture."""
    if picture and picture.suffix.lower() != ".png":
        raise InputError(f"The picture is a PNG, so {picture} should end in .png.")
    target, per_step = picture or Path(f"{scan.expanduser().resolve().stem}-inspect.png"), BINS_PER_STEP
    try:
        opened = prepare(scan, "fbp", **options).scan
    except AxisNotFoundError:
        say("The rotation axis cannot be found. Pick it from the picture, and give it with --centre-bin.")
        options["centre_bin"], per_step = "middle", BLIND_BINS_PER_STEP
        opened = prepare(scan, "fbp", **options).scan
    if not 0 <= (number := opened.shape[0] // 2 if slice is None else slice) < opened.shape[0]:
        raise InputError(f"slice must be from 0 to {opened.shape[0] - 1}.")
    for line in *_describe(opened), *opened.notes:
        say(line)
    target = target if picture or overwrite else free_name(target)
    with unlogged_warnings(), staged(target, overwrite, inputs=opened.placement.sources) as draft:
        unchanged = {"corrections": False, "beam_hardening": None, "centre_bin": opened.geometry.centre_bin}
        plain = prepare(scan, "fbp", **options | unchanged).scan
        step = max(1, opened.geometry.bins / per_step)
        _figure(opened, plain, number, step, options.get("device")).savefig(draft, format="png")
    say(f"Saved {target}.")
