"""The assessment's two files."""

import base64
import io
import json
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image

from sparsect.files.atomic import staged
from sparsect.files.faults import PathName
from sparsect.quality.regions import Array

from ..report.page import PLOT_STYLE, inline_svg, render
from . import plots, wording
from .study import Assessment

FILES = ("report.html", "metrics.json")


def _picture(hu: Array, level: float, width: float) -> str:
    buffer = io.BytesIO()
    Image.fromarray(np.rint(255 * ((hu - level) / width + 0.5).clip(0, 1)).astype(np.uint8)).save(buffer, "png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def write_assessment(folder: PathName, result: Assessment, overwrite: bool = False) -> None:
    """Write report.html and metrics.json into `folder`, each whole or not at all."""
    with matplotlib.rc_context(PLOT_STYLE):
        html = render("assessment.html", **vars(result), plots=plots, wording=wording, svg=inline_svg, picture=_picture)
    with staged(Path(folder, FILES[0]), overwrite) as page, staged(Path(folder, FILES[1]), overwrite) as data:
        page.write_text(html, "utf-8", "backslashreplace")
        data.write_text(json.dumps(result.metrics, indent=1, allow_nan=False))
