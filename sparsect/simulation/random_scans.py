"""Random scans: any object, through any geometry, on a scanner with any flaws, with the truth to go with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ..errors import unknown_name
from ..geometry import ConeBeam, Geometry
from ..operators import fbp
from ..scan import Scan
from ..volume import MU_WATER
from .canvas import Canvas
from .flaws import Detector, Rays, hardened, scattered
from .objects import GENERATORS, METAL, generated, outline, with_implants, with_lesions
from .protocols import Protocol, benchmark_circle
from .rays import measure

KINDS = {
    **{"patient": 0.27, "implant": 0.14, "part": 0.16, "foam": 0.14},
    **{"specimen": 0.11, "uniform": 0.09, "grains": 0.05, "fibres": 0.04},
}
FEWEST_VIEWS = 10
FINEST = 768  # points across an object, unless its image has more than half as many pixels
CONE_SLICES, HELIX_ROWS = 16, 6
PATIENT_MM = 400


@dataclass(frozen=True)
class Mix:
    """What scans to draw. `limited`, `truncated` and `cones` are shares. A cone or helix has `cone_side`."""

    sizes: Sequence[int] = (128, 256, 512)
    kinds: Sequence[str] = tuple(KINDS)
    most_views: int = 2000
    limited: float = 0.12
    truncated: float = 0.12
    cones: float = 0.0
    cone_side: int = 64

    def __post_init__(self) -> None:
        for kind in set(self.kinds) - KINDS.keys():
            raise unknown_name("kind of object", kind, KINDS)


class RandomScan(NamedTuple):
    scan: Scan
    truth: Tensor  # the mean attenuation per mm in each pixel
    main: float  # the attenuation of its main material
    label: str


def _patient(canvas: Canvas, patient: Tensor) -> Tensor:
    """The whole of it if the canvas has room for most of its detail, and otherwise a piece at its own resolution."""
    side, own = canvas.size[-1], min(patient.shape[-2:])
    if 2 * side >= own or canvas.chance(0.25):
        whole = interpolate(patient[None], (side, side), mode="bicubic", antialias=True)[0].clamp_(min=0)
        return whole * benchmark_circle(whole.shape) if canvas.chance(0.85) else whole
    top, left = (round((own - side) * canvas.random.uniform(0.25, 0.75)) for _ in range(2))
    piece = patient[:, top : top + side, left : left + side]
    return piece * (outline(canvas) < 1.1) * benchmark_circle(piece.shape)


def _object(canvas: Canvas, kind: str, patient: Tensor | None) -> Tensor:
    if patient is not None and kind not in GENERATORS:
        image = _patient(canvas, patient)
        image = with_lesions(canvas, image) if canvas.chance(0.4) else image
        return with_implants(canvas, image) if kind == "implant" else image
    image = generated(canvas, kind) * benchmark_circle(canvas.size)
    if canvas.chance(0.3):  # not all materials meet at a sharp edge
        image = torch.from_numpy(gaussian_filter(image.numpy(), canvas.between(0.4, 2.5), axes=(1, 2)))
    return image


def _with_fringes(canvas: Canvas, image: Tensor, fine: int) -> Tensor:
    """Phase contrast lines each edge with a bright and a dark fringe, and the dark one can be below zero."""
    smooth = gaussian_filter(image.numpy(), fine * canvas.between(0.6, 2), axes=(1, 2))
    return image + canvas.between(0.2, 1.5) * (image - torch.from_numpy(smooth))


def _protocol(canvas: Canvas, size: int, most_views: int, cone: bool, limited: bool) -> Protocol:
    random = canvas.random
    most = min(most_views, size if cone else math.inf if canvas.chance(0.03) else 2.2 * size)
    views, fan = round(canvas.between(max(FEWEST_VIEWS, min(size / 20, most)), most)), cone or canvas.chance(0.55)
    arc = float(random.choice([360, 360, 360, 240] if fan else [180, 180, 360]))
    if limited:
        arc = random.uniform(70, 160)
    # Half of an even number of parallel views over a full turn repeat the others.
    views = max(views, 2 * FEWEST_VIEWS) if arc == 360 and not fan else views
    protocol = Protocol(views, arc / views, first_deg=random.uniform(0, 360))
    if fan:
        detector = "arc" if canvas.chance(0.3) else "flat"
        protocol = replace(protocol, source_ratio=canvas.between(1.1, 6), detector=detector, cone=cone)
    if cone and canvas.chance(0.3):
        views = max(views, 3 * FEWEST_VIEWS)
        helix = {"detector_rows": HELIX_ROWS, "pitch": random.uniform(0.6, 1.2)}
        protocol = replace(protocol, views=views, step_deg=360 / views, **helix)  # type: ignore[arg-type]
    return protocol


def _geometry(canvas: Canvas, truth: Tensor, pixel_mm: float, mix: Mix, cone: bool) -> tuple[Geometry, str]:
    shares = mix.limited, mix.truncated, 1 - mix.limited - mix.truncated
    fault = "" if cone else str(canvas.random.choice(["limited", "truncated", ""], p=shares))
    protocol = _protocol(canvas, truth.shape[-1], mix.most_views, cone, fault == "limited")
    in_circle = not truth[:, ~benchmark_circle(truth.shape, beyond=1)].any()
    geometry = protocol.geometry(truth.shape, (pixel_mm,) * 3, in_circle)
    if cone:
        return geometry, "helix" if protocol.pitch else "cone"
    cover, width = canvas.random.uniform(1, 1.12), canvas.between(0.55, 1.4) if canvas.chance(0.25) else 1
    if fault == "truncated":
        cover = canvas.random.uniform(0.5, 0.75)
    bins = math.ceil(geometry.bins * cover / width)
    centre = (bins - 1) / 2 + canvas.random.uniform(-1, 1) * canvas.chance(0.3)
    return replace(geometry, bins=bins, bin_mm=geometry.bin_mm * width, centre_bin=centre), fault


def _detector(canvas: Canvas, thickest: float) -> Detector:
    """From a few photons on the darkest ray to no noise at all."""

    def flaw(probability: float, low: float, high: float) -> float:
        return canvas.between(low, high) * canvas.chance(probability)

    photons = min(canvas.between(max(400, 4 * math.exp(thickest)), 6e4 * math.exp(thickest)), 1e10)
    return Detector(
        photons=photons if canvas.chance(0.94) else None,
        blur=flaw(0.22, 0.3, 0.9),
        glare=flaw(0.12, 0.35, 0.9),
        gain_error=flaw(0.22, 0.001, 0.025),
        flicker=flaw(0.1, 0.001, 0.01),
        wobble=flaw(0.12, 0.04, 0.35),
        electronic_noise=flaw(0.15, 0.5, 4),
        outliers=flaw(0.15, 5e-5, 2e-3),
    )


def _shading(clean: Rays, flawed: Rays, geometry: Geometry) -> Tensor:
    """The smooth factor by which a flaw changes the grey values. No method can tell it from the object."""
    width = max(geometry.shape[-2:]) * max(0.02, 1 / geometry.views)
    images = fbp(torch.tensor(np.stack([flawed, clean])).float(), geometry, "hann").numpy()
    after, before = gaussian_filter(images, width, axes=(-2, -1))
    floor = 0.02 * np.square(before).mean() + np.finfo(np.float32).tiny
    return torch.from_numpy((after * before + floor) / (before**2 + floor))


def random_scan(
    random: np.random.Generator, mix: Mix, patient: Tensor | None = None, slabs: Sequence[int] = (1,)
) -> RandomScan:
    """A scan of generated objects, or of `patient`: square slices in units of water.

    A 2D scan stacks objects of one kind, whose numbers of slices are `slabs`. They are up to four times as fine as the
    image. A cone beam has one object.
    """
    size, cone = int(random.choice(mix.sizes)), random.random() < mix.cones
    if cone:
        size, slabs = mix.cone_side, [CONE_SLICES]
    if patient is not None and len(patient) < sum(slabs):
        patient = None
    kinds = {name: KINDS[name] for name in mix.kinds if name in GENERATORS or patient is not None}
    kind = str(random.choice(list(kinds), p=np.divide(list(kinds.values()), sum(kinds.values()))))
    finest = 2 if cone else max(1, min(4, (FINEST if kind in GENERATORS else 512) // size))
    fine = 1 if random.random() < 0.22 else int(random.integers(min(2, finest), finest + 1))
    objects: list[Tensor] = []
    for own in [None] * len(slabs) if patient is None else patient[: sum(slabs)].split(list(slabs)):
        step = 2 / size * (1 if cone else math.exp(random.uniform(0, 2.5)))
        canvas = Canvas(random, slabs[len(objects)], size * fine, step)
        objects.append(_object(canvas, kind, own))
    image = torch.cat(objects)
    if fringes := kind in GENERATORS and canvas.chance(0.15):
        image = _with_fringes(canvas, image.clamp(max=METAL[0]), fine).clamp(max=METAL[0])

    main = MU_WATER * (canvas.between(0.3, 6) if kind in GENERATORS else 1)
    thickness = canvas.between(0.3, 6) if kind in GENERATORS or canvas.chance(0.2) else PATIENT_MM * MU_WATER
    pixel_mm = thickness / main / size
    truth = avg_pool2d(image, fine) * main
    geometry, fault = _geometry(canvas, truth, pixel_mm, mix, cone)

    def line_integrals(values: Tensor) -> Rays:
        return measure(values * main, geometry, fine).double().numpy()

    sinogram, flaws, has_metal = line_integrals(image), [fault, "fringes" * fringes], image.max() > METAL[0]
    if has_metal and canvas.chance(0.4):
        metal, loss = line_integrals(image * (image > METAL[0])), canvas.between(0.02, 0.25)
        sinogram += hardened(metal, loss) - metal
        truth *= 1 - 0.7 * loss * avg_pool2d((image > METAL[0]).float(), fine)
        flaws.append("metal streaks")
    if fault != "truncated" and canvas.chance(0.2):
        flawed = scattered(hardened(sinogram, canvas.between(0.01, 0.15)), canvas.between(0.01, 0.3) * thickness / 6)
        sinogram, truth = flawed, truth * _shading(sinogram, flawed, geometry)
        flaws.append("hardening")
    # A dose that is chosen for the rest of the object leaves no photons behind the metal.
    thickest = np.quantile(sinogram, 0.93 if has_metal and canvas.chance(0.4) else 0.998, (1, 2))
    detector = _detector(canvas, float(np.quantile(thickest, 0.8)))
    flaws += [name for name, value in vars(detector).items() if value and name != "photons"]
    photons = detector.photons if canvas.chance(0.5) else None
    mu_water = MU_WATER if canvas.chance(0.25 if kind in GENERATORS else 0.75) else None
    scan = Scan(detector(sinogram, random), geometry, photons=photons, mu_water=mu_water, simulated=True)
    beam = "cone" if isinstance(geometry, ConeBeam) else "parallel" if geometry.conserves_mass else "fan"
    dose = f"{detector.photons:.0e} photons" if detector.photons else "no noise"
    label = ", ".join(filter(None, [f"{kind} {size}²", f"{geometry.views} {beam} views", dose, *flaws]))
    return RandomScan(scan, truth, main, label)
