"""Peak memory and time of `simulate` and `reconstruct` on long volumes of 512²."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import sparsect
from sparsect.stack import LazyStack

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", type=Path, help="a CT volume of 512² slices, repeated as needed")
parser.add_argument("--slices", nargs="+", type=int, default=[200, 2000])
parser.add_argument("--method", default="fbp")
options = parser.parse_args()
source = sparsect.read_volume(options.image)

for count in options.slices:
    with TemporaryDirectory() as scratch:
        stack = LazyStack(
            (count, *source.shape[1:]), lambda low, high: source.hu[np.arange(low, high) % len(source.hu)]
        )
        sparsect.write_volume(
            Path(scratch, "ct"), sparsect.Volume(stack, source.spacing_mm, sparsect.Placement.regular(count, 1))
        )
        for arguments in "simulate ct scan.npz", f"reconstruct scan.npz out.nii.gz --method {options.method}":
            started = time.perf_counter()
            child = subprocess.Popen([sys.executable, "-m", "sparsect_bundles.cli", *arguments.split()], cwd=scratch)
            _, status, usage = os.wait4(child.pid, 0)
            assert not status
            print(
                f"{count} slices, {arguments}: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"
            )
