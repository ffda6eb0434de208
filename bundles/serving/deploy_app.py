"""A MONAI Deploy app: a DICOM study or a scan file in, a derived CT series out."""

import ctypes
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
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
from sparsect.devices import Device, choose_device
from sparsect.files.atomic import free_name
from sparsect.files.dicom_reader import check_whole, open_series
from sparsect.files.dicom_series import Series, find_series
from sparsect.files.dicom_writer import MAKER
from sparsect.files.faults import existing
from sparsect.simulation.noise_free import noise_free_scan

from ..console import STOP_SIGNALS, notes_about, one_line_errors, say, show_notes, unwind_on_signals
from ..methods import DEFAULT_PROTOCOLS, load_method, prepare, reconstruct_to


class Job(NamedTuple):
    """It is opened when its turn comes, so that a fault in one input spares the others."""

    open: Callable[[], Scan]
    patient_from: str | None = None


def find_jobs(source: Path, method: Method, protocol: str | None) -> list[Job]:
    paths = [source] if existing(source).is_file() else sorted(path for path in source.rglob("*") if path.is_file())
    findings = find_series(paths)

    def scan_of(series: Series) -> Scan:
        check_whole(series, findings)
        if method.restores_protocol and not protocol:
            return noise_free_scan(open_series(series), method.restores_protocol)
        return sparsect.simulate(open_series(series), protocol or DEFAULT_PROTOCOLS.get(method.name, "sparse45"))

    if findings.damaged and not findings.series:
        raise InputError(findings.damaged[0])
    foreign = [series for series in findings.series if f"{MAKER} " not in series.description]
    return [
        *(Job(partial(sparsect.read_scan, path)) for path in paths if path.suffix.lower() == ".npz"),
        *(Job(partial(scan_of, series), series.frames[0].path) for series in foreign),
    ]


class ScanSource(Operator):
    """Emits the scans. They are read a slab at a time later, where the SDK's own loader would hold whole volumes."""

    def __init__(self, fragment: Any, jobs: list[Job]) -> None:
        self.jobs = iter(jobs)
        super().__init__(fragment, CountCondition(fragment, len(jobs)), name="scans")

    def setup(self, spec: Any) -> None:
        spec.output("job")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        op_output.emit(next(self.jobs), "job")


@dataclass
class Worker:
    """What the main thread knows of Holoscan's, in which the operators run."""

    started: threading.Event = field(default_factory=threading.Event)
    thread: int = 0  # while it is at work
    stopped: bool = False
    faults: list[BaseException] = field(default_factory=list)

    def stop(self) -> None:
        """Signals reach the main thread alone, and a slab can take longer than a container is given to stop."""
        self.stopped = True
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.thread), ctypes.py_object(SystemExit))


class SeriesReconstructor(Operator):
    """Writes each scan's images to a folder of their own."""

    def __init__(self, fragment: Any, method: Method, output: Path, worker: Worker, device: Device) -> None:
        self.method, self.output, self.worker, self.device = method, output, worker, device
        super().__init__(fragment, name="reconstruct")

    def setup(self, spec: Any) -> None:
        spec.input("job")

    def _write(self, open_scan: Callable[[], Scan], patient_from: str | None) -> None:
        folder = free_name(self.output / f"{MAKER}-{self.method.name}")
        with notes_about(folder.name):
            job = prepare(open_scan(), self.method, device=self.device)
            reconstruct_to(folder, job, patient_from=patient_from)
        say(f"Wrote {folder}: {job.volume().description}; residual {job.residual:.3%}.")
        for note in job.scan.notes:
            say(note)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        job = op_input.receive("job")
        try:
            self.worker.thread = threading.get_ident()
            self.worker.started.set()
            if not self.worker.stopped:
                self._write(*job)
        except BaseException as fault:  # raised again outside, where it is not buried in Holoscan's log
            self.worker.faults.append(fault)
        finally:
            self.worker.thread = 0


class SparsectApp(Application):
    def __init__(self, jobs: list[Job], method: Method, output: Path, worker: Worker, device: Device) -> None:
        self.jobs, self.method, self.output, self.worker, self.device = jobs, method, output, worker, device
        super().__init__([])

    def compose(self) -> None:
        reconstructor = SeriesReconstructor(self, self.method, self.output, self.worker, self.device)
        self.add_flow(ScanSource(self, self.jobs), reconstructor)


def deploy(source: Path, output: Path, method: Method, protocol: str | None = None, device: Device = None) -> None:
    device = choose_device(device)
    if not (jobs := find_jobs(source, method, protocol)):
        raise InputError(f"{source} holds no scan file and no CT series other than sparsect's own.")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, *STOP_SIGNALS)}
    app = SparsectApp(jobs, method, output, worker := Worker(), device)
    running = app.run_async()
    running.add_done_callback(lambda _: worker.started.set())
    try:
        worker.started.wait()
        # Holoscan has just put in handlers that end the process as it stands, which would leave a draft behind.
        for number, handler in handlers.items():
            signal.signal(number, handler)
        running.result()
    finally:
        worker.stop()
        app.shutdown_async_executor()
    if worker.faults:
        raise worker.faults[0]


if __name__ == "__main__":
    # As a packaged app, which is told its folders by the SDK's arguments or environment.
    context = Application.init_app_context(None)
    logging.getLogger("sparsect").propagate = False  # or the SDK's log would repeat each warning
    show_notes()
    unwind_on_signals()
    with one_line_errors():
        chosen = load_method(os.environ.get("SPARSECT_METHOD"), os.environ.get("SPARSECT_WEIGHTS"))
        protocol, device = os.environ.get("SPARSECT_PROTOCOL"), os.environ.get("SPARSECT_DEVICE")
        deploy(Path(context.input_path), Path(context.output_path), chosen, protocol, device)
