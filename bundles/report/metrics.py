"""How each score is named, rounded and ranked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Metric(NamedTuple):
    name: str
    unit: str
    digits: int
    sense: int  # 1 if higher is better, -1 if lower is, and 0 if methods are not ranked by it
    meaning: str

    @property
    def title(self) -> str:
        return f"{self.name}, {self.unit}" if self.unit else self.name

    def text(self, value: float | None, sign: str = "") -> str:
        return "–" if value is None or np.isnan(value) else f"{value:{sign}z.{self.digits}f}"


METRICS = {
    "psnr": Metric(
        "PSNR", "dB", 2, 1, "The error against the truth, inside the image's circle and from −1000 to 2000 HU. "
        "Higher is better: 6 dB more is half the error."
    ),
    "ssim": Metric("SSIM", "", 3, 1, "Structural similarity to the truth, which itself has 1."),
    "vif": Metric("VIF", "", 3, 1, "Visual information fidelity: the share of the truth's detail that is kept."),
    "rmse": Metric("RMSE", "HU", 1, -1, "The root mean square error, over the same pixels as PSNR."),
    "soft_psnr": Metric("Soft-tissue PSNR", "dB", 2, 1, "PSNR in the window from −160 to 240 HU."),
    "soft_bias": Metric("Soft-tissue bias", "HU", 1, 0, "The mean error where the truth is within ±100 HU."),
    "coverage": Metric(
        "Within 95% interval", "%", 1, 0, "The share of the body's pixels whose true error is within 1.96 times "
        "the method's own uncertainty. An honest uncertainty gives 95%."
    ),
    "unseen_error": Metric(
        "Error on unused views", "%", 2, -1, "A scan has no true image, so each method gets only some of its views. "
        "The image is then projected along the others, and this is how far that is from what the scan holds, "
        "relative to its size. Lower is better, but the scan's own noise keeps it above zero."
    ),
    "residual": Metric(
        "Residual on used views", "%", 3, 0, "How far the projected image is from the views that it was made from. "
        "It is no measure of quality, since an image that also fits the noise has a lower one."
    ),
    "seconds_per_slice": Metric("Seconds per slice", "", 3, 0, "The method's own time, without reading or simulating."),
}  # fmt: skip
HEADLINES = ("psnr", "unseen_error")  # a case is ranked by the one that it has
PAIRED = ("psnr", "ssim", "vif", "rmse", "unseen_error")


def defined(metric: str, values: Sequence[float]) -> Sequence[float]:
    """A slice of pure air has no VIF. Any other NaN is a method's failure, which must show in its mean."""
    return [value for value in values if metric != "vif" or not np.isnan(value)] or values


def worst(metric: str, values: Sequence[float]) -> int:
    return int(np.argmin(METRICS[metric].sense * np.array(values)))
