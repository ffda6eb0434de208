"""OME-Zarr 0.4, the version that most viewers open.

A chunk lies within one slice, and the pyramid halves only rows and columns. So slices can be written in any order,
and by any number of processes.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc

from ..errors import InputError
from ..stack import LazyStack, Slices
from ..volume import Volume
from .faults import reading
from .volume_record import RECORD_KEY, record_of, recorded_volume, voxel_size, warn_if_uneven

KIND = "OME-Zarr"
CHUNK_SIDE = 1024
COARSEST_SIDE = 256  # a viewer holds all of the last level when it renders in 3D
FEWEST_LEVELS = 2


def _halved(slab: Slices) -> Slices:
    """Means of 2 × 2 pixels. An odd last row or column is left out, so the levels keep their common corner."""
    rows, columns = (side - side % 2 for side in slab.shape[1:])
    pairs = slab[:, 0:rows:2, :columns] + slab[:, 1:rows:2, :columns]
    means = pairs[..., 0::2] + pairs[..., 1::2]
    means /= 4
    return means


def _level_count(shape: tuple[int, ...]) -> int:
    wanted = max(FEWEST_LEVELS, 1 + math.ceil(math.log2(max(shape[1:]) / COARSEST_SIDE)))
    return min(wanted, int(min(shape[1:])).bit_length())


def _multiscale(volume: Volume, levels: int) -> dict[str, Any]:
    unit = {"unit": "millimeter"} if volume.calibrated else {}
    size, placement = np.array(voxel_size(volume)), volume.placement
    # The first voxel's place along the stack's own axes, so that parts of one scan line up in a viewer.
    corner = placement.centres_mm[0] + placement.corner_offset_mm(volume.shape, volume.spacing_mm)
    rising = placement.normal @ (placement.centres_mm[-1] - placement.centres_mm[0]) >= 0
    origin = np.vstack([placement.normal * (1 if rising else -1), placement.orientation[::-1]]) @ corner

    def dataset(level: int) -> dict[str, Any]:
        scale = size * [1, 2**level, 2**level]
        steps = {"scale": scale, "translation": origin + (scale - size) / 2}
        transforms = [{"type": name, name: values.tolist()} for name, values in steps.items()]
        return {"path": str(level), "coordinateTransformations": transforms}

    return {
        "version": "0.4",
        "name": volume.description,
        "type": "mean",
        "axes": [{"name": name, "type": "space"} | unit for name in "zyx"],
        "datasets": [dataset(level) for level in range(levels)],
    }


class Pyramid:
    """The levels of a store that `create` has laid out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        group: Any = zarr.open_group(path, mode="r+", zarr_format=2)
        datasets = group.attrs["multiscales"][0]["datasets"]
        # Spares comparing each chunk with the fill value.
        self.levels = [group[dataset["path"]].with_config({"write_empty_chunks": True}) for dataset in datasets]

    @staticmethod
    def create(path: Path, volume: Volume, coarser_levels: bool = True) -> None:
        """A chunk that is never written, or lost later, reads as NaN and so cannot pass for water."""
        levels, (slices, *sides) = _level_count(volume.shape) if coarser_levels else 1, map(int, volume.shape)
        attributes: dict[str, Any] = {"multiscales": [_multiscale(volume, levels)], RECORD_KEY: record_of(volume)}
        group = zarr.create_group(path, zarr_format=2, attributes=attributes)
        for level in range(levels):
            rows, columns = (side >> level for side in sides)
            group.create_array(
                str(level),
                shape=(slices, rows, columns),
                # In equal parts, since a chunk at the edge takes as long as a full one.
                chunks=(1, *(math.ceil(side / math.ceil(side / CHUNK_SIDE)) for side in (rows, columns))),
                dtype="<f4",
                fill_value=np.nan,
                compressors=Blosc("lz4", shuffle=Blosc.SHUFFLE),
                chunk_key_encoding={"name": "v2", "separator": "/"},
            )

    def write(self, first_slice: int, slab: Slices) -> None:
        for number, level in enumerate(self.levels):
            slab = _halved(slab) if number else np.asarray(slab, np.float32)
            level[first_slice : first_slice + len(slab)] = slab

    def holds(self, start: int, stop: int) -> bool:
        """Whether these slices have all their chunks, at every level."""
        return all(
            (self.path / level.path / level.metadata.encode_chunk_key(chunk)).exists()
            for level in self.levels
            for chunk in product(range(start, stop), *map(range, level.cdata_shape[1:]))
        )


def read_ome_zarr(path: Path) -> Volume:
    with reading(path, KIND):
        group: Any = zarr.open_group(path, mode="r")
        if RECORD_KEY not in group.attrs:
            raise InputError(
                f"{path} is a Zarr store that sparsect did not write, so its unit is unknown. Convert it to NIfTI."
            )
        finest = group["0"]
    stack = LazyStack(finest.shape, lambda start, stop: np.asarray(finest[start:stop], np.float32))
    return recorded_volume(path, KIND, group.attrs[RECORD_KEY], stack, path / ".zattrs")


@contextmanager
def ome_zarr_writer(folder: Path, volume: Volume) -> Iterator[Callable[[Slices], object]]:
    """Yield a function that appends slabs to a new store, at all its levels."""
    warn_if_uneven(volume)
    Pyramid.create(folder, volume)
    pyramid, done = Pyramid(folder), 0

    def write(slab: Slices) -> None:
        nonlocal done
        pyramid.write(done, slab)
        done += len(slab)

    yield write
