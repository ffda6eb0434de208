"""Side-by-side pictures of slices."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure


def side_by_side(panels: dict[str, Any], window: tuple[float, float] = (-1000, 600)) -> Figure:
    figure = Figure((4 * len(panels), 4.35), dpi=128, layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        axes.imshow(np.asarray(image), cmap="gray", vmin=window[0], vmax=window[1])
        axes.set_title(title, parse_math=False)
        axes.set_axis_off()
    return figure
