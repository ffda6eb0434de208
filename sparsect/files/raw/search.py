"""Finds the scans in a tree of folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..image_names import is_whole_volume
from .formats import HDF5_SUFFIXES, MOST_PREVIEWS, is_scan
from .listing import HIDDEN, PICTURE_SUFFIXES, TIFF_SUFFIXES, with_suffix
from .series import words_in
from .sorting import names_only_a_field

ARRAY_SUFFIXES = (".npy", ".mat")
SAMPLED_FILES = 3  # of a folder, which may be views in DICOM-CT-PD


def _walk(root: Path) -> Iterator[tuple[Path, list[str], list[Path]]]:
    """As `os.walk`, in order, and past all that is hidden or an image."""
    for name, inner, files in os.walk(root):
        for names in inner, files:
            names[:] = sorted(one for one in names if not (one.startswith(HIDDEN) or is_whole_volume(Path(name, one))))
        yield Path(name), inner, [Path(name, file) for file in files]


def _starts_a_scan(inner: list[str], files: list[Path]) -> bool:
    """Its projections, its scanner's settings or its folder of flats lie here, and not further down."""
    others = [file for file in files if file.suffix.lower() not in (*ARRAY_SUFFIXES, ".log")]
    return (
        bool(with_suffix(files, ".xtekct", *TIFF_SUFFIXES))
        or len(with_suffix(files, *PICTURE_SUFFIXES)) > MOST_PREVIEWS
        or any(names_only_a_field(words_in(Path(name))) for name in inner)
        or any(map(is_scan, others[:SAMPLED_FILES]))
    )


def find_scans(root: Path) -> list[Path]:
    """Scan files, HDF5 files and folders of projections. Pictures in a tree of images are only their previews."""
    scans, has_projections = [], is_scan(root)
    for folder, inner, files in _walk(root):
        if whole := with_suffix(files, ".npz", *HDF5_SUFFIXES):
            scans += whole
        elif has_projections and _starts_a_scan(inner, files) and is_scan(folder):
            scans.append(folder)
            inner.clear()
    return scans


def find_arrays(root: Path) -> list[Path]:
    """Files that may be sinograms, but may as well be angles or anything else."""
    return [file for _, _, files in _walk(root) for file in with_suffix(files, *ARRAY_SUFFIXES)]
