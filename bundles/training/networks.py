"""Where a workflow's network comes from."""

import json
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from sparsect import InputError, Network
from sparsect.devices import choose_device
from sparsect.files.checkpoint import Checkpoint, read_checkpoint
from sparsect.files.faults import PathName, existing, reading
from sparsect.methods.network import FROM_CONFIG, StockNetwork

from ..config import running_parser, shipped_config
from ..console import say
from ..methods import ALL_BUNDLES, packaged_bundle


def require_method(network: Any) -> Network:
    if not isinstance(network, Network):
        raise InputError(
            f"network_def must be a sparsect.Network, which reconstructs scans, and {type(network).__name__} is none. "
            "A stock network goes into a stage, such as network_def#image_network."
        )
    return network


def _read(path: PathName, blueprint: Network) -> Checkpoint:
    """A bare state dict, as MONAI's `CheckpointSaver` writes it, takes its settings from the config."""
    return read_checkpoint(path, bare=Checkpoint(require_method(blueprint).name, blueprint.settings, {}))


def initial_network(network: Network, weights: str | None, device: Any) -> Network:
    """The network to train, which starts from `weights` if there are any. A stage with a new stock network cannot."""
    require_method(network)
    if weights:
        checkpoint = _read(str(weights), network)
        for name, module in network.named_modules():
            if isinstance(module, StockNetwork) and not any(key.startswith(f"{name}.") for key in checkpoint.weights):
                stage = name.split(".")[0]
                kept = {key: value for key, value in checkpoint.weights.items() if not key.startswith(f"{stage}.")}
                checkpoint = checkpoint._replace(weights=kept | getattr(network, stage).state_dict(prefix=f"{stage}."))
                say(f"{stage} starts untrained, since {weights} holds another network for it.")
        network.load_weights(checkpoint, weights)
    return network.to(choose_device(device)).channels_last()


def _edits(method: str) -> dict[str, Any]:
    """The settings in `network_def` that an overlay, an option or an edit has changed."""
    parser = running_parser()
    given = parser.get("network_def") if parser else None
    if not isinstance(given, dict):
        return {}
    shipped = shipped_config(method, parser).get("network_def", {}) if method in ALL_BUNDLES else {}
    changed = [key for key in given if not key.startswith("_") and (key not in shipped or given[key] != shipped[key])]
    return {key: parser.get_parsed_content(f"network_def#{key}") for key in changed}


def trained_network(
    blueprint: Network, weights: str | None, output_dir: str | None, bundle_root: str, device: Any
) -> Network:
    """The network in `weights`, or else the one trained into `output_dir`, or else the bundle's own.

    It has the checkpoint's settings, except those that the config changes.
    """
    trained = Path(str(output_dir), "model.pt").expanduser()
    shipped = Path(bundle_root, "models/model.pt")
    path = Path(str(weights)) if weights else trained if output_dir and trained.exists() else shipped
    checkpoint, edits = _read(path, blueprint), _edits(blueprint.name)
    network = type(blueprint).from_checkpoint(checkpoint, path, **edits)
    unusual = [
        f"{name} {value}{'' if name in edits else ' as they were trained'}"
        for name, value in network.settings.items()
        if name in edits or json.dumps(value) != json.dumps(blueprint.settings[name])
    ]
    say(f"Weights: {path}{', with ' * bool(unusual)}{', '.join(unusual)}")
    return network.to(choose_device(device))


def stock_networks(weights: PathName, overlay: PathName) -> dict[str, Any]:
    """The networks that a checkpoint leaves to its `overlay`, by setting, as `Network.load` takes them."""
    checkpoint, parser = read_checkpoint(weights), ConfigParser()
    names = [name for name, value in checkpoint.settings.items() if value == FROM_CONFIG]
    if not names:
        return {}
    with reading(overlay, f"an overlay that builds {', '.join(names)}"):
        bundle = checkpoint.method if checkpoint.method in ALL_BUNDLES else "cascade"
        parser.read_config([packaged_bundle(bundle) / "configs/train.json", existing(overlay)])
        return {name: parser.get_parsed_content(f"network_def#{name}") for name in names}
