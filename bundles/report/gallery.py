"""A case's pictures. All wait on disk, since only the scores tell which of them the page should get."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsect import Placement

from .packing import fine_step, pack
from .planes import Reslicer, planes_of
from .windows import fitted_windows

CROSS_PICTURES = 31  # per plane across the slices; odd, so that one is in the middle
CROSS_SIDE = 512
WINDOW_SAMPLES = 200_000


class Layer(NamedTuple):
    """A volume that the viewer can show."""

    kind: Literal["image", "uncertainty", "reference"]
    label: str


class Place(NamedTuple):
    plane: int
    position: int


class Gallery:
    """Layers on one grid. `spool` is a scratch file, which cases can share."""

    def __init__(
        self, shape: tuple[int, ...], spacing_mm: tuple[float, float], placement: Placement, unit: str, spool: IO[bytes]
    ) -> None:
        self.shape, self.unit, self._spool = shape, unit, spool
        self.planes = planes_of(shape, spacing_mm, placement, CROSS_SIDE)
        self.positions = [list(range(shape[0]))]
        for plane in self.planes[1:]:
            spread = (np.arange(CROSS_PICTURES) + 0.5) * shape[plane.normal] / CROSS_PICTURES
            self.positions.append(np.unique(spread.astype(int)).tolist())
        self.windows: dict[Layer, dict[str, tuple[float, float]]] = {}
        self._stored: dict[Place, dict[Layer, tuple[int, int]]] = defaultdict(dict)  # offset and size

    @property
    def layers(self) -> list[Layer]:
        return list(self._stored[Place(0, 0)])

    def _store(self, place: Place, layer: Layer, picture: NDArray) -> None:
        packed = pack(picture, 1 if self.unit == "HU" else fine_step(picture))
        self._stored[place][layer] = self._spool.seek(0, 2), self._spool.write(packed)

    @contextmanager
    def recording(self, layer: Layer) -> Iterator[Callable[[NDArray], None]]:
        """Yield a function that takes the layer's slices in turn."""
        reslicers = [Reslicer(*pair) for pair in zip(self.planes[1:], self.positions[1:], strict=True)]
        stride = 1 + int((np.prod(self.shape) / WINDOW_SAMPLES) ** 0.5)
        samples: list[NDArray] = []

        def add(image: NDArray) -> None:
            number = len(samples)
            self._store(Place(0, number), layer, self.planes[0].upright(image))
            for reslicer in reslicers:
                reslicer.add(number, image)
            samples.append(image[stride // 2 :: stride, stride // 2 :: stride].flatten())

        yield add
        for plane, reslicer in enumerate(reslicers, 1):
            for position, picture in zip(reslicer.positions, reslicer.pictures, strict=True):
                self._store(Place(plane, position), layer, picture)
        self.windows[layer] = fitted_windows(np.concatenate(samples), self.unit)

    def size(self, place: Place) -> int:
        return sum(size + 1 for _, size in self._stored[place].values())

    def text(self, place: Place) -> str:
        """Its packed layers, with spaces between them."""
        parts = []
        for layer in self.layers:
            offset, size = self._stored[place][layer]
            self._spool.seek(offset)
            parts.append(self._spool.read(size).decode())
        return " ".join(parts)
