"""Divides a data set into training, validation and test patients."""

import os
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparsect.errors import InputError, unknown_name

from ..console import say
from .cache import open_cache, scratch_folder
from .index import Entry, close_volumes, index_folder
from .pairs import pair_doses
from .saved_split import PARTS, SPLIT_FILE, Found, SavedVolume, find_saved

LIDC_CASE = re.compile(r"LIDC-IDRI-(\d{4})")
MAYO_TEST_PATIENT = "L506"
MAYO_CASE = re.compile(r"[CLN]\d{3}")
PAPER_RULES = {"lidc": "LIDC-IDRI case numbers", "mayo": "case, with L506 for testing"}
LISTED_SKIPS = 10


def _patients(entries: list[Entry]) -> dict[Entry, str]:
    """By PatientID. Where files have none, or all the same, by the folders or files that the tree branches into."""
    named = len({entry.patient for entry in entries} - {""}) > 1
    top = Path(os.path.commonpath([entry.path.parent for entry in entries]))
    routes = {
        entry: [part for part in entry.path.relative_to(top).parts if part.lower() not in PARTS] for entry in entries
    }

    def branch(entry: Entry) -> str:
        route = routes[entry] or [entry.path.name]
        # Collections such as imagesTr/ hold a file per patient, and a patient's folder only a few.
        crowded = not entry.is_dicom and sum(other.path.parent == entry.path.parent for other in entries) > 8
        case = next((part for part in entry.path.parts if MAYO_CASE.fullmatch(part) or LIDC_CASE.fullmatch(part)), None)
        name = case or (route[-1] if crowded else route[0])
        folder = next((part for part in entry.path.relative_to(top).parts if part.lower() in PARTS), "")
        return name if case else str(Path(folder, name))

    return {entry: entry.patient if named and entry.patient else branch(entry) for entry in entries}


class Split:
    """The volumes of each part. `rule` says how they were divided; a patient is never in two parts.

    Giving `rule` as `lidc` or `mayo` insists on that paper's split. `follow` is the folder of an earlier run. On that
    run's own data set, its saved split takes the place of all the rules.
    """

    def __init__(
        self,
        dataset_dir: str | None,
        seed: int = 0,
        paired: bool = False,
        cache_dir: str | None = None,
        rule: str | None = None,
        follow: Path | str | None = None,
    ) -> None:
        if not dataset_dir:
            raise InputError("Name the folder of CT images with --dataset_dir.")
        self.root = Path(str(dataset_dir)).expanduser().absolute()
        self.cache = open_cache(cache_dir)
        self.scratch: Path | None = None
        folders = {
            path.name.lower(): path for path in self.root.glob("*") if path.name.lower() in PARTS and path.is_dir()
        }
        found = {part: index_folder(folder, self.cache) for part, folder in (folders or {"": self.root}).items()}
        entries = [entry for volumes, _ in found.values() for entry in volumes]
        self.skipped = [line for _, lines in found.values() for line in lines]
        if not entries:
            raise InputError(f"{self.root} holds no axial CT as DICOM or NIfTI. {' '.join(self.skipped[:1])}".strip())
        self.patients = _patients(entries)
        self.followed: Path | None = None
        self.left_out = 0
        self.trained_on: set[Entry] = set()  # by the earlier run, where this is another data set
        if follow and (Path(follow) / SPLIT_FILE).exists():
            self.rule, saved = find_saved(Path(follow), entries, self.root, self.cache)
            if saved.same_dataset:
                self._follow(Path(follow) / SPLIT_FILE, saved, entries, paired)
                return
            self.trained_on = {entry for volume, entry in saved.volumes if entry and volume.part == "train"}
        self.low_dose = pair_doses(entries, self.patients) if paired else {}
        entries = list(self.low_dose) or entries
        homes = self._by_folder(found) if folders else self._by_case({self.patients[entry] for entry in entries})
        if rule and rule not in PAPER_RULES:
            raise unknown_name("split rule", rule, PAPER_RULES)
        if rule and self.rule != PAPER_RULES[rule]:
            raise InputError(f"{self.root} cannot be split by {PAPER_RULES[rule]}, as the paper's data is.")
        self._hold_out(homes, random.Random(seed), needs_test=not folders and "test" not in homes.values())
        self.parts = {part: [entry for entry in entries if homes[self.patients[entry]] == part] for part in PARTS}

    def _follow(self, path: Path, saved: Found, entries: list[Entry], paired: bool) -> None:
        if missing := [volume.path for volume, entry in saved.volumes if not entry]:
            more = f" and {len(missing) - 1} more" if missing[1:] else ""
            raise InputError(
                f"{path} lists {missing[0]}{more}, which {self.root} lacks or has in another form. "
                "Put that back, or pass --split#follow null if this is another data set."
            )
        self.followed = path
        self.parts = {part: [new for old, new in saved.volumes if new and old.part == part] for part in PARTS}
        kept = set(self.entries("all"))
        known = {self.patients[entry] for entry in kept}
        theirs = [entry for entry in entries if self.patients[entry] in known]
        self.low_dose = pair_doses(theirs, self.patients) if paired else {}
        self.left_out = len(set(entries) - kept - set(self.low_dose.values()))

    @contextmanager
    def unpacking(self) -> Iterator[None]:
        """Within the block, `scratch` is a place for unpacked volumes."""
        try:
            with scratch_folder(self.cache) as self.scratch:
                yield
        finally:
            self.scratch = None
            close_volumes()

    def _by_folder(self, found: dict[str, tuple[list[Entry], list[str]]]) -> dict[str, str]:
        self.rule = "folders"
        homes: dict[str, str] = {}
        for part, (volumes, _) in found.items():
            for entry in volumes:
                if (other := homes.setdefault(self.patients[entry], part)) != part:
                    raise InputError(f"The patient in {entry.path} is also in {other}/, which would spoil the scores.")
        return homes

    def _by_case(self, patients: set[str]) -> dict[str, str]:
        cases = {patient: int(match[1]) for patient in patients if (match := LIDC_CASE.fullmatch(patient))}
        paper = {
            patient: "test" if case <= 100 else "val" if case <= 200 else "train" for patient, case in cases.items()
        }
        if len(paper) == len(patients) and len(set(paper.values())) == len(PARTS):
            self.rule = PAPER_RULES["lidc"]
            return paper
        self.rule = PAPER_RULES["mayo"] if MAYO_TEST_PATIENT in patients else "a seeded draw of patients"
        return {patient: "test" if patient == MAYO_TEST_PATIENT else "train" for patient in patients}

    @staticmethod
    def _hold_out(homes: dict[str, str], draw: random.Random, needs_test: bool) -> None:
        """Move a tenth of the training patients to each part that has none, while one is left to train on."""
        pool = sorted(patient for patient, part in homes.items() if part == "train")
        draw.shuffle(pool)
        share = max(1, len(pool) // 10)
        for part in ["val"] * ("val" not in homes.values()) + ["test"] * needs_test:
            for _ in range(min(share, len(pool) - 1)):
                homes[pool.pop()] = part

    def entries(self, part: str) -> list[Entry]:
        """The volumes of `part`, or of `all` parts."""
        if part not in (*PARTS, "all"):
            raise unknown_name("part", part, (*PARTS, "all"))
        entries = [entry for name in PARTS for entry in self.parts[name] if part in (name, "all")]
        if not entries:
            advice = "Score all of them with --part all" if part == "test" else "Training needs at least two patients"
            raise InputError(f"{self.root} has no {part} patients. {advice}.")
        return entries

    def announce(self) -> None:
        counts = (
            f"{part} {len({self.patients[entry] for entry in entries})} patients, "
            f"{sum(entry.slices for entry in entries)} slices"
            for part, entries in self.parts.items()
        )
        source = f", as saved in {self.followed}" if self.followed else ""
        say(f"Split by {self.rule}{source}: {'; '.join(counts)}.")
        if self.left_out:
            say(f"Volumes left out, since that split does not list them: {self.left_out}.")
        for line in self.skipped[:LISTED_SKIPS]:
            say(f"Skipped: {line}")
        if self.skipped[LISTED_SKIPS:]:
            say(f"Skipped {len(self.skipped) - LISTED_SKIPS} more; split.json lists them all.")

    def as_json(self) -> dict[str, Any]:
        def describe(entry: Entry) -> dict[str, Any]:
            return {key: value for key, value in SavedVolume.of(entry, self.root)._asdict().items() if key != "part"}

        parts = {part: [describe(entry) for entry in entries] for part, entries in self.parts.items()}
        return {"rule": self.rule, **parts, "skipped": self.skipped}
