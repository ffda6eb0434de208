"""Tests every GPU kernel against the CPU, then times both. It ends with an error if one differs or there is no GPU."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from timing import planar_scan, seconds
from torch import Tensor

import sparsect
from sparsect import ConeBeam, Geometry
from sparsect.operators import back_ends
from sparsect.operators.planar import PlanarOperators

TOLERANCE = 1e-3  # relative L2 error; on white noise, float32's rounding of positions counts in full
GRIDDING_TOLERANCE = 5e-3  # where the CPU's FBP goes by way of the Fourier plane


def fbp_adjoint(images: Tensor, geometry: Geometry) -> Tensor:
    views = images.new_zeros(len(images), *geometry.data_shape, requires_grad=True)
    return torch.autograd.grad(sparsect.fbp(views, geometry), views, images)[0]


OPERATORS = sparsect.project, sparsect.backproject, sparsect.fbp, fbp_adjoint


def scans(size: int, views: int, cone_size: int, cone_views: int) -> dict[str, Geometry]:
    """One for each variant of the kernels."""
    scanner: dict[str, Any] = {"bins": cone_size + 2, "bin_mm": 1.5, "row_mm": 1.5, "pixel_mm": 1, "slice_mm": 1}
    scanner |= {"image_size": cone_size, "source_origin_mm": 3 * cone_size, "source_detector_mm": 4.5 * cone_size}
    turns, rows = np.arange(2 * cone_views) / cone_views, max(3, cone_size // 2)
    circle = ConeBeam(angles_deg=turns[:cone_views] * 360, detector_rows=cone_size, **scanner)
    helix = ConeBeam(angles_deg=turns * 360, source_z_mm=(turns - 1) * rows, detector_rows=rows, **scanner)
    return {
        "parallel": planar_scan("parallel", size, views),
        "flat fan": planar_scan("fan", size, views),
        "arc fan": planar_scan("fan", size, views, "arc"),
        "flat cone": circle,
        "arc cone": replace(circle, detector="arc"),
        "flat helix": helix,
        "arc helix": replace(helix, detector="arc"),
    }


def interpreted() -> AbstractContextManager[Any]:
    """CPU tensors go to the GPU's kernels."""
    load = back_ends._import
    return patch.object(back_ends, "_import", lambda family, _: load(family, True))


def check(name: str, geometry: Geometry, operator: Callable[..., Tensor], batch: int, rehearse: bool) -> bool:
    """Print one row, and say whether the results agree."""
    from_image = operator in (sparsect.project, fbp_adjoint)
    values = torch.randn(batch, *(geometry.shape if from_image else geometry.data_shape))
    on_cpu, on_gpu = (partial(operator, given, geometry) for given in (values, values if rehearse else values.cuda()))
    expected, cpu_seconds = on_cpu(), seconds(on_cpu)
    with interpreted() if rehearse else nullcontext():
        found, gpu_seconds = on_gpu().cpu(), seconds(on_gpu)
    filtered = operator in (sparsect.fbp, fbp_adjoint)
    gridded = filtered and not isinstance(geometry, ConeBeam) and PlanarOperators(geometry).uses_gridding
    error = float((found - expected).norm() / expected.norm())
    agrees = error < (GRIDDING_TOLERANCE if gridded else TOLERANCE)
    cells = name, "×".join(map(str, geometry.shape)), geometry.views, batch, operator.__name__, f"{error:.1e}"
    times = f"{cpu_seconds / batch * 1e3:.3g}", f"{gpu_seconds / batch * 1e3:.3g}", f"{cpu_seconds / gpu_seconds:.2g}×"
    print("|", " | ".join(map(str, (*cells, "ok" if agrees else "DIFFERS", *times))), "|", flush=True)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="without a GPU: tiny scans in Triton's interpreter")
    rehearse = parser.parse_args().rehearse
    if not (rehearse or torch.cuda.is_available()):
        sys.exit(
            f"No GPU: torch {torch.__version__} finds none, so nothing was checked. "
            "`make gpu-check ARGS=--rehearse` runs the kernels in Triton's interpreter."
        )
    if not find_spec("triton"):
        sys.exit("Triton is not installed, so nothing was checked. Without it CUDA tensors go through the CPU.")
    if rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
        chosen, slices = scans(8, 3, 3, 5), 2
    else:
        chosen, slices = scans(512, 180, 256, 180) | {"dense parallel": planar_scan("parallel", 2048, 1500)}, 16
    device = "Triton's interpreter, NOT a GPU," if rehearse else torch.cuda.get_device_name()
    print(f"{device} against {torch.get_num_threads()} CPU threads. Times are ms per slice or volume.\n")
    print(
        "| Beam | Size | Views | Batch | Operator | Error | Verdict | CPU | Triton | Speed-up |\n" + "|---" * 10 + "|"
    )
    torch.manual_seed(0)
    verdicts = [
        check(name, geometry, operator, batch, rehearse)
        for name, geometry in chosen.items()
        for batch in ([1] if isinstance(geometry, ConeBeam) else [1, slices])
        for operator in OPERATORS
    ]
    if not all(verdicts):
        sys.exit(f"\n{verdicts.count(False)} of {len(verdicts)} results differ from the CPU's.")
    print(f"\nAll {len(verdicts)} results agree with the CPU's.")


if __name__ == "__main__":
    main()
