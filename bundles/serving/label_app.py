"""A MONAI Label app that serves the three bundles over its REST API."""

import os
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

import uvicorn
from fastapi import FastAPI, HTTPException
from monailabel.config import settings
from monailabel.endpoints import datastore, infer, info
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.utils.app import apps
from starlette.middleware.trustedhost import TrustedHostMiddleware

import sparsect
from sparsect.errors import InputError, unknown_name
from sparsect.files.scans import is_scan

from ..methods import BUNDLES, DEFAULT_PROTOCOLS, load_method, prepare, reconstruct_to

LOOPBACK = ["127.0.0.1", "localhost"]
cached_method = cache(load_method)


class ReconstructionTask(InferTask):
    """It writes its own float32 file, since MONAI Label's writer would cast HU to the viewer's `result_dtype`."""

    def __init__(self, method: str, simulates: bool) -> None:
        self.method, self.simulates = method, simulates
        source = "a scan that it simulates from a CT image" if simulates else "an uploaded scan file"
        options = {"protocol": DEFAULT_PROTOCOLS[method], "seed": 0} if simulates else {}
        super().__init__(InferType.OTHERS, None, 3, f"Reconstructs {source} with {method}. Research use only.", options)

    def is_valid(self) -> bool:
        return True

    def _scan(self, path: Path, request: dict[str, Any]) -> sparsect.Scan:
        if is_scan(path) == self.simulates:
            fitting = "reconstruct_scan" if self.simulates else "simulate_from_image"
            raise InputError(f"This model does not take that kind of file; try {self.method}_{fitting}.")
        if not self.simulates:
            return sparsect.read_scan(path)
        protocol, seed = (request.get(name, default) for name, default in self.config().items())
        if not isinstance(seed, int):
            raise InputError("seed must be a whole number.")
        return sparsect.simulate(sparsect.read_volume(path), str(protocol), seed)

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        started = time.perf_counter()
        job = prepare(self._scan(request["image"], request), cached_method(self.method))
        output = Path(
            tempfile.gettempdir(), f"{uuid4().hex}{'.nii' if request.get('result_extension') == '.nii' else '.nii.gz'}"
        )
        reconstruct_to(output, job)
        facts = {"description": job.volume().description, "unit": job.scan.unit, "residual": job.residual}
        return str(output), facts | {"seconds": time.perf_counter() - started}


class SparsectApp(MONAILabelApp):
    def init_infers(self) -> dict[str, InferTask]:
        kinds = {"reconstruct_scan": False, "simulate_from_image": True}
        return {
            f"{method}_{kind}": ReconstructionTask(method, simulates)
            for method in BUNDLES
            for kind, simulates in kinds.items()
        }

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        # A request can name any path on the server, so only uploads and the datastore's images are taken.
        named, model = str(request.get("image")), str(request.get("model"))
        path = Path(named).resolve()
        uploaded = (
            path.parent == Path(tempfile.gettempdir()).resolve() and path.name.startswith("tmp") and path.is_file()
        )
        try:
            if model not in self._infers:
                raise unknown_name("model", model, self._infers)
            if not uploaded and named not in self.datastore().list_images():
                raise InputError(f"The datastore has no image {named!r}.")
            source = path if uploaded else Path(self.datastore().get_image_uri(named))
            file, facts = self._infers[model](request | {"image": source})
        except InputError as fault:
            raise HTTPException(400, str(fault).replace(named, "The upload") if uploaded else str(fault)) from None
        finally:
            if uploaded:
                path.unlink()
        return {"file": file, "params": facts}


def serve(studies: Path, host: str, port: int) -> None:
    """Run MONAI Label's info, infer and datastore endpoints. Its others, a proxy among them, are left out."""
    with tempfile.TemporaryDirectory(prefix="sparsect-label-") as scratch:
        tempfile.tempdir = os.environ["TMPDIR"] = scratch
        settings.MONAI_LABEL_APP_DIR, settings.MONAI_LABEL_STUDIES = scratch, str(studies.resolve())
        settings.MONAI_LABEL_SESSIONS = False
        app = SparsectApp(scratch, settings.MONAI_LABEL_STUDIES, {}, "sparsect", version=sparsect.__version__)
        apps[f"{scratch}{settings.MONAI_LABEL_STUDIES}"] = app
        server = FastAPI(title="sparsect")
        for endpoints in info, infer, datastore:
            server.include_router(endpoints.router)
        if host in LOOPBACK:
            # Keeps web pages from reaching the images through a name that they point at this machine.
            server.add_middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK)
        uvicorn.run(server, host=host, port=port, access_log=False)
