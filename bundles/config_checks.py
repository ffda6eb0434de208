"""Refuses the keys of a config that nothing reads. MONAI would run as if they had not been given."""

import inspect
import json
import re
from collections.abc import Iterator
from pydoc import locate
from typing import Any

from monai.bundle import ConfigComponent, ConfigParser

from sparsect.errors import InputError, unknown_name

from .config import shipped_config


def _components(node: Any) -> Iterator[dict[str, Any]]:
    if ConfigComponent.is_instantiable(node):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _components(child)


def _check_arguments(component: dict[str, Any], parser: ConfigParser) -> None:
    name = ConfigComponent(component, locator=parser.locator).resolve_module_name()
    target: Any = locate(name) if isinstance(name, str) else name
    if not callable(target):
        return  # MONAI says so when it builds it, and may by then have put the bundle's folder on the path
    parameters = inspect.signature(target.__init__ if inspect.isclass(target) else target).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        accepted = [name for name in parameters if name != "self"]
        for key in component.keys() - {*accepted, *ConfigComponent.non_arg_keys}:
            known = sorted(ConfigComponent.non_arg_keys) if key.startswith("_") or not accepted else accepted
            raise unknown_name(f"setting of {target.__name__}", key, known)


def check_keys(parser: ConfigParser, method: str) -> None:
    """A key is read if the shipped config has it, if another refers to it, or if it is a component's argument."""
    config, shipped = parser.get(), shipped_config(method, parser)
    if "training" in config and "train#handlers" not in parser:
        raise InputError("This train.json lists no train#handlers; put your edits in an overlay on the shipped one.")
    references = re.findall(r"[@%]([\w#]+)", json.dumps(config, default=str).replace("::", "#"))
    known = {"_meta_", "finalize", "epochs", *shipped, *(reference.split("#")[0] for reference in references)}
    for key in config.keys() - known:
        raise unknown_name("setting", key, sorted(known))
    for section, parts in shipped.items():
        given = config.get(section)
        is_section = isinstance(parts, dict) and not ConfigComponent.is_instantiable(parts) and section != "trainers"
        for key in given.keys() - parts.keys() if is_section and isinstance(given, dict) else ():
            if not any(f"{reference}#".startswith(f"{section}#{key}#") for reference in references):
                raise unknown_name(f"part of {section}", key, parts)
    for component in _components(config):
        _check_arguments(component, parser)
