"""What the Deploy app does with each input. Nothing here needs the SDK."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import sparsect
from sparsect import InputError, Method, Scan
from sparsect.devices import Device, choose_device
from sparsect.files.atomic import free_name
from sparsect.files.checkpoint import read_checkpoint
from sparsect.files.dicom_reader import check_whole, open_series
from sparsect.files.dicom_series import Findings, Series, find_series
from sparsect.files.dicom_writer import MAKER
from sparsect.files.faults import PathName, existing
from sparsect.restoration import ImageNetwork, checked_strength
from sparsect.simulation.noise_free import noise_free_scan

from ..console import notes_about, say
from ..methods import DEFAULT_PROTOCOLS, RESTORE, load_method, prepare, reconstruct_to
from ..restoration import load_restorer, prepare_restore, restore_to

# It takes the output folder, and opens its input only then, so that a fault in one input spares the others.
Job = Callable[[Path], None]


@dataclass(frozen=True)
class Plan:
    """Scan files go to `method`. Series go to `restorer`, or without one are scanned in simulation for `method`."""

    method: Method
    restorer: ImageNetwork | None
    protocol: str | None
    strength: float
    device: Device

    @classmethod
    def of(
        cls,
        method: str | None = None,
        weights: PathName | None = None,
        protocol: str | None = None,
        strength: float | None = None,
        device: Device = None,
    ) -> Self:
        """Series are restored unless a protocol, or a method for scans or its weights, is named."""
        name, device = method or (read_checkpoint(weights).method if weights else None), choose_device(device)
        if name in (None, RESTORE) and not protocol:
            strength = checked_strength(1 if strength is None else strength)
            return cls(load_method(), load_restorer(weights), None, strength, device)
        if name == RESTORE or strength is not None:
            raise InputError("A series is either restored, at a strength, or simulated, for a method and a protocol.")
        return cls(load_method(method, weights), None, protocol, 1, device)

    @classmethod
    def from_environment(cls) -> Self:
        method, weights, protocol, strength, device = (
            os.environ.get(f"SPARSECT_{name}") or None
            for name in ("METHOD", "WEIGHTS", "PROTOCOL", "STRENGTH", "DEVICE")
        )
        try:
            number = None if strength is None else float(strength)
        except ValueError:
            raise InputError(f"SPARSECT_STRENGTH must be a number, not {strength!r}.") from None
        return cls.of(method, weights, protocol, number, device)

    def jobs(self, source: Path) -> list[Job]:
        """One for each scan file, and for each CT series that sparsect did not write."""
        paths = [source] if existing(source).is_file() else sorted(path for path in source.rglob("*") if path.is_file())
        findings = find_series(paths)
        if findings.damaged and not findings.series:
            raise InputError(findings.damaged[0])
        scans = [partial(sparsect.read_scan, path) for path in paths if path.suffix.lower() == ".npz"]
        foreign = [series for series in findings.series if f"{MAKER} " not in series.description]
        return [
            *(partial(self._reconstruct, scan, None) for scan in scans),
            *(partial(self._process, series, findings) for series in foreign),
        ]

    def _simulate(self, series: Series) -> Scan:
        if self.method.restores_protocol and not self.protocol:
            return noise_free_scan(open_series(series), self.method.restores_protocol)
        protocol = self.protocol or DEFAULT_PROTOCOLS.get(self.method.name, "sparse45")
        return sparsect.simulate(open_series(series), protocol)

    def _reconstruct(self, open_scan: Callable[[], Scan], patient_from: str | None, output: Path) -> None:
        folder = free_name(output / f"{MAKER}-{self.method.name}")
        with notes_about(folder.name):
            job = prepare(open_scan(), self.method, device=self.device)
            reconstruct_to(folder, job, patient_from=patient_from)
        say(f"Wrote {folder}: {job.volume().description}; residual {job.residual:.3%}.")
        for note in job.scan.notes:
            say(note)

    def _process(self, series: Series, findings: Findings, output: Path) -> None:
        folder, patient = free_name(output / f"{MAKER}-{(self.restorer or self.method).name}"), series.frames[0].path
        with notes_about(folder.name):
            check_whole(series, findings)
        if not self.restorer:
            self._reconstruct(partial(self._simulate, series), patient, output)
            return
        job = prepare_restore(open_series(series), self.strength, self.restorer, device=self.device)
        restore_to(folder, job, patient_from=patient)
        say(f"Wrote {folder}: {job.volume().description}. {job.summary()}")
