"""The summary's plots: a row per method, with a dot per patient, or per slice if there is one patient."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..console import printable
from .metrics import METRICS
from .page import COLOURS
from .ranking import Standings

WIDTH_INCHES, FRAME_INCHES, ROW_INCHES = 5.0, 0.65, 0.36
LONGEST_LABEL = 26
INK = "#1c2530"
DOT_SPREAD = 0.2  # of a row, so that patients with equal scores do not hide each other


def colour(standings: Standings, label: str) -> str:
    return COLOURS[standings.labels.index(label) % len(COLOURS)]


def _short(label: str, lines: int) -> str:
    return "\n".join(textwrap.wrap(printable(label), LONGEST_LABEL, max_lines=lines, placeholder="…"))


def _rows(labels: list[str], title: str) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH_INCHES, FRAME_INCHES + ROW_INCHES * max(len(labels), 2)))
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), [_short(label, 2) for label in labels])
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=title)
    axes.locator_params("x", nbins=6)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.tick_params("y", length=0)
    axes.grid(axis="x")
    return figure, axes


def _row(axes: Axes, row: int, values: list[float], mean: float, shade: str) -> None:
    offsets = np.linspace(-DOT_SPREAD, DOT_SPREAD, len(values) + 2)[1:-1]
    axes.plot(values, row + offsets, "o", color=shade, alpha=0.7, markersize=6, markeredgewidth=0)
    axes.plot(mean, row, "|", color=INK, markersize=16, markeredgewidth=2)


def score_plot(standings: Standings, metric: str) -> Figure:
    labels, about = standings.ranked(metric), METRICS[metric]
    figure, axes = _rows(labels, f"{about.title} ({'higher' if about.sense > 0 else 'lower'} is better)")
    for row, label in enumerate(labels):
        patients = list(standings.by_patient(label, metric).values())
        dots = patients if standings.patients > 1 else standings.by_slice(label, metric)
        _row(axes, row, dots, standings.mean(label, metric), colour(standings, label))
    return figure


def difference_plot(standings: Standings, metric: str) -> Figure:
    baseline = standings.labels[0]
    labels = [label for label in standings.ranked(metric) if label != baseline]
    figure, axes = _rows(labels, f"Difference from {_short(baseline, 1)}, {METRICS[metric].unit}")
    figure.set_figheight(FRAME_INCHES + ROW_INCHES * len(standings.labels))  # that of the plot beside it
    axes.axvline(0, color="#8a94a0", linewidth=1, linestyle="--")
    for row, label in enumerate(labels):
        mean, low, high = standings.difference(label, baseline, metric)
        gaps = standings.gaps if standings.patients > 1 else standings.slice_gaps
        _row(axes, row, gaps(label, baseline, metric).tolist(), mean, colour(standings, label))
        if low is not None and high is not None:
            axes.plot([low, high], [row, row], "|-", color=INK, linewidth=1)
    return figure
