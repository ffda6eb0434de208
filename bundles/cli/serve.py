from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from sparsect.errors import InputError

from .options import METHOD_HELP, PROTOCOL_HELP, STRENGTH_HELP, Device, Weights

app = Typer(help="Run the MONAI Label server or the MONAI Deploy app.", no_args_is_help=True, rich_markup_mode=None)


def _require(package: str, target: str) -> None:
    if not find_spec(package):
        raise InputError(f"This app needs an environment of its own, which `make {target}` sets up in a clone.")


@app.command()
def label(
    studies: Annotated[Path, Argument(help="The datastore: a folder of NIfTI images.", exists=True, file_okay=False)],
    host: Annotated[
        str, Option(help="There is no login, so widen this only behind a proxy that has one.")
    ] = "127.0.0.1",
    port: int = 8000,
    device: Device = None,
) -> None:
    """Serve all bundles through MONAI Label's REST API."""
    _require("monailabel", "label STUDIES=...")
    from ..serving.label_server import serve

    serve(studies, host, port, device)


@app.command()
def deploy(
    source: Annotated[Path, Argument(help="A DICOM study or a scan file, or a folder with either.")],
    output: Annotated[Path, Argument(help="The folder that gets a derived series for each.")],
    method: Annotated[str | None, Option(help=METHOD_HELP)] = None,
    weights: Weights = None,
    protocol: Annotated[str | None, Option(help=f"To simulate from images: {PROTOCOL_HELP}")] = None,
    strength: Annotated[float | None, Option(help=f"To restore images: {STRENGTH_HELP}")] = None,
    device: Device = None,
) -> None:
    """Run the MONAI Deploy app once. It restores CT series, unless --method or --protocol asks for a simulated scan."""
    _require("holoscan", "deploy INPUT=... OUTPUT=...")
    from ..serving.deploy_app import deploy as run_app
    from ..serving.deploy_plan import Plan

    run_app(source, output, Plan.of(method, weights, protocol, strength, device))
