"""Opens a scan in any supported format."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checks import numbers, positive
from ..corrections.correction import Unknown, complete, correct
from ..corrections.flat_field import normalised
from ..corrections.truncation import meets_object
from ..corrections.turn_ends import closes_turn, repeats_first_view
from ..errors import InputError, unknown_name
from ..geometry.coverage import field_radius_mm
from ..methods.working_grid import SIGNAL, with_room
from ..scan import Scan
from ..stack import LazyStack, read_part, spread_numbers
from .faults import PathName, existing
from .mistakes import CLASSIFIED_ROWS, check_axes, checked_stack, kind_of_values, sample_of
from .raw import is_scan, open_recording
from .recording import Recording
from .scan_file import GEOMETRY_KEYS, check_scan_size, open_scan_file
from .scan_settings import geometry_of, placement_of, settings_of

log = logging.getLogger(__name__)

OPTIONS = (*GEOMETRY_KEYS, "arc_deg", "slice_mm", "photons", "mu_water", "axis")
NO_FLATS = "The values are counts or transmission without a flat field, so the brightest stand for air."
NEGATED = "The values were negative, so the logarithm's missing minus sign was put in."


def _open(path: Path, options: dict[str, Any]) -> Recording:
    if not is_scan(path):
        from .images import read_volume

        read_volume(path)  # names what the file is, if it is no image either
        raise InputError(f"{path} is an image, which holds no projections; make a scan with `sparsect simulate`.")
    if not _is_scan_file(path):
        return open_recording(path, "row_mm" in options, options.get("axis"))
    stack, settings = open_scan_file(path, "row_mm" in options)
    return Recording(stack, "line integrals", settings, files=(path,))


def _is_scan_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _line_integrals(recording: Recording) -> tuple[LazyStack, bool, list[str]]:
    """With whether the files hold counts, and notes on what was assumed."""
    stack = recording.stack
    kind = kind_of_values(sample_of(stack, CLASSIFIED_ROWS)) if recording.values == "unknown" else recording.values
    if kind == "counts":
        guessed = recording.flats is None and not recording.white_level
        return normalised(stack, recording.flats, recording.darks, recording.white_level), True, [NO_FLATS] * guessed
    if kind == "negated":
        return LazyStack.by_views(stack.shape, lambda *part: -read_part(stack, *part)), False, [NEGATED]
    return stack, False, []


def _even_angles(stack: LazyStack, arc_deg: float, stated: bool, may_repeat: bool) -> tuple[Any, list[str]]:
    """An arc that the user `stated` leaves out its end. A format's default half turn has it, if it is no full one."""
    views = stack.shape[1]
    if views < 4 or (stated and not may_repeat):
        return np.arange(views) * arc_deg / views, []
    rows, chosen = spread_numbers(len(stack), 5).tolist(), np.array([0, 1, views // 2, views - 2, views - 1])
    ends = np.nan_to_num(np.hstack([read_part(stack, row, row + 1, chosen)[0] for row in rows]))
    if not stated and not closes_turn(ends):
        return np.linspace(0, arc_deg, views), []
    arc_deg, repeats = arc_deg if stated else 360, repeats_first_view(ends)
    notes = ["The last view runs on into the first, so they span 360°."] * (not stated)
    repeats &= arc_deg % 360 == 0
    return np.linspace(0, arc_deg, views, endpoint=repeats), notes + ["The last view repeats the first."] * repeats


def _widened(scan: Scan) -> Scan:
    """Half-acquisition sees more than the detector's width, and the default grid has to hold that."""
    geometry = scan.geometry
    half_mm = min(np.multiply(geometry.shape, geometry.spacing_mm)[-2:]) / 2
    beyond = torch.from_numpy(np.abs(geometry.rays()[1]) > half_mm).expand(geometry.views, -1)
    if not geometry.is_offset_scan or not meets_object(scan.samples, beyond, SIGNAL):
        return scan
    return replace(scan, geometry=with_room(geometry, field_radius_mm(geometry)))


def _as_recorded(path: Path, recording: Recording, options: dict[str, Any]) -> tuple[Scan, Unknown]:
    """The scan in line integrals, and what its files and the `options` leave open."""
    settings, scan_file = settings_of(recording, options), _is_scan_file(path)
    check_scan_size(path, recording.stack.shape, cone := "row_mm" in settings)
    stack, counts, notes = _line_integrals(recording)
    if not (counted := "angles_deg" in settings):
        if "arc_deg" not in settings:
            raise InputError(f"{path} does not record its angles; give --arc (180 or 360, say) or --angles.")
        arc_deg = float(numbers("arc_deg", settings["arc_deg"])[0])
        settings["angles_deg"], more = _even_angles(stack, arc_deg, "arc_deg" in options, counts or recording.top_down)
        notes += more
    geometry = geometry_of(path, settings, stack.shape)
    mu_water = positive("mu_water", settings["mu_water"]) if "mu_water" in settings else None
    if recording.exposure is None:  # a clinical scanner's values are right, and slow to sample
        stack = checked_stack(path, stack, geometry, mu_water, strict=scan_file)
    if scan_file or (recording.values == "unknown" and not recording.top_down):
        check_axes(path, stack, geometry, counted)
    scan = Scan(
        stack,
        geometry,
        placement_of(path, settings, geometry.shape[0] if cone else len(stack), geometry),
        settings.get("photons"),
        mu_water,
        simulated=bool(settings.get("simulated")),
        calibrated="bin_mm" in settings,
        study=settings.get("study", {}),
        exposure=recording.exposure,
        notes=tuple(notes),
        needs_correction=recording.exposure is None,
    )
    asked = str((recording.settings | options).get("centre_bin")) == "auto"
    return scan, Unknown(
        centre=asked or not (scan_file or "centre_bin" in settings),
        # Someone has prepared bare line integrals, so their axis may well be in the middle.
        centre_hint=recording.axis_hint if counts or asked else geometry.centre_bin,
        direction=recording.either_direction and "angles_deg" not in options,
        air=counts,
        row_air=counts and recording.flats is None,
    )


def read_scan(path: PathName, corrections: bool = True, **options: Any) -> Scan:
    """Open a scan file, a bare sinogram, or the files of a scanner or beamline.

    `options` are scan-file keys, and win over the file's. `arc_deg` spreads the views evenly, `angles_deg` may
    name a text or `.npy` file, `axis` says how it lies in pictures, and `centre_bin="auto"` estimates its place.
    Raw data come with their `corrections`. A scan file comes as it is, and gets them when it is reconstructed.
    """
    found, options = existing(path), {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - set(OPTIONS):
        raise unknown_name("option", name, OPTIONS)
    recording = _open(found, options)
    for note in recording.notes:  # they may name files, and so stay out of the scan's own
        log.info("%s", note)
    scan, unknown = _as_recorded(found, recording, options)
    if unknown.centre or (scan.needs_correction and not _is_scan_file(found)):
        scan = correct(scan, unknown) if corrections else complete(scan, unknown)
    elif not corrections:
        scan = replace(scan, needs_correction=False)
    return scan if "image_size" in recording.settings | options else _widened(scan)
