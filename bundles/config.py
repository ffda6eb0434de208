"""The config that is running."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from .methods import packaged_bundle

CONFIG_OF_RUN = {"training": "train", "evaluation": "evaluate", "inference": "inference"}


def _caller(kind: type) -> Any:
    """MONAI hands a config's expressions neither their parser nor their file, but both are on the stack."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def bundle_root(method: str) -> str:
    """The bundle folder whose config is running, wherever it was copied to."""
    workflow = _caller(ConfigWorkflow)
    folder = workflow.config_root_path.resolve().parent if workflow else None
    return str(folder if folder and (folder / "configs/metadata.json").exists() else packaged_bundle(method))


def running_parser() -> Any:
    """None outside a config's expressions and components."""
    return _caller(ConfigParser)


def shipped_config(method: str, parser: ConfigParser) -> dict[str, Any]:
    """The running config as it would be without overlays, options or edits."""
    files = [packaged_bundle(method) / f"configs/{name}.json" for run, name in CONFIG_OF_RUN.items() if run in parser]
    return ConfigParser.load_config_files(files)


def resolved_settings() -> dict[str, Any]:
    """The running config, with references and expressions replaced by their values where those are plain."""
    parser = running_parser()

    def resolve(node: Any, path: tuple[str, ...]) -> Any:
        if isinstance(node, dict):
            return {key: resolve(value, (*path, key)) for key, value in node.items() if key != "_meta_"}
        if isinstance(node, list | tuple):
            return [resolve(value, (*path, str(index))) for index, value in enumerate(node)]
        source = node[1:].replace("#", "::") if isinstance(node, str) and node.startswith("@") else "::".join(path)
        value = parser.ref_resolver.resolved_content.get(source, node)
        try:
            return json.loads(json.dumps(str(value) if isinstance(value, torch.device | Path) else value))
        except TypeError:
            return node

    return resolve(parser.config, ()) if parser else {}
