"""Times each interface, plain against fast inference, and the cascade against SIRT. Run it on a quiet machine."""

import argparse
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import requests
import torch
from memory import repeated, usage, write_raw_scan
from peers import astra_operator

import sparsect
import sparsect_bundles
from lsaae_bundle import LSAAE
from sparsect.quality.metrics import psnr
from sparsect.simulation import benchmark_truth
from sparsect_bundles.methods import DEFAULT_PROTOCOLS, load_method, packaged_bundle

ROOT = Path(__file__).parents[1]
OUTPUTS = ("out.nii", "out.nii.gz", "out.tif", "out.zarr", "dicom")
IN_PYTHON = "import sparsect_bundles as b; b.reconstruct_to('{}', b.prepare('{}', '{}'), overwrite=True)"


def seconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def command(environment: str | None, *arguments: Any) -> None:
    python = ROOT / f".venv-{environment}/bin/python" if environment else sys.executable
    subprocess.run([python, "-m", *map(str, arguments)], check=True, capture_output=True)


@contextmanager
def label_server(studies: Path) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [
        ROOT / ".venv-label/bin/python",
        "-m",
        "sparsect_bundles.cli",
        "serve",
        "label",
        studies,
        "--port",
        str(port),
    ]
    with subprocess.Popen(launch, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr and any("Uvicorn running" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def interfaces(volume: sparsect.Volume, name: str, counts: list[int], folder: Path) -> None:
    scan, method = sparsect.simulate(volume, DEFAULT_PROTOCOLS[name], benchmark=True), load_method(name)
    config = packaged_bundle(name) / "configs/inference.json"
    (folder / "studies").mkdir()
    with label_server(folder / "studies") as address:

        def label(path: Path, _: Path) -> None:
            with path.open("rb") as file:
                requests.post(
                    f"{address}/infer/{name}_reconstruct_scan?output=image", files={"file": file}
                ).raise_for_status()

        ways: dict[str, Callable[[Path, Path], Any]] = {
            "Python": lambda path, _: sparsect_bundles.reconstruct(sparsect.read_scan(path), method),
            "Command line": lambda path, out: command(
                None, "sparsect_bundles.cli", "reconstruct", path, f"{out}.nii.gz", "--method", name
            ),
            "`monai.bundle`": lambda path, out: command(
                None,
                "monai.bundle",
                "run",
                "inference",
                "--config_file",
                config,
                "--dataset_dir",
                path,
                "--output_dir",
                out,
            ),
            "Label": label,
            "Deploy": lambda path, out: command(
                "deploy", "sparsect_bundles.cli", "serve", "deploy", path, out, "--method", name
            ),
        }
        for count in counts:
            stack = scan.sinogram[np.arange(count) % len(scan.sinogram)]
            sparsect.write_scan(folder / f"{count}.npz", replace(scan, stack=stack, placement=None))
        for way in "Python", "Label":
            ways[way](folder / f"{counts[0]}.npz", folder)
        for number, (way, call) in enumerate(ways.items()):
            times = [
                seconds(partial(call, folder / f"{count}.npz", folder / f"out-{number}-{count}")) for count in counts
            ]
            each = (times[-1] - times[0]) / (counts[-1] - counts[0])
            print(
                f"| {name} | {way} | {' | '.join(f'{value:.2f}' for value in times)} | {each * 1e3:.0f} |", flush=True
            )


def cpu_seconds(volume: sparsect.Volume, slices: int, folder: Path) -> None:
    """Whole processes, from their start: fbp on each kind of scan and to each format, and the cascade on one slice."""

    def row(scan: str, method: str, output: str, both: bool = True) -> None:
        options = f"reconstruct {scan} {output} --method {method} --overwrite"
        ways = {"command line": ["-m", "sparsect_bundles.cli", *options.split()]}
        if both:
            ways["Python"] = ["-c", IN_PYTHON.format(output, scan, method)]
        if method in DEFAULT_PROTOCOLS:
            config = packaged_bundle(method) / "configs/inference.json"
            settings = f"--dataset_dir {scan} --output_dir bundle".split()
            ways["monai.bundle"] = ["-m", "monai.bundle", "run", "inference", "--config_file", str(config), *settings]
        times = ", ".join(f"{way} {usage(folder, *arguments)[0]:.2f}" for way, arguments in ways.items())
        print(f"{method}, {scan} to {output}: {times}", flush=True)

    one, every = volume.part(0, 1), max(volume.shape[1:]) // 256
    coarse = replace(one, stack=one.hu[:, ::every, ::every], spacing_mm=(one.spacing_mm[0] * every,) * 2)
    coarse = replace(coarse, placement=sparsect.Placement.regular(1, coarse.spacing_mm[0]))
    scan = sparsect.simulate(one, benchmark=True)
    for count in 1, slices:
        sparsect.write_scan(
            folder / f"2d-{count}.npz", replace(scan, stack=scan.sinogram.repeat(count, 0), placement=None)
        )
        sparsect.write_scan(folder / f"3d-{count}.npz", sparsect.simulate(repeated(coarse, count), "cone60"))
        write_raw_scan(folder / f"raw-{count}.h5", count, 360, 512)
    for name in "2d-{}.npz", "3d-{}.npz", "raw-{}.h5":
        usage(folder, "-c", IN_PYTHON.format(OUTPUTS[0], name.format(1), "fbp"))  # compiles
        for count in 1, slices:
            row(name.format(count), "fbp", OUTPUTS[0])
    for output in OUTPUTS[1:]:
        for count in 1, slices:
            row(f"2d-{count}.npz", "fbp", output, both=False)
    row("2d-1.npz", "cascade", OUTPUTS[1])


@torch.no_grad()
def plain_lsaae(network: LSAAE, scan: sparsect.Scan) -> np.ndarray:
    """Each window on its own, as in training."""
    images = network.first_images(torch.tensor(scan.sinogram), scan.geometry, scan.mu_water)
    restored = torch.cat([network(images[None, window]) for window in network.windows(range(len(images)), len(images))])
    return (restored[:, 0].clamp(min=0) * 4096 - 1000).numpy()


def against_plain(volume: sparsect.Volume, name: str) -> None:
    scan, fast = sparsect.simulate(volume, DEFAULT_PROTOCOLS[name], benchmark=True), load_method(name)
    scan, truth = replace(scan, stack=scan.sinogram), benchmark_truth(torch.tensor(volume.hu))
    plain = type(fast).load(packaged_bundle(name) / "models/model.pt").eval()
    plain.reduced_precision = False
    results = []
    for network in plain, fast:

        def run(part: sparsect.Scan, network: Any = network) -> np.ndarray:
            slow = network is plain and name == "lsaae"
            return plain_lsaae(network, part) if slow else sparsect_bundles.reconstruct(part, network).hu

        run(replace(scan, stack=scan.sinogram[:2], placement=None))
        started, images = time.perf_counter(), run(scan)
        results.append(((time.perf_counter() - started) / len(images), psnr(torch.tensor(images), truth).mean().item()))
    (slow_s, slow_db), (fast_s, fast_db) = results
    print(
        f"{name}: plain {slow_s:.3f} s at {slow_db:.3f} dB, "
        f"fast {fast_s:.3f} s at {fast_db:.3f} dB, {slow_s / fast_s:.1f}×"
    )
    if name == "cascade":
        unit = scan.geometry.in_pixels()
        sirt = seconds(lambda: astra_operator(unit).reconstruct("SIRT", scan.sinogram[0], 100))
        print(f"ASTRA's SIRT, 100 iterations: {sirt:.2f} s, {sirt / fast_s:.0f}× the cascade's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="a CT volume of 512² slices, repeated as needed")
    parser.add_argument("--methods", nargs="+", default=list(DEFAULT_PROTOCOLS))
    parser.add_argument("--slices", nargs="*", type=int, default=[1, 16, 300], help="none skips the interfaces")
    parser.add_argument("--cpu", action="store_true", help="only CPU seconds, by kind of scan and output format")
    options = parser.parse_args()
    source = sparsect.read_volume(options.image)
    if options.cpu:
        with TemporaryDirectory() as scratch:
            cpu_seconds(source, max(options.slices), Path(scratch))
        sys.exit()
    print(f"--help: {min(seconds(partial(command, None, 'sparsect_bundles.cli', '--help')) for _ in range(3)):.2f} s")
    for chosen in options.methods:
        against_plain(source, chosen)
        with TemporaryDirectory() as scratch:
            if options.slices:
                interfaces(source, chosen, options.slices, Path(scratch))
