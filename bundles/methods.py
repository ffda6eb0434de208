"""Methods by name, and the Python interface to reconstruction."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from pydoc import locate
from typing import Any, Self

import sparsect
from sparsect import InputError, Method, Reconstruction, Scan, Volume
from sparsect.corrections import correct_beam_hardening, corrected
from sparsect.devices import Device, choose_device
from sparsect.errors import unknown_name
from sparsect.files.atomic import absolute_paths
from sparsect.files.checkpoint import read_checkpoint
from sparsect.files.faults import PathName, existing, reading
from sparsect.files.raw import is_scan
from sparsect.files.scans import OPTIONS
from sparsect.methods.network import FROM_CONFIG
from sparsect.simulation.noise_free import noise_free_scan
from sparsect.stack import LazyStack

from .distributed.recipe import Job, Recipe, stamps_of
from .outputs import as_error, collect, output_volumes, share, write_outputs

BUNDLES = ("cascade", "lsaae", "ddoct")  # that reconstruct scans
RESTORE = "restore"  # the bundle for images
ALL_BUNDLES = (*BUNDLES, RESTORE)
CLASSICAL = {"tv": "Tv", "sart-tv": "SartTv", "fbp": "Fbp"}
DEFAULT_METHOD = "cascade"
DEFAULT_PROTOCOLS = {"cascade": "sparse45", "lsaae": "sparse45", "ddoct": "lowdose240"}
# From the command line's name for each to `read_scan`'s, where `slices` is a count and not a choice.
SCAN_OPTIONS = {name.removesuffix("_deg"): name for name in OPTIONS if name != "slices"}

Source = Scan | Volume | PathName


def packaged_bundle(method: str) -> Path:
    spec = find_spec(f"{method}_bundle") if method in ALL_BUNDLES else None
    if not spec or not spec.origin:
        raise unknown_name("bundle", method, ALL_BUNDLES)
    return Path(spec.origin).parent


def import_beside(overlay: PathName) -> None:
    """Let an overlay name classes from the modules in its folder or the working directory."""
    sys.path.extend({str(Path(overlay).resolve().parent), str(Path.cwd())} - set(sys.path))


def _network_class(config: Path) -> Any:
    """Reading the name from the config spares reconstruction the seconds that importing MONAI takes."""
    with reading(config, "a config with a network_def"):
        content = json.loads(config.read_text("utf-8-sig"))
        target = content.get("network_def#_target_") or content.get("network_def", {}).get("_target_")
    if not target:
        return None
    if not (kind := locate(target)):
        raise InputError(f"{config} names {target}, which cannot be imported.")
    return kind


def _load_network(kind: Any, weights: PathName, overlay: PathName | None) -> Method:
    stock = {}
    if overlay and FROM_CONFIG in read_checkpoint(weights).settings.values():
        from .training.networks import stock_networks  # only these weights should pay for importing MONAI

        stock = stock_networks(weights, overlay)
    network = kind.load(weights, **stock).for_inference()
    network.loaded_from = absolute_paths([weights, overlay])
    return network


def load_bundle(name: str, weights: PathName | None = None, overlay: PathName | None = None) -> Any:
    """A bundle's network, with its own weights unless there are others."""
    root = packaged_bundle(name)
    return _load_network(_network_class(root / "configs/inference.json"), weights or root / "models/model.pt", overlay)


def method_files(method: Method) -> tuple[Path, ...]:
    """The files that `load_method` built it from."""
    return getattr(method, "loaded_from", ())


def load_method(
    method: str | None = None, weights: PathName | None = None, overlay: PathName | None = None, **settings: Any
) -> Method:
    """A method by name. Weights name their own method, and with neither it is the cascade.

    A network of your own also needs its `overlay`, since a checkpoint cannot name code.
    `settings` go to a classical method: `filter` for fbp, and `weight` and `iterations` for the others.
    """
    name = method or (read_checkpoint(weights).method if weights else DEFAULT_METHOD)
    if name == RESTORE:
        raise InputError("restore works on images and is no method for scans; use `sparsect restore`.")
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
        if (kind := _network_class(existing(overlay))) and kind.name == name:
            return _load_network(kind, weights, overlay)
    if name not in BUNDLES:
        if not method:
            raise InputError(f"{weights} is for the network {name!r}; give the overlay that names its class.")
        raise unknown_name("method", name, [*BUNDLES, *CLASSICAL])
    return load_bundle(name, weights, overlay)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _open(
    source: Source,
    name: str,
    restores_protocol: Any,
    series: str | int | None,
    options: dict[str, Any],
    corrections: bool,
) -> Scan:
    """`name` and `restores_protocol` are the method's."""
    if isinstance(source, Scan):
        for option in options.keys() - {"mu_water", "photons"}:
            raise InputError(f"{option} shapes how a scan is read; pass the scan's path in place of a Scan.")
        return replace(source, **options)
    if not isinstance(source, Volume) and (not restores_protocol or is_scan(source)):
        return sparsect.read_scan(source, corrections, **{SCAN_OPTIONS[key]: value for key, value in options.items()})
    if not restores_protocol:
        raise InputError(f"{name} needs projections; make a scan of this image with `sparsect.simulate`.")
    if options:
        raise InputError(f"The input is an image, to which {', '.join(options)} does not apply.")
    image = source if isinstance(source, Volume) else sparsect.read_volume(source, series)
    return noise_free_scan(image, restores_protocol)


def _corrected_scan(
    source: Source,
    name: str,
    restores_protocol: Any,
    series: str | int | None,
    corrections: bool,
    beam_hardening: float | str | None,
    views: int | None,
    **options: Any,
) -> Scan:
    opened = _open(source, name, restores_protocol, series, options, corrections)
    # Before views are dropped, since all of them show a fault better.
    opened = corrected(opened) if corrections else replace(opened, needs_correction=False)
    if beam_hardening is not None:
        opened = correct_beam_hardening(opened, beam_hardening)
    return opened if views is None else opened.with_views(views)


def _portable(value: Any) -> Any:
    """A path as a process in another working directory needs it, or a scan without what it has cached."""
    if isinstance(value, str | PathLike):
        return Path(value).expanduser().absolute()
    return replace(value) if isinstance(value, Scan | Volume) else value


def _holds_open_files(source: Source) -> bool:
    return any(isinstance(getattr(source, name, None), LazyStack) for name in ("stack", "exposure"))


def _as_slice(slices: slice | str | None) -> slice:
    if isinstance(slices, str) and (ends := re.fullmatch(r"\s*([-+]?\d+)?\s*:\s*([-+]?\d+)?\s*", slices)):
        return slice(*(end and int(end) for end in ends.groups()))
    if not isinstance(slices, slice | None):
        raise InputError(f"slices must be FIRST:END, such as 100:110 or 5:6 for one slice, and not {slices!r}.")
    return slices or slice(None)


def prepare(
    scan: Source,
    method: str | Method | None = None,
    weights: PathName | None = None,
    device: Device = None,
    slab_size: int | None = None,
    *,
    overlay: PathName | None = None,
    filter: str | None = None,
    tv_weight: float | None = None,
    iterations: int | None = None,
    views: int | None = None,
    series: str | int | None = None,
    fall_back: bool = True,
    slices: slice | str | None = None,
    corrections: bool = True,
    beam_hardening: float | str | None = None,
    **scan_options: Any,
) -> Job:
    """Set a reconstruction up. Options are named as in `sparsect reconstruct`, and None leaves one out.

    `scan` is a `Scan` or a path, or for ddoct also a low-dose image. `scan_options` are `mu_water`, `photons`,
    and for a path the geometry: `arc`, `angles`, `bin_mm` and so on. `slices` is a slice, or text such as "10:20".
    """
    for name in scan_options.keys() - SCAN_OPTIONS.keys():
        raise unknown_name("option", name, {*SCAN_OPTIONS, *inspect.signature(prepare).parameters} - {"scan_options"})
    settings = _given(weights=weights, overlay=overlay, filter=filter, weight=tv_weight, iterations=iterations)
    if isinstance(method, Method) and settings:
        raise InputError(f"This {method.name} is built already; name the method to set its {', '.join(settings)}.")
    here = choose_device(device)
    chosen = method if isinstance(method, Method) else load_method(method, **settings)
    steps = chosen.name, chosen.restores_protocol, series, corrections, beam_hardening, views
    options = _given(**scan_options)
    job = Job(_corrected_scan(scan, *steps, **options), chosen, here, slab_size, fall_back, _as_slice(slices))
    if not _holds_open_files(scan):
        options |= _given(angles=_portable(options.get("angles")))
        stamps = stamps_of(job.scan.placement.sources)
        job.recipe = Recipe(
            partial(_corrected_scan, _portable(scan), *steps, **options), stamps, device, _portable(overlay)
        )
    return job


@dataclass(frozen=True, eq=False)
class Result(Volume):
    """A reconstructed volume, with what `sparsect reconstruct` reports beside it."""

    uncertainty: Volume | None = None  # the standard deviation of each voxel's error, if it was asked for
    residual: float = 0.0
    warnings: list[str] = field(default_factory=list)

    def part(self, start: int, stop: int) -> Self:
        return replace(super().part(start, stop), uncertainty=self.uncertainty and self.uncertainty.part(start, stop))


def _require_error_estimate(job: Reconstruction) -> None:
    if not job.method.estimates_error:
        raise InputError(f"{job.method.name} gives no error estimate; the cascade does.")


def reconstruct(
    scan: Source,
    method: str | Method | None = None,
    weights: PathName | None = None,
    *,
    uncertainty: bool = False,
    workers: int | None = None,
    **options: Any,
) -> Result:
    """Reconstruct into memory, on this many `workers` if any. `options` are those of `prepare`."""
    if isinstance(uncertainty, str | PathLike):
        raise InputError(
            "Pass uncertainty=True and read the result's `uncertainty`, or give the path to reconstruct_to."
        )
    job = prepare(scan, method, weights, **options)
    if uncertainty:
        _require_error_estimate(job)
    values, error = collect(job, share(job, workers))
    spread = as_error(job.volume(error)) if uncertainty else None
    return Result(**vars(job.volume(values)), uncertainty=spread, residual=job.residual, warnings=job.warnings)


def reconstruct_to(
    output: PathName,
    job: Reconstruction,
    uncertainty: PathName | None = None,
    progress: Callable[[int], object] = int,
    inputs: Iterable[PathName] = (),
    preview: PathName | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    worker_device: Device = None,
    **writing: Any,
) -> None:
    """Stream a reconstruction to NIfTI, TIFF, OME-Zarr or DICOM. `writing` is `overwrite`, `patient_from` and `series`.

    No file that the job is made from is ever replaced, nor any other of `inputs`. `preview` is a PNG of three planes.
    Its blocks go to this many new `workers`, or to those of a Dask `scheduler`, which is an address or a cluster.
    They use the job's device, unless there is a `worker_device`.
    """
    if uncertainty:
        _require_error_estimate(job)
    volumes, protected = output_volumes(job.volume(), output, uncertainty), [*inputs, *method_files(job.method)]
    shared = share(job, workers, scheduler, worker_device)
    write_outputs(job, shared, volumes, preview, progress, protected, **writing)
