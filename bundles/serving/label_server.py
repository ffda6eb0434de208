"""MONAI Label's REST API for the app: `info`, `infer` and a read-only `datastore`."""

import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from .label_app import SparsectApp  # first, since it makes MONAI Label importable

# isort: split
import uvicorn
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Form, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from monailabel.endpoints import datastore, info
from monailabel.endpoints.infer import send_response
from monailabel.interfaces.utils.app import app_instance
from starlette.middleware.trustedhost import TrustedHostMiddleware

from sparsect.devices import Device, choose_device
from sparsect.errors import InputError, unknown_name

from ..console import OUT_OF_MEMORY, explain

LOOPBACK = ["127.0.0.1", "localhost"]
WARNINGS_HEADER = "Sparsect-Warnings"
FORM_TYPES = ("multipart/form-data", "application/x-www-form-urlencoded")
SUFFIX = re.compile(r"(\.nii)?\.\w{1,8}$", re.IGNORECASE)

# Label's own infer endpoint lets `params` name any file on the server, and answers bad input with 500.
router = APIRouter()
router.get("/datastore/")(datastore.datastore)
router.get("/datastore/image/info")(datastore.get_image_info)


@router.get("/datastore/image")
@router.head("/datastore/image")
def download(image: str) -> Response:
    return datastore.download_image(image)


def _json_object(text: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as fault:
        raise InputError(f"params is not JSON: {fault}") from None
    if not isinstance(parsed, dict):
        raise InputError('params must be a JSON object, such as {"seed": 1}.')
    return parsed


def _saved(upload: UploadFile, folder: str) -> Path:
    """Of the client's name for it, only the ending is used."""
    suffix = SUFFIX.search(upload.filename or "")
    with (path := Path(folder, f"upload{suffix[0] if suffix else ''}")).open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path


@router.post("/infer/{model}", response_model=None)
async def infer(
    model: str,
    tasks: BackgroundTasks,
    image: str = "",
    output: Literal["image", "json", "all"] = "all",
    params: Annotated[str, Form()] = "{}",
    file: UploadFile | None = None,
) -> Response:
    """Run a model on an uploaded file, or an image in the datastore."""
    # Nothing here awaits, so requests run one after another.
    app = app_instance()
    if not file and not image:
        raise InputError("Upload a `file`, or name an `image` in the datastore.")
    with tempfile.TemporaryDirectory() as folder:
        source = _saved(file, folder) if file else app.image_path(image)
        try:
            result = app.infer({"model": model, "image": source, "params": _json_object(params)})
        except InputError as fault:
            raise InputError(str(fault).replace(str(source), "The upload" if file else image)) from fault.__cause__
    reply = send_response(app.datastore(), result, output, tasks)
    response = reply if isinstance(reply, Response) else JSONResponse(reply)
    if warnings := result["params"]["warnings"]:
        response.headers[WARNINGS_HEADER] = json.dumps(warnings)
    return response


async def _check_names(request: Request) -> None:
    """FastAPI would run as if a misspelt name had not been given."""
    declared = request.scope["route"].dependant
    for kind, given, fields in (
        ("query parameter", request.query_params, declared.query_params),
        ("form field", await request.form(), declared.body_params),
    ):
        known = [field.alias for field in fields]
        for name in given.keys() - known:
            raise unknown_name(kind, name, known) if known else InputError(f"This endpoint takes no {kind} {name!r}.")
    if not request.headers.get("content-type", FORM_TYPES[0]).lower().startswith(FORM_TYPES) and await request.body():
        raise InputError("Send parameters as JSON in the form field `params`.")


async def _refresh_datastore() -> None:
    app_instance().datastore().refresh()


def _refusal(status: int, cause: str) -> Response:
    return Response(json.dumps({"detail": cause}), status, media_type="application/json")


async def _guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    # A browser lets any page post a form to this machine, and says which page it was.
    if (origin := request.headers.get("origin")) is not None and origin.partition("://")[2] != request.url.netloc:
        return _refusal(403, "Requests from web pages of another origin are refused.")
    try:
        return await proceed(request)
    except Exception as fault:
        if explain(fault) == OUT_OF_MEMORY:
            return _refusal(507, OUT_OF_MEMORY)
        if isinstance(fault, InputError):
            return _refusal(400, str(fault))
        raise


def _invalid(request: Request, fault: Any) -> Response:
    return _refusal(400, " ".join(f"{error['loc'][-1]}: {error['msg']}." for error in fault.errors()))


def serve(studies: Path, host: str, port: int, device: Device = None) -> None:
    """Label's other endpoints are left out: those that write or delete, and a proxy."""
    with tempfile.TemporaryDirectory(prefix="sparsect-label-") as scratch:
        tempfile.tempdir = os.environ["TMPDIR"] = scratch
        SparsectApp(scratch, studies, choose_device(device))
        server = FastAPI(title="sparsect", dependencies=[Depends(_check_names), Depends(_refresh_datastore)])
        for routes in info.router, router:
            server.include_router(routes)
        server.add_exception_handler(RequestValidationError, _invalid)
        server.middleware("http")(_guard)
        if host in LOOPBACK:
            # Keeps web pages from reaching the images through a name that they point at this machine.
            server.add_middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            # uvicorn takes an exit in the midst of a request for a fault in that request, and goes on.
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
        uvicorn.run(server, host=host, port=port, access_log=False)
