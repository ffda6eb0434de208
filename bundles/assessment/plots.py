"""The page's plots. A method has the same colour in all of them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from .phantom import Row

SIZE = (4.6, 3.2)  # inches
NPS_DECADES = 4


def _axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(SIZE)
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid()
    return figure, axes


def _legend(axes: Axes, labels: list[str]) -> None:
    # Given by hand, since matplotlib would drop a label that starts with an underscore.
    axes.legend(axes.lines[: len(labels)], labels)


def mtf_plot(methods: dict[str, list[Row]], contrast: str, nyquist: float) -> Figure:
    figure, axes = _axes("Spatial frequency, per mm", "Task MTF")
    for rows in methods.values():
        axes.plot(rows[-1][contrast]["frequency"], np.array(rows[-1][contrast]["mtf"], float))
    _legend(axes, list(methods))
    axes.axvline(nyquist, color="grey", linestyle=":", linewidth=1)
    axes.set(xlim=(0, 1.5 * nyquist), ylim=(0, None))
    return figure


def nps_plot(methods: dict[str, list[Row]], normalised: bool) -> Figure:
    figure, axes = _axes("Spatial frequency, per mm", "NPS over its peak" if normalised else "NPS, HU² mm²")
    peaks = [max(rows[-1]["nps"]) or 1 for rows in methods.values()]
    for rows, peak in zip(methods.values(), peaks, strict=True):
        axes.plot(rows[-1]["frequency"], np.divide(rows[-1]["nps"], peak if normalised else 1))
    _legend(axes, list(methods))
    axes.set_xlim(0)
    if normalised:
        axes.set_ylim(0)
    else:
        axes.set(ylim=(2 * max(peaks) / 10**NPS_DECADES, 2 * max(peaks)), yscale="log")
        axes.yaxis.set_major_formatter("{x:g}")
    return figure


def detectability_plot(task: Row, observer: str) -> Figure:
    figure, axes = _axes("Dose, of the protocol's", "Detectability d′")
    curves: list[tuple[list[Row], Row]] = [
        (rows, {"marker": "o", "markersize": 4}) for rows in task["methods"].values()
    ]
    for rows, style in [*curves, (task["best_fbp"], {"color": "black", "linestyle": "--", "linewidth": 1})]:
        doses, found = [row["dose"] for row in rows], [row[observer] for row in rows]
        (line,) = axes.plot(doses, [one["d_prime"] for one in found], **style)
        low, high = np.transpose([one["interval"] for one in found])
        axes.fill_between(doses, low, high, color=line.get_color(), alpha=0.13, linewidth=0)
    _legend(axes, [*task["methods"], "FBP, best filter"])
    axes.set_xscale("log")
    axes.set_xticks([row["dose"] for row in task["best_fbp"]])
    axes.xaxis.set(major_formatter=PercentFormatter(1, 0), minor_formatter=NullFormatter())
    axes.tick_params("x", which="minor", length=0)
    axes.set_ylim(0)
    return figure
