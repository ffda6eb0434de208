"""Finds which scanner's settings describe a folder."""

from pathlib import Path

from ...errors import InputError
from ..recording import Recording
from .listing import with_suffix
from .nikon import NIKON
from .settings_file import SettingsFile
from .skyscan import SKYSCAN

MAKERS = {maker.suffix: maker for maker in (NIKON, SKYSCAN)}
LARGEST_BYTES = 2**20  # of a settings file; other programs write far longer logs


def _prefix(path: Path) -> str | None:
    return MAKERS[path.suffix.lower()].prefix(SettingsFile(path)) if path.stat().st_size < LARGEST_BYTES else None


def find_settings(folder: Path, files: list[Path]) -> Path | None:
    """Each reconstruction leaves a copy, under a longer name or in a subfolder, that names the same projections."""
    prefixes = {file: prefix for file in with_suffix(files, *MAKERS) if (prefix := _prefix(file)) is not None}
    nearest = min((len(file.parts) for file in prefixes), default=0)
    scans: dict[tuple[Path, str], Path] = {}
    for file in sorted(prefixes, key=lambda file: len(file.name)):
        if len(file.parts) == nearest:
            scans.setdefault((file.parent, prefixes[file]), file)
    if len(scans) > 1:
        listed = ", ".join(sorted(str(file.relative_to(folder)) for file in scans.values()))
        raise InputError(f"{folder} holds more than one scan ({listed}); name one of these files.")
    return next(iter(scans.values()), None)


def open_scanner(path: Path, axis: str | None) -> Recording:
    maker = MAKERS[path.suffix.lower()]
    if (prefix := _prefix(path)) is None:
        raise InputError(f"{path} is not {maker.kind}: it states no distance from the source to the object.")
    if axis == "horizontal":
        raise InputError(f"{path} is {maker.kind}, and such a scanner's axis is vertical in its pictures.")
    return maker.open(SettingsFile(path), prefix)
