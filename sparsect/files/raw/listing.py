"""Finds the pictures and the scanner's settings in a folder, by name."""

from pathlib import Path

from natsort import natsorted

TIFF_SUFFIXES = (".tif", ".tiff")
PICTURE_SUFFIXES = (*TIFF_SUFFIXES, ".png")
# What macOS and network drives leave beside the user's files.
HIDDEN = (".", "__MACOSX", "@eaDir")


def files_in(folder: Path) -> list[Path]:
    """Also those in subfolders."""
    found = []
    for item in folder.glob("*"):
        leads_back = item.is_symlink() and folder.resolve().is_relative_to(item.resolve())
        if not item.name.startswith(HIDDEN) and not leads_back:
            found += files_in(item) if item.is_dir() else [item]
    return found


def with_suffix(files: list[Path], *suffixes: str) -> list[Path]:
    return natsorted((file for file in files if file.suffix.lower() in suffixes), key=str)
