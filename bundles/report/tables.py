"""Tables for a spreadsheet and for a paper, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..console import printable

LATEX = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # at the start of a row, these would go to the line break before it
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", '"': r"\textquotedbl{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--", "−": "$-$"}
)


class Cell(NamedTuple):
    text: str
    spread: str = ""
    best: bool = False


class Table(NamedTuple):
    caption: str
    titles: list[str]
    rows: dict[str, list[Cell]]  # by label


def as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def as_csv(table: Table) -> str:
    """Each spread has a column of its own, so that the figures stay numbers."""
    spread = [any(cell.spread for cell in column) for column in zip(*table.rows.values(), strict=True)]

    def columns(pairs: Iterable[tuple[str, str]]) -> list[str]:
        return [text for pair, both in zip(pairs, spread, strict=True) for text in pair[: 1 + both]]

    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["Method", *columns((as_text(title), f"SD of {title}") for title in table.titles)])
    writer.writerows([as_text(label), *columns(cell[:2] for cell in row)] for label, row in table.rows.items())
    return file.getvalue()


def _latex(text: str) -> str:
    return printable(text).translate(LATEX)


def _latex_cell(cell: Cell) -> str:
    text = _latex(cell.text.replace("-", "−"))
    return (rf"\textbf{{{text}}}" if cell.best else text) + (_latex(f" ± {cell.spread}") if cell.spread else "")


def as_latex(table: Table) -> str:
    header = " & ".join(map(_latex, ["Method", *table.titles]))
    rows = [" & ".join([_latex(label), *map(_latex_cell, row)]) + r" \\" for label, row in table.rows.items()]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        rf"\caption{{{_latex(table.caption)}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(table.titles)}}}",
        *(r"\toprule", header + r" \\", r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])
