"""Building the right kind of geometry from plain settings."""

import json
from typing import Any

from ..errors import InputError
from .beams import FanBeam, Geometry, ParallelBeam
from .cone import ConeBeam

SOURCE = {"source_origin_mm", "source_detector_mm"}


def make_geometry(**settings: Any) -> Geometry:
    """Build the geometry that `settings` describe: a fan beam if they place a source, and a cone with `row_mm`."""
    if "row_mm" in settings:
        if missing := sorted((SOURCE | {"detector_rows"}) - settings.keys()):
            raise InputError(f"row_mm makes this a cone beam, which also needs {' and '.join(missing)}.")
        return ConeBeam(**settings)
    if stray := sorted(settings.keys() & {"detector_rows", "slices", "slice_mm", "centre_row", "source_z_mm"}):
        raise InputError(f"{stray[0]} belongs to a cone beam, which also needs row_mm.")
    if settings.keys() >= SOURCE:
        return FanBeam(**settings)
    if SOURCE & settings.keys() or settings.pop("detector", "flat") != "flat":
        raise InputError("A fan beam needs both source_origin_mm and source_detector_mm.")
    return ParallelBeam(**settings)


def geometry_from_key(key: str) -> Geometry:
    return make_geometry(**json.loads(key))
