"""The top of a report: which method is best, by how much and how surely."""

import base64
import io
import warnings
from typing import NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from .metrics import METRICS, Metric, defined
from .page import PLOT_STYLE, inline_svg
from .plots import colour, difference_plot, score_plot
from .ranking import Difference, Standings
from .tables import Cell, Table, as_csv, as_latex

UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
MEDIA_TYPES = {"pdf": "application/pdf", "svg": "image/svg+xml"}
SUBJECTS = {"psnr": "patient", "unseen_error": "scan"}  # what each headline score is averaged over
CHECKS = ("residual", "coverage")  # these compare no methods, so they are only listed by case


class Plot(NamedTuple):
    svg: Markup
    caption: str
    downloads: dict[str, str]  # addresses by file name


class Summary(NamedTuple):
    metric: Metric
    claim: str
    evidence: str
    table: Table
    colours: dict[str, str]
    plots: list[Plot]
    downloads: dict[str, str]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _interval(about: Metric, difference: Difference) -> str:
    return f"{about.text(difference.low, '+')} to {about.text(difference.high, '+')}"


def verdict(standings: Standings, metric: str) -> tuple[str, str]:
    """A claim, and the evidence for it."""
    about, (best, *others) = METRICS[metric], standings.ranked(metric)
    noun, patients, in_percent = SUBJECTS[metric], standings.patients, about.unit == "%"
    mean = about.text(standings.mean(best, metric))
    score = f"a mean {about.name.lower()} of {mean}%" if in_percent else f"a mean {about.name} of {mean} {about.unit}"
    unit = "percentage points" if in_percent else about.unit
    if not others:
        return f"{best} has {score}.", "It is the only method here, so nothing is ranked."
    second, baseline = others[0], standings.labels[0]

    def lead(other: str) -> str:
        gap = abs(standings.difference(best, other, metric).mean)
        return f"{about.text(gap)} {unit} better than {other}"

    difference = standings.difference(best, second, metric)
    if np.isnan(difference.mean):
        return f"{best} has {score}.", f"{second} has no score to compare it with."
    if not float(about.text(difference.mean)):
        return f"{best} and {second} are level, with {score}.", ""
    claim = f"{best} {'is best' if difference.is_sure else 'leads'}, with {score}: {lead(second)}"
    claim += "." if baseline in (best, second) else f", and {lead(baseline)}."
    wins = []
    if patients > 1:
        wins.append(f"{(about.sense * standings.gaps(best, second, metric) > 0).sum()} of {counted(patients, noun)}")
    if len(gaps := standings.slice_gaps(best, second, metric)) > len(standings.cases):
        wins.append(f"{(about.sense * gaps > 0).sum()} of {counted(len(gaps), 'slice')}")
    evidence = f"It beats {second} in {' and '.join(wins)}. " if wins else ""
    if patients == 1:
        return claim, f"{evidence}One {noun} gives no interval, so the order may differ for others."
    evidence += f"The 95% interval of their difference is {_interval(about, difference)} {unit}, "
    return claim, evidence + ("so the lead is clear." if difference.is_sure else "so the lead may be chance.")


def _column(standings: Standings, metric: str) -> dict[str, Cell]:
    about, best = METRICS[metric], standings.ranked(metric)[0]
    ranks, cells = bool(about.sense) and len(standings.labels) > 1, {}
    for label in standings.labels:
        means = defined(metric, list(standings.by_patient(label, metric).values()))
        spread = about.text(float(np.std(means, ddof=1))) if means[1:] and metric != "seconds_per_slice" else ""
        text = about.text(standings.mean(label, metric))
        cells[label] = Cell(text, spread, ranks and text == about.text(standings.mean(best, metric)))
    return cells


def ranking_table(standings: Standings, metric: str) -> Table:
    about, (baseline, *others) = METRICS[metric], standings.labels
    present = [name for name in METRICS if any(standings.by_patient(label, name) for label in standings.labels)]
    columns = [(METRICS[name].title, _column(standings, name)) for name in present if name not in CHECKS]
    patients = standings.patients
    gaps = {label: standings.difference(label, baseline, metric) for label in others}
    if others and patients > 1:
        columns.insert(1, ("95% interval", {label: Cell(_interval(about, gap)) for label, gap in gaps.items()}))
    if others:
        cells = {label: Cell(about.text(gap.mean, "+")) for label, gap in gaps.items()}
        columns.insert(1, (f"Against {baseline}", cells))
    caption = f"Mean{' ± SD' * (patients > 1)} over {counted(patients, SUBJECTS[metric])}."
    caption += " The best figures are bold." * bool(others)
    rows = {label: [cells.get(label, Cell("")) for _, cells in columns] for label in standings.ranked(metric)}
    return Table(caption, [title for title, _ in columns], rows)


def _address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _plot(figure: Figure, name: str, caption: str) -> Plot:
    downloads = {}
    for kind, metadata in UNDATED.items():
        figure.savefig(file := io.BytesIO(), format=kind, metadata=metadata)
        downloads[f"{name}.{kind}"] = _address(file.getvalue(), MEDIA_TYPES[kind])
    return Plot(inline_svg(figure, caption), caption, downloads)


def _summary(standings: Standings, metric: str) -> Summary:
    about, table = METRICS[metric], ranking_table(standings, metric)
    has_slices = len(standings.by_slice(standings.labels[0], metric)) > len(standings.cases)
    dot = SUBJECTS[metric] if standings.patients > 1 else "slice" if has_slices else "case"
    plots = [_plot(score_plot(standings, metric), metric, f"{about.name}: a dot per {dot}, and their mean.")]
    if standings.labels[1:]:
        caption = f"Each {dot}'s difference from {standings.labels[0]}, and the mean"
        caption += " with its 95% interval." if standings.patients > 1 else "."
        plots.append(_plot(difference_plot(standings, metric), f"{metric}-differences", caption))
    downloads = {
        f"{metric}-table.tex": _address(as_latex(table).encode(), "application/x-tex"),
        f"{metric}-table.csv": _address(as_csv(table).encode("utf-8-sig", "backslashreplace"), "text/csv"),
    }
    colours = {label: colour(standings, label) for label in standings.labels}
    return Summary(about, *verdict(standings, metric), table, colours, plots, downloads)


def summaries(standings: Standings) -> list[Summary]:
    """What templates/summary.html shows."""
    # Journals ask for TrueType, and text that can still be edited.
    style = PLOT_STYLE | {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "sparsect"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws labels with its own fonts
        return [_summary(group, metric) for metric, group in standings.by_headline().items()]
