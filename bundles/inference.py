"""The bundles' inference workflow: every scan or image under a folder, to a file each."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.engines import Evaluator
from monai.inferers import Inferer

from sparsect import InputError, Network, Placement, Reconstruction, Scan, read_scan, simulate
from sparsect.corrections import corrected
from sparsect.errors import unknown_name
from sparsect.files.atomic import check_target
from sparsect.files.faults import existing
from sparsect.files.image_names import is_nifti, is_whole_volume
from sparsect.files.images import folder_check, read_volume, write_volume
from sparsect.files.raw import is_scan
from sparsect.files.raw.search import find_arrays, find_scans
from sparsect.simulation import get_protocol
from sparsect.simulation.noise_free import noise_free_scan

from .console import progress_bar, say
from .methods import reconstruct_to
from .scoring import unlogged_warnings
from .training.index import Entry, index_folder
from .training.run import new_folder

SUFFIXES = {"nii.gz": ".nii.gz", "nii": ".nii", "tif": ".tif", "zarr": ".zarr", "dicom": ""}

Transform = Callable[[dict[str, Any]], dict[str, Any]]


class Input(NamedTuple):
    name: str  # of the output, below the output folder
    source: Path | Entry

    def files(self) -> list[Path]:
        if isinstance(self.source, Path):
            return [self.source]
        return [Path(frame.path) for frame in self.source.frames()] if self.source.is_dicom else [self.source.path]


def _stem(path: Path, root: Path) -> str:
    """Its place below `root`, without the ending of its format."""
    below = path.relative_to(root if path != root else root.parent)
    if is_nifti(path):
        return str(below).removesuffix(".gz").removesuffix(".nii")
    has_ending = is_whole_volume(path) or (path.is_file() and is_scan(path))
    return str(below.with_suffix("") if has_ending else below)


def _root(dataset_dir: str | None, content: str) -> Path:
    if not dataset_dir:
        raise InputError(f"Name the folder of {content} with --dataset_dir.")
    return existing(str(dataset_dir)).absolute()


def _indexed_inputs(root: Path, entries: list[Entry], skipped: list[str], lacking: str) -> list[Input]:
    for line in skipped:
        say(f"Skipped: {line}")
    if not entries:
        raise InputError(f"{root} holds {lacking}.")
    names = [_stem(entry.path, root) for entry in entries]
    return [
        Input(f"{name}-{entry.number + 1}" if names.count(name) > 1 else name, entry)
        for name, entry in zip(names, entries, strict=True)
    ]


def find_inputs(dataset_dir: str | None) -> list[Input]:
    """The scans under a folder, raw ones too. If there are none, its images, from which scans are then simulated."""
    root = _root(dataset_dir, "scans or images")
    if scans := [root] if root.is_file() or is_whole_volume(root) else find_scans(root):
        return [Input(_stem(path, root), path) for path in scans]
    entries, skipped = index_folder(root)
    if not entries and (arrays := find_arrays(root)):
        return [Input(_stem(path, root), path) for path in arrays]
    return _indexed_inputs(root, entries, skipped, "no scan files (.npz), no projections and no axial CT images")


def find_images(dataset_dir: str | None) -> list[Input]:
    """The images under a folder, or the one that the path names."""
    root = _root(dataset_dir, "images")
    if root.is_file() or is_whole_volume(root):
        return [Input(_stem(root, root), root)]
    return _indexed_inputs(root, *index_folder(root), "no axial CT images")


def check_format(output_format: str | None) -> str | None:
    if output_format not in (None, *SUFFIXES):
        raise unknown_name("output_format", str(output_format), SUFFIXES)
    return output_format


def output_suffix(output_format: str | None, placement: Placement) -> str:
    return SUFFIXES[output_format or ("nii.gz" if placement.is_even else "dicom")]


class ScanInferer(Inferer):
    """Sets a network to work on a scan. The result yields its slabs when it is iterated over."""

    def __init__(self, device: Any, slab_size: int | None = None) -> None:
        self.device, self.slab_size = device, slab_size

    def __call__(self, inputs: Scan, network: Network) -> Reconstruction:  # type: ignore[override]
        return Reconstruction(inputs, network, self.device, self.slab_size)


def _sample(scan: Scan, name: str) -> dict[str, Any]:
    """What transforms know of a scan, besides its values."""
    facts = {key: getattr(scan, key) for key in ("geometry", "photons", "mu_water", "placement", "unit")}
    return facts | {"spacing_mm": scan.spacing_mm, "name": name}


class InferenceEvaluator(Evaluator):
    """Images get a scan simulated under `protocol`, without its noise if they are `low_dose` already.

    Without an `output_format` the result is NIfTI, or DICOM where slices are unevenly spaced.
    `scan_options` say what a raw scan's files do not, under `read_scan`'s names.
    `preprocessing` gets a scan's `sinogram` and `postprocessing` its image `pred`. Either holds the whole of it in
    memory, unless it is empty.
    """

    def __init__(
        self,
        device: Any,
        inputs: list[Input],
        network: Network,
        inferer: ScanInferer,
        protocol: Any,
        output_dir: str | None = None,
        output_format: str | None = None,
        overwrite: bool = False,
        low_dose: bool = False,
        preprocessing: Transform | None = None,
        postprocessing: Transform | None = None,
        scan_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(device, inputs, decollate=False)
        self.network, self.inferer, self.output_format = network.for_inference(), inferer, check_format(output_format)
        self.protocol, self.simulate = get_protocol(protocol), noise_free_scan if low_dose else simulate
        self.folder, self.overwrite = new_folder(output_dir, network.name), overwrite
        self.preprocessing, self.postprocessing = preprocessing, postprocessing
        self.scan_options = scan_options or {}
        self.sources = tuple(file for each in inputs for file in each.files())

    def _scan(self, source: Path | Entry) -> Scan:
        if isinstance(source, Entry):
            return self.simulate(source.open(), self.protocol)
        if is_scan(source):
            return read_scan(source, **self.scan_options)
        return self.simulate(read_volume(source), self.protocol)

    def _prepared(self, item: Input) -> Scan:
        scan = self._scan(item.source)
        # Writers spare a placement's sources, and one scan's output may be another's input.
        scan = replace(scan, placement=replace(scan.placement, sources=self.sources + scan.placement.sources))
        if not self.preprocessing:
            return scan
        scan = corrected(scan)
        sample = self.preprocessing(_sample(scan, item.name) | {"sinogram": torch.tensor(scan.stack[:])})
        changed = {
            "stack": np.asarray(sample["sinogram"]),
            "geometry": sample["geometry"],
            "photons": sample["photons"],
        }
        return replace(scan, exposure=scan.exposure if sample["geometry"] == scan.geometry else None, **changed)

    def _write(self, output: Path, job: Reconstruction, name: str) -> None:
        if not self.postprocessing:
            with progress_bar(name, job.shape[0]) as advance:
                reconstruct_to(output, job, progress=advance, overwrite=self.overwrite)
            return
        check_target(output, self.overwrite, folder_check(output), job.scan.placement.sources)  # before the work
        image = torch.from_numpy(job.collect().values)
        result = np.asarray(self.postprocessing(_sample(job.scan, name) | {"pred": image})["pred"], np.float32)
        if result.shape != image.shape:
            raise InputError(f"postprocessing must keep the image's grid of {tuple(image.shape)}, not {result.shape}.")
        write_volume(output, job.volume(result), self.overwrite)

    def _iteration(self, engine: Any, batchdata: Input) -> dict[str, Any]:  # type: ignore[override]
        scan = self._prepared(batchdata)
        suffix = output_suffix(self.output_format, scan.placement)
        output = self.folder / f"{batchdata.name}_{self.network.name}{suffix}"
        with unlogged_warnings():
            job = self.inferer(scan, self.network)
            self._write(output, job, batchdata.name)
        say(f"{output}: {job.volume().description}, in {job.scan.unit}; residual {job.residual:.2%}.")
        for note in job.scan.notes:
            say(note)
        for warning in job.warnings:
            say(f"Warning: {warning}")
        return {"output": output}
