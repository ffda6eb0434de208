"""Compiles every variant of the Triton kernels for an H100. It needs no GPU, but a process without the interpreter."""

from itertools import product

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from sparsect.geometry import make_geometry
from sparsect.operators.cone_fbp import Feldkamp
from sparsect.operators.helical_fbp import WeightedFbp
from sparsect.operators.kernels.cone import gpu as cone_gpu
from sparsect.operators.kernels.planar import gpu
from sparsect.operators.kernels.planar.tables import RayTables

FAN = {"source_origin_mm": 900, "source_detector_mm": 1000}
CASES = [
    ({}, torch.float32, 32),
    (FAN, torch.float32, 1),
    (FAN | {"detector": "arc"}, torch.float32, 5),
    (FAN, torch.float64, 2),
]

CONE = FAN | {"angles_deg": range(0, 720, 30), "bins": 64, "bin_mm": 1, "detector_rows": 8, "row_mm": 1}
CONE_CASES = [({}, torch.float32), ({"detector": "arc"}, torch.float32), ({}, torch.float64)]


def compile_kernel(kernel, values):
    arguments = dict(zip(kernel.arg_names, values, strict=True))
    constants = {name: value for name, value in arguments.items() if name.isupper()}
    signature = {name: "constexpr" if name in constants else mangle_type(value) for name, value in arguments.items()}
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"] and "atom." not in compiled.asm["ptx"]
    print("compiled")


for (beam, dtype, slices), radius, to_image in product(CASES, [None, 20.0], [False, True]):
    tables = RayTables(make_geometry(angles_deg=[0, 30], bins=64, bin_mm=1, **beam), radius)
    values, kernel = torch.zeros(slices, 2, 2, dtype=dtype), gpu.backproject_kernel if to_image else gpu.project_kernel
    compile_kernel(kernel, gpu.launch_arguments(values, values, tables, to_image))

for (beam, dtype), adjoint in product(CONE_CASES, [False, True]):
    circle = Feldkamp(make_geometry(**CONE, **beam))._tables
    helix = WeightedFbp(make_geometry(**CONE, **beam, source_z_mm=torch.linspace(-6, 6, 24)).helix)._tables
    columns = torch.zeros(4, 4, 48, dtype=dtype)
    for launch, tables in (cone_gpu.joseph_launch, circle), (cone_gpu.fbp_launch, circle), (cone_gpu.fbp_launch, helix):
        kernel, _, arguments = launch(columns, columns, tables, adjoint)
        compile_kernel(kernel, arguments)
