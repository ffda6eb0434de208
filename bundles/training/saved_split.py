"""A run's `split.json`, and finding its volumes again in a data set that has since moved or changed."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

from sparsect.files.faults import reading

from .index import Entry, index_folder

PARTS = ("train", "val", "test")
SPLIT_FILE, SETTINGS_FILE = "split.json", "settings.json"


class SavedVolume(NamedTuple):
    part: str
    path: str  # below the data set's folder
    slices: int
    fingerprint: str | None = None

    @classmethod
    def of(cls, entry: Entry, root: Path, part: str = "") -> "SavedVolume":
        return cls(part, entry.path.relative_to(root).as_posix(), entry.slices, entry.fingerprint)


class Found(NamedTuple):
    """Where each saved volume is now, or None."""

    volumes: list[tuple[SavedVolume, Entry | None]]
    same_dataset: bool


def _find(volumes: list[SavedVolume], entries: list[Entry], root: Path) -> Found:
    found: list[Entry | None] = [None] * len(volumes)

    def match(key: Callable[[SavedVolume], Hashable], among: list[int]) -> None:
        free, taken = defaultdict(list), set(found)
        for entry in entries:
            if entry not in taken:
                free[key(SavedVolume.of(entry, root))].append(entry)
        for number in among:
            if not found[number] and (candidates := free[key(volumes[number])]):
                found[number] = candidates.pop(0)

    with_print = [number for number, volume in enumerate(volumes) if volume.fingerprint]
    without = [number for number, volume in enumerate(volumes) if not volume.fingerprint]
    match(lambda volume: (volume.path, volume.fingerprint), with_print)
    match(lambda volume: (volume.path, volume.slices), without)
    in_place = any(found)
    match(lambda volume: volume.fingerprint, with_print)  # renamed, or moved within the data set
    return Found(list(zip(volumes, found, strict=True)), in_place or all(found))


def _with_fingerprints(volumes: list[SavedVolume], run: Path, cache: Path) -> list[SavedVolume]:
    """Release 0.2 saved none, and names alone can be another data set's too. Its data may still be in place."""
    settings = run / SETTINGS_FILE
    root = Path(str(json.loads(settings.read_text())["dataset_dir"])).expanduser() if settings.exists() else None
    if not root or not root.is_dir():
        return volumes
    found = _find(volumes, index_folder(root, cache)[0], root.absolute())
    return [volume._replace(fingerprint=entry.fingerprint) if entry else volume for volume, entry in found.volumes]


def find_saved(run: Path, entries: list[Entry], root: Path, cache: Path) -> tuple[str, Found]:
    """The rule that the run in `run` was split by, and its volumes among `entries`."""
    with reading(run / SPLIT_FILE, "a saved split"):
        saved = json.loads((run / SPLIT_FILE).read_text())
        rule, volumes = saved["rule"], [SavedVolume(part, **volume) for part in PARTS for volume in saved[part]]
    if not any(volume.fingerprint for volume in volumes):
        volumes = _with_fingerprints(volumes, run, cache)
    return rule, _find(volumes, entries, root)


def resumed_run(output_dir: str | None, resume: bool) -> Path | None:
    """The run whose split training must keep."""
    folder = Path(str(output_dir)).expanduser()
    return folder if output_dir and resume and (folder / "last.pt").exists() else None


def scored_run(weights: str | None, output_dir: str | None) -> Path | None:
    """The run whose split evaluation must keep: the one that the weights lie in, or else the one in `output_dir`."""
    folders = [Path(str(weights)).expanduser().resolve().parent] if weights else []
    folders += [Path(str(output_dir)).expanduser()] if output_dir else []
    return next((folder for folder in folders if (folder / SPLIT_FILE).exists()), None)
