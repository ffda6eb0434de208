"""Methods by name, and the Python interface to reconstruction."""

import inspect
import json
import sys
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
from sparsect.files.faults import PathName, existing, reading
from sparsect.files.images import volume_writer
from sparsect.reconstruction import default_device
from sparsect.simulation import get_protocol

BUNDLES = ("cascade", "lsaae", "ddoct")
CLASSICAL = {"tv": "Tv", "sart-tv": "SartTv", "fbp": "Fbp"}
DEFAULT_METHOD = "cascade"
DEFAULT_PROTOCOLS = {"cascade": "sparse45", "lsaae": "sparse45", "ddoct": "lowdose240"}


def packaged_bundle(method: str) -> Path:
    spec = find_spec(f"{method}_bundle") if method in BUNDLES else None
    if not spec or not spec.origin:
        raise unknown_name("bundle", method, BUNDLES)
    return Path(spec.origin).parent


def import_beside(overlay: PathName) -> None:
    """Let an overlay name classes from the modules in its folder or the working directory."""
    sys.path.extend({str(Path(overlay).resolve().parent), str(Path.cwd())} - set(sys.path))


def _network_class(config: Path) -> Any:
    """Reading the name from the config spares reconstruction the seconds that importing MONAI takes."""
    with reading(config, "a config with a network_def"):
        content = json.loads(config.read_text("utf-8-sig"))
        target = content.get("network_def#_target_") or content["network_def"]["_target_"]
    if not (kind := locate(target)):
        raise InputError(f"{config} names {target}, which cannot be imported.")
    return kind


def load_method(
    method: str | None = None, weights: PathName | None = None, overlay: PathName | None = None, **settings: Any
) -> Method:
    """A method by name. Weights name their own method, and with neither it is the cascade.

    A network of your own also needs its `overlay`, since a checkpoint cannot name code.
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
    if settings:
        raise InputError(f"{name} takes its settings from its weights, and has no {', '.join(settings)}.")
    if overlay and weights:
        import_beside(overlay)
        if (kind := _network_class(existing(overlay))).name == name:
            return kind.load(weights).for_inference()
    if name not in BUNDLES:
        if not method:
            raise InputError(f"{weights} is for the network {name!r}; give the overlay that names its class.")
        raise unknown_name("method", name, [*BUNDLES, *CLASSICAL])
    root = packaged_bundle(name)
    return _network_class(root / "configs/inference.json").load(weights or root / "models/model.pt").for_inference()


def projected(volume: Volume, method: Method) -> Scan:
    """A low-dose image as the scan that `method` restores. It has its noise already, so none is added."""
    return sparsect.simulate(volume, replace(get_protocol(method.restores_protocol), photons=None))


def prepare(
    scan: Scan,
    method: str | Method | None = None,
    weights: PathName | None = None,
    device: Any = None,
    slab_size: int | None = None,
) -> Reconstruction:
    chosen = method if isinstance(method, Method) else load_method(method, weights)
    return Reconstruction(scan, chosen, device or default_device(), slab_size)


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
