"""The private folder in which finished blocks wait until the output is whole."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from sparsect import InputError, Volume
from sparsect.files.atomic import DRAFT_PREFIX, staged
from sparsect.files.ome_zarr import Pyramid
from sparsect.quality.misfit import Fit
from sparsect.reconstruction import Piece, Tally
from sparsect.stack import Slices

log = logging.getLogger("sparsect")

PRIVATE_FOLDER = 0o700
LAID_OUT = "laid-out"  # the file that says that a store has all its layers


@dataclass
class BlockStore:
    """One command's blocks: an OME-Zarr store for each of its `layers`, which are the image and its error.

    A block is finished once it has a tally, which is written last. `first` is the scan's number of the first slice.
    """

    folder: Path
    layers: int
    first: int

    def _tally_file(self, block: range) -> Path:
        return self.folder / "tallies" / f"{block.start}.json"

    def _layer(self, number: int) -> Path:
        return self.folder / f"{number}.zarr"

    @cached_property
    def _pyramids(self) -> list[Pyramid]:
        return [Pyramid(self._layer(number)) for number in range(self.layers)]

    def lay_out(self, volumes: Sequence[Volume], pyramids: Sequence[bool]) -> None:
        """Unless an earlier run has."""
        if (self.folder / LAID_OUT).exists():
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        for number, (volume, pyramid) in enumerate(zip(volumes, pyramids, strict=True)):
            Pyramid.create(self._layer(number), volume, pyramid)
        (self.folder / LAID_OUT).touch()

    def write(self, block: range, piece: Piece, tally: Tally) -> None:
        for pyramid, slab in zip(self._pyramids, piece, strict=False):
            assert slab is not None
            pyramid.write(block.start - self.first, slab)
        with staged(self._tally_file(block), overwrite=True) as draft:
            draft.write_text(json.dumps(tally))

    def tally(self, block: range) -> Tally | None:
        """None unless the block is finished. A scratch disk's cleaner may have taken its chunks since."""
        file, start, stop = self._tally_file(block), block.start - self.first, block.stop - self.first
        if not file.exists() or not all(pyramid.holds(start, stop) for pyramid in self._pyramids):
            return None
        fits, *counts = json.loads(file.read_text())
        return Tally([Fit(*fit) for fit in fits], *counts)

    def read(self, layer: int, block: range) -> Slices:
        slab = np.asarray(self._pyramids[layer].levels[0][block.start - self.first : block.stop - self.first])
        if np.isnan(slab).any():
            raise InputError(f"Slices {block.start} to {block.stop - 1} are missing from {self.folder}; run it again.")
        return slab

    def move(self, layer: int, draft: Path) -> None:
        """Make that layer the output, without copying it."""
        for leftover in list(self._layer(layer).rglob("*.partial")):  # of a worker that died as it wrote
            leftover.unlink()
        (self.folder / LAID_OUT).unlink(missing_ok=True)
        draft.rmdir()
        shutil.move(self._layer(layer), draft)


@contextmanager
def private_folder(output: Path) -> Iterator[Path]:
    """Yield the folder beside `output`, with a subfolder for each command. It outlasts a run that fails."""
    folder = output.with_name(f".{output.name}.blocks")
    if folder.is_symlink():
        raise InputError(f"{folder} is a link, and so no private place for blocks; remove it.")
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    folder.chmod(PRIVATE_FOLDER)  # which fails if it is someone else's
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing {output}.") from None
    finished = False
    try:
        with lock:
            for draft in folder.glob(f"{DRAFT_PREFIX}*"):  # of a run that was killed outright
                shutil.rmtree(draft)
            yield folder
        finished = True
    finally:
        if not finished and any(any(mark.parent.glob("tallies/*.json")) for mark in folder.glob(f"*/{LAID_OUT}")):
            log.warning("Finished blocks are kept in %s. The same command goes on from them.", folder)
        else:
            shutil.rmtree(folder, ignore_errors=True)
