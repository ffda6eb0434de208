"""Where a workflow's network comes from."""

from pathlib import Path
from typing import Any

import torch

from sparsect import Network
from sparsect.files.checkpoint import read_checkpoint

from ..console import say


def untrained_network(blueprint: Network, weights: str | None, seed: int, device: Any) -> Network:
    """The network to train: freshly seeded, or starting from `weights`."""
    torch.manual_seed(seed)
    network = type(blueprint)(**blueprint.settings)
    if weights:
        network.load_weights(read_checkpoint(weights), weights)
    return network.to(device).channels_last()


def trained_network(
    blueprint: Network, weights: str | None, output_dir: str | None, bundle_root: str, device: Any
) -> Network:
    """The network in `weights`, or else the one trained into `output_dir`, or else the bundle's own."""
    trained = Path(str(output_dir), "model.pt")
    path = (
        Path(weights)
        if weights
        else trained
        if output_dir and trained.exists()
        else Path(bundle_root, "models/model.pt")
    )
    network = type(blueprint).load(path)
    say(f"Weights: {path}")
    return network.to(device)
