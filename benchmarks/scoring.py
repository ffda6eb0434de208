"""What the quality benchmarks share: the data folder's scans, and their mean PSNR."""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import sparsect
from sparsect import Method, Scan, Volume
from sparsect.quality.metrics import psnr
from sparsect.simulation import benchmark_truth, get_protocol
from sparsect_bundles import reconstruct

Case = tuple[Scan, Tensor]
BLURS = (0, 0.5, 0.7, 1, 1.4, 2, 3)  # in pixels; FBP gets the best one for each scan


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder with val/, test/, sinograms/ and measured/")
    parser.add_argument("--part", default="test", help="val for any tuning")
    parser.add_argument("--slices", type=int, help="only this many from the middle of each volume")
    parser.add_argument("--weights", type=Path, help="in place of the shipped ones")
    return parser


def volumes(options: argparse.Namespace) -> Iterator[tuple[str, Volume]]:
    for folder in sorted((options.data / options.part).iterdir()):
        volume = sparsect.read_volume(folder)
        count = min(options.slices or volume.shape[0], volume.shape[0])
        start = (volume.shape[0] - count) // 2
        yield folder.name, volume.part(start, start + count)


def case(volume: Volume, protocol: Any) -> Case:
    scan = sparsect.simulate(volume, protocol, benchmark=True)
    return replace(scan, stack=scan.sinogram), benchmark_truth(torch.tensor(volume.hu))


def resized(volume: Volume, size: int) -> Volume:
    small = torch.nn.functional.interpolate(
        torch.tensor(volume.hu).clamp(min=-1000)[None], size, mode="bicubic", antialias=True
    )
    return replace(volume, stack=small[0].numpy(), spacing_mm=(volume.spacing_mm[0] * volume.shape[1] / size,) * 2)


def cases(options: argparse.Namespace, protocol: str) -> Iterator[Case]:
    """ASTRA's sinograms where the folder has them, and otherwise ones from the finer grid. fan64 is at 384²."""
    for name, volume in volumes(options):
        scan, truth = case(resized(volume, 384) if protocol == "fan64" else volume, protocol)
        stored = options.data / f"sinograms/{name}.npz"
        if protocol.startswith("sparse") and stored.exists() and not options.slices:
            scan = sparsect.read_scan(stored).with_views(get_protocol(protocol).views)
        yield scan, truth


def mean_psnr(method: Method, scored: Iterable[Case]) -> float:
    return float(
        np.concatenate(
            [psnr(torch.tensor(reconstruct(scan, method, fall_back=False).hu), truth) for scan, truth in scored]
        ).mean()
    )
