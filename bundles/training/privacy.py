"""Takes the paths out of settings. Files and folders are often named after patients."""

import os
import re
from collections.abc import Iterator
from typing import Any

WITHHELD = "(withheld)"
PATH_KEY = re.compile(r"(^|_)(dir|folder|path|file|filename|root|uri|weights|source|follow)$")
# A separator, a home folder, a file's ending, or a quoted name in an expression.
PATH_TEXT = re.compile(r"[/\\]|^~|\.(nii|gz|dcm|npz|h5|pth?|ckpt|json|ya?ml|csv|txt)$|^\$.*['\"]", re.IGNORECASE)


def _named_paths(node: Any, key: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _named_paths(value, name)
    elif isinstance(node, list):
        for value in node:
            yield from _named_paths(value, key)
    elif node and PATH_KEY.search(str(key)):
        yield str(node)


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """A value is a path if its key says so here or anywhere else, if it reads like one, or if it exists."""
    named = set(_named_paths(settings))

    def clean(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: clean(value) for key, value in node.items() if not PATH_TEXT.search(str(key))}
        if isinstance(node, list | tuple):
            return type(node)(map(clean, node))
        looks_like_one = isinstance(node, str) and (PATH_TEXT.search(node) or os.path.lexists(node))
        return WITHHELD if looks_like_one or str(node) in named else node

    return clean(settings)
