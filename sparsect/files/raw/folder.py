"""TIFF or PNG projections, with their flats and darks."""

from pathlib import Path

import numpy as np

from ...stack import LazyStack, Slices
from ..recording import Recording
from ..scan_file import check_scan_size
from .frames import Frames
from .listing import PICTURE_SUFFIXES, with_suffix
from .pictures import Picture, decoded_once, frames_of, pictures_in
from .row_cache import field_stack, row_stack
from .series import words_in
from .sorting import Sorted, names_only_a_field, sort_pictures
from .upright import axis_is_horizontal


def _upright(pictures: list[Picture], horizontal: bool) -> Frames:
    """Pictures run from the top down and z upwards, so their last row comes first."""
    return (frames_of(pictures).quarter_turned() if horizontal else decoded_once(pictures)).bottom_up()


def _files(*groups: list[Picture]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(picture.path for group in groups for picture in group))


def sinogram_pages(path: Path, pages: list[Picture], cone: bool, notes: tuple[str, ...] = ()) -> Recording:
    """A picture per slice."""
    check_scan_size(path, (len(pages), *pages[0].shape), cone)
    frames = decoded_once(pages) if cone else frames_of(pages)  # a cone beam's blocks overlap

    def read(start: int, stop: int) -> Slices:
        return frames.read(np.arange(start, stop), 0, frames.shape[1]).astype(np.float32, copy=False)

    return Recording(LazyStack(frames.shape, read), "unknown", notes=notes, files=_files(pages))


def projection_pictures(path: Path, found: Sorted, axis: str | None) -> Recording:
    rows, columns = found.projections[0].shape
    check_scan_size(path, (rows, len(found.projections), columns), cone=True)
    horizontal = axis == "horizontal"
    if axis is None:
        horizontal = axis_is_horizontal(frames_of(found.projections), frames_of(found.flats) if found.flats else None)
    projections = _upright(found.projections, horizontal)
    flats, darks = (field_stack(_upright(group, horizontal) if group else None) for group in (found.flats, found.darks))
    turned = ["The rotation axis lies horizontally in the pictures, so they were turned upright."] * horizontal
    return Recording(
        row_stack(projections),
        "counts" if found.flats or projections.dtype.kind in "iu" else "unknown",
        flats=flats,
        darks=darks,
        either_direction=True,
        top_down=True,
        notes=(*found.notes, *turned),
        files=_files(found.projections, found.flats, found.darks),
    )


def open_folder(folder: Path, files: list[Path], cone: bool, axis: str | None) -> Recording:
    found = sort_pictures(folder, with_suffix(files, *PICTURE_SUFFIXES))
    if found.are_sinograms:
        return sinogram_pages(folder, found.projections, cone, (*found.notes, "Took each picture for a sinogram."))
    return projection_pictures(folder, found, axis)


def _fields_beside(path: Path, shape: tuple[int, ...]) -> list[Path]:
    """The pictures next to a file, or in a subfolder there, that are named as flats or darks and have its shape."""
    own = words_in(Path(path.name))
    named = [item for item in path.parent.glob("[!.]*") if names_only_a_field(words_in(Path(item.name)) - own)]
    files = [file for item in named for file in (item.glob("[!.]*") if item.is_dir() else [item])]
    return [file for file in with_suffix(files, *PICTURE_SUFFIXES) if pictures_in(file)[0].shape == shape]


def open_tiff(path: Path, cone: bool, axis: str | None) -> Recording:
    """Its pages are sinograms, unless flats lie beside it or `axis` says how the axis lies in them."""
    pages = pictures_in(path)
    if len(pages) > 1:
        if fields := _fields_beside(path, pages[0].shape):
            found = sort_pictures(path.parent, [path, *fields])
            if found.projections[0].path == path and (found.flats or axis):
                return projection_pictures(path, found, axis)
        if axis:
            return projection_pictures(path, Sorted(pages), axis)
    return sinogram_pages(path, pages, cone)
