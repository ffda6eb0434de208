"""The three planes through a stack of slices, each the usual way up."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from sparsect import Placement
from sparsect.stack import Slices

Indices = NDArray[np.intp]

LEFT, POSTERIOR, SUPERIOR = range(3)  # DICOM's patient axes
SIDES = ("RL", "AP", "IS")  # where each of them comes from and points to
# By a plane's normal: its name, and the patient axis and sense that run down the screen, and those that run across.
HANGING = {
    SUPERIOR: ("axial", (POSTERIOR, 1), (LEFT, 1)),
    POSTERIOR: ("coronal", (SUPERIOR, -1), (LEFT, 1)),
    LEFT: ("sagittal", (SUPERIOR, -1), (POSTERIOR, 1)),
}


@dataclass(frozen=True, eq=False)
class Axis:
    """One side of a picture."""

    number: int  # among the stack's slices, rows and columns
    indices: Indices  # what each pixel shows, in the screen's order
    mm: float  # between the pixels
    ends: str  # the patient's sides at its start and end


@dataclass(frozen=True, eq=False)
class Plane:
    name: str
    normal: int  # among the stack's slices, rows and columns
    down: Axis
    across: Axis

    def upright(self, image: NDArray) -> NDArray:
        """The picture of one of the stack's own slices."""
        turned = image if self.down.number < self.across.number else image.T
        return turned[np.ix_(self.down.indices, self.across.indices)]


def _even_slices(placement: Placement, most: int) -> tuple[Indices, float]:
    """The nearest slice at each of evenly spaced heights, so that uneven slices and gaps keep their proportions."""
    steps = np.abs(np.diff(placement.centres_mm @ placement.normal))
    heights = np.concatenate([[0], steps.cumsum()])
    if not heights[-1]:
        return np.arange(len(heights))[:most], placement.slice_mm
    count = min(most, round(heights[-1] / np.median(steps[steps > 0])) + 1)
    wanted, mm = np.linspace(0, heights[-1], count, retstep=True)
    return np.searchsorted((heights[1:] + heights[:-1]) / 2, wanted), float(mm)


def planes_of(shape: tuple[int, ...], spacing_mm: tuple[float, float], placement: Placement, most: int) -> list[Plane]:
    """The slices' own plane, then the two across it, which leave out pixels to stay within `most` a side."""
    rise = (placement.centres_mm[-1] - placement.centres_mm[0]) @ placement.normal
    directions = np.array([placement.normal * (-1 if rise < 0 else 1), *placement.orientation[::-1]])
    nearest = max(permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum())

    def axis(patient_axis: int, sense: int, thinned: bool) -> Axis:
        number = nearest.index(patient_axis)
        if number == 0:
            indices, mm = _even_slices(placement, most)
        else:
            stride = -(-shape[number] // most) if thinned else 1
            indices, mm = np.arange(0, shape[number], stride), stride * spacing_mm[number - 1]
        backwards = directions[number, patient_axis] * sense < 0
        return Axis(number, indices[::-1] if backwards else indices, float(mm), SIDES[patient_axis][::sense])

    planes = []
    for normal in range(3 if shape[0] > 1 else 1):
        name, down, across = HANGING[nearest[normal]]
        planes.append(Plane(name, normal, axis(*down, normal > 0), axis(*across, normal > 0)))
    return planes


class Reslicer:
    """Gathers the pictures of a plane across the slices, at some `positions`, from one slice at a time."""

    def __init__(self, plane: Plane, positions: list[int]) -> None:
        self.plane, self.positions = plane, positions
        shape = len(positions), len(plane.down.indices), len(plane.across.indices)
        self.pictures: Slices = np.zeros(shape, np.float32)

    def add(self, number: int, image: NDArray) -> None:
        stacked, along, pictures = self.plane.down, self.plane.across, self.pictures
        if along.number == 0:
            stacked, along, pictures = along, stacked, pictures.transpose(0, 2, 1)
        lines = (image if self.plane.normal == 1 else image.T)[np.ix_(np.array(self.positions), along.indices)]
        pictures[:, stacked.indices == number] = lines[:, None]
