"""Takes a job's blocks to its outputs, from this process or from workers."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsect import InputError, Reconstruction, Volume
from sparsect.devices import Device
from sparsect.files.faults import PathName
from sparsect.files.image_names import is_zarr
from sparsect.files.images import Write, staged_volume, volume_writer
from sparsect.files.volume_record import warn_if_uneven
from sparsect.reconstruction import Piece

if TYPE_CHECKING:
    from .distributed.sharing import SharedJob


def _resolved(path: PathName) -> Path:
    return Path(path).expanduser().resolve()


def as_error(volume: Volume) -> Volume:
    return replace(volume, description=f"error SD of {volume.description}", unit=f"error in {volume.unit}")


def output_volumes(volume: Volume, output: PathName, uncertainty: PathName | None) -> dict[PathName, Volume]:
    """What describes the image, and its error if that is wanted, by their paths."""
    if not uncertainty:
        return {output: volume}
    one, other = _resolved(output), _resolved(uncertainty)
    if one.is_relative_to(other) or other.is_relative_to(one):
        raise InputError("The image and its error estimate each need a path of their own, outside the other's.")
    return {output: volume, uncertainty: as_error(volume)}


def share(job: Reconstruction, workers: int | None, scheduler: Any = None, device: Device = None) -> "SharedJob | None":
    """None if the job is to run in this process."""
    if workers is None and scheduler is None:
        if device is not None:
            raise InputError("worker_device needs workers or a scheduler; give `prepare` the device of this process.")
        return None
    if not find_spec("distributed"):
        raise InputError('Workers need Dask, which `pip install ".[distributed]"` adds.')
    from .distributed.sharing import SharedJob

    return SharedJob(job, workers, scheduler, device)


def collect(job: Reconstruction, shared: "SharedJob | None") -> Piece:
    """Run it all, into memory."""
    if not shared:
        return job.collect()
    layers = [np.empty(job.shape, np.float32) for _ in range(1 + job.method.estimates_error)]
    with TemporaryDirectory(prefix="sparsect-blocks-") as folder:
        store = shared.store_in(Path(folder), [job.volume()] * len(layers), [False] * len(layers))

        def take(block: range) -> None:
            for number, layer in enumerate(layers):
                layer[block.start - store.first : block.stop - store.first] = store.read(number, block)

        shared.run(store, take, int)
    return Piece(layers[0], layers[1] if job.method.estimates_error else None)


def _pour(pieces: Iterable[Piece], takers: list[list[Write]], progress: Callable[[int], object]) -> None:
    for piece in pieces:
        for slab, writes in zip(piece, takers, strict=False):
            for write in writes:
                write(slab)  # type: ignore[arg-type]
        progress(len(piece.values))


def stream_outputs(
    pieces: Iterable[Piece],
    volumes: dict[PathName, Volume],
    progress: Callable[[int], object],
    inputs: Sequence[PathName],
    **writing: Any,
) -> None:
    """Like `write_outputs`, for slabs that this process makes and without a preview."""
    with ExitStack() as outputs:
        writers = (volume_writer(path, volume, inputs=inputs, **writing) for path, volume in volumes.items())
        _pour(pieces, [[outputs.enter_context(writer)] for writer in writers], progress)


def write_outputs(
    job: Reconstruction,
    shared: "SharedJob | None",
    volumes: dict[PathName, Volume],
    preview: PathName | None,
    progress: Callable[[int], object],
    inputs: Sequence[PathName],
    **writing: Any,
) -> None:
    """`volumes` describe the image and perhaps its error, by their paths. `writing` is for `volume_writer`."""
    takers: list[list[Write]] = [[] for _ in volumes]  # of each layer's slabs, in order
    drafts: dict[int, Path] = {}  # of the layers that workers write in their final form
    with ExitStack() as outputs:
        if shared:  # first, so that the blocks are kept until every output is in its place
            from .distributed.blocks import private_folder

            writing["drafts_in"] = folder = outputs.enter_context(private_folder(_resolved(next(iter(volumes)))))
        if preview:
            from .preview import preview_writer  # only this should pay for importing matplotlib

            if any(_resolved(preview).is_relative_to(_resolved(path)) for path in volumes):
                raise InputError("The preview needs a path of its own, outside the other outputs.")
            overwrite = writing.get("overwrite", False)
            takers[0].append(
                outputs.enter_context(preview_writer(preview, job.volume(), overwrite, inputs, job.wanted.start))
            )
        for layer, (path, volume) in enumerate(volumes.items()):
            if shared and is_zarr(path):
                drafts[layer], _ = outputs.enter_context(staged_volume(path, volume, inputs=inputs, **writing))
                warn_if_uneven(volume)
            else:
                takers[layer].append(outputs.enter_context(volume_writer(path, volume, inputs=inputs, **writing)))
        if not shared:
            _pour(job, takers, progress)
            return
        store = shared.store_in(folder, list(volumes.values()), [is_zarr(path) for path in volumes])

        def take(block: range) -> None:
            for layer in range(len(volumes)):
                if takers[layer]:
                    slab = store.read(layer, block)
                    for write in takers[layer]:
                        write(slab)

        shared.run(store, take, progress)
        for layer, draft in drafts.items():
            store.move(layer, draft)
