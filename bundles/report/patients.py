"""Which inputs are known to be of one patient."""

import re
from collections.abc import Hashable, Sequence

from sparsect import Scan

# What anonymisers write for everybody. With a number of its own, such as ANON0042, an ID is a pseudonym.
PLACEHOLDER = re.compile(
    r"(anon[a-z]*|unknown|none|null|na|noid|id|patient|removed|deidentified|test|x*)(patient|id)?0*"
)


def _identity(scan: Scan) -> Hashable:
    """An ID alone proves nothing, since unrelated data sets can use the same one. Within a study it does."""
    patient, study = scan.study.get("PatientID", ""), scan.study.get("StudyInstanceUID")
    if study and not PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", patient.lower())):
        return patient, study
    return frozenset(path.resolve() for path in scan.placement.sources) or scan


def numbered(keys: Sequence[Hashable]) -> list[int]:
    """From 1, in the order of first appearance, so that no name or ID reaches a report."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}
    return [numbers[key] for key in keys]


def patient_numbers(scans: Sequence[Scan]) -> list[int]:
    return numbered([_identity(scan) for scan in scans])


def has_doubtful_ids(scans: Sequence[Scan]) -> bool:
    """Whether inputs that count as different patients share a PatientID."""
    named = {(scan.study["PatientID"], _identity(scan)) for scan in scans if scan.study.get("PatientID")}
    return len(dict(named)) < len(named)
