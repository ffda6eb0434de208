"""Compiles every variant of the Triton kernels for an H100. It needs no GPU, but a process without the interpreter."""

from itertools import product

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from sparsect.geometry import make_geometry
from sparsect.operators.kernels.planar import gpu
from sparsect.operators.kernels.planar.tables import RayTables

FAN = {"source_origin_mm": 900, "source_detector_mm": 1000}
CASES = [
    ({}, torch.float32, 32),
    (FAN, torch.float32, 1),
    (FAN | {"detector": "arc"}, torch.float32, 5),
    (FAN, torch.float64, 2),
]

for (beam, dtype, slices), radius, to_image in product(CASES, [None, 20.0], [False, True]):
    tables = RayTables(make_geometry(angles_deg=[0, 30], bins=64, bin_mm=1, **beam), radius)
    values, kernel = torch.zeros(slices, 2, 2, dtype=dtype), gpu.backproject_kernel if to_image else gpu.project_kernel
    arguments = dict(zip(kernel.arg_names, gpu.launch_arguments(values, values, tables, to_image), strict=True))
    constants = {name: value for name, value in arguments.items() if name.isupper()}
    signature = {name: "constexpr" if name in constants else mangle_type(value) for name, value in arguments.items()}
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"] and "atom." not in compiled.asm["ptx"]
    print("compiled")
