"""The one path from an image to a better image, which every interface takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .devices import Device, choose_device
from .errors import InputError
from .methods.method import neighbours
from .methods.network import Network
from .padding import Padding
from .reconstruction import Piece
from .stack import LazyStack, Slices, slab_ranges
from .volume import Volume

STRONGEST = 2.0
FULL_SHARE = 0.95  # of the network's change, from which a slice counts as restored in full

Voxel = tuple[float, float, float]  # a slice's thickness, and the spacing of its rows and columns, in mm


class Proposal(NamedTuple):
    """What a network finds in one slice, in HU."""

    change: Tensor
    error: Tensor  # the standard deviation of what is still wrong after the whole change


class Verdict(NamedTuple):
    """How much of a proposal to take."""

    noise_hu: float  # in soft tissue
    share: float
    limit_hu: float  # to which each pixel's change is cut first


class ImageNetwork(Network):
    """A network that improves images in HU without their projections."""

    estimates_error = True

    def propose(self, below: Tensor, image: Tensor, above: Tensor) -> Proposal:
        """A slice without neighbours stands in for them itself."""
        raise NotImplementedError

    def judge(self, image: Tensor, change: Tensor, voxel_mm: Voxel, strength: float) -> Verdict:
        raise NotImplementedError


def checked_strength(strength: object) -> float:
    if isinstance(strength, bool) or not isinstance(strength, Real) or not 0 <= float(strength) <= STRONGEST:
        raise InputError(f"strength must be a number from 0 (no change) to {STRONGEST:g}, not {strength!r}.")
    return float(strength)


@dataclass
class Restoration:
    """Iterate over this to stream `source` through `method`. Memory does not depend on the number of slices.

    A slice's result depends on it and its two neighbours alone. `verdicts` has one entry for each slice done.
    """

    source: Volume
    method: ImageNetwork
    strength: float = 1.0
    device: Device = None  # a GPU if there is one
    verdicts: list[Verdict] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.strength, self.device = checked_strength(self.strength), choose_device(self.device)
        if self.source.unit != "HU":
            raise InputError(
                f"Only CT in HU can be restored, and this image holds {self.source.unit}. "
                "A reconstruction is in HU if it was given --mu-water."
            )
        self.method.to(self.device).eval()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def voxel_mm(self) -> Voxel:
        """Only DICOM states a thickness. Elsewhere the spacing of the slices stands in."""
        return float(self.source.study.get("SliceThickness") or self.source.placement.slice_mm), *self.source.spacing_mm

    def volume(self, stack: Slices | None = None) -> Volume:
        """The result with these values. Without any it only describes the result, as writers need."""
        values = LazyStack(self.shape, lambda start, stop: self.collect().values[start:stop])
        description = f"sparsect {self.method.name}, strength {self.strength:g}"
        source = self.source
        plain = Volume(values, source.spacing_mm, source.placement, "HU", description, source.study, source.notes)
        return plain if stack is None else replace(plain, stack=stack)

    def summary(self) -> str:
        """What was found in the slices done so far, and what was done about it."""
        noise_hu, shares, _ = np.transpose(self.verdicts)
        found = f"Noise in soft tissue: about {np.median(noise_hu):.0f} HU"
        if shares.min() >= FULL_SHARE:
            return f"{found}. Every slice was restored in full."
        taken = f"{found}, of which {np.median(shares):.0%} was taken out in the median slice."
        if self.strength != 1 or np.median(shares) >= FULL_SHARE:
            return taken
        return f"{taken} The dose looks about normal; a strength of up to {STRONGEST:g} takes out more."

    def collect(self) -> Piece:
        """Run it all, into memory."""
        whole, done = np.empty((2, *self.shape), np.float32), 0
        for piece in self:
            whole[:, done : done + len(piece.values)] = piece
            done += len(piece.values)
        return Piece(*whole)

    def __iter__(self) -> Iterator[Piece]:
        self.verdicts = []
        for run in self.source.placement.runs():
            for start, stop in slab_ranges(self.shape, run.start, run.stop):
                yield self._slab(range(start, stop), range(max(start - 1, run.start), min(stop + 1, run.stop)))

    @torch.no_grad()
    def _slab(self, wanted: range, needed: range) -> Piece:
        given = torch.tensor(np.array(self.source.stack[needed.start : needed.stop], np.float32), device=self.device)
        if not given.isfinite().all():
            raise InputError(f"The image holds NaN or infinity in slices {needed.start} to {needed.stop - 1}.")
        paddings, results = [Padding.of(image) for image in given], []
        centres = range(wanted.start - needed.start, wanted.stop - needed.start)
        for below, own, above in neighbours(centres, len(needed), 1).tolist():
            change, error = self.method.propose(*(paddings[index].as_air for index in (below, own, above)))
            change = change.masked_fill(paddings[own].unmeasured, 0)
            verdict = self.method.judge(paddings[own].as_air, change, self.voxel_mm, self.strength)
            self.verdicts.append(verdict)
            change = change.clamp(-verdict.limit_hu, verdict.limit_hu)
            # What is not taken of the change stays in the image as error.
            error = torch.hypot(error, change * (1 - verdict.share))
            results.append(torch.stack([given[own] + change * verdict.share, error]))
        return Piece(*torch.stack(results, 1).cpu().numpy())
