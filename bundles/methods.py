"""Methods by name, and the Python interface to reconstruction."""

import inspect
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from pydoc import locate
from typing import Any

import sparsect
from sparsect import InputError, Method, Reconstruction, Scan, Volume
from sparsect.errors import unknown_name
from sparsect.files.checkpoint import read_checkpoint
from sparsect.files.faults import PathName
from sparsect.files.images import volume_writer
from sparsect.reconstruction import default_device

BUNDLES = ("cascade", "lsaae", "ddoct")
CLASSICAL = {"tv": "Tv", "sart-tv": "SartTv", "fbp": "Fbp"}
DEFAULT_METHOD = "cascade"


def packaged_bundle(method: str) -> Path:
    spec = find_spec(f"{method}_bundle") if method in BUNDLES else None
    if not spec or not spec.origin:
        raise unknown_name("bundle", method, BUNDLES)
    return Path(spec.origin).parent


def load_method(method: str | None = None, weights: PathName | None = None, **settings: Any) -> Method:
    """A method by name. Weights name their own method, and with neither it is the cascade.

    `settings` go to a classical method: `filter` for fbp, and `weight` and `iterations` for the others.
    """
    name = method or (read_checkpoint(weights).method if weights else DEFAULT_METHOD)
    if name in CLASSICAL:
        if weights:
            raise InputError(f"{name} has no weights; leave out --weights or choose a learned method.")
        classical = getattr(sparsect, CLASSICAL[name])
        for setting in settings.keys() - inspect.signature(classical).parameters.keys():
            raise InputError(f"{name} has no {setting} to set.")
        return classical(**settings)
    if name not in BUNDLES:
        raise unknown_name("method", name, [*BUNDLES, *CLASSICAL])
    if settings:
        raise InputError(f"{name} takes its settings from its weights, and has no {', '.join(settings)}.")
    # Reading the class name from the config spares reconstruction the seconds that importing MONAI takes.
    root = packaged_bundle(name)
    kind: Any = locate(json.loads((root / "configs/inference.json").read_text())["network_def"]["_target_"])
    return kind.load(weights or root / "models/model.pt").for_inference()


def prepare(
    scan: Scan,
    method: str | Method | None = None,
    weights: PathName | None = None,
    device: Any = None,
    slab_size: int | None = None,
) -> Reconstruction:
    chosen = method if isinstance(method, Method) else load_method(method, weights)
    device = device or default_device()
    return Reconstruction(scan, chosen.to(device) if hasattr(chosen, "to") else chosen, device, slab_size)


def reconstruct(
    scan: Scan, method: str | Method | None = None, weights: PathName | None = None, **options: Any
) -> Volume:
    """Reconstruct into memory. `options` are `device` and `slab_size`."""
    job = prepare(scan, method, weights, **options)
    return job.volume(job.collect().values)


def reconstruct_to(
    output: PathName,
    job: Reconstruction,
    uncertainty: PathName | None = None,
    progress: Callable[[int], object] = int,
    **writing: Any,
) -> None:
    """Stream a reconstruction of any length to NIfTI or DICOM. `writing` is as for `volume_writer`."""
    if uncertainty and not job.method.estimates_error:
        raise InputError(f"{job.method.name} gives no error estimate; the cascade does.")
    if uncertainty and Path(uncertainty).resolve().is_relative_to(Path(output).resolve()):
        raise InputError("The error estimate needs a path of its own, outside the image's.")
    image = job.volume()
    with ExitStack() as outputs:
        writers = [outputs.enter_context(volume_writer(output, image, **writing))]
        if uncertainty:
            error = replace(image, description=f"error SD of {image.description}", unit=f"error in {image.unit}")
            writers.append(outputs.enter_context(volume_writer(uncertainty, error, **writing)))
        for piece in job:
            for write, slab in zip(writers, piece, strict=False):
                assert slab is not None
                write(slab)
            progress(len(piece.values))
