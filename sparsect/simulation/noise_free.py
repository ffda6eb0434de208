"""A protocol's scan without its photon noise."""

from dataclasses import replace
from typing import Any

from ..scan import Scan
from ..volume import Volume
from .protocols import Protocol, get_protocol, simulate


def noise_free_scan(volume: Volume, protocol: str | Protocol | dict[str, Any], benchmark: bool = False) -> Scan:
    """For a low-dose image, which has its noise already, and for a caller that adds its own."""
    return simulate(volume, replace(get_protocol(protocol), photons=None), benchmark=benchmark)
