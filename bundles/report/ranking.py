"""Means and differences over patients. Slices are not independent, so they never count as samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from .metrics import HEADLINES, METRICS, PAIRED, defined

Scores = dict[str, dict[str, list[float]]]  # label, metric, slice


class Scored(NamedTuple):
    patient: int
    scores: Scores


class Difference(NamedTuple):
    """A mean, with Student's 95% interval if there are two patients or more."""

    mean: float
    low: float | None
    high: float | None

    @property
    def is_sure(self) -> bool:
        return self.low is not None and self.high is not None and self.low * self.high > 0


@dataclass
class Standings:
    """Methods that were scored on the same cases."""

    cases: Sequence[Scored]

    @property
    def labels(self) -> list[str]:
        return list(self.cases[0].scores)

    @property
    def patients(self) -> int:
        return len({case.patient for case in self.cases})

    def by_patient(self, label: str, metric: str) -> dict[int, float]:
        slices: dict[int, list[float]] = {}
        for patient, scores in self.cases:
            if metric in scores.get(label, {}):
                slices.setdefault(patient, []).extend(scores[label][metric])
        return {patient: float(np.mean(defined(metric, values))) for patient, values in slices.items()}

    def mean(self, label: str, metric: str) -> float:
        means = list(self.by_patient(label, metric).values())
        return float(np.mean(defined(metric, means))) if means else np.nan

    def gaps(self, label: str, other: str, metric: str) -> NDArray[np.float64]:
        ours, theirs = self.by_patient(label, metric), self.by_patient(other, metric)
        return np.array([ours[patient] - theirs[patient] for patient in ours if patient in theirs])

    def difference(self, label: str, other: str, metric: str) -> Difference:
        gaps = self.gaps(label, other, metric)
        if len(gaps) < 2:
            return Difference(float(gaps.mean()), None, None)
        half = stats.t.ppf(0.975, len(gaps) - 1) * gaps.std(ddof=1) / np.sqrt(len(gaps))
        return Difference(float(gaps.mean()), float(gaps.mean() - half), float(gaps.mean() + half))

    def by_slice(self, label: str, metric: str) -> list[float]:
        return [value for _, scores in self.cases for value in scores[label][metric]]

    def slice_gaps(self, label: str, other: str, metric: str) -> NDArray[np.float64]:
        """Empty if they were not scored on the same slices, as when a variant has protocols of its own."""
        ours, theirs = self.by_slice(label, metric), self.by_slice(other, metric)
        return np.subtract(ours, theirs) if len(ours) == len(theirs) else np.empty(0)

    def ranked(self, metric: str) -> list[str]:
        """The best first."""
        order = np.argsort([-METRICS[metric].sense * self.mean(label, metric) for label in self.labels], kind="stable")
        return [self.labels[place] for place in order]

    def by_headline(self) -> dict[str, "Standings"]:
        """Cases with a truth and cases without one are ranked apart."""
        groups = {
            metric: [case for case in self.cases if all(metric in scores for scores in case.scores.values())]
            for metric in HEADLINES
        }
        return {metric: Standings(cases) for metric, cases in groups.items() if cases}

    def differences(self) -> list[dict[str, Any]]:
        """Each label minus the first."""
        baseline, *others = self.labels
        return [
            {"method": label, "baseline": baseline, "metric": metric, "patients": patients}
            | self.difference(label, baseline, metric)._asdict()
            for label in others
            for metric in PAIRED
            if (patients := len(self.gaps(label, baseline, metric)))
        ]
