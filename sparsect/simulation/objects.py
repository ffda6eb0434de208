"""Random objects of the kinds that people scan, in units of their main material."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .canvas import BOX, ELLIPSE, Canvas

METAL = (5.0, 22.0)  # titanium to steel, in water or plastic
SOFT_TISSUE = (0.85, 1.2)


def outline(canvas: Canvas) -> Tensor:
    """Below one inside a body that is round, angular or lumpy."""
    random = canvas.random
    power = float(random.choice([ELLIPSE, ELLIPSE, ELLIPSE, 4, BOX]))
    radius = random.uniform(0.5, 0.92) * (1 if power == ELLIPSE else 0.75)
    level = canvas.shape(canvas.place(0.06), radius, min(1, random.uniform(0.4, 1.25)), power)
    return level + 0.1 * random.random() * canvas.field(canvas.between(0.06, 0.3)) if canvas.chance(0.3) else level


def _material(canvas: Canvas) -> float:
    """A void, one close to the main material, any other, or a metal."""
    choices = 0.0, 1 + canvas.random.choice([-1, 1]) * canvas.between(0.02, 0.4), canvas.between(0.2, 4.5)
    return float(canvas.random.choice([*choices, canvas.between(*METAL)], p=[0.3, 0.3, 0.3, 0.1]))


def _inclusion(canvas: Canvas, largest: float, reach: float = 0.7) -> Tensor:
    squash = min(1, canvas.between(0.08, 2))
    power = float(canvas.random.choice([ELLIPSE, ELLIPSE, ELLIPSE, 1, BOX]))
    radius = canvas.between(min(largest, max(0.012, canvas.point)), largest)
    level = canvas.shape(canvas.place(reach), radius, max(squash, canvas.point / radius), power)
    return (level < 1) & (level > canvas.random.uniform(0.4, 0.85)) if canvas.chance(0.1) else level < 1


def part(canvas: Canvas) -> Tensor:
    """A solid with holes, inserts, screws and cracks."""
    body = outline(canvas) < 1
    image = body.float()
    for _ in range(round(canvas.between(3, 22))):
        material = _material(canvas)
        image.masked_fill_(_inclusion(canvas, 0.17 if material > METAL[0] else 0.3) & body, material)
    if canvas.chance(0.2):
        crack = canvas.field(canvas.between(0.1, 0.3)).abs() < canvas.between(0.01, 0.06)
        image.masked_fill_(crack & (canvas.field(0.2) > 0.5), 0)
    return image


def uniform(canvas: Canvas) -> Tensor:
    """One material, with holes of any shape or with faint rods."""
    round_one = canvas.chance(0.6)
    level = canvas.shape(canvas.place(0.06), canvas.random.uniform(0.65, 0.92)) if round_one else outline(canvas)
    image, inside = (level < 1).float(), level < 0.92
    if canvas.chance(0.3):
        for _ in range(canvas.random.integers(12)):
            rod = canvas.shape(canvas.place(0.7), canvas.between(0.015, 0.15)) < 1
            image.masked_fill_(rod & inside, 1 + canvas.random.choice([-1, 1]) * canvas.between(0.005, 0.2))
        return image
    wobble = canvas.field(canvas.between(0.04, 0.15)) * max(0, canvas.random.uniform(-0.2, 0.25))
    for _ in range(round(canvas.between(1, 14))):
        power = float(canvas.random.choice([ELLIPSE, ELLIPSE, 1, BOX]))
        hole = canvas.shape(canvas.place(0.6), canvas.between(0.05, 0.3), min(1, canvas.between(0.2, 1.5)), power)
        image.masked_fill_((hole + wobble < 1) & inside, 0)
    return image


def foam(canvas: Canvas) -> Tensor:
    """Open pores as in bone or rock, or the closed cells of a foam."""
    random = canvas.random
    if canvas.chance(0.7):
        grain = canvas.between(max(0.01, 1.5 * canvas.point), 0.09)
        field = canvas.field(grain, max(1, canvas.between(0.3, 3)))
        solid = field > random.uniform(-1.4, 0.7) if canvas.chance(0.85) else field.abs() < random.uniform(0.25, 0.8)
    else:
        seed, wall, number = canvas.cells(canvas.between(0.07, 0.3))
        solid = (wall < canvas.between(0.04, 0.15)) | (seed > random.uniform(0.3, 0.9) * (0.5 + number))
    level, filling = outline(canvas), random.uniform(0.1, 0.6) * canvas.chance(0.2)
    shell = level > (random.uniform(0.85, 0.98) if canvas.chance(0.25) else 1)
    return torch.where(solid | shell, 1, filling) * (level < 1)


def grains(canvas: Canvas) -> Tensor:
    """Packed grains of a few minerals, loose or in a matrix."""
    random = canvas.random
    seed, wall, number = canvas.cells(canvas.between(0.05, 0.25))
    minerals = torch.tensor([1, 1, *(canvas.between(0.5, 2.5) for _ in range(random.integers(4)))])
    solid = (wall > random.uniform(-0.02, 0.12)) & (seed < random.uniform(0.35, 0.9))
    matrix = random.uniform(0.2, 0.9) * canvas.chance(0.5)
    return minerals[(number * len(minerals)).long().clamp_(max=len(minerals) - 1)].where(solid, matrix) * (
        outline(canvas) < 1
    )


def fibres(canvas: Canvas) -> Tensor:
    """Fibres along and across the slice, loose or in a resin."""
    random, resin = canvas.random, canvas.chance(0.7)
    thickness, angle = canvas.between(max(0.004, canvas.point / 2), 0.025), random.uniform(0, math.pi)
    solid, disorder = torch.zeros(canvas.size, dtype=torch.bool), canvas.between(0.05, 2)
    for _ in range(round(canvas.between(8, 50))):
        length = random.uniform(0.1, 0.8)
        solid |= canvas.shape(canvas.place(0.8), length, thickness / length, BOX, random.normal(angle, disorder)) < 1
    if canvas.chance(0.5):
        spacing = random.uniform(3, 8)
        solid |= (canvas.cells(spacing * thickness)[0] < 1 / spacing) & (canvas.field(0.15) > 0)
    return torch.where(solid, canvas.between(1.2, 3.5) if resin else 1, float(resin)) * (outline(canvas) < 1)


def specimen(canvas: Canvas) -> Tensor:
    """Smooth tissues with cavities and shelled bones, as in a tooth, a seed or a small animal."""
    random = canvas.random
    level = outline(canvas) + random.uniform(0.03, 0.15) * canvas.field(canvas.between(0.05, 0.25))
    image = torch.ones(canvas.size)
    for _ in range(random.integers(1, 5)):
        field, edge = canvas.field(canvas.between(0.04, 0.25)), random.uniform(0.3, 1.8)
        image.masked_fill_(field > edge, float(random.choice([0, canvas.between(0.6, 1.5), canvas.between(0.3, 3)])))
        if canvas.chance(0.3):
            image.masked_fill_((field - edge).abs() < canvas.between(0.03, 0.3), canvas.between(0.8, 4))
    for _ in range(random.integers(8) * canvas.chance(0.5)):
        bone = canvas.shape(canvas.place(0.7), canvas.between(0.02, 0.12), random.uniform(0.3, 1))
        image.masked_fill_(bone < 1, canvas.between(1.8, 5))
        image.masked_fill_(bone < random.uniform(0.2, 0.8), random.uniform(0, 1.3))
    if canvas.chance(0.5):
        skin = 1 - canvas.between(0.02, 0.25)
        image.masked_fill_(level > skin - canvas.between(0.02, 0.2), float(random.choice([0, 1, 1])))
        image.masked_fill_(level > skin, canvas.between(0.7, 2.5))
    return image * (level < 1)


GENERATORS: dict[str, Callable[[Canvas], Tensor]] = {
    generator.__name__: generator for generator in (part, uniform, foam, grains, fibres, specimen)
}


def generated(canvas: Canvas, kind: str) -> Tensor:
    """An object of one of the `GENERATORS`' kinds, sometimes with a faint texture or in a holder."""
    image = GENERATORS[kind](canvas)
    if canvas.chance(0.25):
        image *= 1 + canvas.between(0.005, 0.06) * canvas.field(canvas.between(canvas.point, 0.3))
    if canvas.chance(0.15):
        tube = canvas.shape(canvas.place(0.03), canvas.random.uniform(0.85, 0.95))
        image = image.masked_fill_(tube > 1 - canvas.between(0.015, 0.08), canvas.between(0.2, 1.5)) * (tube < 1)
    return image


def _spot(canvas: Canvas, allowed: Tensor) -> tuple[float, float]:
    """A point of the middle slice where `allowed` holds, if there is one."""
    points = allowed[len(allowed) // 2].nonzero()
    row, column = points[canvas.random.integers(len(points))] if len(points) else (0, 0)
    return float(canvas.x[column]), float(canvas.x[row])


def with_lesions(canvas: Canvas, patient: Tensor) -> Tensor:
    """A few small, faint spheres in the soft tissue."""
    soft = (patient > SOFT_TISSUE[0]) & (patient < SOFT_TISSUE[1])
    for _ in range(canvas.random.integers(1, 8)):
        sphere = canvas.shape(_spot(canvas, soft), canvas.between(0.01, 0.06)) < 1
        patient = patient + (sphere & soft) * (canvas.random.choice([-1, 1]) * canvas.between(0.015, 0.12))
    return patient


def with_implants(canvas: Canvas, patient: Tensor) -> Tensor:
    """One to three rods, screws or joints."""
    body = patient > SOFT_TISSUE[0]
    for _ in range(canvas.random.integers(1, 4)):
        radius, squash = canvas.between(0.007, 0.06), 1.0
        if canvas.chance(0.25):
            radius, squash = canvas.between(0.04, 0.15), canvas.between(0.08, 0.3)
        patient = patient.masked_fill(canvas.shape(_spot(canvas, body), radius, squash) < 1, canvas.between(*METAL))
    return patient
