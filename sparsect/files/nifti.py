"""NIfTI in and out. Its arrays are (column, row, slice), and its axes are DICOM's with x and y reversed."""

import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import nibabel
import numpy as np
from indexed_gzip import IndexedGzipFile
from isal import igzip

from ..errors import InputError
from ..geometry import MAX_SIDE
from ..stack import LazyStack, Slices, check_size
from ..volume import Placement, Volume
from .atomic import absolute_paths
from .faults import reading

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
FAT_HU = -50  # a CT image has air or at least fat
SEEK_POINT_BYTES = 2**22  # each point keeps 32 kB, so the index is under 1% of the image
READ_BUFFER_BYTES = 2**20


def _axis_order(shape: tuple[int, ...], steps: Any) -> list[int]:
    """The array axes that hold (columns, rows, slices)."""
    lengths = np.linalg.norm(steps, axis=0)
    alignment = np.abs(steps) / lengths
    axial = int(alignment[2].argmax())
    # Slices are axial, unless the file is a stack of thick slices in another plane.
    square = np.isclose(*np.delete(lengths, axial))
    across = axial if shape[2] > 1 and (square or lengths[axial] >= lengths[2]) else 2
    return [*sorted({0, 1, 2} - {across}), across]


def _open_gzip(path: Path, scattered: bool) -> IO[bytes]:
    """The content, for reading in any order. Its checksum comes last, so it is all unpacked once before any is used."""
    with igzip.open(path) as packed:
        if scattered:  # each slab is spread over the whole file
            shutil.copyfileobj(packed, unpacked := TemporaryFile())  # noqa: SIM115
            return unpacked
        packed.seek(0, io.SEEK_END)
    return IndexedGzipFile(path, spacing=SEEK_POINT_BYTES, buffer_size=READ_BUFFER_BYTES, skip_crc_check=True)


def read_nifti(path: Path) -> Volume:
    with reading(path, "a NIfTI image"):
        image: Any = nibabel.load(path, mmap=False)
    shape = (*image.shape, 1, 1)[:3]
    if np.prod(image.shape) != np.prod(shape) or image.get_data_dtype().kind not in "iuf":
        raise InputError(
            f"{path} is not one grey-value volume: it has shape {image.shape} of {image.get_data_dtype()}."
        )
    if image.header["descrip"].item().startswith((b"attenuation", b"error")):
        raise InputError(f"{path} is not CT in HU: it holds {image.header['descrip'].item().decode().split(';')[0]}.")
    affine = (FLIP @ image.affine)[:3] * MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1)
    if not abs(np.linalg.det(affine[:, :3])) > 0:
        raise InputError(f"{path} has no usable voxel size: its affine is singular.")
    order = _axis_order(shape, affine[:, :3])
    steps, stack_shape = affine[:, order].T, tuple(shape[axis] for axis in reversed(order))
    check_size(path, stack_shape, MAX_SIDE // 2)
    proxy = image.dataobj.reshape(shape)
    if path.suffix.lower() == ".gz":
        with reading(path, "a NIfTI image"):
            proxy.file_like = _open_gzip(path, scattered=order[2] != 2)

    def read(start: int, stop: int) -> Slices:
        with reading(path, "a NIfTI image"):
            slab = proxy[tuple(slice(start, stop) if axis == order[2] else slice(None) for axis in range(3))]
        if not np.isfinite(slab).all():
            raise InputError(f"{path} holds NaN or infinity in slices {start} to {stop - 1}.")
        return np.ascontiguousarray(slab.transpose(order[::-1]), np.float32)

    if all(read(number, number + 1).min() > FAT_HU for number in range(stack_shape[0])):
        raise InputError(
            f"{path} is not CT in HU: nothing in it is below {FAT_HU}, where air would be -1000. "
            "It may be MR, a label map, or scaled to 0..1 or 0..255."
        )
    width, height, _ = np.linalg.norm(steps, axis=1)
    middle = affine[:, 3] + (stack_shape[2] - 1) / 2 * steps[0] + (stack_shape[1] - 1) / 2 * steps[1]
    orientation = steps[:2] / [[width], [height]]
    slice_mm = abs(float(np.cross(*orientation) @ steps[2]))
    centres = middle + np.arange(stack_shape[0])[:, None] * steps[2]
    placement = Placement(centres, orientation, slice_mm, absolute_paths([path]))
    return Volume(LazyStack(stack_shape, read), (float(height), float(width)), placement)


def _affine(volume: Volume) -> Any:
    placement, (height, width) = volume.placement, volume.spacing_mm
    centres = placement.centres_mm
    step = (
        (centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else placement.normal * placement.slice_mm
    )
    if not placement.is_even:
        raise InputError(
            "The slices are unevenly spaced or have gaps, which NIfTI cannot record. "
            "Name a folder as the output to get DICOM, which keeps each position."
        )
    corner = centres[0] + placement.corner_offset_mm(volume.shape, volume.spacing_mm)
    columns = np.column_stack([placement.orientation[0] * width, placement.orientation[1] * height, step, corner])
    return FLIP @ np.vstack([columns, [0, 0, 0, 1]])


@contextmanager
def nifti_writer(path: Path, volume: Volume) -> Iterator[Callable[[Slices], object]]:
    """Yield a function that appends slabs to a float32 file with `volume`'s header."""
    header: Any = nibabel.Nifti1Header()
    header.set_data_shape(volume.shape[::-1])
    header.set_data_dtype("<f4")
    affine = _affine(volume)
    header.set_sform(affine, "scanner")
    # A qform cannot shear, so for a tilted gantry it stacks the slices along their normal, as ITK does.
    normal = FLIP[:3, :3] @ volume.placement.normal
    affine[:3, 2] = normal * np.linalg.norm(affine[:3, 2]) * np.sign(normal @ affine[:3, 2])
    header.set_qform(affine, "scanner")
    header.set_xyzt_units("mm" if volume.calibrated else "unknown")
    header["descrip"] = f"{volume.unit}; {volume.description}"[:79]
    if volume.notes:
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", "\n".join(volume.notes).encode()))
    header["aux_file"] = "research use only"
    with igzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        header.write_to(file)
        yield lambda slab: file.write(np.ascontiguousarray(slab, "<f4").data.cast("B"))
