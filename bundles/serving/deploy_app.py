"""A MONAI Deploy app: a DICOM study or a scan file in, a derived CT series out."""

import ctypes
import logging
import os
import resource
import signal
import sys
import threading
import time
from dataclasses import dataclass, field
from importlib.metadata import files
from pathlib import Path
from typing import Any

# Holoscan links against the CUDA runtime even without a GPU, and wants a 32 MB stack.
ctypes.CDLL(next(str(file.locate()) for file in files("nvidia-cuda-runtime") or () if "libcudart.so" in file.name))
resource.setrlimit(resource.RLIMIT_STACK, (2**25, resource.getrlimit(resource.RLIMIT_STACK)[1]))
os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "WARN")

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator

from sparsect import InputError

from ..console import STOP_SIGNALS, one_line_errors, show_notes, unwind_on_signals
from .deploy_plan import Job, Plan

STOP_INTERVAL = 0.5  # seconds


class JobSource(Operator):
    """Emits the jobs. Their inputs are read a slab at a time later, where the SDK's loader would hold whole volumes."""

    def __init__(self, fragment: Any, jobs: list[Job]) -> None:
        self.jobs = iter(jobs)
        super().__init__(fragment, CountCondition(fragment, len(jobs)), name="jobs")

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
        # A finaliser that happens to be running swallows the exception, so it is sent until the thread is unwinding.
        while thread := self.thread:
            if sys._current_exceptions().get(thread) is None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
            time.sleep(STOP_INTERVAL)


class SeriesWriter(Operator):
    """Writes each job's images to a folder of their own."""

    def __init__(self, fragment: Any, output: Path, worker: Worker) -> None:
        self.output, self.worker = output, worker
        super().__init__(fragment, name="write")

    def setup(self, spec: Any) -> None:
        spec.input("job")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        job = op_input.receive("job")
        try:
            self.worker.thread = threading.get_ident()
            self.worker.started.set()
            if not self.worker.stopped:
                job(self.output)
        except BaseException as fault:  # raised again outside, where it is not buried in Holoscan's log
            self.worker.faults.append(fault)
        finally:
            self.worker.thread = 0


class SparsectApp(Application):
    def __init__(self, jobs: list[Job], output: Path, worker: Worker) -> None:
        self.jobs, self.output, self.worker = jobs, output, worker
        super().__init__([])

    def compose(self) -> None:
        self.add_flow(JobSource(self, self.jobs), SeriesWriter(self, self.output, self.worker))


def deploy(source: Path, output: Path, plan: Plan) -> None:
    if not (jobs := plan.jobs(source)):
        raise InputError(f"{source} holds no scan file and no CT series other than sparsect's own.")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, *STOP_SIGNALS)}
    app = SparsectApp(jobs, output, worker := Worker())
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
        deploy(Path(context.input_path), Path(context.output_path), Plan.from_environment())
