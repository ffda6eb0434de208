"""Display windows that are fitted to an image, for when no standard one applies."""

import numpy as np
from numpy.typing import NDArray

from sparsect.volume import AIR_HU

BRIGHTEST_PERCENTILE = 99.5  # of the object, so that a speck of metal does not darken the rest


def fitted_windows(values: NDArray, unit: str) -> dict[str, tuple[float, float]]:
    """The lowest and highest value of each, by name."""
    air = AIR_HU if unit == "HU" else 0.0
    above = values[np.isfinite(values) & (values > air)] - air
    if not above.size:
        return {"Whole object": (air, air + 1)}
    # Weighted by attenuation, since faint streaks in the air can outnumber a small object's pixels.
    main = float(np.percentile(above, 50, weights=above, method="inverted_cdf"))
    brightest = float(np.percentile(above[above >= main / 2], BRIGHTEST_PERCENTILE))
    return {
        "Whole object": (air, air + max(brightest, 1.25 * main)),
        "Main material": (air + main / 2, air + 1.5 * main),
    }
