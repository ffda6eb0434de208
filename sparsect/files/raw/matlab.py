"""A sinogram in a MATLAB file, with whatever geometry lies beside it, as in Helsinki's `CtData`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from ...errors import InputError
from ...stack import LazyStack
from ..faults import reading
from ..recording import Recording
from ..scan_file import check_scan_size
from . import hdf5
from .frames import Frames, Numbers
from .row_cache import row_stack

KIND = "a MATLAB file"
# Each is tried in turn on the variables' own names.
SINOGRAM_NAMES = (r"sino(gram)?s?(total)?", r".*sino.*", r".*proj.*|m|data|measurements?")
ANGLE_NAMES = r"(proj(ection)?)?(angles?|thetas?|angs?|phi)(deg(rees)?|rad(ians)?)?"
LENGTH_NAMES = {
    "source_origin_mm": "sourceoriginmm|distancesourceorigin|dso|sod",
    "source_detector_mm": "sourcedetectormm|distancesourcedetector|dsd|sdd",
    "bin_mm": "binmm|pixelsizepost|pixelsize",
    "row_mm": "rowmm",
    "axis_bin_mm": "effectivepixelsizepost|effectivepixelsize",
}
FEWEST_BINS = 4


class Variable:
    """A real array, with MATLAB's order of axes. Version 7.3 stores them reversed, and is read only when asked."""

    def __init__(self, name: str, stored: Any) -> None:
        self.name, self.stored, self.reversed = name, stored, isinstance(stored, h5py.Dataset)
        self.shape = stored.shape[::-1] if self.reversed else stored.shape
        self.word = re.sub("[^a-z0-9]", "", name.rsplit(".", 1)[-1].lower())

    @property
    def is_list(self) -> bool:
        return max(self.shape, default=1) == self.stored.size

    def numbers(self) -> Any:
        return hdf5.numbers_in(self.stored) if self.reversed else self.stored.ravel().astype(float)

    def stack(self, path: Path, order: tuple[int, ...], top_down: bool) -> LazyStack:
        """`order` lists which of its axes are the rows, if there are any, the views and the bins."""
        stored_order = tuple(len(order) - 1 - axis for axis in order) if self.reversed else order
        if self.reversed and stored_order in ((0, 1, 2), (1, 0, 2)):
            frames = hdf5.dataset_frames(self.stored, path, by_sinogram=stored_order[0] == 0)
        else:
            values = np.asarray(self.stored).transpose(stored_order)
            by_view = values.reshape(-1, *values.shape[-2:]).swapaxes(0, 1)

            def read(numbers: Numbers, low: int, high: int) -> Any:
                return by_view[numbers, low:high]

            frames = Frames(by_view.shape, by_view.dtype, read)
        return row_stack(frames.bottom_up() if top_down else frames)


def _variables(members: Any, within: str = "") -> Iterator[Variable]:
    for name, value in members.items():
        if name.startswith(("#", "__")):
            continue
        if isinstance(value, dict) or (isinstance(value, h5py.Group) and "MATLAB_sparse" not in value.attrs):
            yield from _variables(value, f"{within}{name}.")
        elif isinstance(value, h5py.Dataset):
            is_text = hdf5.text(value.attrs.get("MATLAB_class", "")) in ("char", "logical")
            if value.dtype.kind in "iuf" and not is_text and "MATLAB_empty" not in value.attrs:
                yield Variable(within + name, value)
        elif isinstance(value, np.ndarray | int | float) and (array := np.asarray(value)).dtype.kind in "iuf":
            yield from [Variable(within + name, array)] if array.size else []


def _load(path: Path) -> list[Variable]:
    if h5py.is_hdf5(path):
        return list(_variables(hdf5.open_file(path)))
    # A system matrix is often saved with the data, and is far larger.
    wanted = [name for name, _, kind in whosmat(path) if kind not in ("sparse", "logical")]
    return list(_variables(loadmat(path, variable_names=wanted, simplify_cells=True)))


def _named(variables: list[Variable], pattern: str) -> list[Variable]:
    return [variable for variable in variables if re.fullmatch(pattern, variable.word)]


def _sinogram(path: Path, variables: list[Variable]) -> Variable:
    arrays = [item for item in variables if len(item.shape) in (2, 3) and sorted(item.shape)[-2] > 1]
    arrays = [item for item in arrays if max(item.shape) >= FEWEST_BINS]
    if not arrays:
        raise InputError(f"{path} holds no sinogram: none of its variables is a real 2D or 3D array.")
    possible = next(filter(None, (_named(arrays, pattern) for pattern in SINOGRAM_NAMES)), arrays)
    counts = {angles.stored.size for angles in _named(variables, ANGLE_NAMES)}
    possible = [item for item in possible if counts & {*item.shape}] or possible
    if len(possible) > 1:
        listed = ", ".join(f"{item.name} {item.shape}" for item in possible)
        raise InputError(f"{path} holds several arrays that could be the sinogram: {listed}. Save it alone.")
    return possible[0]


def _lengths(beside: list[Variable]) -> dict[str, Any]:
    lengths: dict[str, float] = {}
    for key, names in LENGTH_NAMES.items():
        stated = [item for name in names.split("|") for item in _named(beside, name) if item.stored.size == 1]
        lengths |= {key: float(stated[0].numbers()[0])} if stated else {}
    axis_bin_mm = lengths.pop("axis_bin_mm", None)
    if axis_bin_mm and lengths.get("source_origin_mm") and "source_detector_mm" in lengths:
        lengths["bin_mm"] = axis_bin_mm * lengths["source_detector_mm"] / lengths["source_origin_mm"]
    return lengths


def _order(shape: tuple[int, ...], views: int | None, helsinki: bool) -> tuple[int, ...]:
    """MATLAB's `radon` and TIGRE put the views last, and HelTomo puts the detector's rows there."""
    if len(shape) == 2:
        return (1, 0) if shape[0] != views == shape[1] else (0, 1)
    if helsinki:
        return 2, 1, 0
    return (0, 1, 2) if views == shape[1] or views not in shape else (0, 2, 1) if views == shape[2] else (1, 0, 2)


def open_matlab(path: Path, cone: bool) -> Recording:
    with reading(path, KIND):
        variables = _load(path)
        sinogram = _sinogram(path, variables)
        struct = sinogram.name.rpartition(".")[0]
        # What shares the sinogram's struct comes first.
        beside = sorted(variables, key=lambda item: not item.name.startswith(f"{struct}."))
        settings, notes = _lengths(beside), [f"Took {sinogram.name} for the sinogram."]
        lists = [item for item in _named(beside, ANGLE_NAMES) if item.is_list and item.stored.size > 1]
        lists.sort(key=lambda item: item.stored.size not in sinogram.shape)
        if lists:
            angles = lists[0].numbers()
            in_radians = "rad" in lists[0].word or ("deg" not in lists[0].word and np.ptp(angles) <= 2 * np.pi + 1e-6)
            settings["angles_deg"] = np.rad2deg(angles) if in_radians else angles
            notes.append(f"Took the angles from {lists[0].name}{', as radians' * bool(in_radians)}.")
        helsinki = bool(_named(beside, "distancesourceorigin"))
        order = _order(sinogram.shape, lists[0].stored.size if lists else None, helsinki)
        shape = (1, *(sinogram.shape[axis] for axis in order))[-3:]
        if shape[0] > 1 and {"source_origin_mm", "bin_mm"} <= settings.keys():
            settings.setdefault("row_mm", settings["bin_mm"])
        check_scan_size(path, shape, cone or "row_mm" in settings)
        return Recording(
            sinogram.stack(path, order, top_down=helsinki),
            "line integrals" if helsinki else "unknown",
            settings,
            either_direction="source_origin_mm" in settings,
            notes=tuple(notes),
            files=(path,),
        )
