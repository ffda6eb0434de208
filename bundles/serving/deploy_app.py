"""A MONAI Deploy app: a DICOM study or a scan file in, a derived CT series out."""

import ctypes
import os
import resource
from collections.abc import Iterator
from importlib.metadata import files
from pathlib import Path
from typing import Any, NamedTuple

# Holoscan links against the CUDA runtime even without a GPU, and wants a 32 MB stack.
ctypes.CDLL(next(str(file.locate()) for file in files("nvidia-cuda-runtime") or () if "libcudart.so" in file.name))
resource.setrlimit(resource.RLIMIT_STACK, (2**25, resource.getrlimit(resource.RLIMIT_STACK)[1]))
os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "WARN")

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator

import sparsect
from sparsect import InputError, Method, Scan
from sparsect.files.atomic import free_name
from sparsect.files.dicom_reader import open_series
from sparsect.files.dicom_series import find_series
from sparsect.files.dicom_writer import MAKER
from sparsect.files.faults import existing

from ..console import say
from ..methods import DEFAULT_PROTOCOLS, load_method, prepare, projected, reconstruct_to


class Job(NamedTuple):
    scan: Scan
    patient_from: str | None


def find_jobs(source: Path, method: Method, protocol: str | None) -> Iterator[Job]:
    paths = [source] if existing(source).is_file() else sorted(path for path in source.rglob("*") if path.is_file())
    for path in paths:
        if path.suffix.lower() == ".npz":
            yield Job(sparsect.read_scan(path), None)
    found, _, damaged = find_series(paths)
    if damaged:
        raise InputError(damaged[0])
    for series in found:
        if f"{MAKER} " not in series.description:
            volume = open_series(series)
            restoring = method.restores_protocol and not protocol
            scan = (
                projected(volume, method)
                if restoring
                else sparsect.simulate(volume, protocol or DEFAULT_PROTOCOLS.get(method.name, "sparse45"))
            )
            yield Job(scan, series.frames[0].path)


class ScanSource(Operator):
    """Emits the scans. They are read a slab at a time later, where the SDK's own loader would hold whole volumes."""

    def __init__(self, fragment: Any, jobs: list[Job]) -> None:
        self.jobs = iter(jobs)
        super().__init__(fragment, CountCondition(fragment, len(jobs)), name="scans")

    def setup(self, spec: Any) -> None:
        spec.output("job")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        op_output.emit(next(self.jobs), "job")


class SeriesReconstructor(Operator):
    """Writes each scan's images to a folder of their own."""

    def __init__(self, fragment: Any, method: Method, output: Path, faults: list[Exception]) -> None:
        self.method, self.output, self.faults = method, output, faults
        super().__init__(fragment, name="reconstruct")

    def setup(self, spec: Any) -> None:
        spec.input("job")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        scan, patient_from = op_input.receive("job")
        folder = free_name(self.output / f"{MAKER}-{self.method.name}")
        try:
            job = prepare(scan, self.method)
            reconstruct_to(folder, job, patient_from=patient_from)
            say(f"Wrote {folder}: {job.volume().description}; residual {job.residual:.3%}.")
        except (InputError, OSError) as fault:  # raised again outside, where it is not buried in Holoscan's log
            self.faults.append(fault)


class SparsectApp(Application):
    def __init__(self, source: Path, output: Path, method: Method, protocol: str | None = None) -> None:
        self.jobs, self.output, self.method = list(find_jobs(source, method, protocol)), output, method
        self.faults: list[Exception] = []
        if not self.jobs:
            raise InputError(f"{source} holds no scan file and no CT series other than sparsect's own.")
        super().__init__([])

    def compose(self) -> None:
        self.add_flow(ScanSource(self, self.jobs), SeriesReconstructor(self, self.method, self.output, self.faults))

    def run(self) -> None:
        super().run()
        if self.faults:
            raise self.faults[0]


if __name__ == "__main__":
    # As a packaged app, which is told its folders by the SDK's arguments or environment.
    context = Application.init_app_context(None)
    chosen = load_method(os.environ.get("SPARSECT_METHOD"), os.environ.get("SPARSECT_WEIGHTS"))
    SparsectApp(Path(context.input_path), Path(context.output_path), chosen, os.environ.get("SPARSECT_PROTOCOL")).run()
