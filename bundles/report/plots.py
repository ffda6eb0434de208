"""The summary's plots: a row per method, with a dot per patient."""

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
DOT_SPREAD = 0.2  # of a row, so that patients with equal scores do not hide each other


def colour(standings: Standings, label: str) -> str:
    return COLOURS[standings.labels.index(label) % len(COLOURS)]


def _rows(labels: list[str], title: str) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH_INCHES, FRAME_INCHES + ROW_INCHES * max(len(labels), 2)))
    axes = figure.subplots()
    names = (
        "\n".join(textwrap.wrap(printable(label), LONGEST_LABEL, max_lines=2, placeholder="…")) for label in labels
    )
    axes.set_yticks(range(len(labels)), names)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=title)
    axes.locator_params("x", nbins=6)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.tick_params("y", length=0)
    axes.grid(axis="x")
    return figure, axes


def _dots(axes: Axes, row: int, values: list[float], shade: str) -> None:
    offsets = np.linspace(-DOT_SPREAD, DOT_SPREAD, len(values) + 2)[1:-1]
    axes.plot(values, row + offsets, "o", color=shade, alpha=0.5, markersize=5, markeredgewidth=0)


def score_plot(standings: Standings, metric: str) -> Figure:
    labels, about = standings.ranked(metric), METRICS[metric]
    figure, axes = _rows(labels, f"{about.title} ({'higher' if about.sense > 0 else 'lower'} is better)")
    for row, label in enumerate(labels):
        _dots(axes, row, list(standings.by_patient(label, metric).values()), colour(standings, label))
        axes.plot(standings.mean(label, metric), row, "|", color=colour(standings, label), markersize=18, mew=2.5)
    return figure


def difference_plot(standings: Standings, metric: str) -> Figure:
    baseline = standings.labels[0]
    labels = [label for label in standings.ranked(metric) if label != baseline]
    figure, axes = _rows(labels, f"Difference from the baseline in {METRICS[metric].title}")
    figure.set_figheight(FRAME_INCHES + ROW_INCHES * len(standings.labels))  # that of the plot beside it
    axes.axvline(0, color="#555555", linewidth=1)
    for row, label in enumerate(labels):
        shade, (mean, low, high) = colour(standings, label), standings.difference(label, baseline, metric)
        _dots(axes, row, standings.gaps(label, baseline, metric).tolist(), shade)
        axes.plot(mean, row, "|", color=shade, markersize=18, mew=2.5)
        if low is not None and high is not None:
            axes.plot([low, high], [row, row], "|-", color=shade, linewidth=1.5)
    return figure
