"""Each method's detectability in a task, and the dose that it saves against FBP at its best."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparsect import Fbp, Method, Scan
from sparsect.operators.filters import WINDOWS
from sparsect.quality.detectability import Detectability, hotelling_observer, laguerre_gauss
from sparsect.quality.dose_saving import dose_saving
from sparsect.quality.false_lesions import lesion_contrast, shown_rate
from sparsect.quality.regions import Array, patches

from .phantom import Row
from .scanner import Scanner
from .tasks import Task

# Far beyond the methods' doses on both sides, so that a saving is read between two measurements.
REFERENCE_DOSES = (0.0625, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
OBSERVERS = {"known_background": True, "unknown_background": False}


class Reading(NamedTuple):
    """Of one method at one dose."""

    observers: dict[str, Detectability]
    shown: Row
    example: Array  # (2, rows, columns): a site without and with its lesion


def _figures(found: Detectability) -> Row:
    return {"d_prime": found.d_prime, "interval": found.interval}


@dataclass
class Detection:
    """Scans a `task` dose by dose, and keeps what the observers read."""

    task: Task
    scanner: Scanner
    reference: dict[float, dict[str, Reading]] = field(default_factory=dict, init=False)
    readings: dict[str, dict[float, Reading]] = field(default_factory=dict, init=False)

    def scans(self, dose: float) -> list[Scan]:
        """Each section without its lesions, and then with them."""
        sections = (part for pair in self.task.pairs for part in (pair.absent, pair.present))
        return [self.scanner.scan(part, dose, self.task.repeats) for part in sections]

    def _read(self, images: list[Array]) -> Reading:
        lesion, spacing = self.task.lesion, self.task.geometry.spacing_mm
        absent, present = (
            np.concatenate(
                [
                    patches(one, spacing, pair.sites, lesion.reach_mm)
                    for one, pair in zip(half, self.task.pairs, strict=True)
                ]
            )
            for half in (images[::2], images[1::2])
        )
        channels = laguerre_gauss(absent.shape, spacing, lesion.diameter_mm)
        observers = {name: hotelling_observer(absent, present, channels, known) for name, known in OBSERVERS.items()}
        false, true = (shown_rate(one, spacing, lesion.diameter_mm, lesion.contrast_hu) for one in (absent, present))
        shown = {
            "contrast_kept": lesion_contrast(present - absent, spacing, lesion.diameter_mm).mean() / lesion.contrast_hu,
            "false_lesions": false._asdict(),
            "true_lesions": true._asdict(),
        }
        return Reading(observers, shown, np.stack([absent[0, 0], present[0, 0]]))

    def read_reference(self, dose: float, scans: list[Scan]) -> None:
        self.reference[dose] = {
            name: self._read([self.scanner.images(scan, "FBP as the reference", Fbp(name)) for scan in scans])
            for name in WINDOWS
        }

    def read_method(self, dose: float, scans: list[Scan], label: str, method: Method) -> list[Array]:
        """It returns the images, for other figures."""
        images = [self.scanner.images(scan, label, method) for scan in scans]
        self.readings.setdefault(label, {})[dose] = self._read(images)
        return images

    def _method_row(self, dose: float, reading: Reading) -> Row:
        row: Row = {"dose": dose}
        for name, found in reading.observers.items():
            curves = {
                level: [one.observers[name] for one in filters.values()] for level, filters in self.reference.items()
            }
            saving = dose_saving(found, dose, curves)
            beyond = {0: "below", np.inf: "above"}.get(saving.reference_dose)
            row[name] = _figures(found) | {
                "dose_saved": saving.saved,
                "dose_saved_interval": saving.interval,
                "beyond_reference": beyond,
            }
        return row | reading.shown

    def _reference_row(self, dose: float) -> Row:
        row: Row = {"dose": dose}
        for name in OBSERVERS:
            found = {window: reading.observers[name] for window, reading in self.reference[dose].items()}
            best = max(found, key=lambda window: found[window].d_prime)
            row[name] = _figures(found[best]) | {"filter": best}
        return row

    def results(self) -> Row:
        return {
            "lesion": vars(self.task.lesion),
            "sites": self.task.sites,
            "repeats": self.task.repeats,
            "methods": {
                label: [self._method_row(*item) for item in doses.items()] for label, doses in self.readings.items()
            },
            "best_fbp": [self._reference_row(dose) for dose in self.reference],
        }
