"""A quick look at a volume: three planes through its middle, in one picture."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sparsect import InputError, Volume
from sparsect.files.atomic import absolute_paths, staged
from sparsect.files.faults import PathName
from sparsect.stack import Slices

from .report.planes import Plane, Reslicer, planes_of
from .report.windows import fitted_windows

LONGEST_SIDE = 1024  # of the planes across the slices, in pixels
PANEL_INCHES, DPI = 4.5, 128
NARROWEST = 0.45  # of a panel, which its title needs
AXIS_NAMES = ("slice", "row", "column")


class Preview:
    """Takes the slabs of `volume` in turn, and keeps only the three planes."""

    def __init__(self, volume: Volume, first_slice: int = 0) -> None:
        self.volume, self.first_slice, self.done = volume, first_slice, 0
        self.planes = planes_of(volume.shape, volume.spacing_mm, volume.placement, LONGEST_SIDE)
        self.middle = [side // 2 for side in volume.shape]
        self.reslicers = [Reslicer(plane, [self.middle[plane.normal]]) for plane in self.planes[1:]]

    def add(self, slab: Slices) -> None:
        for number, image in enumerate(slab, self.done):
            if number == self.middle[0]:
                self.middle_slice = self.planes[0].upright(image)
            for reslicer in self.reslicers:
                reslicer.add(number, image)
        self.done += len(slab)

    def _title(self, plane: Plane) -> str:
        position = self.middle[plane.normal] + self.first_slice * (plane.normal == 0)
        return f"{plane.name.capitalize()}, {AXIS_NAMES[plane.normal]} {position}"

    def figure(self) -> Figure:
        """All planes have the same scale and window."""
        pictures = [self.middle_slice, *(reslicer.pictures[0] for reslicer in self.reslicers)]
        low, high = fitted_windows(np.concatenate(pictures, axis=None), self.volume.unit)["Whole object"]
        sizes = np.array([[len(axis.indices) * axis.mm for axis in (one.across, one.down)] for one in self.planes])
        sizes /= sizes.max()
        widths, height = sizes[:, 0].clip(min=NARROWEST), max(sizes[:, 1].max(), NARROWEST)
        inches = PANEL_INCHES * widths.sum() + 1.2, PANEL_INCHES * height + 0.7
        figure = Figure(inches, dpi=DPI, layout="compressed")
        panels = figure.subplots(1, len(pictures), squeeze=False, width_ratios=widths.tolist())[0]
        for axes, plane, picture, (x, y), width in zip(panels, self.planes, pictures, sizes, widths, strict=True):
            shown = axes.imshow(picture, cmap="gray", vmin=low, vmax=high, extent=(-x, x, -y, y))
            axes.set(title=self._title(plane), xlim=(-width, width), ylim=(-height, height), facecolor="black")
            axes.set(xticks=[], yticks=[])
        figure.colorbar(shown, ax=panels, label=self.volume.unit, pad=0.015)
        figure.suptitle(self.volume.description, parse_math=False)
        return figure


@contextmanager
def preview_writer(
    path: PathName, volume: Volume, overwrite: bool = False, inputs: Iterable[PathName] = (), first_slice: int = 0
) -> Iterator[Callable[[Slices], None]]:
    """Like `volume_writer`: yield a function that takes `volume`'s slabs in turn, and save the PNG at the end."""
    if Path(path).suffix.lower() != ".png":
        raise InputError(f"A preview is a PNG picture, so {path} should end in .png.")
    with staged(path, overwrite, inputs=volume.placement.sources + absolute_paths(inputs)) as draft:
        preview = Preview(volume, first_slice)
        yield preview.add
        preview.figure().savefig(draft, format="png")
