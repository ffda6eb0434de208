"""What the page's scripts are told about a case. Slice numbers are those of the input, from 0."""

from typing import Any

import numpy as np

from .comparison import Case
from .gallery import Layer, Place
from .metrics import METRICS
from .planes import Axis

STANDARD_WINDOWS = {"Soft tissue": (-160, 240), "Lung": (-1350, 150), "Bone": (-1000, 2000), "Brain": (0, 80)}


def picture_id(index: int, case: Case, place: Place) -> str:
    return f"p{index}-{place.plane}-{_numbered(case, place.plane, place.position)}"


def _numbered(case: Case, axis: int, indices: Any) -> Any:
    return indices + case.scored.start * (axis == 0)


def _axis(case: Case, axis: Axis) -> dict[str, Any]:
    return {
        "number": axis.number,
        "indices": _numbered(case, axis.number, axis.indices).tolist(),
        "mm": axis.mm,
        "ends": axis.ends if case.is_anatomy else "",
    }


def _windows(case: Case, reference: Layer) -> list[tuple[str, tuple[float, float]]]:
    """The first is the one that the case opens with."""
    fitted, standard = case.gallery.windows[reference], STANDARD_WINDOWS if case.scan.unit == "HU" else {}
    return list((standard | fitted if case.is_anatomy else fitted | standard).items())


def describe(case: Case, places: list[Place]) -> dict[str, Any]:
    layers = case.gallery.layers
    reference = next((layer for layer in layers if layer.kind == "reference"), layers[0])
    planes = [
        {
            "name": plane.name,
            "down": _axis(case, plane.down),
            "across": _axis(case, plane.across),
            "positions": [_numbered(case, number, place.position) for place in places if place.plane == number],
        }
        for number, plane in enumerate(case.gallery.planes)
    ]
    scores = [
        {
            name: np.round(values, METRICS[name].digits + 2).tolist()
            for name, values in own.items()
            if name in case.slice_metrics
        }
        for own in case.scores.values()
    ]
    return {
        "name": case.name,
        "about": case.about,
        "unit": case.scan.unit,
        "lengthUnit": "mm" if case.scan.calibrated else "bins",
        "hasTruth": case.truth is not None,
        "first": case.scored.start,
        "shape": case.gallery.shape,
        "layers": [layer._asdict() for layer in layers],
        "reference": layers.index(reference),
        "windows": _windows(case, reference),
        "planes": planes,
        "metrics": case.slice_metrics,
        "scores": scores,
        "worst": [_numbered(case, 0, number) for number in case.worst_slices.values()],
    }
