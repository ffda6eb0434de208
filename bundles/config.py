"""Checks on a running bundle's config, which MONAI does not make."""

import inspect
import json
import re
import sys
from collections.abc import Iterator
from pydoc import locate
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from sparsect.errors import InputError, unknown_name

from .methods import packaged_bundle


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


def _components(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and "_target_" in node:
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _components(child)


def check_keys(config: dict[str, Any], method: str) -> None:
    """Refuse a key that nothing reads. MONAI would run as if it had not been given."""
    known = {"_meta_", "finalize", "epochs", *re.findall(r"[@%](\w+)", json.dumps(config, default=str))}
    for run_id, name in {"training": "train", "evaluation": "evaluate", "inference": "inference"}.items():
        if run_id in config:
            known |= json.loads((packaged_bundle(method) / f"configs/{name}.json").read_text()).keys()
    for key in config.keys() - known:
        raise unknown_name("setting", key, sorted(known))
    for section in "pretrain", "train", "validate":
        parts = ["preprocessing", "dataset", "dataloader", "inferer", "loss", "optimizer", "trainer", "evaluator"]
        for key in config.get(section, {}).keys() - set(parts):
            if not re.search(rf"[@%]{section}(#|::){key}\b", json.dumps(config, default=str)):
                raise unknown_name(f"part of {section}", key, parts)
    for component in _components(config):
        target: Any = locate(component["_target_"])
        parameters = (
            inspect.signature(target.__init__ if inspect.isclass(target) else target).parameters if target else {}
        )
        if parameters and not any(item.kind is item.VAR_KEYWORD for item in parameters.values()):
            for key in component.keys() - parameters.keys():
                if not key.startswith("_"):
                    raise unknown_name(f"setting of {target.__name__}", key, parameters.keys() - {"self"})


def input_fault(fault: BaseException | None) -> InputError | None:
    """The user's mistake behind the errors that MONAI wraps around it, if it was one."""
    while fault and not isinstance(fault, InputError):
        fault = fault.__cause__
    return fault if isinstance(fault, InputError) else None


def _report_in_one_line(kind: type[BaseException], fault: BaseException, trace: Any) -> None:
    if cause := input_fault(fault):
        print(f"Error: {cause}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, fault, trace)


def start(method: str) -> None:
    """The first step of every workflow."""
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = _report_in_one_line
    check_keys(_caller(ConfigParser).config, method)


def resolved_settings() -> dict[str, Any]:
    """The running config, with references and expressions replaced by their values where those are plain."""
    parser = _caller(ConfigParser)

    def resolve(node: Any, path: tuple[str, ...]) -> Any:
        if isinstance(node, dict):
            return {key: resolve(value, (*path, key)) for key, value in node.items() if key != "_meta_"}
        if isinstance(node, list | tuple):
            return [resolve(value, (*path, str(index))) for index, value in enumerate(node)]
        source = node[1:].replace("#", "::") if isinstance(node, str) and node.startswith("@") else "::".join(path)
        value = parser.ref_resolver.resolved_content.get(source, node)
        try:
            return json.loads(json.dumps(str(value) if isinstance(value, torch.device) else value))
        except TypeError:
            return node

    return resolve(parser.config, ()) if parser else {}
