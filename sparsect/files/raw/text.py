"""Text files in whatever encoding an editor or a scanner gave them."""

from json import detect_encoding
from pathlib import Path


def text_lines(path: Path) -> list[str]:
    """Letters of other code pages are lost, while all numbers stay."""
    stored = path.read_bytes()
    return stored.decode(detect_encoding(stored), "replace").splitlines()
