"""A MONAI Label app that serves the bundles. `label_server.py` puts it behind Label's REST API."""

import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

# MONAI Label imports this for DICOM-SEG export alone, and it does not work beside pydicom 3.
sys.modules.setdefault("pydicom_seg", ModuleType("pydicom_seg"))

from monailabel.config import settings
from monailabel.datastore.local import LocalDatastore
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.utils.app import apps

import sparsect
from sparsect.devices import Device
from sparsect.errors import InputError, unknown_name
from sparsect.files.raw import is_scan

from ..methods import BUNDLES, DEFAULT_PROTOCOLS, RESTORE, load_method, prepare, reconstruct_to
from ..restoration import load_restorer, prepare_restore, restore_to

EXTENSIONS = (".nii.gz", ".nii")
# Label's own clients send these with every request.
CLIENT_PARAMETERS = {"result_extension": EXTENSIONS[0], "result_dtype": "", "result_compress": False, "client_id": ""}
TYPE_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
cached_method, cached_restorer = cache(load_method), cache(load_restorer)


class Task(InferTask):
    """It writes its own float32 file, since MONAI Label's writer would cast HU to the viewer's `result_dtype`."""

    def __init__(self, description: str, options: dict[str, Any], device: Device) -> None:
        self.device = device
        super().__init__(InferType.OTHERS, None, 3, f"{description} Research use only.", options)

    def is_valid(self) -> bool:
        return True

    def _parameters(self, given: dict[str, Any]) -> dict[str, Any]:
        defaults = self.config() | CLIENT_PARAMETERS
        for name, value in given.items():
            if name not in defaults:
                raise unknown_name("parameter", name, defaults)
            # JSON has one kind of number, and clients write 1.0 as 1.
            if type(value) is not type(defaults[name]) and (type(value), type(defaults[name])) != (int, float):
                raise InputError(f"{name} must be {TYPE_NAMES[type(defaults[name])]}.")
        parameters = defaults | given
        if parameters["result_extension"] not in EXTENSIONS:
            raise unknown_name("result_extension", parameters["result_extension"], EXTENSIONS)
        return parameters

    def write(self, source: Path, output: Path, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return what the reply says about the result."""
        raise NotImplementedError

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        started, parameters = time.perf_counter(), self._parameters(request["params"])
        output = Path(tempfile.gettempdir(), uuid4().hex + parameters["result_extension"])
        facts = self.write(request["image"], output, parameters)
        return str(output), facts | {"seconds": time.perf_counter() - started}


class ReconstructionTask(Task):
    def __init__(self, method: str, simulates: bool, device: Device) -> None:
        self.method, self.simulates = method, simulates
        source = "a scan that it simulates from a CT image" if simulates else "an uploaded scan file"
        options = {"protocol": DEFAULT_PROTOCOLS[method], "seed": 0} if simulates else {}
        super().__init__(f"Reconstructs {source} with {method}.", options, device)

    def _scan(self, path: Path, parameters: dict[str, Any]) -> sparsect.Scan:
        if is_scan(path) == self.simulates:
            fitting = "reconstruct_scan" if self.simulates else "simulate_from_image"
            raise InputError(f"This model does not take that kind of file; try {self.method}_{fitting}.")
        if not self.simulates:
            return sparsect.read_scan(path)
        return sparsect.simulate(sparsect.read_volume(path), parameters["protocol"], parameters["seed"])

    def write(self, source: Path, output: Path, parameters: dict[str, Any]) -> dict[str, Any]:
        job = prepare(self._scan(source, parameters), cached_method(self.method), device=self.device)
        reconstruct_to(output, job)
        facts = {"description": job.volume().description, "unit": job.scan.unit, "residual": job.residual}
        return facts | {"notes": list(job.scan.notes), "warnings": job.warnings}


class RestorationTask(Task):
    def __init__(self, device: Device) -> None:
        super().__init__("Takes noise and streaks out of a CT image.", {"strength": 1.0}, device)

    def write(self, source: Path, output: Path, parameters: dict[str, Any]) -> dict[str, Any]:
        job = prepare_restore(source, parameters["strength"], cached_restorer(), device=self.device)
        restore_to(output, job)
        return {"description": job.volume().description, "unit": "HU", "notes": [job.summary()], "warnings": []}


class SparsectApp(MONAILabelApp):
    def __init__(self, scratch: str, studies: Path, device: Device = None) -> None:
        self.device = device
        settings.MONAI_LABEL_APP_DIR, settings.MONAI_LABEL_STUDIES = scratch, str(studies.resolve())
        settings.MONAI_LABEL_SESSIONS = False
        super().__init__(scratch, settings.MONAI_LABEL_STUDIES, {}, "sparsect", version=sparsect.__version__)
        apps[scratch + self.studies] = self  # where Label's endpoints look for their app

    def init_datastore(self) -> LocalDatastore:
        """Its index, lock and label folders go to the scratch folder, so the studies are only ever read."""
        return LocalDatastore(self.app_dir, self.studies, extensions=settings.MONAI_LABEL_DATASTORE_FILE_EXT)

    def init_infers(self) -> dict[str, InferTask]:
        kinds = {"reconstruct_scan": False, "simulate_from_image": True}
        return {RESTORE: RestorationTask(self.device)} | {
            f"{method}_{kind}": ReconstructionTask(method, simulates, self.device)
            for method in BUNDLES
            for kind, simulates in kinds.items()
        }

    def image_path(self, name: str) -> Path:
        if name not in self.datastore().list_images():
            raise InputError(f"The datastore has no image {name!r}.")
        return Path(self.datastore().get_image_uri(name))

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        if request["model"] not in self._infers:
            raise unknown_name("model", request["model"], self._infers)
        file, facts = self._infers[request["model"]](request)
        return {"file": file, "params": facts}
