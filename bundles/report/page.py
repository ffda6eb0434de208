"""One offline HTML page from a template, with its plots inlined."""

import io
import re
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.rcsetup
from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup
from matplotlib.figure import Figure

TEMPLATES = Path(__file__).parent / "templates"
# Okabe and Ito's colours, which colour-blind readers can tell apart, without their yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
# For `matplotlib.rc_context` around the drawing. A dollar sign in a label is no formula.
PLOT_STYLE: Any = {
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a0",
    "axes.axisbelow": True,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "text.parse_math": False,
}


def inline_svg(figure: Figure, description: str = "") -> Markup:
    """An <svg> element whose text stays text. `description` is for screen readers."""
    buffer = io.StringIO()
    # The salt keeps the ids the same from run to run.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": description}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    attributes, content = buffer.getvalue().partition("<svg")[2].split(">", 1)
    attributes = re.sub(r' xmlns\S*="[^"]*"', "", attributes)
    # Matplotlib's rule for `*` would reach the whole page; base.css has it for plots alone.
    content = re.sub(r"<style.*?</style>", "", content, count=1)
    return Markup('<svg class="plot" role="img" aria-label="{}"{}>{}').format(
        description, Markup(attributes), Markup(content)
    )


def render(template: str | Path, **values: Any) -> str:
    """`template` is a name in this package's templates, or the path of a file that extends base.html.

    Values are escaped. Write the page with `write_text(page, "utf-8", "backslashreplace")`, as names can be odd.
    """
    folders = [template.parent, TEMPLATES] if isinstance(template, Path) else [TEMPLATES]
    pages = Environment(loader=FileSystemLoader(folders), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.globals["inline"] = lambda name: Markup((TEMPLATES / name).read_text("utf-8"))
    return pages.get_template(Path(template).name).render(values)
