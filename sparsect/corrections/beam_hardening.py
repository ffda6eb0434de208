"""Beam hardening: a broad spectrum makes thick parts look less dense than thin ones."""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import binary_erosion

from ..checks import numbers
from ..errors import InputError
from ..geometry import ConeBeam
from ..methods.material import main_attenuation
from ..operators import fbp
from ..scan import Scan
from ..stack import LazyStack, Slices, Views, read_part

COARSE_SIDE = 128
SAME_MATERIAL = 0.7, 1.5  # times the main material's attenuation
RIM = 2  # coarse pixels, which the edges blur
FEWEST_PIXELS = 50
ROUNDS = 4


def find_beam_hardening(scan: Scan) -> float:
    """The strength that makes the main material most uniform in three of the scan's rows."""
    plane = scan.geometry.fan if isinstance(scan.geometry, ConeBeam) else scan.geometry
    if isinstance(scan.geometry, ConeBeam) and scan.geometry.helix:
        raise InputError("Beam hardening cannot be found from a helix; give its strength as a number.")
    side = min(COARSE_SIDE, *plane.shape)
    views = torch.tensor(scan.samples).clamp(min=0)
    plain, squared = (
        torch.nn.functional.adaptive_avg_pool2d(fbp(part, plane, "hann"), side) for part in (views, views**2)
    )
    strength = 0.0
    for _ in range(ROUNDS):
        image = plain + strength * squared
        relative = (image / main_attenuation(image).max()).numpy()
        inside = np.stack(
            [
                binary_erosion(one, iterations=RIM)
                for one in (relative > SAME_MATERIAL[0]) & (relative < SAME_MATERIAL[1])
            ]
        )
        if inside.sum() < FEWEST_PIXELS:
            raise InputError(
                "Beam hardening cannot be found without a uniform material; give its strength as a number."
            )
        # Where plain + strength × squared is a constant, the two lie on a line.
        terms = np.column_stack([plain.numpy()[inside], squared.numpy()[inside]]).astype(np.float64)
        linear, quadratic = np.linalg.lstsq(terms, np.ones(len(terms)))[0]
        strength = max(float(quadratic / linear), 0.0)
    return strength


def correct_beam_hardening(scan: Scan, strength: float | str = "auto") -> Scan:
    """Each line integral p becomes p + `strength` × p²."""
    found = [find_beam_hardening(scan)] if strength == "auto" else numbers("beam_hardening, if not auto,", strength)
    if len(found) != 1 or (factor := float(found[0])) < 0:
        raise InputError("beam_hardening must be auto or one number from 0 up, such as 0.1.")

    def read(start: int, stop: int, views: Views) -> Slices:
        part = read_part(scan.stack, start, stop, views)
        return np.asarray(part + factor * np.square(part.clip(min=0)), np.float32)

    note = f"Corrected beam hardening: each line integral p became p + {factor:.3g} p²."
    return replace(scan, stack=LazyStack.by_views(scan.stack.shape, read), notes=(*scan.notes, note))
