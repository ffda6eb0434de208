"""Finds the CT volumes in a tree of downloads. Headers are read once and cached, a folder at a time."""

import gzip
import hashlib
import json
import os
import shutil
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from sparsect import InputError, Volume, __version__
from sparsect.files.atomic import staged
from sparsect.files.dicom_reader import open_series
from sparsect.files.dicom_series import Frame, Series, find_series
from sparsect.files.faults import existing
from sparsect.files.nifti import is_nifti, read_nifti

from ..console import progress_bar

MIN_AXIAL_COSINE = 0.8  # admits any gantry tilt


@dataclass(frozen=True)
class Entry:
    """One volume. Its list of slices stays on disk, so the index is small however many there are."""

    path: Path  # the NIfTI file, or the DICOM folder
    patient: str  # empty if the files do not say
    description: str
    slices: int
    record: Path
    number: int  # among the record's volumes

    def open(self) -> Volume:
        return _open(self)

    def frames(self) -> list[Frame]:
        return [Frame(*frame) for frame in json.loads(self.record.read_text())["volumes"][self.number]["frames"]]


@lru_cache(maxsize=16)
def _open_in(entry: Entry, process: int) -> Volume:
    if entry.path.is_dir():
        series = json.loads(entry.record.read_text())["volumes"][entry.number]
        return open_series(Series(**{**series, "spacing_mm": tuple(series["spacing_mm"]), "frames": entry.frames()}))
    if entry.path.suffix.lower() != ".gz":
        return read_nifti(entry.path)
    # Training jumps from slice to slice, which gzip cannot do.
    unpacked = entry.record.with_suffix(f".{entry.number}.nii")
    if not unpacked.exists():
        with staged(unpacked, overwrite=True) as draft, gzip.open(entry.path) as source, draft.open("wb") as target:
            shutil.copyfileobj(source, target)
    return read_nifti(unpacked)


def _open(entry: Entry) -> Volume:
    # A loader's workers must not share their parent's open files.
    return _open_in(entry, os.getpid())


def _survey(files: list[Path]) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = []
    found, skipped, faults = find_series(path for path in files if not is_nifti(path))
    faults += [f"{Path(path).parent} has images that are {reason}." for path, reason in skipped.items()]
    sources: list[Series | Path] = [*found, *filter(is_nifti, files)]
    for source in sources:
        try:
            volume = read_nifti(source) if isinstance(source, Path) else open_series(source)
        except InputError as fault:
            faults.append(str(fault))
            continue
        if abs(volume.placement.normal[2]) < MIN_AXIAL_COSINE:
            faults.append(f"{source if isinstance(source, Path) else source.frames[0].path} is not axial.")
        else:
            volumes.append(
                {"file": source.name, "slices": volume.shape[0]} if isinstance(source, Path) else asdict(source)
            )
    return {"volumes": volumes, "skipped": list(dict.fromkeys(faults))}


def index_folder(root: Path | str, cache_dir: Path | str | None = None) -> tuple[list[Entry], list[str]]:
    """The axial CT volumes under `root`, and a line for everything that was skipped."""
    cache = Path(cache_dir) if cache_dir else user_cache_path("sparsect") / "index"
    cache.mkdir(0o700, parents=True, exist_ok=True)
    folders = sorted(Path(folder) for folder, _, names in os.walk(existing(root).absolute(), followlinks=True) if names)
    entries, skipped = [], []
    with progress_bar("Indexing", len(folders)) as advance:
        for folder in folders:
            files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
            state = [__version__, *((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files)]
            record = cache / f"{hashlib.sha256(json.dumps(state).encode()).hexdigest()[:32]}.json"
            if not record.exists():
                with staged(record, overwrite=True) as draft:
                    draft.write_text(json.dumps(_survey(files)))
            survey = json.loads(record.read_text())
            skipped += survey["skipped"]
            for number, volume in enumerate(survey["volumes"]):
                if "file" in volume:
                    entries.append(Entry(folder / volume["file"], "", "", volume["slices"], record, number))
                else:
                    patient = volume["study"].get("PatientID", "")
                    entries.append(Entry(folder, patient, volume["description"], len(volume["frames"]), record, number))
            advance(1)
    return entries, skipped
