"""Finds the CT volumes in a tree of downloads. Headers are read once and cached, a folder at a time."""

import gzip
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from sparsect import InputError, Volume, __version__
from sparsect.files.atomic import staged
from sparsect.files.dicom_reader import open_series
from sparsect.files.dicom_series import Frame, Series, find_series
from sparsect.files.faults import existing, reading
from sparsect.files.image_names import is_whole_volume, is_zarr
from sparsect.files.images import read_ct

from ..console import progress_bar
from .cache import DIGEST_LENGTH, PRIVATE_FILE, open_cache

MIN_AXIAL_COSINE = 0.8  # admits any gantry tilt
RECORD_VERSION = 2
FINGERPRINT_SLICE = 8  # past any padding, yet early in a compressed file


@dataclass(frozen=True)
class Entry:
    """One volume. Its list of slices stays on disk, so the index is small however many there are."""

    path: Path  # the NIfTI, TIFF or OME-Zarr, or the DICOM folder
    patient: str  # empty if the files do not say
    description: str
    slices: int
    fingerprint: str  # stays the same when the files are moved or renamed
    record: Path
    number: int  # among the record's volumes

    @property
    def is_dicom(self) -> bool:
        return self.path.is_dir() and not is_zarr(self.path)

    def open(self, scratch: Path | None = None) -> Volume:
        """Gzip cannot jump from slice to slice. A caller that does names a `scratch` folder to unpack it in."""
        # A loader's workers must not share their parent's open files.
        return _open(self, scratch, os.getpid())

    def frames(self) -> list[Frame]:
        return [Frame(*frame) for frame in json.loads(self.record.read_text())["volumes"][self.number]["frames"]]


@lru_cache(maxsize=16)
def _open(entry: Entry, scratch: Path | None, process: int) -> Volume:
    if entry.is_dicom:
        series = json.loads(entry.record.read_text())["volumes"][entry.number]
        del series["fingerprint"]
        return open_series(Series(**{**series, "spacing_mm": tuple(series["spacing_mm"]), "frames": entry.frames()}))
    if not scratch or entry.path.suffix.lower() != ".gz":
        return read_ct(entry.path)
    unpacked = scratch / f"{entry.record.stem}-{entry.number}.nii"
    if not unpacked.exists():
        with staged(unpacked, overwrite=True) as draft, reading(entry.path, "a NIfTI image"):
            with gzip.open(entry.path) as source, draft.open("wb") as target:
                shutil.copyfileobj(source, target)
            draft.chmod(PRIVATE_FILE)
    return read_ct(unpacked)


def close_volumes() -> None:
    """A removed file takes up its room until it is closed."""
    _open.cache_clear()


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:DIGEST_LENGTH]


def _describe(source: Series | Path, volume: Volume) -> dict[str, Any]:
    slices = volume.shape[0]
    if isinstance(source, Series):
        first = source.frames[0]
        return {"fingerprint": _digest([source.uid, slices, first.position_mm, first.acquisition]), **asdict(source)}
    number = min(FINGERPRINT_SLICE, slices // 2)
    pixels = hashlib.sha256(volume.stack[number : number + 1].tobytes()).hexdigest()
    return {"fingerprint": _digest([pixels, slices]), "file": source.name, "slices": slices}


def _survey(files: list[Path]) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = []
    found, skipped, faults = find_series(path for path in files if not is_whole_volume(path))
    faults += [f"{Path(path).parent} has images that are {reason}." for path, reason in skipped.items()]
    sources: list[Series | Path] = [*found, *filter(is_whole_volume, files)]
    for source in sources:
        try:
            volume = read_ct(source) if isinstance(source, Path) else open_series(source)
            described = _describe(source, volume)
        except InputError as fault:
            faults.append(str(fault))
            continue
        if abs(volume.placement.normal[2]) < MIN_AXIAL_COSINE:
            faults.append(f"{source if isinstance(source, Path) else source.frames[0].path} is not axial.")
        else:
            volumes.append(described)
    return {"volumes": volumes, "skipped": list(dict.fromkeys(faults))}


def _listings(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder that has files, with those. An OME-Zarr store counts as a file."""
    for folder, inner, names in os.walk(root, followlinks=True):
        names += filter(is_zarr, inner)
        inner[:] = (name for name in inner if not is_zarr(name))
        paths = sorted(Path(folder, name) for name in names if not name.startswith("."))
        if files := [path for path in paths if path.is_file() or is_whole_volume(path)]:
            yield Path(folder), files


def index_folder(root: Path | str, cache_dir: Path | str | None = None) -> tuple[list[Entry], list[str]]:
    """The axial CT volumes under `root`, and a line for everything that was skipped."""
    cache = open_cache(cache_dir)
    folders = sorted(_listings(existing(root).absolute()))
    entries, skipped = [], []
    with progress_bar("Indexing", len(folders)) as advance:
        for folder, files in folders:
            state = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
            # Records are private, so each user of a shared cache has their own.
            record = cache / f"{_digest([__version__, RECORD_VERSION, str(Path.home()), state])}.json"
            if not record.exists():
                with staged(record, overwrite=True) as draft:
                    draft.write_text(json.dumps(_survey(files)))
                    draft.chmod(PRIVATE_FILE)
            survey = json.loads(record.read_text())
            skipped += survey["skipped"]
            for number, volume in enumerate(survey["volumes"]):
                if "file" in volume:
                    facts = folder / volume["file"], "", "", volume["slices"]
                else:
                    facts = folder, volume["study"].get("PatientID", ""), volume["description"], len(volume["frames"])
                entries.append(Entry(*facts, volume["fingerprint"], record, number))
            advance(1)
    return entries, skipped
